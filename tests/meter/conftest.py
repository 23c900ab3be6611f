import json
from pathlib import Path

import pytest


@pytest.fixture(autouse=True)
def outside_any_job(monkeypatch):
    for name in ("SLURM_JOB_ID", "SLURM_PROCID", "KUBERNETES_SERVICE_HOST", "RANK", "WORLD_SIZE"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def written():
    """The records of one kind in the only file that a meter wrote."""

    def records(event):
        (path,) = Path().glob("*.jsonl")
        lines = filter(None, path.read_text().splitlines())
        return [record for record in map(json.loads, lines) if record["event"] == event]

    return records


@pytest.fixture
def clock(monkeypatch):
    """The meter's time, which only the test moves."""

    class Clock:
        now = 1_772_323_200.0  # 2026-03-01T00:00Z

        def time(self):
            return self.now

        monotonic = time

    fake = Clock()
    monkeypatch.setattr("gpuledger.meter.time", fake)
    monkeypatch.setattr("gpuledger.meter.recorder.time", fake)
    return fake
