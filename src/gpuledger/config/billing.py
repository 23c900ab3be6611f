"""What teams are charged, credited and allowed to spend."""

from collections.abc import Sequence
from datetime import tzinfo
from decimal import Decimal
from itertools import combinations
from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import BeforeValidator, Field, ValidationInfo, model_validator

from gpuledger.config.globs import fits, is_glob
from gpuledger.config.rates import Electricity, Money, Name, Rate, refuse_overlaps
from gpuledger.config.section import AMOUNT, Dated, Moment, Section, problem

UNITS = ("per_gpu_hour", "per_gpu_memory_gb_hour", "per_million_tokens", "per_unit")
Amount = Annotated[Decimal, Field(gt=0, le=10**12), AMOUNT]
Sharing = Literal["none", "use", "quota"]


def one_or_many(given: Any) -> Any:
    return given if isinstance(given, list) else [given]


class Price(Dated):
    """The first that fits is charged in place of the cost."""

    team: Name | None = None
    gpu_model: Name | None = None
    cluster: Name | None = None
    queue: Name | None = None
    kind: Literal["train", "dev", "inference", "hpc"] | None = None
    item: Name | None = None  # of a usage table
    per_gpu_hour: Money | None = None
    per_gpu_memory_gb_hour: Money | None = None
    per_million_tokens: Money | None = None
    per_unit: Money | None = None

    @property
    def unit(self) -> str:
        return next(unit for unit in UNITS if getattr(self, unit) is not None)

    @model_validator(mode="after")
    def _one_price(self) -> Self:
        if sum(getattr(self, unit) is not None for unit in UNITS) != 1:
            raise problem("it needs exactly one price", f"Give one of: {', '.join(UNITS)}.")
        if (self.item is None) != (self.per_unit is None):
            cure = "Write {item: egress, per_unit: 0.09}."
            raise problem("`item` and `per_unit` go together", cure)
        if self.item and (self.gpu_model or self.queue or self.kind):
            raise problem("an item has no gpu_model, queue or kind", "Remove that key.")
        return self


class Credit(Section):
    date: Moment  # chooses the bill
    amount: Amount
    reason: Name
    team: Name | None = None
    project: Name | None = None
    user: Name | None = None
    job: Name | None = None

    @model_validator(mode="after")
    def _has_receiver(self) -> Self:
        if not (self.team or self.project or self.user):
            raise problem("the credit is to no one", "Give it a team, a project or a user.")
        return self


class Billing(Section):
    issuer: Name = "GPU cluster"
    share: Sharing = "none"
    charge_suspended: bool = True  # a suspended job keeps its GPUs
    quotas: dict[str, Money] = Field(default={})  # by team
    prices: list[Price] = Field(default=[])
    outside: Annotated[list[Name], BeforeValidator(one_or_many)] = Field(default=[])  # teams
    outside_prices: list[Price] = Field(default=[])
    credits: list[Credit] = Field(default=[])

    @property
    def by_tokens(self) -> bool:
        prices = (*self.prices, *self.outside_prices)
        return any(price.per_million_tokens is not None for price in prices)

    @model_validator(mode="after")
    def _prices_can_apply(self) -> Self:
        if self.outside_prices and not self.outside:
            cure = "Name their teams: `outside: [acme]`."
            raise problem("there are no outside tenants", cure, "outside_prices")
        for number, price in enumerate(self.prices):
            if price.team in self.outside:
                cause = f"{price.team!r} is an outside tenant"
                raise problem(cause, "Move this to outside_prices.", "prices", number)
        return self


class Budget(Dated):
    """It renews each `per`, or else runs once between its dates."""

    team: Name | None = None
    project: Name | None = None
    amount: Amount
    per: Literal["month", "quarter", "year"] | None = None

    @model_validator(mode="after")
    def _has_owner_and_period(self) -> Self:
        if not (self.team or self.project):
            raise problem("the budget is no one's", "Give it a team or a project.")
        if not (self.per or (self.start and self.until)):
            raise problem("the budget has no period", "Give `per: month`, or `from` and `until`.")
        return self


MAX_RATES = 500
SYMBOLS = {"USD": "$", "EUR": "€", "GBP": "£"}
# The context in which a closed bill's settings are read: they were accepted once, and stay so.
FROZEN = "frozen"


class MoneyKeys(Section):
    """Keys at the top of the file."""

    rates: list[Rate] = Field(default=[])
    electricity: Annotated[list[Electricity], BeforeValidator(one_or_many)] = Field(default=[])
    billing: Billing = Field(default_factory=Billing)
    budgets: list[Budget] = Field(default=[])

    @model_validator(mode="after")
    def _prices_agree(self, info: ValidationInfo) -> Self:
        if info.context == FROZEN:
            return self
        zone = ZoneInfo(getattr(self, "timezone", None) or "UTC")
        if len(self.rates) > MAX_RATES:
            raise problem(f"there are over {MAX_RATES}", "Join some.", "rates", MAX_RATES)
        if self.rates and getattr(self, "rate", None) is not None:
            cure = "Move it into `rates`, where one that names no GPUs fits all: {reserved: 2.50}."
            raise problem("`rate` would hide all of `rates`", cure, "rate")
        refuse_overlaps(self.rates, zone)
        for (first, one), (second, two) in combinations(enumerate(self.electricity), 2):
            if one.cluster == two.cluster and one.shared_span(two, zone):
                cure = "End one with `until` where the other has `from`."
                raise problem(f"it overlaps electricity[{first}]", cure, "electricity", second)
        if all(entry.price_per_kwh is None for entry in self.electricity):
            for number in (number for number, rate in enumerate(self.rates) if rate.owned):
                cure = "Add `electricity: {price_per_kwh: 0.12, pue: 1.3}`; 0 if space covers it."
                raise problem("owned GPUs need a price for power", cure, "rates", number)
        _refuse_hidden(self.billing.prices, "prices", zone)
        _refuse_hidden(self.billing.outside_prices, "outside_prices", zone)
        return self


def _refuse_hidden(prices: Sequence[Price], key: str, zone: tzinfo) -> None:
    if len(prices) > MAX_RATES:
        raise problem(f"there are over {MAX_RATES}", "Join some.", "billing", key, MAX_RATES)
    scopes = ("team", "gpu_model", "cluster", "queue", "kind")
    for (first, one), (second, two) in combinations(enumerate(prices), 2):
        wider = all(_covers(getattr(one, scope), getattr(two, scope)) for scope in scopes)
        # A token price passes over jobs without counts, and leaves those to the next.
        passes = one.unit == "per_million_tokens" != two.unit
        if wider and not passes and one.item == two.item and one.shared_span(two, zone):
            cause = f"it overlaps {key}[{first}], which comes first and fits all that it does"
            cure = "Put the narrower price first, or end one with `until`."
            raise problem(cause, cure, "billing", key, second)


def _covers(wide: str | None, narrow: str | None) -> bool:
    """Whether `wide` surely fits every name that `narrow` does."""
    if wide is None or narrow is None or wide == narrow:
        return wide in (None, narrow)
    # Only a star stands for whatever another glob's wildcards may.
    return fits(wide, narrow) and not (is_glob(narrow) and is_glob(wide.replace("*", "")))
