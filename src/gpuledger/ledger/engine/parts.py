"""Dividing a window's work into parts whose samples fit in memory."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from gpuledger.ledger.engine.tags import LONGEST_BRIDGE_MS
from gpuledger.ledger.engine.timeline import FROZEN_AFTER_MS, FROZEN_POWER_SAMPLES, Device
from gpuledger.records.times import DAY_MS, Window
from gpuledger.store.database import Database
from gpuledger.store.intervals import MAX_INTERVALS
from gpuledger.store.samples import sample_files
from gpuledger.store.snapshot import Snapshot

MAX_PART_SAMPLES = 3_200_000

_LANES = """
    SELECT lane AS id, lanes.* EXCLUDE (lane, cluster, node, gpu_model, logged_inside),
        series, shards, eras,
        coalesce(days_ms, []) AS days_ms, coalesce(usuals_ms, []) AS usuals_ms
    FROM lanes
    JOIN (SELECT lane, list(series) AS series, list(shard) AS shards FROM lane_series GROUP BY lane)
        USING (lane)
    JOIN (
        SELECT lane, list(struct_pack(*COLUMNS(* EXCLUDE (lane, end_ms))) ORDER BY start_ms) AS eras
        FROM lane_models GROUP BY lane
    ) USING (lane)
    LEFT JOIN (
        SELECT lane, list(day_ms ORDER BY day_ms) AS days_ms,
            list(usual_ms ORDER BY day_ms) AS usuals_ms
        FROM lane_days WHERE day_ms + day_ms() > $start AND day_ms <= $end GROUP BY lane
    ) USING (lane)
    ORDER BY node_id, slot, instance"""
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
    window: Window
    sample_window: Window
    node_ids: list[int]
    devices: list[Device]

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
    db: Database, store: Snapshot, window: Window, node_ids: Collection[int]
) -> Iterator[Part]:
    devices_of = defaultdict(list)
    reach = sample_window(db, window)
    for row in db.rows(_LANES, {"start": reach.start_ms, "end": reach.end_ms}):
        if row["node_id"] in node_ids:
            devices_of[row["node_id"]].append(Device(**row))
    nodes_of = defaultdict(list)
    for node_id in node_ids:
        first_shard = min((min(device.shards) for device in devices_of[node_id]), default=-1)
        nodes_of[first_shard].append(node_id)

    def samples(span: Window, shards: Collection[int]) -> int:
        inside = Window(span.start_ms, span.end_ms - 1)
        return sum(file.row_count for file in sample_files(store, inside, shards))

    def part(span: Window, nodes: list[int]) -> Part:
        near = reach if span == window else sample_window(db, span)
        near = Window(max(near.start_ms, reach.start_ms), min(near.end_ms, reach.end_ms))
        return Part(
            span, near, nodes, [device for node_id in nodes for device in devices_of[node_id]]
        )

    # Whole shards together while they fit; one that does not is cut by days.
    batches: list[list[int]] = []
    for shard in sorted(nodes_of):
        if not batches or samples(window, [*batches[-1], shard]) > MAX_PART_SAMPLES:
            batches.append([])
        batches[-1].append(shard)
    for shards in batches:
        nodes = [node_id for shard in shards for node_id in nodes_of[shard]]
        start_ms, count = window.start_ms, 0
        for day_ms in range(window.start_ms // DAY_MS * DAY_MS, window.end_ms, DAY_MS):
            of_day = samples(Window(day_ms, day_ms + DAY_MS), shards)
            if count and count + of_day > MAX_PART_SAMPLES:
                yield part(Window(start_ms, day_ms), nodes)
                start_ms, count = day_ms, 0
            count += of_day
        yield part(Window(start_ms, window.end_ms), nodes)
