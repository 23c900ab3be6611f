"""The answer of `plan buy`."""

from dataclasses import asdict

import numpy as np

from gpuledger.billing.forecast.outlook import Scenario
from gpuledger.plan.buy.compare import COMMITTED, useful_hour_prices
from gpuledger.plan.buy.decision import Comparison
from gpuledger.plan.show import buy_data
from gpuledger.plan.show import buy_options as words
from gpuledger.plan.show.buy_options import NAMES, money
from gpuledger.render import dates, numbers
from gpuledger.render.answer import (
    Answer,
    Assumption,
    Axis,
    Chart,
    Figure,
    Line,
    Mark,
    Part,
    between,
)
from gpuledger.render.tables import Row, Table

_UNPRICED = {
    "owned": "The purchase price: give --price and --gpus.",
    "reserved": "The reserved price: give --reserved.",
    "on_demand": "The on-demand price: give --on-demand.",
    "spot": "The spot price: give --spot.",
}
_VERBS = {"owned": "Owning", "reserved": "Reserving"}


def answer(
    result: Comparison, scenario: Scenario | None, currency: str, warnings: list[str]
) -> Answer:
    prices = result.prices
    missing = [text for terms, text in _UNPRICED.items() if terms not in prices.hourly]
    if not result.options:
        missing.append("How much they would be used: give --utilization, or files of jobs.")
    assumptions = words.price_assumptions(prices, currency)
    if "spot" in prices.hourly:
        every, saved, restart = map(dates.duration, asdict(result.spot).values())
        text = (
            f"every {every} on spot, with a checkpoint every {saved} and {restart} to restart, so "
            f"{numbers.percent(1 - 1 / result.spot.paid_per_useful_hour, 1)} of paid time is lost"
        )
        flags = "--interrupted-every, --checkpoint-every, --restart"
        assumptions.append(Assumption("Interruptions", text, flags))
    assumptions += words.scenario_assumptions(scenario) if scenario else []
    assumptions.append(
        Assumption("Money", "prices stay as they are, and capital earns no interest")
    )
    headline, *lead = _sentences(result, currency)
    return Answer(
        subject="Own or rent" + (f": {result.gpu_model}" if result.gpu_model else ""),
        headline=headline,
        lead=lead,
        figures=_figures(result, currency),
        parts=[*_options(result, currency), *_break_even(result, currency)],
        assumptions=assumptions,
        missing=words.uncounted_costs(prices) + missing,
        warnings=warnings,
        json=buy_data.as_json(result, scenario, currency),
        rows=buy_data.as_rows(result, currency),
    )


def _use(ends: tuple[float | None, float | None]) -> str:
    low, high = ends
    if low is None:
        return "never"
    return (
        f"{numbers.percent(low)} to never" if high is None else between(low, high, numbers.percent)
    )


def _sentences(result: Comparison, currency: str) -> list[str]:
    said, options = [], result.options
    if len(options) > 1:
        best = options[0]
        use = (
            f"At {numbers.percent(result.utilization)} use"
            if result.utilization
            else "For this demand"
        )
        cost = money(_total(best.cost_per_year, result), currency)
        way = f"{'to ' if best.fleet.gpus else ''}{words.name(best)}"
        said.append(f"{use}, the cheapest is {way}: {cost} over {words.length(result.years)}.")
        rivals = [o for o in options if o.terms != best.terms]
        if rival := next((o for o in rivals if o.cost_per_year[0] < best.cost_per_year[1]), None):
            said.append(f"At one end of the price's range, {NAMES[rival.terms]} is cheaper.")
    for terms in COMMITTED:
        for other, ends in list(result.break_evens(terms).items())[:1]:
            against = f"{money(result.prices.hourly[other], currency)} {NAMES[other]}"
            verdict = "never breaks even" if ends[0] is None else f"breaks even at {_use(ends)} use"
            if ends[0] is not None and ends[1] is None:
                verdict = f"breaks even at {numbers.percent(ends[0])} use at best, and maybe never,"
            said.append(f"{_VERBS[terms]} {verdict} against {against}.")
    if not said:
        known = (f"{NAMES[t]} {money(ends, currency)}" for t, ends in result.prices.hourly.items())
        said.append(f"The cost of a GPU-hour: {', '.join(known)}.")
    if demand := result.demand:
        model = "" if result.gpu_model in (None, "unknown") else f"{result.gpu_model} "
        said.append(
            f"This is a scenario, not a forecast: demand averages {words.gpus(demand.mean_gpus)} "
            f"{model}GPUs and peaks at {words.gpus(demand.peak_gpus)}."
        )
    return said


def _total(per_year: tuple[float, float], result: Comparison) -> tuple[float, float]:
    return per_year[0] * result.years, per_year[1] * result.years


def _figures(result: Comparison, currency: str) -> list[Figure]:
    figures = []
    if owned := result.prices.hourly.get("owned"):
        figures.append(
            Figure("Owned GPU-hour", money(owned, currency), note="available, used or not")
        )
    rented = useful_hour_prices(result.prices, result.spot)
    for other, ends in result.break_evens().items():
        note = f"use, against {numbers.money(rented[other], currency)} a useful hour"
        figures.append(Figure(f"Break-even, {NAMES[other]}", _use(ends), note=note))
    return figures


def _options(result: Comparison, currency: str) -> list[Part]:
    rows = []
    for option in result.options:
        use = option.fleet.utilization
        cells = [
            words.name(option),
            numbers.DASH if use is None else numbers.percent(use),
            money(option.cost_per_used_hour, currency),
            money(_total(option.cost_per_year, result), currency),
        ]
        rows.append(Row(cells))
    header = ["", "in use", "a useful GPU-hour", f"over {words.length(result.years)}"]
    return [Part("The same work, each way", tables=[Table(header, rows)])] if rows else []


def _break_even(result: Comparison, currency: str) -> list[Part]:
    rows = []
    for years in result.lives_years:
        assert result.prices.purchase
        cost = money(result.prices.purchase.hourly(years), currency)
        rows.append(
            Row([words.length(years), cost, *map(_use, result.break_evens(years=years).values())])
        )
    header = ["kept for", "a GPU-hour", *(f"against {NAMES[t]}" for t in result.break_evens())]
    tables = [Table(header, rows)] if rows else []
    return [Part("Break-even utilization", chart=_chart(result, currency), tables=tables)]


def _chart(result: Comparison, currency: str) -> Chart:
    use, hourly, lines = np.linspace(0.1, 1, 91), result.prices.hourly, []
    for terms in (terms for terms in COMMITTED if terms in hourly):
        low, high = (cost / use for cost in hourly[terms])
        band = (low.tolist(), high.tolist()) if hourly[terms][0] < hourly[terms][1] else None
        lines.append(Line(NAMES[terms], use.tolist(), ((low + high) / 2).tolist(), band))
    rented = useful_hour_prices(result.prices, result.spot)
    lines += [Line(NAMES[t], [0.1, 1], [price] * 2, dashed=True) for t, price in rented.items()]
    crossings = result.break_evens() or result.break_evens("reserved")
    marks = [
        Mark(at, rented[other], numbers.percent(at))
        for other, ends in crossings.items()
        for at in dict.fromkeys(ends)
        if at and at >= 0.1
    ]
    most = 2 * max([*rented.values(), *(high for _, high in hourly.values())])
    return Chart(
        "The cost of a useful GPU-hour against utilization. Owning pays where it is under renting.",
        Axis("utilization", numbers.percent),
        Axis("cost of a useful GPU-hour", lambda cost: numbers.money(cost, currency), most=most),
        lines,
        marks,
    )
