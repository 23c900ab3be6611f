"""Leaves out a file's rows that are dated in the future, or years from all its others."""

import math
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpuledger.parsing.arrays import to_mask, to_numbers, with_column
from gpuledger.parsing.files import BadRows, InputFile
from gpuledger.records.batch import Batch, Record, Samples
from gpuledger.records.times import DAY_MS, HOUR_MS, from_ms

GAP_DAYS = 550  # a year and a half: a year mistyped by two is further, a quiet year is not
# Rows beyond such a gap are a history of their own if they pass any one of these.
MOST_DAYS, MOST_SHARE, MOST_ROWS = 3, 0.1, 100_000

_UNSET_DAYS = 20 * 365  # dates before 1990 come from a clock or a field that was never set
_LAST_DAY = 100_000
_WIDEST_OFFSET_MS = 26 * HOUR_MS  # between any two zones
_CURE = "Correct or remove them, or give rows that are right in a file of their own."


@dataclass(frozen=True)
class _Dating:
    """A row is dated by the last of its `columns` that has a value."""

    columns: tuple[str, ...]
    name: str | None = None  # the column that tells which row it is
    ahead_ms: int = HOUR_MS  # how far past this machine's clock it may be
    shows_zone: bool = False  # whether rows some hours ahead mean that the zone is wrong


_SAMPLES = _Dating(("time_ms",), "host", shows_zone=True)
_DATINGS = {
    "attempts": _Dating(("submit_ms", "start_ms", "end_ms"), "job_id", shows_zone=True),
    "log_events": _Dating(("stamp_ms",), ahead_ms=_WIDEST_OFFSET_MS),  # on a clock of any zone
    "outages": _Dating(("end_ms",), "node", ahead_ms=GAP_DAYS * DAY_MS),  # they may be planned
    "serving_samples": _Dating(("time_ms",)),
    "usage": _Dating(("time_ms",), "item", ahead_ms=_WIDEST_OFFSET_MS),  # often just a date
}


def without_stray_dates(records: Iterable[Record], file: InputFile) -> Iterator[Record]:
    """Judges by these records alone. Only rows that may yet prove stray are held back."""
    dates = _DateFilter(file, time.time_ns() // 1_000_000)
    for record in records:
        if isinstance(record, Samples):
            yield from dates.add(record, _SAMPLES)
        elif isinstance(record, Batch):
            record = _without_unknowable_times(record, dates.now_ms)
            dating = _DATINGS.get(record.table)
            yield from dates.add(record, dating) if dating and len(record.rows) else [record]
        else:
            yield record
    yield from dates.finish()


def is_future(time_ms: int | None) -> bool:
    """For a reader that dates a whole listing by its latest stamp."""
    return time_ms is not None and time_ms > time.time_ns() // 1_000_000 + HOUR_MS


class _DateFilter:
    def __init__(self, file: InputFile, now_ms: int) -> None:
        self.now_ms, self._file, self._bad = now_ms, file, BadRows(file)
        self._rows_by_day: Counter[int] = Counter()
        self._held: list[tuple[Batch | Samples, _Dating]] = []
        self._passed_rows = 0
        self._hours_ahead = 0.0  # of the furthest row that another zone would bring back

    def add(self, record: Batch | Samples, dating: _Dating) -> Iterator[Record]:
        if isinstance(record, Samples) and self._is_plain(record.rows["time_ms"]):
            yield record
            return
        record = self._possible(record, dating)
        days = _days(_dates_ms(record, dating))
        counts = np.bincount(days + 1)[1:]
        self._rows_by_day.update({int(day): int(counts[day]) for day in np.flatnonzero(counts)})
        suspect = _among(days, [run for run in self._runs() if self._is_small(run)])
        if suspect.any():
            self._held.append((_only(record, suspect), dating))
        yield from self._passed(record, ~suspect)

    def finish(self) -> Iterator[Record]:
        if self._hours_ahead and self._file.used_timezone:
            raise self._file.error(
                f"read as {self._file.options.timezone}, its times reach {self._hours_ahead:.1f} "
                "hours into the future, so the time zone is probably wrong",
                f"Give the zone that it was written in, such as --timezone {self._zone_ahead()}. "
                "If the zone is right, remove what has not happened yet.",
            )
        strays = self._strays()
        for record, dating in self._held:
            dates_ms = _dates_ms(record, dating)
            stray = _among(_days(dates_ms), strays)
            self._reject(record, dating, stray, dates_ms, "is dated {}, years from the others")
            yield from self._passed(record, ~stray)
        yield from self._bad.finish(self._passed_rows, _CURE)

    def _is_plain(self, time_ms: pa.ChunkedArray) -> bool:
        """Count a batch that is a history by itself, and past, without going through its rows."""
        if len(time_ms) <= MOST_ROWS or time_ms.null_count:
            return False
        first_ms, last_ms = time_ms.to_numpy().min(), time_ms.to_numpy().max()
        first, last = int(first_ms // DAY_MS), int(last_ms // DAY_MS)
        if first < 0 or last - first > GAP_DAYS or last_ms > self.now_ms:
            return False
        self._rows_by_day.update([last])
        self._rows_by_day[first] += len(time_ms) - 1
        self._passed_rows += len(time_ms)
        return True

    def _possible(self, record: Batch | Samples, dating: _Dating) -> Batch | Samples:
        """Without the rows that need no others to show that they are wrong."""
        dates_ms, start_ms = _dates_ms(record, dating), _times_ms(record.rows, "start_ms")
        if _is(record, "outages"):  # its end may be a guess, or far off to mean "for good"
            ahead_ms = np.where(_are(record.rows, "kind", "reserved"), np.nan, start_ms)
        else:
            ahead_ms = np.fmax(dates_ms, start_ms)
        future = ahead_ms > self.now_ms + dating.ahead_ms
        if dating.shows_zone and future.any():
            lead_ms = ahead_ms[future] - self.now_ms
            lead_ms = lead_ms.max(initial=0, where=lead_ms <= _WIDEST_OFFSET_MS)
            self._hours_ahead = max(self._hours_ahead, lead_ms / HOUR_MS)
        self._reject(record, dating, future, ahead_ms, "is dated {}, in the future")
        start_ms = np.where(np.isnan(start_ms), _times_ms(record.rows, "submit_ms"), start_ms)
        unset = (start_ms < _UNSET_DAYS * DAY_MS) & (dates_ms - start_ms > _UNSET_DAYS * DAY_MS)
        unset &= ~future
        self._reject(record, dating, unset, start_ms, "starts on {}, decades before it ends")
        return _only(record, ~future & ~unset)

    def _runs(self) -> list[list[int]]:
        """The days that have rows, split at each gap."""
        days = np.array(sorted(self._rows_by_day), np.int64)
        runs = np.split(days, np.flatnonzero(np.diff(days) > GAP_DAYS) + 1)
        return [run.tolist() for run in runs if len(run)]

    def _rows(self, run: list[int]) -> int:
        return sum(self._rows_by_day[day] for day in run)

    def _is_small(self, run: list[int]) -> bool:
        return (len(run) <= MOST_DAYS or run[-1] < _UNSET_DAYS) and self._rows(run) <= MOST_ROWS

    def _strays(self) -> list[list[int]]:
        runs = self._runs()
        unset = [run for run in runs if run[-1] < _UNSET_DAYS]
        if len(unset) == len(runs):  # a trace, whose times count from its start
            unset = []
        if not all(map(self._is_small, unset)):
            raise self._file.error(
                f"over {MOST_ROWS:,} of its rows are dated {_date(unset[0][0] * DAY_MS)} or soon "
                "after, and others decades later",
                "Remove the rows of the clock that was not set.",
            )
        runs = runs[len(unset) :]
        total = sum(map(self._rows, runs))
        if 2 * max(map(self._rows, runs), default=0) <= total:  # none is the body of the file
            return unset
        few = min(max(1, MOST_SHARE * total), total - 1)
        return unset + [run for run in runs if self._is_small(run) and self._rows(run) <= few]

    def _passed(self, record: Batch | Samples, keep: np.ndarray) -> Iterator[Record]:
        if keep.any():
            self._passed_rows += int(np.count_nonzero(keep))
            yield _only(record, keep)

    def _reject(
        self,
        record: Batch | Samples,
        dating: _Dating,
        faulty: np.ndarray,
        dates_ms: np.ndarray,
        fault: str,
    ) -> None:
        if len(rows := np.flatnonzero(faulty)):
            first = record.rows.slice(rows[0], 1).select(_present(record.rows, [dating.name]))
            names = [name for name in first.to_pydict().get(dating.name, ()) if name]
            which = f"a row of {names[0][:60]!r}" if names else "a row"
            self._bad.add(None, f"{which} {fault.format(_date(dates_ms[rows[0]]))}", len(rows))

    def _zone_ahead(self) -> str:
        """A zone in which the latest time has passed. The sign of these names is reversed."""
        offset = from_ms(self.now_ms).astimezone(self._file.options.timezone).utcoffset()
        offset_hours = offset.total_seconds() / 3600 if offset else 0
        hours = min(14, math.ceil(offset_hours + self._hours_ahead - 0.1))
        return f"Etc/GMT{-hours:+}" if hours else "UTC"


def _without_unknowable_times(batch: Batch, now_ms: int) -> Batch:
    """A wrong time that the row's hours do not depend on is just unknown."""
    rows, latest_ms = batch.rows, now_ms + HOUR_MS
    if batch.table == "nodes":
        return _changed(batch, "seen_ms", _times_ms(rows, "seen_ms") > now_ms + _WIDEST_OFFSET_MS)
    if batch.table != "attempts":
        return batch
    start_ms, end_ms = _times_ms(rows, "start_ms"), _times_ms(rows, "end_ms")
    # The end of a job that still runs is a plan, unless it is far past the job's limit. Such a
    # runaway keeps just enough of it to be known as one.
    ahead = _are(rows, "finished", False) & (end_ms > latest_ms)
    limit_s, paused_s = _times_ms(rows, "time_limit_s"), _times_ms(rows, "suspended_s")
    overdue_ms = start_ms + 1100 * limit_s + 1000 * np.nan_to_num(paused_s) + 2 * HOUR_MS
    runaway = ahead & (limit_s > 0) & (overdue_ms < np.fmin(end_ms, latest_ms))
    batch = _changed(
        batch, "end_ms", runaway, pa.array(np.where(runaway, overdue_ms, 0).astype(np.int64))
    )
    batch = _changed(batch, "end_ms", ahead & ~runaway)
    for name in ("submit_ms", "eligible_ms"):
        time_ms = _times_ms(rows, name)
        waited_years = np.fmin(start_ms, end_ms) - time_ms > GAP_DAYS * DAY_MS
        after_the_run = (time_ms > latest_ms) & (start_ms <= latest_ms)
        batch = _changed(batch, name, (waited_years & (start_ms >= 0)) | after_the_run)
    return batch


def _changed(batch: Batch, name: str, where: np.ndarray, values: pa.Array | None = None) -> Batch:
    """With `values` in those rows of the column; given none, they become unknown."""
    if not where.any():
        return batch
    column = pc.if_else(where, values, batch.rows[name])
    return replace(batch, rows=with_column(batch.rows, name, column))


def _dates_ms(record: Batch | Samples, dating: _Dating) -> np.ndarray:
    """NaN for a row that is not to be set against the others."""
    if not (names := _present(record.rows, dating.columns)):
        return np.full(len(record.rows), np.nan)
    dates_ms = _times_ms(record.rows, names[0])
    for name in names[1:]:
        dates_ms = np.where(np.isnan(later_ms := _times_ms(record.rows, name)), dates_ms, later_ms)
    if _is(record, "outages"):
        planned = _are(record.rows, "kind", "reserved") | (dates_ms > time.time() * 1000)
        return np.where(planned, np.nan, dates_ms)
    return dates_ms


def _times_ms(rows: pa.Table, name: str) -> np.ndarray:
    if name not in rows.column_names:
        return np.broadcast_to(np.nan, len(rows))
    return to_numbers(rows[name])


def _days(dates_ms: np.ndarray) -> np.ndarray:
    """Days since 1970, or -1 for a row with no date."""
    days = np.clip(dates_ms / DAY_MS, 0, _LAST_DAY)
    return np.where(np.isnan(days), -1, days).astype(np.int64)


def _among(days: np.ndarray, runs: list[list[int]]) -> np.ndarray:
    among = np.zeros(len(days), dtype=bool)
    for run in runs:
        among |= (days >= run[0]) & (days <= run[-1])
    return among


def _are(rows: pa.Table, name: str, value: object) -> np.ndarray:
    if name not in rows.column_names:
        return np.zeros(len(rows), dtype=bool)
    return to_mask(pc.equal(rows[name], value))


def _is(record: Batch | Samples, table: str) -> bool:
    return isinstance(record, Batch) and record.table == table


def _present(rows: pa.Table, names: Iterable[str | None]) -> list[str]:
    return [name for name in names if name and name in rows.column_names]


def _only(record: Batch | Samples, keep: np.ndarray) -> Batch | Samples:
    return record if keep.all() else replace(record, rows=record.rows.filter(keep))


def _date(time_ms: float) -> str:
    return f"{from_ms(int(np.clip(time_ms, 0, 253_402_214_400_000))):%Y-%m-%d}"
