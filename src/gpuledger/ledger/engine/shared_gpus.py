"""The activity of pods that share a GPU, where the exporter gives each its own utilization."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import pyarrow as pa

from gpuledger.ledger.engine.timeline import Timeline
from gpuledger.store.database import Database
from gpuledger.store.readings import Array, run_starts

_BY_ACTIVITY = ("active_s", "rated_active_s", "effective_s", "stalled_s")
# What to add to a share's fraction of its device's sums, and for how long its own part is known.
_CHANGES = pa.schema(
    [
        ("share", pa.int64()),
        *((name, pa.float64()) for name in (*_BY_ACTIVITY, "borrowed_s", "told_apart_s")),
    ]
)
_POD_SHARES = """
    SELECT l.lane, label, share, min(fraction) AS fraction, min(start_ms) AS start_ms,
        min(end_ms) AS end_ms
    FROM lane_shares l JOIN shares ON shares.rowid = l.share AND shares.lane = l.lane
    JOIN segments ON segments.segment = l.segment
    JOIN tagged ON tagged.segment = l.segment AND tagged.lane = l.lane
    LEFT JOIN held ON held.segment = l.segment AND held.holder = shares.holder
    WHERE fraction < 1 - 1e-9 AND l.lane IN (SELECT unnest(?))
        AND (list_contains(held.names, label) OR shares.holder = stable_id([tagged.cluster, label]))
    GROUP BY l.lane, label, share
    QUALIFY count(*) OVER (PARTITION BY share) = 1 ORDER BY l.lane, label, min(start_ms)"""


def publish_pod_changes(db: Database, timelines: list[Timeline]) -> None:
    """Make `pod_changes`, for the shares of these devices, each of which has its `pod_parts`."""
    by_device = {timeline.device.id: timeline for timeline in timelines}
    tables = [_CHANGES.empty_table()]
    for device, label, shares in _pod_shares(db, list(by_device)) if by_device else ():
        tables.append(_changes(by_device[device], label, shares))
    db.view("pod_changes", pa.concat_tables(tables))


def _pod_shares(db: Database, devices: list[int]) -> Iterator[tuple[int, str, dict[str, Array]]]:
    rows = db.arrow(_POD_SHARES, [devices])
    columns = {name: rows[name].to_numpy() for name in rows.column_names}
    edges = [*run_starts(columns["lane"], columns["label"]), len(rows)] if len(rows) else []
    for first, last in pairwise(edges):
        shares = {name: values[first:last] for name, values in columns.items()}
        yield int(shares["lane"][0]), shares["label"][0], shares


def _changes(timeline: Timeline, label: str, shares: dict[str, Array]) -> pa.Table:
    """A pod has its part of the GPU's activity, capped at every instant at the share it holds."""
    parts, start_ms, end_ms = timeline.aligned.pod_parts, shares["start_ms"], shares["end_ms"]
    assert parts is not None
    own = parts.label == timeline.aligned.readings.labels.index(label)
    sample = timeline.end_ms.searchsorted(parts.time_ms[own])
    part = np.full(len(timeline.end_ms), np.nan)
    part[sample] = parts.part[own]

    grid_ms = np.unique(
        np.concatenate([start_ms, end_ms, timeline.start_ms[sample], timeline.end_ms[sample]])
    )
    time_ms, span = grid_ms[:-1], np.searchsorted(start_ms, grid_ms[:-1], "right") - 1
    index, covered = timeline.at(time_ms)
    known = covered & (span >= 0) & (time_ms < end_ms[span]) & ~np.isnan(part[index])
    index, span, length_s = index[known], span[known], np.diff(grid_ms)[known] / 1000

    fraction, active = shares["fraction"][span], timeline.rates["active_s"][index]
    counted = np.minimum(part[index], fraction / np.maximum(active, 1e-12))
    rates = {
        name: (counted - fraction) * timeline.rates[name][index] if name in timeline.rates else 0
        for name in _BY_ACTIVITY
    }
    rates["borrowed_s"] = (part[index] - counted) * active
    rates["told_apart_s"] = fraction * timeline.rates["measured_s"][index]
    gpu_s = length_s * timeline.device.weight
    sums = {name: np.bincount(span, rate * gpu_s, len(start_ms)) for name, rate in rates.items()}
    return pa.table({"share": shares["share"], **sums}, schema=_CHANGES)
