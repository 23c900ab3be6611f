"""Running jobs that are idle, hung or slower than they were. Only stored rollups are read."""

from collections.abc import Iterator
from typing import Any

from gpuledger.ledger.book import Book
from gpuledger.ledger.question import Question
from gpuledger.ledger.selection import Selection
from gpuledger.notify import Message, Owner, addresses_of
from gpuledger.notify.alerts import words
from gpuledger.notify.alerts.alert import Alert
from gpuledger.records.times import DAY_MS, HOUR_MS, Window, from_ms

FRESH_MS = 10 * 60_000  # older readings say nothing of the present
BASELINE_HOURS = 6
_FINDINGS = {"idle_job": "idle_holder", "hung_job": "hung", "mfu_drop": "low_mfu"}

# `spans` rests only on readings that are the job's own, and that power does not contradict.
_STILL = """
    WITH work AS (
        SELECT job_key, max(last_work_ms)::BIGINT AS work_ms
        FROM gpu_days JOIN running USING (holder) GROUP BY job_key
    ), latest AS (
        SELECT job_key, s.start_ms, s.end_ms FROM spans s JOIN running USING (holder)
        WHERE s.state = $state AND s.end_ms >= getvariable('fresh_ms')
        QUALIFY s.end_ms = max(s.end_ms) OVER (PARTITION BY holder)
    ), shared AS (
        SELECT job_key, count(*) AS still, max(start_ms) AS since_ms, min(end_ms) AS until_ms
        FROM latest GROUP BY job_key
    )
    SELECT j.*, (until_ms - since_ms) / 1000 AS seconds, greatest(work_ms, start_ms) AS well_ms
    FROM running_jobs j JOIN shared USING (job_key) LEFT JOIN work USING (job_key)
    WHERE still = attempts AND coalesce(work_ms <= until_ms, true)
        -- The scheduler does not say when a job was suspended.
        AND seconds - suspended_s >= $seconds
        AND ($state = 'hung' OR kind IS DISTINCT FROM 'inference')
    ORDER BY gpus DESC, job_id"""
# Whole hours with evidence of FLOPs of the job's own; logs and counters are never compared.
_SLOWER = """
    WITH by_hour AS (
        SELECT e.job_key, floor_to(time_ms, hour_ms()) + hour_ms() AS end_ms,
            sum(effective_s) / sum(rated_s) AS mfu, round(sum(logged_s) / sum(rated_s), 1) AS logged
        FROM entries e JOIN running r USING (holder)
        WHERE r.start_ms <= floor_to(time_ms, hour_ms())
        GROUP BY 1, 2
        HAVING sum(rated_s) >= 0.9 * sum(allocated_s) AND sum(rated_s) > 0 AND sum(pooled_s) = 0
    ), earlier AS (
        SELECT job_key, h.end_ms, h.mfu, last.mfu AS latest,
            median(h.mfu) OVER (PARTITION BY job_key) AS usual
        FROM by_hour h JOIN by_hour last USING (job_key, logged)
        WHERE last.end_ms = $end AND h.end_ms < $end AND logged IN (0, 1)
    ), drops AS (
        SELECT job_key, usual, latest, max(end_ms) FILTER (mfu > usual * $kept) AS well_ms
        FROM earlier GROUP BY job_key, usual, latest
        HAVING count(*) >= 2 AND usual >= 0.05 AND latest <= usual * $kept
    )
    FROM running_jobs JOIN drops USING (job_key)
    WHERE coalesce(kind, '') NOT IN ('inference', 'dev') AND suspended_s = 0
    ORDER BY gpus DESC, job_id"""


def still_jobs(book: Book, now_ms: int) -> Iterator[Alert]:
    if not (extent := _running(book, now_ms)):
        return
    # From a UTC midnight to the end of the records, no sample has to be read.
    start_ms = (now_ms // DAY_MS - 2) * DAY_MS
    book.load_evidence(Window(max(start_ms, extent.start_ms), extent.end_ms))
    for kind, state, settings, describe in (
        ("idle_job", "idle", book.config.alerts.idle_job, words.idle_job),
        ("hung_job", "hung", book.config.alerts.hung_job, words.hung_job),
    ):
        if settings:
            for job in book.db.rows(_STILL, {"state": state, "seconds": settings.minutes * 60}):
                yield from _alert(book, kind, job, describe(job, job["seconds"]), now_ms)


def slower_jobs(book: Book, now_ms: int) -> Iterator[Alert]:
    settings, end_ms = book.config.alerts.mfu_drop, last_whole_hour_ms(now_ms)
    if not settings or not (extent := _running(book, now_ms)) or extent.start_ms >= end_ms:
        return
    start_ms = max(end_ms - (BASELINE_HOURS + 1) * HOUR_MS, extent.start_ms)
    Selection.load(book, Question(), Window(start_ms, end_ms))
    for job in book.db.rows(_SLOWER, {"end": end_ms, "kept": 1 - settings.drop_percent / 100}):
        text = words.mfu_drop(job, job["usual"], job["latest"])
        yield from _alert(book, "mfu_drop", job, text, now_ms)


def last_whole_hour_ms(now_ms: int) -> int:
    """Its end. The wait lets its last readings arrive."""
    return (now_ms - FRESH_MS) // HOUR_MS * HOUR_MS


def is_current(book: Book, now_ms: int) -> bool:
    return book.extent is not None and book.extent.end_ms >= now_ms - FRESH_MS


def _running(book: Book, now_ms: int) -> Window | None:
    if not is_current(book, now_ms):
        return None
    book.db.script(__package__, "running.sql", fresh_ms=now_ms - FRESH_MS)
    return book.extent if book.db.rows("FROM running_jobs LIMIT 1") else None


def _alert(
    book: Book, kind: str, job: dict[str, Any], text: words.Words, now_ms: int
) -> Iterator[Alert]:
    config, today = book.config, from_ms(now_ms).astimezone(book.zone).date()
    array_id = job["job_id"].replace("+", "_").partition("_")[0]
    if any(
        one.until >= today
        and one.node is None
        and one.kind in (None, _FINDINGS[kind])
        and one.job in (None, job["job_id"], array_id if array_id.isdigit() else None)
        and one.user in (None, job["user"])
        and one.team in (None, job["team"])
        for one in config.findings.dismissed
    ):
        return
    owner = Owner(job["user"], job["team"], job["cluster"], job["labels"])
    addresses = addresses_of(config, owner) or config.notify.operator
    subject = f"{job['cluster'] or ''}/{job['job_id']}"
    yield Alert(kind, subject, addresses, Message(*text), job["well_ms"])
