"""Prices and ways to pay, in the words and JSON that `plan buy` and `forecast` share."""

from dataclasses import asdict
from functools import partial
from typing import Any

from gpuledger.plan.buy import Option, Scenario
from gpuledger.plan.prices import Ends, Prices
from gpuledger.plan.wording import ends_json
from gpuledger.render import numbers
from gpuledger.render.document import (
    Assumption,
)
from gpuledger.render.numbers import between

NAMES = {"owned": "own", "reserved": "reserved", "on_demand": "on demand", "spot": "spot"}
_OWN_COSTS = "Give your own in the configured rate, or to plan buy as --running-cost."


def money(ends: Ends, currency: str, largest: float | None = None) -> str:
    """A price or a range of prices."""
    return between(*ends, partial(numbers.money, currency=currency, largest=largest))


def gpus(count: float | None) -> str:
    return numbers.quantity(round(count, 1) if count and count >= 1 else count)


def length(years: float) -> str:
    """A number of years in the unit that suits it: `18 months`."""
    days = years * 365
    count, unit = (years, "year") if years >= 1 else (years * 12, "month")
    if days < 60 and abs(count - 1) > 1e-6:
        count, unit = days, "day"
    return numbers.quantity(count, unit if round(count, 2) == 1 else f"{unit}s")


def way_to_pay(option: Option) -> str:
    """A way to pay, in words: `own 64 + on demand`."""
    if not option.fleet.gpus:
        return NAMES[option.terms]
    held = f"{'own' if option.terms == 'owned' else 'reserve'} {option.fleet.gpus:,}"
    return held + {"peak": ", the peak", "mix": " + on demand", None: ""}[option.sizing]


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


def assumed_json(prices: Prices) -> dict[str, float]:
    assumed = prices.purchase.assumed if prices.purchase else {}
    return {name: cost for name, (cost, _) in assumed.items()}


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
            for name, (cost, _) in bought.assumed.items():
                text += f", {numbers.money(cost, currency)} a GPU-hour for {name} by default"
        stated.append(Assumption(NAMES[terms].capitalize(), text, prices.sources[terms]))
    return stated


def assumed_costs(prices: Prices, currency: str) -> list[str]:
    """The defaults that the cost of owning rests on, to stand beside the answer."""
    if not (prices.purchase and prices.purchase.assumed):
        return []
    parts = (
        f"{numbers.money(cost, currency)} a GPU-hour for {name}, from {basis}"
        for name, (cost, basis) in prices.purchase.assumed.items()
    )
    return [f"Owning includes defaults: {'; and '.join(parts)}. {_OWN_COSTS}"]


def scenario_assumptions(scenario: Scenario) -> list[Assumption]:
    delivery = f"in {length(scenario.delivery_years)}" if scenario.delivery_years else "at once"
    return [
        Assumption("Demand", "each job's work once, as if it had never waited; hourly means"),
        Assumption("Growth", f"{numbers.quantity(100 * scenario.growth)}% a year", "--growth"),
        Assumption("Delivery", f"new GPUs work {delivery}", "--delivery"),
    ]
