"""The rows of a small CSV file as people save it."""

import csv
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import IO
from zoneinfo import ZoneInfo

from gpuledger.errors import InputError
from gpuledger.parsing import quantities
from gpuledger.parsing.files import InputFile, ReadOptions, rereadable
from gpuledger.parsing.table_formats import PADDING

_TITLE_LINES = 30
_BLANKS = ("", "-", "—", "n/a", "#n/a", "na", "nan", "null")


def header_key(header: str) -> str:
    return re.sub(r"[\s-]+", "_", header.strip(PADDING).lower())


@lru_cache(4096)
def cell_count(text: str, column: str) -> int:
    if re.fullmatch(r"[1-9]\d{0,2}\.(?!000)\d{3}|\d\.000", text):
        raise InputError(f"{column} {text!r} has a thousands mark", "Write digits alone.")
    if (value := quantities.count(re.sub(r",0{1,2}$", "", text), column)) > 1e8:
        raise InputError(f"{column} {text!r} is too large", "Give at most 100M.")
    return value


def stated(cells: Mapping[str, str]) -> dict[str, str]:
    """Without the cells that are blank, or that say so."""
    return {key: text for key, text in cells.items() if text.lower() not in _BLANKS}


@contextmanager
def opened(path: Path) -> Iterator[IO[str]]:
    file = InputFile(path, ReadOptions(ZoneInfo("UTC")))
    try:
        with file.reading(), file.open_text() as text:
            yield text
    except csv.Error as error:
        raise file.error(f"it cannot be read: {error}", "Check that it is CSV.") from error


def csv_rows(
    path: Path, is_header: Callable[[list[str]], bool], cure: str
) -> Iterator[tuple[int, dict[str, str]]]:
    """Each row's line and cells. Titles, remarks, blank rows and repeated headers are left out."""
    with opened(path := rereadable(path)) as text:
        for start in range(1, _TITLE_LINES + 1):  # noqa: B007
            line = text.readline(20_000)
            splits = {mark: _keys(line, mark) for mark in ",;\t|"}
            if mark := next((mark for mark, keys in splits.items() if is_header(keys)), None):
                break
        else:
            raise InputError("no header names the columns needed", cure, file=path)
        keys = splits[mark]
        if twice := [key for key in keys if key and keys.count(key) > 1]:
            raise InputError(f"two columns are named {twice[0]!r}", "Keep one.", file=path)
        named = max(place for place, key in enumerate(keys) if key) + 1
        reader = csv.reader(text, delimiter=mark, skipinitialspace=True)
        for row in reader:
            cells = [cell.strip(PADDING + "\x1a") for cell in row]
            filled = [cell for cell in cells if cell]
            if not filled or (len(filled) == 1 and filled[0].startswith(("#", "```"))):
                continue
            if header_key(filled[0]) in keys and is_header([*map(header_key, cells)]):
                continue
            number = start + reader.line_num
            if any(cells[named:]):
                cause = f"{len(cells)} cells where the header has {named}"
                raise InputError(
                    cause, f"Quote a cell that holds {mark!r}.", file=path, line=number
                )
            yield number, dict(zip(keys, cells, strict=False))


def _keys(line: str, mark: str) -> list[str]:
    return [*map(header_key, next(csv.reader([line], delimiter=mark, skipinitialspace=True), []))]
