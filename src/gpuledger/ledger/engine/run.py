"""Running the engine over a window. Its results add up across any split of that window."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from gpuledger.config import Config
from gpuledger.errors import InputError
from gpuledger.ledger.engine.activity import (
    PartActivity,
    PartRollups,
    publish_activity,
)
from gpuledger.ledger.engine.arrays import with_zeros
from gpuledger.ledger.engine.free import FreeTime, free_rows
from gpuledger.ledger.engine.measures import MEASURES, SUMS
from gpuledger.ledger.engine.part_samples import PartSamples
from gpuledger.ledger.engine.parts import Part, plan_parts
from gpuledger.ledger.engine.rows import held_rows, measure_shares
from gpuledger.ledger.engine.segments import Segments
from gpuledger.ledger.engine.shares import Shares
from gpuledger.ledger.engine.states import STATE_METRICS
from gpuledger.ledger.engine.sums import SampleSums
from gpuledger.records.times import Window, from_ms
from gpuledger.store.database import Database
from gpuledger.store.snapshot import Snapshot
from gpuledger.store.threads import in_threads

MAX_NODE_HOURS = 200_000_000

_KEYS = "time_ms BIGINT, node_id BIGINT, node_team VARCHAR, gpu_model VARCHAR"
_SUMS = ", ".join(f"{name} DOUBLE" for name in (*SUMS, *MEASURES))
# A row is one hour, or what lies between cuts in it. `holder` is null for time that no job held.
ROLLUP_COLUMNS = f"{_KEYS}, holder BIGINT, {_SUMS}"


class _Results(NamedTuple):
    """Of one part. None is what was not asked for."""

    held: dict[str, Any]
    free: FreeTime | None
    activity: PartRollups | None


def run_engine(
    db: Database,
    store: Snapshot,
    config: Config,
    window: Window,
    cuts_ms: Iterable[int] = (),
    node_ids: Collection[int] | None = None,
    *,
    activity: bool = False,
) -> pa.Table:
    """The window's rows, with `ROLLUP_COLUMNS`, cut at each hour and at `cuts_ms`.

    With `node_ids`, only those nodes' held time is worked out, and GPU by GPU: the rows then also
    have `gpu` and `peak_memory_mib`. With `activity`, the same pass does `run_activity`'s work.
    """
    cuts_ms, by_gpu = sorted({window.start_ms, *cuts_ms}), node_ids is not None

    def work(part: Part) -> _Results:
        with db.branch() as own:
            shares, sums, rollups = _integrate(own, store, config, part, cuts_ms, activity=activity)
            measured = measure_shares(own, shares, sums)
            held = held_rows(own, shares, sums, measured, config, by_gpu=by_gpu)
        return _Results(held, None if by_gpu else FreeTime(shares, sums, measured), rollups)

    parts = list(in_threads(work, plan_parts(db, store, window, node_ids)))
    if activity:
        publish_activity(db, [part.activity for part in parts if part.activity])
    free = free_rows(db, window, [part.free for part in parts if part.free])
    rows = (with_zeros(of, (*SUMS, *MEASURES)) for of in (*(part.held for part in parts), *free))
    return pa.concat_tables(rows)


def run_activity(
    db: Database, store: Snapshot, config: Config, window: Window, node_ids: Collection[int] | None
) -> None:
    """Make the tables of `ACTIVITY_COLUMNS`, for these nodes or all."""

    def work(part: Part) -> PartRollups | None:
        with db.branch() as own:
            return _integrate(own, store, config, part, [window.start_ms], activity=True)[2]

    publish_activity(
        db, list(filter(None, in_threads(work, plan_parts(db, store, window, node_ids))))
    )


def _integrate(
    db: Database,
    store: Snapshot,
    config: Config,
    part: Part,
    cuts_ms: Sequence[int],
    *,
    activity: bool,
) -> tuple[Shares, SampleSums, PartRollups | None]:
    """Settle a part's shares, and pass once over its samples."""
    samples = PartSamples(store, part, config, STATE_METRICS if activity else ())
    shares = Shares(db, Segments(part, samples.labels(), cuts_ms))
    sums = SampleSums(samples, shares)
    states = PartActivity(shares, sums, config) if activity else None
    for timelines in samples.stacked():
        sums.add(timelines)
        if states:
            states.add(timelines)
    return shares, sums, states.finish() if states else None


def check_size(db: Database, window: Window) -> None:
    """Refuse a window with so many node-hours that a date in the input must be wrong."""
    node_hours = db.value(
        """SELECT sum(greatest(least(end_ms, $end) - greatest(start_ms, $start), 0) / hour_ms())
        FROM (SELECT start_ms, end_ms FROM capacity WHERE gpus > 0
            UNION ALL SELECT start_ms, end_ms FROM holdings)""",
        {"start": window.start_ms, "end": window.end_ms},
    )
    if (node_hours or 0) > MAX_NODE_HOURS:
        raise InputError(
            f"{from_ms(window.start_ms):%Y-%m-%d} to {from_ms(window.end_ms):%Y-%m-%d} holds over "
            f"{MAX_NODE_HOURS:,} node-hours",
            "Narrow it with --start and --end, or look for a wrong date in the input.",
        )
