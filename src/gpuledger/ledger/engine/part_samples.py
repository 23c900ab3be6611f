"""A part's samples, node by node."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby

import pyarrow as pa

from gpuledger.config import Config
from gpuledger.ledger.engine.parts import Part
from gpuledger.ledger.engine.tags import tag_device
from gpuledger.ledger.engine.timeline import (
    METRICS_READ,
    Device,
    Timeline,
    build_timeline,
    share_board,
)
from gpuledger.store.database import Database
from gpuledger.store.readings import ABSENT, Readings, concatenate
from gpuledger.store.samples import read_series
from gpuledger.store.snapshot import Snapshot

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
