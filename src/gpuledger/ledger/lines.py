"""The ledger's lines in words and shares: which to show, and what was not measured."""

from collections.abc import Sequence
from dataclasses import dataclass

from gpuledger.ledger.results import LEAVES, LINES, PARENTS, PARTS, Figures
from gpuledger.render import numbers
from gpuledger.render.document import Segment, more_note

MEANINGS = {
    "capacity": "all GPU time",
    "unrecorded": "no record of who held it",
    "unavailable": "down or drained",
    "unallocated": "up, but held by no job",
    "while_queued": "waiting jobs had asked for it",
    "reserved": "inside a reservation",
    "allocated": "held by a job",
    "unmeasured": "no valid telemetry",
    "idle": "no kernel running",
    "active": "a kernel running",
    "unrated": "no evidence of FLOPs, or HPC work",
    "overhead": "busy, but not on model math",
    "effective": "model math, at the GPU’s peak speed",
    "lost": "redone after a restart",
}
# A document's `labels`: a warning marks the line that it bears on.
LABELS = {line: line for line in (*LINES, "cost")}
BAR_TITLE = "where its time went"
POOLED_NOTE = "* Partly pooled: a share of the activity of a node or GPU that jobs shared."
_ONLY_IF_ANY = ("unrecorded", *PARTS)
_NEED_EVIDENCE = ("overhead", "effective", "lost")
_NEED_TELEMETRY = ("idle", "active", "unrated", *_NEED_EVIDENCE)


@dataclass(frozen=True)
class Line:
    """`left` and `width` place its bar in a waterfall, as shares of the whole."""

    name: str
    label: str
    depth: int
    hours: str
    cost: str
    share: str
    left: float
    width: float | None


def root(figures: Figures) -> str:
    """The line that is the whole: what it owns where that is known, else what it held."""
    capacity, allocated = figures.gpu_hours.get("capacity"), figures.gpu_hours.get("allocated")
    if capacity is None:
        return "allocated"
    return "allocated" if holds_only(figures) and allocated else "capacity"


def holds_only(figures: Figures) -> bool:
    """A team, user or job that owns no nodes, so that its capacity says nothing."""
    hours = figures.gpu_hours
    known = hours.get("capacity") is not None and hours.get("allocated") is not None
    owns = any(hours.get(name) for name in ("unallocated", "unavailable", "unrecorded"))
    return known and not owns and figures.ratios.get("occupancy") is None


def pooled(figures: Figures) -> bool:
    """Whether enough is pooled to move a ratio by half a point."""
    allocated, coverage = figures.gpu_hours.get("allocated"), figures.ratios.get("coverage")
    return figures.pooled_gpu_hours > 0.005 * (allocated or 0) * (coverage or 0)


def partly_recorded(figures: Figures) -> bool:
    """Whether enough is unrecorded to move occupancy by half a point."""
    capacity, recorded = figures.gpu_hours.get("capacity"), figures.recorded_gpu_hours
    return capacity is not None and recorded is not None and recorded < 0.995 * capacity


def priced(figures: Figures) -> bool:
    """Whether any cost is known."""
    return any(cost is not None for cost in figures.cost.values())


def measured(figures: Figures, line: str) -> bool:
    """False for a zero that only says that nothing was there to measure it."""
    if figures.gpu_hours.get(line) != 0:
        return True
    if figures.recorded_gpu_hours == 0 and figures.gpu_hours.get("unrecorded"):
        return False
    if line in _NEED_EVIDENCE and figures.evidence is None:
        return False
    return line not in _NEED_TELEMETRY or bool(figures.ratios.get("coverage"))


def share(figures: Figures, line: str) -> float | None:
    """A line's share of the root, from 0 to 1; None if either is unknown or not measured."""
    part, whole = figures.gpu_hours.get(line), figures.gpu_hours.get(root(figures))
    return part / whole if part is not None and whole and measured(figures, line) else None


def hours(figures: Figures, line: str, largest: float | None = None) -> str:
    """A line's GPU-hours, with the decimals of the `largest` in its column; or a dash."""
    if not measured(figures, line):
        return numbers.DASH
    return numbers.hours(figures.gpu_hours.get(line), largest)


def cost(figures: Figures, line: str, currency: str, largest: float | None = None) -> str:
    if not measured(figures, line):
        return numbers.DASH
    return numbers.money(figures.cost.get(line), currency, largest)


def names(*periods: Figures, held_only: bool = False) -> list[str]:
    """The lines worth showing, in the order of the tree."""
    first = "allocated" if held_only or all(map(holds_only, periods)) else "capacity"
    return [
        name
        for name in LINES[LINES.index(first) :]
        if name not in _ONLY_IF_ANY or any(figures.gpu_hours.get(name) for figures in periods)
    ]


def tree(figures: Figures, currency: str, shown: list[str]) -> list[Line]:
    """The lines named in `shown`, with their figures as text."""
    whole = root(figures)
    return [
        Line(
            name=name,
            label=name.replace("_", " "),
            depth=_depth(name) - _depth(shown[0]),
            hours=hours(figures, name, figures.gpu_hours.get(whole)),
            cost=cost(figures, name, currency, figures.cost.get(whole)),
            share="" if (width := share(figures, name)) is None else numbers.percent(width, 1),
            left=_left(figures, name),
            width=width,
        )
        for name in shown
    ]


def leaves(figures: Figures) -> list[Segment]:
    """The shares of a stacked bar, the most useful first."""
    return [Segment(leaf, part) for leaf in reversed(LEAVES) if (part := share(figures, leaf))]


def footnotes(shown: Sequence[Figures], total: int) -> list[str]:
    """The notes under a table that shows these, of `total` rows."""
    return more_note(total - len(shown)) + [POOLED_NOTE] * any(map(pooled, shown))


def _depth(name: str) -> int:
    parent = PARENTS[name]
    return 0 if parent is None else 1 + _depth(parent)


def _left(figures: Figures, name: str) -> float:
    if name in PARTS:
        return _left(figures, PARENTS[name] or "")
    later = LEAVES[LEAVES.index(name) + 1 :] if name in LEAVES else ()
    return sum(share(figures, leaf) or 0.0 for leaf in later)
