"""`idle_holder`, `partly_idle` and `hung`, just inside and just outside their thresholds."""

import pytest

from gpuledger.findings import wording
from gpuledger.findings.results import Evidence
from tests.commands import answer, run, write

T0 = 1_772_481_600
SPIN = "100,110"  # utilization and watts; any other reading is a utilization, at fitting power

# job: its GPUs, its minutes, and what GPU g reads in minute m. Each has its own node.
JOBS = {
    "held-120": (1, 120, lambda g, m: 0),
    "held-119": (1, 119, lambda g, m: 0),
    "busy-29": (1, 200, lambda g, m: 100 * (m % 100 < 29)),
    "busy-30": (1, 200, lambda g, m: 100 * (m % 100 < 30)),
    "at-50": (4, 120, lambda g, m: 50),
    "at-51": (4, 120, lambda g, m: 51),
    "five": (5, 120, lambda g, m: 10),
    "left-120": (1, 300, lambda g, m: 100 * (m < 180)),
    "left-119": (1, 300, lambda g, m: 100 * (m < 181)),
    "one-of-eight": (8, 120, lambda g, m: 100 * (g == 0)),
    "spins-30": (2, 180, lambda g, m: 100 if m < 150 else SPIN),
    "spins-29": (2, 180, lambda g, m: 100 if m < 151 else SPIN),
    "spins-then-dawdles": (2, 180, lambda g, m: SPIN if m < 30 else 10),
    "starts-then-spins": (2, 180, lambda g, m: 0 if m < 30 else SPIN),
}


def files():
    jobs = ["job_id,gpus,nodes,gpu_model,start,end"]
    samples = ["time,node,gpu,utilization,power_w"]
    for node, (job, (gpus, minutes, reads)) in enumerate(JOBS.items()):
        jobs.append(f"{job},{gpus},n{node},H100 SXM,{T0},{T0 + 60 * minutes}")
        for gpu in range(gpus):
            for minute in range(minutes):
                value = reads(gpu, minute)
                reading = value if value == SPIN else f"{value},{90 + 5 * value}"
                samples.append(f"{T0 + 60 * minute + 60},n{node},{gpu},{reading}")
    # Two jobs share a node, and nothing says whose the one busy GPU is.
    jobs += [f"shares-{side},1,both,H100 SXM,{T0},{T0 + 60 * 180}" for side in "ab"]
    samples += [
        f"{T0 + 60 * minute},both,{gpu},{'0,90' if gpu else '100,600'}"
        for gpu in range(4)
        for minute in range(1, 181)
    ]
    return write("jobs.csv", *jobs), write("samples.csv", *samples)


def test_each_threshold_from_both_sides():
    result = answer("findings", *files())
    found = {(one["kind"], one["job_id"]): one for one in result["findings"]}
    assert {key: one["gpu_hours"] for key, one in found.items()} == pytest.approx(
        {
            ("idle_holder", "held-120"): 2,
            ("idle_holder", "busy-29"): 142 / 60,
            ("idle_holder", "at-50"): 4,
            ("idle_holder", "five"): 9,
            ("idle_holder", "left-120"): 2,
            ("partly_idle", "one-of-eight"): 14,
            ("hung", "spins-30"): 1,
            ("hung", "spins-then-dawdles"): 1,
            ("idle_holder", "spins-then-dawdles"): 4.5,
            ("hung", "starts-then-spins"): 5,
        }
    )
    assert "slice" in found["idle_holder", "at-50"]["action"]
    assert "parallelism" in found["idle_holder", "five"]["action"]
    assert "standing_idle" in {rule["kind"] for rule in result["not_checked"]}  # five hours


def test_records_that_serve_no_rule_are_not_called_clean():
    shown = run("findings", write("jobs.csv", "job_id,gpus,start,end", f"1,8,{T0},{T0 + 9000}")).out
    assert "No rule could be checked" in shown and "No waste" not in shown


@pytest.mark.parametrize(("share", "shown"), [(0.24, "24%"), (0.297, "29.7%"), (0.2997, "29.97%")])
def test_a_value_is_not_rounded_to_its_threshold(share, shown):
    assert wording.value(Evidence("mfu", "", share, "share", "under", 0.3)) == shown
