"""In a large store, what `collect` reads waits for compaction."""

import shutil
from pathlib import Path

import pytest

from gpuledger.config.settings import settle
from gpuledger.notify import alerting
from gpuledger.reclaim import run as reclaim
from gpuledger.store.snapshot import Snapshot
from tests.commands import answer, run, write
from tests.store.sites import (
    STORE,
    T0,
    Hours,
    collect,
    held_and_active,
    hour_of_work,
    listed,
    set_clock,
)


@pytest.fixture(autouse=True)
def first_hour(first_hour_store):
    shutil.copytree(first_hour_store, "store")


def test_collecting_reads_no_stored_file_and_readers_are_told(large):
    Path("store/data").rename("away")
    assert collect(Hours(2)) == []
    shutil.copytree("away", "store/data", dirs_exist_ok=True)

    report = answer("report", *STORE)
    assert report["gpu_hours"]["allocated"] == 2
    assert "are not counted yet. `gpuledger compact`" in " ".join(report["warnings"])


def merged_files():
    files = Snapshot.open(Path("store")).manifest.files
    return {key: file for key, file in files.items() if "@" not in file.kind}


def test_compaction_leaves_the_files_that_merging_at_once_does(large, monkeypatch):
    shutil.copytree("store", "before")
    collect(Hours(2, cluster="west"))
    collect(Hours(3, cluster="west"), Hours(2, name="a repeat", cluster="west"))
    assert "merged into the store in store: 39" in run("compact", *STORE).out
    compacted = merged_files()

    shutil.rmtree("store")
    Path("before").rename("store")
    monkeypatch.setattr("gpuledger.store.inbox.LARGE_DAY_SAMPLES", 1000)
    collect(Hours(3, cluster="west"))
    assert merged_files() == compacted


def test_a_round_compacts_after_an_hour_and_a_nightly_one_at_once(large, monkeypatch):
    for until, later_s, waiting in [(2, 0, 2), (3, 3500, 4), (4, 3700, 0), (5, 90_000, 0)]:
        set_clock(monkeypatch, T0 + 86_400 + later_s)
        assert collect(Hours(until)) == []
        assert len(listed("inbox")) == waiting
    assert held_and_active() == (10, 5)


def test_an_import_merges_what_waits(large):
    collect(Hours(2))
    answer("import", *hour_of_work(2), *STORE)
    assert held_and_active() == (6, 3)


def test_a_bill_is_closed_with_what_waits(large):
    collect(Hours(2))
    bill = answer("bill", *STORE, "--rate", 3, "--start", T0, "--end", T0 + 7200, "--close")
    assert bill["total"] == "12.00"
    assert "waiting" not in str(bill)


def test_reclaim_judges_with_what_waits(large, monkeypatch):
    monkeypatch.setattr("gpuledger.ingest.collecting.collectors", lambda *_, **__: [Hours(2)])
    set_clock(monkeypatch, T0 + 5 * 3600)
    write("gpuledger.yaml", "collect: {slurm: {}}")
    (stopped,) = reclaim.act(settle(store="store"), enforce=False).stopped
    assert "newest sample is 3 h old" in stopped


def test_alerts_look_once_at_a_ledger_that_stands_still(large, monkeypatch):
    looks = []
    monkeypatch.setattr(alerting, "still_jobs", lambda book, now_ms: looks.append(now_ms) or [])
    write("gpuledger.yaml", "alerts: {idle_job: true}")
    for until in (2, 3):
        set_clock(monkeypatch, T0 + until * 60)
        collect(Hours(until))
        alerting.fire_alerts(settle(store="store"), [], (T0 + until * 60) * 1000)
    assert looks == [(T0 + 120) * 1000]


def test_a_compaction_that_fails_is_told_and_loses_nothing(large):
    write("gpuledger.yaml", "compact_after_s: 0")
    (jobs,) = (Path("store", file.path) for file in listed("attempts"))
    jobs.rename("away")
    (error,) = collect(Hours(2))
    assert jobs.name in error

    Path("away").rename(jobs)
    assert collect(source := Hours(2)) == []
    assert (source.given, held_and_active()) == ([], (4, 2))
