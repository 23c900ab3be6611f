"""The cells of a file of cases."""

import re
from collections.abc import Mapping
from functools import lru_cache

from gpuledger.errors import InputError
from gpuledger.parsing import quantities

_BLANKS = ("", "-", "—", "n/a", "#n/a", "na", "nan", "null")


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
