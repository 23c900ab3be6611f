"""When idle GPUs are freed. Durations are in seconds, and shares run from 0 to 1."""

from dataclasses import field
from typing import Annotated, Literal

from gpuledger.config.findings import IDLE_UTILIZATION
from gpuledger.config.rules import Kind, Match
from gpuledger.config.section import (
    ONE_OR_MANY,
    SECONDS,
    SHARE,
    Limits,
    Names,
    Section,
    problem,
)

_MONTH_S = 31 * 86_400
Seconds = Annotated[float, Limits(ge=0, le=_MONTH_S), SECONDS]
SomeSeconds = Annotated[float, Limits(ge=1, le=_MONTH_S), SECONDS]


class Place(Section):
    """Slurm partitions or Kubernetes namespaces of one cluster, as globs."""

    cluster: str | None = None
    """The cluster that these are in. It is needed if you have several."""
    queues: Names = field(default_factory=list)
    """Slurm partitions, as names or globs."""
    namespaces: Names = field(default_factory=list)
    """Kubernetes namespaces, as names or globs."""
    slurm: Literal["cancel", "requeue"] = "cancel"
    """Whether an idle Slurm job is cancelled or requeued."""
    hung: bool = False
    """Whether hung jobs are freed too. Otherwise their owners are only warned."""


class Reclaim(Section):
    utilization: Annotated[float, Limits(gt=0, le=0.2), SHARE] = IDLE_UTILIZATION
    """A job is idle only if none of its GPUs reaches this utilization in any sample."""
    idle_s: SomeSeconds = 3600
    """How long a job must be idle before its owner is warned."""
    startup_s: Seconds = 3600
    """The time after a job's start that never counts as idle."""
    grace_s: SomeSeconds = 1800
    """The time from a delivered warning until the job is freed."""
    coverage: Annotated[float, Limits(ge=0.5, le=1), SHARE] = 0.9
    """The share of `idle_s` for which each GPU must have valid readings. Each must also have a
    current one."""
    stale_s: SomeSeconds = 300
    """Nothing is done if the newest sample is older than this."""
    require_power: bool = True
    """Whether a job is left alone if its GPUs report no power."""
    unrated_idle_w: Annotated[float, Limits(ge=0)] = 100
    """A GPU whose model is not known is near idle below this many watts."""
    max_extension_s: Seconds = 8 * 3600
    """The most extra time, in all, that an owner can ask for in one attempt of a job."""
    max_actions: Annotated[int, Limits(ge=1)] = 5
    """The most jobs that one run may free."""
    implausible_share: Annotated[float, Limits(gt=0, le=1), SHARE] = 0.5
    """Nothing is done in a cluster where the jobs that look idle or hung have more than this share
    of the judged jobs' GPUs, and number at least `implausible_jobs`. Broken telemetry is then the
    likelier cause."""
    implausible_jobs: Annotated[int, Limits(ge=1)] = 6
    """The fewest such jobs for `implausible_share` to apply."""
    exempt_kinds: Annotated[list[Kind], ONE_OR_MANY] = field(default_factory=lambda: ["inference"])
    """The kinds of job that are left alone."""
    exempt: Annotated[list[Match], ONE_OR_MANY] = field(default_factory=list)
    """Jobs that fit any of these matches are left alone."""
    enforce: Annotated[list[Place], ONE_OR_MANY] = field(default_factory=list)
    """The places in which `--enforce` may free GPUs. Each entry needs `queues` or `namespaces`.
    Once there is an entry, pilots and back-tests keep to this list too."""

    def check(self) -> None:
        for number, place in enumerate(self.enforce):
            if not (place.queues or place.namespaces):
                cure = "Give `queues` or `namespaces`."
                raise problem("no place is named", cure, "enforce", number)
