"""Finding and listing jobs among those of some teams."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from gpuledger.ledger import pricing
from gpuledger.ledger.book import Book
from gpuledger.ledger.export import JOB_FACTS
from gpuledger.ledger.job import Match, jobs_of_id, summarise_jobs
from gpuledger.ledger.owners import date_owners
from gpuledger.ledger.question import Question
from gpuledger.ledger.results import Attempt, Figures, JobSummary
from gpuledger.ledger.selection import Selection
from gpuledger.records.times import DAWN_MS, DUSK_MS, Window, from_ms, to_ms
from gpuledger.store.database import Database, literal

_COST = "if(bool_or(rate IS NULL AND {0}_s > 0), NULL, -sum({0}_s * rate))"
# Lowest first, and unknown last.
_ORDERS = {
    "cost": [_COST.format("allocated")],
    "gpu_hours": [],
    "latest": ["-max(time_ms)", "-min(time_ms)"],
    "idle": [_COST.format("idle"), "-sum(idle_s)"],
    "activity": ["sum(active_s - logged_only_s) / nullif(sum(measured_s), 0)"],
    "coverage": ["sum(measured_s) / nullif(sum(allocated_s), 0)"],
    "mfu": ["sum(effective_s) / nullif(sum(rated_s), 0)"],
}
_FACTS = ("name", "user", "team", "queue", "kind", "state")
# Dated rules can hand a running job to another team, which then has that part of it.
_DATED = """
    CREATE TEMP TABLE dated_attempts AS
    SELECT o.* REPLACE (d.team AS team), era_ms
    FROM owners o JOIN (
        SELECT *, lead(era_ms, 1, dusk_ms()) OVER (PARTITION BY holder ORDER BY era_ms) AS until_ms
        FROM dated_owners) d USING (holder)
    WHERE coalesce(start_ms, submit_ms, dawn_ms()) < until_ms
        AND coalesce(end_ms, dusk_ms()) > era_ms"""
_LATEST = """
    WITH jobs AS (
        SELECT job_key, arg_max_null(COLUMNS(['cluster', 'job_id', 'name', 'user', 'team', 'queue',
                'kind', 'state']), (coalesce(start_ms, submit_ms, 0), holder, era_ms)),
            min(coalesce(start_ms, submit_ms)) AS first_ms
        FROM seen_attempts WHERE coalesce(job_id, 'unknown') IN (SELECT unnest(?::VARCHAR[]))
        GROUP BY job_key)
    SELECT *, lead(first_ms) OVER (PARTITION BY cluster, job_id ORDER BY first_ms) AS next_ms
    FROM jobs"""


@dataclass(frozen=True)
class ListedJob:
    job: JobSummary
    before: datetime | None  # picks it among the jobs that have had its id
    first_ms: int | None = None  # its first start


@dataclass(frozen=True)
class JobList:
    start: datetime
    end: datetime
    timezone: str
    currency: str
    jobs: list[ListedJob]
    total: int

    def rows(self, spell: Callable[[Figures], dict[str, Any]]) -> list[dict[str, Any]]:
        """Each job's facts, and its figures as `spell` gives them."""
        return [
            {fact: getattr(one.job, fact) for fact in JOB_FACTS}
            | {"gpu_count": one.job.gpus}
            | spell(one.job.figures)
            for one in self.jobs
        ]


@dataclass(frozen=True)
class SeenJob:
    """A job as at its latest attempt among the teams'."""

    job_key: int
    cluster: str
    job_id: str | None
    name: str | None
    user: str | None
    team: str | None
    queue: str | None
    kind: str | None
    state: str | None
    first_ms: int | None  # its start, or its submission if it has none
    next_ms: int | None  # the same of the next job with its id; None if it is the last

    def shown(self, job: JobSummary) -> JobSummary:
        """The summary with these facts, in place of those of another team's attempt."""
        return replace(job, **{name: getattr(self, name) for name in _FACTS})


class TeamJobs:
    """The attempts that have ever been these teams' or `user`'s. With None for `teams`, all."""

    def __init__(self, book: Book, teams: Sequence[str] | None, user: str | None = None) -> None:
        self._book, self._teams = book.branch(), teams
        db, rules, rows = self._book.db, book.config.rules, "(SELECT *, 0 AS era_ms FROM owners)"
        if teams is not None and any(rule.start or rule.until for rule in rules):
            eras_ms = [DAWN_MS, *pricing.rate_cuts_ms(book, Window(DAWN_MS, DUSK_MS))]
            date_owners(db, rules, book.zone, eras_ms, "holders")
            db.run(_DATED)
            rows = "dated_attempts"
        names = ", ".join(map(literal, teams or ()))
        self._is_own = f"list_contains([{names}]::VARCHAR[], coalesce(team, 'unknown'))"
        if user is not None:
            self._is_own = f'({self._is_own} OR "user" IS NOT DISTINCT FROM {literal(user)})'
        test = "true" if teams is None else self._is_own
        db.run(f"CREATE TEMP VIEW seen_attempts AS FROM {rows} WHERE {test}")

    @property
    def db(self) -> Database:
        """A cursor on which the view `seen_attempts` has them."""
        return self._book.db

    def of_id(self, job_id: str, question: Question) -> list[Match]:
        return jobs_of_id(self._book, job_id, question, "seen_attempts")

    def latest(self, job_ids: Sequence[str]) -> dict[int, SeenJob]:
        """The jobs that have had these ids, by `job_key`."""
        rows = self._book.db.rows(_LATEST, [list(job_ids)])
        return {row["job_key"]: SeenJob(**row) for row in rows}

    def of_match(self, match: Match) -> SeenJob:
        """An array has the facts of its latest task."""
        query = "SELECT coalesce(min(job_id), 'unknown') FROM seen_attempts WHERE job_key = ?"
        return self.latest([self._book.db.value(query, [match.job_key])])[match.job_key]

    def among(self, job_keys: Sequence[int], attempts: Sequence[Attempt]) -> list[Attempt]:
        """Those of a job's attempts that are the teams'."""
        rows = self._book.db.rows(
            "FROM seen_attempts WHERE job_key IN (SELECT unnest(?::BIGINT[]))", [list(job_keys)]
        )
        seen = {(row["submit_ms"], row["start_ms"]) for row in rows}
        return [
            attempt
            for attempt in attempts
            if tuple(when and to_ms(when) for when in (attempt.submit, attempt.start)) in seen
        ]

    def hold_all(self, entries: Selection) -> bool:
        """Whether all its rows are the teams', those too that its filter leaves out."""
        others = f"SELECT count(*) FROM all_entries WHERE NOT {self._is_own}"
        return self._teams is None or not entries.db.value(others)

    def page(self, entries: Selection, order: str, offset: int, limit: int) -> JobList:
        """Some of the selection's jobs, in one of the orders of `_ORDERS`."""
        book, db = self._book, entries.db
        # Rounded, or the order of a parallel sum would move ties from one page to another.
        ranks = ", ".join(f"round({rank}, 6)" for rank in (*_ORDERS[order], "-sum(allocated_s)"))
        db.run(f"""
            CREATE OR REPLACE TEMP TABLE job_ranks AS
            SELECT {ranks}, job_key FROM entries WHERE job_key IS NOT NULL GROUP BY job_key""")
        page = db.arrow(f"FROM job_ranks ORDER BY ALL LIMIT {limit:d} OFFSET {offset:d}")
        db.view("listed_jobs", page)
        listed = entries.sums(["job_key"], "job_key IN (SELECT job_key FROM listed_jobs)")
        by_key = {row["job_key"]: row for row in listed}
        sums = [by_key[key] for key in page["job_key"].to_pylist()]
        summaries = summarise_jobs(entries, sums)
        latest = self.latest([job.job_id for job in summaries])
        jobs = [
            ListedJob(
                seen.shown(job),
                None if seen.next_ms is None else from_ms(seen.next_ms),
                seen.first_ms,
            )
            for row, job in zip(sums, summaries, strict=True)
            if (seen := latest.get(row["job_key"]))
        ]
        start, end = from_ms(entries.window.start_ms), from_ms(entries.window.end_ms)
        total = db.value("SELECT count(*) FROM job_ranks")
        return JobList(start, end, str(book.zone), book.config.currency, jobs, total)
