"""Lines, with bands for their ranges and marks on the points that matter."""

import json
from typing import Any

import altair as alt

from gpuledger.render.answer import Chart
from gpuledger.render.charts.scales import Scale, scales
from gpuledger.render.charts.theme import Drawing, blanks, drawing

_COLOURS = ("capacity", "idle", "effective", "unavailable", "unallocated", "unrated")


def colour(number: int) -> str:
    """The stylesheet's variable for a chart's nth line."""
    return _COLOURS[number % len(_COLOURS)]


def curves(chart: Chart) -> Drawing:
    return drawing(lambda narrow: _layers(chart, narrow))


def _layers(chart: Chart, narrow: bool) -> Any:
    across, up = scales(chart, 4 if narrow else 9, 7)
    x = alt.X("x:Q", **_axis(across, chart.x.title, grid=False, labelFlush=True))
    y = alt.Y("y:Q", **_axis(up, chart.y.title, ticks=False, labelPadding=6))
    bands, layers = [], []
    for number, line in enumerate(chart.lines):
        pen: dict[str, Any] = {"color": f"var(--{colour(number)})", "clip": True}
        if line.band:
            edges = zip(line.x, *line.band, strict=True)
            rows = [{"x": at, "y": low, "high": high} for at, low, high in edges]
            area = alt.Chart({"values": rows}).mark_area(opacity=0.18, **pen)
            bands.append(area.encode(x=x, y=y, y2="high:Q"))
        rows = [{"x": at, "y": value} for at, value in zip(line.x, line.y, strict=True)]
        pen |= {"strokeWidth": 2, "strokeDash": [6, 4] if line.dashed else [1, 0]}
        layers.append(alt.Chart({"values": rows}).mark_line(**pen).encode(x=x, y=y))
    for mark in chart.marks:
        point = alt.Chart({"values": [{"x": mark.x, "y": mark.y, "label": mark.label}]})
        right = across.place(mark.x) > 0.8
        text = point.mark_text(align="right" if right else "left", dx=0 if right else 4, dy=-13)
        layers.append(point.mark_circle(color="var(--ink)", size=70, opacity=1).encode(x=x, y=y))
        layers.append(text.encode(x=x, y=y, text="label:N"))
    layers += blanks(chart.unrecorded, "x", 0.85) if chart.unrecorded else []
    return alt.layer(*bands, *layers).properties(height=210 if narrow else 290)


def _axis(scale: Scale, title: str, **look: Any) -> dict[str, Any]:
    at, labels = json.dumps(list(scale.ticks)), json.dumps(list(scale.ticks.values()))
    return {
        "scale": alt.Scale(
            type="log" if scale.log else "linear",
            domain=[scale.low, scale.high],
            nice=False,
            zero=False,
        ),
        "axis": alt.Axis(
            title=title or None,
            values=list(scale.ticks),
            labelExpr=f"{labels}[indexof({at}, datum.value)]",
            **look,
        ),
    }
