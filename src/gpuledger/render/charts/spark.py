"""A figure over time, small enough to sit under its value."""

from collections.abc import Sequence

from gpuledger.ledger.results import Period


def spark(periods: Sequence[Period], shares: Sequence[float | None]) -> list[str]:
    """The points of each unbroken stretch, in a box of 100 by 100 whose top is a share of 1."""
    if len(periods) < 3:
        return []
    first_s = periods[0].start.timestamp()
    span_s = periods[-1].end.timestamp() - first_s
    stretches: list[list[tuple[float, float]]] = [[]]
    for period, share in zip(periods, shares, strict=True):
        if share is None:
            stretches.append([])
            continue
        for edge in (period.start, period.end):
            stretches[-1].append((100 * (edge.timestamp() - first_s) / span_s, 100 - 100 * share))
    return [
        " ".join(f"{x:.1f},{y:.0f}" for x, y in [(part[0][0], 100), *part, (part[-1][0], 100)])
        for part in stretches
        if part
    ]
