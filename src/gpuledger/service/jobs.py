"""Listing jobs, among those of some teams."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime

from gpuledger.billing.results import Job
from gpuledger.ledger import pricing
from gpuledger.ledger.book import Book
from gpuledger.ledger.job import summarise_jobs
from gpuledger.ledger.owners import date_owners
from gpuledger.ledger.question import Question
from gpuledger.ledger.report import window_of
from gpuledger.ledger.results import JobSummary
from gpuledger.ledger.selection import Row, Selection
from gpuledger.records.times import DAWN_MS, DUSK_MS, Window, from_ms, iso_utc, to_ms
from gpuledger.service.errors import MOST_ROWS, too_many
from gpuledger.service.results import JobList, ListedJob

_COST = "if(bool_or(rate IS NULL AND {0}_s > 0), NULL, -sum({0}_s * rate))"
# Lowest first, and unknown last.
_ORDERS = {
    "cost": [_COST.format("allocated")],
    "gpu_hours": [],
    "idle": [_COST.format("idle"), "-sum(idle_s)"],
    "activity": ["sum(active_s - logged_only_s) / nullif(sum(measured_s), 0)"],
    "coverage": ["sum(measured_s) / nullif(sum(allocated_s), 0)"],
    "mfu": ["sum(effective_s) / nullif(sum(rated_s), 0)"],
}
_FACTS = ("name", "user", "team", "queue", "kind", "state")
# Dated rules can hand a running job to another team, which then has that part of it.
_DATED = """(
    SELECT o.* REPLACE (d.team AS team), era_ms
    FROM owners o JOIN (
        SELECT *, lead(era_ms, 1, dusk_ms()) OVER (PARTITION BY holder ORDER BY era_ms) AS until_ms
        FROM dated_owners) d USING (holder)
    WHERE coalesce(start_ms, submit_ms, dawn_ms()) < until_ms
        AND coalesce(end_ms, dusk_ms()) > era_ms)"""
_LATEST = """
    WITH jobs AS (
        SELECT job_key, arg_max_null(COLUMNS(['cluster', 'job_id', 'name', 'user', 'team', 'queue',
                'kind', 'state']), (coalesce(start_ms, submit_ms, 0), holder, era_ms)),
            min(coalesce(start_ms, submit_ms)) AS first_ms
        FROM seen_attempts WHERE coalesce(job_id, 'unknown') IN (SELECT unnest(?::VARCHAR[]))
        GROUP BY job_key)
    SELECT *, lead(first_ms) OVER (PARTITION BY cluster, job_id ORDER BY first_ms) AS next_ms
    FROM jobs"""


def see_attempts(book: Book, teams: Sequence[str] | None) -> None:
    """Make the view `seen_attempts`: `owners`, of these teams only."""
    db, rules, rows = book.db, book.config.rules, "(SELECT *, 0 AS era_ms FROM owners)"
    if teams is not None and any(rule.start or rule.until for rule in rules):
        eras_ms = [DAWN_MS, *pricing.rate_cuts_ms(book, Window(DAWN_MS, DUSK_MS))]
        date_owners(db, rules, book.zone, eras_ms, "holders")
        db.run(f"CREATE OR REPLACE TEMP TABLE dated_attempts AS FROM {_DATED}")
        rows = "dated_attempts"
    db.run("SET VARIABLE seen_teams = ?::VARCHAR[]", [teams and list(teams)])
    own = "list_contains(getvariable('seen_teams'), coalesce(team, 'unknown'))"
    db.run(f"""
        CREATE OR REPLACE TEMP VIEW seen_attempts AS
        FROM {rows} WHERE {"true" if teams is None else own}""")


def list_jobs(book: Book, question: Question, order: str, offset: int, limit: int) -> JobList:
    window = window_of(book, question)
    entries = Selection.load(book, question, window)
    # Rounded, or the order of a parallel sum would move ties from one page to another.
    ranks = ", ".join(f"round({rank}, 6)" for rank in (*_ORDERS[order], "-sum(allocated_s)"))
    entries.db.run(f"""
        CREATE OR REPLACE TEMP TABLE job_ranks AS
        SELECT {ranks}, job_key FROM entries WHERE job_key IS NOT NULL GROUP BY job_key""")
    total = entries.db.value("SELECT count(*) FROM job_ranks")
    if min(total, limit) > MOST_ROWS:
        raise too_many("jobs")
    page = entries.db.arrow(f"FROM job_ranks ORDER BY ALL LIMIT {limit:d} OFFSET {offset:d}")
    entries.db.view("listed_jobs", page)
    listed = entries.sums(["job_key"], "job_key IN (SELECT job_key FROM listed_jobs)")
    by_key = {row["job_key"]: row for row in listed}
    sums = [by_key[key] for key in page["job_key"].to_pylist()]
    summaries = summarise_jobs(entries, sums)
    seen = latest_seen(book, [job.job_id for job in summaries])
    jobs = []
    for row, job in zip(sums, summaries, strict=True):
        if facts := seen.get(row["job_key"]):
            before = None if facts["next_ms"] is None else from_ms(facts["next_ms"])
            jobs.append(ListedJob(with_facts(job, facts), before))
    start, end = from_ms(window.start_ms), from_ms(window.end_ms)
    return JobList(start, end, str(book.zone), book.config.currency, jobs, total)


def latest_seen(book: Book, job_ids: Sequence[str]) -> dict[int, Row]:
    return {row["job_key"]: row for row in book.db.rows(_LATEST, [list(job_ids)])}


def filters_of(book: Book, billed: Sequence[Job], until: datetime) -> dict[Job, dict[str, str]]:
    """What picks each job of a bill among those of its id. One whose record is gone has none."""
    of_id = defaultdict(list)
    for row in latest_seen(book, [job.job_id for job in billed]).values():
        of_id[row["cluster"] or None, row["job_id"]].append(row)
    found = {}
    for job in billed:
        namesakes = of_id[job.cluster, job.job_id]
        own = [row for row in namesakes if row["user"] == job.user]
        own.sort(key=lambda row: row["first_ms"] or 0)
        # A bill of format 1 keeps no starts.
        at_ms = to_ms(job.start) if job.start else to_ms(until) - 1
        if not own:
            continue
        later_ms = [row["first_ms"] for row in own[1:] if (row["first_ms"] or 0) > at_ms]
        filters = {
            "cluster": job.cluster,
            "user": job.user if len(own) < len(namesakes) else None,
            "end": iso_utc(from_ms(later_ms[0])) if later_ms else None,
        }
        found[job] = {key: value for key, value in filters.items() if value}
    return found


def with_facts(job: JobSummary, facts: Row) -> JobSummary:
    return replace(job, **{name: facts[name] for name in _FACTS})
