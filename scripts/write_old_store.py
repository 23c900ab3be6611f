"""Writes a made-up store with one of everything, which later releases must still open.

    python scripts/write_old_store.py FOLDER

Each format has a folder, tests/data/store-N. Never write a released one again.
"""

import json
import math
import shutil
import sys
import tempfile
from contextlib import chdir
from pathlib import Path
from unittest.mock import patch

import pyarrow as pa

from gpuledger.billing.bill import Order, bill
from gpuledger.config.settings import settle
from gpuledger.errors import Notice
from gpuledger.forget import forget
from gpuledger.ingest.collecting import rounds
from gpuledger.ingest.compaction import compact
from gpuledger.ingest.files import Inputs, open_inputs
from gpuledger.ingest.importing import import_files
from gpuledger.ingest.origins import undo
from gpuledger.ledger.question import Question
from gpuledger.notify.receipts import Receipt, Receipts
from gpuledger.reclaim import rules
from gpuledger.reclaim.journal import Case, open_journal
from gpuledger.reclaim.workloads import attempts_in, workloads_of
from gpuledger.records.batch import Batch, Samples
from gpuledger.records.covers import cover
from gpuledger.records.times import Window, from_ms
from gpuledger.sources.live import Piece
from gpuledger.store import transaction

CONFIG = """\
timezone: Asia/Kolkata
rate: 2
keep_samples_days: 1
trust_gpu_indices: true
billing: {prices: [{item: egress, per_unit: 0.09}]}
"""
# On one node of four GPUs: id, team, GPUs, hours from 2026-03-02 00:00 UTC, and utilization.
JOBS = [
    (1, "nlp", range(2), 0, 12, 50),
    (2, "vision", range(2, 4), 0, 30, 0),
    (3, "nlp", range(4), 72, 74, 100),
    (4, "apps", range(4), 74, 76, 25),
]
STORE = Path("store")


def ms(hours):
    return 1_772_409_600_000 + round(hours * 3_600_000)


def at(hours):
    return f"{from_ms(ms(hours)):%Y-%m-%d %H:%M:%S}Z"


def local(hours):
    return at(hours + 5.5).removesuffix("Z")


def files():
    yield "nodes.csv", ["node,gpus,gpu_model", "n1,4,H100 SXM"]
    yield "outages.csv", ["node,start,end", f"n1,{at(36)},{at(42)}"]
    yield "usage.csv", ["time,item,quantity,team", f"{at(1)},egress,100,nlp"]
    jobs = ["job_id,team,gpus,gpu_indices,start,end,nodes,state,user", "9,nlp,many,,0,1,n1,FAILED,"]
    samples = ["time,node,gpu,utilization,temperature_c"]
    for job, team, gpus, start, end, utilization in JOBS:
        held = f"{len(gpus)},{gpus[0]}-{gpus[-1]}"
        jobs.append(f"{job},{team},{held},{at(start)},{at(end)},n1,COMPLETED,user-{job}")
        moments = [at(step / 6) for step in range(6 * start + 1, 6 * end + 1)]
        samples += [f"{time},n1,{gpu},{utilization},60" for gpu in gpus for time in moments]
    yield "jobs.csv", jobs
    yield "samples.csv", samples
    log = [  # 40% of the GPU's peak, for all of the job
        f"[{local(72 + step / 6)}] iteration {step}/ 12 | consumed samples: {64 * step} | "
        "elapsed time per iteration (ms): 600000.0 | throughput per GPU (TFLOP/s/GPU): 395.76 | "
        "global batch size: 64 | lm loss: 2.1E+00 |"
        for step in range(1, 13)
    ]
    yield "slurm-3.out", log
    counters = [
        {
            "metric": {"__name__": name, "model_name": "chat", "instance": "n1:8000"},
            "values": [step * tokens for step in range(5)],
            "timestamps": [ms(74 + step / 2) for step in range(5)],
        }
        for name, tokens in [
            ("vllm:prompt_tokens_total", 3e6),
            ("vllm:generation_tokens_total", 1e6),
        ]
    ]
    yield "vllm.jsonl", map(json.dumps, counters)


class Source:
    """Gives job 5: two GPUs, half busy for an hour."""

    name, cluster = "made up", None

    def collect(self, *_):
        job = {"source": "table", "job_id": "5", "team": "nlp", "gpus": 2, "nodes": ["n1"]}
        job |= {"start_ms": ms(76), "end_ms": ms(77), "finished": True}
        samples = [
            {"time_ms": ms(76 + step / 6), "host": "n1", "gpu": gpu, "utilization": 50.0}
            for gpu in "01"
            for step in range(1, 7)
        ]
        records = [
            Batch.of("attempts", [job]),
            Batch.of("covers", [cover(None, Window(ms(76), ms(77)), "collected")]),
            Samples(pa.Table.from_pylist(samples)),
            Notice("slow", "The source was slow."),
        ]
        yield Piece("", records, {"until_ms": ms(77)}, Window(ms(76.5), ms(77)))


def write_store():
    Path("gpuledger.yaml").write_text(CONFIG)
    config, paths = settle("gpuledger.yaml", STORE), []
    for name, lines in files():
        paths.append(Path(name))
        paths[-1].write_text("\n".join(lines) + "\n")
    import_files(Inputs(paths, covers=f"{at(0)}..{at(76)}"), config)
    Path("wrong.csv").write_text(f"job_id,team,gpus,start,end\n7,nlp,1,{at(50)},{at(51)}\n")
    undo(config, str(import_files(Inputs([Path("wrong.csv")]), config).number))
    bill(Inputs(), config, Order(Question(start_ms=ms(0), end_ms=ms(24))), close=True)
    compact(config)
    forget(config, "user-1")

    with open_inputs(Inputs(), config) as book, open_journal(STORE, create=True) as journal:
        workloads = workloads_of(attempts_in(book, Window(ms(0), ms(1))))
        (idle,) = (workload for workload in workloads if workload.lead.job_id == "2")
        case = Case(rules.Notice("idle", ms(0), ms(29), ms(30)))
        journal.save(idle, case, "warned", "Its GPUs are idle.")
        journal.claim(idle, "scancel 2")
    receipts = Receipts(STORE, "alerts")
    receipts.by_key["idle_job//2"] = Receipt(ms(2), ms(2), ["vision@example.org"])
    receipts.save(ms(2))
    list(rounds([Source()], config))
    with patch.object(transaction, "REPLACED_FILE_GRACE_S", -math.inf), transaction.writing(STORE):
        pass


if __name__ == "__main__":
    target = Path(sys.argv[1]).absolute()
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        with (
            patch("time.time_ns", lambda: ms(77) * 10**6),
            patch("time.time", lambda: ms(77) / 1000),
            patch("getpass.getuser", lambda: "operator"),
        ):
            write_store()
        shutil.copytree(STORE, target, ignore=shutil.ignore_patterns("*.lock", "locks"))
