"""A report or a job, with what findings, training logs and serving metrics add to it."""

from dataclasses import replace

from gpuledger.findings import find
from gpuledger.findings.claims import ONE_STRETCH
from gpuledger.findings.document import MOST_IN_REPORT, job_part, report_part
from gpuledger.findings.finder import with_days_as_window
from gpuledger.ledger.book import Book
from gpuledger.ledger.job import job_and_entries
from gpuledger.ledger.question import Question
from gpuledger.ledger.report import report_and_entries, window_of
from gpuledger.ledger.results import JobReport, Report
from gpuledger.ledger.selection import Selection
from gpuledger.ledger.serving.document import serving_part
from gpuledger.ledger.serving.figures import services
from gpuledger.ledger.standing.document import standing_part
from gpuledger.ledger.standing.figures import standing_figures
from gpuledger.ledger.training.document import training_part
from gpuledger.render.document import Document


def full_report(book: Book, question: Question, *, for_page: bool) -> tuple[Report, list[Document]]:
    of_days = with_days_as_window(book, question)
    is_same = of_days == question
    report, entries = report_and_entries(book, question, for_page=for_page, with_activity=is_same)
    judged = entries
    if not is_same:
        judged = Selection.load(book, of_days, window_of(book, of_days), with_activity=True)
    found = find(judged, limit=MOST_IN_REPORT)
    # A report does not list the rules that lack their data, but this one lacks none.
    skipped = (rule.kind for rule in found.not_checked if rule.needs == ONE_STRETCH)
    texts = [f"The rule {kind} was not checked: it needs {ONE_STRETCH}." for kind in skipped]
    report = replace(report, warnings=[*report.warnings, *texts])
    parts = [
        report_part(found),
        standing_part(standing_figures(entries), report.currency),
        training_part(report),
        serving_part(services(entries), report.currency),
    ]
    return report, list(filter(None, parts))


def full_job(book: Book, job_id: str, question: Question) -> tuple[JobReport, list[Document]]:
    report, entries = job_and_entries(book, job_id, question)
    parts = [
        job_part(find(entries)),
        training_part(report),
        serving_part(services(entries), report.currency),
    ]
    return report, list(filter(None, parts))
