"""A job as JSON and as flat rows."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

from gpuledger.ledger.export import flat, nested, steps
from gpuledger.ledger.results import GpuUse, JobReport
from gpuledger.records.times import iso_utc
from gpuledger.render import caveats
from gpuledger.render.sections import Section

_FACTS = ("job_id", "cluster", "name", "user", "team", "queue", "kind", "state")


def as_json(report: JobReport, sections: Sequence[Section] = ()) -> dict[str, Any]:
    return {
        **{fact: getattr(report.job, fact) for fact in _FACTS},
        "gpu_count": report.job.gpus,
        "timezone": report.timezone,
        "currency": report.currency,
        **nested(report.job.figures),
        "attempts": [
            {
                "submit": _time(attempt.submit),
                "start": _time(attempt.start),
                "end": _time(attempt.end),
                "state": attempt.state,
                "gpu_count": attempt.gpus,
                "requested_gpu_count": attempt.requested_gpus,
                "nodes": list(attempt.nodes),
            }
            for attempt in report.attempts
        ],
        "gpus": [{**_device(use), **nested(use.figures)} for use in report.gpus],
        "timeline": [
            {"start": _time(period.start), "end": _time(period.end), **nested(period.figures)}
            for period in report.timeline
        ],
        "training": None,  # unless a log shows some
        **{key: value for section in sections for key, value in section.json.items()},
        "next_steps": steps(report.next_steps),
        **caveats.as_json(report.warnings),
    }


def as_rows(report: JobReport) -> list[dict[str, Any]]:
    """A row for each GPU, or one for the whole job where none is known."""
    uses = report.gpus or [GpuUse(None, None, None, report.job.figures, None, None)]
    return [{"job_id": report.job.job_id, **_device(use), **flat(use.figures)} for use in uses]


def _device(use: GpuUse) -> dict[str, Any]:
    names = ("node", "gpu", "gpu_model", "mean_power_w", "peak_memory_mib")
    return {name: getattr(use, name) for name in names}


def _time(when: datetime | None) -> str | None:
    return None if when is None else iso_utc(when)
