"""Epoch milliseconds, the one form that times take inside gpuledger, and spans of them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta, tzinfo

HOUR_MS = 3_600_000
DAY_MS = 24 * HOUR_MS
# Stand-ins for "since always" and "for ever" that are safe to subtract.
DAWN_MS, DUSK_MS = -(2**60), 2**60

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def to_ms(moment: datetime) -> int:
    """Epoch milliseconds of a time that has a zone."""
    return (moment - _EPOCH) // timedelta(milliseconds=1)


def from_ms(time_ms: int) -> datetime:
    """The time in UTC."""
    return _EPOCH + timedelta(milliseconds=time_ms)


def local_day(time_ms: int, zone: tzinfo) -> date:
    return from_ms(time_ms).astimezone(zone).date()


def iso_utc(moment: datetime) -> str:
    """Such as 2026-03-01T14:30:00Z, with milliseconds only if it has any."""
    precision = "milliseconds" if moment.microsecond else "seconds"
    return moment.astimezone(UTC).isoformat(timespec=precision).replace("+00:00", "Z")


@dataclass(frozen=True, order=True)
class Window:
    """From `start_ms` up to, but not including, `end_ms`."""

    start_ms: int
    end_ms: int


def overlap(one: Window, other: Window) -> Window | None:
    """The time that two spans share."""
    start_ms, end_ms = max(one.start_ms, other.start_ms), min(one.end_ms, other.end_ms)
    return Window(start_ms, end_ms) if start_ms < end_ms else None


def clipped(spans: Iterable[Window], window: Window) -> list[Window]:
    """What lies in the window of each span."""
    return [part for span in spans if (part := overlap(span, window))]


def joined(spans: Iterable[Window]) -> list[Window]:
    """In order, with those that touch or overlap made one."""
    whole: list[Window] = []
    for span in sorted(spans):
        if whole and span.start_ms <= whole[-1].end_ms:
            whole[-1] = Window(whole[-1].start_ms, max(whole[-1].end_ms, span.end_ms))
        else:
            whole.append(span)
    return whole


def without(window: Window, spans: Iterable[Window]) -> Iterator[Window]:
    """What the spans leave of the window."""
    start_ms = window.start_ms
    for span in [*joined(clipped(spans, window)), Window(window.end_ms, window.end_ms)]:
        if start_ms < span.start_ms:
            yield Window(start_ms, span.start_ms)
        start_ms = span.end_ms
