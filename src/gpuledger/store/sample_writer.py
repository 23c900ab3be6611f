"""Adding samples to the store, in bounded memory and in any order."""

import hashlib
import json
import zlib
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpuledger.records.metrics import METRICS
from gpuledger.records.schemas import SERIES
from gpuledger.records.times import DAY_MS
from gpuledger.store.intervals import DayIntervals, day_intervals
from gpuledger.store.manifest import StoredFile
from gpuledger.store.origins import OriginOf, own_kind, shares_by_part
from gpuledger.store.readings import (
    Array,
    Readings,
    by_series,
    concatenate,
    encode,
    encode_labels,
    run_starts,
    to_steps,
)
from gpuledger.store.samples import SAMPLE_DAYS, SHARDS, STORED_SERIES
from gpuledger.store.snapshot import conform
from gpuledger.store.threads import in_threads
from gpuledger.store.transaction import Transaction

MAX_BUFFERED_ROWS = 26_000_000
_LONG_RUN = 400  # rows of one series, from which handling run by run beats sorting row by row


class Partition(NamedTuple):
    """The samples of one file: a UTC day, counted from 1970, of one shard of hosts."""

    day: int
    shard: int

    @property
    def name(self) -> str:
        return f"{self.day}_{self.shard}"


class Run(NamedTuple):
    """Some of a partition's samples, sorted, in a file that the store does not list."""

    file: StoredFile
    summary: pa.Table  # SAMPLE_DAYS


@dataclass
class StagedSamples:
    """Samples that are written but not yet listed, with their rows of `STORED_SERIES` by id."""

    series: dict[int, dict[str, Any]] = field(default_factory=dict)
    runs: dict[Partition, list[Run]] = field(default_factory=dict)


class _Piece(NamedTuple):
    """Some of a partition's rows, in any order."""

    readings: Readings
    series: int | None  # None: there are several
    places: Array | None = None  # then each row's place among the shard's series


class _Merge(NamedTuple):
    partition: Partition
    pieces: list[_Piece]
    files: list[StoredFile]


class SampleWriter:
    """Call `add` for each batch, then `flush`."""

    def __init__(self, transaction: Transaction) -> None:
        self._transaction = transaction
        self._staged = StagedSamples()
        self._buffer: dict[Partition, list[_Piece]] = defaultdict(list)
        self._series = _SeriesIndex()
        self._buffered_rows: Counter[int] = Counter()  # by day
        self._filling: set[int] = set()  # the days of the last batch
        # One batch is split while the source reads the next.
        self._splitter = ThreadPoolExecutor(1)
        self._splitting: Future[None] | None = None

    def add(self, rows: pa.Table, cluster: str | None = None) -> None:
        """Take a batch of samples, as those of `cluster` if it is given."""
        self._finish_splitting()
        held = self._buffered_rows
        if held.total() > MAX_BUFFERED_ROWS:
            self._spill(set(held))
        # Days that are still filling stay, so that most partitions are written only once.
        elif sum(held[day] for day in held.keys() - self._filling) > MAX_BUFFERED_ROWS / 4:
            self._spill(held.keys() - self._filling)
        if len(rows):
            self._splitting = self._splitter.submit(self._split, rows, cluster)

    def hand_over(self) -> StagedSamples:
        """In place of `flush`: all that was added, for another writer's `take_over`."""
        self._finish_splitting()
        self._spill(set(self._buffered_rows))
        self._staged.series |= self._series.rows
        return self._staged

    def take_over(self, staged: StagedSamples) -> None:
        """Take what another writer handed over, as if it had been added here."""
        self._finish_splitting()
        self._staged.series |= staged.series
        for partition, runs in staged.runs.items():
            self._staged.runs.setdefault(partition, []).extend(runs)

    def flush(self, origin_of: OriginOf | None) -> None:
        """Merge what was added into each origin's own files, if any, and into the merged ones."""
        self._finish_splitting()
        store, staged, self._staged = self._transaction, self._staged, StagedSamples()
        staged.series |= self._series.rows
        partitions = sorted({*self._buffer, *staged.runs})
        days = sorted({partition.day for partition in partitions})
        ids = {day: origin_of("samples", day) for day in days} if origin_of else {}
        done, merges = {}, []
        for partition in partitions:
            runs, pieces = staged.runs.get(partition, []), self._buffer.pop(partition, [])
            stored = store.file(_kind("samples", ids.get(partition.day)), partition.name)
            if len(runs) == 1 and not pieces and not stored:
                done[partition] = runs[0]
            else:
                files = [run.file for run in runs] + ([stored] if stored else [])
                merges.append(_Merge(partition, pieces, files))
        self._buffered_rows.clear()
        done |= self._write(merges)
        if origin_of:
            _keep(store, done, ids)
            shares = shares_by_part(store.manifest, "samples")
            merges = [
                _Merge(partition, [], [run.file, merged])
                for partition, run in done.items()
                if len(shares[partition.name]) > 1
                and (merged := store.file("samples", partition.name))
            ]
            done |= self._write(merges)
        _keep(store, done, {})
        if staged.series:
            known = store.read_all("series", STORED_SERIES)
            new = staged.series.keys() - set(known["series"].to_pylist())
            rows = pa.Table.from_pylist([staged.series[key] for key in new], STORED_SERIES)
            store.put("series", "", pa.concat_tables([known, rows]).sort_by("series"))

    def merge_again(self, days: Collection[int]) -> None:
        """Make these days' merged files anew, from those of the origins that are left."""
        store, merges = self._transaction, []
        shares, summaries = (shares_by_part(store.manifest, k) for k in ("samples", "sample_days"))
        for day in days:
            partitions = [Partition(day, shard) for shard in range(SHARDS)]
            for partition in partitions:
                store.drop("samples", partition.name)
            store.drop("sample_days", str(day))
            if kept := [partition for partition in partitions if shares[partition.name]]:
                merges += [_Merge(each, [], list(shares[each.name].values())) for each in kept]
            elif files := summaries[str(day)].values():  # the samples have expired
                _put_summary(store, "sample_days", day, [store.read(file) for file in files])
        _keep(store, dict(self._write(merges)), {})
        known = store.read_all("series", STORED_SERIES)
        seen = [store.read(file, ["series"])["series"] for file in store.files("sample_days")]
        store.drop("series", "")
        if seen:
            wanted = pa.concat_arrays([column.unique() for column in seen])
            store.put("series", "", known.filter(pc.is_in(known["series"], wanted)))

    def _finish_splitting(self) -> None:
        splitting, self._splitting = self._splitting, None
        if splitting:
            splitting.result()

    def _spill(self, days: Collection[int]) -> None:
        partitions = [partition for partition in self._buffer if partition.day in days]
        merges = [_Merge(partition, self._buffer.pop(partition), []) for partition in partitions]
        for partition, run in self._write(merges):
            self._staged.runs.setdefault(partition, []).append(run)
        for day in days:
            del self._buffered_rows[day]

    def _write(self, merges: Sequence[_Merge]) -> Iterator[tuple[Partition, Run]]:
        store = self._transaction
        if store.workers and not any(merge.pieces for merge in merges):
            runs = store.workers.run(store, partial(_merge, ids=()), merges)
        else:
            runs = in_threads(partial(_merge, store, ids=self._series.ids), merges)
        return zip((merge.partition for merge in merges), runs, strict=True)

    def _split(self, rows: pa.Table, cluster: str | None) -> None:
        """Deal a batch's rows to their partitions."""
        metrics = {n: to_steps(rows[n], METRICS[n]) for n in rows.column_names if n in METRICS}
        time_ms = rows["time_ms"].cast(pa.int64()).to_numpy()
        readings = Readings(time_ms, *encode_labels(rows), metrics)
        names = {name: encode(rows[name]) for name in SERIES.names if name in rows.column_names}
        day = time_ms // DAY_MS
        starts = run_starts(day, *(codes for codes, _ in names.values()))
        pieces: Iterator[tuple[Partition, _Piece]]
        if len(rows) >= _LONG_RUN * len(starts):
            of_runs = {name: (codes[starts], words) for name, (codes, words) in names.items()}
            shards, places = self._series.find(of_runs, cluster)
            pieces = _sliced(readings, starts, shards, places, self._series.ids)
        else:
            pieces = _gathered(readings, day, *self._series.find(names, cluster))
        self._filling = set()
        for partition, piece in pieces:
            self._buffer[partition].append(piece)
            self._buffered_rows[partition.day] += len(piece.readings)
            self._filling.add(partition.day)


class _SeriesIndex(dict[tuple[Any, ...], int]):
    """The series that a writer has met, each with a small number.

    A key has a value for each name of `SERIES`. A number is the series' place in its shard, times
    `SHARDS`, plus the shard.
    """

    def __init__(self) -> None:
        self.rows: dict[int, dict[str, Any]] = {}  # of STORED_SERIES, by id
        self.ids: list[list[int]] = [[] for _ in range(SHARDS)]  # by shard and place

    def __missing__(self, key: tuple[Any, ...]) -> int:
        known = {name: word for name, word in zip(SERIES.names, key, strict=True) if word}
        digest = hashlib.sha256(json.dumps(known, sort_keys=True).encode()).digest()
        series = int.from_bytes(digest[:8]) >> 1
        shard = zlib.crc32(known.get("host", "").encode()) % SHARDS
        self.rows[series] = {"series": series, "shard": shard, **known}
        self[key] = len(self.ids[shard]) * SHARDS + shard
        self.ids[shard].append(series)
        return self[key]

    def find(
        self, columns: Mapping[str, tuple[Array, list[Any]]], cluster: str | None
    ) -> tuple[Array, Array]:
        """Each row's shard and place in it. Python sees each distinct series once."""
        (kind, words), *others = columns.values()
        kinds = len(words)
        for codes, words in others:
            kind, kinds = kind.astype(np.int64) * len(words) + codes, kinds * len(words)
            if kinds > len(kind):
                kind, found = encode(pa.chunked_array([kind]))
                kinds = len(found)
        example = np.full(kinds, -1)
        example[kind] = np.arange(len(kind))
        rows = example[example >= 0]
        values = {
            name: [words[code] for code in codes[rows].tolist()]
            for name, (codes, words) in columns.items()
        } | ({"cluster": [cluster] * len(rows)} if cluster else {})
        keys = zip(*(values.get(name, [None] * len(rows)) for name in SERIES.names), strict=True)
        example[example >= 0] = list(map(self.__getitem__, keys))
        place, shard = np.divmod(np.maximum(example, 0), SHARDS)
        return _narrow(shard).take(kind), _narrow(place).take(kind)


def _sliced(
    readings: Readings, starts: Array, shards: Array, places: Array, ids: Sequence[Sequence[int]]
) -> Iterator[tuple[Partition, _Piece]]:
    """A piece for each run of one series and day. Its metrics are not copied."""
    runs = map(readings.take, map(slice, starts.tolist(), [*starts[1:].tolist(), len(readings)]))
    for run, shard, place in zip(
        _sharing_times(runs), shards.tolist(), places.tolist(), strict=True
    ):
        yield Partition(int(run.time_ms[0]) // DAY_MS, shard), _Piece(run, ids[shard][place])


def _gathered(
    readings: Readings, day: Array, shards: Array, places: Array
) -> Iterator[tuple[Partition, _Piece]]:
    """A piece for each partition, for a source that goes from series to series all the time."""
    first_day = int(day.min())
    key = (day - first_day) * SHARDS + shards
    for rows in _rows_of_each(key):
        days, shard = divmod(int(key[rows[0]]), SHARDS)
        yield Partition(first_day + days, shard), _Piece(readings.take(rows), None, places[rows])


def _rows_of_each(numbers: Array) -> list[Array]:
    """For each value in turn, the rows that have it, in order."""
    order = np.argsort(numbers := _narrow(numbers), kind="stable")
    return np.split(order, run_starts(numbers[order])[1:])


def _narrow(numbers: Array) -> Array:
    """In the fewest bits. NumPy sorts up to 16 in linear time."""
    return numbers.astype(np.min_scalar_type(numbers.max()))


def _sharing_times(pieces: Iterable[Readings]) -> Iterator[Readings]:
    """The same, with one copy of the times for all that were read together."""
    known: dict[tuple[int, int], Array] = {}
    for piece in pieces:
        key = len(piece), int(piece.time_ms[0])
        if key not in known or not (known[key] == piece.time_ms).all():
            known[key] = piece.time_ms.copy()
        yield Readings(known[key], piece.label, piece.labels, piece.metrics)


def _kind(kind: str, origin_id: str | None) -> str:
    return own_kind(kind, origin_id) if origin_id else kind


def _keep(store: Transaction, runs: Mapping[Partition, Run], ids: Mapping[int, str]) -> None:
    """List the runs and their summaries: as those of the day's origin, or else as merged."""
    summaries: dict[int, dict[int, pa.Table]] = defaultdict(dict)
    for partition, run in runs.items():
        store.keep(replace(run.file, kind=_kind("samples", ids.get(partition.day))))
        summaries[partition.day][partition.shard] = run.summary
    for day, of_shards in summaries.items():
        tables, kind = list(of_shards.values()), _kind("sample_days", ids.get(day))
        if file := store.file(kind, str(day)):
            old = store.read(file)
            tables.append(old.filter(~np.isin(old["shard"].to_numpy(), list(of_shards))))
        _put_summary(store, kind, day, tables)


def _put_summary(store: Transaction, kind: str, day: int, tables: Sequence[pa.Table]) -> None:
    rows = pa.concat_tables(conform(table, SAMPLE_DAYS) for table in tables)
    order = [(name, "ascending") for name in ("series", "label", "first_ms", "last_ms")]
    store.put(kind, str(day), rows.sort_by(order))


def _merge(store: Transaction, merge: _Merge, ids: Sequence[Sequence[int]]) -> Run:
    """Write a partition's pieces and files as one. `ids` are the series of each shard."""
    pieces_of = defaultdict(list)
    for series, piece in _each_series(store, merge, ids):
        pieces_of[series].append(piece)
    merge.pieces.clear()  # to free their memory
    order = sorted(pieces_of)
    merged = _sharing_times(concatenate(pieces_of.pop(series)).merged() for series in order)
    of_series = dict(zip(order, merged, strict=True))
    summary = _summarise(of_series, merge.partition.shard)
    return Run(store.write_samples(merge.partition.name, of_series), summary)


def _each_series(
    store: Transaction, merge: _Merge, ids: Sequence[Sequence[int]]
) -> Iterator[tuple[int, Readings]]:
    for file in merge.files:
        yield from store.read_samples(file).items()
    yield from ((p.series, p.readings) for p in merge.pieces if p.series is not None)
    if mixed := [piece for piece in merge.pieces if piece.series is None]:
        places = np.concatenate([piece.places for piece in mixed if piece.places is not None])
        order = np.argsort(places, kind="stable")
        readings = concatenate([piece.readings for piece in mixed]).take(order)
        for place, rows in by_series(places[order], readings).items():
            yield ids[merge.partition.shard][place], rows


def _summarise(of_series: Mapping[int, Readings], shard: int) -> pa.Table:
    """The rows of `SAMPLE_DAYS`."""
    found: dict[int, tuple[Array, DayIntervals]] = {}  # by the array, which many series share
    rows = []
    for series, readings in of_series.items():
        if id(pace_ms := readings.pace_ms()) not in found:
            found[id(pace_ms)] = pace_ms, day_intervals(pace_ms)
        of_labels = [np.array([0, -1])]  # the rows of each
        if len(readings.labels) > 1:
            of_labels = _rows_of_each(readings.label)
        for own in of_labels:
            span_ms = readings.time_ms[own[[0, -1]]].tolist()
            label = readings.labels[readings.label[own[0]]]
            rows.append((series, shard, label, *span_ms, *found[id(pace_ms)][1]))
    return pa.table(list(zip(*rows, strict=True)), schema=SAMPLE_DAYS)
