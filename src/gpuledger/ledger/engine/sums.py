"""Summing a part's samples over its segments."""

from collections.abc import Iterator, Mapping
from itertools import pairwise

import numpy as np
import pyarrow as pa

from gpuledger.ledger.engine.evidence import PartActivity
from gpuledger.ledger.engine.measures import MEASURES, ROW
from gpuledger.ledger.engine.part_samples import PartSamples
from gpuledger.ledger.engine.pool import integrate_pool
from gpuledger.ledger.engine.shared_gpus import publish_pod_changes
from gpuledger.store.database import Database
from gpuledger.store.readings import Array, run_starts
from gpuledger.store.threads import PYTHON_TURN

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
