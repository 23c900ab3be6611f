"""The JSON of every command, from running it on generated inputs that bring out all its keys."""

import json
import os
import shlex
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import chdir, contextmanager, nullcontext
from pathlib import Path
from typing import Any
from unittest import mock

import pyarrow as pa
import pytest

from gpuledger.demo.cloud import write_cloud_demo
from gpuledger.policy.changes import Item, Omission, Plan
from gpuledger.reclaim.results import Entry
from gpuledger.records.batch import Batch, Samples
from gpuledger.sources.live import SourceError
from gpuledger.sources.present import Found, NodeState, Present, Waiting
from tests.commands import run, write
from tests.inboxes import mail_server
from tests.plan.stand_in import FACTS, standing_in
from tests.sources.nvml import stand_in as nvml

Answers = Iterator[tuple[str, Any]]  # each with its heading on the page

_COLLECTED = Path(__file__).parents[3] / "tests" / "data" / "store-3"
_DAY = "--start 2026-03-03 --end 2026-03-04"
_SITE = """\
timezone: UTC
store: store
rates: [{gpu_model: H100, reserved: 2}]
rules: [{match: {name: wide}, kind: train}]
departments: {science: [lab1, lab2]}
budgets:
  - {department: science, gpu_hours: 100, per: month}
  - {team: lab1, project: alpha, user: ada, amount: 100, per: month}
billing:
  contracts:
    - {team: acme, gpus: 4, gpu_model: H100, from: 2026-03-01, until: 2026-09-01, per_gpu_hour: 3,
       availability: 99%, wait_s: 15m, credit: 10%}
findings:
  dismissed: [{job: 2, reason: kept for a launch, until: 2199-01-01}]
notify:
  mail: {host: 127.0.0.1, port: 25, tls: none, from: gpus@example.org}
  teams: {lab1: lab1@example.org}
"""


def answers() -> dict[str, list[Any]]:
    """By their headings on the page."""
    found: dict[str, list[Any]] = {}
    for situation in (_slurm_demo, _cloud_demo, _small_site, _planners, _live):
        with _empty_home():
            for heading, answer in situation():
                found.setdefault(heading, []).append(answer)
    return found


@contextmanager
def _empty_home() -> Iterator[None]:
    """So that no command finds this machine's configuration, store or schedulers."""
    with tempfile.TemporaryDirectory() as home, chdir(home):
        kept = {name: os.environ[name] for name in ("PYTHONPATH", "TMPDIR") if name in os.environ}
        homes = dict.fromkeys(("HOME", "GPULEDGER_SYSTEM_DIR", "PATH"), home)
        with mock.patch.dict(os.environ, kept | homes | {"TZ": "UTC"}, clear=True):
            yield


def _ask(heading: str, arguments: str = "") -> tuple[str, Any]:
    """The heading is the start of the command."""
    outcome = run(*heading.split(), *shlex.split(arguments), "--format=json")
    assert outcome.out, f"gpuledger {heading} {arguments}: {outcome.err}"
    return heading, json.loads(outcome.out)


def _slurm_demo() -> Answers:
    yield _ask("demo", "--dir . --compare 2026-03-02..2026-03-03")
    yield _ask("report", "logs/slurm-48100.out --gpu h100 --gpus 64")
    yield _ask("job", "48202")
    yield _ask("job", "48100")
    model = "--model llama-3-8b@4096 --batch 8 --layout tp=1"
    yield _ask("explain", f"logs --job 48202 --compare logs/job-48202 {model}")
    yield _ask("plan train", "--job 48100 --model llama-3-8b")
    yield _ask("plan train", "--job 48360")
    yield _ask("plan serve --service", f"chat-70b {_DAY}")
    yield _ask("energy", _DAY)
    yield _ask("doctor", _DAY)
    yield _ask("reclaim", "--end 2026-03-04")
    yield _ask("reclaim --backtest", _DAY)


def _cloud_demo() -> Answers:
    write_cloud_demo(Path())
    costs = Path("focus.csv")
    # One node's machine gets an id that no node has.
    text = costs.read_text()
    costs.write_text(text.replace(text.splitlines()[1].split(",")[9], "i-0000"))
    yield _ask("import", "watch.jsonl dcgm.jsonl vllm.jsonl focus.csv")
    yield _ask("report", _DAY)
    yield _ask("job", "nlp/pretrain")
    yield _ask("job", "assistant/chat")
    yield _ask("bill", "--by job")
    yield _ask("reconcile")


def _small_site() -> Answers:
    """Three weeks of a department, and of a tenant with a contract."""
    first_s, hour_s = 1_772_323_200, 3600  # 2026-03-01
    jobs = [(f"{day}", day, 4, "ada", "lab1", "n1", "0-3", "notebook") for day in range(1, 23)] + [
        ("30_1", 2, 1, "bo", "lab2", "n2", "0", "sweep"),
        ("31", 3, 4, "cy", "acme", "n1", "4-7", "train"),
        *((f"{40 + n}", 20, 8, "bo", "lab2", "n2", "", "wide") for n in range(2)),
    ]

    def write_jobs(hours: int) -> None:
        write(
            "jobs.csv",
            "job_id,gpus,submit,start,end,user,team,project,nodes,gpu_indices,name,state",
            *(
                f"{job},{gpus},{(at := first_s + day * 24 * hour_s) - 60},{at},"
                f"{at + hours * hour_s},{user},{team},alpha,{node},{indices},{name},COMPLETED"
                for job, day, gpus, user, team, node, indices, name in jobs
            ),
            f"30_2,64,{first_s + 48 * hour_s},,,bo,lab2,,,,sweep,PENDING",
        )

    write("gpuledger.yaml", _SITE)
    write("nodes.csv", "node,gpus,gpu_model", "n1,8,H100", "n2,8,A100")
    write(
        "samples.csv",
        "time,node,gpu,utilization,power_w,ecc_errors",
        *(
            f"{first_s + day * 24 * hour_s + 600 * step},n1,{gpu},0,{70 + step % 7},{day}"
            for day in range(1, 6)
            for step in range(1, 37)
            for gpu in range(8)
        ),
    )
    write("outages.csv", "node,start,end,reserved_for", "n2,2026-03-05,2026-03-06,lab2")
    write_jobs(5)
    yield _ask("import", "jobs.csv nodes.csv outages.csv samples.csv")
    write_jobs(6)
    yield _ask("import", "jobs.csv")
    yield _ask("report", "--by team --compare 2026-03-02..2026-03-03")
    yield _ask("findings")
    yield _ask("job", "30")
    yield _ask("job", "2")
    yield "job with no id", _ask("job", "--where user=bo")[1]
    yield _ask("bill", "--by department --invoice 9000")
    yield _ask("budgets")
    yield _ask("forecast", "--rate 2 --on-demand 4 --growth 100% --p95-wait 1h")
    yield _ask("plan buy", "--price 300k --gpus 8 --gpu h100 --on-demand 4 --spot 2")
    write("shared.yaml", "reclaim_idle: {after_s: 3600}")
    write("quota.yaml", "queues: [{name: lab2, teams: [lab2], max: 4}]")
    yield _ask("replay", "--policy shared.yaml quota.yaml --search --rate 2")
    yield _ask("sql", "'FROM jobs'")
    yield _ask("digest --dry-run", "--team lab1")
    with mail_server() as inbox:
        write("gpuledger.yaml", _SITE.replace("port: 25", f"port: {inbox.port}"))
        yield _ask("digest", "--team lab1")
    run("store", "undo", "2")
    yield _ask("store log")
    shutil.copytree(_COLLECTED, "collected")
    yield _ask("store log", "--store collected")


def _planners() -> Answers:
    train = "--model llama-3-8b --gpus 16 --gpu h100 --tokens 100B"
    yield _ask("plan train", f"{train} --rate 2 --on-demand 4 --spot 1 --whole-bill")
    write("runs.csv", "gpu,gpus,layers,hidden,method", "h100,8,32,4096,lora", "h100,0,32,4096,")
    yield _ask("plan train --cases", "runs.csv")
    serve = "--model llama-3-70b --requests 200/s --input-tokens 1500 --output-tokens 300"
    yield _ask("plan serve", f"{serve} --gpu h100 --gpu l4 --rate 2")
    write("trace.csv", "time,input_tokens,output_tokens", *(f"{s},900,90" for s in range(600)))
    yield _ask("plan serve", "--model llama-3-8b --trace trace.csv --gpu h100 --rate 2")
    write("runs.csv", "gpu,model,input_len,output_len", "h100,llama-3-8b,99,99", "h100,,0,0")
    yield _ask("plan serve --cases", "runs.csv")
    yield _ask("plan size", "--budget 1M --rate 2 --parameters 7B --served 10T --api-price 3")
    yield _ask("plan buy", "--price 500k --gpus 8 --reserved 3 --on-demand 4 --utilization 70%")
    yield _ask("plan ladder", "--knowledge 100k --changes monthly --queries 100k/mo --rate 2")
    write("handbook.md", "The scheduler runs on the node zephyr.")
    write("questions.csv", "question,answer", *(f'{q},"{a}"' for q, a in FACTS.items()))
    with standing_in() as server:
        server.fault = _last_answer_cut
        asked = f"--questions questions.csv --endpoint {server.url} --api-model ours"
        priced = "--queries 1k/mo --target 20% --token-price input=1,output=2 --max-cost 9"
        yield _ask("plan ladder --documents", f"handbook.md {asked} {priced}")


def _last_answer_cut(request: dict[str, Any], reply: dict[str, Any]) -> None:
    if "purchases" in str(request) and "zephyr" in str(request):
        reply["choices"] = [{"message": {"content": ""}, "finish_reason": "length"}]


def _live() -> Answers:
    """With stand-ins for the scheduler, the audit log and NVIDIA's driver."""
    write("gpuledger.yaml", "rate: 2", "collect: {slurm: {}}")
    scheduler = _scheduler(time.time_ns() // 1_000_000)
    with mock.patch("gpuledger.now.survey.schedulers", lambda _: [scheduler]):
        yield _ask("now")
    with mock.patch("gpuledger.review.asking.schedulers", lambda _: [scheduler]):
        yield _ask("job", "2")

    entry = Entry(0, "west", "1", "west/1/0", "warned", "idle for 2 h")
    with mock.patch("gpuledger.reclaim.journal.Journal.entries", lambda _: [entry]):
        yield _ask("reclaim --log")

    write("policy.yaml", "name: shared")
    with mock.patch("gpuledger.policy.run._connected", lambda *_: nullcontext(_target())):
        yield _ask("policy apply", "policy.yaml --slurm --yes --undo-dir .")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("gpuledger.ingest.watch.recording.INTERVAL_S", 0.05)
        nvml.install([nvml.Gpu(nvml.recorded("gemm"))], patch.setattr)
        outcome = run("watch", "--format=json", "/bin/sleep", "0.3")
    yield "watch", json.loads(outcome.out)


def _scheduler(now_ms: int) -> mock.Mock:
    """One job holds an idle GPU, one waits, and a node is drained."""
    job = {"source": "sacct", "cluster": "west", "name": "train", "user": "ada", "team": "nlp"}
    job |= {"queue": "gpu", "submit_ms": now_ms - 3_600_000, "finished": False}
    held = {"start_ms": now_ms - 3_600_000, "end_ms": now_ms + 60_000, "gpus": 1, "nodes": ["n1"]}
    nodes = [{"cluster": "west", "node": f"n{n}", "gpus": 1, "gpu_model": "H100"} for n in (1, 2)]
    samples = [
        {"time_ms": now_ms - 1000 * ago_s, "host": "n1", "gpu": "0", "utilization": 0}
        | {"power_w": 70 + ago_s % 7}
        for ago_s in range(0, 720, 30)
    ]
    jobs = [job | held | {"job_id": "1"}, job | {"job_id": "2", "state": "PENDING"}]
    records = [Batch.of("nodes", nodes), Batch.of("attempts", jobs)]
    waiting = [Waiting("2", "Resources", "No GPU is free.", 1, 1, now_ms, now_ms + 60_000)]
    states = {"n2": NodeState(closed=True, note="Fan")}
    scheduler = mock.Mock()
    readings = Samples(pa.Table.from_pylist(samples))
    scheduler.present.return_value = Present("west", [*records, readings], states, waiting)
    scheduler.find.return_value = Found("west", records, waiting)
    return scheduler


def _target() -> mock.Mock:
    """It has one of the two objects that a policy asks for, and refuses to change it."""
    items = [Item("qos", "train", {"Priority": "1"}), Item("ConfigMap", "a", {"b": "c"}, "nlp")]
    target = mock.Mock(cluster="west")
    target.plan.return_value = Plan(items, [Omission("order", "Why")], ["A=b"], ["Mind"])
    target.read = lambda item: {"Priority": "0"} if item.kind == "qos" else None
    target.write.side_effect = SourceError("Refused", "Ask")
    return target
