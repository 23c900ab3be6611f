"""What each rung costs in dollars, which is recommended, and where the cheapest changes."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from gpuledger.parsing.durations import DAY_S, HOUR_S, MONTH_S
from gpuledger.plan.ladder.models import Models, embedding_cost
from gpuledger.plan.ladder.problem import Problem
from gpuledger.plan.ladder.rungs import (
    RELEASE_DAYS,
    Rung,
    build_rungs,
    exceeded_window,
    find_obstacles,
)
from gpuledger.plan.train.search import Prediction
from gpuledger.plan.train.tuning import fine_tuning

# The work of a rung where the user gives no figure: two hours to order a prompt, and a week to
# build a search. It weighs in the advice, and is in no cost.
USUAL_SETUPS = {"cached_context": 200.0, "rag": 5000.0}

CACHE_LIFE_S = 300  # since its last use
CHANGED_SHARE = 0.1  # of the knowledge, embedded again at each change

_DECADES = (1, 9)  # of queries a month; wider if the volume asked about is near an end
_POINTS_A_DECADE = 40


@dataclass(frozen=True)
class PricedRung:
    """A rung's costs. Money is None where GPUs have no price, or queries cannot be served."""

    rung: Rung
    problem: Problem
    models: Models
    months: float  # over which the up-front cost is spread
    setup: float = 0

    @cached_property
    def obstacles(self) -> list[str]:
        return find_obstacles(self.rung, self.problem, self.models)

    @cached_property
    def tuning(self) -> Prediction | None:
        """How `plan train` would fine-tune. None on other rungs, or if it finds no way."""
        if self.rung.name != "fine_tuning":
            return None
        own = self.models.own
        return fine_tuning(own.shape, own.offer.gpu, self.rung.first_training_tokens)

    @property
    def training_gpu_hours(self) -> float:
        return self.models.own.training_gpu_hours(self.rung.first_training_tokens, self.tuning)

    @cached_property
    def up_front(self) -> float | None:
        training = self._gpu_cost(self.training_gpu_hours)
        indexing = self._embedding(self.problem.knowledge_tokens)
        return None if training is None else training + indexing + self.setup

    @cached_property
    def updates_per_month(self) -> float | None:
        changes = self.problem.changes_per_month
        if not self.rung.retraining_tokens:
            return changes * self._embedding(CHANGED_SHARE * self.problem.knowledge_tokens)
        releases = min(changes, MONTH_S / (RELEASE_DAYS[self.rung.name] * DAY_S))
        hours = self.models.own.training_gpu_hours(self.rung.retraining_tokens, self.tuning)
        return self._gpu_cost(releases * hours)

    def serving_gpus(self, queries_per_month: float) -> int | None:
        if not self.rung.own_gpus:
            return 0
        lengths = self.rung.lengths(self.problem)
        return self.models.own.serving_gpus(lengths, queries_per_month / MONTH_S)

    def serving_per_month(self, queries: float) -> float | None:
        if exceeded_window(self.rung, self.problem, self.models):
            return None
        if not self.rung.own_gpus:
            hit, miss = self._call_costs
            hits = cache_hit_share(queries / MONTH_S, self.problem.changes_every_s)
            return queries * (hits * hit + (1 - hits) * miss)
        gpus = self.serving_gpus(queries)
        return gpus and self._gpu_cost(gpus * MONTH_S / HOUR_S)

    def per_month(self, queries: float) -> float | None:
        serving = self.serving_per_month(queries)
        if serving is None or self.up_front is None or self.updates_per_month is None:
            return None
        return self.up_front / self.months + self.updates_per_month + serving

    @cached_property
    def _call_costs(self) -> tuple[float, float]:
        """With the knowledge in the cache, and without."""
        lengths, hosted = self.rung.lengths(self.problem), self.models.hosted
        cached = self.rung.context_tokens * self.rung.cached
        search = self._embedding(self.problem.question_tokens)
        return (
            hosted.cost(lengths.input, lengths.output, read=cached) + search,
            hosted.cost(lengths.input, lengths.output, written=cached) + search,
        )

    def _embedding(self, tokens: float) -> float:
        return embedding_cost(tokens) if self.rung.retrieves else 0

    def _gpu_cost(self, gpu_hours: float) -> float | None:
        return self.models.own.offer.cost(gpu_hours) if gpu_hours else 0


def cache_hit_share(queries_per_s: float, changes_every_s: float) -> float:
    """The share of queries that find the knowledge cached.

    Queries and changes come at random. One hits if the last event was a recent enough query.
    """
    events_per_s = queries_per_s + 1 / changes_every_s
    return queries_per_s / events_per_s * -math.expm1(-events_per_s * CACHE_LIFE_S)


@dataclass(frozen=True)
class Crossing:
    """A volume at which another rung becomes the cheapest."""

    queries_per_month: float
    below: PricedRung  # the cheapest on each side
    above: PricedRung


@dataclass(frozen=True)
class Ladder:
    """All five rungs, from the simplest up."""

    problem: Problem
    models: Models
    months: float
    rungs: list[PricedRung]
    assumed_setups: Mapping[str, float]  # of the rungs for which none was given

    @cached_property
    def working(self) -> list[PricedRung]:
        return [each for each in self.rungs if not each.obstacles]

    @property
    def recommended(self) -> PricedRung | None:
        """The lowest that works, or a higher one without training that repays its set-up."""
        costs = []
        for each in self.working:
            cost = each.per_month(self.problem.queries_per_month)
            if cost is not None and not each.rung.first_training_tokens:
                assumed = self.assumed_setups.get(each.rung.name, 0)
                costs.append((cost + assumed / self.months, each))
        if costs:
            return min(costs, key=lambda pair: pair[0])[1]
        return self.working[0] if self.working else None

    def cheapest(self, queries_per_month: float) -> PricedRung | None:
        """The cheapest rung that works and has a price, or None. In a tie it is the lower."""
        costs = ((each.per_month(queries_per_month), n) for n, each in enumerate(self.working))
        least = min(((cost, n) for cost, n in costs if cost is not None), default=None)
        return least and self.working[least[1]]

    @cached_property
    def volumes(self) -> list[float]:
        asked = math.log10(self.problem.queries_per_month)
        low, high = min(_DECADES[0], math.floor(asked) - 1), max(_DECADES[1], math.ceil(asked) + 1)
        return [*map(float, np.logspace(low, high, (high - low) * _POINTS_A_DECADE + 1))]

    @cached_property
    def crossings(self) -> list[Crossing]:
        found = []
        for (low, below), (high, above) in pairwise((v, self.cheapest(v)) for v in self.volumes):
            if below and above and below is not above:
                while high / low > 1 + 1e-6:
                    middle = math.sqrt(low * high)
                    low, high = (middle, high) if self.cheapest(middle) is below else (low, middle)
                found.append(Crossing(high, below, above))
        return found


def price_rungs(
    problem: Problem, models: Models, months: float, setups: Mapping[str, float]
) -> Ladder:
    """Up-front costs are spread over `months`. `setups` adds to them, by rung."""
    priced = [
        PricedRung(rung, problem, models, months, setups.get(rung.name, 0))
        for rung in build_rungs(problem, models)
    ]
    assumed = {name: cost for name, cost in USUAL_SETUPS.items() if name not in setups}
    return Ladder(problem, models, months, priced, assumed)
