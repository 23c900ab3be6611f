"""A part's samples as timelines, and what their labels say about who held each device."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import cycle, groupby

import numpy as np
import pyarrow as pa

from gpuledger.config import Config
from gpuledger.ledger.engine.arrays import distinct
from gpuledger.ledger.engine.parts import LONGEST_BRIDGE_MS, Part
from gpuledger.ledger.engine.timeline import (
    METRICS_READ,
    Device,
    Timeline,
    build_timeline,
    share_board,
)
from gpuledger.records.times import DUSK_MS
from gpuledger.store.readings import ABSENT, Array, Readings, concatenate, join_metrics
from gpuledger.store.samples import read_series
from gpuledger.store.snapshot import Snapshot

# Enough to make up for the cost of each NumPy call, and few enough for the processor's cache.
MAX_STACKED_SAMPLES = 200_000
# Memory is free for some seconds as a program starts or hands over; that is no release.
_SHORTEST_RELEASE_MS = 60_000
_LABELS = pa.schema(
    {"device": pa.int64(), "start_ms": pa.int64(), "end_ms": pa.int64(), "label": pa.string()}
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
        self.position = {device.id: number for number, device in enumerate(part.devices)}

    def of_node(self, node_id: int) -> list[Timeline]:
        """A timeline for each of the node's devices that has samples."""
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

    def stacked(self) -> Iterator[list[Timeline]]:
        """As `of_node` for all nodes, but with one timeline for like GPUs that are read together.

        That is quicker. A list covers whole nodes.
        """
        for likeness, group in groupby(self.devices_of, self._likeness):
            node_ids = list(group)
            if likeness is None:
                yield from map(self.of_node, node_ids)
                continue
            count = likeness[0] * len(self.devices_of[node_ids[0]])
            step = max(MAX_STACKED_SAMPLES // count, 1)
            for first in range(0, len(node_ids), step):
                yield from self._stacked(node_ids[first : first + step])

    def labels(self) -> pa.Table:
        """The spans in which each device bears a label; '' stands for a holder that has no name."""
        rows = []
        for node_id, devices in self.devices_of.items():
            pieces = (piece for device in devices for piece in self._pieces_of(device))
            if any(device.infers for device in devices) or any(len(p.labels) > 1 for p in pieces):
                for timeline in self.of_node(node_id):
                    device = self.position[timeline.device.id]
                    rows += [(device, *span) for span in _labelled_spans(timeline)]
        columns = [list(column) for column in zip(*rows, strict=True)]
        return pa.table(columns, schema=_LABELS) if rows else _LABELS.empty_table()

    def _stacked(self, node_ids: Sequence[int]) -> Iterator[list[Timeline]]:
        devices = [device for node_id in node_ids for device in self.devices_of[node_id]]
        if len(devices) > 1 and (readings := _stack(list(map(self._pieces_of, devices)))):
            yield [build_timeline(devices, readings, self._config)]
        elif len(node_ids) == 1:
            yield self.of_node(node_ids[0])
        else:
            for node_id in node_ids:
                yield from self._stacked([node_id])

    def _likeness(self, node_id: int) -> tuple[int, object] | None:
        """The number of samples and all else that the node's GPUs share, or None if they differ."""
        found = []
        for device in self.devices_of[node_id]:
            count = sum(map(len, self._pieces_of(device)))
            if len(device.series) > 1 or device.instance or not count:
                return None
            times = device.start_ms, device.end_ms, device.days_ms, device.usuals_ms
            found.append((count, (device.weight, device.eras, times)))
        return found[0] if found.count(found[0]) == len(found) else None

    def _readings(self, device: Device) -> Readings | None:
        if not (pieces := self._pieces_of(device)):
            return None
        return concatenate(pieces).merged() if len(device.series) > 1 else concatenate(pieces)

    def _pieces_of(self, device: Device) -> list[Readings]:
        return [piece for series in device.series for piece in self._pieces.get(series, ())]


def _stack(pieces_of_devices: Sequence[Sequence[Readings]]) -> Readings | None:
    """Metrics with a row for each device, if all have the same ones once at the same times."""
    first = concatenate(pieces_of_devices[0])
    pieces = [piece for pieces in pieces_of_devices for piece in pieces]
    if (first.time_ms[1:] <= first.time_ms[:-1]).any():
        return None
    for piece, like in zip(pieces, cycle(pieces_of_devices[0]), strict=False):
        if piece.time_ms is not like.time_ms and not np.array_equal(piece.time_ms, like.time_ms):
            return None
    metrics = {}
    for name, steps in join_metrics(pieces).items():
        if steps.min() > ABSENT:
            metrics[name] = steps.reshape(-1, len(first))
        elif steps.max() > ABSENT:
            return None
    return replace(first, metrics=metrics) if "utilization" in metrics else None


def _labelled_spans(timeline: Timeline) -> Iterator[tuple[int, int, str]]:
    readings = timeline.aligned.readings
    start_ms, end_ms, device = timeline.start_ms, timeline.end_ms, timeline.device
    gap_ms = np.append([DUSK_MS], start_ms[1:] - end_ms[:-1])
    follows = gap_ms <= (LONGEST_BRIDGE_MS if device.infers else 0)
    named = np.zeros(len(end_ms), bool)
    if (labelled := readings.label > 0).any():
        sample, inside = timeline.at(readings.time_ms[labelled] - 1)
        named[sample[inside]] = True
        pairs = distinct(readings.label[labelled][inside].astype(np.int64) << 32 | sample[inside])
        label, sample = pairs >> 32, pairs & 0xFFFFFFFF
        for first, last in _runs((np.diff(pairs) == 1) & follows[sample[1:]], len(pairs)):
            yield start_ms[sample[first]], end_ms[sample[last]], readings.labels[label[first]]
    if device.infers:
        sample = np.flatnonzero(_seems_held(timeline) & ~named)
        for first, last in _runs((np.diff(sample) == 1) & follows[sample[1:]], len(sample)):
            yield start_ms[sample[first]], end_ms[sample[last]], ""


def _seems_held(timeline: Timeline) -> Array:
    if timeline.device.labelled:
        return timeline.in_use
    # With neither labels nor memory to go by, or no live reading, nothing shows a GPU to be free.
    held = timeline.in_use | np.isnan(timeline.value("memory_used_mib"))
    held |= timeline.rates.get("frozen_s", False) | timeline.rates.get("disputed_s", False)
    if held.any():
        free = np.flatnonzero(~held)
        for first, last in _runs(np.diff(free) == 1, len(free)):
            if timeline.end_ms[free[last]] - timeline.start_ms[free[first]] < _SHORTEST_RELEASE_MS:
                held[free[first] : free[last] + 1] = True
    return np.asarray(held)


def _runs(continues: Array, count: int) -> Iterator[tuple[int, int]]:
    """First and last position of each run; `continues[i]` says that item i + 1 follows item i."""
    breaks = np.flatnonzero(~continues).tolist()
    if count:
        yield from zip(
            [0, *(position + 1 for position in breaks)], [*breaks, count - 1], strict=True
        )
