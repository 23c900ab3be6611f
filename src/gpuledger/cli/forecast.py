"""gpuledger forecast"""

from typing import Annotated

import typer
from typer import Option

from gpuledger.cli import buying, options
from gpuledger.errors import InputError
from gpuledger.parsing import quantities

Horizon = Annotated[str, Option(metavar="TIME", help="The time to plan for, from delivery.")]
Recoverable = Annotated[
    str, Option(metavar="PERCENT", help="The share of measured idle time that could be won back.")
]
Buffer = Annotated[str, Option(metavar="PERCENT", help="Kept above the peak before leasing out.")]
Leased = Annotated[
    str, Option(metavar="PERCENT", help="The share of a spare GPU's hours that tenants pay for.")
]


def register(app: typer.Typer) -> None:
    app.command("forecast")(run)


def run(
    files: options.Files = None,
    horizon: Horizon = "1y",
    growth: buying.Growth = "0%",
    delivery: buying.Delivery = "3mo",
    recoverable: Recoverable = "50%",
    rate: buying.OwnedRate = None,
    reserved: buying.Reserved = None,
    on_demand: buying.OnDemand = None,
    buffer: Buffer = "10%",
    leased: Leased = "100%",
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
    """Project demand, and how many GPUs to own, rent or lease out.

    \b
    Example:
      gpuledger forecast sacct.txt nodes.txt --rate 2.50 --on-demand 4 --growth 30%
    """
    from gpuledger.billing.forecast.document import answer
    from gpuledger.billing.forecast.export import Forecast, Plan
    from gpuledger.cli.plan_output import show_answer
    from gpuledger.config.settings import settle
    from gpuledger.ingest.files import Inputs
    from gpuledger.plan.buy import size, spare

    settings, filters = settle(config, store, timezone, rate), options.parse_where(where)
    typed = buying.typed_prices(settings, reserved=reserved, on_demand=on_demand)
    years = buying.years_of(horizon, "--horizon", least_days=1)
    share = quantities.share(recoverable, "--recoverable")
    scenario = buying.scenario_of(growth, delivery, years, share)
    margin, paid = quantities.share(buffer, "--buffer"), quantities.share(leased, "--leased")
    if not paid:
        raise InputError("with --leased 0, no price breaks even", "Give more than 0%.")
    inputs = Inputs(files or None, cluster, node, covers=covers)
    outlook = buying.read_outlook(inputs, settings, scenario, start, end, filters)

    plans, warnings = [], list(outlook.warnings)
    if len(outlook.models) > 1 and (typed or settings.rate is not None):
        warnings.append("One price is used for every model; --where gpu_model=NAME picks one.")
    # Jobs that fit no listed model may run on any of them.
    astray = any(model.demand.capacity_gpus is None for model in outlook.models)
    for model in outlook.models:
        demand = model.demand
        prices, notes = buying.prices_of(settings, demand.gpu_model, filters, cluster, typed)
        warnings += notes
        cost = prices.middle("owned" if "owned" in prices.hourly else "reserved")
        sizings, leases = {}, {}
        for case, projection in model.cases.items():
            sizings[case] = size(projection.planned(scenario), projection.peak(scenario), prices)
            if demand.capacity_gpus is not None and not astray:
                # Leasing starts today, when shrinking demand is at its highest.
                peak = max(projection.peak(scenario), float(projection.recent.max()))
                down = demand.unavailable_gpus
                leases[case] = spare(demand.capacity_gpus, down, peak, margin, cost, paid)
        plans.append(Plan(model, prices, sizings, leases))
    result = Forecast(outlook, plans, margin, paid, settings.currency)
    show_answer(answer(result, list(dict.fromkeys(warnings))), format, output)
