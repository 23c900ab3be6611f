"""Demand hour by hour: the GPUs that jobs would have held had none of them waited."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gpuledger.billing.forecast import unrecorded
from gpuledger.billing.forecast.methods import Series
from gpuledger.billing.forecast.window import history_window
from gpuledger.errors import InputError
from gpuledger.ledger import data_issues, warnings
from gpuledger.ledger.book import Book
from gpuledger.ledger.question import Question
from gpuledger.ledger.resolve.models import Models
from gpuledger.ledger.selection import Selection
from gpuledger.records.caveats import CAPACITY, HELD, IDLE, bearing_on
from gpuledger.records.times import HOUR_MS, Window

_KEYS = ("team", "user", "project", "queue", "kind", "state", "gpu_model", "cluster")
_OF_NODES = {"gpu_model", "cluster"}
# With telemetry alone: the hours that have samples for under half as many GPUs as is usual.
_DARK_HOURS = """
    INSERT INTO dark_hours
    SELECT floor_to(time_ms, hour_ms()) AS hour_ms FROM all_entries
    WHERE cluster IN (SELECT coalesce(nullif(cluster, ''), 'unknown') FROM lanes WHERE infers)
    GROUP BY hour_ms
    QUALIFY sum(dark_s) > 0 AND sum(recorded_s) < median(nullif(sum(recorded_s), 0)) OVER () / 2"""


@dataclass(frozen=True)
class Demand:
    gpu_model: str
    gpus: Series  # the mean of each hour
    idle_gpus: Series | None  # the part of it that was measured to be idle
    telemetry_coverage: float | None
    capacity_gpus: float | None  # at the end of the history
    unavailable_gpus: float  # on average


@dataclass(frozen=True)
class History:
    window: Window  # whole hours
    demands: list[Demand]  # the largest first
    warnings: list[str]


def read_history(book: Book, question: Question) -> History:
    if refused := sorted(set(question.where) - set(_KEYS)):
        cure = f"Choose by {', '.join(_KEYS)}, or with --start and --end."
        raise InputError(f"demand cannot be chosen with --where {refused[0]}", cure)
    db = book.db
    unavailable = _publish_work(book, question)
    pooled = [(row["bare"], row["variant"]) for row in db.rows("FROM pooled_models ORDER BY ALL")]
    window, notes = history_window(db, question, exact=book.recorded.is_exact)
    window, unknown, cuts = unrecorded.recorded_part(book, window, _clusters(book, question))
    notes, stand_ins = notes + cuts, unrecorded.stand_in_hours(unknown)
    capacity = _capacity(book, question, window)
    names = db.arrow("SELECT DISTINCT gpu_model FROM work")["gpu_model"].to_pylist()
    demands = []
    for name in sorted({*names, *capacity}):
        work = db.arrow("FROM work WHERE gpu_model = ?", [name])
        starts_ms, ends_ms = work["start_ms"].to_numpy(), work["end_ms"].to_numpy()
        gpus, measured, idle = (
            unrecorded.with_stand_ins(
                hourly_gpus(starts_ms, ends_ms, work[amount].to_numpy(), window), stand_ins
            )
            for amount in ("allocated_s", "measured_s", "idle_s")
        )
        if gpus.any() or name in capacity:
            coverage = min(float(measured.sum() / gpus.sum()), 1) if gpus.any() else None
            known = np.minimum(idle, gpus) if coverage else None
            down = unavailable.get(name, 0)
            demands.append(Demand(name, gpus, known, coverage, capacity.get(name), down))
    if not any(demand.gpus.any() for demand in demands):
        raise InputError("no job asked for a GPU in this window", "Check --start and --end.")
    notes += _unstarted_notes(book, window)
    notes += [] if book.recorded.is_exact else _gap_notes(demands)
    notes += [f"{bare} is counted as {name}: jobs ask for both alike." for bare, name in pooled]
    if db.value("SELECT count(duration_s) FROM unstarted"):
        # The ledger leaves out jobs that have only a duration, and says so; here they count.
        db.view("doubts", db.arrow("FROM doubts WHERE code NOT IN ('no_start', 'no_jobs')"))
    texts = [*data_issues.of_records(book, window), *warnings.of_sources(book, window)]
    demands.sort(key=lambda demand: -demand.gpus.sum())
    return History(window, demands, [*notes, *bearing_on(CAPACITY | HELD | IDLE, texts)])


def hourly_gpus(
    starts_ms: NDArray[np.int64], ends_ms: NDArray[np.int64], gpu_s: Series, window: Window
) -> Series:
    """Spread each stretch's GPU-seconds evenly over its time."""
    hours = (window.end_ms - window.start_ms) // HOUR_MS
    gpus, total = gpu_s * 1000 / (ends_ms - starts_ms), np.zeros(hours + 2)
    for edges_ms, sign in ((starts_ms, 1), (ends_ms, -1)):
        hour, into_ms = np.divmod(np.clip(edges_ms - window.start_ms, 0, hours * HOUR_MS), HOUR_MS)
        late = gpus * into_ms / HOUR_MS
        total += sign * np.bincount(hour, gpus - late, hours + 2)
        total += sign * np.bincount(hour + 1, late, hours + 2)
    means: Series = np.maximum(total.cumsum()[:hours].round(6), 0) + 0.0  # never -0.0
    return means


def _publish_work(book: Book, question: Question) -> dict[str, float]:
    """Make `work`, `chosen_unstarted` and `dark_hours`; return the GPUs down, by model."""
    db = book.db
    db.run("""CREATE OR REPLACE TEMP TABLE demand_hours (holder BIGINT, gpu_model VARCHAR,
        time_ms BIGINT, allocated_s DOUBLE, measured_s DOUBLE, idle_s DOUBLE);
        CREATE OR REPLACE TEMP TABLE down_gpus (gpu_model VARCHAR, gpus DOUBLE);
        CREATE OR REPLACE TEMP TABLE dark_hours (hour_ms BIGINT)""")
    if book.extent and db.value("SELECT first_record_ms < last_record_ms FROM extent"):
        # To the last record, since a job that was asked for in the window may have run after it.
        window = Window(max(book.extent.start_ms, question.start_ms or 0), book.extent.end_ms)
        if window.start_ms < window.end_ms:
            Selection.load(book, question, window)
            db.run("""INSERT INTO demand_hours
                SELECT holder, gpu_model, floor_to(time_ms, hour_ms()),
                    sum(allocated_s), sum(measured_s), sum(idle_s)
                FROM entries WHERE allocated_s > 0 GROUP BY ALL""")
            span_s = (window.end_ms - window.start_ms) / 1000
            db.run(f"""INSERT INTO down_gpus
                SELECT gpu_model,
                    sum(unavailable_s) / nullif(sum(recorded_s), 0) * sum(capacity_s) / {span_s}
                FROM entries GROUP BY ALL""")
            db.run(_DARK_HOURS)
    db.script(__package__, "work.sql")
    test, values = _choice(book, question)
    db.run(f"CREATE OR REPLACE TEMP TABLE chosen_unstarted AS FROM unstarted WHERE {test}", values)
    db.run("""CREATE OR REPLACE TEMP TABLE work AS
        SELECT * REPLACE (pool_of(gpu_model) AS gpu_model) FROM (
            FROM held_work UNION ALL
            SELECT gpu_model, ready_ms, ready_ms + (duration_s * 1000)::BIGINT,
                gpus * duration_s, 0, 0
            FROM chosen_unstarted WHERE gpus > 0 AND duration_s > 0)
        WHERE start_ms < end_ms""")
    rows = db.rows("SELECT pool_of(gpu_model) AS pool, sum(gpus) AS gpus FROM down_gpus GROUP BY 1")
    return {row["pool"]: row["gpus"] or 0 for row in rows}


def _clusters(book: Book, question: Question) -> list[str]:
    """Those whose records bear on the chosen demand; none means all."""
    if not question.where:
        return []
    rows = book.db.rows("""
        SELECT DISTINCT coalesce(nullif(cluster, ''), 'unknown') AS cluster
        FROM holders SEMI JOIN demand_hours USING (holder)
        UNION SELECT cluster FROM chosen_unstarted""")
    return [row["cluster"] for row in rows]


def _choice(book: Book, question: Question) -> tuple[str, list[list[str]]]:
    """--where, for what is not in the ledger."""
    tests, parameters = ["true"], []
    for key, given in question.where.items():
        values = book.names.wanted(key, given)
        if key == "gpu_model":
            names, families = Models(book.config.catalog()), {value.lower() for value in values}
            rows = book.db.rows("SELECT gpu_model, family FROM models")
            values = [names.name(value) or value for value in values]
            values += [row["gpu_model"] for row in rows if row["family"].lower() in families]
        elif key in ("state", "kind"):
            values = [case for value in values for case in (value.upper(), value.lower())]
        tests.append(f'list_contains(?::VARCHAR[], "{key}")')
        parameters.append(values)
    return " AND ".join(tests), parameters


def _capacity(book: Book, question: Question, window: Window) -> dict[str, float]:
    if set(question.where) - _OF_NODES:  # others use those GPUs too
        return {}
    test, values = _choice(book, question)
    rows = book.db.rows(
        f"""SELECT pool_of(gpu_model) AS pool, sum(gpus) AS gpus FROM (
            SELECT coalesce(gpu_model, 'unknown') AS gpu_model, gpus,
                coalesce(nullif(cluster, ''), 'unknown') AS cluster
            FROM capacity WHERE gpus > 0 AND start_ms < ? AND end_ms >= ?)
        WHERE {test} GROUP BY 1""",
        [window.end_ms, window.end_ms, *values],
    )
    return {row["pool"]: row["gpus"] for row in rows}


def _unstarted_notes(book: Book, window: Window) -> list[str]:
    (left,) = book.db.rows(
        """SELECT count(*) AS jobs, sum(gpus) AS gpus FROM chosen_unstarted
        WHERE duration_s IS NULL AND gpus > 0 AND ready_ms < ?
            AND (ready_ms >= ? OR NOT finished)""",
        [window.end_ms, window.start_ms],
    )
    if not left["jobs"]:
        return []
    return [
        f"Jobs that never started are left out, as their length is unknown, so demand reads low: "
        f"{left['jobs']:,}, asking for {left['gpus']:,g} GPUs."
    ]


def _gap_notes(demands: list[Demand]) -> list[str]:
    busy = np.sum([demand.gpus for demand in demands], axis=0) > 0
    longest = int(np.diff(np.flatnonzero(np.r_[True, busy, True])).max()) - 1
    if longest < (12 if busy.mean() > 0.9 else 96):
        return []
    return [
        f"For {longest:,} hours in a row there was no demand. If records of that time are "
        "missing, the forecast reads low: add them, or begin after it with --start."
    ]
