"""gpuledger plan serve"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from gpuledger.cli import options
from gpuledger.cli.plan_model import model_of
from gpuledger.errors import InputError
from gpuledger.parsing import durations, quantities

if TYPE_CHECKING:
    from gpuledger.plan.serve.autoscale import Delays
    from gpuledger.plan.serve.traffic import Targets, Traffic

Model = Annotated[
    str | None, Option(metavar="NAME", help="A preset, a Hugging Face config.json, or a size: 70B.")
]
Requests = Annotated[str | None, Option(metavar="RATE", help="Such as 20/s or 1M/day.")]
InputTokens = Annotated[str | None, Option(metavar="COUNT", help="Of the mean prompt.")]
OutputTokens = Annotated[str | None, Option(metavar="COUNT", help="Of the mean answer.")]
Longest = Annotated[
    str | None,
    Option(metavar="COUNT", help="Tokens of the longest request. Default: twice the mean."),
]
Trace = Annotated[
    Path | None, Option(metavar="FILE", help="Recorded requests, in place of a rate and lengths.")
]
Ttft = Annotated[str, Option(metavar="TIME", help="The target for the mean first token.")]
Itl = Annotated[str, Option(metavar="TIME", help="The target for each later token.")]
Gpus = Annotated[
    list[str] | None,
    Option(
        metavar="MODEL[=MONEY]",
        help="A GPU, or cpu, with the price of its hour. Repeat it. Default: six usual ones.",
    ),
]
Spot = Annotated[str | None, Option(metavar="MONEY", help="An hour of the chosen GPU on spot.")]
Precision = Annotated[
    str | None,
    Option(metavar="FORMAT", help="Of the weights: bf16, fp16, fp8, int8, fp4 or int4."),
]
PrefixReuse = Annotated[
    str, Option(metavar="PERCENT", help="Of prompt tokens, found in the prefix cache.")
]
ColdStart = Annotated[str, Option(metavar="TIME", help="Until a new replica serves.")]
Cooldown = Annotated[str, Option(metavar="TIME", help="Of low load, before a replica is removed.")]
Cases = Annotated[
    Path | None, Option(metavar="FILE", help="Predict each row of this CSV file instead.")
]

_FOR_CASES = ("cases", "format", "output", "config")


def register(group: typer.Typer) -> None:
    group.command("serve")(run)


def run(
    context: typer.Context,
    model: Model = None,
    requests: Requests = None,
    input_tokens: InputTokens = None,
    output_tokens: OutputTokens = None,
    longest: Longest = None,
    trace: Trace = None,
    ttft: Ttft = "1s",
    itl: Itl = "50ms",
    gpu: Gpus = None,
    rate: options.Rate = None,
    spot: Spot = None,
    precision: Precision = None,
    prefix_reuse: PrefixReuse = "0%",
    cold_start: ColdStart = "3min",
    cooldown: Cooldown = "5min",
    cases: Cases = None,
    format: options.AnyFormat = options.Format.table,
    output: options.Output = None,
    config: options.ConfigFile = None,
) -> None:
    """Size and price a fleet that serves a model within latency targets.

    \b
    Example:
      gpuledger plan serve --model llama-3-70b --requests 20/s \\
        --input-tokens 1500 --output-tokens 300 --gpu h100=2.50 --gpu l40s=0.90
    """
    from gpuledger.cli.output import show_document
    from gpuledger.config.settings import settle, zone_of
    from gpuledger.plan.serve import cases as serve_cases
    from gpuledger.plan.serve import document
    from gpuledger.plan.serve.cases import predictions, read_cases
    from gpuledger.plan.serve.fleet import USUAL, Workload, read_offers
    from gpuledger.plan.serve.plan import make_plan
    from gpuledger.plan.serve.replica import named_precision, published_precision

    settings = settle(config, rate=rate)
    if cases:
        _refuse_other_options(context)
        predicted = predictions(read_cases(cases, settings.catalog()))
        show_document(serve_cases.answer(predicted), format, output)
        return
    if model is None:
        raise InputError("no model is named", "Give --model, as in llama-3-70b; or --cases FILE.")
    shape, _ = model_of(model)
    weights = named_precision(precision or "", "--precision") or published_precision(model, shape)
    targets, delays = _targets(ttft, itl), _delays(cold_start, cooldown)
    names = [name for given in gpu or USUAL for name in given.split(",") if name.strip()]
    offers, doubts = read_offers(names or USUAL, settings, zone_of(settings))
    spot_hourly = None if spot is None else quantities.money(spot, "--spot", settings.currency)
    reused = quantities.share(prefix_reuse, "--prefix-reuse")
    traffic, warnings = _traffic(requests, input_tokens, output_tokens, longest, trace, reused)
    plan = make_plan(model, Workload(shape, weights, traffic, targets), offers, delays, spot_hourly)
    show_document(document.answer(plan, settings.currency, warnings + doubts), format, output)


def _refuse_other_options(context: typer.Context) -> None:
    for option in context.command.params:
        value = context.params[option.name or ""]
        if option.name not in _FOR_CASES and value and value != option.default:
            cause = f"each row of --cases is complete, so {option.opts[0]} does not apply"
            raise InputError(cause, "Give one or the other.")


def _targets(ttft: str, itl: str) -> "Targets":
    from gpuledger.plan.serve.traffic import Targets

    seconds = durations.duration_s(ttft, "--ttft"), durations.duration_s(itl, "--itl")
    if not all(seconds):
        raise InputError("a latency target of 0 cannot be met", "Give --ttft 1s and --itl 50ms.")
    return Targets(*seconds)


def _delays(cold_start: str, cooldown: str) -> "Delays":
    from gpuledger.plan.serve.autoscale import LONGEST_DELAY_S, Delays

    seconds = []
    for option, text in (("--cold-start", cold_start), ("--cooldown", cooldown)):
        seconds.append(durations.duration_s(text, option))
        if seconds[-1] > LONGEST_DELAY_S:
            raise InputError(f"{option} {text!r} is over an hour", "Give at most 1h.")
    return Delays(*seconds)


def _traffic(
    requests: str | None,
    prompt: str | None,
    answer: str | None,
    longest: str | None,
    trace: Path | None,
    reused_share: float,
) -> tuple["Traffic", list[str]]:
    from gpuledger.plan.serve.speed import Lengths
    from gpuledger.plan.serve.traffic import Traffic, read_trace, token_count

    if trace:
        if requests or prompt or answer or longest:
            cure = "Leave out --requests, --input-tokens, --output-tokens and --longest."
            raise InputError("--trace gives the rate and the lengths", cure)
        recorded, warnings = read_trace(trace)
        return Traffic.traced(recorded, reused_share), warnings
    if not (requests and prompt and answer):
        cure = "Give --requests 20/s --input-tokens 1500 --output-tokens 300; or --trace FILE."
        raise InputError("the traffic needs a rate and both lengths", cure)
    sizes = token_count(prompt, "--input-tokens"), token_count(answer, "--output-tokens")
    most = 2 * sum(sizes) if longest is None else token_count(longest, "--longest")
    if most < sum(sizes):
        cause = f"--longest {longest!r} is under the mean request's {sum(sizes):,} tokens"
        raise InputError(cause, "Count the prompt and the answer together.")
    per_s = durations.rate_per_s(requests, "--requests")
    return Traffic(per_s, Lengths(*sizes, reused_share), most), []
