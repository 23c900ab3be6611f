"""A replay as data: JSON, rows, the replayed jobs, and a policy file."""

import csv
import io
import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from functools import cache
from typing import Any

import numpy as np

from gpuledger.records.times import from_ms, iso_utc
from gpuledger.render.csv import inert
from gpuledger.replay.figures import Column, Replay
from gpuledger.replay.policy import policy_file, policy_keys
from gpuledger.replay.simulator.model import CAUSES, Run, members
from gpuledger.replay.trial import Trial

_HEADER = (
    *("policy", "job_id", "wait_s", "gpus", "submit", "start", "end", "state", "nodes"),
    *("gpu_indices", "gpu_model", "user", "team", "project", "queue", "kind", "name"),
    *("time_limit_s", "cluster"),
)
_STATES = {"preempted": "PREEMPTED", "failed": "NODE_FAIL", "waiting": "GATHERING"}


def as_json(replay: Replay) -> dict[str, Any]:
    workload, nearest, search = replay.workload, replay.nearest, replay.search
    return {
        "window": {"start": _iso(workload.begin_s), "end": _iso(workload.jobs[-1].submit_s)},
        "currency": replay.currency,
        "history": replay.history and _column(replay, replay.history),
        "nearest": nearest
        and _column(replay, nearest.column)
        | {
            "mean_wait_error": nearest.mean_wait_error,
            "makespan_error": nearest.makespan_error,
            "median_job_error_s": nearest.median_job_error_s,
            "close": nearest.close,
        },
        "policies": [_column(replay, column) for column in replay.policies],
        "search": search
        and {
            "policy": search.policy,
            "split": _iso(search.split_s),
            "p95_target_s": search.p95_target_s,
            "simulations": search.simulations,
            "tuned": search.tuned and search.tuned.name,
            "fewest": search.fewest and search.fewest.name,
            "target_held": search.target_held,
        },
    }


def as_rows(replay: Replay) -> list[dict[str, Any]]:
    rows = []
    for column in replay.columns:
        row = _figures(replay, column)
        row["nearest"] = bool(replay.nearest and replay.nearest.column is column)
        row |= {f"{line}_gpu_hours": hours for line, hours in column.gpu_hours.items()}
        row |= {f"{line}_cost": cost for line, cost in column.cost.items()}
        row |= {f"wait_{cause}": (column.wait_causes or {}).get(cause) for cause in CAUSES}
        row["guarantee_missed_gpu_hours"] = column.all_guarantees_missed_gpu_hours
        reclaimed = asdict(column.reclaimed) if column.reclaimed else {}
        row |= {f"reclaimed_{name}": value for name, value in reclaimed.items()}
        rows.append(row | {"never_finished": len(column.never_finished)})
    return rows


def first_policy_file(replay: Replay) -> str:
    """The first policy as YAML, as it was tuned and with its timetables written out."""
    column = (replay.search and replay.search.tuned) or replay.policies[0]
    assert column.trial.policy
    return policy_file(f"The policy {column.name}, as it was replayed.", [], column.trial.policy)


def _figures(replay: Replay, column: Column) -> dict[str, Any]:
    return {
        "name": column.name,
        **asdict(column.waits),
        "mean_wait_change": replay.mean_wait_change(column),
        "mean_turnaround_s": column.mean_turnaround_s,
        "makespan_s": column.makespan_s,
        "gpus": column.gpus,
        "occupancy": column.occupancy,
        "occupancy_while_submitting": column.occupancy_while_submitting,
        "peak_occupancy": column.peak_occupancy,
        "fragmentation": column.fragmentation,
        "preemptions": column.preemptions,
        "node_failures": column.node_failures,
        "knows_future": column.knows_future,
    }


def _column(replay: Replay, column: Column) -> dict[str, Any]:
    return _figures(replay, column) | {
        "gpu_hours": column.gpu_hours,
        "cost": column.cost,
        "wait_causes": column.wait_causes,
        "guarantee_missed_gpu_hours": column.guarantee_missed_gpu_hours,
        "reclaimed": column.reclaimed and asdict(column.reclaimed),
        "by_team": [{"team": team, **asdict(waits)} for team, waits in column.by_team.items()],
        "by_size": [{"gpus": size, **asdict(waits)} for size, waits in column.by_size.items()],
        "never_finished": column.never_finished,
        "policy": column.trial.policy and policy_keys(column.trial.policy),
    }


def _iso(time_s: float) -> str:
    return iso_utc(from_ms(round(time_s * 1000)))


def jobs_table(replay: Replay) -> str:
    """The replayed schedules as CSV that gpuledger reads: a row for each stay on the GPUs."""
    writer = csv.writer(text := io.StringIO(newline=""), lineterminator="\n")
    writer.writerow(_HEADER)
    for column in replay.policies:
        writer.writerows(_rows(column.trial))
    return text.getvalue()


def _rows(trial: Trial) -> Iterator[tuple[object, ...]]:
    jobs, recorded, text = trial.workload.jobs, trial.workload.recorded, cache(inert)
    policy, texts = inert(trial.name), cache(lambda *values: tuple(map(text, values)))
    cluster = inert(trial.workload.cluster)
    hosts = [inert(server.node.name) for server in trial.servers]
    # A job that never starts is turned away as it arrives.
    never = (at for at, start_s in enumerate(trial.outcome.first_start_s) if start_s is None)
    refused = [Run(at, jobs[at].submit_s, jobs[at].submit_s, 0, (), "waiting") for at in never]
    runs = sorted(trial.outcome.runs + refused)
    ready_s = [job.submit_s for job in jobs]
    times = _iso_rows([(ready_s[run.job], run.start_s, run.end_s) for run in runs])
    for run, (submit, start, end) in zip(runs, times, strict=True):
        job, record, wait_s = jobs[run.job], recorded[run.job], None
        if run.ending != "waiting":
            wait_s, ready_s[run.job] = _plain(round(run.start_s - ready_s[run.job], 3)), run.end_s
        stay: tuple[object, ...]
        if run.places:
            state = _STATES.get(run.ending, "RECLAIMED" if run.job in trial.cuts else record.state)
            stay = _plain(run.gpus), submit, start, end, text(state), *_place(run, hosts)
            model = trial.servers[run.places[0][0]].gpu_model
        else:
            stay, model = (_plain(job.gpus), submit, None, end, "NEVER_STARTED", None, None), None
        owner = texts(model, job.user, job.team, record.project, job.queue, job.kind, record.name)
        limit_s = _plain(job.time_limit_s) if job.time_limit_s < math.inf else None
        job_id = record.job_id if record.job_id.isdecimal() else inert(record.job_id)
        yield policy, job_id, wait_s, *stay, *owner, limit_s, cluster


def _place(run: Run, hosts: Sequence[object]) -> tuple[object, str | None]:
    """A table holds the same GPUs on each of a job's nodes, so what differs is left blank."""
    first, first_gpus = run.places[0]
    if len(run.places) == 1:
        return hosts[first], _indices(first_gpus)
    sets = {gpus for _, gpus in run.places}
    if len({gpus.bit_count() for gpus in sets}) > 1:
        return None, None
    names = ",".join(str(hosts[node]) for node, _ in run.places)
    return names, _indices(first_gpus) if len(sets) == 1 else None


@cache
def _indices(gpus: int) -> str:
    return ",".join(map(str, members(gpus)))


def _iso_rows(times_s: Sequence[Sequence[float]]) -> Iterator[list[str]]:
    times_ms = np.rint(np.array(times_s) * 1000).astype(np.int64)
    whole = not (times_ms % 1000).any()
    for part in np.array_split(times_ms.astype("datetime64[ms]"), len(times_ms) // 10_000 + 1):
        yield from np.datetime_as_string(part, "s" if whole else "ms", "UTC").tolist()


def _plain(number: float) -> float:
    return int(number) if number == int(number) else number
