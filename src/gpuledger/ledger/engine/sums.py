"""Summing a part's samples over its segments."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise

import numpy as np
import pyarrow as pa

from gpuledger.ledger.engine.activity import PartActivity
from gpuledger.ledger.engine.measures import MEASURES, ROW
from gpuledger.ledger.engine.parts import PartSamples
from gpuledger.ledger.engine.timeline import Timeline
from gpuledger.store.database import Database
from gpuledger.store.readings import Array, run_starts
from gpuledger.store.threads import PYTHON_TURN

_WITH_ACTIVITY = [ROW[name] for name in ("active_s", "rated_active_s", "effective_s", "stalled_s")]
_WITH_TIME = [ROW[name] for name in ("rated_s", "unclocked_s", "idle_at_power_s")]
_WITH_POWER = [ROW[name] for name in ("metered_s", "energy_j", "idle_energy_j")]


def integrate_pool(
    timelines: Sequence[Timeline],
    slots: Mapping[int, str],
    start_ms: Array,
    end_ms: Array,
    held_gpus: Array,
    unclaimed: Mapping[int, Array],
    unseen_gpus: Array,
) -> Array:
    """Each measure's sum over each span, capped at every instant at the GPUs held.

    `slots` has every device of the node, with samples or not, and `unclaimed` the share of each that
    no job claims directly in each span. `unseen_gpus` have no device, and may be the pool's too.
    """
    edges = [start_ms, end_ms]
    for timeline in timelines:
        # The GPUs of a node are mostly read together.
        if len(edges) == 2 or not np.array_equal(timeline.end_ms, edges[-1]):
            edges += [timeline.start_ms, timeline.end_ms]
        elif not np.array_equal(timeline.start_ms, edges[-2]):
            edges.insert(2, timeline.start_ms)
    grid_ms = np.unique(np.concatenate(edges))
    span = np.searchsorted(start_ms, grid_ms[:-1], "right") - 1
    inside = (span >= 0) & (grid_ms[:-1] < end_ms[span])
    time_ms, length_s, span = grid_ms[:-1][inside], np.diff(grid_ms)[inside] / 1000, span[inside]

    pool = np.zeros((len(MEASURES), len(time_ms)))
    of_used = np.zeros((len(_WITH_POWER), len(time_ms)))
    used_gpus = np.zeros(len(time_ms))
    lit: dict[str, Array] = defaultdict(lambda: np.zeros(len(time_ms), bool))
    for timeline in timelines:
        index, covered = timeline.at(time_ms)
        rates = np.zeros_like(pool)
        for name, rate in timeline.rates.items():
            rates[ROW[name]] = rate[index] * covered
        lit[timeline.device.slot] |= rates[ROW["measured_s"]] > 0
        rates *= timeline.device.weight * unclaimed[timeline.device.id][span]
        used = timeline.in_use[index]
        pool += rates
        of_used += rates[_WITH_POWER] * used
        used_gpus += rates[ROW["measured_s"]] * used
    free_of_slot: dict[str, Array] = {}
    for device, slot in slots.items():
        free_of_slot[slot] = np.minimum(free_of_slot.get(slot, 1.0), unclaimed[device][span])
    dark_gpus = unseen_gpus[span] + sum(free * ~lit[slot] for slot, free in free_of_slot.items())

    # A GPU in use must be held. An idle one is known to be only if the dark ones are too few.
    held, seen = held_gpus[span], pool[ROW["measured_s"]]
    measured = np.minimum(np.minimum(held, seen), np.maximum(used_gpus, held - dark_gpus))
    capped = np.zeros_like(pool)
    capped[ROW["measured_s"]] = measured
    capped[ROW["frozen_s"]] = np.minimum(pool[ROW["frozen_s"]], held - measured)
    capped[ROW["disputed_s"]] = np.minimum(pool[ROW["disputed_s"]], held)
    capped[_WITH_ACTIVITY] = pool[_WITH_ACTIVITY] * _part(measured, pool[ROW["active_s"]])
    capped[_WITH_TIME] = pool[_WITH_TIME] * _part(measured, seen)
    capped[ROW["rated_s"]] = np.clip(
        capped[ROW["rated_s"]],
        capped[ROW["rated_active_s"]],
        measured - capped[ROW["active_s"]] + capped[ROW["rated_active_s"]],
    )
    # The job draws the power of the GPUs in use first, and of idle ones for the rest.
    taken = of_used * _part(held, of_used[0])
    of_idle = pool[_WITH_POWER] - of_used
    capped[_WITH_POWER] = taken + of_idle * _part(held - taken[0], of_idle[0])
    return np.array([np.bincount(span, row * length_s, len(start_ms)) for row in capped])


def _part(limit: Array, amount: Array) -> Array:
    """The share of `amount` that fits within `limit`."""
    return np.clip(limit / np.maximum(amount, 1e-12), 0, 1)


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


_SEGMENTS = """
    SELECT node_id, segment, start_ms, end_ms, coalesce(pooled_gpus, 0) AS pooled_gpus,
        coalesce(unseen, 0) AS unseen_gpus
    FROM segments SEMI JOIN part_lanes USING (node_id) LEFT JOIN (
        SELECT segment, sum(gpus) AS pooled_gpus FROM shares WHERE slot IS NULL GROUP BY segment
    ) USING (segment) LEFT JOIN unseen_gpus USING (segment)
    ORDER BY segment"""
_CLAIMED = """
    SELECT lane, segment, least(sum(fraction), 1) AS fraction
    FROM (SELECT lane, segment, fraction FROM lane_shares
        UNION ALL SELECT lane, segment, 1 FROM absent_lanes)
    WHERE segment IN (SELECT segment FROM shares WHERE slot IS NULL AND gpus > 0)
    GROUP BY ALL ORDER BY ALL"""


def publish_sums(db: Database, samples: PartSamples, evidence: PartActivity | None) -> None:
    """Make `lane_sums` for every device and segment, `pool_sums` and `pod_changes`."""
    claimed = dict(split_rows(db.arrow(_CLAIMED), "lane"))
    by_node = dict(split_rows(db.arrow(_SEGMENTS), "node_id"))
    of_devices, of_pools = _Sums(lane=np.int64, peak_memory_mib=np.float64), _Sums()
    shared = []
    with PYTHON_TURN:
        for node_id, devices in samples.devices_of.items():
            timelines, segments = samples.stacked(node_id), by_node.get(node_id)
            if evidence:
                evidence.add_health(timelines)
            if not timelines or segments is None:
                continue
            number, span = segments["segment"], (segments["start_ms"], segments["end_ms"])
            edges_ms = np.append(span[0], span[1][-1])  # a node's segments leave no gap
            shared += [timeline for timeline in timelines if timeline.aligned.pod_parts]
            for timeline in timelines:
                ids, rates = [device.id for device in timeline.devices], timeline.rates
                sums = np.zeros((len(MEASURES), len(ids), len(number)))
                seconds = timeline.seconds(list(rates.values()), edges_ms)
                sums[[ROW[name] for name in rates]] = seconds * timeline.device.weight
                peaks = timeline.peak_memory_mib(edges_ms)
                of_devices.add(
                    np.tile(number, len(ids)),
                    sums.reshape(len(MEASURES), -1),
                    np.repeat(ids, len(number)),
                    peaks.ravel(),
                )
                if evidence:
                    evidence.add_signs(timeline, edges_ms, peaks)
            if (pooled := segments["pooled_gpus"] > 0).any():
                number, slots = number[pooled], {device.id: device.slot for device in devices}
                unclaimed = {device_id: np.ones(len(number)) for device_id in slots}
                for device_id in filter(claimed.__contains__, slots):
                    where = np.searchsorted(number, claimed[device_id]["segment"])
                    unclaimed[device_id][where] -= claimed[device_id]["fraction"]
                start_ms, end_ms, gpus = (row[pooled] for row in (*span, segments["pooled_gpus"]))
                if len(timelines[0].devices) > 1:
                    timelines = samples.of_node(node_id)
                unseen = segments["unseen_gpus"][pooled]
                sums = integrate_pool(timelines, slots, start_ms, end_ms, gpus, unclaimed, unseen)
                of_pools.add(number, sums)
    db.view("lane_sums", of_devices.table())
    db.view("pool_sums", of_pools.table())
    publish_pod_changes(db, shared)


class _Sums:
    def __init__(self, **extra_columns: type[np.generic]) -> None:
        self._names = ["segment", *extra_columns, *MEASURES]
        keys = (np.zeros(0, kind) for kind in (np.int64, *extra_columns.values()))
        self._pieces = [(*keys, np.zeros((len(MEASURES), 0)))]

    def add(self, segment: Array, sums: Array, *extras: Array) -> None:
        self._pieces.append((segment, *extras, sums))

    def table(self) -> pa.Table:
        *keys, sums = (np.concatenate(p, axis=-1) for p in zip(*self._pieces, strict=True))
        return pa.table([*(pa.array(key, from_pandas=True) for key in keys), *sums], self._names)


def split_rows(rows: pa.Table, key: str) -> Iterator[tuple[int, Mapping[str, Array]]]:
    columns = {name: rows[name].to_numpy() for name in rows.column_names}
    for first, last in pairwise([*run_starts(columns[key]), len(rows)]):
        yield int(columns[key][first]), {name: v[first:last] for name, v in columns.items()}
