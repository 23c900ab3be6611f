"""When idle GPUs are freed. Durations are in seconds, and shares run from 0 to 1."""

from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from gpuledger.config.findings import IDLE_UTILIZATION
from gpuledger.config.rules import Match, Patterns
from gpuledger.config.section import SECONDS, SHARE, Section, problem

_MONTH_S = 31 * 86_400
Seconds = Annotated[float, Field(ge=0, le=_MONTH_S), SECONDS]
SomeSeconds = Annotated[float, Field(ge=1, le=_MONTH_S), SECONDS]


class Place(Section):
    """Slurm partitions or Kubernetes namespaces of one cluster, as globs."""

    cluster: str | None = None
    queues: Patterns = Field(default=[])
    namespaces: Patterns = Field(default=[])
    slurm: Literal["cancel", "requeue"] = "cancel"
    hung: bool = False  # free hung jobs too


class Reclaim(Section):
    utilization: Annotated[float, Field(gt=0, le=0.2), SHARE] = IDLE_UTILIZATION
    idle_s: SomeSeconds = 3600
    startup_s: Seconds = 3600
    grace_s: SomeSeconds = 1800
    coverage: Annotated[float, Field(ge=0.5, le=1), SHARE] = 0.9
    stale_s: SomeSeconds = 300
    require_power: bool = True
    unrated_idle_w: Annotated[float, Field(ge=0)] = 100  # for a GPU model that is not known
    max_extension_s: Seconds = 8 * 3600
    max_actions: Annotated[int, Field(ge=1)] = 5
    implausible_share: Annotated[float, Field(gt=0, le=1), SHARE] = 0.5
    implausible_jobs: Annotated[int, Field(ge=1)] = 6
    exempt_kinds: list[Literal["train", "dev", "inference", "hpc"]] = Field(default=["inference"])
    exempt: list[Match] = Field(default=[])
    enforce: list[Place] = Field(default=[])

    @field_validator("exempt", "enforce", "exempt_kinds", mode="before")
    @classmethod
    def _one_is_a_list(cls, given: Any) -> Any:
        return given if isinstance(given, list) else [given]

    @field_validator("enforce")
    @classmethod
    def _names_places(cls, places: list[Place]) -> list[Place]:
        for number, place in enumerate(places):
            if not (place.queues or place.namespaces):
                raise problem("no place is named", "Give `queues` or `namespaces`.", number)
        return places


class ReclaimKeys(Section):
    """Keys at the top of the file."""

    reclaim: Reclaim = Field(default_factory=Reclaim)
