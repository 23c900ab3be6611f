"""Dividing a window's work into parts whose samples fit in memory."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from gpuledger.config import Config
from gpuledger.ledger.engine.timeline import (
    FROZEN_AFTER_MS,
    FROZEN_POWER_SAMPLES,
    METRICS_READ,
    Device,
    Timeline,
    build_timeline,
    share_board,
)
from gpuledger.records.times import DAY_MS, DUSK_MS, Window
from gpuledger.store.database import Database
from gpuledger.store.intervals import MAX_INTERVALS
from gpuledger.store.readings import ABSENT, Array, Readings, concatenate
from gpuledger.store.samples import read_series, sample_files
from gpuledger.store.snapshot import Snapshot

# Memory is free for some seconds as a program starts or hands over; that is no release.
SHORTEST_RELEASE_MS = 60_000
# Where only samples show holders, one seen on both sides of a gap this long holds through it.
LONGEST_BRIDGE_MS = 7 * DAY_MS


class Tag(NamedTuple):
    start_ms: int
    end_ms: int
    label: str  # '' for a holder that has no name


def tag_device(timeline: Timeline) -> Iterator[Tag]:
    readings = timeline.aligned.readings
    start_ms, end_ms, device = timeline.start_ms, timeline.end_ms, timeline.device
    gap_ms = np.append(DUSK_MS, start_ms[1:] - end_ms[:-1])
    follows = gap_ms <= (LONGEST_BRIDGE_MS if device.infers else 0)
    named = np.zeros(len(end_ms), bool)
    if (labelled := readings.label > 0).any():
        time_ms = readings.time_ms[labelled]
        sample, inside = timeline.at(time_ms - 1)
        named[sample[inside]] = True
        pairs = np.unique(readings.label[labelled][inside].astype(np.int64) << 32 | sample[inside])
        label, sample = pairs >> 32, pairs & 0xFFFFFFFF
        for first, last in _runs((np.diff(pairs) == 1) & follows[sample[1:]], len(pairs)):
            yield Tag(start_ms[sample[first]], end_ms[sample[last]], readings.labels[label[first]])
    if device.infers:
        sample = np.flatnonzero(_seems_held(timeline) & ~named)
        for first, last in _runs((np.diff(sample) == 1) & follows[sample[1:]], len(sample)):
            yield Tag(start_ms[sample[first]], end_ms[sample[last]], "")


def _seems_held(timeline: Timeline) -> Array:
    if timeline.device.labelled:
        return timeline.in_use
    # With neither labels nor memory to go by, or no live reading, nothing shows a GPU to be free.
    held = timeline.in_use | np.isnan(timeline.value("memory_used_mib"))
    held |= timeline.rates.get("frozen_s", False) | timeline.rates.get("disputed_s", False)
    if held.any():
        free = np.flatnonzero(~held)
        for first, last in _runs(np.diff(free) == 1, len(free)):
            if timeline.end_ms[free[last]] - timeline.start_ms[free[first]] < SHORTEST_RELEASE_MS:
                held[free[first] : free[last] + 1] = True
    return np.asarray(held)


def _runs(continues: Array, count: int) -> Iterator[tuple[int, int]]:
    """First and last position of each run; `continues[i]` says that item i + 1 follows item i."""
    breaks = np.flatnonzero(~continues).tolist()
    if count:
        yield from zip(
            [0, *(position + 1 for position in breaks)], [*breaks, count - 1], strict=True
        )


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


_TAGS = pa.schema(
    [
        *((name, pa.int64()) for name in ("node_id", "lane", "start_ms", "end_ms")),
        ("label", pa.string()),
    ]
)


class PartSamples:
    """Timelines take several times the memory of readings, so they are built when asked for."""

    def __init__(
        self, store: Snapshot, part: Part, config: Config, more_metrics: Sequence[str] = ()
    ) -> None:
        self.part, self._config = part, config
        metrics = [*METRICS_READ, *more_metrics]
        self._pieces = read_series(store, part.sample_window, part.shards, metrics)
        by_node = groupby(part.devices, lambda device: device.node_id)
        self.devices_of = {node_id: list(devices) for node_id, devices in by_node}

    def settle_claims(self, db: Database) -> None:
        """Make the part's `segments`, and the `shares` of its GPUs in each."""
        db.view("tags", self._tags())
        db.view("part_nodes", pa.table({"node_id": pa.array(self.part.node_ids, pa.int64())}))
        window = self.part.window
        db.script(__package__, "segments.sql", from_ms=window.start_ms, until_ms=window.end_ms)
        for step in ("claims.sql", "renumber.sql", "shares.sql"):
            db.script(__package__, step)

    def timelines(self) -> Iterator[Timeline]:
        for node_id in self.devices_of:
            yield from self.of_node(node_id)

    def of_node(self, node_id: int) -> list[Timeline]:
        timelines = []
        for _, devices in groupby(self.devices_of[node_id], lambda device: device.slot):
            board = [
                build_timeline([device], readings, self._config)
                for device in devices
                if (readings := self._readings(device))
            ]
            share_board(board)
            timelines += board
        return timelines

    def stacked(self, node_id: int) -> list[Timeline]:
        """As `of_node`, but one timeline where the GPUs are alike and read together: quicker."""
        devices = self.devices_of[node_id]
        plain = all(len(device.series) == 1 and not device.instance for device in devices)
        if plain and len(devices) > 1 and all(_alike(device, devices[0]) for device in devices):
            readings = _stack([self._pieces_of(device) for device in devices])
            if readings:
                return [build_timeline(devices, readings, self._config)]
        return self.of_node(node_id)

    def _readings(self, device: Device) -> Readings | None:
        if not (pieces := self._pieces_of(device)):
            return None
        readings = concatenate(pieces)
        if len(device.series) > 1:
            return replace(readings, series=0 * readings.series).merged()
        return readings

    def _pieces_of(self, device: Device) -> list[Readings]:
        return [piece for series in device.series for piece in self._pieces.get(series, ())]

    def _tags(self) -> pa.Table:
        rows = []
        for node_id, devices in self.devices_of.items():
            labelled = (
                len(piece.labels) > 1 for device in devices for piece in self._pieces_of(device)
            )
            if any(device.infers for device in devices) or any(labelled):
                for timeline in self.of_node(node_id):
                    rows += [(node_id, timeline.device.id, *tag) for tag in tag_device(timeline)]
        columns = [list(column) for column in zip(*rows, strict=True)]
        return pa.table(columns, schema=_TAGS) if rows else _TAGS.empty_table()


def _alike(device: Device, other: Device) -> bool:
    names = {"id": other.id, "slot": other.slot, "series": other.series}
    return vars(device) | names == vars(other)


def _stack(pieces_of_devices: Sequence[Sequence[Readings]]) -> Readings | None:
    """Metrics with a row for each device, if all have the same ones once at the same moments."""
    count, *others = {sum(map(len, pieces)) for pieces in pieces_of_devices}
    if others or not count:
        return None
    readings = concatenate([piece for pieces in pieces_of_devices for piece in pieces])
    first = readings.take(slice(count))
    if (readings.time_ms.reshape(-1, count) != first.time_ms).any():
        return None
    metrics = {}
    for name, steps in readings.metrics.items():
        if steps.min() > ABSENT:
            metrics[name] = steps.reshape(-1, count)
        elif steps.max() > ABSENT:
            return None
    once = (first.time_ms[1:] > first.time_ms[:-1]).all()
    return replace(first, metrics=metrics) if once and "utilization" in metrics else None
