"""Columns of dates and times, and the one way from a wall clock's time to epoch milliseconds.

When clocks go back, an hour comes twice. A time in it is settled by the one that it must follow
(`Times.after`), by the length between two (`settle`), or by the order of a log (`LogClock`).
"""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta, tzinfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from gpuledger.parsing.arrays import Mask, Numbers
from gpuledger.parsing.times import EITHER_ORDER, parse_date

LATEST_MS = 5e12  # the year 2128

_QUARTER_HOUR_MS = 900_000  # clocks change on one
_PART_VALUES = 4096  # read together, so that an odd one costs little
_JITTER_MS = 5_000  # a log's times may step back by this much on one pass


@dataclass(frozen=True)
class Times:
    """Epoch milliseconds, NaN where blank. The two passes differ only in a repeated hour."""

    ms: Numbers
    second_pass_ms: Numbers

    def after(self, floor_ms: Numbers) -> Numbers:
        """The first pass, unless only the second is at or after the floor."""
        later = (self.ms < floor_ms) & (self.second_pass_ms >= floor_ms)
        return np.where(later, self.second_pass_ms, self.ms)


def parse_dates(values: pa.Array, day_first: bool | None = None) -> tuple[Numbers, Mask]:
    """As `parse_date`, for each of many texts."""
    time_ms, local = np.full(len(values), np.nan), np.zeros(len(values), dtype=np.bool_)
    for first in range(0, len(values), _PART_VALUES):
        part = slice(first, first + _PART_VALUES)
        time_ms[part], local[part] = _parse_part(values[part], day_first)
    return time_ms, local


def _parse_part(values: pa.Array, day_first: bool | None) -> tuple[np.ndarray, np.ndarray]:
    iso = values
    if "-" not in values[0].as_py()[:5]:  # nvidia-smi writes 2026/03/01, and its dmon 20260301
        iso = pc.replace_substring_regex(values, r"^(\d{4})/?(\d\d)/?(\d\d) ", r"\1-\2-\3 ")
    for zone in (None, "UTC"):
        try:
            iso.slice(0, 1).cast(pa.timestamp("us", zone))  # a failure on every value is slow
            time_us = iso.cast(pa.timestamp("us", zone)).cast(pa.int64()).to_numpy()
        except pa.ArrowInvalid:
            continue
        return time_us // 1000, np.full(len(values), zone is None)
    time_ms, local = zip(*(parse_date(v, day_first) for v in values.to_pylist()), strict=True)
    return np.array(time_ms), np.array(local)


def is_day_first(values: pa.Array) -> bool | None:
    """The order of dates such as 01/02/2026, where some fit only one and none only the other."""
    parts = pc.extract_regex(values, EITHER_ORDER).drop_null()
    first, second = (parts.field(n).cast(pa.int8()).to_numpy().max(initial=0) > 12 for n in (0, 1))
    return None if first == second else bool(first)


def in_zone(wall_ms: Numbers, local: Mask, zone: Callable[[], tzinfo]) -> tuple[Times, Mask]:
    """The `local` ones moved out of the zone, and which are in a repeated or skipped hour.

    The zone is asked for only if one is local. A skipped hour is read as if clocks had not changed.
    """
    if not local.any():
        return Times(wall_ms, wall_ms), local
    quarters = np.where(local, wall_ms, 0).astype(np.int64) // _QUARTER_HOUR_MS
    encoded, clock = pc.dictionary_encode(pa.array(quarters)), zone()
    walls = [
        datetime(1970, 1, 1) + timedelta(milliseconds=quarter * _QUARTER_HOUR_MS)
        for quarter in encoded.dictionary.to_pylist()
    ]
    passes = []
    for fold in (0, 1):
        offsets = np.array([clock.utcoffset(wall.replace(fold=fold)) for wall in walls], "m8[ms]")
        passes.append(wall_ms - offsets.astype(np.int64)[encoded.indices.to_numpy()] * local)
    return Times(passes[0], np.maximum(*passes)), local & (passes[0] != passes[1])


def settle(start: Times, end: Times, length_ms: Numbers) -> tuple[Numbers, Numbers]:
    """The passes of start and end that lie closest to the length apart, or just in order."""
    starts = np.stack([start.ms, start.ms, start.second_pass_ms, start.second_pass_ms])
    ends = np.stack([end.ms, end.second_pass_ms, end.ms, end.second_pass_ms])
    misfit = np.abs(ends - starts - np.nan_to_num(length_ms))
    best = np.where(ends >= starts, misfit, np.inf).argmin(axis=0)
    rows = np.arange(len(best))
    return starts[best, rows], ends[best, rows]


class LogClock:
    """Reads the times of a log, block by block in the order that they were written."""

    def __init__(self, zone: Callable[[], tzinfo]) -> None:
        self._zone = zone
        self._day_first: bool | None = None
        self._previous_ms, self._in_second_pass = np.nan, False

    def to_ms(self, stamps: pa.Array) -> Numbers:
        """Epoch milliseconds, NaN where a stamp cannot be read."""
        encoded = pc.dictionary_encode(stamps)
        if self._day_first is None:
            self._day_first = is_day_first(encoded.dictionary)
        time_ms, local = parse_dates(encoded.dictionary, self._day_first)
        rows: NDArray[np.int32] = encoded.indices.to_numpy()
        time_ms, local = time_ms[rows], local[rows]
        time_ms[(time_ms < 0) | (time_ms > LATEST_MS)] = np.nan
        if (local := local & ~np.isnan(time_ms)).any():
            time_ms[local] = self._in_order(time_ms[local])
        return time_ms

    def _in_order(self, wall_ms: Numbers) -> Numbers:
        """The second pass runs from a step backwards until the times leave the repeated hour."""
        times, _ = in_zone(wall_ms, np.ones(len(wall_ms), dtype=np.bool_), self._zone)
        repeated_ms = times.second_pass_ms - times.ms
        steps_ms = np.diff(wall_ms, prepend=self._previous_ms)
        rows = np.arange(1, len(wall_ms) + 1)
        outside = (repeated_ms == 0) | ~(np.abs(steps_ms) <= repeated_ms)
        left = np.maximum.accumulate(np.where(outside, rows, -1))
        before = 0 if self._in_second_pass else -1
        stepped_back = np.maximum.accumulate(np.where(steps_ms < -_JITTER_MS, rows, before))
        second_pass = stepped_back > left
        self._previous_ms, self._in_second_pass = wall_ms[-1], bool(second_pass[-1])
        return np.where(second_pass, times.second_pass_ms, times.ms)
