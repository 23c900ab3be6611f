"""The replayed schedules as a jobs table: a row for each stay on the GPUs."""

import csv
import math
from collections.abc import Iterator, Sequence
from functools import cache
from typing import TextIO

import numpy as np

from gpuledger.render.csv import inert
from gpuledger.replay.results import Replay
from gpuledger.replay.simulator import Run
from gpuledger.replay.simulator.bits import members
from gpuledger.replay.trial import Trial

_HEADER = (
    *("policy", "job_id", "wait_s", "gpus", "submit", "start", "end", "state", "nodes"),
    *("gpu_indices", "gpu_model", "user", "team", "project", "queue", "kind", "name"),
    *("time_limit_s", "cluster"),
)
_STATES = {"preempted": "PREEMPTED", "failed": "NODE_FAIL", "waiting": "GATHERING"}


def write(replay: Replay, stream: TextIO) -> None:
    writer = csv.writer(stream, lineterminator="\n")
    writer.writerow(_HEADER)
    for column in replay.policies:
        writer.writerows(_rows(column.trial))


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
