"""A query's rows as a table, JSON and flat rows."""

import json
import math
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import partial
from typing import Any

import pyarrow as pa

from gpuledger.query.answer import Answer
from gpuledger.records.times import iso_utc
from gpuledger.render import numbers
from gpuledger.render.document import (
    Document,
    Row,
    Table,
    more_note,
)

MOST_SHOWN = 1000


def document(answer: Answer) -> Document:
    rows = answer.rows
    return Document(
        "Query",
        lambda page: [_table(rows)],
        json=lambda: {"columns": rows.column_names, "rows": _plain(rows.to_pylist())},
        rows=partial(_flat_rows, rows),
        warnings=answer.warnings,
        columns=rows.column_names,
    )


def _flat_rows(rows: pa.Table) -> list[dict[str, Any]]:
    """Lists and structures are written as JSON."""
    return [
        {name: _in_one_cell(value) for name, value in row.items()}
        for row in _plain(rows.to_pylist())
    ]


def _table(rows: pa.Table) -> Table:
    shown = rows.slice(0, MOST_SHOWN)
    return Table(
        shown.column_names,
        [Row(cells) for cells in zip(*map(_cells, shown.columns), strict=True)],
        more_note(len(rows) - len(shown)) if len(rows) else ["No rows."],
        text_columns=[n for n, kind in enumerate(shown.schema.types) if not _is_number(kind)],
        if_wide="list",
    )


def _cells(column: pa.ChunkedArray) -> list[str]:
    values = column.to_pylist()
    if pa.types.is_floating(column.type):
        known = [abs(value) for value in values if value is not None and math.isfinite(value)]
        decimals = 0 if all(v == int(v) for v in known) else 2 if max(known) > 1 else 4
        return [
            numbers.fixed(value, decimals) if _plain(value) is not None else "null"
            for value in values
        ]
    return list(map(_text, values))


def _text(value: Any) -> str:
    if isinstance(value, datetime):
        return f"{value:%Y-%m-%d %H:%M:%S}"
    return "null" if value is None else str(_in_one_cell(_plain(value)))


def _is_number(kind: pa.DataType) -> bool:
    return any(
        test(kind) for test in (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal)
    )


def _in_one_cell(value: Any) -> Any:
    nested = isinstance(value, list | dict | bool)
    return json.dumps(value, ensure_ascii=False) if nested else value


def _plain(value: Any) -> Any:
    """As JSON has it: times in UTC, intervals in seconds, and null for what is not a number."""
    match value:
        case None | bool() | int() | str():
            return value
        case float():
            return value if math.isfinite(value) else None
        case Decimal():
            return int(value) if value == int(value) else float(value)
        case datetime() if value.tzinfo:
            return iso_utc(value)
        case date() | time():
            return value.isoformat()
        case pa.MonthDayNano():  # DuckDB, too, takes a month as 30 days
            whole = timedelta(days=30 * value.months + value.days)
            return whole.total_seconds() + value.nanoseconds / 1e9
        case dict():
            return {str(key): _plain(item) for key, item in value.items()}
        case list() | tuple():
            return [_plain(item) for item in value]
        case bytes():
            return value.hex()
    return str(value)
