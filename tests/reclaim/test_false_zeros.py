"""Generated jobs that read 0%: only those at rest are freed or accused."""

import random

import pytest

from tests.commands import answer, write

T0, HOUR = 1_772_409_600, 3600
END = 6 * HOUR


def judged(model, jobs):
    """Each job maps to its sample times, and to power, energy and memory at a time."""
    rows = [
        f"{T0 + time},{name},{gpu},{model},0,{power_w:.1f},{energy_j and 1e6 + energy_j},{memory}"
        for name, (times, reading) in jobs.items()
        for gpu in range(2)
        for time in times
        for power_w, energy_j, memory in [reading(time)]
    ]
    held = (f"{name},2,{T0},{T0 + END},{name}" for name in jobs)
    files = (
        write("jobs.csv", "job_id,gpus,start,end,nodes", *held),
        write(
            "gpus.csv",
            "time,node,gpu,gpu_model,utilization,power_w,energy_j,memory_used_mib",
            *rows,
        ),
    )
    write("gpuledger.yaml", "gpus: [{name: X1, power_w: 400}]")
    backtest = answer("reclaim", *files, "--backtest")
    freed = {action["job_id"] for action in backtest["actions"] if action["reclaimed_at"]}
    accused = {finding["job_id"] for finding in answer("findings", *files)["findings"]}
    return freed, accused, backtest


def every(step):
    return range(step, END + 1, step)


def test_an_energy_counter_shows_work_between_samples():
    def drawing(mean_w, period=1):
        return lambda time: (120 + time % 7 / 10, mean_w * (time // period * period), 30_000)

    def bursts(time):
        return 120, 120 * time + 450 * 60 * (time // 1200), 30_000

    flapping = [time for time in every(10) if time % 300 < 40]
    freed, accused, _ = judged(
        "H100 SXM",
        {
            "flaps": (flapping, drawing(530)),
            "dark": (flapping, lambda time: (120 + time % 7, "", 30_000)),
            "pairs": ([time for time in every(10) if time % 300 < 20], drawing(530)),
            "slow": (every(300), drawing(530)),
            "fast": (every(10), drawing(250)),
            "bursts": (every(60), bursts),
            "rests": (every(300), drawing(120)),
            "cached": (every(10), drawing(120, period=30)),
            "restarts": (every(60), lambda time: (120, 120 * (time % HOUR), 30_000)),
        },
    )
    assert freed == {"rests", "cached", "restarts"}
    assert accused == freed | {"bursts"}  # which does rest for 19 minutes in 20


@pytest.mark.parametrize("model", ["A100 SXM 80GB", "X1"])
def test_swinging_power_or_memory_shows_work(model):
    draw = random.Random(0).uniform
    freed, accused, backtest = judged(
        model,
        {
            "power": (every(60), lambda time: (draw(130, 195), "", 30_000)),
            "memory": (every(60), lambda time: (draw(61, 63), "", round(draw(30_000, 60_000)))),
            "rests": (every(60), lambda time: (draw(61, 63), "", 30_000)),
            "wakes": (every(60), lambda time: (draw(20, 63), "", 0)),
            "reloads": (every(60), lambda time: (draw(61, 63), "", 30_000 * (time % HOUR > 120))),
        },
    )
    assert freed == accused == {"rests", "wakes", "reloads"}
    assert backtest["unjudged_causes"]["contradictory"] == pytest.approx(0.4, abs=0.01)


def test_steady_power_far_above_the_resting_draw_accuses_nobody():
    warm = every(60), lambda time: (160 + time % 7, "", 30_000)
    assert judged("A100 SXM 80GB", {"warm": warm})[:2] == (set(), set())


def test_a_back_test_tells_a_freeze_by_unrounded_power():
    freed, accused, backtest = judged("H100 SXM", {"stuck": (every(60), lambda _: (80.4, "", 900))})
    assert (freed, accused) == (set(), set())
    assert backtest["unjudged_causes"]["frozen"] > 0.95
