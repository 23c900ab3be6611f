"""Lines, paragraphs and columns on a terminal, in whatever encoding it has."""

from collections.abc import Sequence

from rich.console import Console
from rich.text import Text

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
        self._has_written = False

    def text(self, words: str, style: str = "") -> Text:
        words, encoding = printable(words), self._console.encoding
        if self._console.options.ascii_only:
            words = words.translate(_ASCII).encode(encoding, "backslashreplace").decode(encoding)
        return Text(words, style=style)

    def line(self, *parts: Text) -> None:
        line = Text().join(parts)
        line.rstrip()
        self._console.print(line, soft_wrap=True)
        self._has_written = True

    def gap(self) -> None:
        """A blank line, unless it would be the first."""
        if self._has_written:
            self.line()

    def say(self, words: str | Text, style: str = "", *, lead: Text | None = None) -> None:
        """A paragraph, hanging from `lead`. An empty one prints nothing."""
        lead = lead or Text()
        if words:
            room = max(self.width - lead.cell_len, 20)
            text = self.text(words, style) if isinstance(words, str) else words
            for number, line in enumerate(text.wrap(self._console, room)):
                self.line(Text(" " * lead.cell_len) if number else lead, line)

    def columns(self, rows: Sequence[Sequence[Text]], left: Sequence[bool]) -> None:
        """`left` says which columns align left. A first cell that is too long gets its own line."""
        widths = _widths(rows)
        rest = sum(widths[1:]) + GAP * len(widths[1:])
        widths[0] = min(widths[0], max(self.width - rest, _NARROWEST_NAME))
        spare = max(self.width - rest - widths[0], 0)
        gap = min(GAP + spare // len(widths), GAP + 2)
        for first, *others in rows:
            if first.cell_len > widths[0]:
                self.line(first)
                first = Text()
            self._row([first, *others], widths, left, gap)

    def columns_or_lists(self, rows: Sequence[Sequence[Text]], left: Sequence[bool]) -> None:
        """Columns, if they fit the whole terminal; else each row as a list of named values."""
        widths, names = _widths(rows), rows[0]
        if sum(widths) + GAP * (len(widths) - 1) <= self._console.width or len(widths) < 4:
            for row in rows:
                self._row(row, widths, left, GAP)
            return
        widest = max(name.cell_len for name in names)
        for number, row in enumerate(rows[1:]):
            if number:
                self.line()
            for name, cell in zip(names, row, strict=True):
                self.line(name, Text(" " * (widest + GAP - name.cell_len)), cell)

    def _row(
        self, row: Sequence[Text], widths: Sequence[int], left: Sequence[bool], gap: int
    ) -> None:
        cells = [
            Text().join((cell, Text(" " * (width - cell.cell_len)))[:: 1 if is_left else -1])
            for cell, width, is_left in zip(row, widths, left, strict=True)
        ]
        self.line(Text(" " * gap).join(cells))


def _widths(rows: Sequence[Sequence[Text]]) -> list[int]:
    return [max(cell.cell_len for cell in column) for column in zip(*rows, strict=True)]
