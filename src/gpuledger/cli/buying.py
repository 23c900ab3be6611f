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

OnDemand = Annotated[Text, money("A GPU-hour rented on demand.")]
Reserved = Annotated[Text, money("A reserved GPU-hour, paid whether used or not.")]
Spot = Annotated[Text, money("A GPU-hour on spot.")]
InterruptedEvery = Annotated[str, time("How often spot stops a job.")]
Restart = Annotated[str, time("The paid time that a restart takes.")]
Growth = Annotated[str, percent("Of demand, a year.")]
Delivery = Annotated[str, time("Until new GPUs can work.")]


@dataclass(frozen=True, kw_only=True)
class Waiting:
    p95_wait: Annotated[Text, time("Find the fewest GPUs that keep the p95 wait to this.")] = None
    policy: Annotated[Path | None, _option("FILE", "Today's scheduling policy, to replay.")] = None


@dataclass(frozen=True, kw_only=True)
class OwnedSite(options.Site):
    rate: Annotated[Text, money("An hour of a GPU that you own, all in.")] = None


def buy(
    *,
    source: options.Source,
    price: Annotated[Text, money("To buy --gpus GPUs; may be a range, 500k-700k.")] = None,
    gpus: Annotated[Text, count("The GPUs bought together: a node.")] = None,
    gpu: Annotated[Text, Option(metavar="MODEL", help="Whose rates and demand to use.")] = None,
    years: Annotated[Text, time("How long they are kept. Default: the rate's, or 3y.")] = None,
    resale: Annotated[Text, money("What they then sell for.")] = None,
    running_cost: Annotated[Text, money("Their power, space and staff, a year.")] = None,
    reserved: Reserved = None,
    on_demand: OnDemand = None,
    spot: Spot = None,
    interrupted_every: InterruptedEvery = "12h",
    checkpoint_every: Annotated[str, time("How often a job saves its work.")] = "1h",
    restart: Restart = "10min",
    utilization: Annotated[Text, percent("Of the GPUs, in place of files or the store.")] = None,
    growth: Growth = "0%",
    delivery: Delivery = "3mo",
    waiting: Waiting,
    asked: options.Filter,
    format: options.AnyFormat = options.Format.table,
    output: options.Output = None,
    site: OwnedSite,
) -> None:
    """Compare owning GPUs with reserved, on-demand and spot ones.

    \b
    Example:
      gpuledger plan buy --price 500k-700k --gpus 8 --on-demand 4 --utilization 70%
    """
    from gpuledger import purchasing
    from gpuledger.cli.output import show_document

    given = options.taken(purchasing.BuyOptions, locals() | vars(waiting) | vars(site))
    settings = site.settings()
    found = purchasing.buy(given, source.inputs(), settings, asked.question(settings))
    show_document(found, format, output)
