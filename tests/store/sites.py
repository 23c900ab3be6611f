"""A node of two GPUs, its records, and a live source that gives them."""

import time
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa

from gpuledger.config.settings import settle
from gpuledger.ingest.collecting import rounds
from gpuledger.ingest.files import Inputs, open_inputs
from gpuledger.ingest.source_state import save_cursor
from gpuledger.ledger.question import Question
from gpuledger.ledger.report import make_report
from gpuledger.records.batch import Batch, Samples
from gpuledger.sources.live import Piece
from gpuledger.store.origins import of_collector
from gpuledger.store.snapshot import Snapshot
from gpuledger.store.transaction import writing
from tests.commands import write

T0 = 1_772_409_600  # 2026-03-02, midnight UTC
STORE = ("--store", "store")


def hour_of_work(number):
    """One job of two GPUs for an hour, half busy, with its telemetry."""
    start = T0 + number * 3600
    samples = (f"{t},n1,{gpu},50" for gpu in (0, 1) for t in range(start + 600, start + 3601, 600))
    job = f"{number},2,{start},{start + 3600},n1"
    return (
        write(f"jobs{number}.csv", "job_id,gpus,start,end,nodes", job),
        write(f"samples{number}.csv", "time,node,gpu,utilization", *samples),
    )


def records_of_hour(number):
    """The same, as a live source gives them."""
    start_ms = (T0 + number * 3600) * 1000
    job = {"source": "table", "job_id": str(number), "gpus": 2, "nodes": ["n1"], "finished": True}
    samples = {
        "time_ms": [start_ms + step * 600_000 for step in range(1, 7)] * 2,
        "host": pa.DictionaryArray.from_arrays([0] * 12, ["n1", None]),
        "gpu": ["0"] * 6 + ["1"] * 6,
        "utilization": [50.0] * 12,
    }
    return [
        Batch.of("attempts", [job | {"start_ms": start_ms, "end_ms": start_ms + 3_600_000}]),
        Samples(pa.table(samples)),
    ]


@dataclass
class Hours:
    """Gives each hour of work once, from where its cursor stands."""

    until: int
    name: str = "hours"
    cluster: str | None = None
    given: list[int] = field(default_factory=list)

    def collect(self, cursor, start_ms, now_ms, end_ms):
        for number in range(cursor.get("next", 1), self.until):
            self.given.append(number)
            yield Piece("an hour", records_of_hour(number), {"next": number + 1})

    def rewound(self, cursor, span):
        return {}


def collect(*sources):
    """One round; its errors."""
    (results,) = rounds(sources, settle(store=Path("store")))
    return [result.error for result in results if result.error]


def leave_waiting(*hours, cluster=None):
    """Put these hours of work in the inbox, as `Hours` did in a large store of format 2."""
    with writing(Path("store")) as store:
        origin_id = of_collector(store.manifest, "hours")("", T0 // 86_400)
        for hour in hours:
            jobs, samples = (record.rows for record in records_of_hour(hour))
            samples = samples.set_column(1, "host", samples["host"].cast(pa.string()))
            if cluster:
                jobs = jobs.set_column(1, "cluster", pa.repeat(cluster, len(jobs)))
                samples = samples.append_column("cluster", pa.repeat(cluster, len(samples)))
            store.put("inbox", f"{2 * hour:06d}-attempts@{origin_id}", jobs)
            store.put("inbox", f"{2 * hour + 1:06d}-samples@{origin_id}", samples)
        store.manifest.state["inbox/since_ms"] = str((T0 + 3600) * 1000)
        save_cursor(store.manifest, "hours", {"next": max(hours) + 1})


def listed(kind):
    return Snapshot.open(Path("store")).files(kind)


def held_and_active():
    with open_inputs(Inputs(), settle(store="store")) as book:
        hours = make_report(book, Question()).total.gpu_hours
    return round(hours["allocated"], 6), round(hours["active"], 6)


def set_clock(monkeypatch, now_s):
    monkeypatch.setattr(time, "time_ns", lambda: now_s * 10**9)
    monkeypatch.setattr(time, "time", lambda: now_s)
