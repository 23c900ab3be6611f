"""Lines, paragraphs and columns on a terminal, in whatever encoding it has."""

from collections.abc import Iterator, Sequence
from itertools import zip_longest

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from gpuledger.render.text import printable

_ASCII = str.maketrans(
    {"–": "-", "×": "x", "≈": "~", "·": "-", "…": "...", "’": "'", "€": "EUR ", "£": "GBP "}
    | {"├": "|", "│": "|", "└": "`", "─": "-", "█": "#", "▏": "|", "░": ":"}
    | dict(zip("▁▂▃▄▅▆▇", "_.:-=+*", strict=True))
)
GAP = 2
_WIDEST, _NARROWEST_NAME, _NARROWEST_TEXT = 100, 10, 20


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
        """`left` says which columns align left, and those wrap between words if they must.

        A first cell that is too long gets its own line.
        """
        widths = self._fitted(rows, left)
        spare = max(self.width - _span(widths), 0)
        gap = min(GAP + spare // len(widths), GAP + 2)
        for first, *others in rows:
            if first.cell_len > widths[0]:
                self._hanging(Text(), first, self.width)
                first = Text()
            cells = map(self._wrapped, [first, *others], widths)
            for row in zip_longest(*cells, fillvalue=Text()):
                self._row(row, widths, left, gap)

    def in_parts(
        self, rows: Sequence[Sequence[Text]], left: Sequence[bool]
    ) -> Iterator[tuple[list[list[Text]], list[bool]]]:
        """The table whole, if `columns` can fit it; else several that repeat its first column."""

        def part(start: int, end: int) -> tuple[list[list[Text]], list[bool]]:
            return [[row[0], *row[start:end]] for row in rows], [left[0], *left[start:end]]

        start = 1
        while True:
            end = len(left)
            while end > start + 1 and _span(self._fitted(*part(start, end))) > self.width:
                end -= 1
            yield part(start, end)
            if (start := end) == len(left):
                return

    def _fitted(self, rows: Sequence[Sequence[Text]], left: Sequence[bool]) -> list[int]:
        """The columns' widths. The widest text gives way first, down to its longest word."""
        widths, columns = _widths(rows), list(zip(*rows, strict=True))
        least = {
            place: max(_longest_word(columns[place]), _NARROWEST_TEXT)
            for place in range(1, len(widths))
            if left[place]
        }
        whole_first, widths[0] = widths[0], min(widths[0], _NARROWEST_NAME)
        if _span(widths) > self.width:  # rows will take more lines anyway
            widths[0] = min(whole_first, _NARROWEST_TEXT)
            while _span(widths) > self.width and (
                wide := [place for place, width in least.items() if widths[place] > width]
            ):
                widths[max(wide, key=widths.__getitem__)] -= 1
        room = self.width - _span(widths) + widths[0]
        return [min(whole_first, max(room, _NARROWEST_NAME)), *widths[1:]]

    def _hanging(self, lead: Text, cell: Text, width: int) -> None:
        """As `say`, but a word is never broken, so that a name can be copied."""
        room = max(width - lead.cell_len, _longest_word([cell]), _NARROWEST_TEXT)
        for number, line in enumerate(self._wrapped(cell, room)):
            self.line(Text(" " * lead.cell_len) if number else lead, line)

    def _wrapped(self, cell: Text, width: int) -> list[Text]:
        if cell.cell_len <= width:
            return [cell]
        lines = list(cell.wrap(self._console, width))
        for line in lines:
            line.rstrip()
        return lines

    def columns_or_lists(self, rows: Sequence[Sequence[Text]], left: Sequence[bool]) -> None:
        """Columns, if they fit the whole terminal; else each row as a list of named values."""
        widths, names = _widths(rows), rows[0]
        if _span(widths) <= self._console.width:
            for row in rows:
                self._row(row, widths, left, GAP)
            return
        if len(widths) < 4 and _span(self._fitted(rows, left)) <= self.width:
            self.columns(rows, left)
            return
        widest = max(name.cell_len for name in names)
        for number, row in enumerate(rows[1:]):
            if number:
                self.line()
            for name, cell in zip(names, row, strict=True):
                lead = Text().join((name, Text(" " * (widest + GAP - name.cell_len))))
                self._hanging(lead, cell, self._console.width)

    def _row(
        self, row: Sequence[Text], widths: Sequence[int], left: Sequence[bool], gap: int
    ) -> None:
        cells = [
            Text().join((cell, Text(" " * (width - cell.cell_len)))[:: 1 if is_left else -1])
            for cell, width, is_left in zip(row, widths, left, strict=True)
        ]
        self.line(Text(" " * gap).join(cells))


def _span(widths: Sequence[int]) -> int:
    return sum(widths) + GAP * (len(widths) - 1)


def _longest_word(cells: Sequence[Text]) -> int:
    return max((cell_len(word) for cell in cells for word in cell.plain.split()), default=0)


def _widths(rows: Sequence[Sequence[Text]]) -> list[int]:
    return [max(cell.cell_len for cell in column) for column in zip(*rows, strict=True)]
