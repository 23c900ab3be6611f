"""Several policies beside the history: the one nearest to it, and what each cannot be given."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from gpuledger.catalog import Catalog
from gpuledger.replay.figures import Column, Nearest, Replay, column_of, waits_s
from gpuledger.replay.policy import Policy
from gpuledger.replay.trial import Trial, history_of, try_policy
from gpuledger.replay.workload import Workload

PLAIN_POLICIES = (
    Policy(name="plain easy", backfill="easy"),
    Policy(name="plain skip", backfill="skip"),
    Policy(name="plain fifo"),
)
_FAIR = Policy(name="plain fair share", order="fair_share", backfill="easy")
_APART = Policy(name="plain own nodes", backfill="skip", pooling=False)

_MOST_JOBS_FOR_PLAIN = 100_000
_CLOSE_SHARE, _CLOSE_S = 0.25, 5
# Today's policy is usually named first, and a proposal can come a little nearer by chance.
_CLEARLY_NEARER = 1.25


def _find_nearest(history: Column, given: Sequence[Column]) -> Nearest | None:
    """The policy that best reproduces the recorded waits. Plain ones are tried too."""
    workload = history.trial.workload
    candidates = [column for column in given if _could_be_todays(column)]
    plain = [p for p in _plain(workload) if all(p.name != column.name for column in given)]
    if len(workload.jobs) > _MOST_JOBS_FOR_PLAIN:
        plain = [] if candidates else plain[:1]
    as_asked = workload.as_requested() if plain else workload
    recorded_s = waits_s(history.trial)

    def distance(column: Column, times: float = 1) -> tuple[int, float]:
        # Percentiles alone would let a proposal that only moves waits between jobs pass for today.
        by_rank_s = np.abs(np.subtract(column.wait_percentiles_s, history.wait_percentiles_s))
        by_job_s = np.abs(waits_s(column.trial) - recorded_s)
        by_job_s = by_job_s[~np.isnan(by_job_s)]
        apart_s = float(by_rank_s.mean() + by_job_s.sum() / max(len(by_job_s), 1))
        return len(column.never_finished), round(times * apart_s, 3)

    yours = sorted(
        (column for column in candidates if column.waits.jobs),
        key=lambda column: distance(column, 1 if column is given[0] else _CLEARLY_NEARER),
    )
    others = (column_of(try_policy(as_asked, policy)) for policy in plain)
    best = min([*yours[:1], *(c for c in others if c.waits.jobs)], key=distance, default=None)
    if best is None:
        return None
    real_s, own_s = history.waits.mean_wait_s or 0, best.waits.mean_wait_s or 0
    return Nearest(
        best,
        own_s / real_s - 1 if real_s else None,
        best.makespan_s / history.makespan_s - 1 if history.makespan_s else None,
        float(np.nanmedian(np.abs(waits_s(best.trial) - recorded_s))),
        close=is_close(own_s, real_s),
    )


def is_close(replayed_s: float, recorded_s: float) -> bool:
    """Whether a replay's wait is near enough to the recorded one to be believed."""
    return abs(replayed_s - recorded_s) <= max(_CLOSE_SHARE * recorded_s, _CLOSE_S)


def _plain(workload: Workload) -> Iterator[Policy]:
    owned = any(server.node.team for server in workload.servers)
    shares = any(0 < job.gpus < 1 for job in workload.jobs)
    for policy in (*PLAIN_POLICIES, _FAIR, *([_APART] if owned else [])):
        yield policy.model_copy(update={"share_mode": "gpu_slice"}) if shares else policy


def _could_be_todays(column: Column) -> bool:
    """Not if it changes the nodes or the work, or knows the future."""
    if (policy := column.trial.policy) is None or column.knows_future or column.trial.cuts:
        return False
    jobs = column.trial.workload.jobs
    shrinks = policy.share_modes != {"exclusive"} and any(job.measured_share for job in jobs)
    return not (shrinks or policy.extra_nodes or policy.outages.failures_per_node_day)


def _policy_warnings(trials: Iterable[Trial]) -> list[str]:
    """Where policies ask for what the records cannot give: each once, after their names."""
    names = defaultdict(list)
    for trial in trials:
        for find in (_of_requests, _of_queues, _of_timetables, _of_nodes):
            for text in find(trial, trial.policy) if trial.policy else ():
                names[text].append(trial.name)
    return [f"{', '.join(concerned)}: {text}" for text, concerned in names.items()]


def _of_requests(trial: Trial, policy: Policy) -> Iterator[str]:
    jobs, workload = trial.workload.jobs, trial.workload
    modes = {queue.name: queue.share_mode for queue in policy.queues}
    if rounded := sum(
        job.gpus > 1 or (modes.get(queue or "") or policy.share_mode) == "exclusive"
        for job, queue in zip(jobs, trial.outcome.queue_of, strict=True)
        if job.gpus % 1
    ):
        yield (
            f"fractional requests are rounded up to whole GPUs ({rounded:,}). With `share_mode: "
            "gpu_slice` or `mig`, those under one GPU share one."
        )
    unlimited = sum(job.time_limit_s == math.inf for job in jobs)
    if policy.backfill == "easy" and unlimited and not policy.default_time_limit_s:
        yield (
            f"jobs without a time limit ({unlimited:,} of {len(jobs):,}) backfill only on GPUs "
            "that the first waiting job does not need. Set `default_time_limit_s`."
        )
    measured = workload.activity.measured
    if policy.reclaim_idle and (blind := sum(r.holder not in measured for r in workload.recorded)):
        yield f"jobs with no telemetry of their own ({blind:,} of {len(jobs):,}) are not reclaimed."
    sliced = any(0 < job.gpus < 1 or job.measured_share for job in jobs)
    if policy.share_modes != {"exclusive"} and not sliced:
        yield "nothing is sliced: no job asks for a part of a GPU, or was measured to fit one."
    if unfinished := len(trial.outcome.unfinished):
        yield (
            f"some jobs never finish ({unfinished:,}). Those that never start are in no wait "
            "figure, which flatters this policy."
        )


def _of_queues(trial: Trial, policy: Policy) -> Iterator[str]:
    taken = Counter(trial.outcome.queue_of)
    if policy.queues and taken[None]:
        yield f"jobs that belong to no queue ({taken[None]:,}) have no guarantee and no maximum."
    for queue in policy.queues:
        if not taken[queue.name]:
            yield f"queue {queue.name} takes no job. Check its name and `teams`."
    if policy.order == "priority" and len({queue.rank for queue in policy.queues} | {0}) == 1:
        yield "no queue has a priority, so the order is that of arrival."
    limits_users = any(queue.max_per_user is not None for queue in policy.queues)
    if limits_users and (nameless := sum(job.user is None for job in trial.workload.jobs)):
        yield f"`max_per_user` holds each job of no known user ({nameless:,}) by itself."


def _of_timetables(trial: Trial, policy: Policy) -> Iterator[str]:
    takes_back = any(queue.allow_preempt for queue in policy.queues)
    for queue in (queue for queue in policy.queues if queue.timetable):
        capped = any(queue.quota(period)[1] != queue.max for period in queue.timetable)
        if queue.preemptible and (takes_back or capped):
            continue
        jobs = zip(trial.workload.jobs, trial.outcome.queue_of, strict=True)
        if any(name == queue.name and job.duration_s > 86400 for job, name in jobs):
            yield (
                f"queue {queue.name} has jobs of over a day, which keep their GPUs at low tide: "
                "a replay resizes no job, and nothing preempts these."
            )


def _of_nodes(trial: Trial, policy: Policy) -> Iterator[str]:
    nodes, placement = [server.node for server in trial.servers], policy.placement_policy
    gpus = sum({node.name: node.gpus for node in nodes}.values())
    if (promised := sum(queue.guaranteed for queue in policy.queues)) > gpus:
        yield f"the guarantees add up to {promised:,g} GPUs, and there are {gpus:,}."
    racks = {node.rack for node in nodes} - {None}
    if (placement.topology_aware or placement.cross_rack_slowdown) and not racks:
        yield "no node has a `rack`, so racks play no part."
    elif placement.topology_aware and not placement.cross_rack_slowdown:
        yield "jobs run as fast across racks as in one, until `cross_rack_slowdown` is set."
    if "mig" in policy.share_modes:
        for model in sorted({server.gpu_model or "unknown" for server in trial.servers}):
            if not ((gpu := Catalog().find(model)) and gpu.mig_slices == 7):
                yield f"GPU model {model} is not known to have seven MIG slices, as is assumed."


def compare(
    workload: Workload, policies: Sequence[Policy], currency: str, searched: Sequence[Policy] = ()
) -> Replay:
    """Replay each policy. The `searched` ones come last, and are never taken for today's."""
    columns = [column_of(try_policy(workload, policy)) for policy in (*policies, *searched)]
    history = column_of(history_of(workload)) if workload.has_history else None
    warnings = [*workload.warnings, *_policy_warnings(column.trial for column in columns)]
    if not history and any(record.start_s is not None for record in workload.recorded):
        warnings.append("Only some jobs have a real start, so the history is not shown.")
    nearest = (
        _find_nearest(history, columns[: len(policies)]) if history and history.waits.jobs else None
    )
    if nearest and not nearest.close:
        warnings.append(
            "No policy comes close to the recorded waits, so something held jobs back or let them "
            "in that the replay does not know. Draft today's with `gpuledger policy import`."
        )
    return Replay(history, columns, nearest, currency, warnings=warnings)
