"""A document's rows as an Arrow table, whose types do not depend on which values are known."""

from collections.abc import Callable, Mapping, Sequence
from datetime import date, datetime
from decimal import Decimal
from typing import Any

import pyarrow as pa

Columns = dict[str, pa.DataType]

_TIME = pa.timestamp("ms", "UTC")
_READERS: dict[pa.DataType, Callable[[Any], object]] = {
    pa.float64(): float,  # Arrow refuses an int that a float does not hold exactly
    _TIME: datetime.fromisoformat,
    pa.date32(): date.fromisoformat,
}


def _of_type(kind: pa.DataType) -> Callable[..., Columns]:
    return lambda *names: dict.fromkeys(names, kind)


texts, floats, ints = _of_type(pa.string()), _of_type(pa.float64()), _of_type(pa.int64())
flags, times, dates = _of_type(pa.bool_()), _of_type(_TIME), _of_type(pa.date32())


def decimals(digits: int, *names: str) -> Columns:
    return dict.fromkeys(names, pa.decimal128(38, digits))


def table_of(rows: Sequence[Mapping[str, Any]], columns: Columns) -> pa.Table:
    """The columns of the CSV, with the types of `columns`. Any other column of numbers is a float.

    With no rows, the table has just `columns`. So list all of them where that can happen.
    """
    arrays = {}
    for name in dict.fromkeys(name for row in rows or [columns] for name in row):
        values = [row.get(name) for row in rows]
        kind = columns.get(name) or _undeclared(values)
        read = Decimal if pa.types.is_decimal(kind) else _READERS.get(kind)
        arrays[name] = pa.array([read(v) if read and v is not None else v for v in values], kind)
    return pa.table(arrays)


def _undeclared(values: Sequence[object]) -> pa.DataType:
    known = next((value for value in values if value is not None), None)
    return pa.scalar(known).type if isinstance(known, str | bool) else pa.float64()
