"""One look for every chart. Colours are the stylesheet's variables, so charts follow dark mode."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import altair as alt
import vl_convert
from markupsafe import Markup

_TEXT = {"labelColor": "var(--muted)", "labelFontSize": 12, "titleColor": "var(--muted)"}
_CONFIG = {
    "font": "Helvetica, Arial, Liberation Sans, sans-serif",
    "background": "transparent",
    "aria": False,  # the page describes each chart in words instead
    "view": {"stroke": None},
    "text": {"color": "var(--ink)", "fontSize": 12},
    "axis": {
        **_TEXT,
        "titleFontSize": 12,
        "titleFontWeight": "normal",
        "gridColor": "var(--rule)",
        "tickColor": "var(--muted)",
        "domain": False,
    },
}


@dataclass(frozen=True)
class Drawing:
    """A chart drawn twice, because scaling one down to a phone makes its text unreadable."""

    wide: Markup
    narrow: Markup


def drawing(build: Callable[[bool], Any]) -> Drawing:
    """`build(narrow)` returns an Altair chart."""
    return Drawing(_svg(build(False), 940), _svg(build(True), 340))


def colours(names: Sequence[str]) -> alt.Scale:
    return alt.Scale(domain=list(names), range=[f"var(--{name})" for name in names])


def blanks(spans: Sequence[tuple[float, float]], field: str, opacity: float) -> list[Any]:
    """Layers that shade unrecorded spans of the x axis from top to bottom, and name the widest."""
    rows = [{field: start, "until": end} for start, end in spans]
    shade = alt.Chart({"values": rows}).mark_rect(color="var(--unrecorded)", opacity=opacity)
    start, end = max(spans, key=lambda span: span[1] - span[0])
    name = alt.Chart({"values": [{field: (start + end) / 2}]}).mark_text(
        text="unrecorded", color="var(--muted)", angle=270, align="right", y=8
    )
    return [shade.encode(x=f"{field}:Q", x2="until:Q"), name.encode(x=f"{field}:Q")]


def _svg(chart: Any, width_px: int) -> Markup:
    spec = chart.to_dict(validate=False)
    spec |= {"config": _CONFIG, "width": width_px, "autosize": {"type": "fit-x"}}
    return Markup(vl_convert.vegalite_to_svg(spec, allowed_base_urls=[]))
