"""Tables of finished text, which a terminal or a page then lays out."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from gpuledger.ledger.results import Figures, NextStep
from gpuledger.ledger.show import lines
from gpuledger.render import numbers

POOLED_NOTE = "* Partly pooled: a share of the activity of a node or GPU that jobs shared."


@dataclass(frozen=True)
class Row:
    cells: list[str]
    figures: Figures | None = None  # drawn as a stacked bar, where there is room
    detail: str = ""  # a second line under the first cell, on a page
    depth: int = 0  # indents the first cell, on a page


@dataclass(frozen=True)
class Table:
    header: list[str]
    rows: list[Row]
    notes: list[str] = field(default_factory=list)
    text_columns: int = 1  # these come first; the rest are numbers


def footnotes(shown: Sequence[Figures], total: int) -> list[str]:
    notes = []
    if total > len(shown):
        notes.append(f"… and {total - len(shown):,} more; --format csv lists them all.")
    if any(map(lines.pooled, shown)):
        notes.append(POOLED_NOTE)
    return notes


def step_label(step: NextStep) -> str:
    line = step.line.replace("_", " ")
    if step.gpu_hours is None:
        return line
    return f"{numbers.quantity(step.gpu_hours)} GPU-hours {line}"
