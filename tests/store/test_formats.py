"""Every release must open these stores. scripts/write_old_store.py shows what is in them."""

import shutil
from pathlib import Path

import pytest
from pytest import approx

from gpuledger.ingest.source_state import cursor_of, health_by_source, notices_by_source
from gpuledger.notify.receipts import Receipts
from gpuledger.reclaim.journal import open_journal
from gpuledger.store import manifest
from tests.commands import answer, by_key, run, write
from tests.store.sites import STORE, T0

# 76 hours of four GPUs, six of them down. The four jobs held 24, 60, 8 and 8 GPU-hours, and were
# 50%, 0%, 100% and 25% busy. The third logged an MFU of 40%. The first two days have expired.
HOURS = {"capacity": 304, "unavailable": 24, "allocated": 100, "active": 22, "idle": 78}
# A fifth job waits in the inbox: one more hour, with two GPUs half busy.
MERGED_HOURS = {"capacity": 308, "unavailable": 24, "allocated": 102, "active": 23, "idle": 79}


@pytest.fixture(autouse=True, params=[1, 2])
def old_store(request):
    shutil.copytree(Path(__file__).parents[1] / "data" / f"store-{request.param}", "store")
    write("gpuledger.yaml", "timezone: Asia/Kolkata", "rate: 2")


def test_its_records_and_frozen_days_are_read_and_what_waits_is_merged():
    for expected in (HOURS, MERGED_HOURS):
        report = answer("report", *STORE)
        assert {line: report["gpu_hours"][line] for line in expected} == approx(expected)
        assert report["gpu_hours"]["effective"] == approx(3.2, abs=1e-3)
        (service,) = report["services"]
        assert (service["prompt_tokens"], service["generated_tokens"]) == approx((12e6, 4e6))
        found = {(one["kind"], one["job_id"]): one["gpu_hours"] for one in report["findings"]}
        assert found["idle_holder", "2"] == approx(60)
        told = " ".join(report["warnings"])
        assert "1 bad row" in told
        assert "have expired" in told
        assert "changed after" not in told
        assert ("are waiting" in told) == (expected is HOURS)
        if expected is HOURS:
            assert run("compact", *STORE).code == 0


def test_its_closed_bill_stands_and_needs_no_adjustment():
    write("gpuledger.yaml", "timezone: Asia/Kolkata", "rate: 3")
    closed = answer("bill", *STORE, "--start", T0, "--end", T0 + 86_400)
    amounts = {line["key"]["team"]: line["amount"] for line in closed["lines"]}
    # At 2 an hour: all 96 GPU-hours, and 100 units of egress at 0.09.
    assert (closed["total"], amounts["nlp"], amounts["vision"]) == ("201.00", "57.00", "96.00")
    # At 3 an hour: the 208 that follow.
    assert answer("bill", *STORE, "--start", T0 + 86_400)["total"] == "624.00"


def test_what_was_collected_sent_and_done_is_remembered():
    listed, end_ms = manifest.load(Path("store")), (T0 + 77 * 3600) * 1000
    assert cursor_of(listed, "made up") == {"until_ms": end_ms}
    assert health_by_source(listed)["made up"].last_success_ms == end_ms
    assert [one.text for one in notices_by_source(listed)["made up"].shown()] == [
        "The source was slow."
    ]
    assert Receipts(Path("store"), "alerts").by_key["idle_job//2"].arrived == ["vision@example.org"]
    with open_journal(Path("store"), create=False) as journal:
        assert [entry.step for entry in journal.entries()] == ["warned", "intent"]
        assert [case.notice.finding for case in journal.cases().values()] == ["idle"]
        assert [subject.lead.job_id for subject in journal.unconfirmed()] == ["2"]


@pytest.mark.parametrize("old_store", [1], indirect=True)
def test_format_1_is_left_alone_by_readers_and_migrated_by_the_first_writer():
    for path in [Path("store"), *Path("store").rglob("*")]:
        path.chmod(0o755 if path.is_dir() else 0o644)
    before = answer("bill", *STORE, "--start", T0 + 86_400, "--end", T0 + 76 * 3600)["lines"]
    (everything,) = answer("store", "log", *STORE)["imports"]
    assert (everything["id"], everything["records"]["attempts"]) == ("0", 4)
    assert "cannot be told apart" in run("store", "undo", 0, *STORE).err
    assert manifest.load(Path("store")).version == 1

    assert run("compact", *STORE).code == 0
    assert manifest.load(Path("store")).version == 3
    assert [event["action"] for event in answer("store", "log", *STORE)["events"]] == ["migrate"]
    assert not any(path.stat().st_mode & 0o007 for path in Path("store").rglob("*"))
    assert (
        answer("bill", *STORE, "--start", T0 + 86_400, "--end", T0 + 76 * 3600)["lines"] == before
    )


@pytest.mark.parametrize("old_store", [2], indirect=True)
def test_format_2_remembers_what_was_undone_and_who_was_forgotten():
    first, second = answer("store", "log", *STORE)["imports"]
    assert (first["undone_at"], second["undone_at"]) == (None, "2026-03-05T05:00:00Z")
    again = write(
        "a.csv", "job_id,user,gpus,start,end", f"8,user-1,1,{T0 + 180_000},{T0 + 183_600}"
    )
    assert answer("import", again, *STORE)["import"] == 3
    users = by_key(answer("report", "--by", "user", *STORE))
    assert users["forgotten-1"]["gpu_hours"]["allocated"] == 25


@pytest.mark.parametrize("old_store", [3], indirect=True)
def test_format_3_is_read_and_added_to():
    more = write("a.csv", "job_id,gpus,start,end", f"8,1,{T0 + 180_000},{T0 + 183_600}")
    hours = answer("report", *STORE)["gpu_hours"]
    assert {line: hours[line] for line in MERGED_HOURS} == approx(MERGED_HOURS)
    assert answer("import", more, *STORE)["import"] == 3
    hours = answer("report", *STORE)["gpu_hours"]
    assert (hours["allocated"], hours["active"]) == approx((103, 23))
    assert answer("bill", *STORE, "--start", T0, "--end", T0 + 86_400)["total"] == "201.00"
