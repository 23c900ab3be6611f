"""gpuledger plan serve."""

from pathlib import Path
from typing import Annotated

from gpuledger.cli import options
from gpuledger.cli.buying import Text, count, money, percent, time
from gpuledger.cli.commands import Option

Model = Annotated[
    Text,
    Option(
        metavar="NAME",
        help="The model: a preset, a config.json, or ORG/NAME on Hugging Face. A size such "
        "as 70B stands for a dense model like Llama 3.",
    ),
]
Cases = Annotated[
    Path | None,
    Option(
        metavar="FILE",
        help="Predict the speed of each row of this table, in place of making one plan.",
    ),
]
Trace = Annotated[
    Path | None,
    Option(
        metavar="FILE",
        help="A table of recorded requests, in place of a rate and lengths. The fleet is "
        "sized for its busiest minute.",
    ),
]
Gpus = Annotated[
    list[str] | None,
    Option(
        metavar="MODEL[=MONEY]",
        help="A GPU model to consider, or `cpu`, perhaps with the price of an hour: "
        "h100=2.50. May be repeated. Default: L4, L40S, A100, H100, H200, B200 and a "
        "CPU server.",
    ),
]
Precision = Annotated[
    Text,
    Option(
        metavar="FORMAT",
        help="The precision of the weights: bf16, fp16, fp8, int8, fp4 or int4. With fp8 "
        "and fp4 the KV cache has 8 bits. Default: what the model's name says, or "
        "bf16.",
    ),
]


def serve(
    *,
    source: options.Source,
    model: Model = None,
    requests: Annotated[
        Text,
        Option(
            metavar="RATE",
            help="The rate of requests, such as 20/s or 1M/day. They are assumed to arrive at "
            "random at this steady rate, so give the rate at the peak.",
        ),
    ] = None,
    input_tokens: Annotated[Text, count("The mean length of a prompt, in tokens.")] = None,
    output_tokens: Annotated[
        Text,
        count(
            "The mean length of an answer, in tokens. For embeddings give 1, to which "
            "--itl does not apply."
        ),
    ] = None,
    longest: Annotated[
        Text,
        count(
            "The tokens of the longest request, which must fit in memory. Default: twice "
            "the mean, or the model's context if that is less."
        ),
    ] = None,
    trace: Trace = None,
    ttft: Annotated[
        Text,
        time(
            "The target for the time to the first token. It is a mean, not a percentile. "
            "Default: 1s."
        ),
    ] = None,
    itl: Annotated[
        Text, time("The target for the mean time between later tokens. Default: 50ms.")
    ] = None,
    gpu: Gpus = None,
    rate: options.Rate = None,
    spot: Annotated[
        Text, money("The spot price of an hour of the GPU that the plan chooses.")
    ] = None,
    precision: Precision = None,
    prefix_reuse: Annotated[
        str,
        percent(
            "The share of prompt tokens that are found in the prefix cache. That saves "
            "their math, but not their memory."
        ),
    ] = "0%",
    cold_start: Annotated[
        str, time("How long a new replica takes until it serves, up to an hour.")
    ] = "3min",
    cooldown: Annotated[
        str,
        time(
            "How long the autoscaler waits at low load before it removes a replica, up to an hour."
        ),
    ] = "5min",
    service: Annotated[
        Text,
        Option(
            metavar="NAME", help="Plan this running service from its recorded traffic and GPUs."
        ),
    ] = None,
    namespace: Annotated[
        Text,
        Option(
            metavar="NAME",
            help="The Kubernetes namespace of --service, or else of the autoscaler's manifest "
            "and query, where it defaults to `default`.",
        ),
    ] = None,
    cases: Cases = None,
    asked: options.Filter,
    format: options.AnyFormat = options.Format.table,
    output: options.Output = None,
    site: options.Site,
) -> None:
    """Size and price the GPUs that serve a model.

    The fleet is the cheapest that keeps within the latency targets. --rate sets one price for all
    GPU models.

    \b
    Examples:
      gpuledger plan serve --service chat-70b
      gpuledger plan serve --model llama-3-70b --requests 20/s \\
        --input-tokens 1500 --output-tokens 300 --gpu h100=2.50
    """
    from gpuledger.cli.output import show_document
    from gpuledger.config.settings import settle
    from gpuledger.plan.serve.command import Options, answer

    given, settings = options.taken(Options, locals()), settle(**vars(site), rate=rate)
    found = answer(given, source.inputs(), settings, asked.question(settings))
    show_document(found, format, output)
