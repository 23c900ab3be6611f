"""Whether to own GPUs or rent them, how many, and how many are spare."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gpuledger.plan.prices import Ends, Prices

Hours = NDArray[np.float64]  # the GPUs wanted in each of some equally likely hours
YEAR_HOURS = 8760


@dataclass(frozen=True)
class Fleet:
    gpus: int  # paid for whether used or not
    utilization: float | None
    on_demand_share: float  # of all the GPU-hours wanted
    cost_per_year: float


@dataclass(frozen=True)
class Lease:
    capacity_gpus: float
    kept_gpus: int  # the peak, the buffer, and what is usually down
    gpus: int
    break_even_price: float | None  # of a GPU-hour that a tenant pays for


def fleet_of(gpus: int, wanted: Hours, hourly: float, on_demand: float) -> Fleet:
    """What these GPUs cannot serve is rented by the hour."""
    over, mean = float(np.maximum(wanted - gpus, 0).mean()), float(wanted.mean())
    cost = YEAR_HOURS * (gpus * hourly + over * on_demand)
    return Fleet(gpus, (mean - over) / gpus if gpus else None, over / mean if mean else 0, cost)


def for_peak(peak: float, wanted: Hours, hourly: float, unit: int = 1) -> Fleet:
    return fleet_of(_whole(peak / unit) * unit, wanted, hourly, 0)


def cheapest(wanted: Hours, hourly: float, on_demand: float, unit: int = 1) -> Fleet:
    """One more GPU pays while the share of hours that need it is over hourly ÷ on_demand."""
    if hourly >= on_demand:
        return fleet_of(0, wanted, hourly, on_demand)
    units = float(np.quantile(wanted, 1 - hourly / on_demand, method="inverted_cdf")) / unit
    near = [fleet_of(n * unit, wanted, hourly, on_demand) for n in (int(units), _whole(units))]
    return min(near, key=lambda fleet: fleet.cost_per_year)


def spare(
    capacity: float, down: float, peak: float, buffer: float, hourly: float | None, leased: float
) -> Lease:
    """`leased` is the share of a spare GPU's hours that tenants pay for."""
    kept = _whole(peak * (1 + buffer) + down)
    price = None if hourly is None else hourly / leased
    return Lease(capacity, kept, max(math.floor(capacity - kept + 1e-6), 0), price)


def _whole(gpus: float) -> int:
    return math.ceil(gpus - 1e-6)


COMMITTED = ("owned", "reserved")


@dataclass(frozen=True)
class Interruptions:
    every_s: float  # on average, of one job
    checkpoint_s: float
    restart_s: float

    @property
    def paid_per_useful_hour(self) -> float:
        """Daly's (2006) expected run time under random failures, with free checkpoints."""
        stretch = self.checkpoint_s / self.every_s
        redone = math.expm1(stretch) / stretch if stretch else 1
        return math.exp(self.restart_s / self.every_s) * redone


@dataclass(frozen=True)
class Option:
    terms: str
    sizing: str | None  # "peak", or "mix": with the rest on demand
    fleet: Fleet  # its cost is at the middle of the price's range
    cost_per_year: Ends
    used_gpus: float  # on average

    @property
    def cost_per_used_hour(self) -> Ends:
        low, high = (cost / YEAR_HOURS / self.used_gpus for cost in self.cost_per_year)
        return low, high


def at_utilization(
    gpus: int, utilization: float, prices: Prices, spot: Interruptions
) -> list[Option]:
    used, options = gpus * utilization, []
    for terms in COMMITTED:
        if (hourly := prices.middle(terms)) is not None:
            held = Fleet(gpus, utilization, 0, gpus * hourly * YEAR_HOURS)
            options.append(_committed(terms, None, held, prices, used))
    return _cheapest_first(options + _by_the_hour(used, prices, spot))


def for_demand(
    wanted: Hours, peak: float, prices: Prices, spot: Interruptions | None = None, unit: int = 1
) -> list[Option]:
    """GPUs are bought `unit` at a time."""
    used, on_demand, options = float(wanted.mean()), prices.middle("on_demand"), []
    if not used:
        return []
    for terms in COMMITTED:
        if (hourly := prices.middle(terms)) is None:
            continue
        step = unit if terms == "owned" else 1
        whole = for_peak(peak, wanted, hourly, step)
        options.append(_committed(terms, "peak", whole, prices, used))
        if on_demand is not None:
            mix = cheapest(wanted, hourly, on_demand, step)
            if 0 < mix.gpus < whole.gpus:
                options.append(_committed(terms, "mix", mix, prices, used))
    return _cheapest_first(options + _by_the_hour(used, prices, spot))


def useful_hour_prices(prices: Prices, spot: Interruptions | None) -> dict[str, float]:
    """Of the terms that are paid only while used."""
    paid = {"on_demand": 1.0} | ({"spot": spot.paid_per_useful_hour} if spot else {})
    return {t: prices.hourly[t][0] * hours for t, hours in paid.items() if t in prices.hourly}


def break_even(hourly: Ends, rented: float) -> tuple[float | None, float | None]:
    """The utilization above which committing is cheaper; None where it never is."""
    low, high = (cost / rented if rented and cost <= rented else None for cost in hourly)
    return low, high


def _committed(terms: str, sizing: str | None, held: Fleet, prices: Prices, used: float) -> Option:
    low, high = prices.hourly[terms]
    half = held.gpus * YEAR_HOURS * (high - low) / 2
    return Option(terms, sizing, held, (held.cost_per_year - half, held.cost_per_year + half), used)


def _by_the_hour(used: float, prices: Prices, spot: Interruptions | None) -> list[Option]:
    costs = {t: used * YEAR_HOURS * price for t, price in useful_hour_prices(prices, spot).items()}
    return [
        Option(terms, None, Fleet(0, None, 1, cost), (cost, cost), used)
        for terms, cost in costs.items()
    ]


def _cheapest_first(options: list[Option]) -> list[Option]:
    return sorted(options, key=lambda option: option.fleet.cost_per_year)


@dataclass(frozen=True)
class Sizing:
    """The ways to serve one demand, cheapest first."""

    mean_gpus: float
    peak_gpus: float
    options: list[Option]

    @property
    def for_peak(self) -> Option | None:
        return next((option for option in self.options if option.sizing == "peak"), None)

    @property
    def saving_per_year(self) -> float | None:
        """Of the cheapest mix against the peak; None unless both sides have a price."""
        if not self.for_peak or all(option.terms != "on_demand" for option in self.options):
            return None
        return self.for_peak.fleet.cost_per_year - self.options[0].fleet.cost_per_year


@dataclass(frozen=True)
class Comparison:
    prices: Prices
    spot: Interruptions
    years: float
    gpu_model: str | None
    options: list[Option]  # cheapest first; none where the use is unknown
    utilization: float | None = None  # as given
    demand: Sizing | None = None

    def break_evens(
        self, terms: str = "owned", years: float | None = None
    ) -> dict[str, tuple[float | None, float | None]]:
        """Against each of the terms that are paid by the hour."""
        if terms not in self.prices.hourly:
            return {}
        hourly = self.prices.hourly[terms]
        if years and self.prices.purchase:
            hourly = self.prices.purchase.hourly(years)
        rented = useful_hour_prices(self.prices, self.spot)
        return {other: break_even(hourly, price) for other, price in rented.items()}

    @property
    def lives_years(self) -> list[float]:
        return sorted({3, 4, 5, self.years}) if self.prices.purchase else []


def size(
    wanted: Hours, peak: float, prices: Prices, spot: Interruptions | None = None, unit: int = 1
) -> Sizing:
    return Sizing(float(wanted.mean()), peak, for_demand(wanted, peak, prices, spot, unit))
