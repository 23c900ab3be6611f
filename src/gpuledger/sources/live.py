"""What the live sources share: their interface, and which times each has been read for."""

import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal, Protocol

from gpuledger.records.batch import Record
from gpuledger.records.times import DAY_MS, HOUR_MS, Window, clipped, from_ms, joined, to_ms

Cursor = Mapping[str, Any]  # JSON; how far a source has been read

SECOND_READING_AFTER_MS = HOUR_MS

# What `doctor` looks for: each reading's name in dcgm-exporter, and the loss without it.
WANTED_READINGS = {
    "utilization": ("DCGM_FI_DEV_GPU_UTIL", "idle time cannot be told from busy"),
    "tensor_active": ("DCGM_FI_PROF_PIPE_TENSOR_ACTIVE", "MFU needs training logs"),
    "sm_clock_mhz": ("DCGM_FI_DEV_SM_CLOCK", "MFU reads too high on a throttled GPU"),
    "power_w": ("DCGM_FI_DEV_POWER_USAGE", "utilization cannot be checked against power"),
    "memory_used_mib": ("DCGM_FI_DEV_FB_USED", "memory use is unknown"),
}


class SourceError(Exception):
    """A source is down, slow or refuses. The message never holds a secret."""

    def __init__(self, cause: str, cure: str) -> None:
        self.cause, self.cure = cause, cure
        super().__init__(f"{cause} {cure}")


@dataclass(frozen=True)
class Piece:
    """Records, and the cursor that is saved in the same commit.

    Its notices replace the source's earlier ones on its `span`, or else on its `subject`.
    """

    what: str  # for the progress line, such as "jobs of 2026-03-02"
    records: Iterable[Record]
    cursor: Cursor | None  # None: as it was
    span: Window | None = None  # of a slice of time; its notices bear on that time alone
    subject: str | None = None  # what was read whole, such as a file


@dataclass(frozen=True)
class Check:
    """One line of what `doctor` finds."""

    subject: str
    status: Literal["ok", "warning", "problem"]
    finding: str
    cure: str = ""


class Collector(Protocol):
    """One object serves all the rounds of a `collect --every`. It only ever reads."""

    @property
    def name(self) -> str:
        """Names the source in messages, and keys its cursor: the same in every run."""

    @property
    def cluster(self) -> str | None:
        """The cluster that all its records belong to, where the configuration says."""

    def collect(
        self, cursor: Cursor, start_ms: int | None, now_ms: int, end_ms: int | None = None
    ) -> Iterator[Piece]:
        """What is new since `cursor`, then back to `start_ms`. Raises SourceError.

        A source that keeps the past reads nothing after `end_ms`.
        """

    def rewound(self, cursor: Cursor, span: Window) -> Cursor:
        """A cursor from which the span is read again, as far as the source still has it."""

    def check(self) -> Iterator[Check]:
        """For `doctor`: what works, what does not, and the cure. Raises nothing."""


@dataclass(frozen=True)
class Reach:
    """How far back a source is read again, to find records that came late."""

    overlap_ms: int  # how much of the last run each run reads again
    second_reading_ms: int  # how much further back the second reading begins


class Coverage:
    """The times that a source has been read for, and so which to ask for next.

    Records can reach a server late, above all after it was down. So whatever was read as new is
    read a second time, an hour or more later.
    """

    def __init__(
        self,
        saved: Cursor,
        reach: Reach,
        start_ms: int | None,
        now_ms: int,
        end_ms: int | None = None,
    ) -> None:
        self.now_ms = now_ms // 1000 * 1000
        starts_ms = [ms for ms in (start_ms, saved.get("start_ms")) if ms is not None]
        self.end_ms = self.now_ms if end_ms is None else min(end_ms // 1000 * 1000, self.now_ms)
        if end_ms is None:
            self.start_ms = min(starts_ms, default=_last_month_ms(now_ms)) // 1000 * 1000
            self._kept_start_ms: int | None = self.start_ms
        else:  # later runs are not to fill all the time from this one's start
            self.start_ms = (
                (_last_month_ms(end_ms) if start_ms is None else start_ms) // 1000 * 1000
            )
            self._kept_start_ms = saved.get("start_ms")
        self._read = [Window(*span) for span in saved.get("read", ())]
        self._again = [Window(*span) for span in saved.get("again", ())]
        if self._read and end_ms is None:
            newest_ms = self._read[-1].end_ms
            self.forget(Window(min(newest_ms, self.now_ms) - reach.overlap_ms, newest_ms))
        older_ms, newer_ms = saved.get("marks_ms", (self.now_ms, self.now_ms))
        if end_ms is None and abs(self.now_ms - newer_ms) >= SECOND_READING_AFTER_MS:
            self.forget(Window(older_ms - reach.second_reading_ms, newer_ms))
            older_ms, newer_ms = min(newer_ms, self.now_ms), self.now_ms
        self._marks_ms = [older_ms, newer_ms]

    def next_slice(self, length_ms: int) -> Window | None:
        """The newest time that is still to be read. It lies in one UTC day, which can be undone."""
        for wanted in (Window(self.start_ms, self.end_ms), *self._again):
            if unread := self._newest_unread(wanted):
                midnight_ms = (unread.end_ms - 1) // DAY_MS * DAY_MS
                start_ms = max(unread.start_ms, unread.end_ms - length_ms, midnight_ms)
                return Window(start_ms, unread.end_ms)
        return None

    def _newest_unread(self, wanted: Window) -> Window | None:
        end_ms, floor_ms = wanted.end_ms, wanted.start_ms
        for span in reversed(self._read):
            if span.end_ms < end_ms:
                floor_ms = max(floor_ms, span.end_ms)
                break
            end_ms = min(end_ms, span.start_ms)
        return Window(floor_ms, end_ms) if floor_ms < end_ms else None

    def oldest_ms(self) -> int:
        """Of all that was read, or is to be."""
        return min([self.start_ms, *(span.start_ms for span in (*self._read, *self._again))])

    def oldest_unread_ms(self) -> int:
        begun = (span.end_ms for span in self._read if span.start_ms <= self.start_ms)
        return max([self.start_ms, *begun])

    def add(self, span: Window) -> None:
        self._read = joined([*self._read, span])

    def forget(self, span: Window) -> None:
        self._read = _without(self._read, span)

    def forget_all(self) -> None:
        self._read = []

    def saved(self) -> Cursor:
        return {
            "start_ms": self._kept_start_ms,
            "read": _as_saved(self._read),
            "again": _as_saved(filter(self._newest_unread, self._again)),
            "marks_ms": self._marks_ms,
        }

    def describe(self, span: Window) -> str:
        """For the progress line, once `span` is added."""
        read = clipped(self._read, Window(self.start_ms, self.end_ms))
        read_ms = sum(each.end_ms - each.start_ms for each in read)
        percent = min(100, 100 * read_ms // max(1, self.end_ms - self.start_ms))
        return f"from {from_ms(span.start_ms):%Y-%m-%d %H:%M} UTC ({percent}%)"


def rewound(saved: Cursor, span: Window) -> Cursor:
    """A saved `Coverage` that will read again whatever it has read of the span."""
    read = [Window(*each) for each in saved.get("read", ())]
    return {
        **saved,
        "read": _as_saved(_without(read, span)),
        "again": [*saved.get("again", ()), *_as_saved(clipped(read, span))],
    }


def _as_saved(spans: Iterable[Window]) -> list[list[int]]:
    return [[span.start_ms, span.end_ms] for span in spans]


def _without(spans: list[Window], gone: Window) -> list[Window]:
    before = [Window(each.start_ms, min(each.end_ms, gone.start_ms)) for each in spans]
    after = [Window(max(each.start_ms, gone.end_ms), each.end_ms) for each in spans]
    return sorted(each for each in before + after if each.start_ms < each.end_ms)


def _last_month_ms(now_ms: int) -> int:
    """The start of last month in every time zone: they are from 12 hours behind UTC to 14 ahead."""
    this_month = from_ms(now_ms - 12 * HOUR_MS).replace(day=1)
    last_month = from_ms(to_ms(this_month) - DAY_MS).replace(day=1)
    return to_ms(last_month) // DAY_MS * DAY_MS - 14 * HOUR_MS


class Pace:
    """Leaves a server as much time to itself as the last request took."""

    def __init__(self) -> None:
        self._next_s = 0.0

    @contextmanager
    def turn(self) -> Iterator[None]:
        time.sleep(max(0.0, self._next_s - time.monotonic()))
        began_s = time.monotonic()
        yield
        self._next_s = 2 * time.monotonic() - began_s
