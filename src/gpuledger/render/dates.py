"""Times as people read them."""

from datetime import datetime, time
from zoneinfo import ZoneInfo

from gpuledger.render.numbers import DASH, UNKNOWN


def moment(when: datetime | None, timezone: str) -> str:
    if when is None:
        return DASH
    return f"{when.astimezone(ZoneInfo(timezone)):%Y-%m-%d %H:%M:%S}"


def period(start: datetime, end: datetime, timezone: str) -> str:
    first, last = (when.astimezone(ZoneInfo(timezone)) for when in (start, end))
    seconds = last.timestamp() - first.timestamp()
    clock = " %H:%M:%S" if seconds < 3600 else " %H:%M"
    if first.time() == last.time() == time():
        clock = ""
    until = f"{last:{clock}}".strip() if first.date() == last.date() else ""
    until = until or f"{last:%Y-%m-%d{clock}}"
    return f"{first:%Y-%m-%d{clock}} to {until} {timezone} ({duration(seconds)})"


def duration(seconds: float | None) -> str:
    """The two largest units: `3 d 4 h`, `12 min 5 s`."""
    if seconds is None:
        return UNKNOWN
    minutes, second = divmod(round(seconds), 60)
    hours, minute = divmod(minutes, 60)
    days, hour = divmod(hours, 24)
    parts = [(days, "day" if days == 1 else "days"), (hour, "h"), (minute, "min"), (second, "s")]
    while parts and not parts[0][0]:
        parts.pop(0)
    return " ".join(f"{count:,} {unit}" for count, unit in parts[:2] if count) or "0 s"
