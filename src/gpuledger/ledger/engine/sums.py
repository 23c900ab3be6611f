"""Integrating a part's timelines: over each cell, each pool, and each pod's share of a GPU."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise

import numpy as np
import pyarrow as pa

from gpuledger.ledger.engine.arrays import distinct, totals
from gpuledger.ledger.engine.measures import MEASURES
from gpuledger.ledger.engine.part_samples import PartSamples
from gpuledger.ledger.engine.shares import Shares, publish_shares
from gpuledger.ledger.engine.timeline import Spans, Timeline
from gpuledger.store.database import Database
from gpuledger.store.readings import Array, run_starts

_ROW = {name: row for row, name in enumerate(MEASURES)}
BY_ACTIVITY = ("active_s", "rated_active_s", "effective_s", "stalled_s")
_WITH_ACTIVITY = [_ROW[name] for name in BY_ACTIVITY]
_WITH_TIME = [_ROW[name] for name in ("rated_s", "unclocked_s", "idle_at_power_s")]
_WITH_POWER = [_ROW[name] for name in ("metered_s", "energy_j", "idle_energy_j")]
_POD_SHARES = """
    SELECT device, label, share, min(fraction) AS fraction, min(start_ms) AS start_ms,
        min(end_ms) AS end_ms
    FROM lane_shares JOIN shares USING (share, segment, lane) JOIN segments USING (segment)
    JOIN part_lanes USING (lane) JOIN labelled USING (segment, device)
    LEFT JOIN held USING (segment, holder)
    WHERE fraction < 1 - 1e-9 AND device IN (SELECT unnest(?))
        AND (list_contains(names, label) OR holder = stable_id([cluster, label]))
    GROUP BY device, label, share
    QUALIFY count(*) OVER (PARTITION BY share) = 1 ORDER BY device, label, min(start_ms)"""


class SampleSums:
    """Takes the timelines of a part, some nodes at a time. A sum that is left out is zero."""

    def __init__(self, samples: PartSamples, shares: Shares) -> None:
        self._samples, self._shares, self._segments = samples, shares, shares.segments
        cells, count = self._segments.cells, len(self._segments)
        self.of_cells: dict[str, Array] = defaultdict(lambda: np.zeros(len(cells)))
        self.peak_memory_mib = np.full(len(cells), np.nan)  # of each cell
        self.of_pools: dict[str, Array] = defaultdict(lambda: np.zeros(count))  # by segment
        self.pool_gpus = totals(shares.segment, shares.gpus * shares.in_pool, count)
        claimed = totals(shares.parts.cell, shares.parts.fraction, len(cells)) + cells.absent
        self._unclaimed = 1 - np.minimum(claimed, 1)
        self._with_pods: dict[int, Timeline] = {}

    def add(self, timelines: Sequence[Timeline]) -> None:
        """`timelines` are one of the lists of `PartSamples.stacked`."""
        segments, position = self._segments, self._samples.position
        for timeline in timelines:
            chosen, spans = self.cells_of(timeline)
            for name, seconds in timeline.seconds(timeline.rates, spans).items():
                self.of_cells[name][chosen] = seconds * timeline.device.weight
            self.peak_memory_mib[chosen] = timeline.peak_memory_mib(spans)
            if timeline.aligned.pod_parts:
                self._with_pods[position[timeline.device.id]] = timeline
        devices = (device for timeline in timelines for device in timeline.devices)
        for node_id, device in {d.node_id: position[d.id] for d in devices}.items():
            of_node = segments.cells.segment[slice(*segments.cells.edges[device : device + 2])]
            if len(pooled := of_node[self.pool_gpus[of_node] > 0]):
                stacked = len(timelines[0].devices) > 1
                self._add_pool(self._samples.of_node(node_id) if stacked else timelines, pooled)

    def cells_of(self, timeline: Timeline) -> tuple[slice, Spans]:
        """The cells of the timeline's devices, and the same as spans of its rows."""
        segments, cells = self._segments, self._segments.cells
        first = self._samples.position[timeline.device.id]
        chosen = slice(cells.edges[first], cells.edges[first + len(timeline.devices)])
        segment = cells.segment[chosen]
        row = cells.device[chosen] - first
        return chosen, Spans(row, segments.start_ms[segment], segments.end_ms[segment])

    def pod_changes(self, db: Database) -> dict[str, Array]:
        """For pods with readings of their own, what to add to each share's fraction of its GPU's.

        `told_apart_s` is the time for which a share's own part is known.
        """
        changes: dict[str, Array] = defaultdict(lambda: np.zeros(len(self._shares)))
        if self._with_pods and len(self._segments.labels):
            publish_shares(db, self._shares)
            rows = db.arrow(_POD_SHARES, [list(self._with_pods)])
            for device, of_pod in split_rows(rows, "device", "label"):
                for name, amounts in _changes(self._with_pods[device], of_pod).items():
                    changes[name][of_pod["share"]] = amounts
        return dict(changes)

    def _add_pool(self, timelines: Sequence[Timeline], segment: Array) -> None:
        segments, samples = self._segments, self._samples
        devices = samples.devices_of[timelines[0].device.node_id]
        positions = np.array([[samples.position[device.id]] for device in devices])
        cell = segments.cells.find(positions, segment)
        sums = _integrate_pool(
            timelines,
            {device.id: device.slot for device in devices},
            segments.start_ms[segment],
            segments.end_ms[segment],
            self.pool_gpus[segment],
            {device.id: self._unclaimed[own] for device, own in zip(devices, cell, strict=True)},
            self._shares.unseen_gpus[segment],
        )
        for name, amounts in zip(MEASURES, sums, strict=True):
            self.of_pools[name][segment] = amounts


def _integrate_pool(
    timelines: Sequence[Timeline],
    slots: Mapping[int, str],
    start_ms: Array,
    end_ms: Array,
    held_gpus: Array,
    unclaimed: Mapping[int, Array],
    unseen_gpus: Array,
) -> Array:
    """Each measure's sum over each span of a pool, capped at all times at the GPUs held.

    `slots` has every device of the node, with samples or not, and `unclaimed` the share of each
    that no job claims directly in each span. `unseen_gpus` have no device, and may be the pool's.
    """
    edges = [start_ms, end_ms]
    for timeline in timelines:
        # The GPUs of a node are mostly read together.
        if len(edges) == 2 or not np.array_equal(timeline.end_ms, edges[-1]):
            edges += [timeline.start_ms, timeline.end_ms]
        elif not np.array_equal(timeline.start_ms, edges[-2]):
            edges.insert(2, timeline.start_ms)
    grid_ms = distinct(*edges)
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
            rates[_ROW[name]] = rate[index] * covered
        lit[timeline.device.slot] |= rates[_ROW["measured_s"]] > 0
        rates *= timeline.device.weight * unclaimed[timeline.device.id][span]
        used = timeline.in_use[index]
        pool += rates
        of_used += rates[_WITH_POWER] * used
        used_gpus += rates[_ROW["measured_s"]] * used
    free_of_slot: dict[str, Array] = {}
    for device, slot in slots.items():
        free_of_slot[slot] = np.minimum(free_of_slot.get(slot, 1.0), unclaimed[device][span])
    dark_gpus = unseen_gpus[span] + sum(free * ~lit[slot] for slot, free in free_of_slot.items())

    # A GPU in use must be held. An idle one is known to be only if the dark ones are too few.
    held, seen = held_gpus[span], pool[_ROW["measured_s"]]
    measured = np.minimum(np.minimum(held, seen), np.maximum(used_gpus, held - dark_gpus))
    capped = np.zeros_like(pool)
    capped[_ROW["measured_s"]] = measured
    capped[_ROW["frozen_s"]] = np.minimum(pool[_ROW["frozen_s"]], held - measured)
    capped[_ROW["disputed_s"]] = np.minimum(pool[_ROW["disputed_s"]], held)
    capped[_WITH_ACTIVITY] = pool[_WITH_ACTIVITY] * _part(measured, pool[_ROW["active_s"]])
    capped[_WITH_TIME] = pool[_WITH_TIME] * _part(measured, seen)
    capped[_ROW["rated_s"]] = np.clip(
        capped[_ROW["rated_s"]],
        capped[_ROW["rated_active_s"]],
        measured - capped[_ROW["active_s"]] + capped[_ROW["rated_active_s"]],
    )
    # The job draws the power of the GPUs in use first, and of idle ones for the rest.
    taken = of_used * _part(held, of_used[0])
    of_idle = pool[_WITH_POWER] - of_used
    capped[_WITH_POWER] = taken + of_idle * _part(held - taken[0], of_idle[0])
    return np.array([np.bincount(span, row * length_s, len(start_ms)) for row in capped])


def _part(limit: Array, amount: Array) -> Array:
    """The share of `amount` that fits within `limit`."""
    return np.clip(limit / np.maximum(amount, 1e-12), 0, 1)


def _changes(timeline: Timeline, shares: Mapping[str, Array]) -> dict[str, Array]:
    """A pod has its part of the GPU's activity, capped at every instant at the share it holds."""
    parts, start_ms, end_ms = timeline.aligned.pod_parts, shares["start_ms"], shares["end_ms"]
    assert parts is not None
    own = parts.label == timeline.aligned.readings.labels.index(shares["label"][0])
    sample = timeline.end_ms.searchsorted(parts.time_ms[own])
    part = np.full(len(timeline.end_ms), np.nan)
    part[sample] = parts.part[own]

    grid_ms = distinct(start_ms, end_ms, timeline.start_ms[sample], timeline.end_ms[sample])
    time_ms, span = grid_ms[:-1], np.searchsorted(start_ms, grid_ms[:-1], "right") - 1
    index, covered = timeline.at(time_ms)
    known = covered & (span >= 0) & (time_ms < end_ms[span]) & ~np.isnan(part[index])
    index, span, length_s = index[known], span[known], np.diff(grid_ms)[known] / 1000

    fraction, active = shares["fraction"][span], timeline.rates["active_s"][index]
    counted = np.minimum(part[index], fraction / np.maximum(active, 1e-12))
    rates = {
        name: (counted - fraction) * timeline.rates[name][index] if name in timeline.rates else 0
        for name in BY_ACTIVITY
    }
    rates["borrowed_s"] = (part[index] - counted) * active
    rates["told_apart_s"] = fraction * timeline.rates["measured_s"][index]
    gpu_s = length_s * timeline.device.weight
    return {name: totals(span, rate * gpu_s, len(start_ms)) for name, rate in rates.items()}


def split_rows(rows: pa.Table, *keys: str) -> Iterator[tuple[int, Mapping[str, Array]]]:
    """The columns of each run of rows that agree in the keys, with the value of the first key."""
    columns = {name: rows[name].to_numpy() for name in rows.column_names}
    for first, last in pairwise([*run_starts(*(columns[key] for key in keys)), len(rows)]):
        yield int(columns[keys[0]][first]), {name: v[first:last] for name, v in columns.items()}
