"""Demand ahead, joined with what to do about it."""

from dataclasses import asdict, dataclass
from typing import Any

from gpuledger.billing.forecast.methods import INTERVAL
from gpuledger.billing.forecast.outlook import ModelOutlook, Outlook, Projection
from gpuledger.plan.buy import Lease, Sizing
from gpuledger.plan.buy_document import option_json, prices_json
from gpuledger.plan.prices import Prices
from gpuledger.records.times import HOUR_MS, from_ms, iso_utc

CASES = {"as_is": "as it is", "without_waste": "without waste"}


@dataclass(frozen=True)
class Plan:
    model: ModelOutlook
    prices: Prices
    sizings: dict[str, Sizing]  # by case
    leases: dict[str, Lease]  # by case; none where the capacity is unknown


@dataclass(frozen=True)
class Forecast:
    outlook: Outlook
    plans: list[Plan]
    buffer: float
    leased: float
    currency: str


def as_json(result: Forecast) -> dict[str, Any]:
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
                "pattern": {"by_hour": plan.model.by_hour, "by_weekday": plan.model.by_weekday},
                **{case: _case(result, plan, case) for case in CASES},
            }
            for plan in result.plans
        ],
    }


def as_rows(result: Forecast) -> list[dict[str, Any]]:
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
