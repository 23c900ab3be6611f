"""Python values as the texts that the commands' options take, so that one reader checks both."""

import glob
import io
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import fields
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any, Literal, SupportsFloat, TypeVar, get_args, get_origin

import numpy as np
import pyarrow as pa

from gpuledger.config.settings import PathLike
from gpuledger.errors import InputError
from gpuledger.parsing.times import Moment

Files = PathLike | Iterable[PathLike]
Names = str | Iterable[str]
Where = Mapping[str, str | int | Iterable[str | int]]
Period = str | tuple[Moment | None, Moment | None]
Count = SupportsFloat | str
Money = float | Decimal | str
MoneyRange = Money | tuple[Money, Money]
Share = float | str
Duration = timedelta | str
Layout = Mapping[str, int | str] | str

_Options = TypeVar("_Options")
_MOST = 2**32
# Only these take several values in one text. Elsewhere the list [64, 128] would be read as 64,128.
_WITH_COMMAS = ("layout", "trainer")
_RANGES = ("price", "cost", "compare", "covers")


def options_of(kind: type[_Options], keywords: Mapping[str, Any]) -> _Options:
    """A subject's dataclass of options, from the keywords of the same names."""
    types = {field.name: field.type for field in fields(kind)}  # type: ignore[arg-type]
    return kind(**{name: _as(wanted, keywords[name], name) for name, wanted in types.items()})


def _as(wanted: Any, value: Any, name: str) -> Any:
    kinds = get_args(wanted) or (wanted,)
    if value is None:
        if type(None) not in kinds:
            raise InputError(f"{name}=None is not a value", "Leave it out to get the default.")
        return None
    kind = kinds[0]
    if get_origin(kind) is Literal and text(value, name) not in get_args(kind):
        raise InputError(f"{name}={value!r} is unknown", f"Use {', '.join(get_args(kind))}.")
    if kind == list[Path]:
        return paths(value, name) or None
    if kind == list[str]:
        return texts(value, name) or None
    readers: dict[object, Callable[[object, str], object]] = {bool: switch, int: whole, Path: path}
    return readers.get(kind, text)(value, name)


def _plain(value: Any) -> Any:
    """A single value of NumPy, Arrow or PyTorch as Python's own."""
    if isinstance(value, pa.Scalar):
        return value.as_py()
    if isinstance(value, np.datetime64 | np.timedelta64):  # nanoseconds would become a number
        has_unit = np.datetime_data(value.dtype)[0] != "generic"
        plain = value.astype(f"{value.dtype.kind}8[us]").item() if has_unit else None
        return str(value) if plain is None else plain
    if isinstance(value, np.floating):
        return float(str(value))  # a float32's 2.1 stays 2.1
    return value.item() if getattr(value, "ndim", None) == 0 else value


def _is_several(value: object) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes | os.PathLike)


def text(value: object, name: str) -> str:
    """One value. A pair is a range, as `3..5`, and a layout is joined, as `tp=8,pp=4`."""
    value = _plain(value)
    if name == "model":
        if isinstance(value, Mapping) or hasattr(value, "to_dict") or hasattr(value, "config"):
            cure = 'Save its configuration, as with model.config.to_json_file("config.json").'
            raise InputError("`model` takes the name of a preset or the path of a file", cure)
        if isinstance(value, str | os.PathLike) and str(value).startswith("~"):
            value = path(value, name)
    if isinstance(value, str | os.PathLike):
        return str(os.fspath(value))
    if isinstance(value, timedelta):
        return f"{value.total_seconds():f}s"
    if isinstance(value, date):
        return value.isoformat()[: len("2026-03") if name == "month" else None]
    if _is_several(value):
        return _joined(value, name)
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e16:
        return str(int(value))
    return str(value)


def _joined(values: Any, name: str) -> str:
    if name in _WITH_COMMAS or (name == "gpu" and isinstance(values, Mapping)):
        return ",".join(texts(values, name))
    if name not in _RANGES:
        raise InputError(f"`{name}` takes one value", "For several, call the function in a loop.")
    if isinstance(values, Mapping) or len(ends := [*values]) != 2:
        raise InputError(f"a range in `{name}` needs two ends", "Write it as (first, last).")
    return "..".join("" if end is None else text(end, name) for end in ends)


def texts(values: Any, name: str) -> list[str]:
    """Of an option that may be repeated. A mapping gives `KEY=VALUE` for each item."""
    if isinstance(values, Mapping):
        return [f"{key}={text(value, name)}" for key, value in values.items()]
    return [text(value, name) for value in _each(values)]


def _each(values: Any) -> list[Any]:
    values = _plain(values)
    return [*map(_plain, values)] if _is_several(values) else [values]


def moment(value: object, name: str) -> Moment:
    """A number is read as if it were typed, so that 20260301 is a date and not a time in 1970."""
    value = _plain(value)
    return value if isinstance(value, date) else text(value, name)


def conditions(where: object, name: str) -> dict[str, list[str]]:
    if not isinstance(where, Mapping):
        raise InputError(f"`{name}` is not a mapping", 'Write it as where={"team": "nlp"}.')
    return {str(key): [_wanted(one, key) for one in _each(where[key])] for key in where}


def _wanted(value: object, key: object) -> str:
    if not isinstance(value, str) and str(value) in ("None", "nan", "<NA>", "NaT"):
        cure = "Leave it out. To see the rows that have no value, use `by`."
        raise InputError(f"`where` cannot choose a {key} of {value}", cure)
    if isinstance(value, datetime) and value.time() == time():  # as pandas keeps a day
        value = value.date()
    return text(value, "where")


def path(value: object, name: str) -> Path:
    """With `~` as the home folder, unless a file has that very name."""
    if not isinstance(value, str | os.PathLike):
        cure = "Give the name of a file or folder, as text or as a Path."
        raise InputError(f"`{name}` takes a path, not a value of type {type(value).__name__}", cure)
    # Path.expanduser raises for an unknown user; this leaves the name as it is.
    return Path(value if os.path.lexists(value) else os.path.expanduser(value))  # noqa: PTH111


def paths(files: object, name: str) -> list[Path]:
    """A pattern stands for the files that match it, as in a shell."""
    is_content = isinstance(files, io.IOBase | Mapping) or hasattr(files, "columns")
    found = []
    for one in (path(file, name) for file in ([files] if is_content else _each(files))):
        matches = [] if os.path.lexists(one) else sorted(glob.glob(str(one)))  # noqa: PTH207
        found += [*map(Path, matches)] or [one]
    return found


def switch(value: object, name: str) -> bool:
    value = _plain(value)
    if not (isinstance(value, int) and value in (0, 1)):  # close="no" must not close a period
        raise InputError(f"{name}={value!r} is not a switch", "Give True or False.")
    return bool(value)


def whole(value: object, name: str) -> int:
    digits = text(value, name)
    if not (digits.isdecimal() and 1 <= float(digits) <= _MOST):
        raise InputError(f"{name}={value!r} is not a count", "Give a whole number from 1 up.")
    return int(digits)
