"""One pass over a line of waiting jobs: which start now, and which are preempted for them."""

from collections.abc import Iterable
from itertools import islice
from operator import attrgetter
from typing import Any

from gpuledger.replay.simulator.backfill import Reserver
from gpuledger.replay.simulator.machine import Machine
from gpuledger.replay.simulator.model import Places, Run, members
from gpuledger.replay.simulator.placement import UNITS, Load
from gpuledger.replay.simulator.queues import NO_LIMIT_S, Batch, Line, Quota, Task


def _begin_gathering(machine: Machine, task: Task) -> None:
    """Without gang scheduling, a job holds the nodes that it gets while it waits for the rest.

    One job in a line gathers at a time, as two could block each other for ever.
    """
    batch = task.batch
    batch.remove(task)
    machine.charge(batch, batch.shape.units)
    batch.line.gatherer, task.places = task, ()
    _gather(machine, batch.line)


def _gather(machine: Machine, line: Line) -> None:
    task = line.gatherer
    if task is None:
        return
    held = task.places
    machine.fleet.give_back(held, UNITS)
    if places := machine.placer.find(task.batch.shape):
        _book(machine, task)
        line.gatherer = None
        machine.start(task, places)
        return
    parts = _parts(machine, task)
    machine.fleet.take(parts, UNITS)
    if parts != held:
        _book(machine, task)
        task.places, task.start_s = parts, machine.now_s


def stop_gathering(machine: Machine, line: Line) -> None:
    """Back to the queue, as when its quota or the nodes change under it."""
    if task := line.gatherer:
        machine.fleet.give_back(task.places, UNITS)
        _book(machine, task)
        machine.charge(task.batch, -task.batch.shape.units)
        task.batch.add(task)
        line.gatherer = None


def _parts(machine: Machine, task: Task) -> Places:
    fleet, shape = machine.fleet, task.batch.shape
    gpus = shape.units // UNITS
    options = []
    for allowed in shape.choices:
        if not shape.node_count:
            empty = islice(members(fleet.empty(allowed)), gpus // fleet.largest)
            options.append(tuple((node, fleet.free[node]) for node in empty))
            continue
        each = gpus // shape.node_count
        fitting = islice(machine.placer.ranked(each, allowed, True), shape.node_count)
        options.append(tuple(sorted(machine.placer.gpus_on(node, each) for node in fitting)))
    return max(options, key=len)


def _book(machine: Machine, task: Task) -> None:
    if task.places and task.start_s < machine.now_s:
        gpus = sum(bits.bit_count() for _, bits in task.places)
        run = Run(task.job, task.start_s, machine.now_s, gpus, task.places, "waiting")
        machine.outcome.runs.append(run)


def _preempt_for(machine: Machine, batch: Batch, quotas: Iterable[Quota]) -> Places | None:
    """Make room for the batch's next job, if that can be done; otherwise change nothing.

    A queue within its guarantee takes from any queue over its own; past it, only from those of
    lower priority. The lowest priority goes first, and in it the newest job.
    """
    fleet, shape, own = machine.fleet, batch.shape, batch.quota
    lenders = [
        quota
        for quota in quotas
        if quota is not own
        and quota.queue.preemptible
        and quota.used > quota.guaranteed
        and (batch.within_guarantee or quota.rank < own.rank)
    ]
    lifted: list[Task] = []
    places = None
    for quota in sorted(lenders, key=lambda quota: quota.rank):
        borrowed = quota.used - quota.guaranteed
        for task in reversed(quota.running):
            if borrowed <= 0 or places:
                break
            if any(fleet.usable(n, nodes) for n, _ in task.places for nodes in shape.choices):
                lifted.append(task)
                borrowed -= task.batch.shape.units
                fleet.give_back(*_held(task))
                places = machine.placer.find(shape)

    # Only jobs that are really in the way are interrupted.
    if places:
        fleet.take(places, shape.units, shape.load)
    victims = []
    for task in reversed(lifted):
        if fleet.is_free(*_held(task)):
            fleet.take(*_held(task))
        else:
            victims.append(task)
    if places:
        fleet.give_back(places, shape.units, shape.load)
    for task in victims:
        fleet.take(*_held(task))
    for task in victims:
        machine.interrupt(task, "preempted")
    return places


def shrink_to_maximum(machine: Machine, quota: Quota) -> None:
    """Preempt jobs after a timetable lowers a maximum. Those that may not be preempted run on."""
    while quota.used > quota.max and quota.running and quota.queue.preemptible:
        machine.interrupt(next(reversed(quota.running)), "preempted")


def _held(task: Task) -> tuple[Places, int, Load | None]:
    return task.places, task.batch.shape.units, task.batch.shape.load


class Scheduler:
    def __init__(self, machine: Machine, quotas: Iterable[Quota]) -> None:
        self._machine, self._quotas, policy = machine, list(quotas), machine.policy
        self._backfill, self._has_queues = policy.backfill, bool(policy.queues)
        self._preempts = any(queue.allow_preempt for queue in policy.queues)
        self._gathers = not policy.placement_policy.gang_scheduling
        self._fair = policy.order == "fair_share"
        self._key = self._precedence if self._has_queues or self._fair else attrgetter("rank")
        self._newest_is_last = policy.order == "fifo" and not (self._has_queues or self._gathers)
        self._reserver = Reserver(machine)

    def admit(self, task: Task) -> None:
        """Where the newest job comes last, its arrival can start no other, so no pass is needed."""
        machine, batch = self._machine, task.batch
        line, skips = batch.line, self._backfill == "skip"
        settled = self._newest_is_last and not (line.batches and line in machine.unscheduled)
        first = settled and (not line.batches or (skips and not batch.head))
        if first and (places := machine.placer.find(batch.shape)):
            machine.charge(batch, batch.shape.units)
            machine.start(task, places)
            return
        batch.add(task)
        if not settled:
            machine.unscheduled[line] = None
        elif self._backfill == "easy" and not first and self._small_enough([batch]):
            self._fill_around(min(_heads(line.batches), key=self._key), [batch])

    def run(self, line: Line) -> None:
        machine, fleet = self._machine, self._machine.fleet
        if line.gatherer:
            _gather(machine, line)
        if not (fleet.free_gpus or fleet.shared or fleet.hosts or self._preempts):
            return
        # One that gathers takes every node that it can use, so a reservation has nothing to add.
        blocked, skips = line.gatherer, self._backfill == "skip"
        batches, passed = list(line.batches), []
        if blocked and not skips:
            batches = _entitled(batches, blocked)
        while heads := _heads(batches):
            task = min(heads, key=self._key)
            batch = task.batch
            if self._has_queues and not batch.within_limits:
                batches = self._past_limit(batch, batches)
                continue
            too_large = batch.shape.units > (fleet.free_gpus or 1) * UNITS
            places = None if too_large else machine.placer.find(batch.shape)
            if not places and batch.quota.queue.allow_preempt:
                places = _preempt_for(machine, batch, self._quotas)
            if places:
                self._start(task, places)
                self._reserver.forget()
                if blocked and not skips:
                    batches = _entitled(batches, blocked)
                continue
            batches.remove(batch)
            if not blocked:
                blocked, passed = task, batches
                if self._gathers and batch.shape.node_count != 1:
                    _begin_gathering(machine, task)
            if not skips:
                batches = _entitled(batches, task) if self._preempts else []
            elif not self._preempts:
                batches = [b for b in self._small_enough(batches) if b.shape is not batch.shape]
        if blocked and self._backfill == "easy" and not line.gatherer:
            self._fill_around(blocked, self._small_enough(passed))

    def _past_limit(self, batch: Batch, batches: list[Batch]) -> list[Batch]:
        """It holds up no other queue or user; without backfill it keeps its queue's order."""
        quota = batch.quota
        if self._backfill == "none" and quota.used + batch.shape.units > quota.max:
            return [other for other in batches if other.quota is not quota]
        return [other for other in batches if other is not batch]

    def _small_enough(self, batches: Iterable[Batch]) -> list[Batch]:
        """A quick test that passes all that can start, and some that cannot."""
        fleet = self._machine.fleet
        units, free = (fleet.free_gpus or 1) * UNITS, fleet.most_free()
        return [b for b in batches if b.shape.least_free <= free and b.shape.units <= units]

    def _fill_around(self, blocked: Task, batches: list[Batch]) -> None:
        """Start later jobs that cannot delay `blocked`: they end in time, or use other GPUs."""
        machine, fleet, placer = self._machine, self._machine.fleet, self._machine.placer
        if not batches or not (
            self._reserver.has_plan(blocked)
            or any(batch.within_limits and placer.fits(batch.shape) for batch in batches)
        ):
            return
        reservation = self._reserver.reserve(blocked)
        # A job without a limit never counts as ending in time.
        time_s = min(reservation.start_s - machine.now_s, NO_LIMIT_S / 2)
        crowded_out: set[int] = set()  # shapes; free GPUs only dwindle from here
        while batches:
            free, options = reservation.most_free(fleet), []
            for batch in batches:
                aside = batch.shape.least_free <= free and id(batch.shape) not in crowded_out
                task = batch.head if aside else batch.first_within(time_s)
                if task and (not self._has_queues or batch.within_limits):
                    options.append(task)
            if not options:
                return
            task = min(options, key=self._key) if len(options) > 1 else options[0]
            shape, in_time = task.batch.shape, task.limit_s <= time_s
            if places := placer.find(shape, 0 if in_time else reservation.closed_to(shape, fleet)):
                self._start(task, places)
                if not in_time:
                    reservation.lend(places)
                if not (fleet.free_gpus or fleet.shared or fleet.hosts):
                    return
                batches = self._small_enough([option.batch for option in options])
            elif in_time:
                batches = [option.batch for option in options if option.batch.shape is not shape]
            else:
                crowded_out.add(id(shape))

    def _precedence(self, task: Task) -> Any:
        """Jobs within their queue's guarantee go before those that borrow."""
        batch = task.batch
        quota, team = batch.quota, batch.team
        borrows = quota.used + batch.shape.units > quota.guaranteed
        if not self._fair:
            return borrows, task.rank
        if team.past_s < self._machine.now_s:
            self._machine.usage(team)
        return borrows, team.past, team.used, task.rank

    def _start(self, task: Task, places: Places) -> None:
        task.batch.remove(task)
        self._machine.charge(task.batch, task.batch.shape.units)
        self._machine.start(task, places)


def _heads(batches: Iterable[Batch]) -> list[Task]:
    return [batch.head for batch in batches if batch.head]


def _entitled(batches: list[Batch], blocked: Task) -> list[Batch]:
    """A queue that may preempt does not wait for its guarantee behind another queue's job."""
    own = blocked.batch.quota
    return [
        b
        for b in batches
        if b.quota.queue.allow_preempt and b.quota is not own and b.within_guarantee
    ]
