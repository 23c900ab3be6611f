"""Demand hour by hour: the GPUs that jobs would have held had none of them waited."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gpuledger.billing.forecast.methods import DAY, WEEK, Series
from gpuledger.errors import InputError
from gpuledger.ledger import data_issues, warnings
from gpuledger.ledger.book import Book
from gpuledger.ledger.keys import JOB_KEYS, job_value
from gpuledger.ledger.periods import period_text
from gpuledger.ledger.question import Question
from gpuledger.ledger.recorded import Gap
from gpuledger.ledger.selection import Selection
from gpuledger.records.caveats import CAPACITY, HELD, IDLE, bearing_on
from gpuledger.records.times import DAY_MS, HOUR_MS, Window, from_ms, iso_utc
from gpuledger.store.database import Database
from gpuledger.store.stages import sql_stage, stage

LEAST_HOURS, MOST_DAYS = 24, 3 * 365
_LEAST_ARRIVALS = 10
# Of all jobs, whatever --where keeps: a team's quiet days are part of its history.
_JOBS = """
    SELECT start_ms - delay_ms AS ready_ms, end_ms AS real_end_ms, finished,
        if(finished, end_ms - delay_ms, end_ms) AS end_ms
    FROM delays
    UNION ALL
    SELECT ready_ms, ready_ms + (duration_s * 1000)::BIGINT AS until_ms, true, until_ms
    FROM unstarted WHERE duration_s IS NOT NULL"""


Mask = NDArray[np.bool_]
LONGEST_FILLED = DAY  # hours in a row
_NEGLIGIBLE_MS = HOUR_MS // 12


_KEYS = (*(key for key in JOB_KEYS if key != "job"), "gpu_model", "cluster")
_OF_NODES = {"gpu_model", "cluster"}
# With telemetry alone: the hours that have samples for under half as many GPUs as is usual.
_DARK_HOURS = """
    CREATE OR REPLACE TEMP TABLE dark_hours AS
    SELECT floor_to(time_ms, hour_ms()) AS hour_ms FROM all_entries
    WHERE cluster IN (SELECT coalesce(nullif(cluster, ''), 'unknown') FROM lanes WHERE infers)
    GROUP BY hour_ms
    QUALIFY sum(dark_s) > 0 AND sum(recorded_s) < median(nullif(sum(recorded_s), 0)) OVER () / 2"""


@dataclass(frozen=True)
class Demand:
    """One GPU model's demand."""

    gpu_model: str
    gpus: Series  # the mean of each hour
    idle_gpus: Series | None  # the part of it that was measured to be idle
    telemetry_coverage: float | None
    capacity_gpus: float | None  # at the end of the history
    unavailable_gpus: float  # on average
    node_gpus: int  # on its commonest node
    paid_gpus: float | None  # the part of the capacity that is not rented by the hour

    @property
    def all_rented(self) -> bool:
        """Whether every GPU is known to be rented by the hour."""
        return self.paid_gpus == 0


@dataclass(frozen=True)
class History:
    window: Window  # whole hours
    demands: list[Demand]  # the largest first
    warnings: list[str]


def read_history(book: Book, question: Question) -> History:
    """The demand of each GPU model, over the hours in which the records show all of it."""
    if refused := sorted(set(question.where) - set(_KEYS)):
        cure = f"Choose by {', '.join(_KEYS)}, or with --start and --end."
        raise InputError(f"demand cannot be chosen with --where {refused[0]}", cure)
    entries = _held(book, question)
    book = entries.book if entries else book.branch()
    db = book.db
    if entries:
        _sum_hours(db, entries.window)
    else:
        _sum_hours.skip(db)
    _undo_waits(db)
    _choose_work(db, *_choice(book, question))
    rows = db.rows(
        "SELECT pool_of(gpu_model) AS pool, sum(COLUMNS('gpus')) FROM down_gpus GROUP BY 1"
    )
    means = {row["pool"]: row for row in rows}
    pooled = [(row["bare"], row["variant"]) for row in db.rows("FROM pooled_models ORDER BY ALL")]
    window, notes = _history_window(db, question, exact=book.recorded.is_exact)
    window, unknown, cuts = _recorded_part(book, window, _clusters(book, question))
    notes, stand_ins = notes + cuts, _stand_in_hours(unknown)
    capacity = _capacity(book, question, window)
    names = db.arrow("SELECT DISTINCT gpu_model FROM work")["gpu_model"].to_pylist()
    demands = []
    for name in sorted({*names, *capacity}):
        work = db.arrow("FROM work WHERE gpu_model = ?", [name])
        starts_ms, ends_ms = work["start_ms"].to_numpy(), work["end_ms"].to_numpy()
        gpus, measured, idle = (
            _with_stand_ins(
                _hourly_gpus(starts_ms, ends_ms, work[amount].to_numpy(), window), stand_ins
            )
            for amount in ("allocated_s", "measured_s", "idle_s")
        )
        if gpus.any() or name in capacity:
            coverage = min(float(measured.sum() / gpus.sum()), 1) if gpus.any() else None
            known = np.minimum(idle, gpus) if coverage else None
            mean, (listed, node_gpus) = means.get(name, {}), capacity.get(name, (None, 1))
            down, paid = mean.get("gpus") or 0, listed
            if listed and mean.get("rented_gpus"):
                paid = min(round(mean["other_gpus"] or 0), listed)
            elif mean.get("rented_gpus") and not mean["other_gpus"]:
                paid = 0  # an autoscaler has removed its last node
            demands.append(Demand(name, gpus, known, coverage, listed, down, node_gpus, paid))
    if not any(demand.gpus.any() for demand in demands):
        raise InputError("no job asked for a GPU in this window", "Check --start and --end.")
    notes += _unstarted_notes(book, window)
    notes += [] if book.recorded.is_exact else _gap_notes(demands)
    notes += [f"{bare} is counted as {name}: jobs ask for both alike." for bare, name in pooled]
    # The ledger leaves out jobs that have only a duration, and says so; here they count.
    moot = ("no_start", "no_jobs") if db.value("SELECT count(duration_s) FROM unstarted") else ()
    texts = [*data_issues.of_records(book, window, moot), *warnings.of_sources(book, window)]
    demands.sort(key=lambda demand: -demand.gpus.sum())
    return History(window, demands, [*notes, *bearing_on(CAPACITY | HELD | IDLE, texts)])


def _hourly_gpus(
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


def _held(book: Book, question: Question) -> Selection | None:
    """To the last record, since a job that was asked for in the window may have run after it."""
    if not (book.extent and book.db.value("SELECT first_record_ms < last_record_ms FROM extent")):
        return None
    window = Window(max(book.extent.start_ms, question.start_ms or 0), book.extent.end_ms)
    return Selection.load(book, question, window) if window.start_ms < window.end_ms else None


@stage(
    reads="entries all_entries lanes",
    makes={
        "demand_hours": "holder BIGINT, gpu_model VARCHAR, time_ms BIGINT, "
        "allocated_s DOUBLE, measured_s DOUBLE, idle_s DOUBLE",
        "down_gpus": "gpu_model VARCHAR, gpus DOUBLE, rented_gpus DOUBLE, other_gpus DOUBLE",
        "dark_hours": "hour_ms BIGINT",
    },
)
def _sum_hours(db: Database, window: Window) -> None:
    length_s, rented = (window.end_ms - window.start_ms) / 1000, "terms IN ('on_demand', 'spot')"
    db.run(f"""
        CREATE OR REPLACE TEMP TABLE demand_hours AS
        SELECT holder, gpu_model, floor_to(time_ms, hour_ms()) AS time_ms,
            sum(allocated_s) AS allocated_s, sum(measured_s) AS measured_s, sum(idle_s) AS idle_s
        FROM entries WHERE allocated_s > 0 GROUP BY 1, 2, 3;
        CREATE OR REPLACE TEMP TABLE down_gpus AS
        SELECT gpu_model, sum(unavailable_s) / nullif(sum(recorded_s), 0) * sum(capacity_s)
            / {length_s} AS gpus,
            sum(capacity_s) FILTER ({rented}) / {length_s} AS rented_gpus,
            sum(capacity_s) FILTER (({rented}) IS NOT true) / {length_s} AS other_gpus
        FROM entries GROUP BY ALL;
        {_DARK_HOURS}""")


_undo_waits = sql_stage(
    __package__,
    "work.sql",
    reads="holders owners models capacity demand_hours down_gpus",
    makes="delays pooled_models unstarted held_work",
)


@stage(reads="unstarted held_work owners", makes="chosen_unstarted work")
def _choose_work(db: Database, test: str, values: list[list[str]]) -> None:
    db.run(f"CREATE OR REPLACE TEMP TABLE chosen_unstarted AS FROM unstarted WHERE {test}", values)
    db.run("""CREATE OR REPLACE TEMP TABLE work AS
        SELECT * REPLACE (pool_of(gpu_model) AS gpu_model) FROM (
            FROM held_work UNION ALL
            SELECT gpu_model, ready_ms, ready_ms + (duration_s * 1000)::BIGINT,
                gpus * duration_s, 0, 0
            FROM chosen_unstarted WHERE gpus > 0 AND duration_s > 0)
        WHERE start_ms < end_ms""")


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
    tests = ["true"]
    for key in question.where:
        kept = f"SELECT holder FROM owners WHERE list_contains(?::VARCHAR[], {job_value(key)})"
        tests.append(
            f"list_contains(?::VARCHAR[], {key})" if key in _OF_NODES else f"holder IN ({kept})"
        )
    return " AND ".join(tests), [book.names.meant(*pair) for pair in question.where.items()]


def _capacity(book: Book, question: Question, window: Window) -> dict[str, tuple[float, int]]:
    """Each model's GPUs at the end, and those of its commonest node."""
    if set(question.where) - _OF_NODES:  # others use those GPUs too
        return {}
    test, values = _choice(book, question)
    rows = book.db.rows(
        f"""SELECT pool_of(gpu_model) AS pool, sum(gpus) AS gpus,
            greatest(floor(mode(gpus ORDER BY gpus DESC)), 1)::INT AS node_gpus FROM (
            SELECT coalesce(gpu_model, 'unknown') AS gpu_model, gpus,
                coalesce(nullif(cluster, ''), 'unknown') AS cluster
            FROM capacity WHERE gpus > 0 AND start_ms < ? AND end_ms >= ?)
        WHERE {test} GROUP BY 1""",
        [window.end_ms, window.end_ms, *values],
    )
    return {row["pool"]: (row["gpus"], row["node_gpus"]) for row in rows}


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


def _history_window(db: Database, question: Question, *, exact: bool) -> tuple[Window, list[str]]:
    """`exact`: the recorded spans were collected or stated, not judged from the jobs."""
    if not db.value("SELECT count(*) FROM work"):
        cure = "Add jobs with GPUs and either start and end, or submit and duration; or telemetry."
        if question.where or question.start_ms:
            cure = "Check --where and --start; `gpuledger report --by KEY` shows a key's values."
        raise InputError("nothing here asked for a GPU", cure)
    start_ms, end_ms, notes = _recorded(db, question, exact)
    start_ms = -(-max(start_ms, end_ms - MOST_DAYS * DAY_MS) // HOUR_MS) * HOUR_MS
    end_ms = end_ms // HOUR_MS * HOUR_MS
    if (hours := max(end_ms - start_ms, 0) // HOUR_MS) < LEAST_HOURS:
        raise InputError(
            f"the history is too short to tell demand: it has {hours} of the {LEAST_HOURS} whole "
            "hours needed",
            "Give more of it. Two weeks allow a back-test, and three measure the interval.",
        )
    return Window(start_ms, end_ms), notes


def _recorded(db: Database, question: Question, exact: bool) -> tuple[int, int, list[str]]:
    """An export holds only the longest jobs from before it, and a trace drains after its last."""
    (seen,) = db.rows(f"""
        SELECT least(min(ready_ms), (SELECT min(start_ms) FROM lanes)) AS start_ms,
            greatest(max(end_ms), max(ready_ms), (SELECT max(end_ms) FROM lanes),
                (SELECT max(end_ms) FROM work)) AS end_ms,
            min(real_end_ms) FILTER (finished) AS first_end_ms, count(*) FILTER (finished) AS ends,
            bool_and(finished) AND NOT EXISTS (FROM lanes) AS drains
        FROM ({_JOBS})""")
    start_ms, end_ms, notes = seen["start_ms"], seen["end_ms"], []
    ready_ms = np.unique(db.arrow(f"SELECT ready_ms FROM ({_JOBS})")["ready_ms"].to_numpy())
    ready_ms = ready_ms[ready_ms >= (seen["first_end_ms"] or end_ms)]
    if len(ready_ms) >= _LEAST_ARRIVALS and ready_ms[-1] - ready_ms[0] > 2 * DAY_MS:
        lull_ms = int(np.diff(ready_ms).max())
        if question.start_ms is None and seen["first_end_ms"] - start_ms > max(lull_ms, DAY_MS):
            start_ms = seen["first_end_ms"]
            notes.append(
                f"The history begins at {iso_utc(from_ms(start_ms))}, when the first job ended: "
                "before that, the records hold only jobs that lasted."
            )
        if question.end_ms is None and seen["drains"] and end_ms - ready_ms[-1] > lull_ms:
            end_ms = int(ready_ms[-1])
            notes.append(
                f"The history ends at {iso_utc(from_ms(end_ms))}, when the last job arrived: "
                "after that, the records only drain."
            )
    elif question.start_ms is None and not exact and seen["ends"] >= _LEAST_ARRIVALS:
        unended_ms = seen["first_end_ms"] - start_ms
        if unended_ms > max(DAY_MS, (end_ms - start_ms) / 2):
            raise InputError(
                f"no job ended before {iso_utc(from_ms(seen['first_end_ms']))}, so the export "
                "seems to begin then, and holds only the jobs that lasted",
                "Export from further back (sacct -S). If no job is missing, say so with --covers.",
            )
    # Time beyond the records is unknown, not quiet.
    return max(start_ms, question.start_ms or 0), min(end_ms, question.end_ms or end_ms), notes


def _recorded_part(
    book: Book, window: Window, clusters: list[str]
) -> tuple[Window, Mask, list[str]]:
    """The latest stretch of the history with no long hole, its unrecorded hours, and notes.

    In: the table `dark_hours`.
    """
    # A trace of durations has no times to vouch for, and is taken whole.
    traces = book.db.value(
        "SELECT list(DISTINCT cluster) FROM holders WHERE start_ms IS NULL AND duration_s > 0"
    )
    gaps = [
        gap for gap in book.recorded.gaps(window, clusters) if gap.cluster not in (traces or ())
    ]
    unknown = _unknown_hours(book, window, gaps)
    if not unknown.any():
        return window, unknown, []
    known = np.flatnonzero(~unknown)
    stretches = np.split(known, np.flatnonzero(np.diff(known) > LONGEST_FILLED + 1) + 1)
    if not (usable := [hours for hours in stretches if len(hours) >= LEAST_HOURS]):
        raise InputError(
            f"the history is too short to tell demand: no {LEAST_HOURS} hours on end are recorded",
            book.recorded.cure(gaps) if gaps else "Add the samples that are missing.",
        )
    first, last = int(usable[-1][0]), int(usable[-1][-1]) + 1
    kept = Window(window.start_ms + first * HOUR_MS, window.start_ms + last * HOUR_MS)
    notes = []
    if len(unknown) - (last - first) > DAY:
        span = period_text(kept, book.zone)
        notes.append(f"The history is {span}, the latest stretch that the records cover.")
    if filled := int(unknown[first:last].sum()):
        notes.append(f"Unrecorded hours ({filled:,}) take the demand of like hours that are known.")
    return kept, unknown[first:last], notes


def _stand_in_hours(unknown: Mask) -> NDArray[np.intp]:
    """For each hour, itself; or else the nearest known one, best at that time of the week."""
    chosen, known = np.arange(len(unknown)), np.flatnonzero(~unknown)
    for hour in np.flatnonzero(unknown):
        apart = known - hour
        chosen[hour] = known[np.lexsort((abs(apart), apart % DAY > 0, apart % WEEK > 0))[0]]
    return chosen


def _with_stand_ins(gpus: Series, stand_ins: NDArray[np.intp]) -> Series:
    """What is known to have been held in an unrecorded hour still counts."""
    whole: Series = np.maximum(gpus, gpus[stand_ins])
    return whole


def _unknown_hours(book: Book, window: Window, gaps: list[Gap]) -> Mask:
    starts_ms = np.arange(window.start_ms, window.end_ms, HOUR_MS)
    unknown = np.isin(starts_ms, book.db.arrow("FROM dark_hours")["hour_ms"].to_numpy())
    for gap in gaps:
        ends_ms = np.minimum(starts_ms + HOUR_MS, gap.span.end_ms)
        unknown |= ends_ms - np.maximum(starts_ms, gap.span.start_ms) > _NEGLIGIBLE_MS
    return unknown
