"""One date and time, as it is typed or as a spreadsheet saves it. `local_times` reads columns."""

import re
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from functools import cache

from gpuledger.errors import InputError

Moment = str | int | float | date

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
# Day and month in an order that the cell alone may not tell.
EITHER_ORDER = r"^(?P<first>[0-9]{1,2})[/-](?P<second>[0-9]{1,2})[/-][0-9]{2,4}\b"

_EPOCH_SECONDS = r"(?!20[2-9][0-9]([0-9]{4})?$)[0-9]+(\.[0-9]*)?"  # but not 2026 or 20260301
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_YEAR, _MONTH, _DAY = "(?P<y>[0-9]{4}|[0-9]{2})", "(?P<m>[0-9]{1,2})", "(?P<d>[0-9]{1,2})"
_NAMED = r"(?P<m>[a-z]{3})[a-z]*\.?"
_TIME = (
    r"(?:(?:t|,? +)(?P<h>[0-9]{1,2}):(?P<min>[0-9]{2})(?::(?P<s>[0-9]{2}(?:[.,][0-9]+)?))?"
    r"\s?(?P<half>[ap]m)? ?(?P<zone>z|utc|gmt|[+-][0-9]{2}(?::?[0-9]{2})?)?(?: utc)?)?"
)
_CLEAR = (
    f"(?P<y>[0-9]{{4}})[-/.]{_MONTH}[-/.]{_DAY}",
    rf"{_DAY}\.{_MONTH}\.{_YEAR}",
    f"{_DAY}[ -]{_NAMED}[ -]{_YEAR}",
    f"{_NAMED} {_DAY},? {_YEAR}",
)


def moment_ms(moment: datetime, zone: tzinfo) -> int:
    """Epoch milliseconds. One with no offset is in `zone`, on the first pass of a repeated hour."""
    aware = moment if moment.tzinfo else moment.replace(tzinfo=zone)
    return (aware - _EPOCH) // timedelta(milliseconds=1)


def to_datetime(given: str | date) -> datetime:
    """From ISO 8601 or a date, which means its first moment. Raises ValueError."""
    if isinstance(given, str):
        return datetime.fromisoformat(given.strip())
    return given if isinstance(given, datetime) else datetime.combine(given, time())


def parse_moment(moment: Moment, zone: tzinfo) -> int:
    """Epoch milliseconds of what a user gives for --start: ISO 8601, a date or epoch seconds."""
    try:
        if isinstance(moment, str) and re.fullmatch(_EPOCH_SECONDS, moment.strip()):
            moment = float(moment)
        if isinstance(moment, str | date):
            moment = to_datetime(moment)
        else:
            moment = _EPOCH + timedelta(milliseconds=round(moment * 1000))
        if not 1969 <= moment.year < 2200:
            raise ValueError
        return moment_ms(moment, zone)
    except (ValueError, OverflowError):
        raise InputError(
            f"{str(moment)!r} is not a time from 1970 to 2199",
            "Write it as 2026-03-01, 2026-03-01T14:30, 2026-03-01T14:30Z or epoch seconds.",
        ) from None


def parse_date(value: str, day_first: bool | None = None) -> tuple[float, bool]:
    """Epoch milliseconds, or NaN; and whether it has no offset, and so was read as if in UTC.

    With `day_first` None, a date such as 01/02/2026 is NaN.
    """
    parts = re.match(EITHER_ORDER, value) if day_first is None else None
    if parts and int(parts["first"]) != int(parts["second"]):
        return float("nan"), False
    forms = _forms(bool(day_first))
    found = next(filter(None, (form.fullmatch(value.lower()) for form in forms)), None)
    try:
        moment = to_datetime(_as_iso(found) if found else value)
    except ValueError:
        return float("nan"), False
    return moment_ms(moment, UTC), moment.tzinfo is None


@cache
def _forms(day_first: bool) -> list[re.Pattern[str]]:
    order = f"{_DAY}[/-]{_MONTH}" if day_first else f"{_MONTH}[/-]{_DAY}"
    return [re.compile(form + _TIME) for form in (*_CLEAR, f"{order}[/-]{_YEAR}")]


def _as_iso(found: re.Match[str]) -> str:
    month = int(found["m"]) if found["m"].isdigit() else _MONTHS.index(found["m"]) + 1
    hour = int(found["h"] or 0)
    if found["half"]:
        hour = hour % 12 + (12 if found["half"] == "pm" else 0)
    zone = "Z" if (found["zone"] or "").isalpha() else found["zone"] or ""
    day = f"{('20' + found['y'])[-4:]}-{month:02}-{int(found['d']):02}"
    return f"{day}T{hour:02}:{found['min'] or '00'}:{found['s'] or '00'}{zone}"
