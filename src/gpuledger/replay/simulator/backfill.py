"""EASY backfill's promise to the first job that must wait. It reads only time limits."""

import math
from bisect import bisect_right
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuledger.replay.simulator.machine import Machine
from gpuledger.replay.simulator.model import Places, members
from gpuledger.replay.simulator.placement import UNITS, Fleet, Shape
from gpuledger.replay.simulator.queues import NO_LIMIT_S, Task

# On a large cluster events come faster than real schedulers plan (Slurm: every 30 s), so there a
# reservation stands this long, unless another job takes the lead.
_LARGE_FLEET_NODES, _PLAN_INTERVAL_S = 256, 30

_NEVER_S, _FREE_NOW = 4 * NO_LIMIT_S, (-math.inf,)


@dataclass
class Reservation:
    """When the first waiting job will start, and on which nodes."""

    start_s: float
    nodes: int
    spare: dict[int, int]  # on those nodes, the GPUs that will be free then and are not needed

    def closed_to(self, shape: Shape, fleet: Fleet) -> int:
        """The nodes that a job may not use if it would outlast the start."""
        nodes, gpus = self.nodes, -(-shape.units // UNITS)
        for node, spare in self.spare.items() if shape.node_count == 1 else ():
            if spare >= gpus:
                nodes ^= fleet.bit[node]
        return nodes

    def most_free(self, fleet: Fleet) -> int:
        """A bound on the GPUs that such a job can get on one node."""
        most = fleet.most_free(self.nodes)
        for node, spare in self.spare.items():
            if spare > most:
                most = max(most, min(spare, fleet.free[node].bit_count()))
        return most

    def lend(self, places: Places) -> None:
        node, gpus = places[0]
        if node in self.spare:
            self.spare[node] -= gpus.bit_count()


class Reserver:
    """Works out reservations from the running jobs' time limits."""

    def __init__(self, machine: Machine) -> None:
        self._machine, fleet = machine, machine.fleet
        # [count, node]: when that many of its GPUs will be free
        self._ready_s = np.zeros((fleet.largest + 1, len(fleet.nodes)))
        self._sizes = np.array([node.gpus for node in fleet.nodes], np.intp)
        self._padding = [(math.inf,) * (fleet.largest - node.gpus) for node in fleet.nodes]
        # By set of nodes: their positions, sizes, places in `_ready_s` when empty, and least size.
        self._groups: dict[int, tuple[NDArray[Any], NDArray[Any], NDArray[Any], int]] = {}
        self._life_s = _PLAN_INTERVAL_S if len(fleet.nodes) > _LARGE_FLEET_NODES else 0
        self._planned: Task | None = None
        self._until_s, self._latest = -math.inf, Reservation(0, 0, {})

    def has_plan(self, task: Task) -> bool:
        if self._planned is not task:
            return False
        now_s, changed = self._machine.now_s, self._machine.fleet.changed
        return now_s < self._until_s or (not changed and now_s <= self._latest.start_s)

    def reserve(self, task: Task) -> Reservation:
        if not self.has_plan(task):
            self._planned, self._until_s = task, self._machine.now_s + self._life_s
            self._latest = self._plan_anew(task.batch.shape)
        return self._latest

    def forget(self) -> None:
        self._planned = None

    def _plan_anew(self, shape: Shape) -> Reservation:
        self._catch_up()
        start_s, needs = min(
            (self._plan(shape, nodes) for nodes in shape.choices), key=lambda p: p[0]
        )
        start_s = max(start_s, self._machine.now_s)
        fleet, nodes, spare = self._machine.fleet, 0, {}
        for node, count in needs:
            nodes |= fleet.bit[node]
            if count < fleet.nodes[node].gpus:
                spare[node] = bisect_right(self._ready_s[1:, node].tolist(), start_s) - count
        return Reservation(start_s, nodes, spare)

    def _plan(self, shape: Shape, allowed: int) -> tuple[float, list[tuple[int, int]]]:
        if allowed not in self._groups:
            nodes = np.fromiter(members(allowed), np.intp)
            sizes = self._sizes[nodes]
            self._groups[allowed] = nodes, sizes, sizes * len(self._sizes) + nodes, int(sizes.min())
        nodes, sizes, when_empty, least_size = self._groups[allowed]
        gpus = -(-shape.units // UNITS)
        if shape.node_count:
            each = gpus // shape.node_count
            ready_s = self._ready_s[each].take(nodes)
            if len(nodes) < shape.node_count:
                return math.inf, []
            soonest = _soonest(ready_s, shape.node_count)
            return float(ready_s[soonest[-1]]), [(node, each) for node in nodes[soonest].tolist()]
        empty_s = self._ready_s.take(when_empty)
        soonest = _soonest(empty_s, min(gpus // max(least_size, 1), len(nodes)))
        needs, rest = [], gpus
        for node, size in zip(nodes[soonest].tolist(), sizes[soonest].tolist(), strict=True):
            if size > rest:
                break
            needs.append((node, size))
            rest -= size
        start_s = float(empty_s[soonest[len(needs) - 1]]) if needs else -math.inf
        if rest:
            if rest >= len(self._ready_s):
                return math.inf, []
            ready_s = self._ready_s[rest].take(nodes)
            ready_s[soonest[: len(needs)]] = math.inf
            needs.append((int(nodes[ready_s.argmin()]), rest))
            start_s = max(start_s, float(ready_s.min()))
        return start_s, needs

    def _catch_up(self) -> None:
        fleet, on_node = self._machine.fleet, self._machine.on_node
        changed, all_s = list(fleet.changed), []
        for node in changed:
            if fleet.outages[node]:  # no one knows when it will be back
                all_s += [_NEVER_S] * fleet.nodes[node].gpus
            else:
                free, before = fleet.free[node].bit_count(), len(all_s)
                all_s += _FREE_NOW * free
                for dues_s in on_node[node].values():
                    all_s += dues_s
                if len(all_s) - before < fleet.nodes[node].gpus:
                    all_s += _shared_dues_s(
                        on_node[node], fleet.nodes[node].gpus + before - len(all_s)
                    )
            all_s += self._padding[node]
        ready_s = np.fromiter(all_s, float, len(all_s)).reshape(len(changed), fleet.largest)
        ready_s.sort()
        self._ready_s[1:, changed] = ready_s.T
        fleet.changed.clear()


def _shared_dues_s(tasks: Iterable[Task], count: int) -> list[float]:
    """A shared GPU is free after its last job. The rest of `count` are held by one that gathers."""
    dues_s: dict[int, float] = {}
    for task in tasks:
        if 0 < task.batch.shape.units < UNITS:
            gpu = task.places[0][1]
            dues_s[gpu] = max(dues_s.get(gpu, -math.inf), task.start_s + task.limit_s)
    return [*dues_s.values(), *_FREE_NOW * (count - len(dues_s))]


def _soonest(times_s: NDArray[Any], count: int) -> NDArray[Any]:
    """The positions of the `count` least times, in order; ties go to the first."""
    if count <= 1:
        return np.array([times_s.argmin()])[:count]
    near = np.flatnonzero(times_s <= np.partition(times_s, count - 1)[count - 1])
    return near[times_s[near].argsort(kind="stable")[:count]]
