"""The ledger's `counters` evidence, on a real card that ran work of known FLOPs."""

import csv

import pytest

from tests.commands import answer, by_key, write

PEAK_FLOP_S = 989.4e12  # dense BF16

# In percent: true MFU, and `counters` as a plain loop over nvml.csv gives it, with each second
# capped at its utilization. docs/methods.md has this table.
THROTTLED_H200 = {
    "hold_memory": (0, 0),
    "spin_kernel": (0, 0),
    "memory_copy": (0, 0),
    "gemm": (16.72, 17.55),
    "gemm_half_duty": (14.33, 10.75),
    "train_1b": (10.24, 10.25),
    "train_1b_recompute": (8.21, 9.70),
    "train_1b_data_stall": (7.56, 7.28),
    "train_1b_checkpoint": (9.30, 8.93),
    "train_1b_fp32": (1.52, 0.06),
    "train_tiny": (0.33, 0.36),
    "train_7b": (11.20, 10.90),
    "decode_7b_batch1": (0.04, 0.25),
    "decode_7b_batch128": (4.28, 4.31),
}
# The recording's README has no cap, which matters only where the work pauses.
README_STEADY = {
    "gemm": 17.8,
    "train_1b": 10.3,
    "train_1b_recompute": 9.9,
    "train_1b_fp32": 0.1,
    "train_tiny": 0.4,
}


def test_counters_beside_true_mfu_on_a_throttled_h200(captured):
    folder = captured / "h200-throttled"
    phases = {p["phase"]: p for p in csv.DictReader((folder / "phases.csv").read_text().split())}
    jobs = [f"{name},1,{p['start_unix']},{p['end_unix']},card" for name, p in phases.items()]
    report = answer(
        "report",
        folder / "nvml.csv",
        write("jobs.csv", "job_id,gpus,start,end,nodes", *jobs),
        write("nodes.csv", "node,gpus,gpu_model", "card,1,NVIDIA H200"),
        *("--node", "card", "--by", "job"),
    )
    counters = {name: 100 * by_key(report)[name]["ratios"]["mfu"] for name in phases}
    for name, phase in phases.items():
        seconds = float(phase["end_unix"]) - float(phase["start_unix"])
        flops = int(phase["matmul_flops"]) + int(phase["attention_flops"])
        true = 100 * flops / seconds / PEAK_FLOP_S
        assert (true, counters[name]) == pytest.approx(THROTTLED_H200[name], abs=0.01), name
    assert {name: counters[name] for name in README_STEADY} == pytest.approx(README_STEADY, abs=0.3)
