"""Samples as the store keeps them and the ledger reads them: columns of small integers."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from gpuledger.records.metrics import METRICS, Metric

Array = NDArray[Any]

# Both sort below every reading, so the greatest of an instant's values is also the most telling.
BLANK, ABSENT = -1, -2
# Where one row had several values of these metrics, the least is kept beside the greatest.
LEAST = {
    name: f"least_{name}" for name in ("utilization", "engine_active", "tensor_active", "power_w")
}
_COLUMNS = METRICS | {least: METRICS[name] for name, least in LEAST.items()}
_CACHED_ROWS = 2**15  # floats that stay in the processor's cache from one pass to the next


@dataclass(frozen=True)
class Readings:
    """Rows of samples. Their arrays are shared, so none may be changed."""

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
        return Readings(time_ms, label, self.labels, metrics)

    def pace_ms(self) -> Array:
        """When a series' utilization was read. Other metrics may be read at other times."""
        for name in ("utilization", "engine_active"):
            if (steps := self.metrics.get(name)) is None:
                continue
            if steps.min() > ABSENT:
                break
            if (reported := steps != ABSENT).any():
                return np.asarray(self.time_ms[reported])
        return self.time_ms

    def merged(self) -> "Readings":
        """Sorted by time and label, with one row for each, and no label that is not used.

        Any order and grouping of merges gives the same rows.
        """
        rows = self
        if len(self.labels) > 1:
            used = sorted({0, *self.label[run_starts(self.label)].tolist()})
            label = np.searchsorted(used, self.label).astype(np.int32)
            rows = Readings(self.time_ms, label, tuple(self.labels[n] for n in used), self.metrics)
        if (rows.time_ms[1:] > rows.time_ms[:-1]).all():
            return rows
        rows = rows.take(np.lexsort([rows.label, rows.time_ms]))
        starts = run_starts(rows.time_ms, rows.label)
        metrics = merge_rows(rows.metrics, starts)
        return Readings(rows.time_ms[starts], rows.label[starts], rows.labels, metrics)

    @staticmethod
    def from_arrow(rows: pa.Table) -> "Readings":
        """The rows of a file of samples, whichever series they are of."""
        metrics = {
            name: (pc.fill_null(column, ABSENT) if column.null_count else column).to_numpy()
            for name, column in zip(rows.column_names, rows.columns, strict=True)
            if name in _COLUMNS
        }
        return Readings(rows["time_ms"].to_numpy(), *encode_labels(rows), metrics)


def by_series(series: Array, readings: Readings) -> dict[int, Readings]:
    """Each series' rows, which must follow each other. Nothing is copied."""
    starts = run_starts(series)
    runs = map(slice, starts.tolist(), [*starts[1:].tolist(), len(series)])
    return dict(zip(series[starts].tolist(), map(readings.take, runs), strict=True))


def to_arrow(of_series: Mapping[int, Readings], columns: Collection[str] = ()) -> pa.Table:
    """The rows of a file of samples, with these metrics or with all."""
    pieces = [
        replace(piece, metrics={n: v for n, v in piece.metrics.items() if n in columns})
        if columns
        else piece
        for piece in of_series.values()
    ]
    rows = concatenate(pieces)
    series = np.array(list(of_series), np.int64).repeat([len(piece) for piece in pieces])
    found = {"series": pa.array(series), "time_ms": pa.array(rows.time_ms)}
    if len(rows.labels) > 1 and (used := np.bincount(rows.label) > 0)[1:].any():
        names = pa.array([rows.labels[number] for number in np.flatnonzero(used)])
        codes = (np.cumsum(used, dtype=np.int32) - 1)[rows.label]
        found["label"] = pa.DictionaryArray.from_arrays(codes, names)
    for name in filter(rows.metrics.__contains__, _COLUMNS):
        if not (absent := rows.metrics[name] == ABSENT).all():
            found[name] = pa.array(rows.metrics[name], mask=absent if absent.any() else None)
    return pa.table(found)


def bytes_of(pieces: Iterable[Readings]) -> int:
    """The memory that they take. An array that several share counts once."""
    arrays = (v for piece in pieces for v in (piece.time_ms, piece.label, *piece.metrics.values()))
    return sum({id(values): len(values) * values.strides[0] for values in arrays}.values())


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


def concatenate(pieces: Sequence[Readings]) -> Readings:
    """The pieces end to end, with the labels and metrics of all."""
    if len(pieces) == 1:
        return pieces[0]
    time_ms = np.concatenate([piece.time_ms for piece in pieces])
    vocabularies = {id(piece.labels): piece.labels for piece in pieces}
    labels = tuple(sorted(set().union(*vocabularies.values())))
    label = _no_labels(len(time_ms))
    if len(labels) > 1:
        position = {word: number for number, word in enumerate(labels)}
        recode = {
            key: np.array([position[word] for word in words], np.int32)
            for key, words in vocabularies.items()
        }
        label = np.concatenate([recode[id(piece.labels)][piece.label] for piece in pieces])
    return Readings(time_ms, label, labels, join_metrics(pieces))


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
    """The readings in steps of the metric's precision: BLANK if out of range, ABSENT if null."""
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
    """The column `label`, if there is one, as the fields `label` and `labels` of `Readings`."""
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
    encoded = pc.dictionary_encode(column).unify_dictionaries()
    encoded = encoded.chunk(0) if encoded.num_chunks == 1 else encoded.combine_chunks()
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


def _no_labels(count: int) -> Array:
    """Zeros that take no memory."""
    return np.ndarray(count, np.int32, bytes(4), strides=(0,))


def _integer_type(metric: Metric) -> type[np.signedinteger[Any]]:
    largest = metric.maximum * metric.steps_per_unit
    return np.int16 if largest < 2**15 else np.int32 if largest < 2**31 else np.int64
