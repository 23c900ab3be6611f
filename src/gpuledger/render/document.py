"""The one model of what a command or a page shows.

A subject builds a Document out of the blocks here. Blocks hold finished text and plain numbers,
and the renderers lay them out: terminal.py, html.py and mail.py. A colour is the name of a
variable in templates/style.css, such as `idle`.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import cycle
from typing import Any, Literal, NamedTuple, Self, TypeVar, dataclass_transform

from gpuledger.render import caveats

Style = Literal["", "strong", "note", "good", "warning", "bad", "hint"]
_LINE_COLOURS = ("capacity", "idle", "effective", "unavailable", "unallocated", "unrated")
_Class = TypeVar("_Class", bound=type)


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def _record(cls: _Class) -> _Class:
    """A dataclass that only the type checker holds frozen.

    Every command loads these classes, and each generated method costs it time.
    """
    dataclass(eq=False, repr=False)(cls)
    return cls


class Span(str):
    """Text with a link, a style, or the marks of a figure's warnings. It goes wherever text does.

    `figure` is a value of `Document.labels`. Only pages show links.
    """

    link: str | None
    style: Style
    figure: str

    def __new__(
        cls, text: str, style: Style = "", *, link: str | None = None, figure: str = ""
    ) -> Self:
        span = super().__new__(cls, text)
        span.link, span.style, span.figure = link, style, figure
        return span


@_record
class Block:
    page_only: bool = field(default=False, kw_only=True)


# Plain text is a paragraph. None and empty text are left out.
Blocks = Iterable[Block | str | None]


# Words


@_record
class Headline(Block):
    """The answer in one sentence, and the sentences that lead on from it."""

    text: str
    lead: Sequence[str] = ()


@_record
class Text(Block):
    """A paragraph, which may be made of several spans. In a terminal it hangs from its label."""

    text: str | Sequence[str]
    style: Style = ""
    label: str = ""  # with its own padding and final space
    indent: int = 0  # in characters
    wrap: bool = True  # False for a path or a log line


@_record
class Listing(Block):
    """Lines to copy, which are never wrapped."""

    text: str


@_record
class Facts(Block):
    """Short values by name."""

    values: Mapping[str, str]


class Item(NamedTuple):
    label: str  # may be empty
    text: str
    source: str = ""


class Assumption(NamedTuple):
    name: str
    value: str
    source: str = ""  # where it came from, or what changes it: "default; --growth"


@_record
class Items(Block):
    items: Sequence[Item]


@_record
class Terms(Block):
    """What the words of a page mean."""

    meanings: Mapping[str, str]


@_record
class Issue:
    """Something to mend, with its evidence and its fix."""

    kind: str
    amount: str  # "$1,200 for 480 GPU-hours"
    subject: str
    summary: str  # completes the sentence that the subject begins
    owner: str
    evidence: str
    fix: str
    gain: str = ""  # "Saves cash"
    link: Span | None = None  # to something that can be done with it, on the dashboard


@_record
class Issues(Block):
    """A ranked list."""

    issues: Sequence[Issue]


@_record
class Warnings(Block):
    """Where warnings stand: those of the document, or else `texts`.

    Without this block a page shows them under its headline, and a terminal leaves them to
    standard error.
    """

    texts: Sequence[str] | None = None


# Figures and tables


@_record
class Trend:
    """A figure over time, drawn small under its value on a page."""

    periods: Sequence[tuple[float, float]]  # each one's start and end
    shares: Sequence[float | None]  # of the height; None leaves a gap
    colour: str = "effective"


@_record
class Figure:
    label: str
    value: str
    range: str = ""  # with what it is a range of: "41–52 days if MFU is 35–45%"
    note: str = ""
    aside: str = ""  # on a line of its own
    trend: Trend | None = None
    rests_on: Sequence[str] = ()  # values of `Document.labels`, whose warnings mark it


@_record
class Figures(Block):
    figures: Sequence[Figure]
    answers: bool = False  # they are the page's main answers, and their notes are sentences


class Segment(NamedTuple):
    """A part of a stacked bar."""

    name: str
    share: float  # of the full width
    colour: str = ""  # left out: the name


@_record
class Row:
    cells: Sequence[str]
    bar: Sequence[Segment] = ()  # drawn after the first cell, where there is room
    detail: str = ""  # explains the first cell, on a page
    depth: int = 0  # indents the first cell, on a page and in a tree
    bar_start: float = 0  # a share of the full width
    style: Style = ""


@_record
class Table(Block):
    """Text is aligned left, and numbers right.

    A table that is too wide may `split` its columns over several tables that repeat the first, or
    `list` each row's values under one another. One of periods is cut in `threes` on a phone.
    In a `tree`, a terminal draws branches and bars, and a row in the style `note` is a part of its
    parent and no branch.
    """

    header: Sequence[str]
    rows: Sequence[Row]
    notes: Sequence[str] = ()
    text_columns: int | Collection[int] = 1  # how many come first, or their positions
    total: bool = False  # the last row is one
    bar_title: str = ""
    tree: bool = False
    set_off: bool = True  # in a terminal, by a blank line above it
    if_wide: Literal["split", "list", "threes"] | None = None

    def is_text(self, column: int) -> bool:
        texts = self.text_columns
        return column < texts if isinstance(texts, int) else column in texts

    def split(self, width: int, gap: int) -> list[Self]:
        """The fewest tables, of even size, that are at most `width` characters wide."""
        lines = [self.header, *(row.cells for row in self.rows)]
        first, *widths = (max(map(len, column)) for column in zip(*lines, strict=True))
        room, parts = width - min(first, width // 3), [slice(None)]
        for count in range(1, len(widths) + 1):
            size = -(-len(widths) // count)
            parts = [slice(start, start + size) for start in range(0, len(widths), size)]
            if all(sum(widths[part]) + gap * len(widths[part]) <= room for part in parts):
                break
        return self.in_parts(parts)

    def in_parts(self, parts: Sequence[slice]) -> list[Self]:
        """A table of each slice of the columns after the first. The last has the notes."""
        return [
            replace(
                self,
                header=[self.header[0], *self.header[1:][part]],
                rows=[replace(r, cells=[r.cells[0], *r.cells[1:][part]]) for r in self.rows],
                notes=self.notes if part is parts[-1] else (),
            )
            for part in parts
        ]


def more_note(count: int, format: str = "csv") -> list[str]:
    """The note under a table that leaves out `count` rows; none if it leaves out none."""
    return [f"… and {count:,} more; --format {format} lists them all."] if count > 0 else []


# Charts


@_record
class Axis:
    title: str = ""
    label: Callable[[float], str] = "{:,g}".format
    ticks: dict[float, str] | None = None  # left out: round values
    log: bool = False
    most: float | None = None  # what lies beyond is cut off


@_record
class Line:
    name: str
    x: Sequence[float]
    y: Sequence[float]
    band: tuple[Sequence[float], Sequence[float]] | None = None  # low and high
    dashed: bool = False
    colour: str = ""  # left out: the next of a fixed series


@_record
class Mark:
    """A point that the reader should see: a break-even, an optimum."""

    x: float
    y: float
    label: str


class Step(NamedTuple):
    """A span of time, in epoch seconds, with what a pointer reads out there."""

    start_s: float
    end_s: float
    tip: str  # its name, then `name: value` pairs, all joined by `|`


@_record
class Chart(Block):
    """Lines; or, if `stacked`, areas that share their x and keep each y until the next x."""

    description: str  # for those who cannot see it
    x: Axis
    y: Axis
    lines: Sequence[Line]
    marks: Sequence[Mark] = ()
    unrecorded: Sequence[tuple[float, float]] = ()  # spans of x
    stacked: bool = False
    steps: Sequence[Step] = ()

    def colours(self) -> list[str]:
        return [line.colour or usual for line, usual in zip(self.lines, cycle(_LINE_COLOURS))]


class Drop(NamedTuple):
    """A bar of a waterfall, between two shares of the whole. Its name is also its colour."""

    name: str
    low: float
    high: float
    share: str
    amount: str


@_record
class Waterfall(Block):
    """For pages."""

    description: str
    drops: Sequence[Drop]


@_record
class Strips(Block):
    """For terminals: shares over time, a line of characters for each.

    Where a character covers several periods it shows their mean, by weight.
    """

    periods: Sequence[tuple[float, float]]  # each one's start and end
    weights: Sequence[float]
    shares: Mapping[str, Sequence[float | None]]  # by label
    blank: str  # what no weight means


@_record
class HeatCell:
    """The numbers are shares of the row's width or height. `tone` is a class of the stylesheet."""

    step: int
    left: float
    width: float
    present: float
    held: float
    down: float
    tone: str
    tip: str  # `name: value` pairs, joined by `|`
    unrecorded: bool  # most of what no job held


@_record
class HeatRow:
    name: Span
    group: str
    value: str
    summary: str  # for those who cannot see it
    cells: Sequence[HeatCell]


@_record
class HeatMap(Block):
    """For the dashboard: a row of cells over time for each node or GPU."""

    description: str
    steps: Sequence[Step]
    ticks: Mapping[float, str]  # by share of the width
    legend: Mapping[str, str]  # the label of each tone
    rows: Sequence[HeatRow]


class Bar(NamedTuple):
    label: str
    value: str
    segments: Sequence[Segment]


@_record
class Bars(Block):
    """Stacked bars, for pages and HTML mail."""

    bars: Sequence[Bar]


class Box(NamedTuple):
    """A part of a lane, in shares of its width and height. Its name is also its colour."""

    name: str
    left: float
    width: float
    low: float
    high: float


class Lane(NamedTuple):
    label: str
    boxes: Sequence[Box]


@_record
class Lanes(Block):
    """For pages: rows that share one axis of time."""

    description: str
    ticks: Sequence[str]  # evenly from its start to its end
    lanes: Sequence[Lane]


@_record
class Meter:
    """Progress towards a limit. The numbers are shares of the meter's width."""

    label: str
    detail: str
    verdict: Span  # its style colours the meter
    reached: float
    projected: float
    limit: float
    facts: Mapping[str, str]
    note: str = ""


@_record
class Meters(Block):
    """For pages."""

    meters: Sequence[Meter]


# Structure


@_record
class Controls(Block):
    """A row of links, for the dashboard. Among choices, the current one has the style `strong`."""

    links: Sequence[str]
    kind: Literal["", "choices", "download", "pager", "drag", "ways"] = ""
    label: str = ""  # for screen readers


@_record
class Section(Block):
    """Blocks under a title. In a terminal, one without a title is set off by a blank line.

    A terminal shows the `summary`, if there is one, in place of all else; if the section is
    `bare`, it shows the blocks alone. The dashboard finds a section by its `name`.
    """

    title: str
    blocks: Sequence[Block | str | None]
    summary: Sequence[str] | None = None
    bare: bool = False
    name: str = ""
    controls: Sequence[Controls] = ()  # beside its title


@_record
class Sheet(Block):
    """A part to hand on alone, with its own Warnings. It is printed on a new page."""

    blocks: Sequence[Block | str | None]


@_record
class Document:
    """A result in all its forms. Each is worked out only if it is asked for.

    `blocks` is told whether it builds for a page, which has room for more than a terminal.
    """

    title: str  # of the page or the mail
    blocks: Callable[[bool], Blocks]
    json: Callable[[], dict[str, Any]] = dict  # unrounded
    rows: Callable[[], Sequence[Mapping[str, Any]]] = list  # of the CSV
    warnings: Sequence[str] | None = None  # None: its JSON has no place for any
    subtitle: str = ""  # above a page's headline; left out: the title
    labels: Mapping[str, str] | None = None  # what it calls each figure that warnings bear on
    columns: Sequence[str] = ()  # of the CSV, even if it has no rows
    missing: Sequence[str] | None = None  # what a plan lacks, and how to give it
    assumptions: Sequence[Assumption] = ()

    def as_json(self) -> dict[str, Any]:
        """`json`, and then what is missing and the warnings, unless it has placed them itself."""
        data = self.json()
        if self.missing is not None:
            data = data | {"missing": list(self.missing)}
        if self.warnings is not None and "warnings" not in data:
            data = data | caveats.as_json(self.warnings)
        return data

    def content(self, *, page: bool) -> list[Block]:
        """All that a reader is shown."""
        lists = {
            "Not known": [Item("", text) for text in self.missing or ()],
            "Assumptions": [Item(*one) for one in self.assumptions],
        }
        last = [Section(title, [Items(items)]) for title, items in lists.items() if items]
        return shown([*self.blocks(page), *last], page=page)


def shown(blocks: Blocks, *, page: bool) -> list[Block]:
    """Without what is empty or is not for this medium, and with plain text as paragraphs."""
    found = [Text(block) if isinstance(block, str) else block for block in blocks if block]
    return [block for block in found if page or not block.page_only]


def walk(blocks: Blocks) -> Iterator[Block]:
    """Each block, and those inside it."""
    for block in shown(blocks, page=True):
        yield block
        if isinstance(block, Section | Sheet):
            yield from walk(block.blocks)
