"""What a simulation is given, and what it gives."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

# `order`: it would fit, but an earlier job goes first.
CAUSES = ("quota", "fragmentation", "no_capacity", "order")

# For each node: its position, and a bit for each GPU held there.
Places = tuple[tuple[int, int], ...]
Ending = Literal["finished", "preempted", "failed", "waiting"]


class Node(NamedTuple):
    name: str
    gpus: int
    model: str | None = None
    rack: str | None = None
    team: str | None = None
    cpus: float | None = None
    memory_mib: float | None = None


class Job(NamedTuple):
    """A request as it was submitted, and how long it runs once it has its GPUs."""

    submit_s: float
    duration_s: float
    gpus: float
    team: str | None = None
    user: str | None = None
    queue: str | None = None
    kind: str | None = None
    model: str | None = None  # it runs only on nodes of this model; None: on any one model
    node_count: int = 0  # its GPUs are split over this many nodes; 0: as few as can be
    time_limit_s: float = math.inf
    measured_share: float | None = None  # of one GPU: what it was seen to need
    cpus: float | None = None
    memory_mib: float | None = None


class NodeChange(NamedTuple):
    """`drain` and `retire` let running jobs end; `fail` interrupts them. `up` undoes one change."""

    time_s: float
    node: int
    what: Literal["drain", "fail", "up", "retire"]


class QuotaChange(NamedTuple):
    """From `time_s` on, a queue has this guarantee and maximum in GPUs; None is no maximum."""

    time_s: float
    queue: str
    guaranteed: float
    max: float | None


class Run(NamedTuple):
    """One stay on the GPUs. One that ends "waiting" held a part while waiting for the rest."""

    job: int
    start_s: float
    end_s: float
    gpus: float
    places: Places
    ending: Ending
    lost_s: float = 0.0  # work since the last checkpoint, and time spent restarting
    across_racks: bool = False


@dataclass
class Outcome:
    """What came of a simulation. A job is named by its position among those given."""

    runs: list[Run] = field(default_factory=list)  # in order of their end
    first_start_s: list[float | None] = field(default_factory=list)  # by job
    queue_of: list[str | None] = field(default_factory=list)  # by job
    unfinished: dict[int, str] = field(default_factory=dict)  # job -> why it never ends
    sampled: bool = False  # the rest comes from some of the intervals between events, scaled up
    wait_s_by_cause: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    free_gpu_s: float = 0.0
    fragmented_gpu_s: float = 0.0  # free while jobs waited for want of GPUs in one place
    # By queue.
    guarantee_missed_gpu_s: dict[str, float] = field(default_factory=lambda: defaultdict(float))


def members(bits: int) -> Iterator[int]:
    """The positions of the set bits. Sets of nodes, and of a node's GPUs, are such numbers."""
    while bits:
        lowest = bits & -bits
        yield lowest.bit_length() - 1
        bits ^= lowest
