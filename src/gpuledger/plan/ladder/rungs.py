"""The five rungs: what each puts in the prompt, what it trains, and what rules it out."""

from dataclasses import dataclass

from gpuledger.parsing.durations import DAY_S
from gpuledger.plan.ladder.models import HostedModel, Models, OpenModel
from gpuledger.plan.ladder.problem import Problem
from gpuledger.plan.serve.speed import Lengths
from gpuledger.plan.size import best_of_size

RETRIEVED_TOKENS = 4000
_SHORTEST_CACHED_TOKENS = 1024
_EXAMPLE_TOKENS = 30e6  # 10,000 examples of 1,000 tokens, three times over
_REWORDINGS = 10  # weights keep a fact only if they meet it in many forms
_USEFUL_EPOCHS = 4
RELEASE_DAYS = {"fine_tuning": 7, "from_scratch": 90}  # to train, evaluate and deploy


@dataclass(frozen=True)
class Rung:
    """One way to give the knowledge: what it puts in the prompt, and what it trains."""

    name: str
    own_gpus: bool  # or else behind an API
    context_tokens: int  # of the knowledge, in each prompt
    cached: bool = False
    retrieves: bool = False
    first_training_tokens: float = 0
    retraining_tokens: float = 0  # at each change

    def lengths(self, problem: Problem) -> Lengths:
        prompt = self.context_tokens + problem.question_tokens
        return Lengths(prompt, problem.answer_tokens, self.cached * self.context_tokens / prompt)


def build_rungs(problem: Problem, models: Models) -> list[Rung]:
    """All five, from the simplest up."""
    private, knowledge = "private" in problem.needs, problem.knowledge_tokens
    return [
        Rung("prompting", private, knowledge),
        Rung("cached_context", private, knowledge, cached=True),
        Rung("rag", private, min(knowledge, RETRIEVED_TOKENS), retrieves=True),
        _trained("fine_tuning", problem, 0),
        _trained("from_scratch", problem, pretraining_tokens(models.own)),
    ]


def pretraining_tokens(model: OpenModel) -> float:
    return best_of_size(model.shape.total_parameters).tokens


def exceeded_window(rung: Rung, problem: Problem, models: Models) -> int | None:
    """The context window in tokens if a query is too long for it, or else None."""
    window = (models.own if rung.own_gpus else models.hosted).context_window
    lengths = rung.lengths(problem)
    return window if window and lengths.input + lengths.output > window else None


def find_obstacles(rung: Rung, problem: Problem, models: Models) -> list[str]:
    """Why it cannot work; empty if it can."""
    needs, lengths, found = problem.needs, rung.lengths(problem), []
    if window := exceeded_window(rung, problem, models):
        tokens = lengths.input + lengths.output
        found.append(f"a query of {tokens:,} tokens is beyond the context window of {window:,}")
    elif rung.own_gpus and models.own.serving_gpus(lengths, 1) is None:
        found.append(f"no {models.own.offer.gpu.name} fleet serves such queries fast enough")
    if "provenance" in needs and rung.name != "from_scratch":
        found.append("it builds on a model that others trained")
    elif "behaviour" in needs and not rung.first_training_tokens:
        found.append("it changes no weights, and prompts have failed to give the behaviour")
    if rung.name == "cached_context":
        found += _cache_obstacles(rung, problem, models.hosted)
    elif rung.name == "rag":
        if not problem.knowledge_tokens:
            found.append("there is nothing to retrieve")
        if "whole" in needs and rung.context_tokens < problem.knowledge_tokens:
            found.append("it shows the model only a few passages of the whole")
    elif rung.first_training_tokens and not rung.context_tokens:
        found += _weights_cannot_hold(rung.name, problem)
    if rung.name == "from_scratch" and "provenance" not in needs:
        wanted = pretraining_tokens(models.own)
        if _USEFUL_EPOCHS * problem.knowledge_tokens < wanted:
            found.append(
                f"it needs {wanted / 1e9:,.0f}B tokens, far more than the knowledge, and open "
                "models have already read the public ones"
            )
    return found


def _trained(name: str, problem: Problem, pretraining: float) -> Rung:
    """Where training is a must and weights cannot hold the knowledge, the prompt carries it."""
    knowledge, first = problem.knowledge_tokens, pretraining + _EXAMPLE_TOKENS
    if problem.needs & {"behaviour", "provenance"} and _weights_cannot_hold(name, problem):
        if "whole" in problem.needs:
            return Rung(name, True, knowledge, "permissions" not in problem.needs, False, first)
        return Rung(name, True, min(knowledge, RETRIEVED_TOKENS), False, True, first)
    # A corpus large enough to pretrain on says each thing in many ways already.
    learning = min(_REWORDINGS * knowledge, max(knowledge, pretraining or 1e11))
    first = max(pretraining, learning) + _EXAMPLE_TOKENS
    again = learning + _EXAMPLE_TOKENS if knowledge else 0
    return Rung(name, True, 0, first_training_tokens=first, retraining_tokens=again)


def _cache_obstacles(rung: Rung, problem: Problem, hosted: HostedModel) -> list[str]:
    found = []
    if "permissions" in problem.needs:
        found.append("all users would share one cached context")
    if not rung.own_gpus and not hosted.caches:
        found.append(f"{hosted.name} has no lower price for cached input")
    elif not rung.own_gpus and rung.context_tokens < _SHORTEST_CACHED_TOKENS:
        found.append(f"APIs seldom cache fewer than {_SHORTEST_CACHED_TOKENS:,} tokens")
    return found


def _weights_cannot_hold(name: str, problem: Problem) -> list[str]:
    reasons = {
        "citations": "weights cannot cite a source",
        "permissions": "weights cannot hide a fact from some users",
        "whole": "weights do not recall a text in full",
    }
    found = [reason for need, reason in reasons.items() if need in problem.needs]
    if problem.changes_every_s < (days := RELEASE_DAYS[name]) * DAY_S:
        found.append(f"the knowledge changes faster than a new model ships, in about {days} days")
    return found if problem.knowledge_tokens else []
