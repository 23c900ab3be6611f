"""A query's rows as a table, JSON and flat rows."""

import json
import math
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any

import pyarrow as pa
from rich.console import Console

from gpuledger.records.times import iso_utc
from gpuledger.render import numbers
from gpuledger.render.screen import GAP, Screen

MOST_SHOWN = 1000


def as_json(rows: pa.Table) -> dict[str, Any]:
    return {"columns": rows.column_names, "rows": _plain(rows.to_pylist())}


def as_rows(rows: pa.Table) -> list[dict[str, Any]]:
    """Lists and structures are written as JSON."""
    return [
        {name: _in_one_cell(value) for name, value in row.items()}
        for row in _plain(rows.to_pylist())
    ]


def draw(rows: pa.Table, console: Console) -> None:
    """Columns side by side; where they do not fit, each row as a list of its own."""
    screen, shown = Screen(console), rows.slice(0, MOST_SHOWN)
    names = [screen.text(name, "dim") for name in shown.column_names]
    columns = [[screen.text(cell) for cell in _cells(column)] for column in shown.columns]
    widths = [max(c.cell_len for c in (n, *cells)) for n, cells in zip(names, columns, strict=True)]
    if sum(widths) + GAP * (len(widths) - 1) <= console.width or len(widths) < 4:
        sides = ["right" if _is_number(kind) else "left" for kind in shown.schema.types]
        for row in (names, *zip(*columns, strict=True)):
            for cell, width, side in zip(row, widths, sides, strict=True):
                (cell.pad_left if side == "right" else cell.pad_right)(width - cell.cell_len)
            screen.line(screen.text(" " * GAP).join(row))
    else:
        widest = max(name.cell_len for name in names)
        for name in names:
            name.pad_right(widest + GAP - name.cell_len)
        for number, row in enumerate(zip(*columns, strict=True)):
            if number:
                screen.line()
            for name, cell in zip(names, row, strict=True):
                screen.line(name, cell)
    if len(rows) > len(shown):
        screen.say(f"… and {len(rows) - len(shown):,} more; --format csv lists them all.", "dim")
    elif not len(rows):
        screen.say("No rows.", "dim")


def _cells(column: pa.ChunkedArray) -> list[str]:
    values = column.to_pylist()
    if pa.types.is_floating(column.type):
        known = [abs(value) for value in values if value is not None and math.isfinite(value)]
        decimals = 0 if all(v == int(v) for v in known) else 2 if max(known) > 1 else 4
        return [
            numbers.fixed(value, decimals) if _plain(value) is not None else "null"
            for value in values
        ]
    return [
        "null"
        if value is None
        else f"{value:%Y-%m-%d %H:%M:%S}"
        if isinstance(value, datetime)
        else str(_in_one_cell(_plain(value)))
        for value in values
    ]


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
