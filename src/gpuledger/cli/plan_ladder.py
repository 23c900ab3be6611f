"""gpuledger plan ladder"""

from dataclasses import replace
from typing import Annotated

import typer
from typer import Option

from gpuledger.cli import options
from gpuledger.cli.plan_model import model_of
from gpuledger.errors import InputError
from gpuledger.parsing import durations, quantities

Knowledge = Annotated[
    str, Option(metavar="SIZE", help="What the model must know: 2M (tokens), '300 pages', 50MB.")
]
Changes = Annotated[
    str, Option(metavar="TIME", help="How often that changes: daily, monthly, 6h, never.")
]
Queries = Annotated[str, Option(metavar="RATE", help="Such as 100k/mo or 5/s.")]
Need = Annotated[
    list[str] | None,
    Option(
        metavar="WHAT",
        help="citations, permissions, whole, behaviour, private or provenance. May be repeated.",
    ),
]
InputTokens = Annotated[str, Option(metavar="COUNT", help="Of a question and its instructions.")]
OutputTokens = Annotated[str, Option(metavar="COUNT", help="Of an answer.")]
ApiModel = Annotated[str, Option(metavar="[PROVIDER:]NAME", help="The model behind an API.")]
Model = Annotated[
    str, Option(metavar="NAME", help="The model on your own GPUs: a preset, config.json or size.")
]
ContextWindow = Annotated[
    str | None,
    Option(metavar="COUNT", help="In tokens. Default: the API model's, and 128k for your own."),
]
Gpu = Annotated[
    str, Option(metavar="MODEL[=MONEY]", help="Your own GPUs, with the price of an hour.")
]
Years = Annotated[str, Option(metavar="TIME", help="Over which up-front costs are spread.")]
Setup = Annotated[
    list[str] | None,
    Option(metavar="RUNG=MONEY", help="The work of building a rung: rag=20k. May be repeated."),
]

_OPEN_WINDOW = 128_000


def register(group: typer.Typer) -> None:
    group.command("ladder")(run)


def run(
    knowledge: Knowledge,
    changes: Changes,
    queries: Queries,
    need: Need = None,
    input_tokens: InputTokens = "200",
    output_tokens: OutputTokens = "300",
    api_model: ApiModel = "gpt-5-mini",
    model: Model = "llama-3-8b",
    context_window: ContextWindow = None,
    gpu: Gpu = "h100",
    rate: options.Rate = None,
    years: Years = "1y",
    setup: Setup = None,
    format: options.AnyFormat = options.Format.table,
    output: options.Output = None,
    config: options.ConfigFile = None,
) -> None:
    """Choose among prompting, cached context, RAG, fine-tuning and training from scratch.

    \b
    Example:
      gpuledger plan ladder --knowledge '300 pages' --changes monthly --queries 100k/mo --rate 2.50
    """
    from gpuledger.cli.buying import years_of
    from gpuledger.cli.output import show_document
    from gpuledger.config.settings import settle, zone_of
    from gpuledger.plan import ladder as asked
    from gpuledger.plan.ladder import Models, OpenModel, climb, hosted_model
    from gpuledger.plan.ladder_document import answer
    from gpuledger.plan.serve.fleet import read_offers
    from gpuledger.plan.serve.replica import published_precision
    from gpuledger.plan.serve.traffic import token_count

    problem = asked.Problem(
        asked.read_knowledge(knowledge, "--knowledge"),
        asked.read_changes(changes, "--changes"),
        durations.rate_per_s(queries, "--queries") * asked.MONTH_S,
        token_count(input_tokens, "--input-tokens"),
        token_count(output_tokens, "--output-tokens"),
        asked.read_needs(need or [], "--need"),
    )
    settings, warnings = settle(config, rate=rate), []
    if settings.currency != "USD":
        warnings.append(
            f"API prices are in USD, so all money here is, and no rate in {settings.currency} "
            "is taken from the configuration."
        )
        settings = settings.model_copy(update={"currency": "USD", "rate": rate, "rates": []})
    (offer,), doubts = read_offers([gpu], settings, zone_of(settings))
    shape, _ = model_of(model)
    window = context_window and token_count(context_window, "--context-window")
    hosted = hosted_model(api_model, "--api-model")
    hosted = replace(hosted, context_window=window or hosted.context_window)
    if not hosted.context_window and "private" not in problem.needs:
        cause = f"the context window of {hosted.name} is not known"
        raise InputError(cause, "Give --context-window, as in 128k.")
    own = OpenModel(shape, published_precision(model, shape), offer, window or _OPEN_WINDOW)
    months = 12 * years_of(years, "--years", "y", least_days=30)
    ladder = climb(problem, Models(hosted, own), months, _setups(setup or []))
    show_document(answer(ladder, warnings + doubts), format, output)


def _setups(texts: list[str]) -> dict[str, float]:
    from gpuledger.plan.ladder import RUNGS

    setups = {}
    for text in texts:
        name, equals, price = text.partition("=")
        name = name.strip().lower().replace("-", "_")
        if not equals or name not in RUNGS:
            cure = f"Write it as rag=20k. The rungs are {', '.join(RUNGS)}."
            raise InputError(f"--setup {text!r} is not a rung and a price", cure)
        setups[name] = quantities.money(price, f"--setup {name}")
    return setups
