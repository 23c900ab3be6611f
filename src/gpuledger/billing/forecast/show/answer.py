"""The forecast in words: its headline, what to buy, and what it rests on."""

from dataclasses import replace

from gpuledger.billing.forecast.methods import WEEK
from gpuledger.billing.forecast.show import data, demand
from gpuledger.billing.forecast.show.result import CASES, Forecast, Plan
from gpuledger.plan import buy_document as words
from gpuledger.plan.buy_document import gpus, money
from gpuledger.records.times import from_ms
from gpuledger.render import dates, numbers
from gpuledger.render.answer import Answer, Assumption, Figure, Part, between
from gpuledger.render.numbers import UNKNOWN, percent
from gpuledger.render.tables import Row, Table


def answer(result: Forecast, warnings: list[str]) -> Answer:
    outlook, plans, scenario = result.outlook, result.plans, result.outlook.scenario
    parts, assumptions, missing = [], words.scenario_assumptions(scenario), []
    assumptions += [
        Assumption("Planned for", f"{words.length(scenario.years)} from then", "--horizon"),
        Assumption(
            "Waste", f"{percent(scenario.recoverable)} of measured idle time", "--recoverable"
        ),
        Assumption(
            "Buffer", f"{percent(result.buffer)} above the peak is never leased", "--buffer"
        ),
        Assumption(
            "Tenants", f"pay for {percent(result.leased)} of a leased GPU's hours", "--leased"
        ),
    ]
    for plan in plans:
        prefix = f"{plan.model.demand.gpu_model}: " if len(plans) > 1 else ""
        parts += [*demand.demand_parts(outlook, plan.model, prefix), *_buying(result, plan, prefix)]
        stated = words.price_assumptions(plan.prices, result.currency)
        assumptions += [replace(each, name=prefix + each.name) for each in stated]
        missing += [prefix + text for text in _missing(plan)]
    hours = min(len(plans[0].model.as_is.ahead), WEEK)
    when = "Next week" if hours == WEEK else f"In the next {dates.duration(hours * 3600)}"
    means = [(plan.model.demand.gpu_model, plan.model.as_is.mean(0, hours)[0]) for plan in plans]
    amounts = [f"{gpus(mean)} {name}".removesuffix(" unknown") for name, mean in means]
    if len(plans) > 1:
        amounts = [f"{gpus(mean)} {name}" for name, mean in means]
    span = dates.period(
        from_ms(outlook.history.start_ms), from_ms(outlook.history.end_ms), outlook.timezone
    )
    tested = (
        "" if plans[0].model.as_is.backtest else " That is too little for more than a rough guide."
    )
    return Answer(
        subject="Demand, and what to buy",
        headline=f"{when}, expect demand for {', '.join(amounts)} GPUs on average.",
        lead=[f"From the history of {span}.{tested}"],
        figures=_figures(result, hours),
        parts=parts,
        assumptions=assumptions,
        missing=missing,
        warnings=warnings,
        json=data.as_json(result),
        rows=data.as_rows(result),
    )


def _figures(result: Forecast, hours: int) -> list[Figure]:
    figures = []
    for plan in result.plans:
        mean, low, high = plan.model.as_is.mean(0, hours)
        label = plan.model.demand.gpu_model if len(result.plans) > 1 else "Demand"
        figures.append(Figure(label, gpus(mean), f"{between(low, high, gpus)} in most hours"))
    if len(result.plans) > 1:
        return figures
    (plan,) = result.plans
    lean, sizing, lease = plan.model.without_waste, plan.sizings["as_is"], plan.leases.get("as_is")
    figures.append(Figure("Without waste", gpus(lean.mean(0, hours)[0] if lean else None)))
    saving = sizing.saving_per_year
    note = "" if saving is None else f"a year against the peak: {words.name(sizing.options[0])}"
    figures.append(Figure("Cheapest mix saves", numbers.money(saving, result.currency), note=note))
    note = f"of {gpus(lease.capacity_gpus)} GPUs" if lease else ""
    return [*figures, Figure("Could lease out", gpus(lease.gpus if lease else None), note=note)]


def _buying(result: Forecast, plan: Plan, prefix: str) -> list[Part]:
    rows, sentences, currency = [], [], result.currency
    for case, sizing in plan.sizings.items():
        for number, option in enumerate(sizing.options):
            use = option.fleet.utilization
            cells = [
                "" if number else CASES[case],
                words.name(option),
                numbers.DASH if use is None else percent(use),
                percent(option.fleet.on_demand_share),
                money(option.cost_per_year, currency),
            ]
            rows.append(Row(cells))
    sizing, capacity = plan.sizings["as_is"], plan.model.demand.capacity_gpus
    if sizing.saving_per_year is not None and capacity is not None:
        more = sizing.options[0].fleet.gpus - capacity
        advice = f"{gpus(more)} more" if more > 0 else "no more"
        sentences.append(f"You have {gpus(capacity)} GPUs, so the cheapest mix needs {advice}.")
    for case, lease in plan.leases.items():
        price = numbers.money(lease.break_even_price, currency)
        spare = (
            f"{lease.gpus:,} could be leased out" if lease.gpus else "none is spare to lease out"
        )
        if lease.gpus and price != UNKNOWN:
            spare += f", breaking even at {price} a GPU-hour"
        sentences.append(
            f"{CASES[case].capitalize()}, the peak, buffer and downtime take {lease.kept_gpus:,} "
            f"of {gpus(lease.capacity_gpus)} GPUs: {spare}."
        )
    header = ["demand", "cheapest first", "in use", "work rented", "a year"]
    tables = [Table(header, rows, text_columns=2)] if rows else []
    return (
        [Part(f"{prefix}What to buy, in this scenario", sentences, tables=tables)]
        if rows or sentences
        else []
    )


def _missing(plan: Plan) -> list[str]:
    hourly, coverage = plan.prices.hourly, plan.model.demand.telemetry_coverage
    missing = words.uncounted_costs(plan.prices)
    if coverage == 0:
        missing.append("Waste: add telemetry of the same time.")
    elif coverage and coverage < 0.95:
        missing.append(f"Waste in the {percent(1 - coverage)} of demand that has no telemetry.")
    if "owned" not in hourly and "reserved" not in hourly:
        missing.append("What your own GPUs cost: give --rate or --reserved, or configure `rates`.")
    if "on_demand" not in hourly:
        missing.append("The cheapest mix: give --on-demand, or an on_demand rate.")
    if not plan.leases:
        missing.append(
            "What could be leased out: it takes a node listing that has every job's GPU model, "
            "and everyone's demand."
        )
    return missing
