"""gpuledger plan ladder: pricing the rungs, or trying them on a server."""

import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from gpuledger.cli import options
from gpuledger.cli.buying import Text, count, money, percent, time
from gpuledger.cli.commands import Option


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
    from gpuledger.cli.output import show_document, tell
    from gpuledger.plan.ladder import command

    given = (
        command.Use(**vars(use)),
        command.Pricing(**vars(pricing)),
        command.Trying(**vars(trying)),
    )
    found, is_complete = command.answer(*given, config, tell, output)
    show_document(found, format, output)
    if not is_complete:
        sys.exit(1)
