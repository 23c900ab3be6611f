"""Python values as the texts that the commands' options take, so that one reader checks both."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import fields
from datetime import date, timedelta
from decimal import Decimal
from numbers import Integral
from pathlib import Path
from typing import Any, Literal, TypeVar, get_args, get_origin

from gpuledger.config.settings import PathLike
from gpuledger.errors import InputError
from gpuledger.parsing.times import Moment

Files = PathLike | Iterable[PathLike]
Names = str | Iterable[str]
Where = Mapping[str, str | int | Iterable[str | int]]
Period = str | tuple[Moment | None, Moment | None]
Count = float | str
Money = float | Decimal | str
MoneyRange = Money | tuple[Money, Money]
Share = float | str
Duration = timedelta | str
Layout = Mapping[str, int | str] | str

_Options = TypeVar("_Options")
_MOST = 2**32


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
    if get_origin(kind) is Literal and value not in get_args(kind):
        raise InputError(f"{name}={value!r} is unknown", f"Use {', '.join(get_args(kind))}.")
    if kind is bool and value not in (True, False):  # close="no" must not close a period
        raise InputError(f"{name}={value!r} is not a switch", "Give True or False.")
    if kind is int:
        return whole(value, name)
    if kind == list[Path]:
        return paths(value) or None
    if kind == list[str]:
        return texts(value) or None
    return kind(value) if kind in (bool, Path) else text(value)


def text(value: object) -> str:
    """A pair is a range, as `3..5`; a mapping or a list is joined with commas, as `tp=8,pp=4`."""
    if isinstance(value, str | os.PathLike):
        return str(os.fspath(value))
    if isinstance(value, timedelta):
        return f"{value.total_seconds():f}s"
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, tuple) and len(value) == 2:
        return "..".join("" if end is None else text(end) for end in value)
    if isinstance(value, Iterable):
        return ",".join(texts(value))
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e16:
        return str(int(value))
    return str(value)


def optional_text(value: object) -> str | None:
    return None if value is None else text(value)


def texts(values: object) -> list[str]:
    """Of an option that may be repeated. A mapping gives `KEY=VALUE` for each item."""
    if isinstance(values, Mapping):
        return [f"{key}={text(value)}" for key, value in values.items()]
    if isinstance(values, str) or not isinstance(values, Iterable):
        return [text(values)]
    return [text(value) for value in values]


def paths(files: Files) -> list[Path]:
    return [Path(files)] if isinstance(files, str | os.PathLike) else [*map(Path, files)]


def whole(value: object, name: str) -> int | None:
    if value is None:
        return None
    if not (isinstance(value, Integral) and 1 <= int(value) <= _MOST):
        raise InputError(f"{name}={value!r} is not a count", "Give a whole number from 1 up.")
    return int(value)
