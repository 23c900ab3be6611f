"""A report or a job, with what findings, training logs and serving metrics add to it."""

from dataclasses import replace

from gpuledger.explain import overhead_causes
from gpuledger.findings import Findings, find
from gpuledger.findings.claims import ONE_STRETCH
from gpuledger.findings.document import (
    MOST_IN_REPORT,
    MOST_LISTED,
    findings_document,
    job_part,
    report_part,
)
from gpuledger.findings.finder import ask, with_days_as_window
from gpuledger.findings.wording import kind_name
from gpuledger.ledger.book import Book
from gpuledger.ledger.capacity_types import capacity_part
from gpuledger.ledger.job import job_and_entries
from gpuledger.ledger.question import Question
from gpuledger.ledger.report import report_and_entries, window_of
from gpuledger.ledger.results import JobReport, Report
from gpuledger.ledger.selection import Selection
from gpuledger.ledger.serving.document import serving_part
from gpuledger.ledger.serving.figures import Service, services
from gpuledger.ledger.standing.document import standing_part
from gpuledger.ledger.standing.figures import standing_figures
from gpuledger.ledger.training.document import training_part
from gpuledger.render.document import Document


class View:
    """What a reader is shown of each result. This one hides nothing; the service has others."""

    def report(self, report: Report, entries: Selection) -> Report:
        return report

    def job(self, book: Book, job_id: str, question: Question) -> tuple[JobReport, Selection]:
        return job_and_entries(book, job_id, question)

    def findings(self, entries: Selection, limit: int | None = None) -> Findings:
        return find(entries, limit)

    def ask_findings(
        self, book: Book, question: Question, limit: int | None = None
    ) -> tuple[Findings, list[str]]:
        return ask(book, question, limit)

    def services(self, entries: Selection) -> list[Service]:
        return services(entries)


WHOLE = View()


def report_as(
    book: Book,
    question: Question,
    other: Question | None,
    format: str,
    view: View = WHOLE,
    *,
    full: bool = True,
) -> tuple[Report, list[Document]]:
    """With the parts that the format has room for, and the `other` period beside it.

    Unless it is `full`, a report for a terminal is cut to one screen.
    """
    parts: list[Document] = []
    if format == "csv":
        report = view.report(*report_and_entries(book, question))
    else:
        brief = format == "table" and not full
        report, parts = full_report(
            book, question, for_page=format == "html", view=view, brief=brief
        )
    comparison = view.report(*report_and_entries(book, other)) if other else None
    return replace(report, comparison=comparison), parts


def findings_as(
    book: Book, question: Question, top: int | None, format: str, view: View = WHOLE
) -> Document:
    """The `top` costliest, or else as many as suit the format."""
    found, warnings = view.ask_findings(book, question, top or MOST_LISTED.get(format))
    return findings_document(found, warnings, question.where)


def full_report(
    book: Book, question: Question, *, for_page: bool, view: View = WHOLE, brief: bool = False
) -> tuple[Report, list[Document]]:
    of_days = with_days_as_window(book, question)
    is_same = of_days == question
    report, entries = report_and_entries(book, question, for_page=for_page, with_activity=is_same)
    report, judged = view.report(report, entries), entries
    if not is_same:
        judged = Selection.load(book, of_days, window_of(book, of_days), with_activity=True)
    found = view.findings(judged, MOST_IN_REPORT)
    # A report does not list the rules that lack their data, but this one lacks none.
    skipped = (rule.kind for rule in found.not_checked if rule.needs == ONE_STRETCH)
    texts = [
        f'The rule "{kind_name(kind)}" was not checked: it needs {ONE_STRETCH}.' for kind in skipped
    ]
    causes = overhead_causes(entries)
    texts += causes.warnings if causes and view is WHOLE else []
    report = replace(report, warnings=[*report.warnings, *texts])
    # Of training logs alone, or of serving metrics alone, the other parts are the answer.
    if brief and not book.of_logs_alone and report.total.gpu_hours["allocated"]:
        return replace(report, brief=True), [report_part(found, brief=True)]
    parts = [
        report_part(found),
        causes.document() if causes else None,
        None if book.of_logs_alone else standing_part(standing_figures(entries), report.currency),
        capacity_part(entries),
        training_part(report),
        serving_part(view.services(entries), report.currency),
    ]
    return report, list(filter(None, parts))


def full_job(
    report: JobReport, entries: Selection, found: Findings, view: View = WHOLE
) -> tuple[JobReport, list[Document]]:
    if (causes := overhead_causes(entries)) and view is WHOLE:
        report = replace(report, warnings=[*report.warnings, *causes.warnings])
    parts = [
        job_part(found),
        causes.document() if causes else None,
        training_part(report),
        serving_part(view.services(entries), report.currency),
    ]
    return report, list(filter(None, parts))
