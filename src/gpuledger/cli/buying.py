"""gpuledger plan buy, and the options for prices and scenarios that other commands share."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated

from gpuledger.cli import options
from gpuledger.cli.commands import Option


def _option(metavar: str, help: str) -> object:
    return Option(metavar=metavar, help=help)


Text = str | None
count, money, percent, time = (partial(_option, m) for m in ("COUNT", "MONEY", "PERCENT", "TIME"))

OnDemand = Annotated[
    Text,
    money(
        "The price of a GPU-hour on demand, which is paid only while the GPU is used. "
        "Default: the configured rates."
    ),
]
Reserved = Annotated[
    Text,
    money(
        "The price of a reserved GPU-hour, which is paid whether the GPU is used or "
        "not. Default: the configured rates."
    ),
]
Spot = Annotated[
    Text,
    money(
        "The price of a spot GPU-hour, which is paid only while the GPU is used. "
        "Default: the configured rates."
    ),
]
InterruptedEvery = Annotated[
    str,
    time("How often a job on spot GPUs is interrupted. New GPUs are assumed to be there at once."),
]
Restart = Annotated[
    str, time("How long a job takes to start again, during which its GPUs are paid for.")
]
Growth = Annotated[str, percent("How much demand grows in a year, compounding.")]
Delivery = Annotated[str, time("How long it takes until new GPUs are ready for jobs.")]


@dataclass(frozen=True, kw_only=True)
class Waiting:
    p95_wait: Annotated[
        Text,
        time(
            "Replay the jobs to find the fewest GPUs with which 95% of them wait no "
            "longer than this."
        ),
    ] = None
    policy: Annotated[
        Path | None,
        _option(
            "FILE",
            "The file of today's scheduling policy, for that replay. Default: the plain "
            "policy that comes nearest to the recorded waits.",
        ),
    ] = None


@dataclass(frozen=True, kw_only=True)
class OwnedSite(options.Site):
    rate: Annotated[
        Text,
        money("The whole cost of one hour of a GPU that you own. Default: the configured rates."),
    ] = None


def buy(
    *,
    source: options.Source,
    price: Annotated[
        Text,
        money(
            "The purchase price of --gpus GPUs. It may be a range, such as 500k-700k, "
            "whose middle then ranks the choices."
        ),
    ] = None,
    gpus: Annotated[
        Text,
        count(
            "How many GPUs are bought together, such as the 8 of a node. Fleets are "
            "bought in this unit."
        ),
    ] = None,
    gpu: Annotated[
        Text,
        Option(
            metavar="MODEL",
            help="The GPU model whose rates and demand count. Default: the most used.",
        ),
    ] = None,
    years: Annotated[
        Text,
        time("How long you keep the GPUs. Default: their life in the configured rates, or 3y."),
    ] = None,
    resale: Annotated[Text, money("What the GPUs sell for at the end of that time.")] = None,
    running_cost: Annotated[
        Text,
        money(
            "What the GPUs' power, space and staff cost in a year, in place of the "
            "default estimates."
        ),
    ] = None,
    reserved: Reserved = None,
    on_demand: OnDemand = None,
    spot: Spot = None,
    interrupted_every: InterruptedEvery = "12h",
    checkpoint_every: Annotated[str, time("How often a job saves a checkpoint.")] = "1h",
    restart: Restart = "10min",
    utilization: Annotated[
        Text,
        percent(
            "The share of the time that the --gpus GPUs would be in use. Default: demand "
            "is forecast from the files or the store; with neither, only the break-even "
            "is given."
        ),
    ] = None,
    growth: Growth = "0%",
    delivery: Delivery = "3mo",
    waiting: Waiting,
    asked: options.Filter,
    format: options.AnyFormat = options.Format.table,
    output: options.Output = None,
    site: OwnedSite,
) -> None:
    """Compare buying GPUs with renting them.

    It sets owning against reserved, on-demand and spot GPUs. With records that list your nodes, it
    says what to add to the GPUs that you have.

    \b
    Examples:
      gpuledger plan buy --price 300k --gpus 8 --on-demand 4
      gpuledger plan buy --price 500k-700k --gpus 8 --on-demand 4 \\
        --utilization 70%
    """
    from gpuledger import purchasing
    from gpuledger.cli.output import show_document

    given = options.taken(purchasing.BuyOptions, locals() | vars(waiting) | vars(site))
    settings = site.settings()
    found = purchasing.buy(given, source.inputs(), settings, asked.question(settings))
    show_document(found, format, output)
