"""`job` on one generated sacct export with steps, and its telemetry."""

import base64
import gzip
import json
from dataclasses import replace
from functools import cache

import pytest
from pytest import approx

from gpuledger.config import Config
from gpuledger.ingest.files import Inputs, open_inputs
from gpuledger.ledger.question import Question
from gpuledger.records.batch import Batch
from gpuledger.render import forms
from gpuledger.review.asking import from_book
from gpuledger.sources.present import Found, Waiting
from tests.rigs.prometheus import history

pytestmark = pytest.mark.xdist_group("review")

T, HOUR, GIB = 1_772_409_600, 3600, 2**30
HEADER = (
    "JobID|JobIDRaw|User|State|Submit|Start|End|ElapsedRaw|TimelimitRaw|NNodes|NodeList|AllocTRES|"
    "ReqTRES|TotalCPU|MaxRSS|TRESUsageInTot|NTasks|AdminComment"
)


def row(job_id, state, nodes, tres="", *, raw="", limit="", use="|||", note="", span=(0, HOUR)):
    start, end = span
    times = f"{T}|{T + start}|{'Unknown' if state == 'RUNNING' else T + end}|{end - start}"
    count = 2 if "[" in nodes else 1
    facts = f"{times}|{limit}|{count}|{nodes}|{tres}|{tres}"
    return f"{job_id}|{raw or job_id}|ada|{state}|{facts}|{use}|{note}"


def tres(gpus, cpus=16, memory="64G"):
    return f"cpu={cpus},gres/gpu:h100={gpus},gres/gpu={gpus},mem={memory}"


def jobstats(node):
    used = {"total_time": 2 * HOUR, "used_memory": 10 * GIB, "gpu_utilization": {"0": 80}}
    summary = json.dumps({"nodes": {node: used | {"gpu_used_memory": {"0": 20 * GIB}}}})
    return f"JS1:{base64.b64encode(gzip.compress(summary.encode())).decode()}"


JOBS = [
    # Two of four GPUs work. Its first two srun steps follow each other, beside the batch step.
    row(1, "COMPLETED", "n1", tres(4), limit=1440),
    row("1.batch", "COMPLETED", "n1", use="30:00|1G|mem=1G|1"),
    row("1.0", "COMPLETED", "n1", use="01:00:00|4G|mem=7G|2", span=(0, 1800)),
    row("1.1", "COMPLETED", "n1", use="30:00|3G|mem=3G|1", span=(1800, HOUR)),
    row(2, "OUT_OF_MEMORY", "n2", tres(4), limit=600),
    row("2.batch", "OUT_OF_MEMORY", "n2", use="00:05|9G|mem=9G|1"),
    row(3, "TIMEOUT", "n3", tres(4), limit=60),
    row("3.batch", "CANCELLED", "n3", use="00:01|2G||1"),
    row(4, "TIMEOUT", "n4", tres(4), limit=60),
    # Slurm gathered nothing, and there is no telemetry.
    row(5, "COMPLETED", "n5", tres(4), limit=90, use="00:00:00|||"),
    row("5.batch", "COMPLETED", "n5", use="00:00:00|0||1"),
    row(6, "FAILED", "n6", tres(4), limit=600),
    row("6.batch", "FAILED", "n6", use="10:00|2G||1"),
    row(7, "COMPLETED", "n7", tres(1), limit=90, note=jobstats("n7")),
    row(8, "COMPLETED", "n[8-9]", tres(8, memory="128G"), limit=90),
    row("8.0", "COMPLETED", "n[8-9]", use="15:00:00|5G|mem=36G|8"),
    # They share a node whose numbering is unknown, and only one of them works.
    row(9, "COMPLETED", "n10", tres(2), limit=90),
    row(10, "COMPLETED", "n10", tres(2), limit=90),
    row("20_0", "COMPLETED", "n11", tres(1), raw=21, limit=600),
    row("20_0.batch", "COMPLETED", "n11", raw="21.batch", use="15:00:00|4G||1"),
    row("20_1", "FAILED", "n11", tres(1), raw=22, limit=600, span=(0, 2 * HOUR)),
    row("20_1.batch", "FAILED", "n11", raw="22.batch", use="01:00|12G||1", span=(0, 2 * HOUR)),
    f"20_[2-9%2]|20|ada|PENDING|{T}|Unknown|Unknown|0|600|1|None assigned||{tres(1)}|||||",
    # Its script reaches the second node by ssh, so that no step counts the CPUs there.
    row(11, "COMPLETED", "n[13-14]", tres(8), limit=90, use="06:00:00|||"),
    row("11.batch", "COMPLETED", "n13", use="06:00:00|30G||1"),
    # Neither works, on a node whose numbering is unknown.
    row(12, "COMPLETED", "n15", tres(2), limit=90),
    row(13, "COMPLETED", "n15", tres(1), limit=90),
    row("13.batch", "COMPLETED", "n15", use="00:00|3M||1"),
    row(30, "RUNNING", "n12", tres(4), limit=600, use="00:10|||"),
    row("30.batch", "RUNNING", "n12", use="00:00:00|||1"),
    row("30.0", "COMPLETED", "n12", use="00:10|1G||1", span=(0, 60)),
]
WORKING = {"n1": 2, "n2": 4, "n3": 4, "n4": 0, "n6": 4, "n8": 4, "n9": 0, "n10": 2, "n12": 4}
WORKING["n15"] = 0


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder, config = tmp_path_factory.mktemp("jobs"), Config(timezone="UTC")
    series = [
        (name, labels, [(T + s, value) for s in range(0, HOUR + 1, 120)])
        for node, working in WORKING.items()
        for gpu in range(4)
        for labels in [{"Hostname": node, "gpu": gpu, "modelName": "NVIDIA H100 80GB HBM3"}]
        for name, value in (
            ("DCGM_FI_DEV_GPU_UTIL", 90 * (gpu < working)),
            ("DCGM_FI_DEV_FB_USED", 40_960 * (gpu < working)),
        )
    ]
    nodes = "".join(f"n{n},{1 if n == 7 else 4},H100\n" for n in range(1, 16))
    files = {
        "sacct.txt": "\n".join([HEADER, *JOBS, ""]),
        "gpus.om": history(*series),
        "nodes.csv": f"node,gpus,gpu_model\n{nodes}",
    }
    for name, text in files.items():
        (folder / name).write_text(text)
    with open_inputs(Inputs([folder]), config) as book:
        yield cache(lambda job_id: from_book(book, str(job_id), Question()))


@pytest.fixture
def job(stored):
    def ask(job_id):
        document = stored(job_id).document(Config(timezone="UTC"))
        return document.as_json() | {"text": forms.as_text(document, "table")}

    return ask


def options(answer):
    return [line.split()[1] for line in answer["next_request"]]


def test_a_job_that_asked_for_too_much_is_told_what_would_do(job):
    answer = job(1)
    assert answer["verdict"] == "It completed in 1 h. Only 2 of its 4 GPUs worked."
    assert answer["text"].splitlines()[1] == answer["verdict"]
    assert answer["wasteful"]
    used = {name: need["used"] for name, need in answer["resources"].items()}
    # Two CPU-hours in one hour; the batch step's 1 GiB beside the 7 of the larger step.
    assert (used["cpus"], used["memory_mib"], used["gpu_memory_mib"]) == (2, 8 * 1024, 40 * 1024)
    assert options(answer) == [
        "--gres=gpu:h100:2",
        "--cpus-per-gpu=2",
        "--mem=10G",
        "--time=01:30:00",
    ]
    assert "#SBATCH --mem=10G  # was 64G" in answer["text"]
    assert "dcgm" not in answer["text"].lower()


def test_a_job_that_ran_out_of_memory_gets_more_whatever_its_samples_say(job):
    answer = job(2)
    assert answer["verdict"].startswith("It ran out of memory after 1 h.")
    assert options(answer) == ["--gres=gpu:h100:4", "--mem=128G", "--time=10:00:00"]


def test_a_timeout_gets_more_time_unless_its_gpus_sat_idle(job):
    assert options(job(3)) == ["--gres=gpu:h100:4", "--mem=64G", "--time=02:00:00"]
    idle = job(4)
    assert "Its GPUs sat idle" in idle["verdict"]
    assert (options(idle)[-1], idle["wasteful"]) == ("--time=01:00:00", True)


def test_what_was_not_measured_is_unknown_and_changes_no_request(job):
    answer = job(5)
    assert [name for name, need in answer["resources"].items() if need["used"]] == ["time_s"]
    assert answer["resources"]["cpus"] == {"asked": 16, "used": None, "next": None}
    assert options(answer) == ["--gres=gpu:h100:4", "--mem=64G", "--time=01:30:00"]
    assert "unknown" in answer["verdict"]
    assert not answer["wasteful"]
    assert "exporter" not in answer["text"]


@pytest.mark.parametrize("job_id", [6, 30])
def test_a_job_that_failed_or_still_runs_may_not_have_reached_its_peak(job, job_id):
    answer = job(job_id)
    assert options(answer) == ["--gres=gpu:h100:4", "--mem=64G", "--time=10:00:00"]
    assert answer["resources"]["cpus"]["used"] == (approx(1 / 6) if job_id == 6 else None)


def test_jobstats_tells_of_cpus_and_memory(job):
    answer = job(7)
    used = {name: need["used"] for name, need in answer["resources"].items()}
    assert (used["cpus"], used["memory_mib"], used["gpu_memory_mib"]) == (2, 10 * 1024, 20 * 1024)
    assert options(answer)[1:3] == ["--cpus-per-gpu=4", "--mem=13G"]


def test_a_node_that_never_worked_is_dropped_and_memory_is_by_node(job):
    # Four tasks of at most 5 GiB on each node, and a quarter more.
    assert options(job(8)) == ["--nodes=1", "--gres=gpu:h100:4", "--mem=25G", "--time=01:30:00"]


def test_a_job_is_not_judged_by_its_neighbours_gpus(job):
    answer = job(9)
    assert "cannot be told from" in answer["verdict"]
    assert "its activity is 45%" in answer["verdict"]
    assert (answer["wasteful"], answer["resources"]["gpus"]["next"]) == (False, None)
    assert "sat idle" not in answer["text"]


def test_gpus_that_cannot_be_told_apart_and_all_rest_have_not_worked(job):
    answer = job(12)
    assert "Its GPUs sat idle" in answer["verdict"]
    assert "worked" not in answer["text"]


def test_what_one_of_several_nodes_used_changes_no_request(job):
    answer = job(11)
    assert answer["resources"]["cpus"] == {"asked": 16, "used": None, "next": None}
    assert options(answer) == ["--nodes=2", "--gres=gpu:h100:4", "--time=01:30:00"]


def test_the_memory_of_a_mere_shell_is_not_that_of_the_job(job):
    assert "--mem=64G" in options(job(13))


def test_a_stored_job_is_not_shown_as_it_no_longer_is(stored):
    def now(*rows):
        jobs = [
            {"source": "sacct", "job_id": job_id, "state": state, "finished": state != "RUNNING"}
            | {"submit_ms": 1000 * T, "start_ms": 1000 * (T + start), "end_ms": 1000 * (T + end)}
            for job_id, state, start, end in rows
        ]
        return Found(None, [Batch.of("attempts", jobs)])

    running = stored(30)
    assert not running.is_outdated(now(("30", "RUNNING", 0, HOUR + 60)))
    assert running.is_outdated(now(("30", "RUNNING", 0, 2 * HOUR)))
    assert running.is_outdated(now(("30", "FAILED", 0, HOUR + 1)))
    assert "as it was at 2026-03-02 01:00:00" in running.unconfirmed().report.warnings[0]

    array, end = stored(20), 2 * HOUR + 60
    found = now(("20_2", "COMPLETED", 2 * HOUR, end), ("20_3", "RUNNING", end, end + 9))
    found = replace(found, waiting=[Waiting("20_[4-9%2]", "Priority", "", 6, 6)])
    assert not array.is_outdated(found)
    verdict = array.updated(found).review(Config()).verdict
    assert verdict.startswith("An array of 10 tasks: 6 waiting, 2 completed, 1 failed, 1 running.")


def test_a_timeout_is_not_told_to_ask_for_more_than_it_may_have(stored):
    more, none = (replace(stored(3), most_time_s=s).review(Config()) for s in (5400, 3600))
    assert more.request[-1] == "#SBATCH --time=01:30:00  # was 01:00:00"
    assert none.request[-1] == "#SBATCH --time=01:00:00"
    assert ["checkpoint" in one.verdict for one in (more, none)] == [False, True]


def test_an_arrays_id_shows_all_its_tasks_and_fits_the_greediest(job):
    answer = job(20)
    assert answer["verdict"].startswith("An array of 10 tasks: 8 waiting, 1 completed, 1 failed.")
    assert [task["job_id"] for task in answer["tasks"]] == ["20_0", "20_1", "20_[2-9%2]"]
    assert (answer["job_id"], answer["gpu_hours"]["allocated"]) == ("20", approx(3))
    assert options(answer) == ["--gres=gpu:h100:1", "--mem=15G", "--time=03:00:00"]
    assert job(22)["job_id"] == "20_1"


def test_lines_to_copy_are_shown_only_if_one_changes_and_findings_follow_them(job):
    same, fewer = job(5), job(8)["text"]
    assert same["next_request"]
    assert "#SBATCH" not in same["text"]
    assert "calls for a different request" in same["text"]
    assert fewer.index("#SBATCH") < fewer.index("What to do: Ask for") < fewer.index("allocated")
    assert "Its use of" not in fewer
