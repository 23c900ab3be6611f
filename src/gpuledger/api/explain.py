"""`explain`."""

from __future__ import annotations

import pyarrow as pa

from gpuledger.api.call import Call
from gpuledger.api.tables import flags, texts
from gpuledger.api.values import (
    Files,
    Layout,
    Money,
    Where,
)
from gpuledger.config.settings import PathLike
from gpuledger.explain.command import Options, answer
from gpuledger.parsing.times import Moment


def explain(
    traces: Files | None = None,
    *,
    job: str | int | None = None,
    compare: Files | None = None,
    gpu: str | None = None,
    model: PathLike | None = None,
    batch: int | None = None,
    layout: Layout | None = None,
    network: float | str | None = None,
    where: Where | None = None,
    start: Moment | None = None,
    end: Moment | None = None,
    rate: Money | None = None,
    timezone: str | None = None,
    config: PathLike | None = None,
    store: PathLike | None = None,
) -> pa.Table:
    """Why a run's MFU is low, from profiler traces: a row for each cause, with what to change.

    `share` is the cause's part of the run's time, from 0 to 1, or null if the traces cannot show
    it. With `job` and no traces, the job's imported trace is used. `compare` adds the columns
    `earlier_share` and `earlier_step_ms`.
    """
    with Call(locals()) as call:
        given, settings = call.options(Options), call.settings()
        found = answer(given, settings, call.question(settings))
        columns = texts("cause", "evidence", "action") | flags("measured")
        # What the traces lack moves time between the rows, so the table alone would mislead.
        return call.result(found, columns, notice=" ".join(found.missing or ()))
