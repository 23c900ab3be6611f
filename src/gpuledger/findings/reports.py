"""A report or a job, with what findings, training logs and serving metrics add to it."""

from gpuledger.findings import find
from gpuledger.findings.document import MOST_IN_REPORT, job_part, report_part
from gpuledger.ledger.book import Book
from gpuledger.ledger.job import job_and_entries
from gpuledger.ledger.question import Question
from gpuledger.ledger.report import report_and_entries
from gpuledger.ledger.results import JobReport, Report
from gpuledger.ledger.serving.document import serving_part
from gpuledger.ledger.serving.figures import services
from gpuledger.ledger.standing.document import standing_part
from gpuledger.ledger.standing.figures import standing_figures
from gpuledger.ledger.training.document import training_part
from gpuledger.render.document import Document


def full_report(book: Book, question: Question, *, for_page: bool) -> tuple[Report, list[Document]]:
    report, entries = report_and_entries(book, question, for_page=for_page, with_activity=True)
    parts = [
        report_part(find(entries, limit=MOST_IN_REPORT)),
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
