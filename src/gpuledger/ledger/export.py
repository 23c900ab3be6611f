"""Reports, jobs and their figures as JSON and as the rows of a CSV file."""

from collections.abc import Sequence
from dataclasses import asdict
from datetime import datetime
from typing import Any

from gpuledger.ledger.results import LINES, RATIOS, Figures, GpuUse, Group, JobReport, Report
from gpuledger.records.times import iso_utc
from gpuledger.render import caveats
from gpuledger.render.csv import GroupRow
from gpuledger.render.document import Document

JOB_FACTS = ("job_id", "cluster", "name", "user", "team", "queue", "kind", "state")


def nested(figures: Figures) -> dict[str, Any]:
    """Figures as every JSON result has them."""
    return {
        "gpu_hours": {line: figures.gpu_hours.get(line) for line in LINES},
        "cost": {line: figures.cost.get(line) for line in LINES},
        "ratios": {ratio: figures.ratios.get(ratio) for ratio in RATIOS},
        "evidence": figures.evidence,
        "flop_convention": ", ".join(figures.flop_conventions) or None,
        "pooled_gpu_hours": figures.pooled_gpu_hours,
        "suspended_gpu_hours": figures.suspended_gpu_hours,
        "energy_kwh": figures.energy_kwh,
        "mfu_peak": ", ".join(figures.mfu_peaks) or None,
    }


def flat(figures: Figures) -> dict[str, Any]:
    """Figures as columns, such as `idle_gpu_hours`."""
    data = nested(figures)
    data["mfu_training"] = data["ratios"].pop("mfu_training")  # last, so that it moves no column
    return {
        **{f"{line}_gpu_hours": value for line, value in data.pop("gpu_hours").items()},
        **{f"{line}_cost": value for line, value in data.pop("cost").items()},
        **data.pop("ratios"),
        **data,
    }


def report_json(report: Report, parts: Sequence[Document] = ()) -> dict[str, Any]:
    data = {
        "window": {"start": iso_utc(report.start), "end": iso_utc(report.end)},
        "timezone": report.timezone,
        "currency": report.currency,
        "generated": report.generated,
        **nested(report.total),
        "effective_hour_cost": dict(report.effective_hour_cost),
        "groups": [{"key": dict(group.key), **nested(group.figures)} for group in report.groups],
        **{key: value for part in parts for key, value in part.json().items()},
        "next_steps": list(map(asdict, report.next_steps)),
        **caveats.as_json(report.warnings),
    }
    if report.comparison:
        data["comparison"] = report_json(report.comparison)
    return data


def report_rows(report: Report) -> list[dict[str, Any]]:
    """A row for each group, or one for the total; then the same for the comparison."""
    window = {"window_start": iso_utc(report.start), "window_end": iso_utc(report.end)}
    groups = report.groups if report.by else [Group({}, report.total)]
    rows: list[dict[str, Any]] = [
        GroupRow(group.key, window | flat(group.figures)) for group in groups
    ]
    return rows + (report_rows(report.comparison) if report.comparison else [])


def job_json(report: JobReport, parts: Sequence[Document] = ()) -> dict[str, Any]:
    return {
        **{fact: getattr(report.job, fact) for fact in JOB_FACTS},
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
                "admitted": _time(attempt.admitted),
                "wait_reason": attempt.wait_reason,
                "pod_count": attempt.pods,
                "sizes": [
                    {"start": _time(size.start), "pod_count": size.pods, "gpu_count": size.gpus}
                    for size in attempt.sizes
                ],
            }
            for attempt in report.attempts
        ],
        "gpus": [{**_device(use), **nested(use.figures)} for use in report.gpus],
        "timeline": [
            {"start": _time(period.start), "end": _time(period.end), **nested(period.figures)}
            for period in report.timeline
        ],
        "training": None,  # unless a log shows some
        **{key: value for part in parts for key, value in part.json().items()},
        "next_steps": list(map(asdict, report.next_steps)),
        **caveats.as_json(report.warnings),
    }


def job_rows(report: JobReport) -> list[dict[str, Any]]:
    """A row for each GPU, or one for the whole job where none is known."""
    uses = report.gpus or [GpuUse(None, None, None, report.job.figures, None, None)]
    return [{"job_id": report.job.job_id, **_device(use), **flat(use.figures)} for use in uses]


def _device(use: GpuUse) -> dict[str, Any]:
    names = ("node", "gpu", "gpu_model", "mean_power_w", "peak_memory_mib")
    return {name: getattr(use, name) for name in names}


def _time(when: datetime | None) -> str | None:
    return None if when is None else iso_utc(when)
