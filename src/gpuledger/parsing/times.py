"""Dates that Arrow does not read: other ISO 8601 forms, and those of spreadsheets."""

import re
from datetime import UTC, datetime

from gpuledger.records.times import to_ms

# Day and month in an order that the cell alone may not tell.
EITHER_ORDER = r"^(?P<first>[0-9]{1,2})[/-](?P<second>[0-9]{1,2})[/-][0-9]{2,4}\b"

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
_FORMS = {
    day_first: [re.compile(date + _TIME) for date in (*_CLEAR, f"{order}[/-]{_YEAR}")]
    for day_first, order in ((True, f"{_DAY}[/-]{_MONTH}"), (False, f"{_MONTH}[/-]{_DAY}"))
}


def parse_date(value: str, day_first: bool) -> tuple[float, bool]:
    """Epoch milliseconds (NaN if it is no date), and whether they are only wall-clock time."""
    found = next(filter(None, (form.fullmatch(value.lower()) for form in _FORMS[day_first])), None)
    try:
        moment = datetime.fromisoformat(_as_iso(found) if found else value)
    except ValueError:
        return float("nan"), False
    return to_ms(moment if moment.tzinfo else moment.replace(tzinfo=UTC)), moment.tzinfo is None


def _as_iso(found: re.Match[str]) -> str:
    month = int(found["m"]) if found["m"].isdigit() else _MONTHS.index(found["m"]) + 1
    hour = int(found["h"] or 0)
    if found["half"]:
        hour = hour % 12 + (12 if found["half"] == "pm" else 0)
    zone = "Z" if (found["zone"] or "").isalpha() else found["zone"] or ""
    date = f"{('20' + found['y'])[-4:]}-{month:02}-{int(found['d']):02}"
    return f"{date}T{hour:02}:{found['min'] or '00'}:{found['s'] or '00'}{zone}"
