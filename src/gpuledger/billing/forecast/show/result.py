"""Demand ahead, joined with what to do about it."""

from dataclasses import dataclass

from gpuledger.billing.forecast.outlook import ModelOutlook, Outlook
from gpuledger.plan.buy import Lease, Sizing
from gpuledger.plan.prices import Prices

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
