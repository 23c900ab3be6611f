"""The standing figures that need training logs."""

from collections.abc import Sequence
from typing import Any

from gpuledger.ledger.entries import Selection
from gpuledger.ledger.training import training_runs
from gpuledger.records.times import Window

_JOBS = """
    SELECT job_key, sum(allocated_s) / 3600 AS gpu_hours,
        if(count(rate) = count(*), sum(allocated_s * rate) / sum(allocated_s), NULL) AS rate
    FROM entries WHERE allocated_s > 0 AND job_key IN (SELECT unnest(?)) GROUP BY job_key"""


def training_figures(entries: Selection, spans: Sequence[Window]) -> dict[str, Any]:
    runs = training_runs(entries.book, Window(spans[0].start_ms, spans[-1].end_ms)) if spans else []
    rows = entries.book.db.rows(_JOBS, [[run.job_key for run in runs]]) if runs else []
    jobs = {row["job_key"]: row for row in rows}
    saving_hours = timed_hours = cost = tokens = 0.0
    for run in runs:
        held_hours = sum(run.gpu_hours.values())
        if not (job := jobs.get(run.job_key)) or not held_hours:
            continue
        chosen = min(job["gpu_hours"] / held_hours, 1.0)  # a filter may leave part of a job
        logged_hours = chosen * (held_hours - run.gpu_hours["unlogged"])
        if run.checkpoint_share is not None:
            saving_hours += run.checkpoint_share * logged_hours
            timed_hours += logged_hours
        if run.tokens is not None and job["rate"] is not None:
            stepping_s = run.seconds["steps"] + run.seconds["redone"]
            kept = run.seconds["steps"] / stepping_s if stepping_s else 1.0
            cost += job["rate"] * logged_hours
            tokens += run.tokens * kept * chosen
    return {
        "checkpoint_share": saving_hours / timed_hours if timed_hours else None,
        "cost_per_billion_training_tokens": cost / tokens * 1e9 if tokens else None,
    }
