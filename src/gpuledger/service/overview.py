"""The ledger of a window, or as much of it as is some teams'."""

from collections.abc import Sequence
from dataclasses import replace

from gpuledger.ledger.book import Book
from gpuledger.ledger.question import Question
from gpuledger.ledger.report import TIMELINE_STEPS, report_and_entries, window_of
from gpuledger.ledger.selection import Selection
from gpuledger.ledger.serving import services
from gpuledger.records.times import HOUR_MS
from gpuledger.service import heat, redaction
from gpuledger.service.errors import MOST_ROWS, too_many
from gpuledger.service.results import Overview


def overview(
    book: Book, question: Question, teams: Sequence[str] | None, *, with_timeline: bool
) -> Overview:
    check_groups(book, question)
    report, entries = report_and_entries(book, question)
    served = services(entries)
    if teams is not None:
        # A training run is shown whole, and a part of it may be another team's.
        report = replace(report, warnings=redaction.own_warnings(entries), training=[])
        served = redaction.own_services(served, teams)
    if with_timeline:
        starts_ms = heat.step_starts(book, entries.window, TIMELINE_STEPS)
        if any(start_ms % HOUR_MS for start_ms in starts_ms[1:]):
            entries = Selection.load(book, question, entries.window, starts_ms)
        report = replace(report, timeline=entries.timeline(starts_ms))
    return Overview(report, served)


def check_groups(book: Book, question: Question) -> None:
    """Every group is held in memory, and the jobs of a large store would fill it."""
    if "job" in question.by or len(question.by) > 1:
        entries = Selection.load(book, question, window_of(book, question))
        keys = ", ".join(f'"{key}"' for key in question.by)
        if (
            entries.db.value(f"SELECT count(*) FROM (SELECT DISTINCT {keys} FROM entries)")
            > MOST_ROWS
        ):
            raise too_many("groups")
