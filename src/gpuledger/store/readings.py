"""Samples as the store keeps them and the ledger reads them: columns of small integers."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from gpuledger.records.metrics import METRICS, Metric

Array = NDArray[Any]

# Both sort below every reading, so the greatest of a moment's values is also the most telling.
BLANK, ABSENT = -1, -2
# Where one row had several values of these metrics, the least is kept beside the greatest.
LEAST = {
    name: f"least_{name}" for name in ("utilization", "engine_active", "tensor_active", "power_w")
}
_COLUMNS = METRICS | {least: METRICS[name] for name, least in LEAST.items()}
_LONG_RUN = 256  # rows, from which copying run by run beats copying row by row
_CACHED_ROWS = 2**15  # floats that stay in the processor's cache from one pass to the next


@dataclass(frozen=True)
class Readings:
    series: Array
    time_ms: Array
    label: Array  # position in `labels`, which is sorted and starts with "" for none
    labels: tuple[str, ...]
    metrics: dict[str, Array]  # in steps of each metric's precision; some may be left out

    def __len__(self) -> int:
        return len(self.time_ms)

    def take(self, rows: Array | slice) -> "Readings":
        metrics = {name: values[rows] for name, values in self.metrics.items()}
        time_ms = self.time_ms[rows]
        label = self.label[rows] if len(self.labels) > 1 else _no_labels(len(time_ms))
        return Readings(self.series[rows], time_ms, label, self.labels, metrics)

    def pace_ms(self, rows: slice) -> Array:
        """When one series' utilization was read. Other metrics may be read at other moments."""
        time_ms = self.time_ms[rows]
        for name in ("utilization", "engine_active"):
            if name in self.metrics and (reported := self.metrics[name][rows] != ABSENT).any():
                return time_ms if reported.all() else time_ms[reported]
        return time_ms

    def grouped(self, key: Array) -> Iterator[tuple[int, "Readings"]]:
        """The rows of each value of the key, in their order."""
        runs = _order_of_runs(key)
        values = key[runs[0]]
        for first, last in pairwise([*run_starts(values), len(values)]):
            yield int(values[first]), self.gather(runs[:, first:last])

    def merged(self) -> "Readings":
        """Sorted by series, time and label, with one row for each.

        Any order and grouping of merges gives the same rows.
        """
        rows = self
        if not rows._rises():
            # Sources mostly give each series in order of time, so whole runs need only swap places.
            rows = rows.gather(_order_of_runs(rows.series))
        if rows is self or rows._rises():
            return rows
        if not _is_sorted(keys := [rows.series, rows.time_ms, rows.label]):
            rows = rows.take(np.lexsort(keys[::-1]))
        starts = run_starts(rows.series, rows.time_ms, rows.label)
        metrics = merge_rows(rows.metrics, starts)
        return Readings(
            rows.series[starts], rows.time_ms[starts], rows.label[starts], rows.labels, metrics
        )

    def _rises(self) -> bool:
        """Whether it is sorted, with one row for each series and time."""
        series, time_ms = self.series, self.time_ms
        new = run_starts(series)[1:]
        later = time_ms[1:] > time_ms[:-1]
        later[new - 1] = series[new] > series[new - 1]
        return bool(later.all())

    def gather(self, runs: Array) -> "Readings":
        """`runs` has a row of starts and a row of ends."""
        starts, lengths = runs[0], runs[1] - runs[0]
        if lengths.sum() < _LONG_RUN * len(lengths):
            shifts = np.repeat(starts - np.cumsum(lengths) + lengths, lengths)
            return self.take(shifts + np.arange(len(shifts)))
        slices = list(map(slice, *runs.tolist()))

        def joined(values: Array) -> Array:
            return np.concatenate([values[run] for run in slices])

        label = joined(self.label) if len(self.labels) > 1 else _no_labels(lengths.sum())
        metrics = {name: joined(values) for name, values in self.metrics.items()}
        return Readings(joined(self.series), joined(self.time_ms), label, self.labels, metrics)

    def to_arrow(self) -> pa.Table:
        columns = {"series": pa.array(self.series), "time_ms": pa.array(self.time_ms)}
        if len(self.labels) > 1 and (used := np.bincount(self.label) > 0)[1:].any():
            names = pa.array([self.labels[i] for i in np.flatnonzero(used)])
            codes = (np.cumsum(used, dtype=np.int32) - 1)[self.label]
            columns["label"] = pa.DictionaryArray.from_arrays(codes, names)
        for name in _COLUMNS:
            if name in self.metrics and not (absent := self.metrics[name] == ABSENT).all():
                columns[name] = pa.array(self.metrics[name], mask=absent if absent.any() else None)
        return pa.table(columns)

    @staticmethod
    def from_arrow(rows: pa.Table) -> "Readings":
        metrics = {
            name: (pc.fill_null(column, ABSENT) if column.null_count else column).to_numpy()
            for name, column in zip(rows.column_names, rows.columns, strict=True)
            if name in _COLUMNS
        }
        return Readings(
            rows["series"].to_numpy(), rows["time_ms"].to_numpy(), *encode_labels(rows), metrics
        )


def merge_rows(metrics: Mapping[str, Array], starts: Array) -> dict[str, Array]:
    """Each run of rows as one: its greatest values, and the least ones where they differ."""
    merged = {
        name: np.maximum.reduceat(metrics[name], starts) for name in METRICS if name in metrics
    }
    for name in LEAST.keys() & metrics.keys():
        steps, none = metrics[name], np.iinfo(metrics[name].dtype).max
        if (earlier := metrics.get(LEAST[name])) is not None:
            steps = np.where(earlier >= 0, earlier, steps)
        least = np.minimum.reduceat(np.where(steps >= 0, steps, none), starts)
        if (differs := least < merged[name]).any():
            merged[LEAST[name]] = np.where(differs, least, ABSENT)
    return merged


def by_series(pieces: Sequence[Readings]) -> Readings:
    """As `concatenate`, but long runs of one series come in order, which spares `merged` a copy."""
    starts = [run_starts(piece.series) for piece in pieces]
    if sum(map(len, pieces)) < _LONG_RUN * sum(map(len, starts)):
        return concatenate(pieces)
    runs = [
        piece.take(slice(*run))
        for piece, firsts in zip(pieces, starts, strict=True)
        for run in pairwise([*firsts.tolist(), len(piece)])
    ]
    return concatenate(sorted(runs, key=lambda run: run.series[0]) or pieces)


def concatenate(pieces: Sequence[Readings]) -> Readings:
    if len(pieces) == 1:
        return pieces[0]
    vocabularies = {id(piece.labels): piece.labels for piece in pieces}
    labels = tuple(sorted(set().union(*vocabularies.values())))
    position = {label: number for number, label in enumerate(labels)}
    recode = {
        key: np.array([position[label] for label in words], np.int32)
        for key, words in vocabularies.items()
    }
    return Readings(
        np.concatenate([piece.series for piece in pieces]),
        np.concatenate([piece.time_ms for piece in pieces]),
        np.concatenate([recode[id(piece.labels)][piece.label] for piece in pieces])
        if len(labels) > 1
        else _no_labels(sum(map(len, pieces))),
        labels,
        join_metrics(pieces),
    )


def join_metrics(pieces: Sequence[Readings]) -> dict[str, Array]:
    """Each metric of all the pieces, end to end; ABSENT for a piece that lacks it."""
    names = set().union(*(piece.metrics for piece in pieces))
    return {
        name: np.concatenate(
            [
                piece.metrics[name]
                if name in piece.metrics
                else np.full(len(piece), ABSENT, _integer_type(metric))
                for piece in pieces
            ]
        )
        for name, metric in _COLUMNS.items()
        if name in names
    }


def to_steps(values: pa.ChunkedArray, metric: Metric) -> Array:
    numbers = values.cast(pa.float64(), safe=False).to_numpy()
    found = np.empty(len(numbers), _integer_type(metric))
    for first in range(0, len(numbers), _CACHED_ROWS):
        some = numbers[first : first + _CACHED_ROWS]
        if some.min() >= 0 and some.max() <= metric.maximum:
            steps = some * metric.steps_per_unit
        else:
            valid = (some >= 0) & (some <= metric.maximum)
            steps = np.where(valid, some, BLANK / metric.steps_per_unit) * metric.steps_per_unit
        found[first : first + _CACHED_ROWS] = np.rint(steps, out=steps)
    if values.null_count:
        found[values.is_null().to_numpy()] = ABSENT
    return found


def encode_labels(rows: pa.Table) -> tuple[Array, tuple[str, ...]]:
    if "label" not in rows.column_names:
        return _no_labels(len(rows)), ("",)
    codes, words = encode(rows["label"])
    labels = tuple(sorted({"", *(word or "" for word in words)}))
    position = {label: number for number, label in enumerate(labels)}
    return np.array([position[word or ""] for word in words], np.int32)[codes], labels


def encode(column: pa.ChunkedArray) -> tuple[Array, list[Any]]:
    """A column's distinct values, None last, and each row's position among them."""
    if pa.types.is_null(column.type):
        return np.zeros(len(column), np.int32), [None]
    encoded = pc.dictionary_encode(column).unify_dictionaries().combine_chunks()
    words = [*encoded.dictionary.to_pylist(), None]
    codes = encoded.indices.cast(pa.int32())
    codes = pc.fill_null(codes, len(words) - 1) if codes.null_count else codes
    return codes.to_numpy(), words


def run_starts(*keys: Array) -> Array:
    """The rows at which any of the keys changes."""
    changed = np.ones(len(keys[0]), bool)
    np.not_equal(keys[0][1:], keys[0][:-1], out=changed[1:])
    for key in keys[1:]:
        changed[1:] |= key[1:] != key[:-1]
    return np.flatnonzero(changed)


def _order_of_runs(key: Array) -> Array:
    """The starts and ends of the runs of equal keys, stably sorted by key."""
    edges = np.append(run_starts(key), len(key))
    order = np.argsort(key[edges[:-1]], kind="stable")
    return np.array([edges[order], edges[order + 1]])


def _no_labels(count: int) -> Array:
    """Zeros that take no memory."""
    return np.ndarray(count, np.int32, bytes(4), strides=(0,))


def _is_sorted(keys: Sequence[Array]) -> bool:
    tied: Array | bool = True
    for key in keys:
        if (tied & (key[1:] < key[:-1])).any():
            return False
        tied = tied & (key[1:] == key[:-1])
    return True


def _integer_type(metric: Metric) -> type[np.signedinteger[Any]]:
    largest = metric.maximum * metric.steps_per_unit
    return np.int16 if largest < 2**15 else np.int32 if largest < 2**31 else np.int64
