"""The recorded jobs and nodes that a replay runs. Times are epoch seconds."""

import math
from dataclasses import dataclass, field, replace
from typing import NamedTuple
from zoneinfo import ZoneInfo

from gpuledger.replay.simulator.model import Job, Node

Span = tuple[float, float]


class Recorded(NamedTuple):
    """What is known of a job besides its request."""

    holder: int
    job_id: str
    start_s: float | None  # None: a trace without real starts
    submit_known: bool
    project: str | None
    name: str | None
    state: str | None
    carried: bool = False  # from before the window: it takes up GPUs, but its wait is not counted


class Server(NamedTuple):
    """A node while it stayed the same. Its `model` is the family of `gpu_model`."""

    node: Node
    gpu_model: str | None
    from_s: float = -math.inf
    until_s: float = math.inf
    outages: tuple[Span, ...] = ()


@dataclass
class Activity:
    """Measurements by holder, at their recorded times."""

    idle: dict[int, list[Span]] = field(default_factory=dict)
    unmeasured: dict[int, list[Span]] = field(default_factory=dict)
    unused_gpu_s_by_hour: dict[int, list[tuple[int, float]]] = field(default_factory=dict)
    measured: set[int] = field(default_factory=set)


@dataclass
class Workload:
    jobs: list[Job]  # in order of submission
    recorded: list[Recorded]
    servers: list[Server]
    zone: ZoneInfo
    cluster: str = ""
    rates: dict[str | None, float | None] = field(default_factory=dict)  # by family
    activity: Activity = field(default_factory=Activity)
    warnings: list[str] = field(default_factory=list)
    unrecorded: list[Span] = field(default_factory=list)  # while jobs arrive

    @property
    def begin_s(self) -> float:
        return self.jobs[0].submit_s

    @property
    def has_history(self) -> bool:
        return all(record.start_s is not None for record in self.recorded)

    @property
    def own_job_count(self) -> int:
        """Of GPU jobs submitted in the window."""
        pairs = zip(self.jobs, self.recorded, strict=True)
        return sum(job.gpus > 0 and not record.carried for job, record in pairs)

    def as_requested(self) -> "Workload":
        """With no job shrunk to its measured use."""
        jobs = [j._replace(measured_share=None) if j.measured_share else j for j in self.jobs]
        return replace(self, jobs=jobs)

    def between(self, start_s: float, end_s: float) -> "Workload":
        """The jobs submitted then, behind what was left of earlier ones."""
        jobs, recorded = [], []
        for job, record in zip(self.jobs, self.recorded, strict=True):
            if start_s <= job.submit_s < end_s:
                jobs.append(job)
                recorded.append(record)
            elif job.submit_s < start_s:
                began_s = job.submit_s if record.start_s is None else record.start_s
                if (done_s := max(start_s - began_s, 0)) < job.duration_s:
                    left_s, limit_s = job.duration_s - done_s, max(job.time_limit_s - done_s, 1)
                    jobs.append(
                        job._replace(submit_s=start_s, duration_s=left_s, time_limit_s=limit_s)
                    )
                    resumed_s = None if record.start_s is None else max(began_s, start_s)
                    recorded.append(record._replace(start_s=resumed_s, carried=True))
        # Those that were running take their GPUs before those that were waiting.
        carried = sum(record.carried for record in recorded)
        order = sorted(range(carried), key=lambda at: recorded[at].start_s or 0)
        jobs[:carried], recorded[:carried] = [jobs[n] for n in order], [recorded[n] for n in order]
        return replace(self, jobs=jobs, recorded=recorded)
