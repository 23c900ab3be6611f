"""A made-up cluster's week, written in the formats that a real one produces."""

from pathlib import Path

import numpy as np

from gpuledger.demo import slurm_files
from gpuledger.demo.logs import write_logs
from gpuledger.demo.money import MONEY_CONFIG
from gpuledger.demo.scheduler import schedule
from gpuledger.demo.serving import write_serving
from gpuledger.demo.telemetry import write_exports
from gpuledger.demo.workload import submissions

__all__ = ["write_demo"]

_CONFIG = """\
timezone: UTC
rules:
  - {match: {queue: train}, kind: train}
  - {match: {queue: dev}, kind: dev}
  - {match: {queue: inference}, kind: inference}
  - {match: {queue: hpc}, kind: hpc}
"""

_README = """\
This data is made up. `gpuledger demo` generated it: no real cluster, job or person is in it.

sacct.txt        jobs, as from `sacct -a -X -D -P`
nodes.txt        nodes, as from `scontrol show node`
events.txt       drains and failures, as from `sacctmgr -P show event`
dcgm/            dcgm-exporter's readings every 10 minutes, as VictoriaMetrics exports them
vllm.jsonl       the inference servers' metrics, likewise
logs/            the large training jobs' logs
gpuledger.yaml   rates, budgets, and the kind of work in each queue

In this folder, try:

    gpuledger import sacct.txt nodes.txt events.txt dcgm vllm.jsonl logs --store store
    gpuledger report --store store --by user
    gpuledger findings --store store
    gpuledger bill --store store
"""


def write_demo(folder: Path, seed: int = 1) -> list[Path]:
    """Write the week into `folder`, with a gpuledger.yaml, and return the inputs of a report."""
    runs = schedule(submissions(seed))
    inputs = {
        "sacct.txt": slurm_files.sacct(runs),
        "nodes.txt": slurm_files.show_node(runs),
        "events.txt": slurm_files.show_event(),
    }
    (folder / "dcgm").mkdir(parents=True, exist_ok=True)
    for name, text in {
        **inputs,
        "gpuledger.yaml": _CONFIG + MONEY_CONFIG,
        "README.txt": _README,
    }.items():
        (folder / name).write_text(text, encoding="utf-8", newline="\n")
    write_exports(folder / "dcgm", runs, np.random.default_rng(seed))
    write_serving(folder / "vllm.jsonl", runs)
    write_logs(folder / "logs", runs, seed)
    return [folder / name for name in (*inputs, "dcgm", "vllm.jsonl", "logs")]
