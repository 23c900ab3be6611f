"""Writes tests/data/store-3b: a made-up store of format 3 with what store-3 does not hold.

    python -m scripts.write_store_3b FOLDER

It has a Slurm cluster and a Kubernetes cluster in a cloud, for the first four hours of 2 March
2026, UTC. Never write a released one again.
"""

import json
import math
import os
import shutil
import sqlite3
import sys
import tempfile
from contextlib import chdir, closing
from datetime import date
from pathlib import Path
from unittest.mock import patch

from gpuledger.billing.bill import Order, bill
from gpuledger.config.settings import settle
from gpuledger.findings.dismissals import StoredDismissal, dismiss
from gpuledger.ingest.collecting import rounds
from gpuledger.ingest.files import Inputs, open_inputs
from gpuledger.ingest.importing import import_files
from gpuledger.ledger.question import Question
from gpuledger.notify.job_mail import set_opted_out
from gpuledger.reclaim import rules
from gpuledger.reclaim.journal import Case, open_journal
from gpuledger.reclaim.workloads import attempts_in, workloads_of
from gpuledger.records.batch import Batch
from gpuledger.records.times import Window
from gpuledger.sources.live import Piece
from gpuledger.store import transaction
from tests.billing.cloud_files import charge, focus
from tests.commands import write
from tests.sources.kubernetes.objects import GPU, at, ms, node, owned_by, pod, workload

STORE = Path("store")
NOW_MS = ms(4)


def slurm_files():
    """One node of four GPUs. Job 1 is always busy, job 2 never, and job 3 has no end yet."""
    yield write("nodes.csv", "node,gpus,gpu_model", "n1,4,H100 SXM")
    yield write(
        "sacct.txt",
        "JobID|User|Account|Reservation|State|Start|End|NodeList|AllocTRES",
        f"1|user-1|nlp|launch|COMPLETED|{ms(0) // 1000}|{ms(1) // 1000}|n1|gres/gpu=4",
        f"2|user-2|vision||CANCELLED|{ms(2) // 1000}|{ms(3.5) // 1000}|n1|gres/gpu=4",
    )
    yield write("open.csv", "job_id,team,gpus,nodes,start,end", f"3,nlp,1,n1,{at(3.5)},")
    yield write(
        "accounts.txt", "Account|ParentName", "research|root", "nlp|research", "vision|root"
    )
    os.utime("accounts.txt", ns=(ms(0) * 10**6,) * 2)
    yield write(
        "samples.csv",
        "time,node,gpu,utilization,tensor_active",
        *(
            f"{at(step / 6)},n1,{gpu},{'100,0.2' if step <= 6 else '0,0'}"
            for gpu in range(4)
            for step in range(1, 25)
        ),
    )
    kernels = [("volta_sgemm_128x64_nn", 0, 6000), ("ncclKernel_AllReduce", 6000, 4000)]
    events = [
        {"ph": "X", "cat": "kernel", "name": name, "pid": 0, "tid": 7, "args": {"device": 0}}
        | {"ts": ms(0.5) * 1000 + start_us, "dur": duration_us}
        for name, start_us, duration_us in kernels
    ]
    yield write("job-1/trace.json", json.dumps({"traceEvents": events}))


def cloud_files():
    """A spot machine of eight GPUs, at 40 an hour. A pod waits an hour, and holds four for two."""
    labels = {"karpenter.sh/capacity-type": "spot", "topology.kubernetes.io/zone": "zone-a"}
    labels["gpu.product"] = "NVIDIA-H100-80GB-HBM3"
    machine = node({GPU: 8}, labels, "k1", heartbeat=4, creationTimestamp=at(0))
    machine["spec"] = {"providerID": "aws:///zone-a/i-0123456789abcdef0"}
    no_quota = "Pending", "insufficient unused quota for nvidia.com/gpu in flavor h100"
    objects = [
        workload("chat", 4, QuotaReserved=(False, 0, *no_quota)),
        workload("chat", 4, QuotaReserved=(True, 1), Admitted=(True, 1)),
        pod("chat-0", {GPU: 4}, "k1", start=1, end=3, **owned_by("Job", "chat")),
        machine,
    ]
    yield write("watch.jsonl", *(json.dumps({"type": "MODIFIED", "object": o}) for o in objects))
    yield focus("focus.csv", charge("i-0123456789abcdef0", 0, 240, 160))
    # In each half hour it answers 100 requests: half begin within 0.5 s, and all within 1 s.
    first = "vllm:time_to_first_token_seconds"
    steps = [(f"{first}_bucket", {"le": le}, n) for le, n in [("0.5", 50), ("1", 100)]]
    steps += [(f"{first}_bucket", {"le": "+Inf"}, 100), (f"{first}_count", {}, 100)]
    steps += [(f"{first}_sum", {}, 40), ("vllm:generation_tokens_total", {}, 1e6)]
    server = {"model_name": "chat", "namespace": "ml", "pod": "chat-0"}
    series = [
        {
            "metric": {"__name__": name, **server, **bound},
            "values": [n * step for n in range(5)],
            "timestamps": [ms(1 + n / 2) for n in range(5)],
        }
        for name, bound, step in steps
    ]
    yield write("vllm.jsonl", *map(json.dumps, series))


class Reservations:
    """Gives what only a live Slurm does: n1 is reserved for one user of nlp, for two hours."""

    name, cluster = "made up", "hpc"

    def collect(self, *_):
        row = {"node": "n1", "kind": "reserved", "start_ms": ms(0), "end_ms": ms(2)}
        row |= {"reason": "reservation launch", "teams": ["nlp"], "users": ["user-1"]}
        yield Piece("", [Batch.of("outages", [row])], {}, Window(ms(0), NOW_MS))


def write_store():
    config = settle(None, STORE, timezone="UTC", rate=2)  # a closed bill would keep a file's path
    for cluster, files in ("hpc", slurm_files), ("cloud", cloud_files):
        import_files(Inputs(list(files()), cluster, covers=f"{at(0)}..{at(4)}"), config)
    list(rounds([Reservations()], config))

    with open_inputs(Inputs(), config) as book, open_journal(STORE, create=True) as journal:
        workloads = workloads_of(attempts_in(book, Window(ms(2), ms(3))))
        (idle,) = (one for one in workloads if one.lead.job_id == "2")
        with patch("time.time_ns", lambda: ms(3.5) * 10**6):
            journal.claim(idle, "scancel 2")
            journal.save(idle, Case(rules.Notice("idle", ms(2), ms(3), ms(3.5))), "acted", "Done.")
            journal.confirm(idle)
    about, until = {"cluster": "hpc", "job": "2"}, date(2999, 1, 1)
    known = StoredDismissal("d1", "idle_holder", about, "It was a test.", until, "user-3", NOW_MS)
    dismiss(STORE, known, date(2026, 3, 2))
    set_opted_out(STORE, "user-2", True)
    bill(Inputs(), config, Order(Question(start_ms=ms(0), end_ms=ms(3))), close=True)
    with patch.object(transaction, "REPLACED_FILE_GRACE_S", -math.inf), transaction.writing(STORE):
        pass
    for path in STORE.glob("*.sqlite"):  # small pages, as most of theirs are empty
        with closing(sqlite3.connect(path)) as db:
            db.executescript("PRAGMA page_size = 512; VACUUM")


if __name__ == "__main__":
    target = Path(sys.argv[1]).absolute()
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        with (
            patch("time.time_ns", lambda: NOW_MS * 10**6),
            patch("time.time", lambda: NOW_MS / 1000),
            patch("getpass.getuser", lambda: "operator"),
        ):
            write_store()
        shutil.copytree(STORE, target, ignore=shutil.ignore_patterns("*.lock", "locks"))
