"""What teams are charged, credited and allowed to spend."""

from collections.abc import Sequence
from dataclasses import field
from datetime import tzinfo
from decimal import Decimal
from itertools import combinations
from typing import Annotated, Literal

from gpuledger.config.globs import fits, is_glob
from gpuledger.config.rates import MAX_RATES, Money
from gpuledger.config.rules import Kind
from gpuledger.config.section import (
    AMOUNT,
    ONE_OR_MANY,
    SECONDS,
    Dated,
    Limits,
    Moment,
    Name,
    Section,
    Share,
    problem,
)

UNITS = (
    "per_gpu_hour",
    "per_gpu_memory_gb_hour",
    "per_million_tokens",
    "per_million_input_tokens",
    "per_unit",
)
Amount = Annotated[Decimal, Limits(gt=0, le=10**12), AMOUNT]
BUDGET_KEYS = ("department", "team", "project", "user")
Sharing = Literal["none", "use", "quota"]
SYMBOLS = {"USD": "$", "EUR": "€", "GBP": "£"}


class Price(Dated):
    """What a team is charged in place of the cost. The first price that fits is used."""

    team: Name | None = None
    """The price is only for this team. It may be a glob."""
    gpu_model: Name | None = None
    """The price is only for this GPU model or family. It may be a glob."""
    cluster: Name | None = None
    """The price is only for this cluster. It may be a glob."""
    queue: Name | None = None
    """The price is only for this queue or Slurm partition. It may be a glob."""
    kind: Kind | None = None
    """The price is only for jobs of this kind."""
    item: Name | None = None
    """An item of a usage table, such as `egress`. It goes with `per_unit`, and cannot have a
    `gpu_model`, `queue` or `kind`."""
    per_gpu_hour: Money | None = None
    """The price of holding a GPU for an hour, whether it is busy or idle."""
    per_gpu_memory_gb_hour: Money | None = None
    """The price of holding a GB of GPU memory for an hour, used or not."""
    per_million_tokens: Money | None = None
    """The price of a million tokens, prompt and generated together. A price for tokens fits only
    jobs whose tokens were counted."""
    per_million_input_tokens: Money | None = None
    """The price of a million prompt tokens, including cache hits. It needs
    `per_million_output_tokens`, and the two count as one price."""
    per_million_output_tokens: Money | None = None
    """The price of a million generated tokens."""
    per_unit: Money | None = None
    """The price of one unit of `item`."""

    @property
    def unit(self) -> str:
        return next(unit for unit in UNITS if getattr(self, unit) is not None)

    @property
    def by_tokens(self) -> bool:
        return self.unit.endswith("_tokens")

    def check(self) -> None:
        super().check()
        if (self.per_million_input_tokens is None) != (self.per_million_output_tokens is None):
            cause = "`per_million_input_tokens` and `per_million_output_tokens` go together"
            raise problem(cause, "Give both; either may be 0.")
        if sum(getattr(self, unit) is not None for unit in UNITS) != 1:
            raise problem("it needs exactly one price", f"Give one of: {', '.join(UNITS)}.")
        if (self.item is None) != (self.per_unit is None):
            cure = "Write {item: egress, per_unit: 0.09}."
            raise problem("`item` and `per_unit` go together", cure)
        if self.item and (self.gpu_model or self.queue or self.kind):
            raise problem("an item has no gpu_model, queue or kind", "Remove that key.")


class Credit(Section):
    date: Moment
    """The credit appears on the bill whose period holds this date."""
    amount: Amount
    """The money to credit."""
    reason: Name
    """The explanation that the statement shows."""
    team: Name | None = None
    """The team that is credited."""
    project: Name | None = None
    """The project that is credited."""
    user: Name | None = None
    """The user who is credited."""
    job: Name | None = None
    """The id of the job that the credit is for."""

    def check(self) -> None:
        if not (self.team or self.project or self.user):
            raise problem("the credit is to no one", "Give it a team, a project or a user.")


class Contract(Dated):
    """A block of GPUs that an outside tenant pays for throughout a term, used or not."""

    team: Name
    """The tenant, which becomes an outside tenant. It cannot be a glob."""
    gpus: Annotated[float, Limits(gt=0, le=1e7)]
    """The number of GPUs in the block."""
    gpu_model: Name | None = None
    """The GPU model of the block. By default it may be of any."""
    cluster: Name | None = None
    """The cluster of the block. By default it may be in any."""
    node: Name | None = None
    """The nodes of the block, as a host list. By default it may be on any."""
    per_gpu_hour: Money
    """The price of each GPU of the block, for every hour of the term, used or not."""
    beyond_per_gpu_hour: Money | None = None
    """The price of a GPU-hour that the tenant holds beyond its block. By default `outside_prices`
    apply."""
    availability: Share | None = None
    """The share of the block's GPU time that is promised to be in service."""
    wait_s: Annotated[float, Limits(ge=0, le=1e9), SECONDS] | None = None
    """The wait within which jobs are promised to start."""
    wait_share: Share = 0.95
    """The share of jobs that must start within `wait_s`."""
    credit: Share = 0
    """The share of a month's price of the block that is credited if a promise is missed in that
    month. Missing both promises earns it once."""

    @property
    def scope(self) -> dict[str, str]:
        """The keys that say which GPUs it is for."""
        keys = ("gpu_model", "cluster", "node")
        return {key: name for key in keys if (name := getattr(self, key))}

    def check(self) -> None:
        super().check()
        if not (self.start and self.until):
            raise problem("the contract has no term", "Give `from` and `until`.")
        if is_glob(self.team):
            raise problem("a contract is with one team", "Give its name, not a glob.", "team")
        if self.credit and self.availability is None and self.wait_s is None:
            cure = "Add `availability: 99%` or `wait_s: 10m`."
            raise problem("there is no promise to give a credit for", cure, "credit")


class Billing(Section):
    """How costs become charges."""

    issuer: Name = "GPU cluster"
    """The name of the issuer on statements."""
    share: Sharing = "none"
    """Who pays for unallocated and unavailable GPU time. With `none` it stays on the line `(no
    job)`. `use` shares it by the cost of the time that each held, and `quota` by `quotas`. Outside
    tenants take no share, and the time that their blocks pay for is not shared. `--share` overrides
    it."""
    charge_suspended: bool = True
    """Whether a suspended job is charged, since it keeps its GPUs. With `false`, that time is
    treated like unallocated time."""
    charge_reservations: bool = True
    """Whether the unused time of a reservation is charged to those it was for. With `false`, that
    time stays unallocated."""
    owners: Annotated[list[Name], ONE_OR_MANY] = field(default_factory=list)
    """The teams, or globs of teams, that own their nodes in the nodes table. They are credited when
    others run on those nodes."""
    quotas: dict[str, Money] = field(default_factory=dict)
    """For each team or glob, its weight under `share: quota`. By default a team's weight is the
    GPU-hours of its nodes in the nodes table."""
    prices: list[Price] = field(default_factory=list)
    """Up to 500 prices that are charged in place of the cost. Each entry has exactly one price. The
    first entry that fits is used, and time that none fits is charged at cost."""
    outside: Annotated[list[Name], ONE_OR_MANY] = field(default_factory=list)
    """The teams, or globs of teams, that are outside tenants."""
    outside_prices: list[Price] = field(default_factory=list)
    """The prices for outside tenants. Time that none of them fits is unpriced, and is never charged
    at cost."""
    contracts: list[Contract] = field(default_factory=list)
    """Blocks of GPUs that outside tenants lease. Each needs both `from` and `until`."""
    credits: list[Credit] = field(default_factory=list)
    """Amounts to take off a bill. Each names at least one of `team`, `project` and `user`, and none
    of these can be a glob. Keep old credits in the file, since removing one from a closed period
    makes an adjustment."""

    @property
    def tenants(self) -> list[str]:
        """The teams that are outside: those named so, and those with a contract."""
        return [*self.outside, *(contract.team for contract in self.contracts)]

    @property
    def has_prices(self) -> bool:
        return bool(self.prices or self.outside_prices or self.contracts)

    @property
    def by_tokens(self) -> bool:
        prices = (*self.prices, *self.outside_prices)
        return any(price.by_tokens for price in prices)

    def check(self) -> None:
        if self.outside_prices and not self.tenants:
            cure = "Name their teams: `outside: [acme]`."
            raise problem("there are no outside tenants", cure, "outside_prices")
        for number, price in enumerate(self.prices):
            if price.team in self.tenants:
                cause = f"{price.team!r} is an outside tenant"
                raise problem(cause, "Move this to outside_prices.", "prices", number)


class Budget(Dated):
    """Money or GPU-hours to spend. It renews each `per`, or runs once between its dates."""

    department: Name | None = None
    """The department whose use counts, with all the departments beneath it."""
    team: Name | None = None
    """The team whose use counts. All the teams that a glob fits share the one budget."""
    project: Name | None = None
    """The project whose use counts."""
    user: Name | None = None
    """The user whose use counts."""
    amount: Amount | None = None
    """The limit in money."""
    gpu_hours: Amount | None = None
    """The limit in GPU-hours. It needs no rate."""
    weights: dict[str, Annotated[float, Limits(ge=0, le=1000)]] = field(default_factory=dict)
    """For each GPU model, how many of the `gpu_hours` one of its hours uses up. The longest name
    that fits wins, and any other model weighs 1."""
    per: Literal["month", "quarter", "year"] | None = None
    """The calendar period after which the budget renews. Without it, the budget runs once, between
    `from` and `until`."""

    @property
    def owners(self) -> dict[str, str]:
        """The keys that it names. It counts what has them all."""
        return {key: name for key in BUDGET_KEYS if (name := getattr(self, key))}

    def __hash__(self) -> int:
        return hash((*self.owners.items(), self.amount, self.gpu_hours, self.per))

    def check(self) -> None:
        super().check()
        if not self.owners:
            cure = "Give it a department, a team, a project or a user."
            raise problem("the budget is no one's", cure)
        if (self.amount is None) == (self.gpu_hours is None):
            raise problem("it needs exactly one limit", "Give `amount` or `gpu_hours`.")
        if self.weights and self.gpu_hours is None:
            raise problem("only `gpu_hours` are weighed", "Remove them.", "weights")
        if not (self.per or (self.start and self.until)):
            raise problem("the budget has no period", "Give `per: month`, or `from` and `until`.")


def refuse_double_contracts(contracts: Sequence[Contract], zone: tzinfo) -> None:
    """Raise a `problem` if a tenant has two blocks at once that may be of the same GPUs."""
    for (first, one), (second, two) in combinations(enumerate(contracts), 2):
        apart = any(two.scope.get(key, name) != name for key, name in one.scope.items())
        if one.team == two.team and not apart and one.shared_span(two, zone):
            cure = "End one with `until` and give the next the whole block, or name their models."
            raise problem(f"it overlaps contracts[{first}]", cure, "billing", "contracts", second)


def refuse_hidden_prices(prices: Sequence[Price], key: str, zone: tzinfo) -> None:
    """Raise a `problem` for a price under `billing.KEY` that an earlier one always wins over."""
    if len(prices) > MAX_RATES:
        raise problem(f"there are over {MAX_RATES}", "Join some.", "billing", key, MAX_RATES)
    scopes = ("team", "gpu_model", "cluster", "queue", "kind")
    for (first, one), (second, two) in combinations(enumerate(prices), 2):
        wider = all(_covers(getattr(one, scope), getattr(two, scope)) for scope in scopes)
        # A token price passes over jobs without counts, and leaves those to the next.
        passes = one.by_tokens and not two.by_tokens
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
