"""Jobs as the scheduler tracks them, and the batches in which they wait.

Jobs that differ only in their place in the order and their time limit wait together. If the first
cannot start, none can, so a pass costs as much as there are batches, however long the queue.
"""

import math
import sys
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from operator import attrgetter

from gpuledger.replay.policy import Policy, Queue
from gpuledger.replay.simulator.model import Job, Places
from gpuledger.replay.simulator.placement import UNITS, Shape, Shapes

NO_LIMIT_S = 1e15  # finite, so that jobs without a limit still have an order of ending
_GONE = math.inf

_KIND_NAMES = {"inference": "serve"}
_request = attrgetter(*set(Job._fields) - {"submit_s", "duration_s", "time_limit_s"})


def to_units(gpus: float | None) -> int:
    """Whole units of a GPU. None, which is no limit, becomes a huge number."""
    return sys.maxsize if gpus is None else round(gpus * UNITS)


class Quota:
    """A queue's limits and use, in units."""

    def __init__(self, queue: Queue, named: bool = True) -> None:
        self.queue, self.rank = queue, queue.rank
        self.name = queue.name if named else None
        self.guaranteed, self.max = to_units(queue.guaranteed), to_units(queue.max)
        self.per_user = to_units(queue.max_per_user)
        self.ever = min(to_units(queue.highest_max), self.per_user)
        self.used = 0
        self.running: dict[Task, None] = {}  # oldest first


@dataclass(slots=True)
class Account:
    """Use by one user of a queue, or by one team."""

    used: int = 0
    past: float = 0.0  # decayed unit-seconds, up to `past_s`
    past_s: float = -math.inf


@dataclass(slots=True, eq=False)
class Line:
    """Jobs that queue for the same nodes."""

    number: int
    batches: dict["Batch", None] = field(default_factory=dict)  # those that hold a job
    gatherer: "Task | None" = None  # holds some nodes while it waits for the rest


@dataclass(slots=True, eq=False)
class Task:
    """A job as the scheduler tracks it."""

    job: int
    batch: "Batch"
    left_s: float  # of work
    limit_s: float
    rank: int = 0  # in the policy's order
    slot: int = 0  # in its batch
    places: Places = ()
    start_s: float = 0.0
    restart_s: float = 0.0
    stretch: float = 1.0  # wall time for each second of work
    across_racks: bool = False
    stay: int = 0  # counts interruptions, which cancel an end that is due
    fruitless: int = 0  # interruptions in a row that saved no work, while no job finished
    finished_before: int = 0  # how many jobs had, at its last interruption


class Batch:
    """Jobs that are alike but for their place in the order and their time limit.

    A tree over all jobs that ever wait here, in order, holds each half's least time limit.
    """

    __slots__ = (
        "_leaves",
        "_tree",
        "count",
        "head",
        "line",
        "quota",
        "shape",
        "tasks",
        "team",
        "user",
    )

    def __init__(
        self, line: Line, quota: Quota, shape: Shape, user: Account, team: Account
    ) -> None:
        self.line, self.quota, self.shape, self.user, self.team = line, quota, shape, user, team
        self.tasks: list[Task] = []
        self.head: Task | None = None
        self.count = self._leaves = 0
        self._tree: list[float] = []

    def seal(self) -> None:
        self._leaves = 1 << (len(self.tasks) - 1).bit_length()
        self._tree = [_GONE] * (2 * self._leaves)

    @property
    def within_limits(self) -> bool:
        quota, units = self.quota, self.shape.units
        return quota.used + units <= quota.max and self.user.used + units <= quota.per_user

    @property
    def within_guarantee(self) -> bool:
        return self.quota.used + self.shape.units <= self.quota.guaranteed

    def add(self, task: Task) -> None:
        tree, position, limit_s = self._tree, self._leaves + task.slot, task.limit_s
        while position and tree[position] > limit_s:
            tree[position] = limit_s
            position >>= 1
        self.count += 1
        if self.head is None:
            self.line.batches[self] = None
        if self.head is None or task.slot < self.head.slot:
            self.head = task

    def remove(self, task: Task) -> None:
        tree, position, least_s = self._tree, self._leaves + task.slot, _GONE
        while position and tree[position] != least_s:
            tree[position] = least_s
            if tree[position ^ 1] < least_s:
                least_s = tree[position ^ 1]
            position >>= 1
        self.count -= 1
        if not self.count:
            self.head = None
            del self.line.batches[self]
        elif task is self.head:
            following = tree[self._leaves + task.slot + 1] != _GONE
            self.head = self.tasks[task.slot + 1] if following else self.first_within(NO_LIMIT_S)

    def first_within(self, limit_s: float) -> Task | None:
        """The first waiting job whose time limit is at most this."""
        tree, position = self._tree, 1
        if tree[1] > limit_s:
            return None
        while position < self._leaves:
            position = 2 * position + (tree[2 * position] > limit_s)
        return self.tasks[position - self._leaves]


def queue_of(job: Job, queues: Sequence[Queue]) -> Queue | None:
    """The queue of the job's team, or else one named for its queue, kind or team; or None."""
    if own := next((queue for queue in queues if job.team in queue.teams), None):
        return own
    by_name = {queue.name: queue for queue in queues if not queue.teams}
    names = (job.queue, job.kind, _KIND_NAMES.get(job.kind or ""), job.team)
    return next((by_name[name] for name in names if name in by_name), None)


def make_tasks(
    jobs: Sequence[Job], policy: Policy, shapes: Shapes, quotas: dict[str | None, Quota]
) -> list[Task]:
    """Give each job its queue, its batch and its place in the order; ties go to the first."""
    lines: dict[str | None, Line] = {}
    users: dict[object, Account] = defaultdict(Account)
    teams: dict[str | None, Account] = defaultdict(Account)
    batches: dict[tuple[object, ...], Batch] = {}
    fair = policy.order == "fair_share"

    def batch_of(job: Job, number: int) -> Batch:
        queue = queue_of(job, policy.queues)
        quota = quotas[queue.name if queue else None]
        shape = shapes.of(job, quota.queue.share_mode or policy.share_mode)
        owner = None if policy.pooling else job.team
        # A job of no known user is under no one's limit but its own.
        user = None if quota.queue.max_per_user is None else job.user or number
        team = job.team or job.user if fair else None
        if (key := (owner, quota, id(shape), user, team)) not in batches:
            line = lines.setdefault(owner, Line(len(lines)))
            batches[key] = Batch(line, quota, shape, users[quota, user], teams[team])
        return batches[key]

    alike: dict[tuple[object, ...], Batch] = {}
    default_limit_s, tasks = policy.default_time_limit_s or NO_LIMIT_S, []
    for number, job in enumerate(jobs):
        if (batch := alike.get(request := _request(job))) is None:
            batch = batch_of(job, number)
            if job.user or batch.quota.queue.max_per_user is None:
                alike[request] = batch
        limit_s = job.time_limit_s if job.time_limit_s < NO_LIMIT_S else default_limit_s
        tasks.append(Task(number, batch, job.duration_s, limit_s))

    ordered = sorted(tasks, key=lambda task: jobs[task.job].submit_s)
    if policy.order == "sjf":
        ordered = sorted(tasks, key=lambda task: task.left_s)
    elif policy.order == "priority":
        ordered.sort(key=lambda task: -task.batch.quota.rank)
    for rank, task in enumerate(ordered):
        task.rank, task.slot = rank, len(task.batch.tasks)
        task.batch.tasks.append(task)
    for batch in batches.values():
        batch.seal()
    return tasks
