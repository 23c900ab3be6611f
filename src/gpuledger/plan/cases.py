"""Reading a `--cases` file, which has a run to predict on each row."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Generic, TypeVar

from gpuledger.errors import InputError
from gpuledger.parsing import quantities
from gpuledger.parsing.cells import read_rows

_BLANKS = ("", "-", "—", "n/a", "#n/a", "na", "nan", "null")


Run = TypeVar("Run")


@dataclass(frozen=True)
class Case(Generic[Run]):
    id: str
    line: int
    run: Run | None
    error: str | None = None  # where there is no run: the rule that the row breaks, and the cure


def read_table(
    path: Path, needed: Sequence[str], cure: str, most: int, run: Callable[[dict[str, str]], Run]
) -> list[Case[Run]]:
    """A case for each of at most `most` rows. One that `run` refuses keeps its place."""
    rows = list(islice(read_rows(path, needed, cure), most + 1))
    if len(rows) > most:
        raise InputError(f"there are over {most:,} cases", "Split the file.", file=path)
    if not rows:
        raise InputError("the table has no rows", "Add a row for each run.", file=path)
    cases: list[Case[Run]] = []
    for number, (line, cells) in enumerate(rows, start=1):
        name = cells.get("id") or str(number)
        stated = {key: text for key, text in cells.items() if text.lower() not in _BLANKS}
        try:
            cases.append(Case(name, line, run(stated)))
        except InputError as error:
            cases.append(Case(name, line, None, f"{error.cause}. {error.cure}"))
    if not any(case.run for case in cases):
        cure = "No row of this table can be predicted."
        raise InputError(str(cases[0].error), cure, file=path, line=cases[0].line)
    return cases


@lru_cache(4096)
def cell_count(text: str, column: str) -> int:
    """A whole number as a spreadsheet saves it. `1.024` could be two things, and is refused."""
    text = unicodedata.normalize("NFKC", text)  # full-width digits
    if re.fullmatch(r"[1-9]\d{0,2}\.(?!000)\d{3}|\d\.000", text):
        raise InputError(f"{column} {text!r} has a thousands mark", "Write digits alone.")
    if (value := quantities.count(re.sub(r",0{1,2}$", "", text), column)) > 1e8:
        raise InputError(f"{column} {text!r} is too large", "Give at most 100M.")
    return value
