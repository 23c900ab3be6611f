import os
import re
import shutil
import subprocess
import sys
import time

import pytest

from tests.commands import answer, write
from tests.inboxes import webhook_server
from tests.reclaim.live import by_job, configure, enforce, outlast_grace, telemetry
from tests.reclaim.site_files import IDLE, WORK, always

pytestmark = pytest.mark.xdist_group("slurm")

ODD = "-x 'a' \"b\" $(c)|d"


@pytest.fixture
def slurm_jobs(on_slurm):
    on_slurm.run("scontrol", "create", "PartitionName=again", "Nodes=gpu04")
    yield on_slurm
    on_slurm.run("scancel", "--user=daemon")
    on_slurm.until(lambda: not on_slurm.run("squeue", "-h", "--user=daemon"), "jobs to end")
    on_slurm.run("scontrol", "delete", "PartitionName=again")


def fatal_scancel(job_id):
    """An environment in which a reclaimer is killed as it cancels this job."""
    script = write(
        "bin/scancel",
        "#!/bin/sh",
        f'[ "$2" = {job_id} ] && exec kill -9 $PPID',
        f'exec {shutil.which("scancel")} "$@"',
    )
    script.chmod(0o755)
    return os.environ | {"PATH": f"{script.parent.resolve()}:{os.environ['PATH']}"}


def test_idle_jobs_are_warned_then_freed_once_and_the_rest_run_on(
    slurm_jobs, prometheus, monkeypatch
):
    slurm = slurm_jobs

    def submit(*options, gpus=1):
        return slurm.submit(f"--gres=gpu:{gpus}", *options, user="daemon")

    idle = submit(f"--job-name={ODD}", f"--comment={ODD}", gpus=2)
    requeued, array = submit("-p", "again"), submit("--array=0-1")
    asks, interrupted = submit("--comment=gpuledger:extend=1h"), submit()
    slow, partly, exempt, dark, hot = (
        submit(),
        submit(gpus=2),
        submit("-J", "serve"),
        submit(),
        submit(),
    )
    readings = {job: [IDLE] for job in (requeued, f"{array}_1", asks, interrupted, slow, exempt)}
    readings |= {idle: [IDLE, IDLE], f"{array}_0": [WORK], partly: [IDLE, WORK]}
    readings |= {dark: [None], hot: [(0, 600)]}
    for job in readings:
        slurm.await_state(job, "RUNNING")
    begun_s, gpus = int(slurm.show(slow, "StartTime")), []
    last_begun_s = max(int(slurm.show(job, "StartTime")) for job in readings)
    for job, of_job in readings.items():
        first = int(re.search(r"IDX:(\d)", slurm.show(job, "GRES"))[1])
        for index, reading in enumerate(of_job, first):
            labels = {"Hostname": slurm.show(job, "NodeList"), "gpu": index}
            warms_up = lambda time_s: IDLE if time_s < begun_s + 4 else WORK  # noqa: E731
            gpus.append((labels, warms_up if job == slow else always(reading)))
    url = prometheus(telemetry(gpus, begun_s - 20)).url
    configure(
        {"slurm": {}, "prometheus": {"url": url}},
        {"channels": {"hook": {"env": "HOOK"}}, "teams": {"nlp": "hook"}},
        trust_gpu_indices=True,
        **{"idle_s": 3, "startup_s": 3, "grace_s": 1, "exempt": {"name": "serve"}},
        enforce=[{"queues": "gpu"}, {"queues": "again", "slurm": "requeue"}],
    )
    doomed = {idle, requeued, f"{array}_1"}
    slurm.until(lambda: time.time() > last_begun_s + 8, "the allowance for start-up to end")
    with webhook_server() as inbox:
        monkeypatch.setenv("HOOK", f"json://127.0.0.1:{inbox.port}/")
        first = enforce()
        warned = dict.fromkeys({*doomed, interrupted}, "warned")
        assert by_job(first["actions"], "outcome") == warned | {asks: "extended"}
        assert by_job(first["unjudged"], "cause") == {dark: "missing", hot: "contradictory"}
        outlast_grace(first["actions"], 1)
        command, env = (
            [sys.executable, "-m", "gpuledger", "reclaim", "--enforce"],
            fatal_scancel(interrupted),
        )
        rivals = [subprocess.Popen(command, env=env) for _ in range(2)]
        assert sorted(rival.wait(120) for rival in rivals) == [-9, 1]
        slurm.until(lambda: not slurm.run("squeue", "-h", "-t", "COMPLETING"), "jobs to let go")
        # Whichever jobs the killed one had not reached are freed now, and waited for.
        monkeypatch.setattr("gpuledger.reclaim.reclaimer.CONFIRM_WAIT_S", 60)
        assert by_job(enforce(code=1)["actions"], "outcome")[interrupted] == "unconfirmed"

    log = answer("reclaim", "--log")["log"]
    steps = {job: [entry["step"] for entry in log if entry["job_id"] == job] for job in warned}
    assert steps == {job: ["warned", "intent", "acted", "confirmed"] for job in doomed} | {
        interrupted: ["warned", "intent", "unconfirmed"]
    }
    assert [slurm.show(job, "JobState") for job in (idle, f"{array}_1")] == ["CANCELLED"] * 2
    assert slurm.show(requeued, "Restarts") == "1"
    assert {slurm.show(job, "JobState") for job in readings.keys() - doomed} == {"RUNNING"}
    assert slurm.run("squeue", "-h", "-t", "all", "-j", idle, "-o", "%k") == (
        f"{ODD} [reclaimed by gpuledger: all 2 of its GPUs stayed under 1% utilization for 3 s]\n"
    )
    assert len(inbox.received) == 4 + 1 + 3  # warnings, an answer, and word of what was done
    as_accounted = ODD.replace('"', "`")
    assert any(as_accounted in letter["message"] for letter in inbox.received)


def test_a_swapped_pair_keeps_its_working_job_and_a_request_keeps_the_comment(
    slurm_jobs, prometheus, monkeypatch
):
    """On each node, the driver's GPU 1 is Slurm's 0. Only on gpu03 do minor numbers show that."""
    slurm, works, idles, gpus = slurm_jobs, {}, {}, []

    def submit(node, *options):
        job = slurm.submit("--gres=gpu:1", "-w", node, *options, user="daemon")
        slurm.until(lambda: slurm.show(job, "JobState") == "RUNNING", f"{job} to run")
        return job

    def comment(job):
        return slurm.run("squeue", "-h", "-j", job, "-o", "%k").removesuffix("\n")

    for node in ("gpu01", "gpu02", "gpu03"):
        works[node], idles[node] = submit(node), submit(node)
        assert "IDX:0" in slurm.show(works[node], "GRES")
        for gpu in range(8):
            labels = {"Hostname": node, "gpu": gpu}
            if node == "gpu02" and gpu < 2:  # as a prolog labels them, by Slurm's numbers
                labels["hpc_job"] = (works, idles)[gpu][node]
            if node == "gpu03":
                labels["minor_number"] = gpu ^ 1 if gpu < 2 else gpu
            gpus.append((labels, always(WORK if gpu == 1 else IDLE)))
    pastes, types = (submit("gpu03", f"--comment={ODD}") for _ in range(2))
    slurm.await_state(types, "RUNNING")
    begun_s, last_begun_s = (int(slurm.show(job, "StartTime")) for job in (works["gpu01"], types))
    configure(
        {"slurm": {}, "prometheus": {"url": prometheus(telemetry(gpus, begun_s)).url}},
        {"channels": {"hook": {"env": "HOOK"}}, "teams": {"nlp": "hook"}},
        **{"idle_s": 3, "startup_s": 3, "grace_s": 1, "enforce": [{"queues": "gpu"}]},
    )
    slurm.until(lambda: time.time() > last_begun_s + 8, "the allowance for start-up to end")
    with webhook_server() as inbox, monkeypatch.context() as patch:
        patch.setenv("HOOK", f"json://127.0.0.1:{inbox.port}/")
        patch.setenv("SCANCEL_PARTITION", "again")  # with it, scancel would pass the job over
        patch.setattr("gpuledger.reclaim.reclaimer.CONFIRM_WAIT_S", 60)
        first = enforce()
        assert by_job(first["actions"], "outcome") == dict.fromkeys(
            (idles["gpu03"], pastes, types), "warned"
        )
        assert by_job(first["unjudged"], "cause") == {
            jobs[node]: "pooled" for jobs in (works, idles) for node in ("gpu01", "gpu02")
        }
        (letter,) = (each for each in inbox.received if f"Job {pastes} " in each["title"])
        slurm.run("sh", "-c", letter["message"].strip().splitlines()[-1], user="daemon")
        slurm.run("scontrol", "update", f"JobId={types}", "Comment=gpuledger:extend=2h")
        outlast_grace(first["actions"], 1)
        assert by_job(enforce()["actions"], "outcome") == {
            idles["gpu03"]: "reclaimed",
            pastes: "extended",
            types: "extended",
        }
    assert [comment(pastes), comment(types)] == [f"{ODD}; gpuledger:extend=2h"] * 2
    assert slurm.show(idles.pop("gpu03"), "JobState") == "CANCELLED"
    assert {slurm.show(job, "JobState") for job in (*works.values(), *idles.values())} == {
        "RUNNING"
    }
