"""Rows as CSV that is safe to open in a spreadsheet, and that people can read there."""

import csv
import math
from collections.abc import Mapping, Sequence
from typing import Any, TextIO

from gpuledger.render.text import printable

NO_JOB = "(no job)"
_DECIMALS, _FEWEST_DIGITS, _MOST_DIGITS = 6, 6, 14


class GroupRow(dict[str, Any]):
    """A row that begins with the key of its group, where None is time that no job held.

    To Python it is a plain dict. CSV names that time, since a blank cell there means unknown.
    """

    def __init__(self, key: Mapping[str, str | None], cells: Mapping[str, Any]) -> None:
        super().__init__({**key, **cells})
        self.key = key


def write(rows: Sequence[Mapping[str, object]], stream: TextIO, header: Sequence[str] = ()) -> None:
    """None is left blank. No rows give no output but `header`."""
    if not rows and not header:
        return
    columns = list(dict.fromkeys(column for row in (header, *rows) for column in row))
    writer = csv.writer(stream, lineterminator="\n")
    writer.writerow(map(inert, columns))
    writer.writerows([_cell(row.get(column)) for column in columns] for row in map(_named, rows))


def _named(row: Mapping[str, object]) -> Mapping[str, object]:
    if not isinstance(row, GroupRow):
        return row
    names = {None: NO_JOB, NO_JOB: f"'{NO_JOB}"}  # a team may have taken that very name
    return row | {column: names.get(value, value) for column, value in row.key.items()}


def _cell(value: object) -> object:
    return without_noise(value) if isinstance(value, float) else inert(value)


def without_noise(value: float) -> float:
    """To 6 decimals, but with 6 to 14 significant digits, and every exact whole one."""
    value = float(value) + 0.0  # not NumPy's, and not -0.0
    if not value or not math.isfinite(value):
        return value
    whole_digits = math.floor(math.log10(abs(value))) + 1
    decimals = min(max(_DECIMALS, _FEWEST_DIGITS - whole_digits), _MOST_DIGITS - whole_digits)
    return round(value, max(decimals, 0) if abs(value) <= 2**53 else decimals)


def inert(value: object) -> object:
    """Text that a spreadsheet would take for a formula gets a leading quote."""
    if not isinstance(value, str):
        return value
    # Where the list separator is a semicolon, a spreadsheet starts a new cell after each one.
    return ";".join(
        f"'{part}" if part.lstrip().lstrip('"').startswith(("=", "+", "-", "@")) else part
        for part in printable(value).split(";")
    )
