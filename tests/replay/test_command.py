"""Policy files through the command, on schedules worked out by hand."""

import csv
from pathlib import Path

import pytest

from tests.commands import answer, run, write

MONDAY_S, HOUR_S = 1_772_409_600, 3600  # 2026-03-02 in UTC


def trace(*jobs):
    """Each job is: id, hour submitted, hours run, GPUs, team, and maybe a user."""
    lines = (
        f"{name},{MONDAY_S + hour * HOUR_S},{hours * HOUR_S},{gpus},{team},{''.join(user)}"
        for name, hour, hours, gpus, team, *user in jobs
    )
    return write("jobs.csv", "job_id,submit,duration,gpus,team,user", *lines)


def history(*jobs):
    """Each job is: id, hours submitted, started and ended, GPUs, and its GPU indices on n1."""
    lines = (
        ",".join([name, *(str(MONDAY_S + hour * HOUR_S) for hour in hours), str(gpus), "n1", at])
        for name, *hours, gpus, at in jobs
    )
    return write("jobs.csv", "job_id,submit,start,end,gpus,nodes,gpu_indices", *lines)


def nodes(*lines):
    return write("nodes.csv", "node,gpus,gpu_model,rack,team", *(lines or ["n1,8,H100,,"]))


def hours(found, policy):
    return {job: wait_s / HOUR_S for job, wait_s in found.waits_s(policy).items()}


def test_orders_and_quotas(replay):
    jobs = trace(
        ("first", 0, 4, 8, "a", "u"),
        ("long", 1, 3, 4, "a", "u"),
        ("short", 2, 1, 4, "a", "u"),
        ("other", 3, 2, 8, "b", "v"),
    )
    found = replay(
        *(jobs, nodes(), "--rate", "2"),
        fifo="",
        sjf="order: sjf",
        priority="{order: priority, queues: [{name: b, priority: high}]}",
        fair="order: fair_share",
        capped="queues: [{name: q, teams: [a], max: 4}]",
        per_user="queues: [{name: a, max_per_user: 4}]",
        more="extra_nodes: [{count: 1}]",
        owed="queues: [{name: b, guaranteed: 8}]",
        taken="queues: [{name: b, guaranteed: 8, allow_preempt: true}]\n"
        "checkpoint_interval_s: 7200\nrestart_s: 1800",
    )
    assert {name: list(reversed(hours(found, name).values())) for name in found.columns} == {
        "fifo": [0, 3, 2, 4],
        "sjf": [0, 6, 2, 2],
        "priority": [0, 5, 4, 1],
        "fair": [0, 5, 4, 1],
        "capped": [0, 2, 2],
        "per_user": [0, 2, 2],
        "more": [0, 0, 0, 1],
        "owed": [0, 5, 4, 1],
        "taken": [0, 6.5, 5.5, 0],
    }
    fifo, taken = found.columns["fifo"], found.columns["taken"]
    assert (fifo["mean_wait_s"], fifo["makespan_s"]) == (2.25 * HOUR_S, 9 * HOUR_S)
    assert fifo["cost"] == {"capacity": 2 * 72, "allocated": 2 * 64, "lost": 0}
    assert fifo["occupancy"] == pytest.approx(64 / 72)
    assert fifo["wait_causes"] == {"quota": 0, "fragmentation": 0, "no_capacity": 1, "order": 0}
    assert [(t["team"], t["mean_wait_s"]) for t in fifo["by_team"]] == [("a", 6000), ("b", 14400)]
    assert [(size["gpus"], size["jobs"]) for size in fifo["by_size"]] == [("2–4", 2), ("5–8", 2)]
    assert found.columns["owed"]["guarantee_missed_gpu_hours"] == {"b": 8}
    # An hour since the checkpoint, and half an hour to restart, on 8 GPUs.
    assert (taken["preemptions"], taken["gpu_hours"]["lost"], taken["cost"]["lost"]) == (1, 12, 24)
    why = "it needs more GPUs than queue q allows"
    assert found.columns["capped"]["never_finished"] == [
        {"job_id": "first", "team": "a", "gpus": 8, "why": why}
    ]
    assert found.warns("capped, per_user: some jobs never finish (1)")


def test_placement_and_slices(replay):
    jobs = trace(("x", 0, 4, 0.2, "a"), ("y", 0, 4, 0.2, "a"), ("wide", 1, 2, 16, "a"))
    found = replay(
        *(jobs, nodes("n1,8,H100,r1,a", "n2,8,H100,r1,a", "n3,8,H100,r2,b")),
        packed="placement_policy: {cross_rack_slowdown: 0.5}",
        spread="placement_policy: {bin_pack: false}",
        partial="placement_policy: {bin_pack: false, gang_scheduling: false}",
        whole="placement_policy: {whole_node: true}",
        own="pooling: false",
        sliced="share_mode: gpu_slice",
        mig="queues: [{name: a, share_mode: mig}]",
    )
    held = {name: column["gpu_hours"]["allocated"] - 32 for name, column in found.columns.items()}
    assert held == pytest.approx(
        {"packed": 8 + 16, "spread": 8, "partial": 8 + 24, "whole": 64, "own": 8}
        | {"sliced": 1.6, "mig": 8 * 2 / 7}
    )
    late = {name for name in found.columns if hours(found, name)["wide"] == 3}
    assert late == {"spread", "partial", "whole", "own"}
    spread = found.columns["spread"]
    assert (spread["wait_causes"]["fragmentation"], spread["gpu_hours"]["fragmented"]) == (1, 66)
    assert found.columns["own"]["wait_causes"]["quota"] == 1


def test_outages_recorded_and_drawn(replay):
    down = write("outages.csv", "node,start,end", f"n1,{MONDAY_S + 5400},{MONDAY_S + 5 * HOUR_S}")
    drawn = "outages: {recorded: ignore, failures_per_node_day: 1, repair_s: 60}"
    found = replay(
        *(trace(("early", 0, 3, 4, "a"), ("late", 2, 240, 4, "a")), nodes(), down),
        drain="",
        fail="{outages: {recorded: fail}, restart_s: 0}",
        ignore="outages: {recorded: ignore}",
        drawn=drawn,
        again=drawn,
    )
    assert [hours(found, name)["late"] for name in ("drain", "fail", "ignore")] == [3, 3, 0]
    assert [(row["state"], row["end"][11:16]) for row in found.rows["fail"][:2]] == [
        ("NODE_FAIL", "01:30"),
        ("", "07:00"),
    ]
    assert found.columns["fail"]["gpu_hours"]["lost"] == 2
    assert 3 <= found.columns["drawn"]["node_failures"] <= 20  # ten days, at one a day
    assert found.columns["drawn"]["makespan_s"] == found.columns["again"]["makespan_s"]


def test_tides_written_and_derived(replay):
    jobs = trace(
        ("day", 8, 10, 6, "serve"), ("batch", 8, 1, 2, "train"), ("night", 20, 16, 2, "serve")
    )
    found = replay(
        *(jobs, nodes(), "--timezone", "Etc/GMT-2", "--policy-out", "drawn.yaml"),
        derived="tidal: {headroom: 0}\n"
        "queues: [{name: serve, guaranteed: 6}, {name: train, guaranteed: 2}]",
        written="queues: [{name: train, timetable: [{start: 9:00, end: 24:00, max: 0}]}]",
    )
    assert hours(found, "written")["batch"] == 14  # from 10:00 to midnight, two hours east
    derived = found.columns["derived"]["policy"]
    assert [
        [(tide["start"][:2], tide["guaranteed"]) for tide in queue["timetable"]]
        for queue in derived["queues"]
    ] == [
        [("00", 2), ("10", 6), ("20", 0), ("22", 2)],
        [("00", 6), ("10", 2), ("20", 8), ("22", 6)],
    ]
    exported = run("policy", "export", "drawn.yaml", "--kueue", "--gpus", 8)
    assert "queues[serve].timetable" in exported.out


def test_reclaiming_and_slicing_by_measured_use(replay):
    jobs = history(
        ("gone", 0, 0, 6, 1, "0"),
        ("back", 0, 0, 6, 1, "1"),
        ("light", 0, 0, 6, 1, "2"),
        ("next", 1, 6, 7, 1, "0"),
    )
    use = {0: [90, 0, 0, 0, 0, 0, 90], 1: [90, 90, 0, 0, 0, 90, 0], 2: [10] * 7}
    memory = [70_000, 70_000, 8_000]
    write("gpuledger.yaml", "trust_gpu_indices: true")
    samples = write(
        "samples.csv",
        "time,node,gpu,utilization,memory_used_mib",
        *(
            f"{MONDAY_S + (step + 1) * 300},n1,{gpu},{by_hour[step // 12]},{memory[gpu]}"
            for gpu, by_hour in use.items()
            for step in range(7 * 12)
        ),
    )
    found = replay(
        *(jobs, nodes("n1,3,H100 SXM 80GB,,"), samples),
        reclaim="reclaim_idle: {after_s: 7200}",
        sliced="share_mode: mig",
    )
    reclaim = found.columns["reclaim"]
    assert reclaim["reclaimed"] == {
        "jobs": 2,
        "idle_gpu_hours": 3 + 1,
        "wrongly_cut_jobs": 1,
        "wrongly_cut_gpu_hours": 1,
        "unmeasured_gpu_hours": 0,
    }
    assert (hours(found, "reclaim")["next"], reclaim["mean_wait_change"]) == (2, -0.6)
    shares = {row["job_id"]: float(row["gpus"]) for row in found.rows["sliced"]}
    assert shares == pytest.approx({"gone": 1, "back": 1, "light": 2 / 7, "next": 1})
    assert found.json["nearest"]["mean_wait_error"] == 0


def test_a_policy_that_gives_the_same_waits_to_other_jobs_is_not_taken_for_todays(replay):
    rows = [("first", 0, 0, 2, "a"), ("second", 1, 2, 3, "a"), ("third", 1, 3, 4, "b")]
    lines = (
        ",".join([name, *(str(MONDAY_S + hour * HOUR_S) for hour in at), team, "8", "n1"])
        for name, *at, team in rows
    )
    jobs = write("jobs.csv", "job_id,submit,start,end,team,gpus,nodes", *lines)
    swap = "{order: priority, queues: [{name: b, priority: high}]}"
    found = replay(jobs, nodes(), swap=swap, today="order: fifo")
    assert hours(found, "swap") == {"first": 0, "second": 2, "third": 1}
    assert found.json["nearest"]["name"] == "today"
    alone = run("replay", jobs, nodes(), "--policy", "today.yaml")
    assert alone.out.startswith("The replay of today is close to what happened.")


def test_replayed_jobs_keep_their_cluster(replay):
    found = replay(trace(("only", 0, 2, 4, "a")), nodes(), "--cluster", "east", p="name: p")
    assert [row["cluster"] for row in found.rows["p"]] == ["east"]
    gpu_hours = answer("report", "out.csv", "nodes.csv")["gpu_hours"]
    assert (gpu_hours["capacity"], gpu_hours["allocated"]) == (16, 8)


def test_report_reads_the_replayed_jobs(replay):
    jobs = trace(("=low", 0, 4, 8, "a"), ("high", 1, 1, 12, "b"), ("huge", 1, 1, 99, "b"))
    listed = nodes("n[1-2],8,H100,,")
    found = replay(jobs, listed, p="queues: [{name: b, guaranteed: 12, allow_preempt: true}]")
    assert [(row["job_id"], row["state"]) for row in found.rows["p"]] == [
        ("'=low", "PREEMPTED"),
        ("'=low", ""),
        ("high", ""),
        ("huge", "NEVER_STARTED"),
    ]
    report = answer("report", "out.csv", listed)
    assert report["gpu_hours"]["allocated"] == pytest.approx(32 + 8 * 300 / HOUR_S + 12)
    for line in ("capacity", "allocated"):
        assert report["gpu_hours"][line] == pytest.approx(found.columns["p"]["gpu_hours"][line])


@pytest.mark.parametrize(("later_gpus", "holds"), [(16, True), (32, False)])
def test_a_search_finds_the_fewest_gpus_on_the_earlier_jobs_alone(replay, later_gpus, holds):
    jobs = trace(
        *(
            (f"{day}-{n}", 24 * day, 1, (16 if day < 2 else later_gpus) // 4, "a")
            for day in range(4)
            for n in range(4)
        )
    )
    found = replay(jobs, nodes("n[1-6],8,H100,,"), "--search", "--p95-wait", "10min", p="")
    search = found.json["search"]
    assert (search["split"], search["target_held"]) == ("2026-03-04T00:00:00Z", holds)
    assert [(c["gpus"], c["jobs"]) for c in found.json["policies"]] == [(48, 8), (16, 8)]


def test_a_search_raises_a_maximum_that_holds_a_team_back(replay):
    jobs = trace(*((f"{day}-{n}", 24 * day, 1, 2, "a") for day in range(4) for n in range(3)))
    found = replay(
        jobs, nodes(), "--search", "--policy-out", "t.yaml", p="queues: [{name: a, max: 4}]"
    )
    assert [found.columns[name]["mean_wait_s"] for name in ("p", "p tuned")] == [1200, 0]
    assert "max: 6" in Path("t.yaml").read_text()


def test_the_store_a_window_and_each_format():
    jobs = history(("a", 0, 0, 4, 6, "0-5"), ("b", 1, 4, 5, 8, "0-7"), ("c", 2, 5, 6, 2, "0-1"))
    assert run("import", jobs, nodes()).code == 0
    skip = write("skip.yaml", "{name: <b>skip, backfill: skip}")
    arguments = "replay", f"--policy={skip}", "--start", "2026-03-02T01:00"

    # Job a still holds its GPUs, and its wait is not counted.
    rows = csv.DictReader(run(*arguments, "--format", "csv").out.splitlines())
    assert [(row["name"], row["jobs"], row["mean_wait_s"]) for row in rows] == [
        ("history", "2", "10800.0"),
        ("plain easy", "2", "10800.0"),
        ("<b>skip", "2", "5400.0"),
    ]
    lines = [" ".join(line.split()) for line in run(*arguments).out.splitlines()]
    assert lines[0] == "<b>skip would cut the mean wait from 3 h to 90 min."
    assert {"history plain easy <b>skip", "against nearest – 0% -50%"} <= set(lines)
    page = run(*arguments, "--format", "html").out
    assert page.count("<svg") >= 2
    assert "&lt;b&gt;skip" in page
    assert "<b>skip" not in page


@pytest.mark.parametrize(
    ("policy", "more", "message"),
    [
        ("backfil: easy", [], "Did you mean 'backfill'?"),
        ("name: history", [], "that of the recorded history"),
        ("queues: [{name: a, guaranteed: 9, max: 8}]", [], "over its max 8"),
        ("queues: [{name: a, timetable: [{start: 8, end: 9pm}]}]", [], "24-hour clock"),
        ("", ["--jobs-out", "jobs.csv"], "is one of the inputs"),
        ("", ["--jobs-out", "."], "is a folder"),
        ("", ["--p95-wait", "1h"], "Add --search"),
        ("pooling: false", [], "no node belongs to a team"),
    ],
)
def test_refusals(policy, more, message):
    jobs = trace(("a", 0, 1, 1, "a"))
    outcome = run("replay", jobs, nodes(), "--policy", write("p.yaml", policy), *more)
    assert (outcome.code, outcome.out) == (2, "")
    assert message in outcome.err
