"""gpuledger plan serve."""

from pathlib import Path
from typing import Annotated

from gpuledger.cli import options
from gpuledger.cli.buying import Text, count, money, percent, time
from gpuledger.cli.commands import Option

Model = Annotated[
    Text, Option(metavar="NAME", help="A preset, config.json, Hugging Face ORG/NAME, or size: 70B.")
]
Cases = Annotated[
    Path | None, Option(metavar="FILE", help="Predict each row of this CSV file instead.")
]
Trace = Annotated[
    Path | None, Option(metavar="FILE", help="Recorded requests, in place of a rate and lengths.")
]
Gpus = Annotated[
    list[str] | None,
    Option(
        metavar="MODEL[=MONEY]",
        help="A GPU, or cpu, with the price of its hour. Repeat it. Default: six usual ones.",
    ),
]
Precision = Annotated[
    Text, Option(metavar="FORMAT", help="Of the weights: bf16, fp16, fp8, int8, fp4 or int4.")
]


def serve(
    *,
    source: options.Source,
    model: Model = None,
    requests: Annotated[Text, Option(metavar="RATE", help="Such as 20/s or 1M/day.")] = None,
    input_tokens: Annotated[Text, count("Of the mean prompt.")] = None,
    output_tokens: Annotated[Text, count("Of the mean answer.")] = None,
    longest: Annotated[
        Text,
        count("Tokens of the longest request. Default: twice the mean, if the model takes it."),
    ] = None,
    trace: Trace = None,
    ttft: Annotated[Text, time("The target for the mean first token. Default: 1s.")] = None,
    itl: Annotated[Text, time("The target for each later token. Default: 50ms.")] = None,
    gpu: Gpus = None,
    rate: options.Rate = None,
    spot: Annotated[Text, money("An hour of the chosen GPU on spot.")] = None,
    precision: Precision = None,
    prefix_reuse: Annotated[str, percent("Of prompt tokens, found in the prefix cache.")] = "0%",
    cold_start: Annotated[str, time("Until a new replica serves.")] = "3min",
    cooldown: Annotated[str, time("Of low load, before a replica is removed.")] = "5min",
    service: Annotated[
        Text, Option(metavar="NAME", help="Plan this running service, from its records.")
    ] = None,
    namespace: Annotated[
        Text, Option(metavar="NAME", help="On Kubernetes: the service's, or the manifest's.")
    ] = None,
    cases: Cases = None,
    asked: options.Filter,
    format: options.AnyFormat = options.Format.table,
    output: options.Output = None,
    site: options.Site,
) -> None:
    """Size and price a fleet that serves a model within latency targets.

    \b
    Examples:
      gpuledger plan serve --model llama-3-70b --requests 20/s \\
        --input-tokens 1500 --output-tokens 300 --gpu h100=2.50 --gpu l40s=0.90
      gpuledger plan serve --service chat-70b
    """
    from gpuledger.cli.output import show_document
    from gpuledger.config.settings import settle
    from gpuledger.plan.serve.command import Options, answer

    given, settings = options.taken(Options, locals()), settle(**vars(site), rate=rate)
    found = answer(given, source.inputs(), settings, asked.question(settings))
    show_document(found, format, output)
