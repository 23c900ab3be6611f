"""The waits that recent jobs would have had on a cluster with more GPUs."""

import math
import random
from bisect import bisect_left
from dataclasses import replace
from functools import cache, cached_property

import numpy as np

from gpuledger.errors import InputError
from gpuledger.ledger.book import Book
from gpuledger.ledger.question import Question
from gpuledger.parsing.durations import DAY_S
from gpuledger.plan.buy import Scenario
from gpuledger.plan.expansion import InHand, Step, Waits, aimed_wait_s
from gpuledger.replay.compare import PLAIN_POLICIES, compare, is_close
from gpuledger.replay.figures import summarise, waits_s
from gpuledger.replay.policy import ExtraNodes, Policy
from gpuledger.replay.reading import read_workload
from gpuledger.replay.trial import Trial, history_of, servers_like, try_policy
from gpuledger.replay.workload import Workload

MOST_JOBS, MOST_DAYS = 20_000, 56
MOST_DEMAND_FACTOR = 4
_SHARES_OF_NODES = (0.05, 0.1, 0.25, 0.5, 1, 2, 4)  # each is tried only if jobs still wait
_NO_WAIT_S = 60


class Queueing:
    """The latest jobs, grown as at the middle of a scenario, under today's policy."""

    def __init__(
        self, book: Book, question: Question, policy: Policy | None, target_s: float | None
    ) -> None:
        """With no `policy`, the plain one that is nearest to the recorded waits is taken."""
        self._book, self._question = book, question
        self._given, self._target_s = policy, target_s

    @cached_property
    def _workload(self) -> Workload | str:
        """Or why there is none. It is read on first use, so the book must still be open then."""
        policies = [self._given] if self._given else []
        try:
            workload = read_workload(self._book.branch(), self._question, policies)
        except InputError as error:
            return f"{error.cause}. {error.cure}"
        jobs = workload.jobs
        start_s = max(jobs[-1].submit_s - MOST_DAYS * DAY_S, jobs[-MOST_JOBS:][0].submit_s)
        return workload.between(start_s, math.inf) if start_s > workload.begin_s else workload

    def waits(self, in_hand: InHand, scenario: Scenario, gpus: int) -> Waits | str:
        """On several sizes of one model's pool, `gpus` more among them; or why they are unknown."""
        if isinstance(recorded := self._workload, str):
            return recorded
        factor = round((1 + scenario.growth) ** scenario.milestones_years[1], 2)
        if factor > MOST_DEMAND_FACTOR:
            return f"demand grows {factor:,.0f}-fold, too far for a replay of the recorded jobs."
        gpu_model, node_gpus = in_hand.gpu_model, in_hand.node_gpus
        like = ExtraNodes(count=0, gpu_model=None if gpu_model == "unknown" else gpu_model)
        nodes = {server.node.name: server.node for server in servers_like(recorded, like)}
        families, workload = {node.model for node in nodes.values()}, _grown(recorded, factor)

        def of_pool(trial: Trial) -> tuple[float, float] | None:
            ours = [job.model is None or job.model in families for job in trial.workload.jobs]
            found = summarise(np.where(ours, waits_s(trial), np.nan))
            return (found.p95_wait_s or 0, found.mean_wait_s or 0) if found.jobs else None

        today = self._today
        if not (nodes and today.policy and (replayed := of_pool(today))):
            return "no job with a known wait ran on these GPUs."
        if not any(record.submit_known for record in recorded.recorded):
            return "the jobs have no submit times."
        policy, real = today.policy, of_pool(history_of(recorded)) if recorded.has_history else None

        @cache
        def step(count: int) -> Step:
            more = like.model_copy(update={"count": count, "gpus": node_gpus})
            larger = policy.model_copy(update={"extra_nodes": [*policy.extra_nodes, more]})
            trial = today if (count, factor) == (0, 1) else try_policy(workload, larger)
            p95_s, mean_s = of_pool(trial) or (0, 0)
            return Step(count * node_gpus, p95_s, mean_s, len(trial.outcome.unfinished))

        counts, aim_s = [0], aimed_wait_s(self._target_s, step(0).p95_wait_s)
        scale = max(factor, 1) * len(nodes)
        for count in sorted({math.ceil(share * scale) for share in _SHARES_OF_NODES}):
            if step(counts[-1]).p95_wait_s > min(aim_s, _NO_WAIT_S):
                counts.append(count)
        if plenty := next((count for count in counts if step(count).p95_wait_s <= aim_s), 0):
            too_few = counts[counts.index(plenty) - 1]
            between = range(too_few + 1, plenty + 1)
            at = bisect_left(between, True, key=lambda count: step(count).p95_wait_s <= aim_s)
            counts.append(between[at])
        return Waits(
            str(policy.name),
            recorded.own_job_count,
            factor,
            real[0] if real else None,
            real is None or is_close(replayed[0], real[0]),
            self._target_s,
            [step(count) for count in sorted({*counts, gpus // node_gpus})],
        )

    @cached_property
    def _today(self) -> Trial:
        assert isinstance(self._workload, Workload)
        if self._given:
            return try_policy(self._workload, self._given)
        found = compare(self._workload, PLAIN_POLICIES[:1], "")
        return (found.nearest.column if found.nearest else found.policies[0]).trial


def _grown(workload: Workload, factor: float) -> Workload:
    """With jobs repeated on other days at the same hour, or left out, to `factor` times the work.

    Jobs are chosen evenly along their sizes, so that a few large ones do not decide the total.
    """
    if factor == 1:
        return workload
    pairs, draw = list(zip(workload.jobs, workload.recorded, strict=True)), random.Random(0)
    kept = [(job, record) for job, record in pairs if record.carried]
    own = [(job, record) for job, record in pairs if not record.carried]
    first_s = own[0][0].submit_s
    days = int((own[-1][0].submit_s - first_s) // DAY_S) + 1
    own.sort(key=lambda pair: pair[0].gpus * pair[0].duration_s)
    for rank, (job, record) in enumerate(own):
        copies = round(factor * (rank + 1)) - round(factor * rank)
        for copy in range(copies):
            later_s = draw.randrange(days) * DAY_S if copy else 0
            submit_s = first_s + (job.submit_s - first_s + later_s) % (days * DAY_S)
            kept.append((job._replace(submit_s=submit_s), record))
    kept.sort(key=lambda pair: pair[0].submit_s)
    kept = kept or own[:1]
    return replace(workload, jobs=[job for job, _ in kept], recorded=[each for _, each in kept])
