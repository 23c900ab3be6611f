"""Samples on disk: a file for each UTC day and shard of hosts, sorted by series and time."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

import numpy as np
import pyarrow as pa

from gpuledger.records.schemas import SERIES
from gpuledger.records.times import DAY_MS, Window
from gpuledger.store.intervals import GAPS_AROUND
from gpuledger.store.manifest import StoredFile
from gpuledger.store.readings import LEAST, Readings, run_starts
from gpuledger.store.snapshot import Snapshot

SHARDS = 16

STORED_SERIES = pa.schema([("series", pa.int64()), ("shard", pa.int32()), *SERIES])
# What each day holds, so that hosts, labels and intervals resolve without reading samples.
SAMPLE_DAYS = pa.schema(
    [
        ("series", pa.int64()),
        ("shard", pa.int32()),
        ("label", pa.string()),
        ("first_ms", pa.int64()),
        ("last_ms", pa.int64()),
        ("gaps", pa.int64()),  # between that day's samples of the series, whatever their label
        ("median_gap_ms", pa.int64()),
        ("first_usual_ms", pa.int64()),  # these two are null in a day that format 1 wrote
        ("longest_usual_ms", pa.int64()),
    ]
)


def sample_files(store: Snapshot, window: Window, shards: Collection[int]) -> Iterator[StoredFile]:
    """The files with samples in the window, either end included, oldest first."""
    for day in range(window.start_ms // DAY_MS, window.end_ms // DAY_MS + 1):
        for shard in shards:
            if file := store.file("samples", f"{day}_{shard}"):
                yield file


def read_series(
    store: Snapshot, window: Window, shards: Collection[int], metrics: Sequence[str]
) -> dict[int, list[Readings]]:
    """Each series' samples in the window, either end included, as pieces in order of time.

    With them come the neighbours by which their gaps are judged, from the same UTC days.
    """
    pieces = defaultdict(list)
    columns = [*metrics, *(LEAST[name] for name in metrics if name in LEAST)]
    for file in sample_files(store, window, shards):
        for series, rows in store.read_samples(file, columns).items():
            inside = window.start_ms <= rows.time_ms[0] and rows.time_ms[-1] <= window.end_ms
            pieces[series].append(rows if inside else _near(rows, window))
    return pieces


def _near(rows: Readings, window: Window) -> Readings:
    """A series' rows in the window, with `GAPS_AROUND` gaps on each side."""
    time_ms, pace_ms = rows.time_ms, rows.pace_ms()
    if len(rows.labels) > 1:
        pace_ms = pace_ms[run_starts(pace_ms)]
    before, after = pace_ms.searchsorted([window.start_ms, window.end_ms + 1])
    before, after = before - GAPS_AROUND - 1, after + GAPS_AROUND
    first = time_ms.searchsorted(pace_ms[before]) if before > 0 else 0
    last = time_ms.searchsorted(pace_ms[after], "right") if after < len(pace_ms) else len(time_ms)
    # A short piece is copied, so that the rest of its day need not stay in memory.
    return rows.take(np.arange(first, last) if last - first < len(rows) / 2 else slice(first, last))
