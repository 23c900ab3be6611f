"""A user's latest jobs, which `gpuledger job` lists when it is given no id."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from gpuledger.ledger import export, lines, ratios
from gpuledger.ledger.book import Book
from gpuledger.ledger.job_list import JobList, ListedJob, TeamJobs
from gpuledger.ledger.question import Question
from gpuledger.ledger.report import window_of
from gpuledger.ledger.selection import Selection
from gpuledger.records.times import from_ms, iso_utc
from gpuledger.render import dates
from gpuledger.render.document import Blocks, Document, Headline, Row, Table, Text
from gpuledger.render.numbers import DASH, counted, quantity

_MOST_IN_TERMINAL, _ALL = 15, 2**31


def of_user(question: Question, user: str | None) -> Question:
    """Kept to this user's jobs, unless it names a user or a team itself."""
    if user is None or question.where.keys() & {"user", "team"}:
        return question
    return replace(question, where=question.where | {"user": [user]})


def most_listed(format: str) -> int:
    return _MOST_IN_TERMINAL if format == "table" else _ALL


def latest_jobs(book: Book, question: Question, most: int) -> JobList:
    entries = Selection.load(book, question, window_of(book, question))
    return TeamJobs(book, None).page(entries, "latest", 0, most)


def latest_document(found: JobList, where: Mapping[str, Sequence[str]]) -> Document:
    """The jobs that held GPUs last, by their start."""
    jobs = sorted(found.jobs, key=lambda one: one.first_ms or 0, reverse=True)
    found = replace(found, jobs=jobs)
    window = {"start": iso_utc(found.start), "end": iso_utc(found.end)}
    return Document(
        "Latest jobs",
        partial(_blocks, found, where),
        lambda: {"window": window, "currency": found.currency, "jobs": found.rows(export.nested)},
        lambda: found.rows(export.flat),
    )


def _blocks(found: JobList, where: Mapping[str, Sequence[str]], page: bool) -> Blocks:
    period = dates.period(found.start, found.end, found.timezone)
    filters = " and ".join(f"{key} {' or '.join(values)}" for key, values in where.items())
    whose = f" of {filters}" * bool(filters)
    if not found.jobs:
        hint = "To list someone else's, add --where user=NAME or --where team=NAME."
        yield Headline(f"Jobs, {period}", [f"No job{whose} held a GPU.", hint])
        return
    yield Headline(f"Jobs, {period}", [f"{counted(found.total, 'job')}{whose} held GPUs."])
    figures = [one.job.figures for one in found.jobs]
    most_hours = max(one.gpu_hours.get("allocated") or 0 for one in figures)
    yield Table(
        ["job", "name", "state", "started", "GPUs", "GPU-hours", "activity", "MFU"],
        [_row(one, most_hours, found.timezone) for one in found.jobs],
        lines.footnotes(figures, found.total),
        text_columns=4,
    )
    yield Text("`gpuledger job ID` says how one of them did, and what to ask for next time.")


def _row(listed: ListedJob, most_hours: float, timezone: str) -> Row:
    job = listed.job
    start = None if listed.first_ms is None else from_ms(listed.first_ms)
    cells = [
        job.job_id,
        job.name or DASH,
        (job.state or DASH).lower().replace("_", " "),
        dates.moment(start, timezone)[:16],
        quantity(job.gpus),
        lines.hours(job.figures, "allocated", most_hours),
        *(ratios.cell(job.figures, name) for name in ("activity", "mfu")),
    ]
    return Row(cells)
