"""The running jobs: starting, ending and interrupting them, and the books that go with that."""

import heapq
import math
from collections.abc import Sequence
from functools import partial

from gpuledger.replay.policy import Policy
from gpuledger.replay.simulator.model import Ending, Node, Outcome, Places, Run
from gpuledger.replay.simulator.placement import UNITS, Fleet, Placer, Shapes
from gpuledger.replay.simulator.queues import Account, Batch, Line, Task

_MOST_FRUITLESS_RUNS = 50

_new_run = partial(tuple.__new__, Run)  # a third of the time of Run(...)


class Obstacles(dict[Batch, str | None]):
    """Why a batch's jobs can never start, or None. Clear it when a node retires."""

    def __init__(self, shapes: Shapes) -> None:
        self._shapes = shapes

    def __missing__(self, batch: Batch) -> str | None:
        why = None
        if not self._shapes.could_ever_fit(batch.shape):
            why = "it needs more GPUs than the nodes open to it have"
        elif batch.shape.units > batch.quota.ever:
            why = f"it needs more GPUs than queue {batch.quota.name} allows"
        self[batch] = why
        return why


class Machine:
    def __init__(self, nodes: Sequence[Node], policy: Policy) -> None:
        self.policy, self.fleet = policy, Fleet(nodes)
        self.placer = Placer(self.fleet, policy.placement_policy, policy.seed)
        self.shapes = Shapes(self.fleet, policy)
        self.obstacles, self.outcome = Obstacles(self.shapes), Outcome()
        self.now_s, self.waiting, self._finished = -math.inf, 0, 0
        self.ends: list[tuple[float, int, int, Task]] = []  # a heap: time, job, stay
        # Each node's tasks, with when their time limit is up, once for each whole GPU held.
        self.on_node: list[dict[Task, tuple[float, ...]]] = [{} for _ in nodes]
        self.unscheduled: dict[Line, None] = {}  # lines in which a job may now be able to start
        self._fair = policy.order == "fair_share"
        self._has_racks = len(self.fleet.nodes_by("rack").keys() - {None}) > 1

    def start(self, task: Task, places: Places) -> None:
        """The task has left its batch, and is charged to its quota."""
        shape = task.batch.shape
        self.waiting -= 1
        self.fleet.take(places, shape.units, shape.load)
        task.places, task.start_s = places, self.now_s
        due_s = (self.now_s + task.limit_s,) if shape.units >= UNITS else ()
        for node, gpus in places:
            self.on_node[node][task] = due_s * gpus.bit_count()
        task.batch.quota.running[task] = None
        if self._has_racks and len(places) > 1:
            task.across_racks = (
                len({self.fleet.nodes[node].rack for node, _ in places} - {None}) > 1
            )
            task.stretch = 1 + task.across_racks * self.policy.placement_policy.cross_rack_slowdown
        if self.outcome.first_start_s[task.job] is None:
            self.outcome.first_start_s[task.job] = self.now_s
        end_s = self.now_s + task.restart_s + task.left_s * task.stretch
        heapq.heappush(self.ends, (end_s, task.job, task.stay, task))

    def finish(self, task: Task) -> None:
        self._finished += 1
        self._stop(task, "finished", task.restart_s)

    def interrupt(self, task: Task, ending: Ending) -> None:
        """Back to the queue, with the work up to its last checkpoint done."""
        interval_s, ran_s = self.policy.checkpoint_interval_s, self.now_s - task.start_s
        worked_s = max(ran_s - task.restart_s, 0)
        saved_s = worked_s // interval_s * interval_s if interval_s else worked_s
        self._stop(task, ending, ran_s - saved_s)
        if ran_s:
            task.left_s = max(task.left_s - saved_s / task.stretch, 0)
            task.restart_s = self.policy.restart_s
        else:  # it lost its GPUs as it got them, so it only went on waiting
            self.outcome.runs.pop()
            if self.outcome.first_start_s[task.job] == self.now_s:
                self.outcome.first_start_s[task.job] = None
        task.stay += 1
        # While others finish, what interrupts it may yet come to an end.
        stuck = not saved_s and task.finished_before == self._finished
        task.fruitless, task.finished_before = task.fruitless + 1 if stuck else 0, self._finished
        if obstacle := self.obstacles[task.batch]:
            self.outcome.unfinished[task.job] = obstacle
        elif task.fruitless < _MOST_FRUITLESS_RUNS:
            task.batch.add(task)
            self.waiting += 1
        else:
            self.outcome.unfinished[task.job] = "it is always interrupted before a checkpoint"

    def charge(self, batch: Batch, units: int) -> None:
        batch.quota.used += units
        batch.user.used += units
        if self._fair:
            self.usage(batch.team)
            batch.team.used += units

    def usage(self, team: Account) -> float:
        """Past use, which fades with the policy's half-life."""
        if team.past_s < self.now_s:
            life_s = self.policy.fair_share_half_life_s / math.log(2)
            kept = math.exp((team.past_s - self.now_s) / life_s)
            team.past, team.past_s = team.past * kept + team.used * life_s * (1 - kept), self.now_s
        return team.past

    def _stop(self, task: Task, ending: Ending, lost_s: float) -> None:
        batch, units = task.batch, task.batch.shape.units
        self.fleet.give_back(task.places, units, batch.shape.load)
        for node, _ in task.places:
            del self.on_node[node][task]
        del batch.quota.running[task]
        self.charge(batch, -units)
        self.unscheduled[batch.line] = None
        gpus, places, far = units / UNITS, task.places, task.across_racks
        self.outcome.runs.append(
            _new_run((task.job, task.start_s, self.now_s, gpus, places, ending, lost_s, far))
        )
