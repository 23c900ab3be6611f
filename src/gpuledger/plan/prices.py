"""What each way of having a GPU costs. Every price is the user's own; none has a default."""

import time
from dataclasses import dataclass, field, replace
from datetime import tzinfo

from gpuledger.config import Config
from gpuledger.config.globs import closeness, fits
from gpuledger.config.rates import TERMS, Rate, model_fits
from gpuledger.config.settings import zone_of
from gpuledger.ledger.pricing import owned_cost

Ends = tuple[float, float]  # low and high


@dataclass(frozen=True)
class Purchase:
    """Money is for `gpus` GPUs together."""

    price: Ends
    gpus: float
    years: float
    resale: float = 0
    running_per_year: float | None = None  # None: not given, and so not counted
    power_per_gpu_hour: float | None = 0  # apart from the running cost; None: not known

    def hourly(self, years: float | None = None) -> Ends:
        low, high = (
            owned_cost(
                price,
                years or self.years,
                self.gpus,
                resale=self.resale,
                upkeep_per_year=self.running_per_year or 0,
            ).total
            + (self.power_per_gpu_hour or 0)
            for price in self.price
        )
        return low, high


@dataclass(frozen=True)
class Prices:
    hourly: dict[str, Ends] = field(default_factory=dict)  # of a GPU, by terms; absent: unknown
    sources: dict[str, str] = field(default_factory=dict)
    purchase: Purchase | None = None

    def middle(self, terms: str) -> float | None:
        return sum(self.hourly[terms]) / 2 if terms in self.hourly else None

    def with_price(self, terms: str, hourly: float, source: str) -> "Prices":
        purchase = None if terms == "owned" else self.purchase
        ends = (hourly, hourly)
        return Prices(self.hourly | {terms: ends}, self.sources | {terms: source}, purchase)

    def with_purchase(self, purchase: Purchase, source: str) -> "Prices":
        priced = self.with_price("owned", 0, source)
        return replace(priced, hourly=self.hourly | {"owned": purchase.hourly()}, purchase=purchase)


def configured(
    config: Config, gpu_model: str | None, cluster: str | None, at_ms: int, zone: tzinfo
) -> tuple[Prices, list[str]]:
    """The rates in effect for this model, one for each of the terms; and what is doubtful."""
    prices, notes, catalog = Prices(), list[str](), config.catalog()
    if config.rate is not None:
        return prices.with_price("owned", config.rate, "--rate, or `rate`"), notes
    fitting = [
        (number, rate)
        for number, rate in enumerate(config.rates)
        if rate.holds_at(at_ms, zone)
        and (cluster is None or not rate.cluster or fits(rate.cluster, cluster))
        and (not rate.gpu_model or (gpu_model and model_fits(rate.gpu_model, gpu_model, catalog)))
    ]
    if gpu_model is None and any(rate.gpu_model for rate in config.rates):
        notes.append("Rates that name a GPU model are used only with --gpu MODEL.")
    for terms in TERMS:
        offers = [(number, rate) for number, rate in fitting if rate.terms == terms]
        if not offers:
            continue
        best = max(_rank(rate) for _, rate in offers)
        (number, rate), *others = [offer for offer in offers if _rank(offer[1]) == best]
        if rival := [n for n, other in others if getattr(other, terms) != getattr(rate, terms)]:
            notes.append(
                f"rates[{number}] and rates[{rival[0]}] give different {terms} prices for these "
                "GPUs, so neither is used. Give the price as an option."
            )
        elif rate.owned:
            purchase = _purchase(config, rate, gpu_model, rate.cluster or cluster, at_ms, zone)
            prices = prices.with_purchase(purchase, f"rates[{number}]")
        else:
            prices = prices.with_price(terms, getattr(rate, terms), f"rates[{number}]")
    return prices, notes


def _rank(rate: Rate) -> tuple[object, ...]:
    """A price for the model at large comes before one for some queue or nodes."""
    return not rate.queue, not rate.node, bool(rate.gpu_model), *rate.rank()


def _purchase(
    config: Config, rate: Rate, model: str | None, cluster: str | None, at_ms: int, zone: tzinfo
) -> Purchase:
    owned = rate.owned
    assert owned
    gpu = config.catalog().find(model) if model and " + " not in model else None
    watts = gpu.power_w if gpu and owned.watts is None else owned.watts
    tariffs = [
        entry
        for entry in config.electricity
        if entry.holds_at(at_ms, zone) and (not entry.cluster or fits(entry.cluster, cluster))
    ]
    tariff, power = max(tariffs, key=lambda entry: closeness(entry.cluster), default=None), None
    if tariff and tariff.price_per_kwh == 0:
        power = 0.0
    elif tariff and tariff.price_per_kwh and watts is not None:
        power = owned_cost(
            0,
            1,
            1,
            watts=watts + owned.host_watts,
            pue=tariff.pue,
            price_per_kwh=tariff.price_per_kwh,
        ).power
    upkeep = owned.space_per_year + owned.network_per_year + owned.staff_per_year
    price = (owned.purchase, owned.purchase)
    return Purchase(price, owned.gpus, owned.life_years, owned.resale, upkeep, power)


def rates_today(
    config: Config, gpu_model: str, cluster: str | None = None
) -> tuple[dict[str, float | None], dict[str, str], list[str]]:
    """The rates, their sources, and doubts. GPUs that are paid for anyway are used first."""
    prices, notes = configured(config, gpu_model, cluster, int(time.time() * 1e3), zone_of(config))
    usual = next((terms for terms in ("owned", "reserved") if terms in prices.hourly), "on_demand")
    names = {"rate": usual, "on_demand_rate": "on_demand", "spot_rate": "spot"}
    return (
        {name: prices.middle(terms) for name, terms in names.items()},
        {name: prices.sources.get(terms, "") for name, terms in names.items()},
        notes,
    )
