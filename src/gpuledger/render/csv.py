"""Rows as CSV that is safe to open in a spreadsheet."""

import csv
from collections.abc import Mapping, Sequence
from typing import TextIO

from gpuledger.render.text import printable


def write(rows: Sequence[Mapping[str, object]], stream: TextIO, header: Sequence[str] = ()) -> None:
    """None is left blank. No rows give no output but `header`."""
    if not rows and not header:
        return
    columns = list(dict.fromkeys(column for row in (header, *rows) for column in row))
    writer = csv.writer(stream, lineterminator="\n")
    writer.writerow(map(inert, columns))
    writer.writerows([inert(row.get(column)) for column in columns] for row in rows)


def inert(value: object) -> object:
    """Text that a spreadsheet would take for a formula gets a leading quote."""
    if not isinstance(value, str):
        return value
    # Where the list separator is a semicolon, a spreadsheet starts a new cell after each one.
    return ";".join(
        f"'{part}" if part.lstrip().lstrip('"').startswith(("=", "+", "-", "@")) else part
        for part in printable(value).split(";")
    )
