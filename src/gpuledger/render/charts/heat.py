"""Cells of a heat map: the height is the share that jobs held, and the colour is a ratio."""

from bisect import bisect_right
from dataclasses import dataclass
from datetime import datetime
from itertools import pairwise
from math import ceil
from zoneinfo import ZoneInfo

from gpuledger.ledger import lines, ratios
from gpuledger.ledger.results import Figures
from gpuledger.render import dates, numbers

# MFU has its own, since the best runs reach about a half.
STEPS = {"activity": (0.05, 0.3, 0.6, 0.85), "mfu": (0.05, 0.15, 0.25, 0.35)}
_COVERAGE = {"activity": "coverage", "mfu": "mfu_coverage"}
_LEAST_HEIGHT = 0.12  # of anything that is there at all


@dataclass(frozen=True)
class Cell:
    """The numbers are shares of the row's width or height."""

    left: float
    width: float
    present: float
    held: float
    down: float
    tone: str
    tip: str
    unrecorded: bool = False  # most of what no job held


def legend(show: str) -> list[tuple[str, str]]:
    edges = [0, *(round(100 * step) for step in STEPS[show]), 100]
    return [(f"tone{n}", f"{low}–{high}%") for n, (low, high) in enumerate(pairwise(edges))]


def step_names(edges: list[datetime], timezone: str) -> list[str]:
    local = [edge.astimezone(ZoneInfo(timezone)) for edge in edges]
    clock = "%H:%M:%S" if (edges[-1] - edges[0]).total_seconds() < 3600 else "%H:%M"
    return [
        f"{start:%a %d %b {clock}} to {end:{'' if start.date() == end.date() else '%d %b '}{clock}}"
        for start, end in pairwise(local)
    ]


def ticks(edges: list[datetime], timezone: str) -> list[tuple[float, str]]:
    starts = [edge.astimezone(ZoneInfo(timezone)) for edge in edges[:-1]]
    span_s = (edges[-1] - edges[0]).total_seconds()
    midnights = dates.midnights(edges[0], edges[-1], timezone)
    if len(midnights) >= 3 or span_s > 3 * 86_400:
        starts, pattern = midnights or starts, "%b %Y" if span_s > 366 * 86_400 else "%d %b"
    else:
        starts = [start for start in starts if not start.minute + start.second][1:] or starts
        pattern = "%a %H:%M" if span_s > 86_400 else "%H:%M" if span_s > 900 else "%H:%M:%S"
    places = [(start.timestamp() - edges[0].timestamp()) / span_s for start in starts]
    named = [(place, f"{start:{pattern}}") for place, start in zip(places, starts, strict=True)]
    return [tick for tick in named[:: ceil(len(named) / 8)] if tick[0] < 0.93]


def cells(row: list[Figures | None], edges: list[datetime], show: str) -> list[Cell]:
    times_s = [edge.timestamp() - edges[0].timestamp() for edge in edges]
    steps = [
        (figures, start_s, end_s - start_s)
        for figures, (start_s, end_s) in zip(row, pairwise(times_s), strict=True)
        if figures
    ]
    most = max((_whole(figures) / length_s for figures, _, length_s in steps), default=0)
    drawn = []
    for figures, start_s, length_s in steps:
        hours, full = figures.gpu_hours, most * length_s
        unknown = hours["allocated"] is None or not full
        present, held, down = (
            (1, 1, 0)
            if unknown
            else (
                max(part / full, _LEAST_HEIGHT) if part else 0
                for part in (_whole(figures), hours["allocated"], hours["unavailable"])
            )
        )
        left, width = start_s / times_s[-1], length_s / times_s[-1]
        unrecorded = (hours["unrecorded"] or 0) > (hours["unallocated"] or 0)
        tone = _tone(figures, show)
        drawn.append(Cell(left, width, present, held, down, tone, tip(figures), unrecorded))
    return drawn


def tip(figures: Figures) -> str:
    held = figures.gpu_hours["allocated"]
    parts = [f"GPU-hours held: {numbers.quantity(held)}"]
    parts += [
        f"{line}: {numbers.percent(share)}"
        for line in ("unallocated", "unavailable", "unrecorded")
        if (share := lines.share(figures, line))
    ]
    if held:
        names = {"activity": "activity", "mfu": "MFU", "coverage": "coverage"}
        parts += [f"{label}: {ratios.cell(figures, name)}" for name, label in names.items()]
    return "|".join(parts)


def _whole(figures: Figures) -> float:
    return figures.gpu_hours["capacity"] or figures.gpu_hours["allocated"] or 0.0


def _tone(figures: Figures, show: str) -> str:
    ratio = figures.ratios[show]
    if ratio is None or (figures.ratios[_COVERAGE[show]] or 0) < 0.5:
        return "dark"
    return f"tone{bisect_right(STEPS[show], ratio)}"
