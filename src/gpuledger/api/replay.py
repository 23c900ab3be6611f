"""`replay`."""

from __future__ import annotations

import pyarrow as pa

from gpuledger.api.call import Call
from gpuledger.api.tables import flags, ints, texts
from gpuledger.api.values import (
    Duration,
    Files,
    Money,
    Period,
    Where,
)
from gpuledger.config.settings import PathLike
from gpuledger.parsing.times import Moment
from gpuledger.render.saving import save
from gpuledger.replay.command import Options, answer, without_cycle_collector

_COLUMNS = (
    texts("name")
    | ints("jobs", "gpus", "preemptions", "node_failures", "never_finished")
    | ints("reclaimed_jobs", "reclaimed_wrongly_cut_jobs")
    | flags("knows_future", "nearest")
)


def replay(
    files: Files | None = None,
    *,
    policy: Files | None = None,
    search: bool = False,
    p95_wait: Duration | None = None,
    jobs_out: PathLike | None = None,
    policy_out: PathLike | None = None,
    where: Where | None = None,
    start: Moment | None = None,
    end: Moment | None = None,
    rate: Money | None = None,
    timezone: str | None = None,
    config: PathLike | None = None,
    store: PathLike | None = None,
    cluster: str | None = None,
    node: str | None = None,
    covers: Period | None = None,
) -> pa.Table:
    """The recorded jobs under other scheduling policies: a row for each, and one for the history.

    `policy` is one policy file or several. Waits are in seconds. `jobs_out` and `policy_out` name
    files to write. The waits of each team and of each job size are in the page's JSON.
    """
    with Call(locals()) as call:
        given, settings = call.options(Options), call.settings()
        with without_cycle_collector():
            found = answer(given, call.inputs(), settings, call.question(settings), save)
        return call.result(found, _COLUMNS)
