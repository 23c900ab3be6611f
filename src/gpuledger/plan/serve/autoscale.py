"""A trace, second by second, on a fleet that Kubernetes' autoscaler resizes.

Requests are a fluid, spread evenly over the replicas that are ready. They leave at the rate
that the replica's load curve gives for the number in flight, so a burst leaves a backlog.
"""

import math
from bisect import bisect_right
from collections import deque
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np

from gpuledger.parsing.durations import HOUR_S, duration_s
from gpuledger.plan.serve.fleet import Fleet

_SYNC_S = 15  # the autoscaler's period
_TOLERANCE = 0.1
MISSED_GOAL = 0.01
TARGET_LOADS = (0.4, 0.6, 0.8)
_MOST_TICKS = 20_000


@dataclass(frozen=True)
class Delays:
    cold_start_s: float
    cooldown_s: float


@dataclass(frozen=True)
class Policy:
    """The least and most replicas, and the load that the autoscaler aims at."""

    least: int
    most: int
    load: float | None = None  # aimed at, as a share of a replica's capacity; None: a fixed fleet
    in_flight: float | None = None  # on a replica at that load


@dataclass(frozen=True)
class Outcome:
    policy: Policy
    gpu_hours: float
    idle_gpu_hours: float  # beyond what the work needs on full replicas; cold starts are in it
    missed_share: float  # of requests, that came while the load was beyond the targets
    cold_starts: int
    tick_s: int
    ready: list[int]  # at each tick


def read_delays(cold_start: str, cooldown: str) -> Delays:
    read = partial(duration_s, within=("0s", "1h"), short=True)  # Kubernetes allows no longer
    return Delays(read(cold_start, "--cold-start"), read(cooldown, "--cooldown"))


def scaling_policy(fleet: Fleet, load: float) -> Policy:
    in_flight = fleet.curve.at(fleet.curve.in_flight, load * fleet.capacity_per_s)
    return Policy(1, math.ceil(fleet.replicas / load), load, float(f"{max(in_flight, 0.01):.3g}"))


def compare(fleet: Fleet, delays: Delays) -> list[Outcome]:
    """Fixed fleets, from the mean load up to one that meets the goal; then autoscaled ones."""

    def fixed(replicas: int) -> Outcome:
        return _simulate(fleet, Policy(replicas, replicas), delays)

    for_mean = math.ceil(fleet.work.traffic.requests_per_s / fleet.capacity_per_s)
    outcomes = [fixed(replicas) for replicas in sorted({for_mean, fleet.replicas})]
    larger = outcomes[-1]
    while larger.missed_share > MISSED_GOAL and larger.policy.most < 8 * fleet.replicas:
        larger = fixed(math.ceil(larger.policy.most * 1.15))
    if larger is not outcomes[-1]:
        outcomes.append(larger)
    return outcomes + [_simulate(fleet, scaling_policy(fleet, at), delays) for at in TARGET_LOADS]


def choose(outcomes: list[Outcome]) -> Outcome:
    """The cheapest that meets the goal, or else the nearest to it."""
    return min(outcomes, key=lambda each: (max(each.missed_share, MISSED_GOAL), each.gpu_hours))


def needed_replicas(fleet: Fleet, step_s: float) -> np.ndarray:
    """The replicas that the work arriving in each step would keep full."""
    return np.asarray(_arrivals(fleet, step_s)[1] / step_s / fleet.capacity_per_s)


def _simulate(fleet: Fleet, policy: Policy, delays: Delays) -> Outcome:
    trace = fleet.work.traffic.trace
    assert trace
    tick_s = next((s for s in (1, 3, 5) if trace.at_s[-1] / s <= _MOST_TICKS), _SYNC_S)
    requests, work = _arrivals(fleet, tick_s)
    curve = fleet.curve
    limit = curve.at(curve.in_flight, fleet.capacity_per_s)
    # An implicit step: what a replica has at a tick's start -> what it has served by the end.
    served = (curve.requests_per_s * tick_s).tolist()
    offered = (curve.in_flight + served).tolist()
    slopes = [(d - c) / (b - a) for (a, c), (b, d) in pairwise(zip(offered, served, strict=True))]
    slopes.append(0)

    # It starts warm, sized for its first minute.
    first = needed_replicas(fleet, 60)[0] / (policy.load or 1)
    scaler = _Scaler(policy, delays, min(max(math.ceil(first), policy.least), policy.most))
    in_flight, missed, paid_ticks, ready = 0.0, 0.0, 0, []
    for tick, (count, size) in enumerate(zip(requests.tolist(), work.tolist(), strict=True)):
        scaler.advance(tick * tick_s, in_flight)
        each = (in_flight + size) / scaler.ready
        at = bisect_right(offered, each) - 1
        in_flight = max(each - served[at] - slopes[at] * (each - offered[at]), 0) * scaler.ready
        if count and (in_flight - size / count) / scaler.ready > limit:  # the others, not itself
            missed += count
        paid_ticks += scaler.ready + len(scaler.starting)
        ready.append(scaler.ready)
    paid_s, needed_s = paid_ticks * tick_s, float(work.sum()) / fleet.capacity_per_s
    paid, idle = (fleet.tp * s / HOUR_S for s in (paid_s, max(paid_s - needed_s, 0)))
    return Outcome(policy, paid, idle, missed / len(trace.at_s), scaler.cold_starts, tick_s, ready)


def _arrivals(fleet: Fleet, step_s: float) -> tuple[np.ndarray, np.ndarray]:
    """Requests in each step, and their work in mean requests."""
    assert fleet.work.traffic.trace
    requests, prompts, answers = fleet.work.traffic.trace.sums(step_s)
    share = fleet.curve.prompt_share
    return requests, share * prompts + (1 - share) * answers


class _Scaler:
    """The HorizontalPodAutoscaler's rule, for a metric with an average value as its target."""

    def __init__(self, policy: Policy, delays: Delays, ready: int) -> None:
        self._policy, self._delays = policy, delays
        self._wishes = deque([(0, ready)])
        self.ready, self.cold_starts = ready, 0
        self.starting: deque[float] = deque()  # when each will be ready

    def advance(self, now_s: int, in_flight: float) -> None:
        if self._policy.in_flight and not now_s % _SYNC_S:
            self._resize(now_s, in_flight / self._policy.in_flight)
        while self.starting and self.starting[0] <= now_s:
            self.starting.popleft()
            self.ready += 1

    def _resize(self, now_s: int, needed: float) -> None:
        have = self.ready + len(self.starting)
        wish = have if abs(needed / have - 1) <= _TOLERANCE else math.ceil(needed)
        self._wishes.append((now_s, wish))
        while self._wishes[0][0] < now_s - self._delays.cooldown_s:
            self._wishes.popleft()
        if wish > have:
            more = min(wish, max(2 * have, have + 4), self._policy.most) - have
            self.starting.extend([now_s + self._delays.cold_start_s] * more)
            self.cold_starts += more
        for _ in range(have - max(self._policy.least, *(size for _, size in self._wishes))):
            if self.starting:
                self.starting.pop()
            else:
                self.ready -= 1
