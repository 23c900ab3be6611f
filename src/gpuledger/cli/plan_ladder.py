"""gpuledger plan ladder: pricing the rungs, or trying them on a server."""

import os
import sys
from collections.abc import Collection
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import click

from gpuledger.cli import buying, options
from gpuledger.cli.buying import Text, count, money, percent, time
from gpuledger.cli.commands import Option
from gpuledger.errors import InputError
from gpuledger.parsing import quantities
from gpuledger.parsing.durations import MONTH_S, duration_s, rate_per_s

if TYPE_CHECKING:
    from gpuledger.plan.trial.results import Trial
    from gpuledger.render.document import Document

_MAX_COST = 10.0  # dollars, unless --max-cost says otherwise


@dataclass(frozen=True, kw_only=True)
class Use:
    """What both the prices and the trial take."""

    queries: Annotated[Text, Option(metavar="RATE", help="Such as 100k/mo or 5/s.")] = None
    changes: Annotated[Text, time("How often the knowledge changes: daily, 6h, never.")] = None
    api_model: Annotated[
        Text,
        Option(
            metavar="[PROVIDER:]NAME",
            help="The model behind an API. Default: gpt-5-mini. A trial needs the server's name.",
        ),
    ] = None
    output_tokens: Annotated[
        Text, count("Of an answer. Default: 300; in a trial, up to 2,000.")
    ] = None
    context_window: Annotated[
        Text, count("In tokens. Default: the API model's, and 128k for your own.")
    ] = None


@dataclass(frozen=True, kw_only=True)
class Pricing:
    knowledge: Annotated[
        Text,
        Option(metavar="SIZE", help="What the model must know: 2M (tokens), '300 pages', 50MB."),
    ] = None
    need: Annotated[
        list[str] | None,
        Option(
            metavar="WHAT",
            help="citations, permissions, whole, behaviour, private or provenance. Repeat it.",
        ),
    ] = None
    input_tokens: Annotated[str, count("Of a question and its instructions.")] = "200"
    model: Annotated[
        str,
        Option(metavar="NAME", help="The model on your own GPUs: a preset, config.json or size."),
    ] = "llama-3-8b"
    gpu: Annotated[
        str, Option(metavar="MODEL[=MONEY]", help="Your own GPUs, with the price of an hour.")
    ] = "h100"
    rate: options.Rate = None
    years: Annotated[str, time("Over which up-front costs are spread.")] = "1y"
    setup: Annotated[
        list[str] | None,
        Option(metavar="RUNG=MONEY", help="The work of building a rung: rag=20k. May be repeated."),
    ] = None


@dataclass(frozen=True, kw_only=True)
class Trying:
    documents: Annotated[
        list[Path] | None,
        Option(metavar="PATH", help="Try the rungs on this file or folder. May be repeated."),
    ] = None
    questions: Annotated[
        Path | None, Option(metavar="FILE", help="A table with the columns question and answer.")
    ] = None
    endpoint: Annotated[
        Text, Option(metavar="URL", help="An OpenAI-compatible API: http://localhost:8000/v1.")
    ] = None
    api_key_env: Annotated[Text, Option(metavar="NAME", help="The variable with its key.")] = None
    api_key_file: Annotated[Path | None, Option(metavar="FILE", help="Or the file.")] = None
    target: Annotated[str, percent("Of the answers that must be right.")] = "85%"
    passages: Annotated[int, Option(metavar="N", min=1, help="To retrieve for a question.")] = 5
    embedding_model: Annotated[
        Text, Option(metavar="NAME", help="Search with the server's embeddings too.")
    ] = None
    token_price: Annotated[
        list[str] | None,
        Option(
            metavar="KIND=MONEY,...",
            help="Of a million input, output, cached or embedding tokens. Default: list prices.",
        ),
    ] = None
    max_cost: Annotated[Text, money("Of the whole trial. Default: $10. 0 sends nothing.")] = None
    timeout: Annotated[str, time("For one answer.")] = "5min"
    answers: Annotated[
        Path | None,
        Option(metavar="DIR", help="Saved to resume. Default: ~/.local/share/gpuledger-trials."),
    ] = None


def ladder(
    *,
    use: Use,
    pricing: Pricing,
    trying: Trying,
    format: options.AnyFormat = options.Format.table,
    output: options.Output = None,
    config: options.ConfigFile = None,
) -> None:
    """Choose among prompting, cached context, RAG, fine-tuning and training from scratch.

    With --knowledge it prices them. With --documents it asks your questions of a server, and
    measures which rung answers well enough.

    \b
    Examples:
      gpuledger plan ladder --knowledge '300 pages' --changes monthly --queries 100k/mo --rate 2.50
      gpuledger plan ladder --documents handbook/ --questions questions.csv \\
        --endpoint http://localhost:8000/v1 --api-model NAME --target 85%
    """
    from gpuledger.cli.output import show_document

    if not (trying.documents or trying.questions or trying.endpoint):
        _refuse(vars(trying), "belongs to a trial", "Add --documents, or drop it.")
        return show_document(_priced(use, pricing, config), format, output)
    _refuse(vars(pricing), "does not apply to a trial", "Drop it. --token-price sets its prices.")
    from gpuledger.plan.trial.document import document

    trial = _tried(use, trying, output)
    show_document(document(trial), format, output)
    return None if trial.is_complete else sys.exit(1)


def _refuse(names: Collection[str], fault: str, cure: str) -> None:
    context = click.get_current_context()
    for name in names:
        if context.get_parameter_source(name) is click.core.ParameterSource.COMMANDLINE:
            raise InputError(f"--{name.replace('_', '-')} {fault}", cure)


def _lacking(cure: str, **needed: object) -> InputError:
    name = next(name for name, value in needed.items() if not value)
    return InputError(f"--{name.replace('_', '-')} is missing", cure)


def _priced(use: Use, given: Pricing, config: Path | None) -> "Document":
    from gpuledger.config.settings import settle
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
    from gpuledger.plan.serve.traffic import token_count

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
    months = 12 * buying.years_of(given.years, "--years", "y", least_days=30)
    result = price_rungs(problem, models, months, read_setups(given.setup or []))
    return document(result, warnings)


def _tried(use: Use, given: Trying, output: Path | None) -> "Trial":
    import platformdirs

    from gpuledger.cli.output import tell
    from gpuledger.plan.ladder.problem import read_changes
    from gpuledger.plan.serve.traffic import token_count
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
