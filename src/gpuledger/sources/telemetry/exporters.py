"""Turns the series of GPU exporters into samples."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa

from gpuledger.errors import Notice
from gpuledger.records.batch import Record, Samples
from gpuledger.records.metrics import METRICS
from gpuledger.records.schemas import SERIES
from gpuledger.sources.telemetry.exporter_labels import (
    Host,
    Identity,
    identify,
    is_later_partition,
    is_partitioned,
    jobstats_labels,
    normalised,
)
from gpuledger.sources.telemetry.exporter_metrics import (
    JOBSTATS_JOB,
    JOBSTATS_METRICS,
    SMI_FACTS,
    SMI_METRICS,
    GpuReadings,
    Units,
    reading_of,
)
from gpuledger.sources.telemetry.series import Series
from gpuledger.sources.utilization_scale import KNOWN_PERCENT

_Run = tuple[Identity, bytes, dict[str, np.ndarray]]

# Its labels, by the names that dcgm-exporter gives them.
_LABELS = {
    "gpu": "index",
    "modelname": "name",
    "driver_version": "driver_version",
    "gpu_i_profile": "profile",
}

_Device = tuple[str, str | None]  # a UUID, and a MIG instance of it

BATCH_NUMBERS = 12_000_000
# A pod's utilization is the sum over its processes, which may pass 100.
_MOST_OF_A_POD = 1000

_Board = tuple[str | None, str, str | None]


class GpuSeries:
    """Takes series one by one. What comes out must pass through `settle_scale`."""

    def __init__(self, default_host: Host, where: str) -> None:
        self._default_host, self._where = default_host, where
        self._rows, self._smi, self._units = _WideRows(), _SmiFacts(), Units()
        self._link_errors = _LinkErrors()
        self._first_partitions: dict[_Board, Identity] = {}
        self._partition_labels: set[tuple[_Board, str, bytes]] = set()

    def add(self, series: Series) -> bool:
        """Whether the series tells of one GPU."""
        name, labels = series.name.lower(), normalised(series.labels)
        if series.times_ms is None:
            return False
        if name in JOBSTATS_METRICS or name == JOBSTATS_JOB:
            labels = jobstats_labels(labels)
        series = replace(series, name=name, labels=labels)
        if (name in SMI_METRICS or name in SMI_FACTS) and "uuid" in labels:
            for described in self._smi.add(series):
                self._add(described)
            return True
        return self._add_jobs(series) if name == JOBSTATS_JOB else self._add(series)

    def _add(self, series: Series) -> bool:
        labels = series.labels
        if series.times_ms is None or not (reading := reading_of(series.name, labels)):
            return False
        identity = identify(labels, self._default_host)
        if identity.gpu is None and identity.uuid is None:
            return False
        if is_later_partition(labels):
            if identity.label:
                times = series.times_ms.tobytes()
                self._partition_labels.add((_board(identity, labels), identity.label, times))
            return True
        if "gpu_partition_id" in labels:
            self._first_partitions[_board(identity, labels)] = identity
        if reading.metric == "memory_used_mib" and is_partitioned(labels):
            return True  # it may be that partition's alone
        if reading.metric == "nvlink_errors":
            self._link_errors.add(series.name, identity, series.times_ms, series.values)
            return True
        found = GpuReadings(identity, reading, series.times_ms, series.values, "vgpu" in labels)
        self._add_rows(self._units.add(series.name, found))
        return True

    def _add_rows(self, settled: Iterable[GpuReadings]) -> None:
        for identity, reading, times_ms, raw, of_sharing_pod in settled:
            with np.errstate(over="ignore"):
                values = raw if reading.divisor == 1 else raw / reading.divisor
            if of_sharing_pod and reading.metric == "utilization":
                values = np.where(values <= _MOST_OF_A_POD, np.minimum(values, 100), values)
            column = KNOWN_PERCENT if reading.scale_known else reading.metric
            self._rows.add(identity, times_ms, column, values)

    def _add_jobs(self, series: Series) -> bool:
        """Name the job at each time, from a series whose values are ids and 0 for none."""
        identity = identify(series.labels, self._default_host)
        if series.times_ms is None or (identity.gpu is None and identity.uuid is None):
            return False
        ids = series.values
        for job in () if identity.label else np.unique(ids[(ids > 0) & (ids < 2**32)]):
            named = identity._replace(label=str(int(job)))
            self._rows.add_label(named, series.times_ms[ids == job])
        return True

    def ready(self) -> Iterator[Record]:
        """The tables that are large enough to pass on."""
        if self._rows.size >= BATCH_NUMBERS:
            yield from self._rows.drain()

    def finish(self) -> Iterator[Record]:
        for described in self._smi.finish():
            self._add(described)
        self._add_rows(self._units.finish())
        yield from self._units.notices(self._where)
        for identity, times_ms, counts in self._link_errors.finish():
            self._rows.add(identity, times_ms, "nvlink_errors", counts)
        orphans = set()
        for board, label, times in sorted(self._partition_labels, key=lambda entry: entry[1:]):
            if whole := self._first_partitions.get(board):
                self._rows.add_label(whole._replace(label=label), np.frombuffer(times, np.int64))
            else:
                orphans.add(label)
        yield from self._rows.drain()
        if orphans:
            yield Notice(
                "partition_without_gpu",
                f"{self._where}: {len(orphans):,} workload(s), such as {min(orphans)!r}, ran on "
                "partitions whose GPU has no readings. Export partition 0 in the same file, "
                "with the serial_number label.",
            )


class _WideRows:
    """Readings of one GPU and workload that share their time stamps become one run of rows."""

    def __init__(self) -> None:
        self._runs: dict[tuple[Identity, bytes], list[dict[str, np.ndarray]]] = {}
        self.size = 0  # numbers held

    def add_label(self, identity: Identity, times_ms: np.ndarray) -> list[dict[str, np.ndarray]]:
        """Make sure of rows at these times, even if they get no reading."""
        count = len(self._runs)
        copies = self._runs.setdefault((identity, times_ms.tobytes()), [{}])
        self.size += len(times_ms) * (len(self._runs) - count)
        return copies

    def add(
        self, identity: Identity, times_ms: np.ndarray, metric: str, values: np.ndarray
    ) -> None:
        copies = self.add_label(identity, times_ms)
        if metric in copies[-1]:
            copies.append({})
        copies[-1][metric] = values
        self.size += len(values)

    def drain(self) -> Iterator[Samples]:
        by_metrics: dict[frozenset[str], list[_Run]] = defaultdict(list)
        for (identity, times), copies in self._runs.items():
            for readings in copies:
                by_metrics[frozenset(readings)].append((identity, times, readings))
        self._runs, self.size = {}, 0
        for metrics in list(by_metrics):
            yield Samples(_table(by_metrics.pop(metrics), sorted(metrics)))


def _table(runs: list[_Run], metrics: list[str]) -> pa.Table:
    identities, times, readings = zip(*runs, strict=True)
    lengths = [len(run) // 8 for run in times]
    columns = {"time_ms": np.frombuffer(b"".join(times), np.int64)}
    run_of_row = pa.array(np.repeat(np.arange(len(runs), dtype=np.int32), lengths))
    for name, cells in zip(Identity._fields, zip(*identities, strict=True), strict=True):
        if any(cell is not None for cell in cells):
            kind = pa.string() if name == "label" else SERIES.field(name).type
            column = pa.array(cells, kind)
            column = column.dictionary_encode() if kind == pa.string() else column
            columns[name] = column.take(run_of_row)
    for metric in metrics:
        columns[metric] = np.concatenate([run[metric] for run in readings])
    return pa.table(columns)


class _LinkErrors:
    """Sums the kinds of NVLink error that dcgm-exporter counts apart.

    It holds them until the input ends: a sum that lacked one would rise when that came.
    """

    def __init__(self) -> None:
        self._sums: dict[tuple[Identity, bytes], tuple[set[str], np.ndarray]] = {}

    def add(self, name: str, identity: Identity, times_ms: np.ndarray, counts: np.ndarray) -> None:
        kind, key = re.sub("_error.*", "", name), (identity, times_ms.tobytes())
        kinds, total = self._sums.get(key) or (set(), np.full(len(counts), np.nan))
        if kind not in kinds:  # or else a copy, from another scraper or under another name
            valid = (counts >= 0) & (counts <= METRICS["nvlink_errors"].maximum)
            total = np.where(valid, np.nan_to_num(total) + counts, total)
            self._sums[key] = kinds | {kind}, total

    def finish(self) -> Iterator[tuple[Identity, np.ndarray, np.ndarray]]:
        sums, self._sums = self._sums, {}
        for (identity, times), (_, total) in sums.items():
            yield identity, np.frombuffer(times, np.int64), total


class _SmiFacts:
    """Labels nvidia_gpu_exporter's readings, which carry only a UUID, by its other series."""

    def __init__(self) -> None:
        # Each label's values, by the time from which they were seen.
        self._known: dict[_Device, dict[str, dict[int, str]]] = defaultdict(dict)
        self._waiting: list[Series] = []

    def add(self, series: Series) -> Iterator[Series]:
        if series.name in SMI_FACTS:
            self._learn(series)
        elif "gpu_instance_id" not in series.labels and self._is_described(series):
            yield from self._described(series)
        else:
            self._waiting.append(series)

    def finish(self) -> Iterator[Series]:
        while self._waiting:
            yield from self._described(self._waiting.pop())

    def _learn(self, series: Series) -> None:
        assert series.times_ms is not None
        known = self._known[series.labels["uuid"], series.labels.get("gpu_instance_id")]
        if series.name == "nvidia_smi_index":
            indices = series.values
            for index in np.unique(indices[(indices >= 0) & (indices < 2**16)]):
                first_ms = int(series.times_ms[indices == index].min())
                known.setdefault("gpu", {})[first_ms] = str(int(index))
        else:
            for ours, key in _LABELS.items():
                if key in series.labels:
                    known.setdefault(ours, {})[int(series.times_ms.min())] = series.labels[key]

    def _is_described(self, series: Series) -> bool:
        return {"gpu", "modelname"} <= self._known[series.labels["uuid"], None].keys()

    def _described(self, series: Series) -> Iterator[Series]:
        """The series, cut wherever one of its GPU's labels changes."""
        assert series.times_ms is not None
        uuid, instance = series.labels["uuid"], series.labels.get("gpu_instance_id")
        known = self._known[uuid, None] | self._known[uuid, instance]
        labels = {**series.labels} | ({"gpu_i_id": instance} if instance else {})
        changes_ms = sorted({0, *(ms for seen in known.values() for ms in sorted(seen)[1:])})
        era = np.searchsorted(changes_ms, series.times_ms, "right") - 1
        for number in np.unique(era):
            then = {key: _value_at(seen, changes_ms[number]) for key, seen in known.items()}
            rows = era == number
            yield replace(
                series,
                labels=labels | then,
                times_ms=series.times_ms[rows],
                values=series.values[rows],
            )


def _value_at(seen: dict[int, str], time_ms: int) -> str:
    return seen[max((ms for ms in seen if ms <= time_ms), default=min(seen))]


def _board(identity: Identity, labels: Mapping[str, str]) -> _Board:
    # Partitions can each have their own gpu_id and UUID, but they share a serial number.
    return identity.cluster, identity.host, labels.get("serial_number", identity.gpu)
