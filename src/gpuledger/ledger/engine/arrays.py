"""Joining and grouping columns that are held as NumPy arrays."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from gpuledger.store.readings import Array, run_starts

NONE = -1  # the position of a row that does not exist
_TYPES = {
    "BIGINT": pa.int64(),
    "DOUBLE": pa.float64(),
    "VARCHAR": pa.string(),
    "INTEGER[]": pa.list_(pa.int32()),
}


class Groups:
    """Rows that agree in all of some integer keys. Groups are numbered in the order of the keys."""

    def __init__(self, *keys: Array) -> None:
        key = _as_one_key(keys)
        self.order = np.argsort(key, kind="stable")  # the rows, group by group
        self._starts = run_starts(key[self.order])
        self.first = self.order[self._starts]  # the first row of each group

    def __len__(self) -> int:
        return len(self._starts)

    @cached_property
    def number(self) -> Array:
        """Each row's group."""
        number = np.empty(len(self.order), np.int64)
        number[self.order] = np.arange(len(self)).repeat(np.diff(self._starts, append=len(number)))
        return number

    def sum(self, values: Array) -> Array:
        return totals(self.number, values, len(self))

    def reduce(self, combine: np.ufunc, values: Array) -> Array:
        return combine.reduceat(values[self.order], self._starts)


def _as_one_key(keys: Sequence[Array]) -> Array:
    """A key that sorts as they do together. It is quick to sort if the rows are nearly in order."""
    combined: Array = np.zeros(len(keys[0]), np.int64)
    size = 1
    for key in keys if len(combined) else ():
        least = int(key.min())
        if size * (width := int(key.max()) - least + 1) >= 2**63:
            combined, size = _ranks(combined), len(key)
            key, least, width = _ranks(key), 0, len(key)
        combined, size = combined * width + (key - np.int64(least)), size * width
    return combined


def _ranks(values: Array) -> Array:
    order, ranks = np.argsort(values, kind="stable"), np.zeros(len(values), np.int64)
    ranks[order[1:]] = np.cumsum(values[order[1:]] != values[order[:-1]])
    return ranks


def totals(position: Array, values: Array, count: int) -> Array:
    """For each of `count` positions, the sum of the values that have it."""
    return np.bincount(position, values, count).astype(float, copy=False)


def greatest(position: Array, values: Array, count: int) -> Array:
    """For each of `count` positions, the greatest of the values that have it, or NaN."""
    found = np.full(count, np.nan)
    np.fmax.at(found, position, values.astype(float))
    return found


def marked(positions: Array, count: int) -> Array:
    """For each of `count` positions, whether it is among those given."""
    return np.bincount(positions, minlength=count) > 0


def expand(first: Array, end: Array) -> tuple[Array, Array]:
    """A row for each integer of each range, the end left out: the range's position, and it."""
    counts = np.maximum(end - first, 0)
    which = np.arange(len(counts)).repeat(counts)
    return which, np.arange(len(which)) + (first - np.cumsum(counts) + counts).repeat(counts)


def at(values: Array, position: Array, missing: Any) -> Array:
    """The values at these positions, with `missing` for NONE."""
    return np.asarray(np.append(values, [missing])[position])


def distinct(*columns: Array) -> Array:
    """The values of all the columns, once each and in order."""
    values = np.sort(np.concatenate(columns))
    return np.asarray(values[run_starts(values)])


def joined_runs(start: Array, end: Array, *keys: Array) -> tuple[Array, Array]:
    """The first and last row of each run of spans that agree in the keys and leave no gap."""
    breaks = np.ones(len(start) + 1, bool)
    breaks[1:-1] = start[1:] != end[:-1]
    breaks[run_starts(*keys)] = True
    edges = np.flatnonzero(breaks)
    return edges[:-1], edges[1:] - 1


def texts(codes: Array, words: Sequence[str | None]) -> pa.Array:
    """The words at these positions. NONE, like a word that is None, gives null."""
    blank = np.array([*(word is None for word in words), True])[codes]
    known = pa.array([word or "" for word in words], pa.string())
    return pa.DictionaryArray.from_arrays(pa.array(codes.astype(np.int32), mask=blank), known)


def nullable(values: Array) -> pa.Array:
    """NaN becomes null."""
    return pa.array(values, from_pandas=True)


def schema_of(columns: str) -> pa.Schema:
    """The Arrow form of columns that are declared in SQL."""
    return pa.schema({name: _TYPES[kind] for name, kind in map(str.split, columns.split(","))})


def with_zeros(columns: Mapping[str, Any], names: Sequence[str]) -> pa.Table:
    """A table of the columns, in which those of `names` that are not given share one of zeros."""
    zeros = pa.array(np.zeros(len(next(iter(columns.values())))))
    others = {name: values for name, values in columns.items() if name not in names}
    return pa.table(others | {name: columns.get(name, zeros) for name in names})
