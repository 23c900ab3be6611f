"""Working on a node's GPUs at once gives the rollups that working on each gives."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from gpuledger.ledger.engine import part_samples
from gpuledger.store.snapshot import Snapshot
from tests.commands import answer, write

T0, STEPS, GPUS = 1_772_489_000, 240, 4  # over a UTC midnight
CHOICES = {
    "utilization": [0, 0, 55, 100, 100, 2147483632],
    "tensor_active": [0, 0.4, 7e15],
    "sm_active": [0.05, 0.9],
    "sm_clock_mhz": [0, 600, 1980],
    "power_w": [0, 70, 650],
    "memory_used_mib": [0, 40_000, 70_000],
    "temperature_c": [40, 95],
    "throttle_reasons": [0, 4, 64],
    "xid": [0, 0, 79],
    "ecc_errors": [0, 3],
}


def write_samples(random):
    """Each reading holds for twelve minutes. n1 has no counters, and n2 misses some readings."""

    def held(values):
        return random.choice(values, 3 * GPUS * STEPS // 24).repeat(24)

    node, gpu, step = np.indices((3, GPUS, STEPS)).reshape(3, -1)
    columns = {name: held(values) for name, values in CHOICES.items()}
    columns["energy_j"] = 1 + held([0, 9000, 9000]).cumsum()
    columns["tensor_active"] = pa.array(columns["tensor_active"], mask=node == 1)
    columns["power_w"] = pa.array(columns["power_w"], mask=(node == 2) & (step % 7 == 0))
    time = T0 + 30 * step + 900 * (step > 100)
    keys = {"time": time, "node": [f"n{number}" for number in node], "gpu": gpu}
    pq.write_table(pa.table(keys | columns), "samples.parquet")
    return "samples.parquet"


def rollups(folder, kind):
    store = Snapshot.open(folder)
    files = sorted(store.files(kind), key=lambda file: file.part)
    return [row for file in files for row in store.read(file).to_pylist()]


def test_the_rollups_are_the_same(tmp_path, monkeypatch):
    files = [
        write_samples(np.random.default_rng(1)),
        write("nodes.csv", "node,gpus,gpu_model", *(f"n{n},{GPUS},H100 SXM" for n in range(3))),
        write(
            "jobs.csv",
            "job_id,gpus,start,end,nodes",
            f"1,12,{T0 + 7},{T0 + 4001},n[0-2]",
            f"2,1,{T0 + 4100},{T0 + 6000},n0",
            f"3,2,{T0 + 5000},{T0 + 9000},n0",
            f"4,4,{T0 + 4500},{T0 + 9000},n1",
        ),
    ]
    stack, stacks = part_samples._stack, []
    monkeypatch.setattr(part_samples, "_stack", lambda p: stacks.append(stack(p)) or stacks[-1])
    answer("import", *files, "--store", "stacked")
    monkeypatch.setattr(part_samples, "_stack", lambda _: None)
    answer("import", *files, "--store", "each")

    # The nodes are tried together, and then one by one.
    assert sorted(found is not None for found in stacks) == [False, False, True, True]
    for kind in ("hours", "gpu_days", "holder_days", "spans", "health"):
        expected = rollups(tmp_path / "each", kind)
        assert expected
        for row, of_each in zip(rollups(tmp_path / "stacked", kind), expected, strict=True):
            assert row.pop("xids", None) == of_each.pop("xids", None)
            assert row == pytest.approx(of_each, abs=1e-6)
    hours = rollups(tmp_path / "stacked", "hours")
    assert all(any(row[name] for row in hours) for name in ("frozen_s", "stalled_s", "pooled_s"))
