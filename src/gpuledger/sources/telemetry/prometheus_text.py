"""Prometheus and OpenMetrics text. Labels are parsed once for each distinct series."""

import re
from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpuledger.errors import Notice
from gpuledger.parsing.arrays import matching
from gpuledger.parsing.files import BadRows, InputFile
from gpuledger.sources.formats import Format
from gpuledger.sources.telemetry.consumers import series_reader
from gpuledger.sources.telemetry.series import (
    CUT_SHORT,
    LAST_TIME_MS,
    Block,
    Series,
    blocks,
    to_floats,
)

BATCH_SAMPLES = 4_000_000
FIRST_MS_STAMP = 1e11  # 1973 in milliseconds, and the year 5138 in seconds

_NAME = r"[A-Za-z_:][\w:]*"
_QUOTED = r'"([^"\\]*(?:\\.[^"\\]*)*)"'
# Since Prometheus 3, any name may stand in quotes, and a metric's then stands among the labels.
_LABEL = re.compile(rf"\s*(?:(?:({_NAME})|{_QUOTED})\s*=\s*)?{_QUOTED}\s*(?:,\s*|$)")
_HEAD = re.compile(rf"\s*({_NAME})?\s*\{{\s*")
_SIGNATURE = re.compile(
    rf'# (?:HELP|TYPE) (?:{_NAME}|{_QUOTED}) |{_NAME}\{{\s*(?:(?:{_NAME}|{_QUOTED})\s*=\s*"|\}} )'
    rf'|\{{{_QUOTED},\s*(?:{_NAME}|{_QUOTED})="'
)
_EXEMPLAR = r'([0-9.]|NaN|Inf) # \{.*\}[^"}]*$'
_CURE = "Each line must read: name{labels} value timestamp."
_COMMENT, _UNREADABLE = -1, -2


def _recognises(file: InputFile) -> bool:
    return any(_SIGNATURE.match(line.lstrip()) for line in file.head.lstrip().split("\n", 20)[:20])


def _read_series(file: InputFile) -> Iterator[Series | Notice]:
    bad, good = BadRows(file), 0
    batch = _Batch(least_stamp=np.nan)
    for block in blocks(file):
        good += batch.add(block, bad)
        if batch.size >= BATCH_SAMPLES:
            yield from batch.series()
            batch = _Batch(batch.least_stamp)
    yield from batch.series()
    yield from bad.finish(good, _CURE)


class _Batch:
    """Samples in file order, each with the number of its series."""

    def __init__(self, least_stamp: float) -> None:
        self.least_stamp = least_stamp  # of the file so far, as written
        self.numbers: dict[bytes, int] = {}
        self.heads: list[tuple[str, dict[str, str]]] = []
        self.columns: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []
        self.size = 0

    def add(self, block: Block, bad: BadRows) -> int:
        heads, tails, line_numbers = _split(block, bad)
        encoded = heads.dictionary_encode()
        known = np.array([self._number(head) for head in encoded.dictionary.to_pylist()], np.int32)
        numbers = known[encoded.indices.to_numpy()]
        values, stamps, readable = _values_and_stamps(tails)
        whole_stamps = stamps[:-1] if block.unterminated else stamps
        self.least_stamp = np.fmin.reduce(whole_stamps, initial=self.least_stamp)
        if block.unterminated and (stamps[-1:] < self.least_stamp / 5).any():  # it lost digits
            bad.add(int(line_numbers[-1]), CUT_SHORT)
            numbers[-1] = _COMMENT
        stamps = stamps * np.where(np.abs(stamps) < FIRST_MS_STAMP, 1000, 1)
        readable &= ~((stamps < 0) | (stamps >= LAST_TIME_MS))
        bad.add_all(line_numbers[numbers == _UNREADABLE], "the labels cannot be read")
        bad.add_all(line_numbers[(numbers >= 0) & ~readable], "bad value or time stamp")
        keep = (numbers >= 0) & readable
        # Samples without a stamp are set apart under the odd numbers.
        self.columns.append(((numbers * 2 + np.isnan(stamps))[keep], stamps[keep], values[keep]))
        self.size += int(keep.sum())
        return int(keep.sum())

    def _number(self, head: bytes) -> int:
        if (number := self.numbers.get(head)) is None:
            if parsed := _parse_head(head.decode(errors="replace")):
                number = len(self.heads)
                self.heads.append(parsed)
            else:
                number = _COMMENT if head.lstrip().startswith(b"#") else _UNREADABLE
            self.numbers[head] = number
        return number

    def series(self) -> Iterator[Series]:
        if not self.size:
            return
        numbers, stamps, values = map(np.concatenate, zip(*self.columns, strict=True))
        order = np.argsort(numbers.astype(np.min_scalar_type(numbers.max())), kind="stable")
        numbers, values = numbers[order], values[order]
        times_ms = np.nan_to_num(stamps[order]).round().astype(np.int64)
        for start, end in pairwise([0, *(np.flatnonzero(np.diff(numbers)) + 1), len(numbers)]):
            number, unstamped = divmod(int(numbers[start]), 2)
            times = None if unstamped else times_ms[start:end]
            yield Series(*self.heads[number], times, values[start:end])


def _split(block: Block, bad: BadRows) -> tuple[pa.Array, pa.Array, np.ndarray]:
    """What stands before and after the closing brace of each sample, and its line number."""
    lines = block.lines
    if b" # {" in lines.buffers()[2].to_pybytes():
        lines = pc.replace_substring_regex(lines, _EXEMPLAR, r"\1")
    parts = pc.split_pattern(lines, "}", max_splits=1, reverse=True)
    offsets = parts.offsets.to_numpy()
    labelled = np.diff(offsets) == 2
    others = np.flatnonzero(~labelled)
    # A series without labels names no GPU, so it is passed over like a comment.
    harmless = rf"^\s*(#|$|{_NAME}\s+[-+.0-9NI])"
    fine = matching(lines.take(others), harmless)
    bad.add_all(others[~fine] + block.first_line, "the line is not a whole sample")
    starts = offsets[:-1][labelled]
    line_numbers = np.flatnonzero(labelled) + block.first_line
    return parts.values.take(starts), parts.values.take(starts + 1), line_numbers


def _values_and_stamps(tails: pa.Array) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    words = pc.ascii_split_whitespace(pc.ascii_trim_whitespace(tails.view(pa.string())))
    offsets = words.offsets.to_numpy()
    starts, counts = offsets[:-1], np.diff(offsets)
    numbers, is_number = to_floats(words.values.view(pa.binary()))
    last = offsets[1:] - 1
    stamps = np.where(counts == 2, numbers[last], np.nan)
    readable = is_number[starts] & ((counts == 1) | (np.abs(stamps) < LAST_TIME_MS))
    return numbers[starts], np.where(readable, stamps, np.nan), readable


def _parse_head(text: str) -> tuple[str, dict[str, str]] | None:
    if not (head := _HEAD.match(text)):
        return None
    name, labels, position = head[1], {}, head.end()
    while position < len(text):
        if not (label := _LABEL.match(text, position)):
            return None
        value = _unescape(label[3]) if "\\" in label[3] else label[3]
        if key := label[1] or re.sub(r"\W", "_", label[2] or ""):
            labels[key] = value
        elif name:
            return None
        else:
            name = value
        position = label.end()
    return (name, labels) if name else None


def _unescape(value: str) -> str:
    return re.sub(r"\\(.)", lambda escape: "\n" if escape[1] == "n" else escape[1], value)


FORMATS = (Format("Prometheus text", _recognises, series_reader(_read_series)),)
