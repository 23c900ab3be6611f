"""What a trial found: each rung's accuracy, speed and cost, and which to start with."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean

import numpy as np

from gpuledger.parsing.durations import MONTH_S
from gpuledger.plan.ladder.pricing import CHANGED_SHARE, cache_hit_share
from gpuledger.plan.trial.endpoint import Reply
from gpuledger.plan.trial.material import Question
from gpuledger.plan.trial.prices import Prices
from gpuledger.plan.trial.scoring import interval, is_right
from gpuledger.plan.trial.spending import cost_of

ALONE, CAG, RAG = "question_alone", "cached_context", "rag"
NAMES = {ALONE: "the question alone", CAG: "cached context", RAG: "RAG"}


@dataclass(frozen=True)
class Setup:
    """What a trial is asked to do."""

    documents: dict[str, str]
    questions: list[Question]
    model: str
    embedder: str | None
    prices: Prices
    target: float
    passages: int  # for each question
    answer_tokens: int  # at most
    context_window: int | None
    queries_per_month: float | None
    changes_every_s: float

    @property
    def is_priced(self) -> bool:
        return bool(self.prices.chat and (self.prices.embedding or not self.embedder))


@dataclass(frozen=True)
class Answer:
    question: Question
    reply: Reply
    # Whether the passages held the answer; None without retrieval, or if no document holds it.
    retrieved: bool | None = None
    search_s: float = 0
    embedding: Reply | None = None  # of the question

    @property
    def is_right(self) -> bool:
        return not self.reply.refused and is_right(self.reply.text, self.question.expected)


@dataclass
class Tried:
    """One rung. A figure is None until there is an answer, or if the server does not report it."""

    name: str
    setup: Setup
    answers: list[Answer] = field(default_factory=list)
    obstacle: str | None = None
    failures: list[tuple[Question, str]] = field(default_factory=list)  # not scored
    index: list[Reply] = field(default_factory=list)  # the passages' embeddings

    @property
    def is_finished(self) -> bool:
        return len(self.answers) == len(self.setup.questions)

    @property
    def right(self) -> int:
        return sum(answer.is_right for answer in self.answers)

    @property
    def accuracy(self) -> float | None:
        return self.right / len(self.answers) if self.answers else None

    @property
    def interval(self) -> tuple[float, float] | None:
        return interval(self.right, len(self.answers)) if self.answers else None

    @property
    def reaches_target(self) -> bool | None:
        """None unless every question was answered."""
        return (self.accuracy or 0) >= self.setup.target if self.is_finished else None

    @property
    def is_too_close(self) -> bool:
        """It is finished, and the target lies within its interval."""
        ends = self.interval
        return bool(self.is_finished and ends and ends[0] < self.setup.target <= ends[1])

    @property
    def cut_off(self) -> int:
        """The wrong answers that ran into the limit of tokens, and might have come right."""
        return sum(bool(one.reply.cut_at_tokens) and not one.is_right for one in self.answers)

    @property
    def lacked_room(self) -> bool:
        """It fell short, by no more than the answers that were cut off."""
        at_best = (self.right + self.cut_off) / len(self.setup.questions)
        return self.reaches_target is False and at_best >= self.setup.target

    @property
    def retrieval_hit_rate(self) -> float | None:
        return _mean(one.retrieved for one in self.answers if one.retrieved is not None)

    def latency_s(self, percentile: float) -> float | None:
        """To the whole answer, with the search and without waits between tries."""
        times = [one.reply.latency_s + one.search_s for one in self.answers if one.reply.latency_s]
        return float(np.percentile(times, percentile)) if times else None

    def mean_tokens(self, kind: str) -> float | None:
        """Of the `prompt`, `cached` or `answer` tokens of a query."""
        counts = [getattr(reply, f"{kind}_tokens") for reply in self._served]
        if kind == "cached" and any(counts):  # vLLM leaves the count out where it is 0
            counts = [count or 0 for count in counts]
        return _mean(counts)

    @property
    def cost_per_query(self) -> float | None:
        """At the user's volume, where the cache may go cold; or else with it always warm."""
        setup, served = self.setup, self._served
        later = served[1:] if self.name == CAG else served  # the first filled the cache
        warm = _mean(cost_of(reply, setup.prices.chat) for reply in later or served)
        cold = _mean(cost_of(reply, setup.prices.chat, cached=False) for reply in served)
        embeddings = [one.embedding for one in self.answers if one.embedding]
        search = _mean(cost_of(one, setup.prices.embedding) for one in embeddings)
        if warm is None or cold is None or (embeddings and search is None):
            return None
        queries = setup.queries_per_month
        hits = cache_hit_share(queries / MONTH_S, setup.changes_every_s) if queries else 1
        return hits * warm + (1 - hits) * cold + (search or 0)

    @property
    def cost_per_month(self) -> float | None:
        setup, each = self.setup, self.cost_per_query
        batch = (
            _mean(cost_of(one, setup.prices.embedding) for one in self.index) if self.index else 0
        )
        if each is None or batch is None or setup.queries_per_month is None:
            return None
        updates = MONTH_S / setup.changes_every_s * CHANGED_SHARE * batch * len(self.index)
        return each * setup.queries_per_month + updates

    @property
    def _served(self) -> list[Reply]:
        """Without those that a filter stopped before the model saw them."""
        return [one.reply for one in self.answers if one.reply.latency_s]


def _mean(values: Iterable[float | None]) -> float | None:
    """None if there is no value, or one is not known."""
    given = list(values)
    known = [value for value in given if value is not None]
    return fmean(known) if known and len(known) == len(given) else None


@dataclass(frozen=True)
class Trial:
    setup: Setup
    rungs: list[Tried]  # from the lowest up
    endpoint: str
    folder: Path  # of the saved answers
    requests: int  # that this run sent and had answered
    spent: float | None  # by this run; None without prices
    total_cost: float | None  # with the earlier runs
    is_cost_exact: bool  # or else at most that
    stopped_at_cost: float | None
    warnings: list[str]

    @property
    def is_complete(self) -> bool:
        return all(rung.is_finished or rung.obstacle for rung in self.rungs)

    @property
    def recommended(self) -> Tried | None:
        return next((rung for rung in self.rungs if rung.reaches_target), None)

    @property
    def deciding(self) -> list[Tried]:
        """The rungs that the advice rests on: the recommended one and those below it."""
        names, chosen = [rung.name for rung in self.rungs], self.recommended
        last = names.index(chosen.name) if chosen else len(names)
        return [rung for rung in self.rungs[: last + 1] if not rung.obstacle]

    @property
    def is_conclusive(self) -> bool:
        return all(
            one.is_finished and not (one.is_too_close or one.lacked_room) for one in self.deciding
        )
