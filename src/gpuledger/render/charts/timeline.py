"""The ledger over time, as the mean number of GPUs on each leaf."""

import json
import math
from itertools import groupby
from typing import Any
from zoneinfo import ZoneInfo

import altair as alt

from gpuledger.ledger.results import LEAVES, Period
from gpuledger.render import dates
from gpuledger.render.charts.theme import Drawing, blanks, colours, drawing

_STACK = LEAVES[::-1]


def timeline(periods: list[Period], timezone: str) -> Drawing | None:
    periods = [period for period in periods if period.end > period.start]
    leaves = [leaf for leaf in _STACK if any(p.figures.gpu_hours.get(leaf) for p in periods)]
    if not leaves:
        return None
    rows, holes = _corners(periods, leaves), _holes(periods)

    def draw(narrow: bool) -> Any:
        chart = _chart(rows, leaves, _ticks(periods, timezone, narrow), narrow)
        return alt.layer(*blanks(holes, "at", 1), chart) if holes else chart

    return drawing(draw)


def _holes(periods: list[Period]) -> list[tuple[float, float]]:
    """Unrecorded time that has no band of its own, as where no capacity is known."""
    runs = groupby(periods, lambda p: p.unrecorded and not p.figures.gpu_hours.get("unrecorded"))
    holes = (list(run) for is_hole, run in runs if is_hole)
    return [(run[0].start.timestamp(), run[-1].end.timestamp()) for run in holes]


def _corners(periods: list[Period], leaves: list[str]) -> list[dict[str, Any]]:
    """The outline of each band: flat across a period, and on the floor between periods."""
    spans: list[tuple[float, float, dict[str, float | None]]] = []
    for period in periods:
        start_s, end_s = period.start.timestamp(), period.end.timestamp()
        if spans and spans[-1][1] < start_s:
            spans.append((spans[-1][1], start_s, {}))
        spans.append((start_s, end_s, period.figures.gpu_hours))
    spans.append((spans[-1][1], math.inf, {}))
    rows = []
    for start_s, end_s, gpu_hours in spans:
        low = 0.0
        for leaf in leaves:
            high = low + (gpu_hours.get(leaf) or 0) * 3600 / (end_s - start_s)
            rows.append({"at": start_s, "leaf": leaf, "low": low, "high": high})
            low = high
    return rows


def _ticks(periods: list[Period], timezone: str, narrow: bool) -> dict[int, str]:
    """Labelled here, because Vega knows only UTC and the zone of the machine."""
    starts = [period.start.astimezone(ZoneInfo(timezone)) for period in periods]
    span_s = periods[-1].end.timestamp() - starts[0].timestamp()
    midnights = dates.midnights(periods[0].start, periods[-1].end, timezone)
    if len(midnights) >= 3:
        starts, pattern = midnights, "%b %Y" if span_s > 366 * 86_400 else "%a %d %b"
    else:
        starts = [start for start in starts if not start.minute + start.second][1:] or starts
        pattern = "%d %b %H:%M" if span_s > 86_400 else "%H:%M" if span_s > 900 else "%H:%M:%S"
    stride = math.ceil(len(starts) / (4 if narrow else 9))
    return {math.ceil(start.timestamp()): f"{start:{pattern}}" for start in starts[::stride]}


def _chart(
    rows: list[dict[str, Any]], leaves: list[str], ticks: dict[int, str], narrow: bool
) -> Any:
    labels = f"{json.dumps(list(ticks.values()))}[indexof({list(ticks)}, datum.value)]"
    return (
        alt.Chart({"values": rows})
        .mark_area(interpolate="step-after")
        .encode(
            x=alt.X(
                "at:Q",
                scale=alt.Scale(nice=False, zero=False),
                axis=alt.Axis(
                    title=None,
                    values=list(ticks),
                    labelExpr=labels,
                    grid=False,
                    labelAlign="left",
                    labelBound=8,
                    labelFlush=False,
                ),
            ),
            y=alt.Y(
                "high:Q",
                scale=alt.Scale(nice=False),
                axis=alt.Axis(title="GPUs", tickCount=5, ticks=False, labelPadding=6),
            ),
            y2="low:Q",
            color=alt.Color("leaf:N", scale=colours(leaves), legend=None),
        )
        .properties(height=190 if narrow else 260)
    )
