"""A report or a job, with what findings, training logs and serving metrics add to it."""

from gpuledger.findings import find, show
from gpuledger.findings.document import TOP_ON_PAGE
from gpuledger.ledger.book import Book
from gpuledger.ledger.job import job_and_entries
from gpuledger.ledger.question import Question
from gpuledger.ledger.report import report_and_entries
from gpuledger.ledger.results import JobReport, Report
from gpuledger.ledger.serving import document, services
from gpuledger.ledger.standing import document as standing
from gpuledger.ledger.standing import standing_figures
from gpuledger.ledger.training import document as training
from gpuledger.render.sections import Section


def full_report(book: Book, question: Question, *, for_page: bool) -> tuple[Report, list[Section]]:
    report, entries = report_and_entries(book, question, for_page=for_page, with_activity=True)
    sections = [
        show.section(find(entries, limit=TOP_ON_PAGE)),
        standing.section(standing_figures(entries), report.currency),
        training.section(report),
        document.section(services(entries), report.currency),
    ]
    return report, list(filter(None, sections))


def full_job(book: Book, job_id: str, question: Question) -> tuple[JobReport, list[Section]]:
    report, entries = job_and_entries(book, job_id, question)
    sections = [
        show.section(find(entries), of_job=True),
        training.section(report),
        document.section(services(entries), report.currency),
    ]
    return report, list(filter(None, sections))
