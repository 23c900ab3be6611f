"""gpuledger plan buy"""

from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from gpuledger.cli import buying, options
from gpuledger.errors import InputError
from gpuledger.parsing import durations, quantities

if TYPE_CHECKING:
    from gpuledger.plan.buy import Interruptions
    from gpuledger.plan.prices import Prices

Price = Annotated[
    str | None, Option(metavar="MONEY", help="To buy --gpus GPUs; may be a range, 500k-700k.")
]
Gpus = Annotated[str | None, Option(metavar="COUNT", help="The GPUs bought together: a node.")]
Gpu = Annotated[str | None, Option(metavar="MODEL", help="Whose rates and demand to use.")]
Years = Annotated[
    str | None, Option(metavar="TIME", help="How long they are kept. Default: the rate's, or 3y.")
]
Resale = Annotated[str | None, Option(metavar="MONEY", help="What they then sell for.")]
Running = Annotated[
    str | None, Option(metavar="MONEY", help="Their power, space and staff, a year.")
]
Spot = Annotated[str | None, Option(metavar="MONEY", help="A GPU-hour on spot.")]
Utilization = Annotated[
    str | None, Option(metavar="PERCENT", help="Of the GPUs, in place of files or the store.")
]
Interrupted = Annotated[str, Option(metavar="TIME", help="How often spot stops a job.")]
Checkpoint = Annotated[str, Option(metavar="TIME", help="How often a job saves its work.")]
Restart = Annotated[str, Option(metavar="TIME", help="The paid time that a restart takes.")]


def register(group: typer.Typer) -> None:
    group.command("buy")(run)


def run(
    files: options.Files = None,
    price: Price = None,
    gpus: Gpus = None,
    gpu: Gpu = None,
    years: Years = None,
    resale: Resale = None,
    running_cost: Running = None,
    rate: buying.OwnedRate = None,
    reserved: buying.Reserved = None,
    on_demand: buying.OnDemand = None,
    spot: Spot = None,
    interrupted_every: Interrupted = "12h",
    checkpoint_every: Checkpoint = "1h",
    restart: Restart = "10min",
    utilization: Utilization = None,
    growth: buying.Growth = "0%",
    delivery: buying.Delivery = "3mo",
    where: options.Where = None,
    start: options.Start = None,
    end: options.End = None,
    format: options.AnyFormat = options.Format.table,
    output: options.Output = None,
    timezone: options.Timezone = None,
    cluster: options.Cluster = None,
    node: options.Node = None,
    covers: options.Covers = None,
    config: options.ConfigFile = None,
    store: options.Store = None,
) -> None:
    """Compare owning GPUs with reserved, on-demand and spot ones.

    \b
    Example:
      gpuledger plan buy --price 500k-700k --gpus 8 --on-demand 4 --utilization 70%
    """
    from gpuledger.cli.output import show_document
    from gpuledger.config.settings import settle, store_of
    from gpuledger.ingest.files import Inputs
    from gpuledger.plan.buy import Comparison, at_utilization, size
    from gpuledger.plan.buy_document import answer
    from gpuledger.store.snapshot import Snapshot

    settings, filters = settle(config, store, timezone, rate), options.parse_where(where)
    typed = buying.typed_prices(settings, reserved=reserved, on_demand=on_demand, spot=spot)
    stops = _interruptions(interrupted_every, checkpoint_every, restart)
    count = None if gpus is None else quantities.count(gpus, "--gpus")
    life = None if years is None else buying.years_of(years, "--years", "y", least_days=30)
    use = None if utilization is None else quantities.share(utilization, "--utilization")
    scenario = buying.scenario_of(growth, delivery, life or 3)
    of_demand = bool(files or where or start or end)
    if use == 0:
        raise InputError("at a --utilization of 0 there is no work to price", "Give more than 0%.")
    if use and of_demand:
        cause = (
            "--utilization stands in for demand, so files, --where, --start and --end do not apply"
        )
        raise InputError(cause, "Give one or the other.")
    if price is not None and rate is not None:
        raise InputError("--price and --rate both price an owned GPU", "For rent, use --on-demand.")

    model, warnings = None, []
    if not use and (of_demand or store or Snapshot.open(store_of(settings)).manifest.files):
        chosen = filters | ({"gpu_model": [gpu]} if gpu else {})
        inputs = Inputs(files or None, cluster, node, covers=covers)
        outlook = buying.read_outlook(inputs, settings, scenario, start, end, chosen)
        model, *others = outlook.models
        gpu, warnings = model.demand.gpu_model, list(outlook.warnings)
        if others:
            names = ", ".join(other.demand.gpu_model for other in others)
            warnings.append(f"This is for {gpu}, the most used. --gpu chooses another: {names}.")
    prices, notes = buying.prices_of(settings, gpu, filters, cluster, typed)
    prices = _with_purchase(prices, price, count, life, resale, running_cost, settings.currency)
    if not prices.hourly:
        cure = "Give --price with --gpus, and --on-demand, --reserved or --spot; or `rates`."
        raise InputError(" ".join(["no price is known, and none is assumed.", *notes]), cure)
    if bought := prices.purchase:
        life, count = bought.years, count or max(round(bought.gpus), 1)
    scenario = replace(scenario, years=life or 3)

    result = Comparison(prices, stops, scenario.years, gpu, [], use)
    if model:
        # A configured purchase may be a whole cluster's, which is no unit to buy in.
        unit = count if count and (gpus or count <= 8) else 1
        demand = size(
            model.as_is.planned(scenario), model.as_is.peak(scenario), prices, stops, unit
        )
        result = replace(result, options=demand.options, demand=demand)
    elif use:
        result = replace(result, options=at_utilization(count or 1, use, prices, stops))
    shown = answer(result, scenario if model else None, settings.currency, warnings + notes)
    show_document(shown, format, output)


def _interruptions(every: str, checkpoint: str, restart: str) -> "Interruptions":
    from gpuledger.plan.buy import Interruptions

    stops = Interruptions(
        durations.duration_s(every, "--interrupted-every"),
        durations.duration_s(checkpoint, "--checkpoint-every"),
        durations.duration_s(restart, "--restart"),
    )
    if stops.checkpoint_s + stops.restart_s >= 10 * stops.every_s:
        cause = f"a job that is interrupted every {every} would hardly ever reach a checkpoint"
        raise InputError(cause, "Lower --checkpoint-every and --restart.")
    return stops


def _with_purchase(
    prices: "Prices",
    price: str | None,
    gpus: int | None,
    years: float | None,
    resale: str | None,
    running: str | None,
    currency: str,
) -> "Prices":
    from gpuledger.plan.prices import Purchase

    def money(text: str, option: str) -> float:
        return quantities.money(text, option, currency)

    bought, source = prices.purchase, prices.sources.get("owned", "")
    if price is not None:
        if gpus is None:
            raise InputError("--price does not say how many GPUs it buys", "Add --gpus, as in 8.")
        bought, source = Purchase(quantities.span(price, "--price", money), gpus, 3), "--price"
    if bought is None:
        if resale is not None or running is not None:
            raise InputError("--resale and --running-cost need a purchase", "Add --price.")
        return prices
    bought = replace(bought, years=years or bought.years)
    if resale is not None:
        bought = replace(bought, resale=money(resale, "--resale"))
    if running is not None:
        yearly = money(running, "--running-cost")
        bought = replace(bought, running_per_year=yearly, power_per_gpu_hour=0)
    if bought.resale > bought.price[0]:
        raise InputError(f"--resale {resale!r} is above the purchase price", "Lower it.")
    return prices.with_purchase(bought, source)
