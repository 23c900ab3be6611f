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
    queues: Names = field(default_factory=list)
    namespaces: Names = field(default_factory=list)
    slurm: Literal["cancel", "requeue"] = "cancel"
    hung: bool = False  # free hung jobs too


class Reclaim(Section):
    utilization: Annotated[float, Limits(gt=0, le=0.2), SHARE] = IDLE_UTILIZATION
    idle_s: SomeSeconds = 3600
    startup_s: Seconds = 3600
    grace_s: SomeSeconds = 1800
    coverage: Annotated[float, Limits(ge=0.5, le=1), SHARE] = 0.9
    stale_s: SomeSeconds = 300
    require_power: bool = True
    unrated_idle_w: Annotated[float, Limits(ge=0)] = 100  # for a GPU model that is not known
    max_extension_s: Seconds = 8 * 3600
    max_actions: Annotated[int, Limits(ge=1)] = 5
    implausible_share: Annotated[float, Limits(gt=0, le=1), SHARE] = 0.5
    implausible_jobs: Annotated[int, Limits(ge=1)] = 6
    exempt_kinds: Annotated[list[Kind], ONE_OR_MANY] = field(default_factory=lambda: ["inference"])
    exempt: Annotated[list[Match], ONE_OR_MANY] = field(default_factory=list)
    enforce: Annotated[list[Place], ONE_OR_MANY] = field(default_factory=list)

    def check(self) -> None:
        for number, place in enumerate(self.enforce):
            if not (place.queues or place.namespaces):
                cure = "Give `queues` or `namespaces`."
                raise problem("no place is named", cure, "enforce", number)
