"""Three days of a made-up Kubernetes cluster in the cloud, which trains and serves."""

from pathlib import Path

import numpy as np

from gpuledger.demo.cloud import plan
from gpuledger.demo.cloud.costs import focus_text
from gpuledger.demo.cloud.metrics import gpu_lines, serving_lines
from gpuledger.demo.cloud.watch import watch_text
from gpuledger.demo.folder import claim

_CONFIG = """\
timezone: UTC
store: store  # so that made-up records never reach your own store
rules:
  - {match: {labels: {gpuledger/owner-kind: [PyTorchJob, Job]}}, kind: train}
  - {match: {name: notebook}, kind: dev}
rates:
  - {gpu_model: H100, on_demand: 6.90}
  - {gpu_model: A100, on_demand: 2.75}
  - {gpu_model: H100, labels: {capacity_type: spot}, spot: 2.80}
  - {gpu_model: A100, labels: {capacity_type: spot}, spot: 1.10}
billing:
  issuer: Demo cloud cluster
"""

_README = """\
This data is made up. `gpuledger demo --kubernetes` generated it: no real cluster, job or price
is in it.

watch.jsonl      nodes, pods and Kueue's Workloads, as a watch of the API server gives them
dcgm.jsonl       dcgm-exporter's readings every 5 minutes, as VictoriaMetrics exports them
vllm.jsonl       the inference servers' metrics, likewise
focus.csv        the cloud's cost export, which prices each node hour by hour
gpuledger.yaml   rates for use without it, and the kind of each workload
store/           all of those records, as `gpuledger import` keeps them

In this folder, commands use that configuration and that store. Try:

    gpuledger job nlp/pretrain       # preempted, then it loses a spot node
    gpuledger job assistant/chat     # a service that scales with the time of day
    gpuledger job nlp/long-context   # it still waits in Kueue
    gpuledger findings
    gpuledger bill                   # and how it adds up to the cloud's

To start afresh, run the demo again from the folder above. It sets your changes aside.
"""


def write_cloud_demo(folder: Path, seed: int = 1) -> list[Path]:
    """Write the days into `folder`, with a gpuledger.yaml, and return the inputs of a report."""
    pods = plan.pods()
    inputs = {
        "watch.jsonl": watch_text(pods),
        "dcgm.jsonl": "".join(gpu_lines(pods, np.random.default_rng(seed))),
        "vllm.jsonl": "".join(serving_lines(pods)),
        "focus.csv": focus_text(pods),
    }
    claim(folder, inputs, _README)
    for name, text in {**inputs, "gpuledger.yaml": _CONFIG}.items():
        (folder / name).write_text(text, encoding="utf-8", newline="\n")
    return [folder / name for name in inputs]
