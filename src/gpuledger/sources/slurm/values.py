"""Slurm's spellings of single values, and a way to parse a column of them quickly."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from gpuledger.parsing.files import InputFile

Numbers = NDArray[np.float64]  # NaN is unknown
Mask = NDArray[np.bool_]

WAITING = ("PENDING", "REQUEUE_HOLD", "REQUEUE_FED", "RESV_DEL_HOLD", "SPECIAL_EXIT")
HOLDING = ("RUNNING", "SUSPENDED", "CONFIGURING", "STOPPED", "SIGNALING")
FAILED = ("FAILED", "CANCELLED", "OUT_OF_MEMORY", "TIMEOUT", "NODE_FAIL")

_DURATION = re.compile(r"(?:(\d{1,6})-)?(?:(\d{1,6}):)?(\d\d?):(\d\d)(?:\.\d+)?", re.ASCII)
_TASKS = re.compile(r"(\d{1,9})(?:-(\d{1,9})(?::([1-9]\d{0,8}))?)?", re.ASCII)


def per_distinct(column: pa.Array, parse: Callable[[str], Any], kind: pa.DataType) -> pa.Array:
    """Parse each distinct text of a column once."""
    coded = pc.dictionary_encode(column)
    return pa.array(map(parse, coded.dictionary.to_pylist()), kind).take(coded.indices)


def to_numbers(column: pa.Array) -> Numbers:
    return np.array(column.cast(pa.float64()).to_numpy(zero_copy_only=False), dtype=np.float64)


def to_mask(column: pa.Array) -> Mask:
    return np.array(column.fill_null(False).to_numpy(zero_copy_only=False), dtype=np.bool_)


def is_among(column: pa.Array, texts: tuple[str, ...]) -> Mask:
    return to_mask(pc.is_in(column, pa.array(texts)))


def whole_numbers(column: pa.Array) -> Numbers:
    """Words, such as UNLIMITED, are unknown."""
    digits = pc.and_(pc.ascii_is_decimal(column), pc.less(pc.binary_length(column), 12))
    return to_numbers(pc.if_else(digits, column, None))


def durations_s(column: pa.Array) -> Numbers:
    return to_numbers(per_distinct(column, _duration_s, pa.float64()))


def _duration_s(text: str) -> int | None:
    if not (match := _DURATION.fullmatch(text)):
        return None
    days, hours, minutes, seconds = (int(part or 0) for part in match.groups())
    return ((days * 24 + hours) * 60 + minutes) * 60 + seconds


def state_word(text: str) -> str | None:
    """`CANCELLED by 1` -> CANCELLED."""
    match = re.match(r"[A-Za-z_]+", text)
    return match[0].upper() if match else None


def array_tasks(job_id: str) -> int | None:
    """How many tasks `100_[4-99:5%2]` stands for; None where Slurm cut the list short."""
    tasks = 0
    for part in job_id.partition("[")[2].rstrip("]").partition("%")[0].split(","):
        if not (match := _TASKS.fullmatch(part)):
            return None
        tasks += len(range(int(match[1]), int(match[2] or match[1]) + 1, int(match[3] or 1)))
    return tasks


class JobRows:
    """Column names are in lower case. A column that the source lacks reads as empty."""

    def __init__(self, columns: Mapping[str, pa.Array], lines: NDArray[np.int64]) -> None:
        self.columns, self.lines = dict(columns), lines  # line 0: the source has no lines

    @classmethod
    def of(cls, rows: Sequence[Mapping[str, str]], lines: Sequence[int]) -> "JobRows":
        names = {name for row in rows for name in row}
        columns = {n: pa.array([row.get(n, "") for row in rows], pa.string()) for n in names}
        return cls(columns, np.array(lines, dtype=np.int64))

    def __len__(self) -> int:
        return len(self.lines)

    def __contains__(self, name: str) -> bool:
        return name in self.columns

    def __getitem__(self, name: str) -> pa.Array:
        return self.columns[name] if name in self else pa.repeat("", len(self))

    def first(self, *names: str) -> pa.Array:
        return self[next((name for name in names if name in self), "")]

    def text(self, name: str) -> pa.Array:
        """Null where blank."""
        return pc.if_else(pc.is_in(self[name], pa.array(["", "(null)"])), None, self[name])

    def where(self, keep: NDArray[np.bool_]) -> "JobRows":
        if keep.all():
            return self
        mask = pa.array(keep)
        return JobRows({n: c.filter(mask) for n, c in self.columns.items()}, self.lines[keep])


def full_job_id(raw_id: str, array_id: str, tasks: str, het_id: str, het_offset: str) -> str:
    """The id as sacct writes it: 104, 100_3, 100_[4-99] or 200+1."""
    if array_id not in ("", "0") and tasks:
        return f"{array_id}_{tasks}" if tasks.isdigit() else f"{array_id}_[{tasks}]"
    if het_id not in ("", "0"):
        return f"{het_id}+{het_offset or 0}"
    return raw_id


NO_TIME = ("", "Unknown", "None", "N/A", "0")
STAMP = r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d(?::\d\d)?(?:Z|[+-]\d\d:?\d\d)?|\d{9,10}"

_QUARTER_HOUR_S = 900  # clocks change only at multiples of this
_NEVER_S = 4_294_967_294  # Slurm's NO_VAL and INFINITE


@dataclass(frozen=True)
class Stamps:
    """Epoch seconds. The two readings differ only in the hour that the autumn repeats."""

    early: Numbers
    late: Numbers
    local: Mask
    unreadable: Mask


def read_stamps(column: pa.Array, file: InputFile) -> Stamps:
    epoch = pc.and_(pc.ascii_is_decimal(column), pc.is_in(pc.binary_length(column), _EPOCH_DIGITS))
    seconds = to_numbers(pc.if_else(epoch, column, None))
    written = ~to_mask(epoch) & ~is_among(column, NO_TIME)
    local = np.zeros(len(column), dtype=np.bool_)
    seconds[written], local[written] = _iso_seconds(column.filter(written))
    unreadable = written & np.isnan(seconds)
    seconds[seconds >= _NEVER_S] = np.nan
    local &= ~np.isnan(seconds)
    early, late = seconds, seconds.copy()
    if local.any():
        quarters, inverse = np.unique(seconds[local] // _QUARTER_HOUR_S, return_inverse=True)
        offsets = np.array([_offsets_s(quarter, file.zone()) for quarter in quarters])
        early[local] -= offsets[inverse, 0]
        late[local] -= offsets[inverse, 1]
    return Stamps(early, np.fmax(early, late), local, unreadable)


def stamps_of(texts: Sequence[str], file: InputFile) -> Stamps:
    return read_stamps(pa.array(texts, pa.string()), file)


def settle(start: Stamps, end: Stamps, held_s: Numbers) -> tuple[Numbers, Numbers]:
    """The readings of start and end that lie closest to `held_s` apart, or just in order."""
    starts = np.stack([start.early, start.early, start.late, start.late])
    ends = np.stack([end.early, end.late, end.early, end.late])
    misfit = np.abs(ends - starts - np.nan_to_num(held_s))
    best = np.where(ends >= starts, misfit, np.inf).argmin(axis=0)
    rows = np.arange(len(best))
    return starts[best, rows], ends[best, rows]


def to_ms(seconds: float) -> int | None:
    return None if np.isnan(seconds) else int(seconds) * 1000


_EPOCH_DIGITS = pa.array([9, 10], pa.int32())


def _iso_seconds(texts: pa.Array) -> tuple[Numbers, Mask]:
    """Seconds on the stamp's own clock where it is local, else since the epoch; and which."""
    try:
        if pc.all(pc.equal(pc.binary_length(texts), 19)).as_py():
            seconds = to_numbers(texts.cast(pa.timestamp("s")).cast(pa.int64()))
            return np.where(seconds > 0, seconds, np.nan), np.ones(len(texts), dtype=np.bool_)
    except pa.ArrowInvalid:
        pass  # one at a time, to find which
    pairs = [_one_iso(text) for text in texts.to_pylist()]
    return np.array([s for s, _ in pairs], np.float64), np.array([z for _, z in pairs], np.bool_)


def _one_iso(text: str) -> tuple[float, bool]:
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        return np.nan, False
    if moment.year < 1970 or ":" not in text:
        return np.nan, False
    if moment.tzinfo:
        return moment.timestamp(), False
    return (moment - datetime(1970, 1, 1)).total_seconds(), True


def _offsets_s(quarter: float, zone: ZoneInfo) -> list[float]:
    wall = datetime(1970, 1, 1) + timedelta(seconds=quarter * _QUARTER_HOUR_S)
    return [(zone.utcoffset(wall.replace(fold=f)) or timedelta()).total_seconds() for f in (0, 1)]


_RULE = re.compile(r" *-+( +-+)+ *")


@dataclass(frozen=True)
class FixedWidth:
    names: tuple[str, ...]  # in lower case
    spans: tuple[tuple[int, int], ...]
    rule_index: int

    @classmethod
    def find(cls, lines: list[str]) -> "FixedWidth | None":
        for index, line in enumerate(lines[1:], 1):
            if _RULE.fullmatch(line):
                spans = tuple(match.span() for match in re.finditer("-+", line))
                names = (lines[index - 1][a:b].replace(" ", "").lower() for a, b in spans)
                return cls(tuple(names), spans, index)
        return None

    def is_data(self, line: str) -> bool:
        """False for blank lines, and for the headings of an export appended to the first."""
        heading = line.replace(" ", "").lower().strip("\ufeff") == "".join(self.names)
        return bool(line.strip()) and not heading and not _RULE.fullmatch(line)

    def cells(self, line: str) -> list[str]:
        raw = line.encode()  # Slurm pads bytes, not characters
        return [raw[a:b].decode(errors="replace").strip() for a, b in self.spans]


_HEADER_WITHIN_LINES = 20  # a saved terminal has prompts and warnings above it


def top_lines(file: InputFile) -> list[str]:
    return file.head.split("\n", _HEADER_WITHIN_LINES)[:_HEADER_WITHIN_LINES]
