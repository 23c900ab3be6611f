"""Dividing a window's work into parts that fit in memory, and fetching the records of each."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpuledger.ledger.engine.arrays import distinct
from gpuledger.ledger.engine.timeline import FROZEN_AFTER_MS, FROZEN_POWER_SAMPLES, Device
from gpuledger.records.times import DAY_MS, HOUR_MS, Window
from gpuledger.store.database import Database
from gpuledger.store.intervals import MAX_INTERVALS
from gpuledger.store.readings import Array
from gpuledger.store.samples import sample_files
from gpuledger.store.snapshot import Snapshot

MAX_PART_SAMPLES = 3_200_000
# An hour of one device, or of a node without any, takes about the memory of so many samples.
_HOUR_IN_SAMPLES = 16
_UNSAMPLED_NODES = 256  # they stand in for a shard
# Where only samples show holders, one seen on both sides of a gap this long holds through it.
LONGEST_BRIDGE_MS = 7 * DAY_MS

_OVERLAPS = "start_ms < $end AND end_ms > $start AND start_ms < end_ms"
_RECORDS = {
    "holdings": f"""
        SELECT node_id, start_ms, end_ms, holder, gpus, coalesce(estimated, false) AS estimated,
            gpu_model, names, slots, averages
        FROM holdings WHERE {_OVERLAPS}""",
    "capacity": f"""
        SELECT node_id, start_ms, end_ms, cluster, gpus, gpu_model, team,
            coalesce(basis = 'telemetry', false) AS by_telemetry
        FROM capacity WHERE gpus > 0 AND {_OVERLAPS}""",
    "downtime": f"""
        SELECT node_id, start_ms, end_ms, kind = 'down' AS down, kind = 'reserved' AS reserved, gpus
        FROM downtime WHERE {_OVERLAPS}""",
    "numbering": f"FROM numbering WHERE {_OVERLAPS}",
}
_DEVICES = """
    SELECT lane AS id, lanes.* EXCLUDE (lane, node, gpu_model), series, shards, eras,
        coalesce(days_ms, []) AS days_ms, coalesce(usuals_ms, []) AS usuals_ms
    FROM lanes
    JOIN (SELECT lane, list(series) AS series, list(shard) AS shards FROM lane_series GROUP BY lane)
        USING (lane)
    JOIN (
        SELECT lane, list(struct_pack(*COLUMNS(* EXCLUDE (lane))) ORDER BY start_ms) AS eras
        FROM lane_models GROUP BY lane
    ) USING (lane)
    LEFT JOIN (
        SELECT lane, list(day_ms ORDER BY day_ms) AS days_ms,
            list(usual_ms ORDER BY day_ms) AS usuals_ms
        FROM lane_days WHERE day_ms + day_ms() > $start AND day_ms <= $end GROUP BY lane
    ) USING (lane)
    WHERE {chosen} ORDER BY node_id, slot, instance"""
# The samples next to the window, where a gap may lie between.
_NEIGHBOURS = """
    SELECT min(before_ms) AS before_ms, max(after_ms) AS after_ms FROM (
        SELECT max(if(last_ms <= $start, last_ms, first_ms))
                FILTER (first_ms <= $start) AS before_ms,
            min(if(first_ms >= $end, first_ms, last_ms)) FILTER (last_ms >= $end) AS after_ms
        FROM lane_days JOIN lanes USING (lane)
        WHERE infers AND start_ms < $end AND end_ms > $start GROUP BY lane)"""


@dataclass(frozen=True)
class Part:
    """Some nodes over some time. Each table has `node`, a position in `node_ids`."""

    window: Window
    sample_window: Window
    node_ids: Array
    devices: list[Device]  # in the order of `node_ids`, then by slot and instance
    holdings: pa.Table
    capacity: pa.Table
    downtime: pa.Table
    numbering: pa.Table

    @property
    def shards(self) -> list[int]:
        return sorted({shard for device in self.devices for shard in device.shards})


def sample_window(db: Database, window: Window) -> Window:
    """The times whose samples bear on a window."""
    bounds = {"start": window.start_ms, "end": window.end_ms}
    usual_ms = db.value(
        """SELECT coalesce(max(usual_ms), 0) FROM lane_days
        WHERE last_ms + 4 * usual_ms >= $start AND first_ms - 4 * usual_ms <= $end""",
        bounds,
    )
    margin_ms = (MAX_INTERVALS + 1) * usual_ms + FROZEN_AFTER_MS
    margin_ms = max(margin_ms, (FROZEN_POWER_SAMPLES + 1) * usual_ms)
    before_ms, after_ms = db.rows(_NEIGHBOURS, bounds)[0].values()
    back_ms = 0 if before_ms is None else min(window.start_ms - before_ms, LONGEST_BRIDGE_MS)
    on_ms = 0 if after_ms is None else min(after_ms - window.end_ms, LONGEST_BRIDGE_MS)
    return Window(window.start_ms - back_ms - margin_ms, window.end_ms + on_ms + margin_ms)


def plan_parts(
    db: Database, store: Snapshot, window: Window, node_ids: Collection[int] | None = None
) -> Iterator[Part]:
    """Parts that cover the window on these nodes, or on all. There is always at least one."""
    listed = ", ".join(map(str, ["NULL::BIGINT", *(node_ids or ())]))
    chosen = "true" if node_ids is None else f"node_id IN ({listed})"
    bounds = {"start": window.start_ms, "end": window.end_ms}
    records = {name: db.arrow(f"{query} AND {chosen}", bounds) for name, query in _RECORDS.items()}
    devices_of, reach = defaultdict(list), window
    if not db.is_empty("lanes"):
        reach = sample_window(db, window)
        near = {"start": reach.start_ms, "end": reach.end_ms}
        for row in db.rows(_DEVICES.format(chosen=chosen), near):
            devices_of[row["node_id"]].append(Device(**row))
    nodes_of = _by_shard(devices_of, records)
    ordered = np.array([node_id for nodes in nodes_of.values() for node_id in nodes], np.int64)
    by_node = {name: _ByNode(rows, ordered) for name, rows in records.items()}
    units = {
        shard: sum(len(devices_of.get(node_id, ())) or 1 for node_id in nodes)
        for shard, nodes in nodes_of.items()
    }

    def size(span: Window, shards: Sequence[int]) -> float:
        hours = (span.end_ms - span.start_ms) / HOUR_MS * sum(units[shard] for shard in shards)
        inside = Window(span.start_ms, span.end_ms - 1)
        files = sample_files(store, inside, [shard for shard in shards if shard >= 0])
        return max(sum(file.row_count for file in files), hours * _HOUR_IN_SAMPLES)

    def part(span: Window, nodes: slice, devices: list[Device]) -> Part:
        near = reach if span == window or not devices else sample_window(db, span)
        near = Window(max(near.start_ms, reach.start_ms), min(near.end_ms, reach.end_ms))
        tables = {name: rows.within(nodes, span) for name, rows in by_node.items()}
        return Part(span, near, ordered[nodes], devices, **tables)

    # Whole shards together while they fit; one that does not is cut by days.
    batches: list[list[int]] = [[]]
    for shard in nodes_of:
        if batches[-1] and size(window, [*batches[-1], shard]) > MAX_PART_SAMPLES:
            batches.append([])
        batches[-1].append(shard)
    nodes = slice(0, 0)
    for shards in batches:
        nodes = slice(nodes.stop, nodes.stop + sum(len(nodes_of[shard]) for shard in shards))
        devices = [d for node_id in ordered[nodes].tolist() for d in devices_of.get(node_id, ())]
        start_ms, count = window.start_ms, 0.0
        days_ms = range(window.start_ms // DAY_MS * DAY_MS, window.end_ms, DAY_MS)
        for day_ms in days_ms if size(window, shards) > MAX_PART_SAMPLES else ():
            of_day = size(Window(day_ms, day_ms + DAY_MS), shards)
            if count and count + of_day > MAX_PART_SAMPLES:
                yield part(Window(start_ms, day_ms), nodes, devices)
                start_ms, count = day_ms, 0
            count += of_day
        yield part(Window(start_ms, window.end_ms), nodes, devices)


def _by_shard(
    devices_of: Mapping[int, Sequence[Device]], records: Mapping[str, pa.Table]
) -> dict[int, list[int]]:
    """The nodes, by the first shard that has their samples. Shards below 0 have none."""
    nodes_of = defaultdict(list)
    for node_id, devices in devices_of.items():
        nodes_of[min(min(device.shards) for device in devices)].append(node_id)
    known = distinct(*(records[name]["node_id"].to_numpy() for name in ("holdings", "capacity")))
    unsampled = (node_id for node_id in known.tolist() if node_id not in devices_of)
    for number, node_id in enumerate(unsampled):
        nodes_of[-1 - number // _UNSAMPLED_NODES].append(node_id)
    return dict(sorted(nodes_of.items()))


class _ByNode:
    """Records that have a node and a span of time, from which each part takes its own."""

    def __init__(self, rows: pa.Table, node_ids: Array) -> None:
        self._rows = rows.combine_chunks()
        node = pc.index_in(rows["node_id"], pa.array(node_ids)).fill_null(-1).to_numpy()
        self._start_ms, self._end_ms = rows["start_ms"].to_numpy(), rows["end_ms"].to_numpy()
        self._order = np.lexsort([self._start_ms, node])
        self._node = node[self._order].astype(np.int64)

    def within(self, nodes: slice, window: Window) -> pa.Table:
        near = slice(*self._node.searchsorted([nodes.start, nodes.stop]))
        rows = self._order[near]
        overlaps = (self._start_ms[rows] < window.end_ms) & (self._end_ms[rows] > window.start_ms)
        node = self._node[near][overlaps] - nodes.start
        return self._rows.take(rows[overlaps]).append_column("node", pa.array(node))
