"""A document as HTML: a self-contained page, or the content of one of the dashboard's."""

import re
from collections.abc import Iterable, Sequence
from functools import cache
from itertools import groupby

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from gpuledger.render import document as model
from gpuledger.render.caveats import Caveats
from gpuledger.render.document import Block, Chart, Document, Segment, Table, Trend
from gpuledger.render.text import printable

_LINE_COLOURS = ("capacity", "idle", "effective", "unavailable", "unallocated", "unrated")
# How many characters of a table fit across a phone, a tablet and a whole page.
_PHONE, _TABLET, _PAGE = 46, 76, 125
_CELL_GAP = 2


def page(document: Document) -> str:
    """It loads nothing, and has no script."""
    return fill("page.html", document=document, content=content(document))


def content(document: Document) -> Markup:
    """The blocks alone, for a frame that brings the stylesheet."""
    blocks = document.content(page=True)
    if not any(isinstance(block, model.Warnings) for block in model.walk(blocks)):
        head = model.Headline | model.Text | model.Facts | model.Figures
        after = next((n for n, one in enumerate(blocks) if not isinstance(one, head)), len(blocks))
        blocks.insert(after, model.Warnings())
    caveats = Caveats(document.warnings or (), document.labels)
    return Markup(fill("blocks.html", content=blocks, caveats=caveats))


def fill(template: str, **values: object) -> str:
    """Fill one of render/templates. Every value is escaped, and made printable."""
    return _environment().get_template(template).render(values)


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("gpuledger.render"),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_printable,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(
        Caveats=Caveats,
        shown=lambda blocks: model.shown(blocks, page=True),
        prose=_prose,
        routine_notes=_routine_notes,
        table_parts=_table_parts,
        table_layout=_table_layout,
        legend_of=_legend_of,
        line_colours=_line_colours,
        svg=_svg,
        trend_outlines=_trend_outlines,
    )
    environment.filters.update(percent="{:.2%}".format, kind=lambda block: type(block).__name__)
    return environment


def _printable(value: object) -> object:
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _prose(text: str) -> Markup:
    """A sentence that was written for the terminal, fitted to a page."""
    text = re.sub(r"matches --where; .* shows a key's values\.", "matches the filters.", text)
    return Markup(re.sub("`([^`]+)`", _code, str(escape(printable(text)))))


def _code(match: re.Match[str]) -> str:
    """A word with a hyphen is a box, so that no line breaks inside an option that fits."""
    return "<code>{}</code>".format(re.sub(r"\S*-\S*", r"<span>\g<0></span>", match[1]))


def _routine_notes(blocks: Sequence[Block], caveats: Caveats) -> str:
    """The one line that sums up the routine warnings of these blocks, but for their sheets'."""
    own = model.walk(block for block in blocks if not isinstance(block, model.Sheet))
    found = (block for block in own if isinstance(block, model.Warnings))
    notes = (caveats.notes if one.texts is None else Caveats(one.texts).notes for one in found)
    return " ".join(dict.fromkeys(filter(None, notes)))


def _table_parts(table: Table) -> list[Table]:
    return table.split(_PAGE, _CELL_GAP) if table.if_wide == "split" else [table]


def _table_layout(table: Table) -> str:
    """The class that keeps a table within a narrow screen.

    Text wraps, but a number never does. Where the columns would not fit, each row's first cell gets
    a line of its own (`folded`); where the rest still would not, each stands under its own label
    (`stacked`).
    """
    widths = []
    for column, title in enumerate(table.header):
        cells = [row.cells[column] for row in table.rows]
        longest = max(map(len, cells), default=0)
        if table.is_text(column) or longest > _PHONE // 2:
            longest = min(longest, 20 if table.tree else 14)
        widths.append(max(longest, *map(len, title.split()), 0) + _CELL_GAP)
    if sum(widths) <= _PHONE:
        return ""
    if sum(widths[1:]) <= _PHONE:
        return "folded"
    return "stacked" if sum(widths) <= _TABLET else "stacked broad"


def _legend_of(bars: Iterable[Sequence[Segment]]) -> dict[str, str]:
    """The colour of each name that is drawn."""
    return {name: colour or name for bar in bars for name, share, colour in bar if share}


def _line_colours(chart: Chart) -> list[str]:
    series = _LINE_COLOURS * len(chart.lines)
    return [line.colour or colour for line, colour in zip(chart.lines, series, strict=False)]


def _svg(chart: Chart, *, narrow: bool) -> Markup:
    from gpuledger.render import vega  # slow to load, and many pages have no chart

    return vega.svg(chart, _line_colours(chart), narrow=narrow)


def _trend_outlines(trend: Trend) -> list[list[str]]:
    """The corners of each unbroken stretch, from floor to floor, in a box of 100 by 100."""
    first, span = trend.edges[0], trend.edges[-1] - trend.edges[0]
    steps = zip(trend.edges, trend.edges[1:], trend.shares, strict=False)
    outlines = []
    for is_gap, stretch in groupby(steps, lambda step: step[2] is None):
        if not is_gap:
            top = [(edge, share or 0) for *edges, share in stretch for edge in edges]
            corners = [(top[0][0], 0), *top, (top[-1][0], 0)]
            outlines.append(
                [f"{100 * (x - first) / span:.1f},{100 - 100 * y:.0f}" for x, y in corners]
            )
    return outlines
