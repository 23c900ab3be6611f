"""How each sort of made-up job uses its GPUs, healthy or wasteful. Add a function for a new one."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from gpuledger.demo.cluster import HOUR_S

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Moments:
    """The samples of one run. Arrays broadcast to (GPUs, samples)."""

    rank: Floats
    age_s: Floats
    hour_of_day: Floats
    rng: np.random.Generator

    def near(self, mean: float, spread: float) -> Floats:
        return self.rng.normal(mean, spread, (self.rank.size, self.age_s.size))

    def sometimes(self, chance: float) -> NDArray[np.bool_]:
        """True at random moments, on all GPUs together."""
        return self.rng.random(self.age_s.size) < chance


@dataclass(frozen=True)
class Load:
    """`busy` is the share of time with a kernel; the next three are shares of that busy time."""

    busy: Floats
    tensor: Floats | float
    sm: Floats | float
    power: Floats | float
    memory_mib: Floats | float


Behaviour = Callable[[Moments], Load]


def healthy_training(at: Moments) -> Load:
    busy = at.near(0.975, 0.01) * (at.age_s > 240)
    return Load(busy, at.near(at.rng.uniform(0.43, 0.51), 0.012), 0.88, 0.9, 72_400)


def fine_tuning(at: Moments) -> Load:
    busy = at.near(at.rng.uniform(0.8, 0.95), 0.03) * (at.age_s > 180)
    return Load(busy, at.near(at.rng.uniform(0.2, 0.36), 0.015), 0.7, 0.72, 44_800)


def checkpoint_pauses(at: Moments) -> Load:
    load = healthy_training(at)
    return replace(load, busy=load.busy * (at.age_s % HOUR_S < 3000))


def slow_start(at: Moments) -> Load:
    load = fine_tuning(at)
    started = at.age_s > at.rng.uniform(0.6, 1.4) * HOUR_S
    return replace(
        load, busy=load.busy * started, memory_mib=np.where(started, load.memory_mib, 0.0)
    )


def data_stalls(at: Moments) -> Load:
    busy = at.near(0.56, 0.07) * np.where(at.sometimes(0.3), 0.25, 1.0)
    return Load(busy, at.near(0.27, 0.02), 0.66, 0.7, 38_200)


def partly_idle(at: Moments) -> Load:
    """Asks for a whole node and uses two of its GPUs."""
    load, used = fine_tuning(at), at.rank < 2
    return replace(load, busy=load.busy * used, memory_mib=np.where(used, load.memory_mib, 0.0))


def hung(at: Moments) -> Load:
    """After five hours a collective spins for ever: 100% utilization at near-idle power."""
    load, stuck = healthy_training(at), at.age_s > 5 * HOUR_S
    return Load(
        busy=np.where(stuck, 1.0, load.busy),
        tensor=np.where(stuck, 0.0, load.tensor),
        sm=np.where(stuck, 0.12, load.sm),
        power=np.where(stuck, 0.08, load.power),
        memory_mib=load.memory_mib,
    )


def notebook(at: Moments) -> Load:
    return Load(at.near(0.6, 0.2) * at.sometimes(0.4), 0.14, 0.5, 0.55, 17_600)


def idle_notebook(at: Moments) -> Load:
    """Used for an hour, then left open with the model loaded."""
    load = notebook(at)
    return replace(load, busy=load.busy * (at.age_s < HOUR_S))


def serving(at: Moments) -> Load:
    daytime = np.cos((at.hour_of_day - 15) * np.pi / 12)
    return Load(at.near(0.48, 0.05) + 0.3 * daytime, at.near(0.17, 0.02), 0.6, 0.65, 73_700)


def quiet_serving(at: Moments) -> Load:
    load = serving(at)
    return replace(load, busy=load.busy / 4)


def full_precision(at: Moments) -> Load:
    """FP32, which leaves the tensor cores unused."""
    return replace(fine_tuning(at), tensor=0.003, sm=0.92)


def straggling(at: Moments) -> Load:
    """The first rank has more to do, and the others wait for it."""
    load = healthy_training(at)
    return replace(load, busy=load.busy * np.where(at.rank == 0, 1, 0.7))


def small_model(at: Moments) -> Load:
    return Load(at.near(0.8, 0.05), 0.05, 0.2, 0.25, 9_400)


def uneven_simulation(at: Moments) -> Load:
    """A task for each GPU, of which the first takes longest."""
    load = simulation(at)
    return replace(
        load, busy=load.busy * ((at.rank == 0) | (at.age_s < 0.6 * at.age_s.max(initial=0)))
    )


def mostly(usual: Behaviour, chance: float, other: Behaviour) -> Behaviour:
    return lambda at: other(at) if at.rng.random() < chance else usual(at)


def simulation(at: Moments) -> Load:
    return Load(at.near(0.92, 0.02), 0.005, 0.82, 0.75, 21_300)
