"""Lines and columns on a terminal. Text is never markup, and nothing is ever cut short."""

from collections.abc import Sequence

from rich.console import Console
from rich.text import Text

from gpuledger.render.caveats import Caveats
from gpuledger.render.tables import Table
from gpuledger.render.text import printable

_ASCII = str.maketrans(
    {"–": "-", "×": "x", "≈": "~", "·": "-", "…": "...", "’": "'", "€": "EUR ", "£": "GBP "}
    | {"├": "|", "│": "|", "└": "`", "─": "-", "█": "#", "▏": "|", "░": ":"}
    | dict(zip("▁▂▃▄▅▆▇", "_.:-=+*", strict=True))
)
GAP = 2
_WIDEST, _NARROWEST_NAME = 100, 10


class Screen:
    def __init__(self, console: Console) -> None:
        self._console = console
        self.width = min(console.width, _WIDEST)

    def text(self, words: str, style: str = "") -> Text:
        words, encoding = printable(words), self._console.encoding
        if self._console.options.ascii_only:
            words = words.translate(_ASCII).encode(encoding, "backslashreplace").decode(encoding)
        return Text(words, style=style)

    def line(self, *parts: Text) -> None:
        line = Text().join(parts)
        line.rstrip()
        self._console.print(line, soft_wrap=True)

    def say(self, words: str, style: str = "", *, lead: Text | None = None) -> None:
        """A paragraph, hanging from `lead`. An empty one prints nothing."""
        lead = lead or Text()
        if words:
            room = max(self.width - lead.cell_len, 20)
            for number, line in enumerate(self.text(words, style).wrap(self._console, room)):
                self.line(Text(" " * lead.cell_len) if number else lead, line)

    def table(self, table: Table) -> None:
        self.line()
        rows = [[self.text(cell, "dim") for cell in table.header]]
        rows += [[self.text(cell) for cell in row.cells] for row in table.rows]
        self.columns(rows, table.text_columns)
        for note in table.notes:
            self.say(note, "dim")

    def footnotes(self, caveats: Caveats) -> None:
        for one in caveats.footnotes:
            lead = self.text(f"[{one.number}] " if one.label else "! ", "bold yellow")
            self.say(one.text, lead=lead)

    def columns(self, rows: Sequence[Sequence[Text]], text_columns: int = 1) -> None:
        """A first cell that leaves no room for the others gets a line of its own."""
        widths = [max(cell.cell_len for cell in column) for column in zip(*rows, strict=True)]
        rest = sum(widths[1:]) + GAP * len(widths[1:])
        widths[0] = min(widths[0], max(self.width - rest, _NARROWEST_NAME))
        spare = max(self.width - rest - widths[0], 0)
        gap = Text(" " * min(GAP + spare // len(widths), GAP + 2))
        for first, *others in rows:
            if first.cell_len > widths[0]:
                self.line(first)
                first = Text()
            cells = []
            for position, (cell, width) in enumerate(zip([first, *others], widths, strict=True)):
                padding = Text(" " * (width - cell.cell_len))
                cells.append(Text().join((cell, padding)[:: 1 if position < text_columns else -1]))
            self.line(gap.join(cells))
