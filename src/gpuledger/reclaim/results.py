"""The results of `reclaim`, and their JSON and CSV forms."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from gpuledger.records.times import Window, from_ms, iso_utc

VERDICTS = ("idle", "hung", "working", "starting", "exempt", "unjudged")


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
    detail: str = ""
    warned_ms: int | None = None
    reclaimed_ms: int | None = None
    # Only a back-test knows these.
    gpu_hours: float | None = None
    cost: float | None = None
    resumed: bool | None = None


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


@dataclass(frozen=True)
class Entry:
    """A line of the audit log."""

    time_ms: int
    cluster: str
    job_id: str
    attempt: str
    step: str
    detail: str


def as_json(result: Backtest | Round) -> dict[str, Any]:
    if isinstance(result, Round):
        return {
            "mode": result.mode,
            "judged_at": _time(result.at_ms),
            "jobs": {verdict: result.jobs.get(verdict, 0) for verdict in VERDICTS}
            if result.jobs or not result.stopped
            else None,
            "unjudged": [asdict(each) for each in result.unjudged],
            "stopped": list(result.stopped),
            "actions": as_rows(result),
        }
    return {
        "mode": "backtest",
        "window": {"start": _time(result.window.start_ms), "end": _time(result.window.end_ms)},
        "unjudged_share": result.unjudged_share,
        "unjudged_causes": dict(result.unjudged_causes),
        "thresholds": [asdict(threshold) for threshold in result.thresholds],
        "actions": as_rows(result),
    }


def as_rows(result: Backtest | Round) -> list[dict[str, Any]]:
    own = ("detail",) if isinstance(result, Round) else ("gpu_hours", "cost", "resumed")
    keys = ("cluster", "user", "team", "gpus", "finding", "outcome", *own)
    return [
        {
            "job_id": action.job_id,
            "warned_at": _time(action.warned_ms),
            "reclaimed_at": _time(action.reclaimed_ms),
            **{key: getattr(action, key) for key in keys},
        }
        for action in result.actions
    ]


def log_rows(entries: Sequence[Entry]) -> list[dict[str, Any]]:
    keys = ("cluster", "job_id", "attempt", "step", "detail")
    return [{"time": _time(e.time_ms), **{key: getattr(e, key) for key in keys}} for e in entries]


def _time(time_ms: int | None) -> str | None:
    return None if time_ms is None else iso_utc(from_ms(time_ms))
