import json

import pytest

from tests.commands import answer, run, write
from tests.reclaim.site_files import IDLE, SPIN, T0_S, WORK, Site, always, at, between


def mixed():
    return (
        Site()
        .add("idle", always(IDLE), always(IDLE))
        .add("whole", always(IDLE), indices=False)
        .add("stops", between(0, 99, WORK, IDLE))
        .add("returns", between(0, 199, IDLE, WORK))
        .add("heeds", between(130, 360, WORK, IDLE))
        .add("slow", between(0, 110, IDLE, WORK))
        .add("partly", *[always(IDLE)] * 3, always(WORK))
        .add("serves", always(IDLE), kind="inference")
        .add("hangs", between(0, 99, WORK, SPIN), between(0, 99, WORK, IDLE))
        .add("dark", always(IDLE), between(0, 30, IDLE, None))
        .add("patchy", lambda minute: IDLE if minute % 30 < 20 else None)
        .add("frozen", always(IDLE), frozen_from=100)
        .add("dies", between(0, 139, IDLE, None))
        .add("hot", always((0, 600)))
        .add("powerless", always((0, "")))
        .add("pooled", always(IDLE), spare=[always(IDLE)], indices=False)
    )


def decisions(result):
    return sorted((a["job_id"], a["warned_at"], a["reclaimed_at"]) for a in result["actions"])


def test_only_jobs_that_are_surely_idle_are_freed():
    result = answer("reclaim", *mixed().files(), "--backtest", "--rate", 2)
    assert decisions(result) == [
        ("dies", at(120), None),
        ("hangs", at(160), None),
        ("heeds", at(120), None),
        ("idle", at(120), at(150)),
        ("returns", at(120), at(150)),
        ("stops", at(160), at(190)),
        ("whole", at(120), at(150)),
    ]
    assert [each["idle_s"] for each in result["thresholds"]] == [900, 1800, 3600, 7200, 14400]
    _, _, hour, two_hours, _ = result["thresholds"]
    assert hour["gpu_hours"] == pytest.approx((2 * 210 + 210 + 170 + 50) / 60)
    assert hour["cost"] == pytest.approx(2 * hour["gpu_hours"])
    assert (hour["reclaimed"], hour["false_cancel_rate"], hour["outcome_unknown"]) == (4, 0.25, 0)
    assert (two_hours["reclaimed"], two_hours["false_cancel_rate"]) == (3, 0)
    # hot, powerless, pooled; then dark, patchy, frozen, dies; and the first minute of 18 GPUs.
    unjudged = 3 * 360 + 327 + 12 * 8 + 257 + 218 + 18
    assert result["unjudged_share"] == pytest.approx(unjudged / (21 * 360))


def test_another_idle_time_is_tried_and_the_output_says_which_jobs_and_where():
    site = Site().add("slow", between(0, 110, IDLE, WORK)).add("other", always(IDLE), queue="cpu")
    jobs, samples = site.add("hangs", between(0, 99, WORK, SPIN)).files()
    header, *lines = jobs.read_text().splitlines()
    write("jobs.csv", f"{header},name", *(f"{line},notebook" for line in lines))
    write("gpuledger.yaml", "reclaim: {grace_s: 1790, enforce: {queues: 'gp*'}}")
    asked = "reclaim", jobs, samples, "--backtest", "--idle", "15m"
    result = answer(*asked)
    # An hour to start, 15 minutes idle, and a grace that the next minute's run finds over.
    assert decisions(result) == [("hangs", at(115), None), ("slow", at(75), at(105))]
    assert {(a["queue"], a["name"]) for a in result["actions"]} == {("gpu", "notebook")}
    usual = answer(*asked[:-2])["thresholds"]
    rows = [
        [row | {"configured": None} for row in t] for t in (result["thresholds"][2:], usual[:3])
    ]
    assert rows[0] == rows[1]
    shown = " ".join(run(*asked).out.split())
    assert "Only what reclaim.enforce lists: queue gp*." in shown
    assert "Hung jobs that were only warned: 1." in shown
    assert "slow ada gpu notebook 2026-03-02 01:45 resumed work" in shown


@pytest.mark.parametrize("cut", [149, 150])
def test_cutting_the_data_off_changes_no_earlier_decision(cut):
    # This freeze is told 3 minutes in. The ledger, looking ahead, dates it from its beginning.
    site = mixed().add("freezes", always(IDLE), frozen_from=148)
    whole = [
        ("dies", 120, 999),
        ("freezes", 120, 150),
        ("hangs", 160, 999),
        ("heeds", 120, 999),
        ("idle", 120, 150),
        ("returns", 120, 150),
        ("stops", 160, 190),
        ("whole", 120, 150),
    ]
    assert decisions(answer("reclaim", *site.files(cut), "--backtest")) == [
        (job, at(warned), at(freed) if freed <= cut else None)
        for job, warned, freed in whole
        if warned <= cut
    ]


def test_the_configuration_sets_places_hangs_exemptions_and_the_cap():
    site = Site().add("busy", *[always(WORK)] * 8).add("hangs", always(SPIN))
    site.add("a", always(IDLE)).add("b", always((0, ""))).add("kept", always(IDLE), queue="gpu-x")
    site.add("elsewhere", always(IDLE), queue="other")
    write(
        "gpuledger.yaml",
        "reclaim: {max_actions: 2, require_power: false, exempt: {queue: '*-x'},",
        "  enforce: {queues: gpu*, hung: true}}",
    )
    result = answer("reclaim", *site.files(), "--backtest")
    assert decisions(result) == [
        ("a", at(120), at(150)),
        ("b", at(120), at(150)),
        ("hangs", at(120), at(151)),
    ]
    assert result["thresholds"][2]["cost"] is None


def test_nothing_is_done_when_most_of_the_cluster_looks_idle():
    site = Site().add("busy", always(WORK))
    for number in range(6):
        site.add(f"job{number}", between(0, 99, WORK, IDLE))
    result = answer("reclaim", *site.files(), "--backtest")
    assert (result["actions"], result["thresholds"][2]["stopped_s"]) == ([], 200 * 60)


def test_a_report_says_what_is_idle_at_the_end():
    site = mixed().add("elsewhere", always(IDLE), queue="other")
    result = answer("reclaim", *site.files(180), "--where", "queue=gpu")
    assert decisions(result) == [
        (job, None, None) for job in ("hangs", "idle", "returns", "stops", "whole")
    ]
    counts = {"idle": 4, "hung": 1, "working": 3, "starting": 0, "exempt": 1, "unjudged": 7}
    assert result["jobs"] == counts
    assert {each["job_id"]: each["cause"] for each in result["unjudged"]} == {
        **dict.fromkeys(("dark", "dies", "patchy"), "missing"),
        "frozen": "frozen",
        "hot": "contradictory",
        "powerless": "no_power",
        "pooled": "pooled",
    }


def test_model_servers_misnumbered_gpus_and_heterogeneous_jobs_are_not_freed():
    site = Site().add("idle", always(IDLE)).add("server", always(IDLE))
    site.add("misnumbered", always(IDLE), spare=[always(WORK)])
    files = site.add("het", always(IDLE)).files(180)
    files[0].write_text(files[0].read_text().replace("\nhet,", "\n7+1,"))
    labels = {"__name__": "vllm:prompt_tokens_total", "instance": "server:8000", "model_name": "m"}
    times_ms = [(T0_S + 60 * minute) * 1000 for minute in range(30, 181)]
    series = {"metric": labels, "values": [5] * len(times_ms), "timestamps": times_ms}
    result = answer("reclaim", *files, write("vllm.jsonl", json.dumps(series)), "--backtest")
    assert decisions(result) == [("7+1", at(120), None), ("idle", at(120), at(150))]
    # The one that was freed still ran at the end, so nothing is known of the rate.
    assert result["thresholds"][2]["false_cancel_rate"] is None


def test_zero_watts_and_busy_counters_rule_out_idleness_and_hangs():
    readings = {
        "idle": "0,80,0,0",
        "zeros": "0,0,0,0",
        "unpowered": "100,0,,",
        "copies": "0,80,0.3,0",
        "engine": "0,80,0,0.9",
    }
    jobs = (f"{job},1,{job},{at(0)},{at(150)}" for job in readings)
    samples = (
        f"{at(minute)},{job},0,H100 SXM,{reading}"
        for job, reading in readings.items()
        for minute in range(0, 151, 5)
    )
    columns = "time,node,gpu,gpu_model,utilization,power_w,dram_active,engine_active"
    result = answer(
        "reclaim",
        write("jobs.csv", "job_id,gpus,nodes,start,end", *jobs),
        write("gpus.csv", columns, *samples),
        *("--backtest", "--start", "1971-01-01", "--end", "2199-01-01"),
    )
    assert decisions(result) == [("idle", at(120), None)]


def test_a_back_test_says_where_a_live_run_would_suspect_a_freeze():
    jobs, samples = Site().add("idle", always(IDLE)).files()
    samples.write_text(samples.read_text().replace("energy_j", "unread"))
    result = answer("reclaim", jobs, samples, "--backtest")
    assert decisions(result) == [("idle", at(120), at(150))]
    assert "For 1 of these jobs, power was constant" in result["warnings"][-1]


def test_samples_without_job_records_free_nothing():
    _, samples = Site().add("idle", always(WORK)).add("idle2", between(0, 9, WORK, IDLE)).files()
    result = answer("reclaim", samples, "--backtest")
    assert (result["actions"], result["unjudged_share"]) == ([], 1)


@pytest.mark.parametrize(
    ("arguments", "config", "words"),
    [
        (["jobs.csv", "--enforce"], "", "FILE does not go with --enforce"),
        (["jobs.csv", "--warn-only"], "", "FILE does not go with --warn-only"),
        (["--enforce", "--idle", "1m"], "", "--idle does not go with --enforce"),
        (["--backtest", "--idle", "0s"], "", "--idle"),
        (["--enforce", "--backtest"], "", "exclude each other"),
        (["--warn-only"], "", "no Slurm or Kubernetes cluster is configured"),
        (["--enforce"], "collect: {slurm: {}}", "none is listed"),
        ([], "reclaim: {enforce: {hung: true}}", "no place is named"),
        (
            ["--enforce"],
            "collect: {slurm: [{cluster: a}, {cluster: b}]}\nreclaim: {enforce: {queues: gpu}}",
            "several clusters",
        ),
    ],
)
def test_what_could_act_in_the_wrong_place_is_refused(arguments, config, words):
    write("gpuledger.yaml", config)
    outcome = run("reclaim", *arguments)
    assert (outcome.code, words in outcome.err) == (2, True), outcome.err
