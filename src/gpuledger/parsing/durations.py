"""Lengths of time as people type them: 200ms, 1h30min, 6w, 3 years.

Every option and configuration value that takes one is read here. `option` names it in errors.
"""

import re

from gpuledger.errors import InputError
from gpuledger.parsing import quantities

HOUR_S = 3600
DAY_S = 24 * HOUR_S
YEAR_S = 365 * DAY_S
MONTH_S = YEAR_S // 12

_UNITS_S = quantities.spelled(
    {
        "ms|millisecond|milliseconds": 0.001,
        "s|sec|secs|second|seconds": 1,
        "min|mins|minute|minutes": 60,
        "h|hr|hrs|hour|hours": HOUR_S,
        "d|day|days": DAY_S,
        "w|wk|wks|week|weeks": 7 * DAY_S,
        "mo|month|months": MONTH_S,
        "y|yr|yrs|year|years": YEAR_S,
    }
)
_WITH_M = _UNITS_S | {"m": 60}
_PART = rf"[0-9]{{1,9}}(?:\.[0-9]{{1,9}})? ?({'|'.join(_WITH_M)})(?![a-z])"
# A length of time inside other text, with any number of parts.
DURATION = re.compile(rf"(?:{_PART} ?)+", re.IGNORECASE)
_EXAMPLES, _SHORT_EXAMPLES = "30min, 12h, 7d, 6w, 18mo or 3y", "200ms, 30s, 1m or 2h"


def duration_s(
    text: str,
    option: str,
    *,
    bare_unit: str | None = None,
    within: tuple[str, str] | None = None,
    short: bool = False,
) -> float:
    """The seconds in `text`, which may have several parts: `1d 12h`. A year has 365 days.

    A number alone is in `bare_unit`, and refused without one. `within` gives the least and the
    most, as they are typed. `m` is minutes beside hours or seconds, and for a `short` time, which
    nobody would give in months. Anywhere else it could be either, and is refused.
    """
    typed = " ".join(text.lower().split())
    parts = [*re.finditer(_PART, typed)] if DURATION.fullmatch(typed) else []
    sizes_s = {part[1]: _WITH_M[part[1]] for part in parts}
    if "m" in sizes_s and not (short or {1, HOUR_S} & {*sizes_s.values()}):
        cause = f"{quantities.named(text, option)} is not a clear length of time"
        raise InputError(cause, "m could be minutes or months: write it as 30min or 18mo.")
    units_s = _WITH_M if parts else _UNITS_S
    if bare_unit or typed == "0":
        units_s = units_s | {"": _UNITS_S[bare_unit or "s"]}
    examples = _SHORT_EXAMPLES if short else _EXAMPLES
    seconds = sum(
        quantities.with_unit(part, option, units_s, "a length of time", examples, typed=text)
        for part in [part[0] for part in parts] or [text]
    )
    if within and not duration_s(within[0], option) <= seconds <= duration_s(within[1], option):
        cause = f"{quantities.named(text, option)} is out of range"
        raise InputError(cause, f"Give from {within[0]} to {within[1]}.")
    return seconds


def rate_per_s(text: str, option: str) -> float:
    """Events a second, from `20/s`, `600 a minute` or `1.5M/mo`. The unit is never left out."""
    parts = re.fullmatch(r"(.+?)(?:/| per | an? )\s*([a-z]+)", text.strip().lower())
    if not parts or parts[2] not in _UNITS_S:
        cure = "Write it as 20/s, 600/min, 5k/day or 1M/mo."
        raise InputError(f"{option} {text!r} is not a rate", cure)
    if not 1e-9 <= (value := quantities.amount(parts[1], option) / _UNITS_S[parts[2]]) <= 1e6:
        raise InputError(f"{option} {text!r} is out of range", "Give from 1/y to 1M/s.")
    return value
