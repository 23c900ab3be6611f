"""The parts that the ledger's terminal views share."""

from collections.abc import Sequence

from rich.text import Text

from gpuledger.ledger import lines
from gpuledger.ledger.lines import step_label
from gpuledger.ledger.ratios import KeyFigure
from gpuledger.ledger.results import PARENTS, PARTS, Figures, NextStep
from gpuledger.render.caveats import Caveats
from gpuledger.render.screen import GAP, Screen
from gpuledger.render.sections import Section

_TITLE_WIDTH = 10
# The terminal's own sixteen colours, so that they suit a light background and a dark one.
_COLOURS = {
    "unrecorded": "bright_black",
    "unavailable": "magenta",
    "unallocated": "yellow",
    "while_queued": "yellow",
    "reserved": "yellow",
    "unmeasured": "bright_black",
    "idle": "red",
    "unrated": "bright_black",
    "overhead": "cyan",
    "effective": "green",
    "lost": "green",
}


def branches(shown: Sequence[str]) -> list[str]:
    """Each line's name, behind its part of the tree."""

    def is_last(name: str) -> bool:
        return all(PARENTS[later] != PARENTS[name] for later in shown[shown.index(name) + 1 :])

    def trunk(name: str | None) -> str:
        if name is None or name == shown[0]:
            return ""
        return trunk(PARENTS[name]) + ("   " if is_last(name) else "│  ")

    labels = [shown[0]]
    for name in shown[1:]:
        twig = "of it, " if name in PARTS else "└─ " if is_last(name) else "├─ "
        labels.append(trunk(PARENTS[name]) + twig + name.replace("_", " "))
    return labels


def draw_tree(
    screen: Screen, figures: Figures, currency: str, shown: list[str], caveats: Caveats
) -> None:
    tree = lines.tree(figures, currency, shown)
    kept = 4 if lines.priced(figures) else 3
    header = ("", "GPU-hours", "share", caveats.marked("cost", "cost"))
    rows = [[screen.text(cell, "dim") for cell in header[:kept]]]
    for line, label in zip(tree, branches(shown), strict=True):
        style = "dim" if line.name in PARTS else "" if line.name in _COLOURS else "bold"
        cells = (caveats.marked(label, line.name), line.hours, line.share, line.cost)[:kept]
        rows.append([screen.text(cell, style) for cell in cells])
    taken = sum(max(cell.cell_len for cell in column) + GAP for column in zip(*rows, strict=True))
    if (room := screen.width - taken) >= 8:
        bars = [Text(" " * room), *(_bar(screen, line, room) for line in tree)]
        rows = [[row[0], bar, *row[1:]] for row, bar in zip(rows, bars, strict=True)]
    screen.line()
    screen.columns(rows, [column <= (room >= 8) for column in range(len(rows[0]))])
    screen.footnotes(caveats)


def draw_key_figures(screen: Screen, figures: Sequence[KeyFigure]) -> None:
    label_width = max(len(figure.label) for figure in figures)
    value_width = max(len(figure.value) for figure in figures)
    screen.line()
    for figure in figures:
        lead = screen.text(f"{figure.label:{label_width}}  ")
        lead.append(screen.text(f"{figure.value:>{value_width}}  ", "bold"))
        for note in figure.notes:
            screen.say(note, "dim", lead=lead)
            lead = Text(" " * lead.cell_len)


def draw_sections(screen: Screen, sections: Sequence[Section]) -> None:
    if shown := [section for section in sections if section.summary]:
        screen.line()
    for section in shown:
        # By its first word, to leave the lines their room.
        lead = screen.text(f"{section.title.split()[0]:{_TITLE_WIDTH}}", "bold")
        for line in section.summary:
            screen.say(line, lead=lead)
            lead = Text(" " * lead.cell_len)


def draw_next_steps(screen: Screen, steps: Sequence[NextStep]) -> None:
    if steps:
        screen.line()
        screen.say("What to connect", "bold")
    for step in steps:
        screen.say(f"{step_label(step)}: {step.action}", lead=screen.text("- ", "dim"))


def _bar(screen: Screen, line: lines.Line, room: int) -> Text:
    if not line.width:
        return Text()
    first = min(round(line.left * room), room - 1)
    cells = min(round((line.left + line.width) * room), room) - first
    if line.width * room < 0.5:
        cells = 0
    blocks = ("░" if line.name in PARTS else "█") * cells or "▏"
    return screen.text(" " * first + blocks, _COLOURS.get(line.name, "blue"))
