"""Prices and ways to pay, as `plan buy` and `forecast` both show them."""

from dataclasses import asdict
from functools import partial
from typing import Any

from gpuledger.billing.forecast.outlook import Scenario
from gpuledger.plan.buy.compare import Option
from gpuledger.plan.buy.prices import Ends, Prices
from gpuledger.render import numbers
from gpuledger.render.answer import Assumption, between

NAMES = {"owned": "own", "reserved": "reserved", "on_demand": "on demand", "spot": "spot"}


def money(ends: Ends, currency: str, largest: float | None = None) -> str:
    return between(*ends, partial(numbers.money, currency=currency, largest=largest))


def gpus(count: float | None) -> str:
    return numbers.quantity(round(count, 1) if count and count >= 1 else count)


def length(years: float) -> str:
    days = years * 365
    count, unit = (years, "year") if years >= 1 else (years * 12, "month")
    if days < 60 and abs(count - 1) > 1e-6:
        count, unit = days, "day"
    return numbers.quantity(count, unit if round(count, 2) == 1 else f"{unit}s")


def name(option: Option) -> str:
    if not option.fleet.gpus:
        return NAMES[option.terms]
    held = f"{'own' if option.terms == 'owned' else 'reserve'} {option.fleet.gpus:,}"
    return held + {"peak": ", the peak", "mix": " + on demand", None: ""}[option.sizing]


def ends_json(ends: tuple[float | None, float | None] | None) -> dict[str, float | None] | None:
    return ends and {"low": ends[0], "high": ends[1]}


def option_json(option: Option) -> dict[str, Any]:
    fleet = asdict(option.fleet)
    return {
        "terms": option.terms,
        "sizing": option.sizing,
        "committed_gpus": fleet.pop("gpus"),
        **fleet,
        "cost_per_year": ends_json(option.cost_per_year),
        "cost_per_used_gpu_hour": ends_json(option.cost_per_used_hour),
    }


def prices_json(prices: Prices) -> dict[str, Any]:
    return {terms: ends_json(prices.hourly.get(terms)) for terms in NAMES}


def price_assumptions(prices: Prices, currency: str) -> list[Assumption]:
    stated = []
    for terms in (terms for terms in NAMES if terms in prices.hourly):
        text = f"{money(prices.hourly[terms], currency)} a GPU-hour"
        text += ", used or not" if terms in ("owned", "reserved") else ""
        if terms == "owned" and (bought := prices.purchase):
            text += f": {money(bought.price, currency)} for {bought.gpus:,g} GPUs"
            text += f" over {length(bought.years)}, {numbers.money(bought.resale, currency)} resale"
            if bought.running_per_year:
                text += f", {numbers.money(bought.running_per_year, currency)} a year to run"
            if power := bought.power_per_gpu_hour:
                text += f", {numbers.money(power, currency)} a GPU-hour for power at full draw"
        stated.append(Assumption(NAMES[terms].capitalize(), text, prices.sources[terms]))
    return stated


def uncounted_costs(prices: Prices) -> list[str]:
    if prices.purchase and prices.purchase.running_per_year is None:
        return [
            "Power, space and staff are not counted, which favours owning: give --running-cost."
        ]
    if prices.purchase and prices.purchase.power_per_gpu_hour is None:
        return ["Power is not counted, which favours owning: the rate needs `watts` and a tariff."]
    return []


def scenario_assumptions(scenario: Scenario) -> list[Assumption]:
    delivery = f"in {length(scenario.delivery_years)}" if scenario.delivery_years else "at once"
    return [
        Assumption("Demand", "each job's work once, as if it had never waited; hourly means"),
        Assumption("Growth", f"{numbers.quantity(100 * scenario.growth)}% a year", "--growth"),
        Assumption("Delivery", f"new GPUs work {delivery}", "--delivery"),
    ]
