"""The keys of a section of the configuration, with their types and defaults put into words."""

import ast
import inspect
import json
import textwrap
from dataclasses import MISSING, Field, dataclass, fields
from datetime import date, datetime
from decimal import Decimal
from functools import cache
from itertools import pairwise
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

from gpuledger.config import section as units
from gpuledger.config.secrets import Secret, WholePath
from gpuledger.config.section import ONE_OR_MANY, Limits, Section
from gpuledger.parsing.durations import DAY_S, HOUR_S

_PLAIN = {
    str: "a string",
    bool: "`true` or `false`",
    int: "a whole number",
    float: "a number",
    Decimal: "a number",
    Path: "a path",
    date: "a date",
    datetime: "a date or time",
    Secret: "a secret",
}
_MARKED = {
    units.SECONDS: "seconds",
    units.LONG_SECONDS: "seconds",
    units.MINUTES: "minutes",
    units.DAYS: "days",
    units.YEARS: "years",
    units.SHARE: "a share",
    units.AMOUNT: "an amount",
    get_args(WholePath)[1]: "an absolute path",
}
_PLURALS = {"a string": "strings", "a number": "numbers", "a whole number": "whole numbers"}
_LIMITS = {"gt": "above", "ge": "at least", "lt": "below", "le": "at most"}


@dataclass(frozen=True)
class Key:
    name: str
    form: str  # its type, its limits and its default; empty for a plain section
    meaning: str
    section: type[Section] | None  # that it, or each of its entries, is


def keys_of(section: type[Section]) -> list[Key]:
    """Its own keys, and then the inherited ones. Raises ValueError if one has no docstring."""
    hints, keys = get_type_hints(section, include_extras=True), []
    meanings = {name: text for cls in section.__mro__[-2::-1] for name, text in _docstrings(cls)}
    for one in sorted(fields(section), key=lambda one: one.name not in section.__annotations__):
        if one.name not in meanings:
            raise ValueError(f"{section.__name__}.{one.name} needs a docstring on the next line")
        form = "; ".join(filter(None, (_type(hints[one.name]), _default(one, hints[one.name]))))
        name = one.metadata.get("alias", one.name)
        keys.append(Key(name, form, meanings[one.name], _section_in(hints[one.name])))
    return keys


@cache
def _docstrings(cls: type) -> list[tuple[str, str]]:
    """The texts that stand under the class's own attributes. Python does not keep them."""
    body = ast.parse(textwrap.dedent(inspect.getsource(cls))).body[0].body
    return [
        (key.target.id, " ".join(after.value.value.split()))
        for key, after in pairwise(body)
        if isinstance(key, ast.AnnAssign) and isinstance(after, ast.Expr)
    ]


def _section_in(hint: Any) -> type[Section] | None:
    if isinstance(hint, type) and issubclass(hint, Section):
        return None if hint is Secret else hint
    return next(filter(None, map(_section_in, get_args(hint))), None)


def _unwrapped(hint: Any) -> tuple[Any, list[Any]]:
    """The type without `| None`, and what `Annotated` adds to it."""
    if get_origin(hint) in (Union, UnionType):
        (only,) = (part for part in get_args(hint) if part is not NoneType)
        return _unwrapped(only)
    if get_origin(hint) is Annotated:
        bare, marks = _unwrapped(hint.__origin__)
        return bare, [*marks, *hint.__metadata__]
    return hint, []


def _type(hint: Any) -> str:
    bare, marks = _unwrapped(hint)
    parts = get_args(bare)
    if get_origin(bare) is Literal:
        *others, last = (f"`{choice}`" for choice in parts)
        return f"{', '.join(others)} or {last}"
    if get_origin(bare) is list:
        each = _type(parts[0])
        if ONE_OR_MANY in marks:
            return f"{each}, or a list of them" if each else "one entry, or a list of entries"
        kind, comma, limits = each.partition(", ")
        return f"a list of {_PLURALS[kind] if each else 'entries'}{comma}{limits}"
    if get_origin(bare) is dict:
        names = _type(parts[0]) if get_origin(parts[0]) is Literal else "a name"
        return f"a mapping from {names} to {_type(parts[1])}"
    if _section_in(bare):
        return ""
    kind = next((_MARKED[mark] for mark in marks if mark in _MARKED), _PLAIN[bare])
    return ", ".join(filter(None, (kind, _range(kind, marks))))


def _range(kind: str, marks: list[Any]) -> str:
    """The limits, less those that the page's opening gives for this kind of value."""
    limits = {k: v for mark in marks if isinstance(mark, Limits) for k, v in mark.limits.items()}
    if kind in _MARKED.values() and limits.get("ge") == 0:
        del limits["ge"]
    if limits.get("le", 0) >= 1e9 or (kind == "a share" and limits.get("le") == 1):
        del limits["le"]
    shown = {
        key: _with_unit(limits[key], kind) or f"{limits[key]:,.10g}"
        for key in _LIMITS
        if key in limits
    }
    if shown.keys() == {"ge", "le"}:
        return f"from {shown['ge']} to {shown['le']}"
    return " and ".join(f"{_LIMITS[key]} {number}" for key, number in shown.items())


def _default(one: Field[Any], hint: Any) -> str:
    value = one.default if one.default_factory is MISSING else one.default_factory()
    if value is MISSING:
        return "required"
    if value is None or value in ([], {}) or isinstance(value, Section):
        return ""
    return "default " + (
        _with_unit(value, _type(hint)) or f"`{json.dumps(value)}`".replace('"', "")
    )


def _with_unit(value: Any, kind: str) -> str | None:
    """Seconds as they may be typed: `2h`. None for under two minutes, or another kind of value."""
    for unit, length_s in (("d", DAY_S), ("h", HOUR_S), ("min", 60)):
        if kind.startswith("seconds") and value > 60 and value % length_s == 0:
            return f"`{value // length_s:g}{unit}`"
    return None
