"""The forecast as a document, and as data."""

from dataclasses import asdict
from typing import Any
from zoneinfo import ZoneInfo

from gpuledger.billing.forecast.methods import DAY, INTERVAL, RECENT, WEEK
from gpuledger.billing.forecast.outlook import Forecast, ModelOutlook, Outlook, Plan, Projection
from gpuledger.plan import expansion_document
from gpuledger.plan.buy_words import (
    assumed_costs,
    assumed_json,
    gpus,
    length,
    money,
    option_json,
    price_assumptions,
    prices_json,
    scenario_assumptions,
    way_to_pay,
)
from gpuledger.plan.expansion import cheapest_of
from gpuledger.plan.expansion_document import sentence
from gpuledger.records.times import HOUR_MS, from_ms, iso_utc
from gpuledger.render import dates, numbers
from gpuledger.render.document import (
    Assumption,
    Axis,
    Chart,
    Document,
    Figure,
    Figures,
    Headline,
    Line,
    Row,
    Section,
    Table,
    Warnings,
)
from gpuledger.render.numbers import UNKNOWN, between, percent

CASES = {"as_is": "as it is", "without_waste": "without waste"}
_METHODS = {"pattern": "level and pattern", "same_as_last_week": "same as last week"}
_WEEKDAYS = ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"]


def document(result: Forecast, warnings: list[str]) -> Document:
    outlook, plans, scenario = result.outlook, result.plans, result.outlook.scenario
    parts, assumptions, missing = [], scenario_assumptions(scenario), []
    waste, buffer, leased = map(percent, (scenario.recoverable, result.buffer, result.leased))
    assumptions += [
        Assumption("Planned for", f"{length(scenario.years)} from then", "--horizon"),
        Assumption("Waste", f"{waste} of measured idle time", "--recoverable"),
        Assumption("Buffer", f"{buffer} above the peak is never leased", "--buffer"),
        Assumption("Tenants", f"pay for {leased} of a leased GPU's hours", "--leased"),
    ]
    for plan in plans:
        prefix = f"{plan.model.demand.gpu_model}: " if len(plans) > 1 else ""
        parts += [*_demand_parts(outlook, plan.model, prefix), *_buying(result, plan, prefix)]
        stated = price_assumptions(plan.prices, result.currency)
        assumptions += [each._replace(name=prefix + each.name) for each in stated]
        missing += [prefix + text for text in _missing(plan)]
    hours = min(len(plans[0].model.as_is.ahead), WEEK)
    when = "Next week" if hours == WEEK else f"In the next {dates.duration(hours * 3600)}"
    means = [(plan.model.demand.gpu_model, plan.model.as_is.mean(0, hours)[0]) for plan in plans]
    amounts = [f"{gpus(mean)} {name}" for name, mean in means]
    if len(plans) == 1:
        amounts = [amounts[0].removesuffix(" unknown")]
    span = dates.period(
        from_ms(outlook.history.start_ms), from_ms(outlook.history.end_ms), outlook.timezone
    )
    tested = (
        "" if plans[0].model.as_is.backtest else " That is too little for more than a rough guide."
    )
    expected = f"{when}, expect demand for {' and '.join(amounts)} GPUs on average."
    headline, *lead = _decision(result)
    lead += dict.fromkeys(
        text for plan in plans for text in assumed_costs(plan.prices, result.currency)
    )
    return Document(
        title="Demand, and what to buy",
        blocks=lambda page: [
            Headline(headline, [*lead, expected, f"From the history of {span}.{tested}"]),
            Figures(_figures(result, hours)),
            Warnings(),
            *parts,
        ],
        json=lambda: _as_json(result),
        rows=lambda: _as_rows(result),
        warnings=warnings,
        missing=missing,
        assumptions=assumptions,
    )


def _decision(result: Forecast) -> list[str]:
    """What to do about each GPU model's fleet in this scenario, and then any other choices."""
    steps = {plan.model.demand.gpu_model: _steps(plan, result.currency) for plan in result.plans}
    if not any(steps.values()):
        if all(plan.model.demand.all_rented for plan in result.plans):
            return ["All GPUs are rented. Whether to buy takes the prices of owning and renting."]
        return ["What to buy cannot be decided without a node listing and prices."]
    if len(steps) == 1:
        return [sentence(step) for each in steps.values() for step in each]
    firsts = {model: each[0] if each else "undecided" for model, each in steps.items()}
    others = [f"{model}: {step}." for model, each in steps.items() for step in each[1:]]
    return [" ".join(f"{model}: {step}." for model, step in firsts.items()), *others]


def _steps(plan: Plan, currency: str) -> list[str]:
    if plan.expansion:
        if (spare := plan.leases["as_is"].gpus) and plan.expansion.adds_none:
            return [f"buy no more, and lease out {spare:,}"]
        steps = expansion_document.decision(plan.expansion, currency)
        return steps or ["lease none out, and give prices to see whether to buy"]
    if not (best := cheapest_of(plan.sizings["as_is"])):
        return []
    if not best.fleet.gpus:
        return [f"buy none, as renting {way_to_pay(best)} is cheapest"]
    rest = ", and rent the peaks" * (best.sizing == "mix")
    return [f"{'buy' if best.terms == 'owned' else 'reserve'} {best.fleet.gpus:,} in all{rest}"]


def _demand_parts(outlook: Outlook, model: ModelOutlook, prefix: str) -> list[Section]:
    sentences = [_trust(model.as_is), _rhythm(model)]
    chart, table = _over_time(outlook, model), _ahead(outlook, model)
    hours = Axis("hour of the day", ticks={hour: f"{hour:02}:00" for hour in range(0, DAY, 3)})
    daily = Chart(
        "Mean demand at each hour of the day.",
        hours,
        Axis("GPUs"),
        [Line("mean demand", range(DAY), model.by_hour)],
    )
    weekly = []
    if model.by_weekday:
        weekly = [Table(["", *_WEEKDAYS], [Row(["mean GPUs", *map(gpus, model.by_weekday)])])]
    return [
        Section(f"{prefix}Demand", [*sentences, chart, table]),
        Section(f"{prefix}Daily and weekly pattern", [daily, *weekly], page_only=True),
    ]


def _trust(projection: Projection) -> str:
    if not (test := projection.backtest):
        return (
            "Not back-tested, which takes two weeks of history with demand in them. The range is "
            f"only that of {percent(INTERVAL)} of past hours."
        )
    errors = " and ".join(f"{percent(e, 1)} for {_METHODS[way]}" for way, e in test.errors.items())
    held = "Three weeks of history would measure how often the interval holds."
    if test.coverage is not None:
        held = f"The {percent(INTERVAL)} interval held {percent(test.coverage)} of unseen hours."
    return (
        f"Back-tested a week ahead from {test.origins} of your days, the hourly error was "
        f"{errors}; {_METHODS[test.winner]} is used. {held}"
    )


def _rhythm(model: ModelOutlook) -> str:
    swings = []
    hours = [f"at {hour:02}:00" for hour in range(DAY)]
    for means, names in (
        (model.by_hour, hours),
        (model.by_weekday, [f"on {d}" for d in _WEEKDAYS]),
    ):
        if means and gpus(min(means)) != gpus(max(means)):
            low, high = (f"{gpus(m)} {names[means.index(m)]}" for m in (min(means), max(means)))
            swings.append(f"from {low} to {high}")
    return f"On average it runs {', and '.join(swings)}." if swings else "It has no daily pattern."


def _ahead(outlook: Outlook, model: ModelOutlook) -> Table:
    cases, rows, hours = list(model.cases.values()), [], len(model.as_is.ahead)

    def add(when: str, means: list[float], ends: tuple[float, float]) -> None:
        rows.append(Row([when, gpus(means[0]), between(*ends, gpus), *map(gpus, means[1:])]))

    add("history", [c.past.mean() for c in cases], (cases[0].past.min(), cases[0].past.max()))
    step, unit = (WEEK, "week") if hours >= WEEK else (DAY, "day")
    for first in range(0, hours, step):
        means = [case.mean(first, step) for case in cases]
        add(f"forecast: {unit} {first // step + 1}", [mean[0] for mean in means], means[0][1:])
    for years in outlook.scenario.milestones_years:
        grown = [case.at(years, outlook.scenario) for case in cases]
        when = f"scenario: in {length(years)}" if years else "scenario: now"
        add(when, [each.mean() for each in grown], (grown[0].min(), grown[0].max()))
    note = (
        "A forecast's range is its interval; the others run from the quietest hour to the peak. "
        "Past the length of the history, or four weeks, there are only scenarios: recent demand, "
        "grown as assumed."
    )
    return Table(
        ["", "mean GPUs", "range of an hour", "without waste"][: 2 + len(cases)], rows, [note]
    )


def _over_time(outlook: Outlook, model: ModelOutlook) -> Chart:
    now, past = model.as_is, model.as_is.past[-RECENT:]
    ahead = range(len(now.ahead))
    lines = [
        Line("history", range(-len(past), 0), past.tolist()),
        Line("forecast", ahead, now.ahead.tolist(), (now.low.tolist(), now.high.tolist())),
    ]
    if model.without_waste:
        lines.append(Line("without waste", ahead, model.without_waste.ahead.tolist()))
    if capacity := model.demand.capacity_gpus:
        lines.append(Line("capacity", [-len(past), ahead[-1]], [capacity] * 2, dashed=True))
    zone, ticks = ZoneInfo(outlook.timezone), dict[float, str]()
    for hour in range(-len(past), len(ahead)):
        if not (time := from_ms(outlook.history.end_ms + hour * HOUR_MS).astimezone(zone)).hour:
            ticks[hour] = f"{time:%d %b}"
    return Chart("Hourly demand, past and forecast.", Axis(ticks=ticks), Axis("GPUs"), lines)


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
    sizing = plan.expansion.sizing if plan.expansion else sizing
    saving = sizing.saving_per_year
    note = "" if saving is None else f"a year against the peak: {way_to_pay(sizing.options[0])}"
    if sizing.peak_gpus:
        figures.append(
            Figure("Cheapest mix saves", numbers.money(saving, result.currency), note=note)
        )
    note = f"of {gpus(lease.capacity_gpus)} GPUs" if lease else ""
    return [*figures, Figure("Could lease out", gpus(lease.gpus if lease else None), note=note)]


def _buying(result: Forecast, plan: Plan, prefix: str) -> list[Section]:
    rows, sentences, currency = [], [], result.currency
    for case, sizing in plan.sizings.items():
        for number, option in enumerate(sizing.options):
            use = option.fleet.utilization
            cells = [
                "" if number else CASES[case],
                way_to_pay(option),
                numbers.DASH if use is None else percent(use),
                percent(option.fleet.on_demand_share),
                money(option.cost_per_year, currency),
            ]
            rows.append(Row(cells))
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
    title = "If you had no GPUs" if plan.expansion else "What to buy, in this scenario"
    anew = [Section(prefix + title, [Table(header, rows, text_columns=2)])] if rows else []
    if not plan.expansion:
        return anew
    added = expansion_document.section(plan.expansion, currency, prefix)
    return [added, Section(f"{prefix}What to lease out", sentences), *anew]


def _missing(plan: Plan) -> list[str]:
    hourly, coverage = plan.prices.hourly, plan.model.demand.telemetry_coverage
    missing = expansion_document.missing(plan.expansion, plan.model.demand.all_rented)
    if coverage == 0:
        missing.append("Waste: add telemetry of the same time.")
    elif coverage and coverage < 0.95:
        missing.append(f"Waste in the {percent(1 - coverage)} of demand that has no telemetry.")
    if "owned" not in hourly and "reserved" not in hourly:
        missing.append("What your own GPUs cost: give --rate or --reserved, or configure `rates`.")
    if "on_demand" not in hourly:
        missing.append("The cheapest mix: give --on-demand, or an on_demand rate.")
    return missing


def _as_json(result: Forecast) -> dict[str, Any]:
    outlook = result.outlook
    start, end = (iso_utc(from_ms(ms)) for ms in (outlook.history.start_ms, outlook.history.end_ms))
    return {
        "window": {"start": start, "end": end},
        "timezone": outlook.timezone,
        "currency": result.currency,
        "interval": INTERVAL,
        "assumptions": asdict(outlook.scenario)
        | {"buffer": result.buffer, "leased": result.leased},
        "models": [
            {
                "gpu_model": plan.model.demand.gpu_model,
                "capacity_gpus": plan.model.demand.capacity_gpus,
                "telemetry_coverage": plan.model.demand.telemetry_coverage,
                "prices": prices_json(plan.prices),
                "assumed_per_gpu_hour": assumed_json(plan.prices),
                "expansion": expansion_document.as_json(plan.expansion),
                "pattern": {"by_hour": plan.model.by_hour, "by_weekday": plan.model.by_weekday},
                **{case: _case(result, plan, case) for case in CASES},
            }
            for plan in result.plans
        ],
    }


def _as_rows(result: Forecast) -> list[dict[str, Any]]:
    return [
        {"gpu_model": plan.model.demand.gpu_model, "case": case, **hour}
        for plan in result.plans
        for case, projection in plan.model.cases.items()
        for hour in _hours(result, projection)
    ]


def _case(result: Forecast, plan: Plan, case: str) -> dict[str, Any] | None:
    if not (projection := plan.model.cases.get(case)):
        return None
    scenario, sizing, test = result.outlook.scenario, plan.sizings[case], projection.backtest
    grown = {years: projection.at(years, scenario) for years in scenario.milestones_years}
    past = projection.past
    return {
        "history": {"gpu_hours": past.sum(), "mean_gpus": past.mean(), "peak_gpus": past.max()},
        "method": projection.method,
        "backtest": test
        and {"weeks": test.origins, "errors": test.errors, "coverage": test.coverage},
        "scenarios": [
            {"years": years, "mean_gpus": gpus.mean(), "peak_gpus": gpus.max()}
            for years, gpus in grown.items()
        ],
        "options": [option_json(option) for option in sizing.options],
        "saving_per_year": sizing.saving_per_year,
        "lease": asdict(plan.leases[case]) if case in plan.leases else None,
        "forecast": _hours(result, projection),
    }


def _hours(result: Forecast, projection: Projection) -> list[dict[str, Any]]:
    end_ms = result.outlook.history.end_ms
    edges = (projection.ahead.tolist(), projection.low.tolist(), projection.high.tolist())
    return [
        {"time": iso_utc(from_ms(end_ms + hour * HOUR_MS)), "gpus": gpus, "low": low, "high": high}
        for hour, (gpus, low, high) in enumerate(zip(*edges, strict=True))
    ]
