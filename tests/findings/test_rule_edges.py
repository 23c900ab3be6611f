"""The other rules that read plain tables, each at its threshold and just short of it."""

import pytest

from gpuledger.findings.rules import RULES
from tests.commands import answer, run, write

T0 = 1_772_481_600


def load(utilization=100, watts=600, tensor=0.5, sm=0.8, mib=60_000, mhz=1830):
    return f"{utilization},{watts},{tensor},{sm},{mib},{mhz}"


WORK, IDLE, SLOWED = load(), load(0, 90, 0, 0), load(watts=700, mhz=915)

# job: its GPUs, kind and minutes, and what GPU g reads in minute m. Each has its own node.
JOBS = {
    "tail-30": (4, "train", 120, lambda g, m: WORK if g < 2 or m < 90 else IDLE),
    "tail-29": (4, "train", 120, lambda g, m: WORK if g < 2 or m < 91 else IDLE),
    "start-30": (2, "train", 120, lambda g, m: IDLE if m < 30 else WORK),
    "start-29": (2, "train", 120, lambda g, m: IDLE if m < 29 else WORK),
    "saves-6": (2, "train", 300, lambda g, m: IDLE if 30 <= m % 60 < 36 else WORK),
    "saves-5": (2, "train", 300, lambda g, m: IDLE if 30 <= m % 60 < 35 else WORK),
    "dips-1-in-5": (2, "train", 120, lambda g, m: IDLE if m % 5 == 2 else WORK),
    "dips-1-in-6": (2, "train", 120, lambda g, m: IDLE if m % 6 == 2 else WORK),
    "no-math-60": (1, "train", 60, lambda g, m: load(tensor=0)),
    "no-math-59": (1, "train", 59, lambda g, m: load(tensor=0)),
    "no-math-hpc": (1, "hpc", 120, lambda g, m: load(tensor=0)),
    "mfu-29": (1, "train", 60, lambda g, m: load(tensor=0.29)),
    "mfu-30": (1, "train", 60, lambda g, m: load(tensor=0.3)),
    "lags-20": (4, "train", 60, lambda g, m: WORK if g else load(sm=0.64)),
    "lags-19": (4, "train", 60, lambda g, m: WORK if g else load(sm=0.648)),
    "memory-40": (1, "dev", 120, lambda g, m: load(60, 300, 0.1, 0.2, 32_768)),
    "memory-41": (1, "dev", 120, lambda g, m: load(60, 300, 0.1, 0.2, 33_600)),
    "memory-80": (1, "dev", 120, lambda g, m: load(60, 300, 0.05, 0.1, 65_536)),
    "memory-79": (1, "dev", 120, lambda g, m: load(60, 300, 0.05, 0.1, 65_000)),
    "serves-15": (2, "inference", 120, lambda g, m: load(15, 200, 0.05, 0.2)),
    "serves-30": (2, "inference", 120, lambda g, m: load(30, 200, 0.05, 0.2)),
    "slowed-10": (2, "train", 50, lambda g, m: SLOWED if g == 0 and m < 10 else WORK),
    "slowed-9": (2, "train", 45, lambda g, m: SLOWED if g == 0 and m < 9 else WORK),
    "seen-80": (1, "dev", 125, lambda g, m: IDLE if m < 100 else None),
    "seen-79": (1, "dev", 125, lambda g, m: IDLE if m < 99 else None),
    # Two GPUs never work, and the other six stop a fifth of the time, and else reach 10%.
    "all-at-once": (
        8,
        "train",
        120,
        lambda g, m: IDLE if g > 5 or m % 5 == 2 else load(tensor=0.1),
    ),
}
EXPECTED = {
    ("long_tail", "tail-30"): 1,
    ("slow_start", "start-30"): 1,
    ("checkpoint_stall", "saves-6"): 1,
    ("data_stall", "dips-1-in-5"): 0.8,
    ("busy_no_math", "no-math-60"): 1,
    ("low_mfu", "mfu-29"): 1 - 29 / 40,
    ("straggler", "lags-20"): 0.6,
    ("sliceable", "memory-40"): 2 * 3 / 7,
    ("memory_stranded", "memory-80"): 2 * (1 - 10 / 40),
    ("underused_replica", "serves-15"): 4 * (1 - 15 / 60),
    ("throttled", "slowed-10"): 5 / 60,
    ("idle_holder", "seen-80"): 100 / 60,
    ("partly_idle", "all-at-once"): 4,
    ("data_stall", "all-at-once"): 2.4,
    ("low_mfu", "all-at-once"): 9.6 * (1 - 10 / 40),
    ("crash_loop", "1800-2"): 3,
}


@pytest.fixture
def files():
    jobs = ["job_id,gpus,kind,nodes,gpu_model,start,end,state,user,name"]
    samples = [
        "time,node,gpu,utilization,power_w,tensor_active,sm_active,memory_used_mib,sm_clock_mhz"
    ]
    for node, (job, (gpus, kind, minutes, reads)) in enumerate(JOBS.items()):
        jobs.append(f"{job},{gpus},{kind},n{node},H100 SXM,{T0},{T0 + 60 * minutes},COMPLETED,,")
        samples += [
            f"{T0 + 60 * minute + 60},n{node},{gpu},{reading}"
            for gpu in range(gpus)
            for minute in range(minutes)
            if (reading := reads(gpu, minute))
        ]
    jobs += [
        f"{run_s}-{n},2,,c{run_s},H100 SXM,{start},{start + run_s},FAILED,ann,fails-after-{run_s}"
        for run_s in (1800, 1801)
        for n, start in enumerate(range(T0, T0 + 3 * 5400, 5400))
    ]
    return write("jobs.csv", *jobs), write("samples.csv", *samples)


def test_each_threshold_from_both_sides(files):
    found = answer("findings", *files)["findings"]
    assert {(f["kind"], f["job_id"]): f["gpu_hours"] for f in found} == pytest.approx(EXPECTED)


def test_the_terminal_shows_each_kind(files):
    shown = run("findings", *files, "--top", len(EXPECTED)).out
    names = {rule.kind: rule.name for rule in RULES}
    assert [kind for kind, _ in EXPECTED if f"{names[kind]}: " not in shown] == []


@pytest.mark.parametrize(("power_w", "hung"), [(90, True), (0, False)])
def test_zero_watts_is_no_sign_of_a_hang(power_w, hung):
    start, end = 1_772_409_600, 1_772_409_600 + 3 * 3600
    rows = (f"{t},n1,0,100,{power_w},H100" for t in range(start + 60, end + 1, 60))
    found = answer(
        "findings",
        write("jobs.csv", "job_id,gpus,start,end,nodes", f"1,1,{start},{end},n1"),
        write("samples.csv", "time,node,gpu,utilization,power_w,gpu_model", *rows),
    )
    assert ("hung" in {finding["kind"] for finding in found["findings"]}) == hung
