import time
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pytest

from gpuledger.errors import InputError, Notice
from gpuledger.parsing.files import InputFile, ReadOptions
from gpuledger.records.batch import Batch, Samples
from gpuledger.records.times import DAY_MS, HOUR_MS, from_ms
from gpuledger.sources import stray_dates
from tests.commands import answer, run, write

T0 = 1_772_409_600_000  # 2026-03-02
YEAR_MS = 365 * DAY_MS
NOW = time.time_ns() // 1_000_000
USUAL = [T0 + minute * 60_000 for minute in range(30)]


def sifted(*records):
    file = InputFile(Path("f"), ReadOptions(ZoneInfo("UTC")))
    kept = list(stray_dates.without_stray_dates(records, file))
    rows = [row for r in kept if not isinstance(r, Notice) for row in r.rows.to_pylist()]
    return rows, " ".join(r.text for r in kept if isinstance(r, Notice))


def samples(*times_ms):
    return Samples(pa.table({"time_ms": pa.array(times_ms, pa.int64())}))


KINDS = {
    "samples": lambda ms: samples(ms),
    "attempts": lambda ms: Batch.of("attempts", [{"start_ms": ms, "end_ms": ms, "finished": True}]),
    "log_events": lambda ms: Batch.of("log_events", [{"stamp_ms": ms}]),
    "outages": lambda ms: Batch.of("outages", [{"kind": "down", "start_ms": ms, "end_ms": ms}]),
    "serving_samples": lambda ms: Batch.of("serving_samples", [{"time_ms": ms}]),
    "usage": lambda ms: Batch.of("usage", [{"time_ms": ms}]),
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "stray_ms", [10**9, T0 - 2 * YEAR_MS, NOW + 9 * YEAR_MS], ids=["1970", "old", "future"]
)
@pytest.mark.parametrize("place", [0, 30])
def test_a_stray_row_of_any_kind_is_left_out_and_named(kind, stray_ms, place):
    rows, told = sifted(*map(KINDS[kind], [*USUAL[:place], stray_ms, *USUAL[place:]]))
    assert rows == sifted(*map(KINDS[kind], USUAL))[0]
    assert "1 bad row" in told
    assert f"{from_ms(stray_ms):%Y-%m-%d}" in told


@pytest.mark.parametrize(
    "times_ms",
    [
        [T0 - years * YEAR_MS for years in range(1, 9)] + USUAL,  # a row a year
        [T0 - 5 * YEAR_MS + day * DAY_MS for day in range(5)] + USUAL * 10,  # an old export
        [T0 - 9 * YEAR_MS, T0],  # neither is the odd one
        [0, 60_000, 100 * DAY_MS],  # a trace that counts from its start
    ],
)
def test_a_history_stays_whole(times_ms):
    rows, told = sifted(samples(*times_ms))
    assert (sorted(row["time_ms"] for row in rows), told) == (sorted(times_ms), "")


def test_a_clock_that_was_never_set_loses_even_to_fewer_rows():
    rows, told = sifted(samples(*range(0, 9 * DAY_MS, HOUR_MS), T0))
    assert (rows, "216 bad rows" in told) == ([{"time_ms": T0}], True)


def test_plans_and_dates_of_service_may_be_far_off():
    later = NOW + 3 * YEAR_MS
    outages = [{"kind": "down", "start_ms": ms, "end_ms": ms + 1} for ms in USUAL]
    outages += [
        {"kind": "reserved", "start_ms": later, "end_ms": later + 1},
        {"kind": "down", "start_ms": NOW + 30 * DAY_MS, "end_ms": NOW + 31 * DAY_MS},
        {"kind": "down", "start_ms": T0 - 4 * YEAR_MS},
        {"kind": "down", "start_ms": T0, "end_ms": later},
    ]
    nodes = Batch.of("nodes", [{"from_ms": T0 - 9 * YEAR_MS, "until_ms": later}])
    rows, told = sifted(Batch.of("outages", outages), nodes)
    assert (len(rows), told) == (35, "")


def test_a_job_keeps_its_hours_where_only_another_time_is_wrong():
    jobs = [
        {"submit_ms": 0, "start_ms": T0, "end_ms": T0 + 1, "finished": True},
        {"submit_ms": T0, "start_ms": T0, "end_ms": NOW + DAY_MS * 9, "finished": False},
        {"start_ms": T0 - 3 * YEAR_MS, "end_ms": T0, "finished": True},  # a service
    ]
    rows, told = sifted(Batch.of("attempts", jobs))
    times = [(row["submit_ms"], row["end_ms"]) for row in rows]
    assert (times, told) == ([(None, T0 + 1), (T0, None), (None, T0)], "")


def test_rows_are_handed_on_while_the_file_is_still_read():
    read = []

    def blocks():
        for block in range(10):
            read.append(block)
            yield samples(*(T0 + np.arange(stray_dates.MOST_ROWS // 2)))

    file = InputFile(Path("f"), ReadOptions(ZoneInfo("UTC")))
    next(stray_dates.without_stray_dates(blocks(), file))
    assert read == [0, 1, 2]


def test_a_file_wholly_in_the_future_is_refused():
    with pytest.raises(InputError, match="in the future"):
        sifted(samples(NOW + 40 * DAY_MS))


def test_a_stray_job_of_sacct_sets_no_window():
    rows = [f"{n}|{T0 // 1000}|{T0 // 1000 + 3600}|gres/gpu=1" for n in (1, 2)]
    strays = "3|4000000000|4000003600|gres/gpu=1", f"4|100000000|{T0 // 1000}|gres/gpu=1"
    report = answer("report", write("sacct.txt", "JobID|Start|End|AllocTRES", *rows, *strays))
    assert report["window"] == {"start": "2026-03-02T00:00:00Z", "end": "2026-03-02T01:00:00Z"}
    assert report["gpu_hours"]["allocated"] == 2


def test_local_times_some_hours_ahead_show_a_wrong_zone():
    start, end = (from_ms(NOW - ago).astimezone(ZoneInfo("Asia/Tokyo")) for ago in (HOUR_MS, 0))
    path = write("jobs.csv", "job_id,gpus,start,end", f"1,1,{start:%F %T},{end:%F %T}")
    outcome = run("import", path)
    assert (outcome.code, "--timezone Etc/GMT-9" in outcome.err) == (2, True)
    assert answer("report", path, "--timezone", "Etc/GMT-9")["gpu_hours"]["allocated"] == 1
