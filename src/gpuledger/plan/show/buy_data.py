"""`plan buy` as JSON and as rows."""

from dataclasses import asdict
from typing import Any

from gpuledger.billing.forecast.outlook import Scenario
from gpuledger.plan.buy.compare import COMMITTED
from gpuledger.plan.buy.decision import Comparison
from gpuledger.plan.show.buy_options import ends_json, option_json, prices_json


def as_json(result: Comparison, scenario: Scenario | None, currency: str) -> dict[str, Any]:
    demand = None
    if result.demand and scenario:
        demand = {
            "mean_gpus": result.demand.mean_gpus,
            "peak_gpus": result.demand.peak_gpus,
            "growth": scenario.growth,
            "delivery_years": scenario.delivery_years,
        }
    lost = 1 - 1 / result.spot.paid_per_useful_hour
    purchase = result.prices.purchase
    return {
        "currency": currency,
        "gpu_model": result.gpu_model,
        "years": result.years,
        "utilization": result.utilization,
        "demand": demand,
        "prices": prices_json(result.prices),
        "interruptions": {**asdict(result.spot), "lost_share": lost},
        "break_even_utilization": {terms: _break_evens(result, terms) for terms in COMMITTED},
        "lives": [
            {
                "years": years,
                "cost_per_gpu_hour": ends_json(purchase.hourly(years)),
                "break_even_utilization": _break_evens(result, "owned", years),
            }
            for years in result.lives_years
            if purchase
        ],
        "options": [option_json(option) for option in result.options],
    }


def as_rows(result: Comparison, currency: str) -> list[dict[str, Any]]:
    """A row for each option; where the use is unknown, for each price."""
    rows = []
    for row in [*map(option_json, result.options)] or [{"terms": t} for t in result.prices.hourly]:
        terms = row["terms"]
        row["price_per_gpu_hour"] = ends_json(result.prices.hourly[terms])
        if terms in COMMITTED:
            row |= {f"break_even_{t}": ends for t, ends in _break_evens(result, terms).items()}
        flat: dict[str, Any] = {}
        for key, value in row.items():
            ranged = isinstance(value, dict)
            flat |= {f"{key}_{end}": value[end] for end in value} if ranged else {key: value}
        rows.append(flat | {"years": result.years, "currency": currency})
    return rows


def _break_evens(result: Comparison, terms: str, years: float | None = None) -> dict[str, Any]:
    return {other: ends_json(ends) for other, ends in result.break_evens(terms, years).items()}
