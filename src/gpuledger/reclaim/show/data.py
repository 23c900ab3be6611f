"""JSON and CSV."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from gpuledger.reclaim.show.results import Backtest, Entry, Round
from gpuledger.records.times import from_ms, iso_utc

VERDICTS = ("idle", "hung", "working", "starting", "exempt", "unjudged")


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
