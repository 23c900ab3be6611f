"""Traces in a store: finding their job, and opening its overhead."""

import json
import math
from pathlib import Path

import pytest
from fastapi.testclient import TestClient

from gpuledger.config.settings import settle
from gpuledger.explain.captures import Trace
from gpuledger.explain.overhead import overhead_shares
from gpuledger.explain.profile import combine
from gpuledger.service.app import make_app
from tests.commands import answer, run, write
from tests.explain.simulator import BEGAN_S, Run
from tests.explain.test_reading import read

SLOW = {"speeds": {2: 2.5}}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Jobs 701 and 702 each hold 4 GPUs for 4 hours, always busy, at 20% tensor activity."""
    folder = tmp_path_factory.mktemp("traced")
    times = "2026-03-02T00:00:00Z,2026-03-02T04:00:00Z"
    jobs = write(
        folder / "jobs.csv",
        "job_id,user,team,gpus,nodes,kind,start,end",
        f"701,ada,nlp,4,n1,train,{times}",
        f"702,bo,vision,4,n2,train,{times}",
    )
    nodes = write(folder / "nodes.csv", "node,gpus,gpu_model", "n1,4,H100", "n2,4,H100")
    samples = write(
        folder / "samples.csv",
        "time,node,gpu,utilization,tensor_active",
        *(
            f"{BEGAN_S - 3600 + 300 * n},{node},{gpu},100,0.2"
            for n in range(49)
            for node in ("n1", "n2")
            for gpu in range(4)
        ),
    )
    simulated, store = Run(**SLOW), ("--store", folder / "store")
    stray = Run(ranks=1).write(folder / "job-702", began_s=BEGAN_S + 10**6)
    # The ranks come apart, some before their job, and one twice.
    first = simulated.write(folder / "ada" / "job-701", [0, 1])
    second = simulated.write(folder / "later", [1, 2, 3], gpuledger={"job": "701"})
    for paths in ([first, stray], [jobs, nodes, samples], [second]):
        assert run("import", *paths, *store).code == 0
    return folder, (*store, "--rate", 2), simulated.shares()


def test_a_jobs_overhead_opens_into_its_causes_and_sums_exactly(site):
    _, options, truth = site
    job = answer("job", 701, *options)
    parts = {one["cause"]: one for one in job["overhead_causes"]}
    for amount in ("gpu_hours", "cost"):
        assert math.fsum(one[amount] for one in parts.values()) == job[amount]["overhead"] > 0
    assert all(one["scaled"] and one["measured"] for one in parts.values())
    expected = {cause: 16 * truth.get(cause, 0) for cause in parts}
    expected["math"] -= job["gpu_hours"]["effective"]
    assert {c: one["gpu_hours"] for c, one in parts.items()} == pytest.approx(expected, abs=0.05)
    assert (job["traces"][0]["ranks"], job["traces"][0]["steps"]) == (4, 3)
    (finding,) = (one for one in job["findings"] if one["kind"] == "low_mfu")
    assert "Start with straggler" in finding["action"] and "rank 2" in finding["action"]
    assert "Scaled from 3 profiled steps of 4 ranks" in run("job", 701, *options).said


def test_a_report_keeps_untraced_jobs_apart_and_tells_of_stray_traces(site):
    _, options, _ = site
    report = answer("report", *options)
    parts = {one["cause"]: one["gpu_hours"] for one in report["overhead_causes"]}
    assert math.fsum(parts.values()) == pytest.approx(report["gpu_hours"]["overhead"], abs=1e-12)
    assert parts["untraced"] == pytest.approx(report["gpu_hours"]["overhead"] / 2)
    assert any("outside the time of the job" in text for text in report["warnings"])
    assert "overhead_causes" not in answer("report", "--where", "team=vision", *options)


def test_the_dashboard_shows_a_team_its_own_causes_alone(site, monkeypatch):
    teams = "nlp", "vision"
    tokens = [{"token": {"env": team.upper()}, "teams": [team]} for team in teams]
    for team in teams:
        monkeypatch.setenv(team.upper(), team * 12)
    settings = write("site.yaml", json.dumps({"dashboard": {"tokens": tokens}}))
    app = make_app(settle(settings, site[0] / "store", rate=2))
    with TestClient(app, "http://localhost") as client:
        nlp, vision = ({"Authorization": f"Bearer {team * 12}"} for team in teams)
        assert "Overhead by cause" in client.get("/job?id=701", headers=nlp).text
        assert client.get("/api/v1/report", headers=nlp).json()["traces"][0]["job_id"] == "701"
        text = client.get("/api/v1/report", headers=vision).text
        assert "overhead_causes" not in text and "trace.json" not in text


def test_explain_prices_the_whole_allocation_from_the_store_or_from_files(site):
    folder, options, truth = site
    stored = answer("explain", "--job", 701, *options)
    given = answer(
        "explain", Run(**SLOW).write("t"), folder / "jobs.csv", "--job", 701, "--rate", 2
    )
    for result in (stored, given):
        assert (result["slowest_rank"], result["basis"]) == (2, "allocation")
        assert result["causes"][0]["cost"] == pytest.approx(32 * truth["straggler"], rel=0.01)
    assert "job 702 has no trace" in run("explain", "--job", 702, *options).err
    assert "no records of job 701" in run("explain", "t", "--job", 701).err


def test_a_cause_that_no_trace_shows_has_an_unknown_part_of_the_overhead(site):
    folder, *_ = site
    one_rank = Run(**SLOW).write("t", [0], gpuledger={"job": "701"}, began_s=BEGAN_S)
    job = answer("job", 701, *sorted(folder.glob("*.csv")), one_rank, "--rate", 2)
    (late,) = (one for one in job["overhead_causes"] if not one["measured"])
    assert [late[key] for key in ("share", "gpu_hours", "cost")] == [None] * 3
    assert late["cause"] == "straggler"


def test_a_trace_can_be_given_to_a_job_undone_and_forgotten(site):
    folder, options, _ = site
    store = "--store", "copy"
    assert run("store", "backup", "copy", *options[:2]).code == 0
    Path("ada-try.json").write_bytes((folder / "job-702/rank0.pt.trace.json").read_bytes())
    number = answer("import", "ada-try.json", "--job", 702, *store)["import"]
    assert answer("explain", "--job", 702, *store)["gpu_count"] == 1
    assert run("store", "forget", "--user", "ada", *store).code == 0
    assert "ada" not in answer("explain", "--job", 702, *store)["ranks"][0]["file"]
    assert run("store", "undo", number, *store).code == 0
    assert "has no trace" in run("explain", "--job", 702, *store).err


def test_idle_time_that_the_ledger_has_is_not_counted_again():
    simulated = Run(ranks=1, steps=8, loader_us=4000)
    profile, truth = combine([Trace("t", *read(simulated.trace(0)))]), simulated.shares()
    idle_s = 100 * (truth["data"] + truth["host"])
    sums = {"idle_s": idle_s, "active_s": 100 - idle_s, "effective_s": 30, "logged_s": 100}
    sums |= {"overhead_s": 70 - idle_s, "rated_s": 100}
    shares = overhead_shares(profile, sums)
    assert shares["data"] == pytest.approx(0, abs=0.002)
    assert shares["memory"] == pytest.approx(100 * truth["memory"] / (70 - idle_s), rel=0.01)
