"""A made-up cluster's week, written in the formats that a real one produces."""

from pathlib import Path

import numpy as np

from gpuledger.billing.bill import Order, make_bill
from gpuledger.billing.document import bill_section
from gpuledger.demo import slurm
from gpuledger.demo.cluster import submissions
from gpuledger.demo.folder import claim
from gpuledger.demo.logs import write_logs
from gpuledger.demo.slurm import schedule
from gpuledger.demo.telemetry import write_exports, write_serving
from gpuledger.demo.traces import write_traces
from gpuledger.ledger.book import Book
from gpuledger.ledger.question import Question
from gpuledger.render.document import Document

# It takes the place of `rate`.
MONEY_CONFIG = """\
rates:
  - {gpu_model: H100, reserved: 2.50}
  - gpu_model: A100
    owned: {purchase: 150000, gpus: 8, life_years: 4, resale: 15000, space_per_year: 9000,
            network_per_year: 3000, staff_per_year: 8000, watts: 200, idle_watts: 60,
            host_watts: 150}
electricity: {price_per_kwh: 0.12, pue: 1.3, co2_kg_per_kwh: 0.35}
billing:
  issuer: Demo cluster
  share: use
  credits:
    - {team: nlp, date: 2026-03-03, amount: 450, reason: Work lost when gpu07 failed}
budgets:
  - {team: nlp, amount: 160000, per: month}
  - {team: vision, amount: 100000, per: month}
"""


def demo_bill(book: Book, question: Question) -> Document:
    """By team, for the report's window. It replaces the view `entries`."""
    return bill_section(make_bill(book, Order(Question(question.start_ms, question.end_ms))))


__all__ = ["write_demo"]

_CONFIG = """\
timezone: UTC
store: store  # so that made-up records never reach your own store
rules:
  - {match: {queue: train}, kind: train}
  - {match: {queue: dev}, kind: dev}
  - {match: {queue: inference}, kind: inference}
  - {match: {queue: hpc}, kind: hpc}
serving:
  targets:
    - {service: chat-70b, first_token_s: 1, per_token_s: 0.05}
"""

_README = """\
This data is made up. `gpuledger demo` generated it: no real cluster, job or person is in it.

sacct.txt        jobs, as from `sacct -a -X -D -P`
nodes.txt        nodes, as from `scontrol show node`
events.txt       drains and failures, as from `sacctmgr -P show event`
dcgm/            dcgm-exporter's readings every 10 minutes, as VictoriaMetrics exports them
vllm.jsonl       the inference servers' metrics, likewise
logs/            the large training jobs' logs, and the profiler traces of one job
gpuledger.yaml   rates, budgets, and the kind of work in each queue
store/           all of those records, as `gpuledger import` keeps them

In this folder, commands use that configuration and that store. Try:

    gpuledger report --by user
    gpuledger findings
    gpuledger bill
    gpuledger plan serve --service chat-70b
    gpuledger explain logs --rate 2.50

To start afresh, run the demo again from the folder above. It sets your changes aside.
"""


def write_demo(folder: Path, seed: int = 1) -> list[Path]:
    """Write the week into `folder`, with a gpuledger.yaml, and return the inputs of a report."""
    runs = schedule(submissions(seed))
    inputs = {
        "sacct.txt": slurm.sacct(runs),
        "nodes.txt": slurm.show_node(runs),
        "events.txt": slurm.show_event(),
    }
    names = [*inputs, "dcgm", "vllm.jsonl", "logs"]
    claim(folder, names, _README)
    (folder / "dcgm").mkdir(exist_ok=True)
    for name, text in {**inputs, "gpuledger.yaml": _CONFIG + MONEY_CONFIG}.items():
        (folder / name).write_text(text, encoding="utf-8", newline="\n")
    write_exports(folder / "dcgm", runs, np.random.default_rng(seed))
    write_serving(folder / "vllm.jsonl", runs)
    write_logs(folder / "logs", runs, seed)
    write_traces(folder / "logs", runs)
    return [folder / name for name in names]
