"""A document on a terminal. Text is never markup, and nothing is ever cut short."""

from collections.abc import Sequence

from rich.console import Console
from rich.text import Text as RichText

from gpuledger.render import document as model
from gpuledger.render import plot
from gpuledger.render.caveats import Caveats
from gpuledger.render.document import Blocks, Document, Row, Span, Table
from gpuledger.render.screen import GAP, Screen

# The terminal's own sixteen colours, so that they suit a light background and a dark one.
_STYLES = {"": "", "strong": "bold", "note": "dim", "hint": "cyan"}
_STYLES |= {"good": "green", "warning": "yellow", "bad": "bold red"}
_COLOURS = {"unavailable": "magenta", "unallocated": "yellow", "idle": "red", "overhead": "cyan"}
_COLOURS |= {"effective": "green", **dict.fromkeys(("capacity", "allocated", "active"), "blue")}
_COLOURS |= {
    "math": "green",
    "host": "red",
    "data": "yellow",
    "memory": "blue",
    "recompute": "cyan",
}
_COLOURS |= dict.fromkeys(("network", "straggler", "pipeline"), "magenta")
_TITLE_WIDTH = 10
_NARROWEST_BAR = 8


def draw(document: Document, console: Console) -> bool:
    """Returns whether the warnings that change a figure were among what it drew."""
    writer = _Writer(Screen(console), Caveats(document.warnings or (), document.labels))
    writer.blocks(document.content(page=False))
    return writer.has_warned


class _Writer:
    def __init__(self, screen: Screen, caveats: Caveats) -> None:
        self._screen, self._caveats = screen, caveats
        self._in_summaries = False
        self.has_warned = False

    def blocks(self, blocks: Blocks) -> None:
        for block in model.shown(blocks, page=False):
            if isinstance(block, model.Section) and block.summary is not None:
                self._summary(block.title, block.summary)
            else:
                self._in_summaries = False
                self._block(block)

    def _block(self, block: model.Block) -> None:
        screen = self._screen
        match block:
            case model.Headline():
                screen.say(block.text, "bold")
                self.blocks(block.lead)
            case model.Text():
                self._paragraph(block)
            case model.Listing():
                screen.gap()
                for line in block.text.splitlines():
                    screen.line(screen.text(line))
            case model.Facts():
                screen.say(", ".join(map(" ".join, block.values.items())), "dim")
            case model.Items():
                for label, text, source in block.items:
                    words = f"{label}: " * bool(label) + text + f" ({source})" * bool(source)
                    screen.say(words, lead=screen.text("- ", "dim"))
            case model.Issues():
                self._issues(block.issues)
            case model.Warnings():
                self.has_warned |= block.texts is None
                caveats = self._caveats if block.texts is None else Caveats(block.texts)
                for one in caveats.footnotes:
                    mark = f"[{one.number}] " if one.label else "! "
                    screen.say(one.text, lead=screen.text(mark, "bold yellow"))
            case model.Figures() if block.figures:
                self._figures(block.figures)
            case model.Table():
                self._table(block)
            case model.Chart():
                plot.draw(screen, block)
            case model.Strips():
                plot.draw_strips(screen, block)
            case model.Section():
                if not block.bare:
                    screen.gap()
                    screen.say(block.title, "bold")
                self.blocks(block.blocks)
            case model.Sheet():
                screen.gap()
                self.blocks(block.blocks)

    def _text(self, words: str, style: str = "") -> RichText:
        if isinstance(words, Span):
            style = words.style or style
            words = self._caveats.marked(words, words.figure) if words.figure else words
        return self._screen.text(words, _STYLES[style])

    def _paragraph(self, block: model.Text) -> None:
        spans = [block.text] if isinstance(block.text, str) else block.text
        text = RichText().join(self._text(span, block.style) for span in spans)
        lead = RichText(" " * block.indent).append(self._text(block.label))
        if not block.wrap:
            self._screen.line(lead, text)
        else:
            self._screen.say(text, lead=lead)

    def _summary(self, title: str, lines: Sequence[str]) -> None:
        if lines and not self._in_summaries:
            self._screen.gap()
            self._in_summaries = True
        # By its first word, to leave the lines their room.
        lead = self._screen.text(f"{title.partition(' ')[0]:{_TITLE_WIDTH}}", "bold")
        for line in lines:
            self._screen.say(line, lead=lead)
            lead = RichText(" " * lead.cell_len)

    def _issues(self, issues: Sequence[model.Issue]) -> None:
        screen, indent = self._screen, RichText("    ")
        for place, one in enumerate(issues, 1):
            screen.gap()
            screen.say(f"{one.kind}: {one.amount}", "bold", lead=screen.text(f"{place:>2}. "))
            gain = f". {one.gain}." * bool(one.gain)
            screen.say(f"{one.subject} {one.summary}. Owner: {one.owner}{gain}", lead=indent)
            screen.say(one.evidence, "dim", lead=indent)
            screen.say(one.fix, "green", lead=indent)

    def _figures(self, figures: Sequence[model.Figure]) -> None:
        screen = self._screen
        label_width = max(len(figure.label) for figure in figures)
        value_width = max(len(figure.value) for figure in figures)
        screen.gap()
        for figure in figures:
            lead = screen.text(f"{figure.label:{label_width}}  ")
            lead.append(screen.text(f"{figure.value:>{value_width}}  ", "bold"))
            if notes := "; ".join(filter(None, (figure.range, figure.note))):
                screen.say(notes, "dim", lead=lead)
            else:
                screen.line(lead)
            screen.say(figure.aside, "dim", lead=RichText(" " * lead.cell_len))

    def _table(self, table: Table) -> None:
        screen = self._screen
        for part in table.split(screen.width, GAP) if table.if_wide == "split" else [table]:
            if part.if_wide == "list":
                if part.set_off:
                    screen.gap()
                screen.columns_or_lists(*self._cells(part))
                continue
            for number, (rows, left) in enumerate(screen.in_parts(*self._cells(part))):
                if part.set_off or number:
                    screen.gap()
                screen.columns(rows, left)
        for note in table.notes:
            screen.say(note, "dim")

    def _cells(self, table: Table) -> tuple[list[list[RichText]], list[bool]]:
        """Its rows, with the header first, and whether each column aligns left."""
        rows = [[self._text(cell, "note") for cell in table.header]]
        rows += [[self._text(cell, row.style) for cell in row.cells] for row in table.rows]
        left = [table.is_text(column) for column in range(len(table.header))]
        if table.tree:
            self._add_tree(table.rows, rows, left)
        return rows, left

    def _add_tree(self, tree: Sequence[Row], rows: list[list[RichText]], left: list[bool]) -> None:
        """Put branches before the first cells, and a column of bars after them if there is room."""
        for row, cells, branch in zip(tree, rows[1:], _branches(tree), strict=True):
            cells[0] = self._text(branch, row.style).append(cells[0])
        taken = sum(max(c.cell_len for c in column) + GAP for column in zip(*rows, strict=True))
        room = self._screen.width - taken
        if room >= _NARROWEST_BAR and any(row.bar for row in tree):
            bars = [RichText(" " * room), *(self._bar(row, room) for row in tree)]
            for cells, bar in zip(rows, bars, strict=True):
                cells.insert(1, bar)
            left.insert(1, True)

    def _bar(self, row: Row, room: int) -> RichText:
        bar, start = RichText(), row.bar_start
        for name, share, colour in row.bar:
            first, last = round(start * room), round((start + share) * room)
            cells = min(last, room) - first if share * room >= 0.5 else 0
            signs = ("░" if row.style == "note" else "█") * cells or "▏" * (share > 0)
            bar.pad_right(min(first, room - 1) - bar.cell_len)
            bar.append(self._screen.text(signs, _COLOURS.get(colour or name, "bright_black")))
            start += share
        return bar


def _branches(rows: Sequence[Row]) -> list[str]:
    """What stands before each row's name in a tree."""
    drawn, trunks = [], [""]
    for place, row in enumerate(rows):
        later = next((one for one in rows[place + 1 :] if one.depth <= row.depth), None)
        is_last = later is None or later.depth < row.depth
        twig = "of it, " if row.style == "note" else "└─ " if is_last else "├─ "
        del trunks[row.depth or 1 :]
        drawn.append("".join(trunks) + twig if row.depth else "")
        trunks += ["   " if is_last else "│  "] * bool(row.depth)
    return drawn
