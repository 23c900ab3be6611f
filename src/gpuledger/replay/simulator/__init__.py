"""A discrete-event scheduler. It knows nothing of files or the store, and times are seconds.

At each instant: jobs end, nodes and quotas change, jobs arrive, and jobs start.
"""

import heapq
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import reduce
from operator import or_

from gpuledger import progress
from gpuledger.replay.policy import Policy, Queue
from gpuledger.replay.simulator.machine import Machine
from gpuledger.replay.simulator.model import Job, Node, NodeChange, Outcome, QuotaChange
from gpuledger.replay.simulator.placement import UNITS
from gpuledger.replay.simulator.queues import Batch, Line, Quota, Task, make_tasks, to_units
from gpuledger.replay.simulator.scheduler import Scheduler, shrink_to_maximum, stop_gathering

_MOST_JOBS_UNSAMPLED, _SAMPLES = 2000, 500
_WAIT_SHARE = 0.004  # of all waiting so far, from one look to the next

# Timetables and drawn failures never end, so jobs that wait this long on an idle cluster give up.
_LONGEST_STANDSTILL_S = 366 * 86400


def simulate(
    jobs: Sequence[Job],
    nodes: Sequence[Node],
    policy: Policy,
    changes: Iterable[NodeChange | QuotaChange] = (),
) -> Outcome:
    """Run the jobs on the nodes. `changes` are in order of time, and may go on without end."""
    return _Simulation(jobs, nodes, policy).run(changes)


class _Simulation:
    def __init__(self, jobs: Sequence[Job], nodes: Sequence[Node], policy: Policy) -> None:
        self._jobs, self._machine, self._name = jobs, Machine(nodes, policy), policy.name
        self._quotas: dict[str | None, Quota] = {q.name: Quota(q) for q in policy.queues}
        self._quotas[None] = Quota(Queue(name=""), named=False)
        self._tasks = make_tasks(jobs, policy, self._machine.shapes, self._quotas)
        self._lines = list({task.batch.line: None for task in self._tasks})
        self._scheduler = Scheduler(self._machine, self._quotas.values())

    def run(self, all_changes: Iterable[NodeChange | QuotaChange]) -> Outcome:
        machine, jobs, outcome = self._machine, self._jobs, self._machine.outcome
        outcome.first_start_s = [None] * len(jobs)
        outcome.queue_of = [task.batch.quota.name for task in self._tasks]
        sampler = _Sampler(jobs, machine.fleet.free_gpus)
        outcome.sampled = sampler.skips
        in_order = sorted(self._tasks, key=lambda task: jobs[task.job].submit_s)
        arrivals = progress.each(in_order, f"Replaying {self._name}")
        changes, ends, unscheduled = iter(all_changes), machine.ends, machine.unscheduled
        arrival, change = next(arrivals, None), next(changes, None)
        # A quota can span lines, so that an end in one lets a job start in another.
        affects_all = len(self._lines) > 1 and len(self._quotas) > 1
        began_s = min((job.submit_s for job in jobs), default=0)
        active_s = began_s
        while True:
            while ends and ends[0][2] != ends[0][3].stay:
                heapq.heappop(ends)
            now_s = ends[0][0] if ends else math.inf
            if arrival and jobs[arrival.job].submit_s < now_s:
                now_s = jobs[arrival.job].submit_s
            if now_s < math.inf:
                active_s = now_s
            elif not (change and self._any_waits()) or change[0] > active_s + _LONGEST_STANDSTILL_S:
                break
            if change and change[0] < now_s:
                now_s = change[0]
            if now_s > machine.now_s >= began_s and (
                weight_s := sampler.weight_s(now_s - machine.now_s, machine.waiting)
            ):
                _record_causes(machine, self._lines, weight_s)
            machine.now_s = now_s

            while ends and ends[0][0] <= now_s:
                _, _, stay, task = heapq.heappop(ends)
                if stay == task.stay:
                    machine.finish(task)
            while change and change[0] <= now_s:
                self._apply(change)
                change = next(changes, None)
            while arrival and jobs[arrival.job].submit_s <= now_s:
                self._admit(arrival)
                arrival = next(arrivals, None)
            while unscheduled:
                lines = self._lines if affects_all else list(unscheduled)
                unscheduled.clear()
                for line in lines:
                    if line.batches or line.gatherer:
                        self._scheduler.run(line)
        self._give_up(everything=True)
        for batch in machine.obstacles:
            batch.tasks.clear()  # so that the tasks are freed without the cycle collector
        return outcome

    def _admit(self, task: Task) -> None:
        if obstacle := self._machine.obstacles[task.batch]:
            self._machine.outcome.unfinished[task.job] = obstacle
        else:
            self._machine.waiting += 1
            self._scheduler.admit(task)

    def _apply(self, change: NodeChange | QuotaChange) -> None:
        machine = self._machine
        for line in self._lines:
            stop_gathering(machine, line)
            machine.unscheduled[line] = None
        if isinstance(change, QuotaChange):
            quota = self._quotas[change.queue]
            quota.guaranteed, quota.max = to_units(change.guaranteed), to_units(change.max)
            shrink_to_maximum(machine, quota)
            return
        machine.fleet.change_outages(change.node, -1 if change.what == "up" else 1)
        if change.what == "fail":
            for task in list(machine.on_node[change.node]):
                machine.interrupt(task, "failed")
        elif change.what == "retire":
            machine.fleet.lasting &= ~machine.fleet.bit[change.node]
            machine.obstacles.clear()
            self._give_up(everything=False)

    def _any_waits(self) -> bool:
        return any(line.batches or line.gatherer for line in self._lines)

    def _give_up(self, *, everything: bool) -> None:
        for line in self._lines:
            stop_gathering(self._machine, line)
            for batch in list(line.batches):
                why = self._machine.obstacles[batch] or (everything and "it never got its turn")
                while why and (task := batch.head):
                    batch.remove(task)
                    self._machine.waiting -= 1
                    self._machine.outcome.unfinished[task.job] = why


class _Sampler:
    """Picks intervals to look at: the longer, and the more jobs wait in it, the likelier."""

    def __init__(self, jobs: Sequence[Job], gpus: int) -> None:
        self.skips = len(jobs) > _MOST_JOBS_UNSAMPLED
        submits_s = [job.submit_s for job in jobs] or [0]
        work_s = sum(job.gpus * job.duration_s for job in jobs) / max(gpus, 1)
        self._least_chance = _SAMPLES / len(submits_s) / 2
        self._chance_per_s = _SAMPLES / max(max(submits_s) - min(submits_s), work_s, 1)
        self._waited_s = 60.0 * len(jobs)  # not 0, or the first few waits would weigh most
        self._credit = 0.0

    def weight_s(self, interval_s: float, waiting: int) -> float:
        """The time that this interval stands for; 0 if it is passed over."""
        if not self.skips:
            return interval_s
        self._waited_s += (waited_s := interval_s * waiting)
        chance = self._least_chance + interval_s * self._chance_per_s
        chance += waited_s / self._waited_s / _WAIT_SHARE
        if chance >= 1:
            return interval_s
        self._credit += chance
        if self._credit < 1:
            return 0
        self._credit -= 1
        return interval_s / chance


def _record_causes(machine: Machine, lines: Iterable[Line], seconds: float) -> None:
    """Book `seconds` of waiting to its causes, as things stand between two events."""
    fleet, outcome = machine.fleet, machine.outcome
    fragmented = usable = 0
    owed: dict[Quota, int] = defaultdict(int)
    free_units: dict[int, int] = {}
    for line in lines:
        if line.gatherer:
            outcome.wait_s_by_cause["no_capacity"] += seconds
        for batch in line.batches:
            cause = _cause(machine, batch, free_units)
            outcome.wait_s_by_cause[cause] += batch.count * seconds
            if cause == "fragmentation":
                fragmented |= reduce(or_, batch.shape.choices)
            elif cause == "order":
                usable |= reduce(or_, batch.shape.choices)
            if batch.within_guarantee and cause != "quota":
                owed[batch.quota] += batch.count * batch.shape.units
    outcome.free_gpu_s += fleet.free_units(-1) / UNITS * seconds
    if stranded := fragmented & ~usable:
        outcome.fragmented_gpu_s += fleet.free_units(stranded) / UNITS * seconds
    for quota, units in owed.items():
        short = min(units, quota.guaranteed - quota.used) / UNITS
        outcome.guarantee_missed_gpu_s[quota.queue.name] += short * seconds


def _cause(machine: Machine, batch: Batch, free_units: dict[int, int]) -> str:
    if not batch.within_limits:
        return "quota"
    if machine.placer.fits(batch.shape):
        return "order"
    for allowed in batch.shape.choices:
        if allowed not in free_units:
            free_units[allowed] = machine.fleet.free_units(allowed)
        if free_units[allowed] >= batch.shape.units:
            return "fragmentation"
    # Without pooling, a team's own nodes are its quota.
    elsewhere = not machine.policy.pooling and machine.fleet.free_gpus * UNITS >= batch.shape.units
    return "quota" if elsewhere else "no_capacity"
