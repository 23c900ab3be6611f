"""Cells as text. Work is done once for each distinct value."""

import unicodedata
from collections.abc import Callable, Iterable
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpuledger.records.hostlist import MAX_NAMES, TooManyNames, expand_hosts
from gpuledger.sources.tables.container import PADDING
from gpuledger.sources.tables.table import Rows

_NO_TEXT = pa.array(["", "N/A", "n/a", "#N/A", "NULL", "null", "(null)", "\\N", "-", "NaN"])


def flags(mask: pa.Array) -> np.ndarray:
    filled: np.ndarray = mask.fill_null(False).to_numpy(zero_copy_only=False)
    return filled


def is_null(cells: pa.Array) -> np.ndarray:
    return flags(cells.is_null()) if cells.null_count else np.zeros(len(cells), dtype=bool)


def text(rows: Rows, column: str, tidy: Callable[[pa.Array], pa.Array] | None = None) -> pa.Array:
    """Dictionary encoded and trimmed; a blank is null."""
    cells = rows[column]
    if cells.null_count == len(cells):
        return pa.nulls(len(cells), pa.dictionary(pa.int32(), pa.string()))
    try:
        encoded = pc.dictionary_encode(_flattened(cells))
        values = encoded.dictionary.cast(pa.string())
    except pa.ArrowException:
        cause = f"the column {rows.headers[column]!r} holds {cells.type}, which cannot be read"
        raise rows.table.file.error(cause, "Export it as text or numbers.") from None
    values = pc.utf8_trim(values, PADDING)
    if not pc.all(pc.string_is_ascii(values)).as_py():  # macOS stores é as two characters
        spaced = pc.replace_substring(values, "\xa0", " ")  # pasted from a web page
        composed = (v and unicodedata.normalize("NFC", v) for v in spaced.to_pylist())
        values = pa.array(composed, pa.string())
    values = tidy(values) if tidy else values
    indices = encoded.indices.cast(pa.int32())
    blank = pc.or_(pc.is_in(values, _NO_TEXT), values.is_null())
    if pc.any(blank).as_py():
        indices = pc.if_else(blank.take(indices), None, indices)
    return pa.DictionaryArray.from_arrays(indices, values.fill_null(""), safe=False)


def _flattened(cells: pa.Array) -> pa.Array:
    if pa.types.is_floating(cells.type):  # as text, a long id would be 1.2345678901e+10
        with suppress(pa.ArrowInvalid):
            return pc.if_else(pc.is_nan(cells), None, cells).cast(pa.int64())
    if pa.types.is_struct(cells.type) or pa.types.is_map(cells.type):
        pairs = (dict(cell or {}).items() for cell in cells.to_pylist())
        return pa.array([",".join(f"{k}={v}" for k, v in p if v is not None) for p in pairs])
    if pa.types.is_list(cells.type) or pa.types.is_large_list(cells.type):
        return pc.binary_join(cells.cast(pa.list_(pa.string())), ",")
    return cells


def whole_ids(ids: pa.Array) -> pa.Array:
    """A column of whole numbers with gaps comes out of pandas as 7.0."""
    return pc.replace_substring_regex(ids, r"^([0-9]+)[.,]0+$", r"\1")


def required_text(
    rows: Rows, column: str, tidy: Callable[[pa.Array], pa.Array] | None = None
) -> pa.Array:
    cells = text(rows, column, tidy)
    rows.reject(is_null(cells), column, "is blank")
    return cells




