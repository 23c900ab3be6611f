"""What Slurm's commands have in common: rows of jobs, fixed columns, times and durations."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from gpuledger.parsing.arrays import (
    Mask,
    Numbers,
    is_among,
    matching,
    per_distinct,
    to_mask,
    to_numbers,
)
from gpuledger.parsing.files import InputFile
from gpuledger.parsing.local_times import Times, in_zone, parse_dates

WAITING = ("PENDING", "REQUEUE_HOLD", "REQUEUE_FED", "RESV_DEL_HOLD", "SPECIAL_EXIT")
HOLDING = ("RUNNING", "SUSPENDED", "CONFIGURING", "STOPPED", "SIGNALING")
FAILED = ("FAILED", "CANCELLED", "OUT_OF_MEMORY", "TIMEOUT", "NODE_FAIL")

_DURATION = re.compile(r"(?:(\d{1,6})-)?(?:(\d{1,6}):)?(\d\d?):(\d\d)(?:\.\d+)?", re.ASCII)
_TASKS = re.compile(r"(\d{1,9})(?:-(\d{1,9})(?::([1-9]\d{0,8}))?)?", re.ASCII)

_NO_TIME = ("", "Unknown", "None", "N/A", "0")

_NEVER_S = 4_294_967_294  # Slurm's NO_VAL and INFINITE

_RULE = re.compile(r" *-+( +-+)+ *")

_HEADER_WITHIN_LINES = 20  # a saved terminal has prompts and warnings above it


def whole_numbers(column: pa.Array) -> Numbers:
    """Words, such as UNLIMITED, are unknown."""
    digits = pc.and_(pc.ascii_is_decimal(column), pc.less(pc.binary_length(column), 12))
    return to_numbers(pc.if_else(digits, column, None))


def durations_s(column: pa.Array) -> Numbers:
    """As `duration_s`, with NaN for None."""
    return to_numbers(per_distinct(column, duration_s, pa.float64()))


def duration_s(text: str) -> int | None:
    """Seconds, from [days-][hours:]minutes:seconds; None for a word, such as UNLIMITED."""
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


@dataclass(frozen=True)
class Stamps(Times):
    """A column of Slurm's times, with which of them had no offset, and which are no time at all."""

    local: Mask
    unreadable: Mask


def read_stamps(texts: pa.Array | Sequence[str], file: InputFile) -> Stamps:
    """From epoch seconds, or ISO times that are local unless they carry an offset."""
    column = texts if isinstance(texts, pa.Array) else pa.array(texts, pa.string())
    digits = pc.binary_length(column).to_numpy()
    epoch = to_mask(pc.ascii_is_decimal(column)) & (digits >= 9) & (digits <= 10)
    time_ms = to_numbers(pc.if_else(epoch, column, None)) * 1000
    local = np.zeros(len(column), dtype=np.bool_)
    if (written := ~epoch & (digits > 0)).any():
        written &= ~is_among(column, _NO_TIME)
        # Slurm writes no other form with a year, and a spreadsheet's has lost the seconds.
        iso = written & matching(column, r"^\d{4}[^/.].*:")
        wall_ms, local[iso] = parse_dates(column.filter(iso))
        time_ms[iso] = np.where(wall_ms > 0, wall_ms // 1000 * 1000, np.nan)
    unreadable = written & np.isnan(time_ms)
    time_ms[time_ms >= _NEVER_S * 1000] = np.nan
    local &= ~np.isnan(time_ms)
    times, _ = in_zone(time_ms, local, file.zone)
    return Stamps(times.ms, times.second_pass_ms, local, unreadable)


def whole_ms(time_ms: float) -> int | None:
    """None for NaN."""
    return None if np.isnan(time_ms) else int(time_ms)


@dataclass(frozen=True)
class FixedWidth:
    """The columns of Slurm's default tables, which a line of dashes marks."""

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


def top_lines(file: InputFile) -> list[str]:
    """The lines among which a header is looked for."""
    return file.head.split("\n", _HEADER_WITHIN_LINES)[:_HEADER_WITHIN_LINES]
