"""Charts as SVG that a page holds inline, drawn by Vega-Lite.

Colours are the stylesheet's variables, so charts follow dark mode. Ticks are labelled here,
because Vega knows only UTC and the zone of the machine.
"""

import json
from collections.abc import Sequence
from typing import Any

import vl_convert
from markupsafe import Markup

from gpuledger.render.document import Chart, Waterfall
from gpuledger.render.scales import Scale, scales

Spec = dict[str, Any]

_WIDE_PX, _NARROW_PX = 940, 340
_CONFIG = {
    "font": "Helvetica, Arial, Liberation Sans, sans-serif",
    "background": "transparent",
    "aria": False,  # the page describes each chart in words instead
    "view": {"stroke": None},
    "text": {"color": "var(--ink)", "fontSize": 12},
    "axis": {
        "labelColor": "var(--muted)",
        "labelFontSize": 12,
        "titleColor": "var(--muted)",
        "titleFontSize": 12,
        "titleFontWeight": "normal",
        "gridColor": "var(--rule)",
        "tickColor": "var(--muted)",
        "domain": False,
    },
}


def svg(chart: Chart | Waterfall, *, narrow: bool) -> Markup:
    """A page holds a wide and a narrow one, since text that is scaled down cannot be read."""
    spec = _lines(chart, narrow) if isinstance(chart, Chart) else _waterfall(chart, narrow)
    width_px = _NARROW_PX if narrow else _WIDE_PX
    spec |= {"config": _CONFIG, "width": width_px, "autosize": {"type": "fit-x"}}
    return Markup(vl_convert.vegalite_to_svg(spec, allowed_base_urls=[]))


def _lines(chart: Chart, narrow: bool) -> Spec:
    colours = chart.colours()
    across, up = scales(chart, 4 if narrow else 9, 7)
    # A time names the step that begins at its tick.
    labels = {"labelAlign": "left", "labelBound": 8} if chart.stacked else {}
    x = _axis("x", across, chart.x.title, grid=False, labelFlush=not chart.stacked, **labels)
    place = {"x": x, "y": _axis("y", up, chart.y.title, ticks=False, labelPadding=6)}
    if chart.stacked:
        layers = [*_blanks(chart, x, 1), _areas(chart, colours, place)]
        return {"layer": layers, "height": 190 if narrow else 260}
    bands, layers = [], []
    for line, colour in zip(chart.lines, colours, strict=True):
        pen: Spec = {"color": f"var(--{colour})", "clip": True}
        if line.band:
            edges = zip(line.x, *line.band, strict=True)
            rows = [{"x": at, "y": low, "y2": high} for at, low, high in edges]
            bands.append(_layer(rows, "area", place | {"y2": _field("y2")}, opacity=0.18, **pen))
        rows = [{"x": at, "y": value} for at, value in zip(line.x, line.y, strict=True)]
        dashes = [6, 4] if line.dashed else [1, 0]
        layers.append(_layer(rows, "line", place, strokeWidth=2, strokeDash=dashes, **pen))
    for mark in chart.marks:
        rows = [{"x": mark.x, "y": mark.y}]
        side = {"align": "right"} if across.place(mark.x) > 0.8 else {"align": "left", "dx": 4}
        layers.append(_layer(rows, "circle", place, color="var(--ink)", size=70, opacity=1))
        layers.append(_layer(rows, "text", place, text=mark.label, dy=-13, **side))
    return {"layer": [*bands, *layers, *_blanks(chart, x, 0.85)], "height": 210 if narrow else 290}


def _areas(chart: Chart, colours: Sequence[str], place: Spec) -> Spec:
    rows, lows = [], [0.0] * len(chart.lines[0].x)
    for line, colour in zip(chart.lines, colours, strict=True):
        highs = [low + value for low, value in zip(lows, line.y, strict=True)]
        corners = zip(line.x, lows, highs, strict=True)
        rows += [{"x": at, "y": high, "y2": low, "colour": colour} for at, low, high in corners]
        lows = highs
    encoding = place | {"y2": _field("y2"), "color": _coloured(colours)}
    return _layer(rows, "area", encoding, interpolate="step-after")


def _blanks(chart: Chart, x: Spec, opacity: float) -> list[Spec]:
    """Layers that shade the unrecorded spans from top to bottom, and name the widest."""
    if not chart.unrecorded:
        return []
    rows = [{"x": start, "x2": end} for start, end in chart.unrecorded]
    start, end = max(chart.unrecorded, key=lambda span: span[1] - span[0])
    name = {"text": "unrecorded", "color": "var(--muted)", "angle": 270, "align": "right", "y": 8}
    shade = {"color": "var(--unrecorded)", "opacity": opacity, "clip": True}
    return [
        _layer(rows, "rect", {"x": x, "x2": _field("x2")}, **shade),
        _layer([{"x": (start + end) / 2}], "text", {"x": x}, **name),
    ]


def _waterfall(chart: Waterfall, narrow: bool) -> Spec:
    """Upright; or on its side, where the names would not fit under the bars."""
    rows = [drop._asdict() | {"colour": drop.name} for drop in chart.drops]
    names = [drop.name for drop in chart.drops]
    labels = {"labelAngle": 0, "labelPadding": 8, "labelColor": "var(--ink)"}
    axis: Spec = {"title": None, "ticks": False}
    band = _field(
        "name", "nominal", scale={"domain": names, "paddingInner": 0.22}, axis=axis | labels
    )
    colour, share = {"color": _coloured(names)}, {"text": _field("share", "nominal")}
    if narrow:
        place = {
            "y": band,
            "x": _field("high", scale={"domain": [0, 1.25], "nice": False}, axis=None),
        }
        bars = _layer(rows, "bar", place | colour | {"x2": _field("low")}, cornerRadius=2)
        shares = _layer(rows, "text", place | share, align="left", dx=5)
        return {"layer": [bars, shares], "height": 28 * len(rows)}
    axis |= {"format": "%", "values": [0, 0.25, 0.5, 0.75, 1]}
    place = {"x": band, "y": _field("high", scale={"domain": [0, 1], "nice": False}, axis=axis)}
    amount = {"text": _field("amount", "nominal")}
    layers = [
        _layer(rows, "bar", place | colour | {"y2": _field("low")}, cornerRadius=3),
        _layer(rows, "text", place | amount, dy=-24, fontWeight="bold", fontSize=13),
        _layer(rows, "text", place | share, dy=-9, color="var(--muted)"),
    ]
    return {"layer": layers, "height": 290}


def _layer(rows: Sequence[Spec], mark: str, encoding: Spec, **look: Any) -> Spec:
    return {"data": {"values": rows}, "mark": {"type": mark, **look}, "encoding": encoding}


def _field(name: str, kind: str = "quantitative", **more: Any) -> Spec:
    return {"field": name, "type": kind, **more}


def _coloured(colours: Sequence[str]) -> Spec:
    scale = {"domain": list(colours), "range": [f"var(--{name})" for name in colours]}
    return _field("colour", "nominal", scale=scale, legend=None)


def _axis(name: str, scale: Scale, title: str, **look: Any) -> Spec:
    at, labels = json.dumps(list(scale.ticks)), json.dumps(list(scale.ticks.values()))
    kind = "log" if scale.log else "linear"
    return _field(
        name,
        scale={"type": kind, "domain": [scale.low, scale.high], "nice": False, "zero": False},
        axis={
            "title": title or None,
            "values": list(scale.ticks),
            "labelExpr": f"{labels}[indexof({at}, datum.value)]",
            **look,
        },
    )
