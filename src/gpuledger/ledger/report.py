"""The ledger of a window."""

from collections.abc import Sequence
from dataclasses import replace

from gpuledger.errors import InputError
from gpuledger.ledger import data_issues, trend, unmatched, warnings
from gpuledger.ledger.book import Book
from gpuledger.ledger.job import summarise_jobs
from gpuledger.ledger.keys import TIME_KEYS
from gpuledger.ledger.question import Question
from gpuledger.ledger.results import Group, Report
from gpuledger.ledger.selection import Selection
from gpuledger.ledger.training.runs import TrainingRun, training_runs
from gpuledger.ledger.training.warnings import of_logged_jobs, of_unmatched_logs
from gpuledger.ledger.warnings import next_steps, price_warnings
from gpuledger.records.times import Window, from_ms

TIMELINE_STEPS = 170
COSTLIEST_JOBS = 15


def make_report(book: Book, question: Question, *, for_page: bool = False) -> Report:
    return report_and_entries(book, question, for_page=for_page)[0]


def report_and_entries(
    book: Book, question: Question, *, for_page: bool = False, with_activity: bool = False
) -> tuple[Report, Selection]:
    window = window_of(book, question)
    steps_ms = book.timeline_starts(window, TIMELINE_STEPS) if for_page else []
    entries = Selection.load(book, question, window, steps_ms, with_activity=with_activity)
    total = entries.total
    texts = [
        *warnings.of_rows(entries),
        *unmatched.warnings(list(unmatched.rates(book, window))),
        *price_warnings(entries),
        *of_logged_jobs(entries),
        *(() if entries.chooses_jobs and total["logged_s"] else of_unmatched_logs(book, window)),
    ]
    if question.where and not total["capacity_s"] and not total["unknown_s"]:
        texts.insert(0, "Nothing in this window matches --where; --by shows a key's values.")
    figures = entries.figures(total)
    report = Report(
        start=from_ms(window.start_ms),
        end=from_ms(window.end_ms),
        timezone=str(book.zone),
        currency=book.config.currency,
        total=figures,
        by=question.by,
        where=question.where,
        groups=_groups(entries, question.by) if question.by else [],
        effective_hour_cost=_effective_hour_cost(entries),
        next_steps=list(next_steps(entries, total)),
        warnings=texts,
        training=_training(entries),
        of_logs_alone=book.of_logs_alone,
        recorded=trend.recorded_share(entries, window, figures),
    )
    if not for_page:
        return report, entries
    costliest = entries.sums(
        ["job_key"],
        "job_key IS NOT NULL",
        f"ORDER BY allocated_cost DESC, allocated_s DESC, job_key LIMIT {COSTLIEST_JOBS}",
    )
    report = replace(
        report,
        progress=trend.progress(entries),
        timeline=entries.timeline(steps_ms),
        teams=report.groups if question.by == ("team",) else _groups(entries, ["team"]),
        costliest_jobs=summarise_jobs(entries, costliest),
    )
    return report, entries


def window_of(book: Book, question: Question) -> Window:
    if (window := question.window(book.extent)) and window.start_ms < window.end_ms:
        if book.extent and window.start_ms == book.extent.start_ms:  # leave no record out
            window = replace(window, start_ms=book.expired.row_start_ms(window.start_ms))
        return book.expired.snap(window)
    causes = [*data_issues.of_records(book, None), *warnings.of_sources(book, None)]
    causes += of_unmatched_logs(book, None)
    causes += ["`gpuledger explain` reads a profiler trace alone."] * bool(
        book.store.files("traces")
    )
    raise InputError(
        "\n- ".join(["nothing here spans any time.", *causes]),
        "Add jobs that have start and end times, or telemetry; or give --start and --end.",
    )


def _training(entries: Selection) -> list[TrainingRun]:
    """The whole runs, within the window, of the jobs that --where keeps."""
    if not (runs := training_runs(entries)):
        return []
    kept = {row["job_key"] for row in entries.db.rows("SELECT DISTINCT job_key FROM entries")}
    return [run for run in runs if run.job_key in kept]


def _groups(entries: Selection, by: Sequence[str]) -> list[Group]:
    in_order = [key for key in by if key in TIME_KEYS]
    order = ", ".join([*in_order, "round(allocated_s, 3) DESC", *(f'"{key}"' for key in by)])
    rows = entries.sums(by, rest=f"ORDER BY {order}")
    return [
        Group({key: row[key] for key in by}, entries.figures(row))
        for row in rows
        if row["capacity_s"] or row["unknown_s"] or row["unheld_energy_j"] > 1e-3
    ]


def _effective_hour_cost(entries: Selection) -> dict[str, float]:
    """Inference is judged by its tokens, so it is left out."""
    rows = [row for row in entries.by_model if row["judged_by_flops"] and entries.knowledge.rates]
    return {
        row["gpu_model"]: row["rated_cost"] / (row["effective_s"] / 3600)
        for row in sorted(rows, key=lambda row: (-row["rated_s"], row["gpu_model"]))
        if row["effective_s"] > 1e-6 and row["rated_cost"] is not None
    }
