"""What `reclaim` found and did."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from gpuledger.config.reclaim import Place
from gpuledger.records.times import Window


@dataclass(frozen=True)
class Action:
    """What became of one idle or hung workload."""

    job_id: str
    cluster: str | None
    user: str | None
    team: str | None
    gpus: float
    finding: str  # idle or hung
    outcome: str
    queue: str | None = None
    name: str | None = None
    detail: str = ""
    warned_ms: int | None = None
    reclaimed_ms: int | None = None
    # Only a back-test knows these.
    gpu_hours: float | None = None
    cost: float | None = None
    resumed: bool | None = None

    @property
    def needs_attention(self) -> bool:
        return self.outcome in ("failed", "unconfirmed", "unreachable")


@dataclass(frozen=True)
class Unjudged:
    job_id: str
    cluster: str | None
    cause: str


@dataclass(frozen=True)
class Threshold:
    """What a back-test would have done with one value of `idle_s`."""

    idle_s: float
    configured: bool
    warned: int
    reclaimed: int
    gpu_hours: float
    cost: float | None
    false_cancels: int
    false_cancel_rate: float | None  # of all that were freed; None where no outcome is known
    outcome_unknown: int  # still running at the end, or not measured afterwards
    stopped_s: float  # for an implausible share


@dataclass(frozen=True)
class Backtest:
    window: Window
    timezone: str
    currency: str
    actions: Sequence[Action]
    thresholds: Sequence[Threshold]
    unjudged_share: float | None
    unjudged_causes: Mapping[str, float]  # each one's share of held time, largest first
    flat_jobs: int  # among the actions; a live run would take their telemetry for frozen
    places: Sequence[Place]  # that it kept to; empty for the whole cluster


@dataclass(frozen=True)
class Round:
    """The outcome of one run."""

    mode: str  # report, warn-only or enforce
    at_ms: int
    timezone: str
    jobs: Mapping[str, int]  # by verdict
    actions: Sequence[Action]
    stopped: Sequence[str] = ()
    unjudged: Sequence[Unjudged] = ()

    @property
    def needs_attention(self) -> bool:
        """Whether something went wrong that the operator must see to."""
        return bool(self.stopped) or any(action.needs_attention for action in self.actions)


@dataclass(frozen=True)
class Entry:
    """A line of the audit log."""

    time_ms: int
    cluster: str
    job_id: str
    attempt: str
    step: str
    detail: str
