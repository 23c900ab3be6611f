"""Every release must open this store. scripts/write_store_3b.py shows what is in it."""

import shutil
from datetime import date
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from pytest import approx

from gpuledger.config.settings import settle
from gpuledger.findings import dismissals
from gpuledger.ledger import rollups
from gpuledger.notify.job_mail import has_opted_out
from gpuledger.records.batch import TABLES
from gpuledger.store import manifest
from gpuledger.store.snapshot import Snapshot
from tests.commands import answer, by_key, ledger, run, write
from tests.store.sites import STORE, T0

DATA = Path(__file__).parents[1] / "data"
# Four hours of n1's four GPUs at 2 an hour, and of k1's eight at 160 / 32 = 5 an hour.
# Job 1 held 4 GPU-hours, busy at an MFU of 20%. Jobs 2 and 3 held 6 and 0.5, idle. The pod held 8.
HOURS = {"capacity": 48, "allocated": 18.5, "unmeasured": 8, "idle": 6.5, "effective": 0.8}
# The second hour of n1's reservation had no job. In the first, four GPUs of k1 were waited for.
HOURS |= {"reserved": 4, "while_queued": 4}


@pytest.fixture
def old_store():
    shutil.copytree(DATA / "store-3b", "store")
    write("gpuledger.yaml", "timezone: UTC", "rate: 2")


def test_every_record_table_is_in_some_old_store():
    held = {
        file.kind
        for folder in DATA.glob("store-*")
        for file in manifest.load(folder).files.values()
        if file.row_count
    }
    assert TABLES.keys() - held == set(), "Add a store that has them, as docs/contributing.md says."


def test_no_column_of_an_old_store_has_been_renamed_or_dropped():
    for folder in DATA.glob("store-3*"):
        for file in manifest.load(folder).files.values():
            if table := TABLES.get(file.kind):
                assert {*pq.read_schema(folder / file.path).names} <= {*table.schema.names}


@pytest.mark.parametrize("rebuilt", [False, True])
def test_its_records_give_the_same_report_as_they_are_and_rolled_up_again(old_store, rebuilt):
    if rebuilt:
        write("gpuledger.yaml", "timezone: UTC", "rate: 2", "hosts: {elsewhere: n9}")
        assert not rollups.is_current(Snapshot.open(Path("store")), settle(None, Path("store")))
        assert run("compact", *STORE).code == 0
    report = answer("report", "--by", "department", *STORE)
    assert {line: report["gpu_hours"][line] for line in HOURS} == approx(HOURS)
    assert (report["cost"]["capacity"], report["cost"]["allocated"]) == approx((192, 61))
    # Jobs 1 and 3 are of nlp, whose parent account is research.
    assert by_key(report)["research"]["gpu_hours"]["allocated"] == approx(4.5)
    by_type = {one["capacity_type"]: one["cost"] for one in report["capacity_types"]}
    assert by_type == approx({"spot": 160, "unknown": 32})
    assert "Job 3 has no end time" in " ".join(report["warnings"])

    # Job 1's trace is 60% math and 40% network. Of its 2.4 GPU-hours of math, 0.8 were effective.
    causes = {one["cause"]: one["gpu_hours"] for one in report["overhead_causes"]}
    assert (causes["math"], causes["network"]) == approx((1.6, 1.6))

    # Four million tokens for 40. The 95th of 100 requests is nine tenths through its bucket.
    (service,) = report["services"]
    assert service["cost_per_million_generated"] == approx(10)
    latencies = [service[f"time_to_first_token{part}_s"] for part in ("", "_p50", "_p95")]
    assert latencies == approx([0.4, 0.5, 0.95])

    # Job 2 was reclaimed, and its finding dismissed. The pod's Workload waited for quota.
    reclaimed = report["savings"]["reclaim"]
    assert (reclaimed["jobs"], reclaimed["gpu_hours"]) == approx((1, 6))
    assert [(one["kind"], one["gpu_hours"]) for one in report["findings"]] == [("quota_blocked", 4)]
    assert report["standing"]["mean_wait_s"] == 3600


def test_its_closed_bill_stands_and_needs_no_adjustment(old_store):
    closed = answer("bill", *STORE, "--start", T0, "--end", T0 + 3 * 3600)
    amounts = {line["key"]["team"]: line["amount"] for line in closed["lines"]}
    # nlp pays for both hours of its reservation, and 16 of k1's 24 GPU-hours had no job.
    assert amounts == {"nlp": "16.00", "vision": "8.00", "ml": "40.00", None: "80.00"}
    assert answer("bill", *STORE, "--start", T0 + 3 * 3600)["total"] == "48.00"


def test_one_import_can_be_undone_and_leaves_the_other(old_store):
    assert run("store", "undo", 1, *STORE).code == 0
    report = ledger("--where", "cluster=cloud", "--by", "capacity_type", *STORE)
    assert by_key(report)["spot"]["cost"]["allocated"] == approx(40)
    assert ledger(*STORE)["gpu_hours"]["allocated"] == approx(8)


def test_what_people_asked_for_is_remembered(old_store):
    (one,) = dismissals.stored(manifest.load(Path("store")))
    assert (one.reason, one.by, one.until) == ("It was a test.", "user-3", date(2999, 1, 1))
    assert [has_opted_out(Path("store"), user) for user in ("user-1", "user-2")] == [False, True]
