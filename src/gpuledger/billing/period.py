"""The time that a bill is for."""

from datetime import time
from zoneinfo import ZoneInfo

from gpuledger.billing.results import Period
from gpuledger.ledger.periods import months
from gpuledger.records.times import Window, from_ms


def period_of(window: Window, zone: ZoneInfo) -> Period:
    start, end = from_ms(window.start_ms), from_ms(window.end_ms)
    first, last = start.astimezone(zone), end.astimezone(zone)
    if window == months(first.year, first.month, 1, zone):
        return Period(f"{first:%Y-%m}", start, end)
    whole_days = first.time() == last.time() == time()
    edges = (edge.date().isoformat() if whole_days else edge.isoformat() for edge in (first, last))
    return Period("..".join(edges), start, end)
