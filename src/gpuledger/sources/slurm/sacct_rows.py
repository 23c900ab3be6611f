"""Finds the rows among the lines of an sacct export, whose free text may hold newlines."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpuledger.parsing.arrays import matching
from gpuledger.sources.slurm.attempts import Attempts
from gpuledger.sources.slurm.sacct_forgery import without_forged
from gpuledger.sources.slurm.sacct_layout import ANY_FREE, ESSENTIAL, FREE, Layout, cut_rows

MAX_ROW_LINES = 1000
_MAX_TRIES = 64  # lines with a delimiter that are tried as the end of one row

# More than the newlines that fit in all of a job's texts in Slurm's database.
_MOST_LINES = 1_000_000


@dataclass
class _Lines:
    """A run of lines under one header."""

    texts: pa.Array
    first_line: int
    layout: Layout
    attempts: Attempts

    def _join(self, first: int, last: int) -> str:
        return "\n".join(self.texts[first : last + 1].to_pylist())

    def _joined(self, last_lines: Mapping[int, int]) -> pa.Array:
        """The texts, where the first line of each of these rows holds all of its lines."""
        if not last_lines:
            return self.texts
        firsts = sorted(last_lines)
        rows = pa.array([self._join(first, last_lines[first]) for first in firsts])
        return pc.replace_with_mask(self.texts, np.isin(np.arange(len(self.texts)), firsts), rows)


@dataclass
class Lines(_Lines):
    """Lines whose delimiter users know, so that only the shapes of the columns show the rows."""

    def __post_init__(self) -> None:
        self._pattern = self.layout.row_pattern(ANY_FREE)
        self._whole = matching(self.texts, self.layout.row_pattern())
        odd = ~self._whole
        self._whole[odd] = matching(self.texts.filter(odd), self._pattern)
        self._opens, self._has_id = self._whole.copy(), self._whole.copy()
        self._broken = np.flatnonzero(~self._whole)
        broken = self.texts.take(self._broken)
        self._opens[self._broken] = matching(broken, self.layout.opening_pattern())
        self._has_id[self._broken] = matching(broken, self.layout.id_pattern())
        self._text = dict(zip(self._broken.tolist(), broken.to_pylist(), strict=True))
        self._is_row = self._whole.copy()
        self._last_line: dict[int, int] = {}  # of each row that has several, by its first

    def read(self, more_to_come: bool) -> int:
        """Hand on the rows and say how many lines they took; the rest may be part of a row."""
        stop = len(self.texts)
        if more_to_come:
            if stop <= 2 * MAX_ROW_LINES:
                return 0
            stop -= MAX_ROW_LINES
            rows = np.flatnonzero(self._whole[stop - MAX_ROW_LINES : stop])
            if len(rows):  # its text may go on in the lines below
                stop += int(rows[-1]) - MAX_ROW_LINES
        done, row = 0, -1  # the next line to look at, and the start of the row just above it
        for index in self._broken.tolist():
            if index < done:
                continue
            if index >= stop:
                break
            row, done = self._mend(index, index - 1 if index > done else row)
        stop = max(stop, done)
        texts = self._joined(self._last_line)[:stop]
        keep = self._is_row[:stop]
        if keep.any():
            lines = np.flatnonzero(keep) + self.first_line
            cells = cut_rows(texts.filter(keep), lines, self.layout, self.attempts.bad)
            self.attempts.add(without_forged(cells, self.layout, self.attempts.bad))
        return stop

    def _mend(self, index: int, row_above: int) -> tuple[int, int]:
        """Settle a broken line. Returns the row that it is now in (or -1), and the next line."""
        text, names = self._text[index], self.layout.names
        if not text.replace(self.layout.delimiter, "").strip() or text.startswith("sacct: "):
            self.attempts.issues["slurm_error"] += text.startswith("sacct: error")
            return row_above, index + 1
        if self._opens[index] and (last := self._closing_line(index)) is not None:
            self.attempts.issues["rows_in_text"] += bool(self._whole[index:last].any())
            self._is_row[index : last + 1] = False
            self._is_row[index], self._last_line[index] = True, last
            return index, last + 1
        like_row = self._has_id[index] or 2 * (text.count(self.layout.delimiter) + 1) > len(names)
        if row_above >= 0 and not like_row and self._ends_in_text(row_above, index):
            self._last_line[row_above] = index
            return row_above, index + 1
        lost = 2 if self._may_run_into_next(index) else 1
        self._is_row[index : index + lost] = False
        self.attempts.bad.add(self.first_line + index, self.layout.misfit(text), lost)
        return -1, index + lost

    def _ends_in_text(self, row: int, index: int) -> bool:
        names = self.layout.names
        if index - row >= MAX_ROW_LINES:
            return False
        if names[-1]:
            return names[-1] in ANY_FREE
        return names[-2] in ANY_FREE and self._text[index].endswith(self.layout.delimiter)

    def _closing_line(self, index: int) -> int | None:
        """The first line that completes the row. Lines that look like rows are text till then."""
        delimiter, limit = self.layout.delimiter, min(index + MAX_ROW_LINES, len(self.texts))
        ends: list[int] = []
        if self.layout.names[0] in FREE:  # the end of such a row looks like a whole one
            for last in range(index + 1, limit):
                if not self._whole[last] or delimiter not in self._text[index]:
                    ends.append(last)
                if self._whole[last] or len(ends) == _MAX_TRIES:
                    break
        else:
            first, stop = np.searchsorted(self._broken, [index + 1, limit])
            for last in self._broken[first:stop].tolist():
                if self._has_id[last] or len(ends) == _MAX_TRIES:
                    break
                if delimiter in self._text[last]:
                    ends.append(last)
        if not ends:
            return None
        fits = matching(pa.array([self._join(index, last) for last in ends]), self._pattern)
        return ends[fits.argmax()] if fits.any() else None

    def _may_run_into_next(self, index: int) -> bool:
        """Whether the next line may be this row's end, behind a forged start."""
        names = self.layout.names
        free = next((n for n, name in enumerate(names) if name in FREE), len(names))
        if index + 1 == len(self.texts) or not set(names[free:]) & set(ESSENTIAL):
            return False
        if not (self._opens[index] and self._whole[index + 1]):
            return False
        if self._text[index].count(self.layout.delimiter) != free:
            return False
        return bool(matching(pa.array([self._join(index, index + 1)]), self._pattern)[0])


class SealedLines(_Lines):
    """Lines with a secret delimiter. Until a row has all its delimiters, any line is its text."""

    def read(self, more_to_come: bool) -> int:
        """Hand on the rows and say how many lines they took; the rest is an unfinished row."""
        counts = pc.count_substring(self.texts, self.layout.delimiter).to_numpy()
        is_row = counts == len(self.layout.names) - 1
        last_lines, stop = self._rows_of_several_lines(counts.tolist(), np.flatnonzero(~is_row))
        texts = self._joined(last_lines)
        is_row[list(last_lines)] = True
        lines = np.flatnonzero(is_row) + self.first_line
        self._hand_on(texts.filter(is_row), lines)
        if stop < len(texts) and (not more_to_come or len(texts) - stop > _MOST_LINES):
            self._cut_short(stop, len(texts))
            return len(texts)
        return stop

    def _rows_of_several_lines(
        self, counts: list[int], short: np.ndarray
    ) -> tuple[dict[int, int], int]:
        """The last line of each by its first, and where an unfinished one starts."""
        last_lines, wanted, done = {}, len(self.layout.names) - 1, 0
        for first in short.tolist():
            if first < done:
                continue
            if not counts[first]:
                self._stray(first)
                continue
            found, done = counts[first], first + 1
            while found < wanted and done < len(counts) and found + counts[done] <= wanted:
                found, done = found + counts[done], done + 1
            if found == wanted:
                last_lines[first] = done - 1
            elif found < wanted and done == len(counts):
                return last_lines, first
            else:
                self._cut_short(first, done)
        return last_lines, len(counts)

    def _hand_on(self, texts: pa.Array, lines: np.ndarray) -> None:
        fits = matching(texts, self.layout.row_pattern())
        fits[~fits] = matching(texts.filter(~fits), self.layout.row_pattern(ANY_FREE))
        for line, text in zip(lines[~fits].tolist(), texts.filter(~fits).to_pylist(), strict=True):
            self.attempts.bad.add(line, self.layout.misfit(text))
        if fits.any():
            bad = self.attempts.bad
            self.attempts.add(cut_rows(texts.filter(fits), lines[fits], self.layout, bad))

    def _stray(self, index: int) -> None:
        text = self.texts[index].as_py()
        self.attempts.issues["slurm_error"] += text.startswith("sacct: error")
        if text.strip() and not text.startswith("sacct: "):
            self.attempts.bad.add(self.first_line + index, self.layout.misfit(text))

    def _cut_short(self, first: int, stop: int) -> None:
        cause = self.layout.misfit(self.texts[first].as_py())
        if stop - first > 1:
            cause += f", so the {stop - first - 1:,} lines below cannot be told from its text"
        self.attempts.bad.add(self.first_line + first, cause)
