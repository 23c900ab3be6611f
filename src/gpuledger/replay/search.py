"""Running a replay, and its search: quotas and nodes tuned on earlier jobs, judged on later."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from statistics import fmean

import numpy as np

from gpuledger import progress
from gpuledger.config import Config
from gpuledger.errors import InputError
from gpuledger.ingest.files import Inputs, open_inputs
from gpuledger.ledger.question import Question
from gpuledger.replay.compare import PLAIN_POLICIES, compare
from gpuledger.replay.contracts import blocks_at, guarantee_blocks
from gpuledger.replay.figures import Replay, Search, grouped, summarise, waits_s
from gpuledger.replay.policy import ExtraNodes, Policy, Queue, load_policy
from gpuledger.replay.reading import read_workload
from gpuledger.replay.trial import HISTORY, Trial, history_of, try_policy, with_derived_timetables
from gpuledger.replay.workload import Workload

_MOST_QUOTA_TRIALS = 24
_LEAST_GAIN = 0.02


def replay(
    inputs: Inputs,
    config: Config,
    question: Question,
    policies: Sequence[Policy],
    *,
    search: bool,
    p95_target_s: float | None,
) -> Replay:
    """Replay the records under the policies, with contracts' blocks; or under the plain ones."""
    with open_inputs(inputs, config) as book:
        workload = read_workload(book, question, policies)
        may_preempt = book.has_pods  # as `policy` sets it: under Kueue, and not under Slurm
    last_ms, teams = round(workload.jobs[-1].submit_s * 1000), {job.team for job in workload.jobs}
    blocks = blocks_at(config, last_ms, workload.cluster)
    blocks = {team: gpus for team, gpus in blocks.items() if team in teams}
    policies, notes = guarantee_blocks(policies, blocks, may_preempt=may_preempt)
    policies = policies or PLAIN_POLICIES
    with progress.task("Comparing policies"):
        if search:
            result = _tune(workload, policies, p95_target_s, config.currency, blocks)
        else:
            result = compare(workload, policies, config.currency)
    result.warnings += notes
    return result


def load_policies(paths: Sequence[Path]) -> list[Policy]:
    """Read policy files, whose names must differ."""
    policies, owners = [], {HISTORY: "the recorded history"}
    for path in paths:
        policies.append(policy := load_policy(path))
        if (name := str(policy.name)) in owners:
            cause = f"the name {name!r} is that of {owners[name]} too"
            raise InputError(cause, "Give each policy its own `name`.", file=path)
        owners[name] = str(path)
    return policies


def _tune(
    workload: Workload,
    policies: Sequence[Policy],
    target_s: float | None,
    currency: str,
    blocks: Mapping[str, float],
) -> Replay:
    """Tunes the first policy. The default target is the p95 wait that the earlier jobs had."""
    pairs = zip(workload.jobs, workload.recorded, strict=True)
    own = [job.submit_s for job, record in pairs if not record.carried]
    split_s = own[len(own) // 2]
    earlier, later = workload.between(-math.inf, split_s), workload.between(split_s, math.inf)
    if not (earlier.own_job_count and later.own_job_count):
        cause = "--search needs earlier jobs to tune on, and later ones to report on"
        raise InputError(cause, "Give a longer history.")
    policies = [with_derived_timetables(policy, earlier) for policy in policies]
    tuner = _Tuner(earlier, blocks)
    first = tuner.run(policies[0])
    if target_s is None and earlier.has_history:
        target_s = summarise(waits_s(history_of(earlier))).p95_wait_s
    if target_s is None:
        target_s = summarise(waits_s(first)).p95_wait_s or 0

    best, trial = tuner.tune(policies[0], first)
    tuned = None if best is policies[0] else _renamed(best, f"{best.name} tuned")
    fewest = tuner.fewest(best, trial, target_s)
    fewest = fewest and _renamed(fewest, f"{best.name} fewest")
    result = compare(later, policies, currency, list(filter(None, (tuned, fewest))))
    added = iter(result.policies[len(policies) :])
    columns = [next(added) if found else None for found in (tuned, fewest)]
    result.search = Search(str(best.name), split_s, target_s, tuner.simulations, *columns)
    return result


class _Tuner:
    def __init__(self, workload: Workload, blocks: Mapping[str, float]) -> None:
        self._workload, self._blocks, self.simulations = workload, blocks, 0

    def run(self, policy: Policy) -> Trial:
        self.simulations += 1
        with progress.task(f"Searching: trial {self.simulations}"):
            return try_policy(self._workload, policy)

    def tune(self, policy: Policy, trial: Trial) -> tuple[Policy, Trial]:
        """Take the first move that helps, again and again. No move may strand a job."""
        moves = _moves(policy, trial, self._blocks)
        while self.simulations <= _MOST_QUOTA_TRIALS and (move := next(moves, None)):
            tried = self.run(move)
            strands = tried.outcome.unfinished.keys() - trial.outcome.unfinished.keys()
            if not strands and _helps(_scores(trial), _scores(tried)):
                policy, trial, moves = move, tried, _moves(move, tried, self._blocks)
        return policy, trial

    def fewest(self, policy: Policy, trial: Trial, target_s: float) -> Policy | None:
        """By bisection, up to three times the nodes."""
        nodes = len({server.node.name for server in trial.servers if server.node.gpus})

        def resized(count: int) -> Policy:
            extra = [*policy.extra_nodes, ExtraNodes(count=count)] if count else policy.extra_nodes
            return policy.model_copy(update={"extra_nodes": extra})

        def enough(tried: Trial) -> bool:
            strands = tried.outcome.unfinished.keys() - trial.outcome.unfinished.keys()
            p95_s = summarise(waits_s(tried)).p95_wait_s
            return not strands and p95_s is not None and p95_s <= target_s

        too_few, plenty = (-nodes, 0) if enough(trial) else (0, min(2 * nodes, 20_000))
        if plenty and not enough(self.run(resized(plenty))):
            return None
        while plenty - too_few > 1:
            count = (too_few + plenty) // 2
            if enough(self.run(resized(count))):
                plenty = count
            else:
                too_few = count
        return resized(plenty)


def _scores(trial: Trial) -> list[float]:
    """For each half of the jobs, the mean of teams' p95 waits: a small team counts like a large."""
    all_s, keys = waits_s(trial), [job.team or job.queue for job in trial.workload.jobs]
    in_first = np.arange(len(keys)) < len(keys) // 2
    halves = (grouped(np.where(half, all_s, np.nan), keys) for half in (in_first, ~in_first))
    return [fmean([w.p95_wait_s or 0 for w in teams.values() if w.jobs] or [0]) for teams in halves]


def _helps(before: Sequence[float], after: Sequence[float]) -> bool:
    """A move that harms one half fits a burst, and is unlikely to help later."""
    harms = any(new > (1 + _LEAST_GAIN) * old for old, new in zip(before, after, strict=True))
    return not harms and sum(after) < (1 - _LEAST_GAIN) * sum(before)


def _moves(policy: Policy, trial: Trial, blocks: Mapping[str, float]) -> Iterator[Policy]:
    """None takes from a tenant's block."""

    def spare(queue: Queue) -> float:
        return queue.guaranteed - sum(blocks.get(team, 0) for team in queue.teams or [queue.name])

    if not policy.pooling:
        yield from _node_moves(policy, trial)
    elif all(queue.teams == [queue.name] and queue.name in blocks for queue in policy.queues):
        yield from _team_queues(policy, trial)
    queues = {queue.name: queue for queue in policy.queues if not queue.timetable}
    ranked = [queues[name] for name in _by_wait(trial, trial.outcome.queue_of) if name in queues]
    for needy in reversed(ranked[-3:]):
        if needy.max is not None:
            yield _with_queues(policy, needy.model_copy(update={"max": math.ceil(needy.max * 1.5)}))
        for donor in [q for q in ranked[: ranked.index(needy)] if spare(q) > 0][:2]:
            gpus = min(math.ceil(donor.guaranteed / 4), spare(donor))
            more = needy.guaranteed + gpus
            most = None if needy.max is None else max(needy.max, more)
            yield _with_queues(
                policy,
                needy.model_copy(update={"guaranteed": more, "max": most}),
                donor.model_copy(update={"guaranteed": donor.guaranteed - gpus}),
            )


def _node_moves(policy: Policy, trial: Trial) -> Iterator[Policy]:
    """Without pooling, a team's quota is its nodes."""
    owned = Counter({s.node.name: s.node.team for s in trial.servers if s.node.gpus}.values())
    ranked = [t for t in _by_wait(trial, [job.team for job in trial.workload.jobs]) if owned[t]]
    for donor in (team for team in ranked[:-1] if owned[team] > 1):
        count = max(owned[donor] // 5, 1)
        net, others = Counter({donor: -count, ranked[-1]: count}), []
        for extra in policy.extra_nodes:
            if extra.team and not extra.gpu_model:
                net[extra.team] += extra.count
            else:
                others.append(extra)
        moved = [ExtraNodes(count=net[team], team=team) for team in sorted(net) if net[team]]
        yield policy.model_copy(update={"extra_nodes": [*others, *moved]})


def _team_queues(policy: Policy, trial: Trial) -> Iterator[Policy]:
    """A first guess: each team without a queue is guaranteed its share of their demand."""
    demand: dict[str, float] = {}
    placed = {queue.name for queue in policy.queues}
    for job in trial.workload.jobs:
        if job.team and job.team not in placed and job.gpus * job.duration_s:
            demand[job.team] = demand.get(job.team, 0) + job.gpus * job.duration_s
    if len(demand) > 1:
        gpus = sum({server.node.name: server.node.gpus for server in trial.servers}.values())
        gpus = max(gpus - math.ceil(sum(queue.guaranteed for queue in policy.queues)), 0)
        shares = {team: gpus * part // sum(demand.values()) for team, part in demand.items()}
        queues = [Queue(name=t, teams=[t], guaranteed=shares[t]) for t in sorted(shares)]
        yield _with_queues(policy, *queues)


def _by_wait(trial: Trial, keys: Sequence[str | None]) -> list[str]:
    waits = grouped(waits_s(trial), keys)
    return sorted(waits, key=lambda key: (waits[key].p95_wait_s or 0, waits[key].mean_wait_s or 0))


def _with_queues(policy: Policy, *changed: Queue) -> Policy:
    queues = {queue.name: queue for queue in (*policy.queues, *changed)}
    return policy.model_copy(update={"queues": list(queues.values())})


def _renamed(policy: Policy, name: str) -> Policy:
    return policy.model_copy(update={"name": name})
