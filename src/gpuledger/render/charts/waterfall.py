"""From the whole to effective time, one loss at a time."""

from typing import Any

import altair as alt

from gpuledger.ledger.lines import Line
from gpuledger.ledger.results import PARTS
from gpuledger.render.charts.theme import Drawing, colours, drawing


def waterfall(tree: list[Line]) -> Drawing | None:
    steps = [line for line in tree if line.name not in PARTS and line.width is not None]
    if not steps:
        return None
    return drawing(lambda narrow: _chart(steps, narrow))


def _chart(steps: list[Line], narrow: bool) -> Any:
    rows = [
        {
            "line": line.name,
            "low": line.left,
            "high": line.left + (line.width or 0),
            "share": line.share,
            "amount": f"{line.hours} h" if line.cost == "unknown" else line.cost,
        }
        for line in steps
    ]
    names = [line.name for line in steps]
    base = alt.Chart({"values": rows})
    colour = alt.Color("line:N", scale=colours(names), legend=None)
    axis = alt.Axis(title=None, ticks=False, labelAngle=0, labelPadding=8, labelColor="var(--ink)")
    band = alt.Scale(domain=names, paddingInner=0.22)
    if narrow:
        base = base.encode(y=alt.Y("line:N", scale=band, axis=axis))
        x = alt.X("high:Q", scale=alt.Scale(domain=[0, 1.25], nice=False), axis=None)
        bars = base.mark_bar(cornerRadius=2).encode(x=x, x2="low:Q", color=colour)
        shares = base.mark_text(align="left", dx=5).encode(x=x, text="share:N")
        return alt.layer(bars, shares).properties(height=28 * len(steps))
    base = base.encode(x=alt.X("line:N", scale=band, axis=axis))
    y = alt.Y(
        "high:Q",
        scale=alt.Scale(domain=[0, 1], nice=False),
        axis=alt.Axis(title=None, format="%", values=[0, 0.25, 0.5, 0.75, 1], ticks=False),
    )
    bars = base.mark_bar(cornerRadius=3).encode(y=y, y2="low:Q", color=colour)
    amounts = base.mark_text(dy=-24, fontWeight="bold", fontSize=13).encode(y=y, text="amount:N")
    shares = base.mark_text(dy=-9, color="var(--muted)").encode(y=y, text="share:N")
    return alt.layer(bars, amounts, shares).properties(height=290)
