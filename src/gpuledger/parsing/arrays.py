"""Arrow columns as NumPy arrays, and work that is done once for each distinct value."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

Numbers = NDArray[np.float64]  # NaN is unknown
Mask = NDArray[np.bool_]


def to_mask(flags: pa.Array) -> Mask:
    """Null is False."""
    filled = flags.fill_null(False) if flags.null_count else flags
    return np.require(filled.to_numpy(zero_copy_only=False), np.bool_, "W")


def to_numbers(column: pa.Array) -> Numbers:
    """Null is NaN. The result may share the column's memory, and is then read-only."""
    return np.asarray(column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))


def matching(texts: pa.Array, pattern: str) -> Mask:
    """Which texts hold a match of an RE2 pattern."""
    if not len(texts):  # the pattern of a whole sacct row is slow to compile
        return np.zeros(0, dtype=np.bool_)
    return to_mask(pc.match_substring_regex(texts, pattern))


def is_among(column: pa.Array, texts: tuple[str, ...]) -> Mask:
    return to_mask(pc.is_in(column, pa.array(texts)))


def is_null(cells: pa.Array) -> np.ndarray:
    return to_mask(cells.is_null()) if cells.null_count else np.zeros(len(cells), dtype=bool)


def spread(distinct: np.ndarray, encoded: pa.Array, blank: float) -> np.ndarray:
    """One result for each row of a dictionary-encoded column, from one for each distinct value."""
    results: np.ndarray = np.append(distinct, [blank])[encoded.indices.fill_null(-1).to_numpy()]
    return results


def per_distinct(column: pa.Array, parse: Callable[[str], Any], kind: pa.DataType) -> pa.Array:
    """Parse each distinct text of a column once."""
    coded = pc.dictionary_encode(column)
    return pa.array(map(parse, coded.dictionary.to_pylist()), kind).take(coded.indices)


def repeated_text(text: str, count: int) -> pa.Array:
    """A dictionary-encoded column that holds one text."""
    return pa.DictionaryArray.from_arrays(np.zeros(count, np.int32), [text])


def with_column(table: pa.Table, name: str, column: pa.Array) -> pa.Table:
    """The table with this in place of its column of that name."""
    return table.set_column(table.schema.get_field_index(name), name, column)
