"""The thresholds of findings. Durations are in seconds, and shares run from 0 to 1."""

from datetime import date
from typing import Annotated, Self

from pydantic import Field, field_validator, model_validator

from gpuledger.config.section import SECONDS, SHARE, Section, problem, suggest
from gpuledger.records.hostlist import count_hosts

Seconds = Annotated[float, Field(ge=0, le=1e9), SECONDS]
Share = Annotated[float, Field(ge=0, le=1), SHARE]
Count = Annotated[int, Field(ge=1, le=10**9)]

_HOUR_S = 3600
# The ledger's own lines, findings and reclaim all start from these shares.
IDLE_UTILIZATION, FULL_UTILIZATION, SOME_MATH = 0.01, 0.9, 0.02


class Samples(Section):
    """How each sample is classed. Applied while rolling up, so part of the rollups' digest."""

    idle: Share = IDLE_UTILIZATION  # utilization below this
    busy: Share = 0.5  # utilization above this
    full: Share = FULL_UTILIZATION
    math: Share = SOME_MATH  # tensor activity from this on
    heavy: Share = 0.4  # SM activity, or else utilization, above this needs over half a GPU
    slow_clock: Share = 0.7  # of the clock at which the peak is defined
    hot_c: Annotated[float, Field(ge=0, le=150)] = 87
    shortest_span_s: Seconds = 60


class Hung(Section):
    for_s: Seconds = 1800


class PartlyIdle(Section):
    held_s: Seconds = _HOUR_S
    working_share: Share = IDLE_UTILIZATION


class IdleHolder(Section):
    held_s: Seconds = 2 * _HOUR_S
    busy_share: Share = 0.3
    idle_s: Seconds = 2 * _HOUR_S


class CrashLoop(Section):
    failures: Count = 3
    run_s: Seconds = 1800
    gap_s: Seconds = _HOUR_S


class TimeShare(Section):
    held_s: Seconds = _HOUR_S
    share: Share = 0.1


class LostWork(Section):
    share: Share = 0.05


class Delay(Section):
    for_s: Seconds = 1800
    share: Share = 0.1


class BadNode(Section):
    failures: Count = 3
    failed_share: Share = 0.5
    run_s: Seconds = 1800  # a job that fails this soon has saved nothing
    link_errors: Count = 1000
    hot_s: Seconds = _HOUR_S
    # Codes that a program's own fault raises.
    ignored_xids: list[int] = Field(default=[13, 31, 43, 45, 68, 109])


class Throttled(Section):
    for_s: Seconds = 600
    share: Share = 0.2


class DriverDrift(Section):
    for_s: Seconds = 24 * _HOUR_S


class DataStall(Section):
    held_s: Seconds = _HOUR_S
    share: Share = 0.2
    dip_share: Share = 0.08


class BusyNoMath(Section):
    for_s: Seconds = _HOUR_S
    share: Share = 0.8


class LowMfu(Section):
    held_s: Seconds = _HOUR_S
    below: Share = 0.3
    target: Annotated[float, Field(gt=0, lt=1), SHARE] = 0.4


class Straggler(Section):
    held_s: Seconds = _HOUR_S
    gap: Share = 0.2


class MemoryFit(Section):
    held_s: Seconds = _HOUR_S
    memory_share: Share = 0.5


class Sliceable(Section):
    held_s: Seconds = 2 * _HOUR_S
    heavy_share: Share = 0.05
    memory_share: Share = 0.4


class MemoryStranded(Section):
    held_s: Seconds = 2 * _HOUR_S
    full: Share = 0.8
    empty: Share = 0.15


class UnderusedReplica(Section):
    held_s: Seconds = 2 * _HOUR_S
    busy_share: Share = 0.1
    activity: Share = 0.3
    target: Annotated[float, Field(gt=0, le=1), SHARE] = 0.6


class CacheMiss(Section):
    held_s: Seconds = _HOUR_S
    hit_share: Share = 0.1
    prompt_share: Share = 0.5
    cache_share: Share = 0.8


class StandingIdle(Section):
    for_s: Seconds = 72 * _HOUR_S
    share: Share = 0.1


class Waiting(Section):
    gpu_s: Seconds = 4 * _HOUR_S  # GPU-seconds
    share: Share = 0.02


class Dismissal(Section):
    """Hides the findings that fit every key given, up to and including the day `until`."""

    reason: Annotated[str, Field(min_length=1)]
    until: date
    kind: str | None = None
    job: str | None = None
    node: str | None = None
    user: str | None = None
    team: str | None = None

    @field_validator("kind")
    @classmethod
    def _known_kind(cls, kind: str | None) -> str | None:
        if kind is not None and kind not in KINDS:
            raise problem(f"{kind!r} is not a kind of finding", suggest(kind, KINDS))
        return kind

    @field_validator("node")
    @classmethod
    def _host_list(cls, node: str | None) -> str | None:
        count_hosts(node or "")
        return node

    @model_validator(mode="after")
    def _names_something(self) -> Self:
        if not (self.kind or self.job or self.node or self.user or self.team):
            raise problem("it would dismiss everything", "Give a kind, job, node, user or team.")
        return self


class Thresholds(Section):
    # Of a job's time that needs telemetry of its own, for the job to be judged as a whole.
    coverage: Share = 0.8
    samples: Samples = Field(default_factory=Samples)
    dismissed: list[Dismissal] = Field(default=[])

    sliceable: Sliceable = Field(default_factory=Sliceable)
    standing_idle: StandingIdle = Field(default_factory=StandingIdle)
    underused_replica: UnderusedReplica = Field(default_factory=UnderusedReplica)
    cache_miss: CacheMiss = Field(default_factory=CacheMiss)
    memory_stranded: MemoryStranded = Field(default_factory=MemoryStranded)
    partly_idle: PartlyIdle = Field(default_factory=PartlyIdle)
    fragmentation: Waiting = Field(default_factory=Waiting)
    quota_blocked: Waiting = Field(default_factory=Waiting)
    low_mfu: LowMfu = Field(default_factory=LowMfu)
    busy_no_math: BusyNoMath = Field(default_factory=BusyNoMath)
    cross_rack: TimeShare = Field(default_factory=TimeShare)
    straggler: Straggler = Field(default_factory=Straggler)
    needless_recompute: MemoryFit = Field(default_factory=MemoryFit)
    data_stall: DataStall = Field(default_factory=DataStall)
    checkpoint_stall: TimeShare = Field(default_factory=TimeShare)
    slow_start: Delay = Field(default_factory=Delay)
    idle_holder: IdleHolder = Field(default_factory=IdleHolder)
    hung: Hung = Field(default_factory=Hung)
    crash_loop: CrashLoop = Field(default_factory=CrashLoop)
    lost_work: LostWork = Field(default_factory=LostWork)
    long_tail: Delay = Field(default_factory=Delay)
    bad_node: BadNode = Field(default_factory=BadNode)
    throttled: Throttled = Field(default_factory=Throttled)
    driver_drift: DriverDrift = Field(default_factory=DriverDrift)


KINDS = tuple(k for k in Thresholds.model_fields if k not in {"coverage", "samples", "dismissed"})


class FindingsKeys(Section):
    """Keys at the top of the file."""

    findings: Thresholds = Field(default_factory=Thresholds)
