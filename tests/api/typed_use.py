"""What a user's type checker sees. mypy checks this file, and nothing runs it."""

from datetime import timedelta
from pathlib import Path

import gpuledger
from gpuledger import explain, findings, replay


def use() -> list[str]:
    findings(top=3, where={"job": [1, 2]})
    replay(policy=Path("a.yaml"), search=True, p95_wait=timedelta(hours=1))
    explain("traces", layout={"tp": 8})
    gpuledger.replay(policy=["a.yaml"])
    gpuledger.explain(job=4711)
    gpuledger.plan_buy(price=(500e3, "700k"), gpus=8, utilization=0.7)
    gpuledger.findings(top="3")  # type: ignore[arg-type]
    return gpuledger.page(gpuledger.findings()).warnings
