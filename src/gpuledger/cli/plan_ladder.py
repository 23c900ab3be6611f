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

    queries: Annotated[
        Text,
        Option(metavar="RATE", help="How many questions users will ask, such as 100k/mo or 5/s."),
    ] = None
    changes: Annotated[
        Text,
        time(
            "How often the knowledge changes: `hourly` to `yearly`, `never`, or a time "
            "such as 6h. A trial assumes `never`."
        ),
    ] = None
    api_model: Annotated[
        Text,
        Option(
            metavar="[PROVIDER:]NAME",
            help="The model behind an API. A trial needs its name exactly as the server has "
            "it. Default for prices: gpt-5-mini.",
        ),
    ] = None
    output_tokens: Annotated[
        Text,
        count(
            "The tokens of an answer. In a trial, it is the most for an answer with its "
            "reasoning. Default: 300, or 2,000 in a trial."
        ),
    ] = None
    context_window: Annotated[
        Text,
        count(
            "The most tokens that a prompt and its answer may have. Default: the API "
            "model's limit, and 128k for your own model."
        ),
    ] = None


@dataclass(frozen=True, kw_only=True)
class Pricing:
    knowledge: Annotated[
        Text,
        Option(
            metavar="SIZE",
            help="How much the model must know, in tokens (2M), words, pages of 500 words "
            "('300 pages'), or kB to TB of plain text at 4 bytes a token (50MB).",
        ),
    ] = None
    need: Annotated[
        list[str] | None,
        Option(
            metavar="WHAT",
            help="A requirement that rules out some approaches: citations, permissions, whole, "
            "behaviour, private or provenance. May be repeated.",
        ),
    ] = None
    input_tokens: Annotated[str, count("The tokens of a question with its instructions.")] = "200"
    model: Annotated[
        str,
        Option(
            metavar="NAME",
            help="The model to train and serve on your own GPUs: a preset, a config.json or a "
            "size.",
        ),
    ] = "llama-3-8b"
    gpu: Annotated[
        str,
        Option(
            metavar="MODEL[=MONEY]",
            help="The model of your own GPUs, perhaps with the price of an hour: h100=2.50.",
        ),
    ] = "h100"
    rate: options.Rate = None
    years: Annotated[str, time("The time over which up-front costs are spread.")] = "1y"
    setup: Annotated[
        list[str] | None,
        Option(
            metavar="RUNG=MONEY",
            help="The one-off cost of staff, data and systems for an approach, as in rag=20k. "
            "It counts only if you give it. May be repeated.",
        ),
    ] = None


@dataclass(frozen=True, kw_only=True)
class Trying:
    documents: Annotated[
        list[Path] | None,
        Option(
            metavar="PATH",
            help="Run a trial on this file or folder of text, Markdown, HTML, PDF or Word "
            "(.docx). Other files, and pages without text, are named in a warning. May be "
            "repeated.",
        ),
    ] = None
    questions: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            help="The trial's questions, as a table with the columns `question` and `answer`.",
        ),
    ] = None
    endpoint: Annotated[
        Text,
        Option(
            metavar="URL",
            help="The base address of the OpenAI-compatible API that the trial asks, such as "
            "http://localhost:8000/v1.",
        ),
    ] = None
    api_key_env: Annotated[
        Text,
        Option(
            metavar="NAME",
            help="The environment variable that holds the API's key. Default: no key is sent.",
        ),
    ] = None
    api_key_file: Annotated[
        Path | None,
        Option(
            metavar="FILE", help="The file that holds the API's key, in place of --api-key-env."
        ),
    ] = None
    target: Annotated[str, percent("The share of the trial's answers that must be right.")] = "85%"
    passages: Annotated[
        int,
        Option(
            metavar="N",
            min=1,
            help="How many passages RAG retrieves for each question of the trial.",
        ),
    ] = 5
    embedding_model: Annotated[
        Text,
        Option(
            metavar="NAME",
            help="An embedding model on the server. Its ranking of the passages is then fused "
            "with that of keyword search (BM25).",
        ),
    ] = None
    token_price: Annotated[
        list[str] | None,
        Option(
            metavar="KIND=MONEY,...",
            help="The trial's prices in dollars a million tokens, as in input=0.25,output=2. "
            "You may add `cached` and `embedding`. Default: the model's list price, or "
            "else unknown.",
        ),
    ] = None
    max_cost: Annotated[
        Text,
        money(
            "The most that the trial may spend, its earlier runs included. 0 sends "
            "nothing, and shows the estimate. Default: $10, if the price is known."
        ),
    ] = None
    timeout: Annotated[str, time("How long the trial waits for one answer.")] = "5min"
    answers: Annotated[
        Path | None,
        Option(
            metavar="DIR",
            help="The folder where the trial saves answers, so that it can resume. Default: "
            "~/.local/share/gpuledger-trials.",
        ),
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
    """Choose between prompting, RAG and training a model.

    With --knowledge it prices five approaches, called rungs: prompting, cached context, RAG,
    fine-tuning and training from scratch. With --documents it runs a trial, which asks a server
    your questions and measures which rung answers well enough.

    \b
    Examples:
      gpuledger plan ladder --knowledge 2M --changes daily \\
        --queries 100k/mo --rate 2.50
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
