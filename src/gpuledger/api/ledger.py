"""`report`, `job`, `findings`, `sql` and `import_files`."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import pyarrow as pa

from gpuledger.api import values
from gpuledger.api.call import Call
from gpuledger.api.tables import floats, ints, texts
from gpuledger.api.values import (
    Files,
    Money,
    Names,
    Period,
    Where,
)
from gpuledger.config import Config
from gpuledger.config.settings import PathLike, zone_of
from gpuledger.errors import InputError
from gpuledger.findings.document import MOST_LISTED, findings_document
from gpuledger.findings.finder import ask
from gpuledger.findings.reports import report_as
from gpuledger.ingest.files import Inputs, open_inputs
from gpuledger.ledger.export import JOB_FACTS, flat, report_rows
from gpuledger.ledger.question import Question
from gpuledger.ledger.report_document import report_document
from gpuledger.ledger.results import Figures, Report
from gpuledger.parsing.times import Moment
from gpuledger.render.document import Document

_OF_FIGURES = texts("evidence", "flop_convention", "mfu_peak")
_LATEST_JOBS = texts(*JOB_FACTS) | floats("gpu_count", *flat(Figures({}, {}, {}))) | _OF_FIGURES
_FINDINGS = (
    texts("kind", "cause", "summary", "owner", "job_id")
    | ints("jobs")
    | texts("name", "user", "team", "cluster", "node", "gpu_model")
    | floats("gpu_hours", "cost")
    | texts("gain", "evidence", "action")
)
_LEDGER_ALONE = (
    "The records have changed since this table was made, or cannot be read twice. So this page "
    "shows the table's figures alone, without findings."
)


def report(
    files: Files | None = None,
    *,
    by: Names | None = None,
    where: Where | None = None,
    start: Moment | None = None,
    end: Moment | None = None,
    month: str | None = None,
    compare: Period | None = None,
    rate: Money | None = None,
    timezone: str | None = None,
    config: PathLike | None = None,
    store: PathLike | None = None,
    cluster: str | None = None,
    node: str | None = None,
    covers: Period | None = None,
    job: str | int | None = None,
    model: PathLike | None = None,
    gpu: str | None = None,
    gpus: int | None = None,
) -> pa.Table:
    """Where every GPU-hour went: a row for each group of `by`, or one row in all.

    Each line of the ledger has two columns, such as `idle_gpu_hours` and `idle_cost`. Ratios such
    as `mfu` run from 0 to 1. With `compare`, the rows of the other period follow, and
    `window_start` tells them apart. Findings are worked out only when the page is used.
    """
    with Call(locals()) as call:
        settings, inputs = call.settings(), call.inputs_with_logs()
        question, zone = call.question(settings), zone_of(settings)
        other = (
            None if compare is None else question.compared(values.text(compare, "compare"), zone)
        )
        with open_inputs(inputs, settings) as book:
            found, _ = report_as(book, question, other, "csv")
        total = report_rows(replace(found, by=()))[0]
        columns = texts(*found.by) | floats(*total) | texts("window_start", "window_end")
        fuller = partial(_with_findings, found, inputs, settings, question, other)
        return call.result(report_document(found), columns | _OF_FIGURES, fuller=fuller)


def _with_findings(
    found: Report, inputs: Inputs, settings: Config, question: Question, other: Question | None
) -> Document:
    """The whole report, from a second reading, if that still gives the table's figures."""
    if all(path.is_file() or path.is_dir() for path in inputs.paths or ()):  # and no pipe
        with suppress(InputError), open_inputs(inputs, settings) as book:
            whole, parts = report_as(book, question, other, "html")
            if _are_equal(report_rows(whole), report_rows(found)):
                return report_document(whole, parts)
    return report_document(replace(found, warnings=[_LEDGER_ALONE, *found.warnings]))


def _are_equal(rows: Sequence[Mapping[str, Any]], others: Sequence[Mapping[str, Any]]) -> bool:
    """But for the last digits, which depend on the order of a sum."""
    ours, theirs = ([cell for row in each for cell in row.values()] for each in (rows, others))
    return len(ours) == len(theirs) and all(
        math.isclose(one, other, rel_tol=1e-9, abs_tol=1e-6)
        if isinstance(one, float) and isinstance(other, float)
        else one == other
        for one, other in zip(ours, theirs, strict=True)
    )


def job(
    job_id: str | int | None = None,
    files: Files | None = None,
    *,
    where: Where | None = None,
    start: Moment | None = None,
    end: Moment | None = None,
    slurm: bool = False,
    kubernetes: bool = False,
    prometheus: Names | None = None,
    rate: Money | None = None,
    timezone: str | None = None,
    config: PathLike | None = None,
    store: PathLike | None = None,
    cluster: str | None = None,
    node: str | None = None,
    covers: Period | None = None,
    job: str | int | None = None,
    model: PathLike | None = None,
    gpu: str | None = None,
    gpus: int | None = None,
) -> pa.Table:
    """One job or array: a row for each of its GPUs, or one row where none is known.

    Its page has the verdict, and what to ask for next time. Given no files, a job that is not in
    the store is looked up in Slurm or Kubernetes. Without `job_id`, a row is one of your jobs in
    the store, the latest first; `where` may name another user or a team.
    """
    with Call(locals()) as call:
        from gpuledger.ingest.asking import Named
        from gpuledger.review import asking

        schedulers = values.switch(slurm, "slurm"), values.switch(kubernetes, "kubernetes")
        live = Named(*schedulers, call.read("prometheus", values.texts) or [])
        settings, inputs = live.settle(call.settings()), call.inputs_with_logs()
        question = call.question(settings)
        if job_id is None:
            return call.result(asking.ask_latest(inputs, settings, question, "csv"), _LATEST_JOBS)
        wanted = asking.plain_id(values.text(job_id, "job_id"))
        found = asking.ask(inputs, settings, wanted, question)
        columns = texts("job_id", "node", "gpu", "gpu_model") | _OF_FIGURES
        return call.result(found.document(settings), columns)


def findings(
    files: Files | None = None,
    *,
    where: Where | None = None,
    start: Moment | None = None,
    end: Moment | None = None,
    month: str | None = None,
    top: int | None = None,
    rate: Money | None = None,
    timezone: str | None = None,
    config: PathLike | None = None,
    store: PathLike | None = None,
    cluster: str | None = None,
    node: str | None = None,
    covers: Period | None = None,
    job: str | int | None = None,
    model: PathLike | None = None,
    gpu: str | None = None,
    gpus: int | None = None,
) -> pa.Table:
    """Waste, ranked by money: a row for each finding, with its evidence and its fix.

    The table has every finding, and its page lists the 100 costliest. `top` sets both numbers.
    Habits and savings are in the page's JSON.
    """
    with Call(locals()) as call:
        settings, limit = call.settings(), call.read("top", values.whole)
        question = call.question(settings)
        with open_inputs(call.inputs_with_logs(), settings) as book:
            found, warnings = ask(book, question, limit)
        listed = replace(found, findings=found.findings[: limit or MOST_LISTED["html"]])
        whole, short = (findings_document(one, warnings, question.where) for one in (found, listed))
        return call.result(replace(whole, blocks=short.blocks), _FINDINGS)


def sql(
    query: str,
    files: Files | None = None,
    *,
    start: Moment | None = None,
    end: Moment | None = None,
    month: str | None = None,
    rate: Money | None = None,
    timezone: str | None = None,
    config: PathLike | None = None,
    store: PathLike | None = None,
    cluster: str | None = None,
    node: str | None = None,
    covers: Period | None = None,
    job: str | int | None = None,
    model: PathLike | None = None,
    gpu: str | None = None,
    gpus: int | None = None,
) -> pa.Table:
    """The rows of one SELECT over the views `ledger`, `jobs`, `samples` and `findings`."""
    with Call(locals()) as call:
        from gpuledger.query import answer, document

        settings, query = call.settings(), values.text(query, "query")
        found = answer.ask(query, call.inputs_with_logs(), settings, call.question(settings))
        # The document holds `found.rows`, so the result is another object over the same memory.
        return call.result(document.document(found), found.rows.slice(0))


def import_files(
    files: Files = (),
    *,
    new_cluster: bool = False,
    ray: str | None = None,
    timezone: str | None = None,
    config: PathLike | None = None,
    store: PathLike | None = None,
    cluster: str | None = None,
    node: str | None = None,
    covers: Period | None = None,
    job: str | int | None = None,
    model: PathLike | None = None,
) -> pa.Table:
    """Add all of `files` to the store, or none: a row for each file, with its format and records.

    Given `covers` and no files, it states that the store lacks no job of that time.
    """
    with Call(locals()) as call:
        from gpuledger.ingest import document, importing
        from gpuledger.store.ray_workers import on_ray

        settings, inputs = call.settings(), call.inputs_with_logs()
        new_cluster = values.switch(new_cluster, "new_cluster")
        with on_ray(call.read("ray", values.text)) as workers:
            found = importing.import_files(inputs, settings, workers, new_cluster=new_cluster)
        shown = document.import_document(found, zone_of(settings))
        return call.result(shown, texts("file", "format") | ints("records"))
