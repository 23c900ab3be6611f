"""What a planner says, as finished text and plain data. A terminal or a page lays it out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from gpuledger.render import caveats
from gpuledger.render.tables import Table


@dataclass(frozen=True)
class Figure:
    label: str
    value: str
    range: str = ""  # with what it is a range of: "41–52 days if MFU is 35–45%"
    note: str = ""


@dataclass(frozen=True)
class Assumption:
    name: str
    value: str
    source: str = ""  # where it came from, or what changes it: "default; --growth"


@dataclass(frozen=True)
class Axis:
    title: str = ""
    label: Callable[[float], str] = "{:,g}".format
    ticks: dict[float, str] | None = None  # left out: round values
    log: bool = False
    most: float | None = None  # what lies beyond is cut off


@dataclass(frozen=True)
class Line:
    name: str
    x: Sequence[float]
    y: Sequence[float]
    band: tuple[Sequence[float], Sequence[float]] | None = None  # low and high
    dashed: bool = False


@dataclass(frozen=True)
class Mark:
    """A point that the reader should see: a break-even, an optimum."""

    x: float
    y: float
    label: str


@dataclass(frozen=True)
class Chart:
    description: str  # for those who cannot see it
    x: Axis
    y: Axis
    lines: list[Line]
    marks: list[Mark] = field(default_factory=list)
    in_terminal: bool = True
    unrecorded: list[tuple[float, float]] = field(default_factory=list)  # spans of x


@dataclass(frozen=True)
class Part:
    title: str
    sentences: list[str] = field(default_factory=list)
    chart: Chart | None = None
    tables: list[Table] = field(default_factory=list)
    page_only: bool = False
    listings: list[str] = field(default_factory=list)  # to copy, so never wrapped


@dataclass(frozen=True)
class Answer:
    subject: str  # "Own or rent"
    headline: str
    json: dict[str, Any]  # unrounded; `missing` and `warnings` are added to it
    rows: list[dict[str, Any]]  # of --format csv
    lead: list[str] = field(default_factory=list)
    figures: list[Figure] = field(default_factory=list)
    parts: list[Part] = field(default_factory=list)
    assumptions: list[Assumption] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)  # what is unknown, and how to give it
    warnings: list[str] = field(default_factory=list)


def as_json(answer: Answer) -> dict[str, Any]:
    return {**answer.json, "missing": answer.missing, **caveats.as_json(answer.warnings)}


def as_rows(answer: Answer) -> list[dict[str, Any]]:
    return answer.rows


def between(low: float, high: float, spell: Callable[[float], str]) -> str:
    """`$2.38–3.33`, `59–83%`; one value where both ends read the same."""
    first, last = spell(low), spell(high)
    if first == last:
        return first
    if low < 0 or not (first[-1].isdigit() or first[-1] == last[-1] == "%"):
        return f"{first} to {last}"
    symbol = first[: next(at for at, sign in enumerate(first) if sign.isdigit())]
    return f"{first.removesuffix('%')}–{last.removeprefix(symbol)}"
