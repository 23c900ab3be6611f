"""Metered use other than GPUs."""

from collections import Counter
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpuledger.parsing.arrays import is_null, spread
from gpuledger.parsing.cells import numbers, parse_numbers, text, times, to_arrow_ms, whole_ids
from gpuledger.parsing.files import BadRows, InputFile
from gpuledger.parsing.table import Rows, Shape, Table, containers
from gpuledger.parsing.table_formats import PADDING
from gpuledger.records.batch import Batch, Record, conformed
from gpuledger.sources.formats import Format

MAX_QUANTITY = 1e15
# The currencies that are written with each sign.
_SIGNS = {
    "$": "USD CAD AUD NZD SGD HKD TWD MXN BRL ARS CLP COP UYU",
    "€": "EUR",
    "£": "GBP EGP",
    "¥": "JPY CNY",
    "₹": "INR",
    "₩": "KRW",
}
_NAMES = ("unit", "team", "project", "user", "job_id", "cluster")
_SHAPE = Shape(
    "usage",
    ("time", "item", "quantity"),
    (*_NAMES, "amount"),
    {"time": "date day start", "item": "meter service", "quantity": "qty", "amount": "cost"},
)


def _open(file: InputFile) -> Table | None:
    for container in containers(file):
        if {"item", "quantity"} <= _SHAPE.resolve(container.headers, file.options.columns).keys():
            return Table(file, container, _SHAPE, BadRows(file))
    return None


def _read(file: InputFile) -> Iterator[Record]:
    table = _open(file)
    if table is None or "time" not in table.resolve(table.container.headers):
        cause = "this looks like a table of usage, but it has no column `time`"
        line = table.container.header_line if table else None
        raise file.error(cause, "It needs time, item and quantity.", line)
    seen: Counter[tuple[object, ...]] = Counter()
    for rows in table.rows():
        kept, repeats = _parse(rows), []
        for row in zip(*(column.to_pylist() for column in kept.columns), strict=True):
            repeats.append(seen[row])
            seen[row] += 1
        kept = kept.append_column("repeat", pa.array(repeats, pa.int64()))
        yield Batch("usage", conformed("usage", kept))
    yield from table.finish()


def _parse(rows: Rows) -> pa.Table:
    time_ms = times(rows, "time").ms
    rows.reject(np.isnan(time_ms), "time", "is blank")
    columns = {name: text(rows, name) for name in ("item", *_NAMES)}
    columns["job_id"] = text(rows, "job_id", whole_ids)
    rows.reject(is_null(columns["item"]), "item", "is blank")
    for name, read in (("quantity", numbers), ("amount", _money)):
        values, unreadable = read(rows, name)
        rows.reject(unreadable, name, "is not a number")
        rows.reject((values < 0) | (values > MAX_QUANTITY), name, "is not between 0 and 1e15")
        columns[name] = pa.array(values, from_pandas=True)
    rows.reject(is_null(columns["quantity"]), "quantity", "is blank")
    return rows.keep_good(columns | {"time_ms": to_arrow_ms(time_ms)})


def _money(rows: Rows, column: str) -> tuple[np.ndarray, np.ndarray]:
    """As `numbers`; a spreadsheet may have put a currency's sign before or after each."""
    cells = text(rows, column).dictionary.to_pylist()
    signs = sorted({sign for cell in cells for sign in _SIGNS if sign in cell})
    if not signs:
        return numbers(rows, column)
    if len(signs) > 1:
        cause = f"its amounts are in several currencies: {', '.join(signs)}"
        raise rows.table.file.error(cause, "Convert them to the configuration's `currency`.")
    if (currency := rows.table.file.options.currency) not in _SIGNS[signs[0]].split():
        cause = f"its amounts are in {signs[0]}, and bills are in {currency}"
        raise rows.table.file.error(cause, "Convert them, or set `currency` in the configuration.")
    bare = text(rows, column, lambda values: pc.utf8_trim(values, signs[0] + PADDING))
    values = parse_numbers(rows, column, bare)
    return spread(values, bare, np.nan), spread(np.isnan(values), bare, False)


FORMATS = (Format("usage table", lambda file: _open(file) is not None, _read),)
