"""The priced rows of a window, and their sums by any keys."""

import math
from collections.abc import Collection, Sequence
from functools import cached_property
from typing import Any

import pyarrow as pa

from gpuledger.ledger import keys, periods, pricing
from gpuledger.ledger.book import Book, Hours
from gpuledger.ledger.engine.measures import MEASURES, SUMS
from gpuledger.ledger.entries import make_entries
from gpuledger.ledger.question import Question
from gpuledger.ledger.recorded import clipped
from gpuledger.ledger.results import LINES, Figures, Knowledge, Period, to_figures
from gpuledger.ledger.training.logged_work import LOGGED_SUMS
from gpuledger.records.covers import joined
from gpuledger.records.times import Window, from_ms

Row = dict[str, Any]

_JOB_KEYS = {*keys.JOB_KEYS, "job_key"}
_AMOUNTS = {*SUMS, *MEASURES, *LOGGED_SUMS, *(f"{line}_s" for line in LINES)}
_AMOUNTS |= {"suspended_s", "in_unlisted_cluster_s", "maybe_held_s"}
_AMOUNTS |= {"maybe_down_s", "recorded_s", "recorded_held_s"}
# One unpriced second makes a cost unknown.
_COST = """if(count(*) FILTER (rate IS NULL AND {0}_s > 0) > 0, NULL,
    coalesce(sum({0}_s * rate), 0) / 3600) AS {0}_cost"""
# Summing by rate first leaves few rows to price.
_BY_RATE = ", ".join(["rate", *(f"sum({name}) AS {name}" for name in sorted(_AMOUNTS))])
_TOTALS = ", ".join(
    [
        *(f"coalesce(sum({name}), 0) AS {name}" for name in sorted(_AMOUNTS)),
        *(_COST.format(line) for line in (*LINES, "rated", "measured", "recorded")),
    ]
)


def add_up(groups: Sequence[Row]) -> Row:
    """The sums of several groups together, without their keys."""
    names = (name for name in groups[0] if name in _AMOUNTS or name.endswith("_cost"))
    columns = {name: [group[name] for group in groups] for name in names}
    return {name: None if None in values else math.fsum(values) for name, values in columns.items()}


class Selection:
    """The rows of a window that `where` keeps. No other selection can change its answers.

    `db` is a cursor of its own, with the views `hours` (the rollup), `all_entries` (those rows
    with keys and prices) and `entries` (those that are kept). `book` is the book on that cursor.
    """

    def __init__(
        self,
        book: Book,
        hours: Hours,
        window: Window,
        where: dict[str, list[str]],
        *,
        one_job: bool = False,
    ) -> None:
        """`book` is a branch that shows `hours`; with `one_job`, one job's rows, GPU by GPU."""
        self.book, self.db, self._hours = book, book.db, hours
        self.window, self.where, self.one_job = window, where, one_job
        # What has been worked out from these rows, for the next module that needs it.
        self.worked_out: dict[str, Any] = {}
        db = book.db
        make_entries(book, hours, window)
        self.chooses_jobs = not _JOB_KEYS.isdisjoint(where)
        self.tests = {key: self._test(key, values) for key, values in where.items()}
        db.run(f"""
            CREATE OR REPLACE TEMP VIEW entries AS
            FROM all_entries WHERE {" AND ".join(self.tests.values()) or "true"}""")
        (known,) = db.rows(
            """SELECT knows_waits AS waits, knows_reservations AS reservations,
                EXISTS (FROM clusters WHERE listed) AS capacity,
                EXISTS (FROM holdings) OR EXISTS (FROM lanes) OR NOT EXISTS (
                    FROM doubts WHERE code = 'no_jobs') AS jobs
            FROM extent"""
        )
        self.knowledge = Knowledge(
            **known,
            rates=pricing.has_rates(book.config),
            use=one_job or known["capacity"] or book.recorded.touches(window),
        )

    @staticmethod
    def load(
        book: Book,
        question: Question,
        window: Window,
        cuts_ms: Collection[int] = (),
        *,
        with_activity: bool = False,
    ) -> "Selection":
        """No row spans a cut. Say `with_activity` if findings will be asked for too."""
        starts_ms = periods.period_starts_ms(window, book.zone, [*question.by, *question.where])
        own, cuts_ms = book.branch(), [*cuts_ms, *starts_ms, *pricing.rate_cuts_ms(book, window)]
        hours = own.load(window, cuts_ms, with_activity=with_activity)
        return Selection(own, hours, window, question.where)

    def filtered(self, where: dict[str, list[str]]) -> "Selection":
        """Another selection of the same rows, with this filter in place of its own."""
        own = self.book.branch()
        self._hours.view(own.db)
        return Selection(own, self._hours, self.window, where, one_job=self.one_job)

    @cached_property
    def total(self) -> Row:
        return add_up(self.by_model_and_kind) if self.by_model_and_kind else self.sums()[0]

    @cached_property
    def by_model_and_kind(self) -> list[Row]:
        return self.sums(["gpu_model", "kind"])

    def sums(
        self, by: Sequence[str] = (), where: str = "true", rest: str = "", rows: str = "entries"
    ) -> list[Row]:
        """The sums of each group of columns.

        The others are SQL of our own: a test, an ORDER BY or LIMIT, and `entries` with additions.
        """
        columns = "".join(f'"{key}", ' for key in by)
        by_rate = f"SELECT {columns}{_BY_RATE} FROM {rows} WHERE {where} GROUP BY {columns}rate"
        groups = f"SELECT {columns}{_TOTALS} FROM ({by_rate}) GROUP BY ({columns[:-2]})"
        return self.db.rows(f"FROM ({groups}) {rest}")

    def count_jobs(self) -> int:
        return int(self.db.value("SELECT count(DISTINCT job_key) FROM entries"))

    def count_groups(self, by: Sequence[str]) -> int:
        """How many rows `sums` would give, without holding them."""
        groups = f"SELECT DISTINCT {keys.columns(by)} FROM entries"
        return int(self.db.value(f"SELECT count(*) FROM ({groups})"))

    def figures(self, sums: Row) -> Figures:
        of_jobs = self.chooses_jobs or not _JOB_KEYS.isdisjoint(sums)
        return to_figures(sums, self.knowledge, of_jobs=of_jobs)

    def timeline(self, starts_ms: Sequence[int]) -> list[Period]:
        """`starts_ms` must be among the cuts that the rows were loaded with."""
        db, ends_ms = self.db, [*starts_ms[1:], self.window.end_ms]
        db.view("steps", pa.table({"step_ms": pa.array(starts_ms, pa.int64())}))
        rows = db.rows(f"""
            SELECT step_ms, {_TOTALS} FROM steps LEFT JOIN (
                FROM (SELECT time_ms, {_BY_RATE} FROM entries GROUP BY time_ms, rate)
                ASOF JOIN steps ON time_ms >= step_ms) USING (step_ms)
            GROUP BY step_ms ORDER BY step_ms""")
        clusters = self.book.names.wanted("cluster", self.where.get("cluster", []))
        gaps = [] if self.one_job else self.book.recorded.gaps(self.window, clusters)
        holes, found = joined(gap.span for gap in gaps), []
        for row, end_ms in zip(rows, ends_ms, strict=True):
            step = Window(row["step_ms"], end_ms)
            missing_ms = sum(part.end_ms - part.start_ms for part in clipped(holes, step))
            mostly = 2 * missing_ms > end_ms - step.start_ms
            found.append(Period(from_ms(step.start_ms), from_ms(end_ms), self.figures(row), mostly))
        return found

    def _test(self, key: str, given: list[str]) -> str:
        values = self.book.names.meant(key, given)
        self.db.run(f"SET VARIABLE wanted_{key} = ?::VARCHAR[]", [values])
        wanted = f"IN (SELECT unnest(getvariable('wanted_{key}')))"
        if key == "job":  # an array's or het job's id stands for all its parts
            parent = "regexp_extract(job, '^([0-9]+)[_+]', 1)"
            return f"(job {wanted} OR raw_id {wanted} OR nullif({parent}, '') {wanted})"
        return f'"{key}" {wanted}'


_LEFT_OUT = "SELECT DISTINCT day FROM all_entries EXCEPT SELECT DISTINCT day FROM entries"
_SPANS = pa.schema([("start_ms", pa.int64()), ("end_ms", pa.int64())])


def chosen_spans(entries: Selection) -> list[Window]:
    """Also makes the view `chosen_spans`."""
    db, window = entries.book.db, entries.window
    left_out = {row["day"] for row in db.rows(_LEFT_OUT)} if entries.where else set()
    days = list(periods.days(window, entries.book.zone))
    ends_ms = [*(start_ms for start_ms, _ in days[1:]), window.end_ms]
    spans: list[Window] = []
    for (start_ms, day), end_ms in zip(days, ends_ms, strict=True):
        if day.isoformat() not in left_out:
            joins = spans and spans[-1].end_ms == start_ms
            spans.append(Window(spans.pop().start_ms if joins else start_ms, end_ms))
    rows = [{"start_ms": span.start_ms, "end_ms": span.end_ms} for span in spans]
    db.view_rows("chosen_spans", rows, _SPANS)
    return spans
