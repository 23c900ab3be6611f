"""Epoch milliseconds, the one form that times take inside gpuledger."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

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


def iso_utc(moment: datetime) -> str:
    """Such as 2026-03-01T14:30:00Z, with milliseconds only if it has any."""
    precision = "milliseconds" if moment.microsecond else "seconds"
    return moment.astimezone(UTC).isoformat(timespec=precision).replace("+00:00", "Z")


@dataclass(frozen=True, order=True)
class Window:
    """From `start_ms` up to, but not including, `end_ms`."""

    start_ms: int
    end_ms: int
