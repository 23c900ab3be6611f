"""`gpuledger plan ladder`, from its options to the rungs' prices, or to a trial on a server."""

import os
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from gpuledger.config.settings import PathLike, settle
from gpuledger.errors import InputError
from gpuledger.parsing import quantities
from gpuledger.parsing.durations import MONTH_S, duration_s, rate_per_s
from gpuledger.plan.ladder.document import document
from gpuledger.plan.ladder.models import find_models, offer_in_dollars
from gpuledger.plan.ladder.pricing import price_rungs
from gpuledger.plan.ladder.problem import (
    Problem,
    read_changes,
    read_knowledge,
    read_needs,
    read_setups,
)
from gpuledger.plan.options import changed, flag, years_of
from gpuledger.plan.serve.traffic import token_count
from gpuledger.render.document import Document

if TYPE_CHECKING:
    from gpuledger.plan.trial.results import Trial

_MAX_COST = 10.0  # dollars, unless --max-cost says otherwise


@dataclass(frozen=True, kw_only=True)
class Use:
    """The options that both the prices and the trial take, as they are typed."""

    queries: str | None = None
    changes: str | None = None
    api_model: str | None = None
    output_tokens: str | None = None
    context_window: str | None = None


@dataclass(frozen=True, kw_only=True)
class Pricing:
    """Those of the prices alone."""

    knowledge: str | None = None
    need: list[str] | None = None
    input_tokens: str = "200"
    model: str = "llama-3-8b"
    gpu: str = "h100"
    rate: str | None = None
    years: str = "1y"
    setup: list[str] | None = None


@dataclass(frozen=True, kw_only=True)
class Trying:
    """Those of the trial alone."""

    documents: list[Path] | None = None
    questions: Path | None = None
    endpoint: str | None = None
    api_key_env: str | None = None
    api_key_file: Path | None = None
    target: str = "85%"
    passages: int = 5
    embedding_model: str | None = None
    token_price: list[str] | None = None
    max_cost: str | None = None
    timeout: str = "5min"
    answers: Path | None = None


def answer(
    use: Use,
    pricing: Pricing,
    trying: Trying,
    config: PathLike | None,
    tell: Callable[[str], None],
    output: Path | None = None,
) -> tuple[Document, bool]:
    """The prices or the trial, and whether it is complete.

    A trial says how it goes through `tell`. It never reads the file `output` as a document.
    """
    if not (trying.documents or trying.questions or trying.endpoint):
        for name in changed(trying):
            raise InputError(f"{flag(name)} belongs to a trial", "Add --documents, or drop it.")
        return _priced(use, pricing, config), True
    for name in changed(pricing):
        cure = "Drop it. --token-price sets its prices."
        raise InputError(f"{flag(name)} does not apply to a trial", cure)
    from gpuledger.plan.trial import document as of_trial  # only a trial needs HTTP and retrieval

    trial = _tried(use, trying, output, tell)
    return of_trial.document(trial), trial.is_complete


def _lacking(cure: str, **needed: object) -> InputError:
    name = next(name for name, value in needed.items() if not value)
    return InputError(f"{flag(name)} is missing", cure)


def _priced(use: Use, given: Pricing, config: PathLike | None) -> Document:

    if given.knowledge is None or use.changes is None or use.queries is None:
        cure = "Give --knowledge, --changes and --queries for prices, or --documents for a trial."
        raise _lacking(cure, knowledge=given.knowledge, changes=use.changes, queries=use.queries)
    problem = Problem(
        read_knowledge(given.knowledge, "--knowledge"),
        read_changes(use.changes, "--changes"),
        rate_per_s(use.queries, "--queries") * MONTH_S,
        token_count(given.input_tokens, "--input-tokens"),
        token_count(use.output_tokens or "300", "--output-tokens"),
        read_needs(given.need or [], "--need"),
    )
    hourly = None if given.rate is None else quantities.hourly_price(given.rate, "--rate", "USD")
    offer, warnings = offer_in_dollars(given.gpu, settle(config), hourly)
    window = token_count(use.context_window, "--context-window") if use.context_window else None
    models = find_models(problem, use.api_model or "gpt-5-mini", given.model, offer, window)
    months = 12 * years_of(given.years, "--years", "y", least_days=30)
    result = price_rungs(problem, models, months, read_setups(given.setup or []))
    return document(result, warnings)


def _tried(use: Use, given: Trying, output: Path | None, tell: Callable[[str], None]) -> "Trial":
    import platformdirs

    from gpuledger.plan.trial.asking import Asker
    from gpuledger.plan.trial.endpoint import Endpoint, base_url
    from gpuledger.plan.trial.material import read_documents, read_questions
    from gpuledger.plan.trial.prices import find_prices
    from gpuledger.plan.trial.results import Setup
    from gpuledger.plan.trial.spending import Purse, Saved

    if not (given.documents and given.questions and given.endpoint and use.api_model):
        raise _lacking(
            "A trial needs --documents, --questions, --endpoint and --api-model.",
            documents=given.documents,
            questions=given.questions,
            endpoint=given.endpoint,
            api_model=use.api_model,
        )
    url, key = base_url(given.endpoint), _key(given)
    timeout_s = duration_s(given.timeout, "--timeout", within=("0.1s", "1d"), short=True)
    if not (target := quantities.share(given.target, "--target")):
        raise InputError("any answers reach a --target of 0", "Give a share such as 85%.")
    prices = find_prices(url, use.api_model, given.embedding_model, given.token_price or [])
    window = token_count(use.context_window, "--context-window") if use.context_window else None
    questions = read_questions(given.questions)
    # Both hold the expected answers, and may lie among the documents.
    documents, warnings = read_documents(
        given.documents, [given.questions, *filter(None, [output])]
    )
    setup = Setup(
        documents=documents,
        questions=questions,
        model=use.api_model,
        embedder=given.embedding_model,
        prices=prices,
        target=target,
        passages=given.passages,
        answer_tokens=token_count(use.output_tokens or "2000", "--output-tokens"),
        context_window=window or prices.context_window,
        queries_per_month=rate_per_s(use.queries, "--queries") * MONTH_S if use.queries else None,
        changes_every_s=read_changes(use.changes or "never", "--changes"),
    )
    limit = _MAX_COST if prices.chat else None
    if given.max_cost is not None:
        limit = quantities.money(given.max_cost, "--max-cost")
        if limit and not setup.is_priced:
            name, kinds = (
                (setup.embedder, "embedding=0.02")
                if prices.chat
                else (setup.model, "input=0.25,output=2")
            )
            cure = f"Give dollars a million tokens, as in --token-price {kinds}."
            raise InputError(f"--max-cost cannot be kept, since {name} has no price", cure)
    saved = Saved(given.answers or platformdirs.user_data_path("gpuledger-trials", False))
    with closing(Endpoint(url, key, timeout_s)) as endpoint:
        return Asker(setup, endpoint, Purse(saved, limit), tell).run(warnings)


def _key(given: Trying) -> str | None:
    """No key is looked for unless it is named, since it may be meant for another server."""
    from gpuledger.config.secrets import Secret

    if given.api_key_env and given.api_key_file:
        raise InputError("--api-key-env and --api-key-file both name a key", "Give one of them.")
    if given.api_key_file:
        secret = Secret(file=given.api_key_file.absolute())
    elif given.api_key_env is None:
        return None
    elif given.api_key_env in os.environ:
        secret = Secret(env=given.api_key_env)
    else:  # not quoted, as it may be the key itself
        raise InputError("--api-key-env names no variable that is set", "Give its name, without $.")
    return secret.read_token().removeprefix("Bearer ")
