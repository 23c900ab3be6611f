"""Nodes priced by a cloud's cost export, and the bill against that export."""

import gzip
from pathlib import Path

import pyarrow.csv
import pyarrow.parquet
from pytest import approx

from tests.billing.cloud_files import at, charge, focus, node, pod, watch
from tests.commands import answer, by_key, run, write

SCALE_SET = (
    "/subscriptions/s/resourceGroups/MC_a/providers/Microsoft.Compute/virtualMachineScaleSets/aks-a"
)
GCE = "//compute.googleapis.com/projects/42/zones/us-central1-a/instances/8675309"
P5 = {"node.kubernetes.io/instance-type": "p5.48xlarge"}


def amounts(bill):
    return {next(iter(line["key"].values())): line["amount"] for line in bill["lines"]}


def test_three_clouds_are_priced_and_all_of_the_export_is_accounted_for():
    cluster = watch(
        "watch.jsonl",
        node("eks", 70, 185, P5, "aws:///us-east-1a/i-0a"),
        node("aks-0", 0, 240, {}, f"azure://{SCALE_SET}/virtualMachines/0"),
        node("aks-1", 0, 120, {}, f"azure://{SCALE_SET}/virtualMachines/1"),
        node("gke", 0, 60, {}, "gce://project/us-central1-a/gke-pool-x1"),
        node("late", 0, 60, P5, "aws:///us-east-1a/i-0late"),
        pod("nlp", "a", "eks", 70, 150),
        pod("cv", "b", "aks-1", 0, 120),
        pod("speech", "c", "gke", 0, 30, gpus=4),
    )
    costs = focus(
        "focus.csv",
        charge("i-0a", 0, 60, 2),  # it boots
        charge("i-0a", 60, 120, 50, BilledCost=0, PricingCategory="Committed"),
        charge("i-0a", 120, 180, 58, PricingCategory="Committed"),
        charge("i-0a", 120, 180, 2, PricingCategory="Standard"),  # its traffic
        charge(SCALE_SET.lower(), 0, 1440, 96),  # a day of 48 GPU-hours
        charge(GCE, 0, 60, 30, ResourceName="projects/42/instances/gke-pool-x1"),
        charge(GCE, 0, 60, 10, ResourceName="projects/42/instances/gke-pool-x1"),
        charge("i-0stray", 0, 60, 7, ChargeDescription="On Demand Linux g5.4xlarge Instance Hour"),
        charge("i-0cpu", 0, 60, 1, ChargeDescription="On Demand Linux m5.large Instance Hour"),
        charge("plan-1", 0, 60, 11, CommitmentDiscountStatus="Unused"),
        charge("plan-1", 0, 60, 0, ChargeCategory="Purchase", BilledCost=900),
        charge("i-0a", 60, 120, 3, ChargeCategory="Tax"),
    )
    window = "--start", at(0), "--end", at(1440)
    bill = answer("bill", cluster, costs, "--rate", "1", *window)
    # The node that outlives its machine by five minutes costs nothing more.
    assert amounts(bill) == {"nlp": "80.00", "cv": "32.00", "speech": "10.00", None: "132.00"}
    assert bill["cloud"] == {
        "total": "270.00",
        "billed": "1120.00",
        "steps": {
            "other": "4.00",
            "unused_commitments": "11.00",
            "unmatched_instances": "7.00",
            "outside_cluster": "2.00",
            "priced_otherwise": "0.00",
        },
        "in_ledger": "246.00",
        "at_rates": "8.00",
        "unmatched_instances": [
            {"resource": "i-0stray", "machine": "g5.4xlarge", "cost": "7.00", "billed": "7.00"}
        ],
        "unmatched_billed": "7.00",
        "nodes_without_cost": [{"cluster": None, "node": "late", "gpu_hours": 8, "cost": "8.00"}],
    }
    assert all(name in " ".join(bill["warnings"]) for name in ("i-0stray", "GPU-hours of late"))
    # A job alone is priced as in the whole, and with no rate, what the export lacks is unknown.
    assert answer("job", "cv/b", cluster, costs)["cost"]["allocated"] == approx(32)
    nodes = by_key(answer("report", cluster, costs, "--by", "node", *window))
    assert (nodes["late"]["cost"]["capacity"], nodes["eks"]["cost"]["capacity"]) == (
        None,
        approx(110),
    )


def test_a_restated_export_replaces_the_earlier_and_adjusts_a_closed_period():
    cluster = watch(
        "watch.jsonl",
        node("n", 0, 2880, P5, "aws:///z/i-0a"),
        pod("nlp", "a", "n", 0, 2880),
    )
    stray = {"ChargeDescription": "p5.48xlarge"}
    parts = [
        focus("part-1.csv", charge("i-0a", 0, 1440, 90, SkuId="gpu")),
        focus(
            "part-2.csv",
            charge("i-0a", 0, 1440, 10, SkuId="net"),
            charge("i-0x", 0, 60, 5, **stray),
        ),
        focus("part-3.csv", charge("i-0a", 1440, 2880, 200, SkuId="gpu")),
    ]
    answer("import", cluster, *parts, "--covers", "2026-03-02..2026-03-04")
    first = "--start", "2026-03-02", "--end", "2026-03-03"
    second = "--start", "2026-03-03", "--end", "2026-03-04"
    closed = answer("bill", *first, "--close")
    assert (closed["total"], closed["cloud"]["total"]) == ("100.00", "105.00")

    planned = {"SkuId": "gpu", "PricingCategory": "Committed"}
    restated = answer("import", focus("restated.csv", charge("i-0a", 0, 1440, 70, **planned)))
    assert answer("bill", *first)["cloud"] == closed["cloud"]
    assert answer("reconcile", *first)["total"] == "70.00"
    (line,) = answer("bill", *second)["lines"]
    assert (line["amount"], line["adjustments"]) == ("170.00", "-30.00")
    assert answer("bill", *second, "--where", "team=nlp")["cloud"] is None

    assert run("store", "undo", restated["import"]).code == 0
    answer("import", focus("late.csv", charge("i-0a", 0, 1440, 4, ChargeClass="Correction")))
    assert answer("bill", *second)["lines"][0]["adjustments"] == "4.00"
    write("gpuledger.yaml", "currency: EUR")
    assert "cost export is in USD" in run("report").said


def test_versions_given_together_count_once_however_they_were_saved():
    gpu = {"ChargeDescription": "p5.48xlarge", "SkuId": "gpu"}
    rows = [charge("i-0a", 60 * n, 60 * n + 60, 10, **gpu) for n in (0, 1)]
    plain = focus("a.csv", *rows)
    Path("b.csv.gz").write_bytes(gzip.compress(plain.read_bytes()))
    pyarrow.parquet.write_table(pyarrow.csv.read_csv(plain), "c.parquet")
    later = focus(
        "d.csv",
        charge("i-0a", 60, 120, 7, **gpu),
        charge("i-0a", 120, 180, 1, BilledCost="", **gpu),
    )
    # FOCUS is in UTC, whether or not its times say so.
    later.write_text(later.read_text().replace("Z,", ","))
    write("gpuledger.yaml", "timezone: Asia/Tokyo")
    found = answer("reconcile", plain, "b.csv.gz", "c.parquet", later)
    assert [(one["resource"], one["cost"]) for one in found["unmatched_instances"]] == [
        ("i-0a", "18.00")
    ]
    assert found["billed"] is None


def test_another_currency_and_our_own_focus_are_refused():
    euros = run("import", focus("euros.csv", charge("i-0a", 0, 60, 1, BillingCurrency="EUR")))
    assert (euros.code, "'EUR' is not USD" in euros.said) == (2, True)
    jobs = write("jobs.csv", "job_id,gpus,start,end", f"1,8,{at(0)},{at(60)}")
    assert run("bill", jobs, "--rate", "2", "--format", "focus", "--output", "own.csv").code == 0
    own = run("import", "own.csv")
    assert (own.code, "gpuledger's own bills" in own.said) == (2, True)


def test_the_gpu_instances_of_a_real_export_are_found(public_data):
    found = answer("reconcile", public_data / "focus" / "focus_sample.csv")
    assert (len(found["unmatched_instances"]), found["unmatched_billed"]) == (10, "12.13")
    assert found["billed"] == "20.52"
