"""One job, or as much of it as is some teams'."""

from collections.abc import Sequence
from dataclasses import replace

from gpuledger.findings import find
from gpuledger.ledger.book import Book
from gpuledger.ledger.job import job_and_entries
from gpuledger.ledger.question import Question
from gpuledger.ledger.results import JobReport
from gpuledger.ledger.selection import Row, Selection
from gpuledger.ledger.serving import services
from gpuledger.records.times import DAWN_MS, DUSK_MS, to_ms
from gpuledger.service import heat, jobs, redaction
from gpuledger.service.errors import Refusal
from gpuledger.service.results import JobDetail

_MATCHES = """
    SELECT job_key, any_value(cluster) AS cluster, any_value(job_id) AS job_id,
        max(coalesce(end_ms, dusk_ms())) AS end_ms, bool_or(job_id = $id) AS exact,
        min(coalesce(start_ms, submit_ms)) AS first_ms
    FROM seen_attempts
    WHERE $id IN (job_id, raw_id, alias) AND coalesce(start_ms, submit_ms, dawn_ms()) < $end
        AND coalesce(end_ms, dusk_ms()) >= $start
        AND (len($clusters::VARCHAR[]) = 0 OR list_contains($clusters::VARCHAR[], cluster))
        AND (len($users::VARCHAR[]) = 0
            OR list_contains($users::VARCHAR[], coalesce("user", 'unknown')))
    GROUP BY job_key ORDER BY exact DESC, first_ms DESC, job_key"""


def job_detail(
    book: Book, job_id: str, question: Question, teams: Sequence[str] | None, gpus: slice
) -> JobDetail:
    """`gpus` are those on the heat map."""
    jobs.see_attempts(book, teams)
    matches = _matches(book, job_id, question)
    if teams is None:
        report, entries = job_and_entries(book, job_id, question)
    else:
        report, entries = _own_part(book, matches, question, teams)
    if not report.timeline:
        return JobDetail(report, None, None, [])
    found = find(entries)
    served = [
        replace(service, figures=replica.figures, replicas=[replica])
        for service in services(entries)
        for replica in service.replicas
        if replica.job_key == matches[0]["job_key"]
    ]
    if teams is not None:
        found, served = redaction.own_findings(found, teams), redaction.own_services(served, teams)
    starts_ms = [to_ms(period.start) for period in report.timeline]
    return JobDetail(report, heat.heat_of(entries, starts_ms, heat.GPU_NAME, gpus), found, served)


def _matches(book: Book, job_id: str, question: Question) -> list[Row]:
    """The jobs that have had this id, the latest first."""
    matches = book.db.rows(
        _MATCHES,
        {
            "id": job_id,
            "start": DAWN_MS if question.start_ms is None else question.start_ms,
            "end": DUSK_MS if question.end_ms is None else question.end_ms,
            "clusters": book.names.wanted("cluster", question.where.get("cluster", [])),
            "users": book.names.wanted("user", question.where.get("user", [])),
        },
    )
    if not matches:
        raise _no_such_job()
    matches = [match for match in matches if match["exact"] == matches[0]["exact"]]
    if len(clusters := sorted({match["cluster"] for match in matches})) > 1:
        cause = f"there is a job of this id on each of {', '.join(clusters)}"
        raise Refusal(400, cause, "Add cluster=NAME to the address.")
    return matches


def _own_part(
    book: Book, matches: list[Row], question: Question, teams: Sequence[str]
) -> tuple[JobReport, Selection]:
    match, *earlier = matches
    # The ledger takes the latest job of an id, which may be another team's.
    end_ms = max(match["end_ms"], (match["first_ms"] or 0) + 1)
    end_ms = min(end_ms, DUSK_MS if question.end_ms is None else question.end_ms)
    where = question.where | ({"cluster": [match["cluster"]]} if match["cluster"] else {})
    pinned = Question(question.start_ms, None if end_ms == DUSK_MS else end_ms, (), where)
    report, entries = job_and_entries(book, match["job_id"], pinned)
    rows = book.db.rows("FROM seen_attempts WHERE job_key = ?", [match["job_key"]])
    seen = {(row["submit_ms"], row["start_ms"]) for row in rows}
    attempts = [
        attempt
        for attempt in report.attempts
        if tuple(when and to_ms(when) for when in (attempt.submit, attempt.start)) in seen
    ]
    facts = jobs.latest_seen(book, [match["job_id"]])[match["job_key"]]
    if not attempts or facts["user"] != report.job.user:
        raise _no_such_job()
    shared = entries.db.value(
        "SELECT count(*) FROM all_entries WHERE NOT list_contains(?, team)", [list(teams)]
    )
    whole = not shared and len(attempts) == len(report.attempts)
    texts = [] if whole else ["Only your team's part of this job is shown."]
    texts += ["Earlier jobs have had this id; the list of jobs links to each."] if earlier else []
    own = replace(
        report,
        job=jobs.with_facts(report.job, facts),
        attempts=attempts,
        warnings=[*texts, *redaction.own_warnings(entries)],
        training=report.training if whole else None,
    )
    return own, entries


def _no_such_job() -> Refusal:
    """The same words whether the job is another team's or was never there."""
    cause = "there is no such job among those that you can see"
    return Refusal(404, cause, "Check the id. A part of an array is written as 4711_3.")
