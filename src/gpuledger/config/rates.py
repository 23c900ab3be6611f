"""What GPUs and electricity cost."""

from collections.abc import Mapping, Sequence
from datetime import tzinfo
from functools import cache, cached_property
from itertools import combinations
from typing import Annotated, Literal

from gpuledger.catalog import Catalog
from gpuledger.catalog.gpus import unbranded
from gpuledger.config.globs import closeness, fits, is_glob
from gpuledger.config.section import (
    AMOUNT,
    YEARS,
    Convert,
    Dated,
    Limits,
    Moment,
    Name,
    Section,
    problem,
)
from gpuledger.parsing.node_labels import (
    CAPACITY_TYPE,
    bare,
    capacity_type_named,
    is_capacity_label,
)
from gpuledger.records.hostlist import expand_hosts
from gpuledger.records.times import Window, overlap

MAX_RATES = 500
Money = Annotated[float, Limits(ge=0, le=1e12), AMOUNT]
Watts = Annotated[float, Limits(ge=0, le=100_000)]
Terms = Literal["on_demand", "spot", "reserved", "owned"]
TERMS: tuple[Terms, ...] = ("on_demand", "spot", "reserved", "owned")


class Electricity(Dated):
    """The price and the CO2 of power, for one cluster or for all."""

    cluster: Name | None = None
    """The cluster that the entry is for. It wins over an entry that names none."""
    price_per_kwh: Money | None = None
    """The price of a kilowatt-hour."""
    pue: Annotated[float, Limits(ge=1, le=10)] = 1
    """The power usage effectiveness: the facility's whole draw, divided by that of its servers."""
    co2_kg_per_kwh: Annotated[float, Limits(ge=0, le=5)] | None = None
    """The kilograms of CO2 that a kilowatt-hour emits."""


class Owned(Section):
    """Money is for `gpus` GPUs together, such as one node; watts are for each GPU."""

    purchase: Money
    """The price of `gpus` GPUs with their server."""
    life_years: Annotated[float, Limits(ge=0.01, le=100), YEARS]
    """The time over which the purchase is written off."""
    gpus: Annotated[float, Limits(gt=0, le=1e7)]
    """The number of GPUs that the amounts here are for."""
    resale: Money = 0
    """What they sell for at the end of their life."""
    bought: Moment | None = None
    """The date of the purchase. With it, the purchase stops counting at the end of its life."""
    space_per_year: Money = 0
    """The yearly cost of their space."""
    network_per_year: Money = 0
    """The yearly cost of their network."""
    staff_per_year: Money = 0
    """The yearly cost of their staff."""
    watts: Watts | None = None
    """The watts that each GPU draws while a job holds it, where power is not measured. The default
    is its rated power."""
    idle_watts: Watts | None = None
    """The watts that each GPU draws while no job holds it, where power is not measured. The default
    is `power.near_idle` times its rated power."""
    host_watts: Watts = 0
    """Each GPU's share of the watts that the rest of the server draws."""

    def check(self) -> None:
        if self.resale > self.purchase:
            raise problem("it is above the purchase price", "Lower it.", "resale")


def _as_written(given: object) -> object:
    """YAML reads true and 8 as no text, though a label's value always is."""
    return str(given).lower() if isinstance(given, bool | int | float) else given


LabelValue = Annotated[str, Convert(before=_as_written)]


class Rate(Dated):
    """What a GPU-hour costs, on the GPUs that its scope names."""

    gpu_model: Name | None = None
    """The rate is only for this GPU family, variant or glob. `H100` includes `H100 PCIe`."""
    cluster: Name | None = None
    """The rate is only for this cluster. It may be a glob."""
    node: Name | None = None
    """The rate is only for these nodes, given as a host list such as `"gpu[01-08]"`."""
    queue: Name | None = None
    """The rate is only for the time that jobs of this queue or Slurm partition hold. It may be a
    glob."""
    labels: dict[Name, LabelValue] | None = None
    """The rate is only for nodes that have all of these labels, such as `{capacity_type: spot}`. A
    value may be a glob."""
    on_demand: Money | None = None
    """The price of a GPU-hour that is rented on demand."""
    spot: Money | None = None
    """The price of a GPU-hour that is rented as spot capacity."""
    reserved: Money | None = None
    """The price of a GPU-hour that you have committed to pay for."""
    owned: Owned | None = None
    """What GPUs that you own cost, from which the price of an hour is worked out."""
    committed_gpus: Annotated[float, Limits(gt=0, le=1e7)] | None = None
    """The number of GPUs in the commitment, for a `reserved` rate with no `queue`. In each hour in
    which the ledger has fewer, the bill adds the missing ones. GPUs beyond the number get the same
    rate."""
    held_only: bool = False
    """Whether time that no job holds is free, as where a provider charges by the job. It is only
    for `on_demand` and `spot`."""

    @property
    def terms(self) -> Terms:
        return next(terms for terms in TERMS if getattr(self, terms) is not None)

    @cached_property
    def nodes(self) -> frozenset[str]:
        return frozenset(expand_hosts(self.node) if self.node else ())

    @cached_property
    def wanted_labels(self) -> dict[str, str]:
        """By bare key, in lower case."""
        wanted = {bare(key): value.lower() for key, value in (self.labels or {}).items()}
        if named := capacity_type_named(wanted.get(key := bare(CAPACITY_TYPE), "")):
            wanted[key] = named
        return wanted

    def fits(self, labels: Mapping[str, str]) -> bool:
        """Whether a node with these labels, by bare key, has its own. An unset one is false."""
        return all(
            fits(value, labels[key].lower()) if key in labels else value == "false"
            for key, value in self.wanted_labels.items()
        )

    def precedence(self) -> tuple[int, ...]:
        """Of two rates that fit, the greater wins."""
        model = self.gpu_model or ""
        words = model.split() if not model or is_glob(model) else _model_words(model, _shipped())[1]
        detail = len(words)
        scopes = bool(self.gpu_model) + bool(self.cluster)
        return bool(self.queue), bool(self.node), len(self.wanted_labels), scopes, detail

    def rank(self) -> tuple[object, ...]:
        """`precedence`, and where that ties, a name before a glob."""
        ranges_only = (self.node or "").replace("[", "")
        labels = (value for _, value in sorted(self.wanted_labels.items()))
        names = self.queue, ranges_only, *labels, self.gpu_model, self.cluster
        return *self.precedence(), *map(closeness, names)

    def check(self) -> None:
        super().check()
        given = [terms for terms in TERMS if getattr(self, terms) is not None]
        if len(given) != 1:
            cause = f"it is both {given[0]} and {given[1]}" if given else "it has no price"
            raise problem(cause, f"Give one of: {', '.join(TERMS)}.")
        if self.held_only and self.terms in ("reserved", "owned"):
            cause = f"{self.terms} GPUs are paid for whether used or not"
            raise problem(cause, "Remove it, or use on_demand or spot.", "held_only")
        if self.committed_gpus and (self.terms != "reserved" or self.queue):
            cause = "only a reserved rate without a queue commits GPUs"
            raise problem(cause, "Remove it.", "committed_gpus")
        try:
            _ = self.nodes
        except ValueError as error:
            raise problem(str(error), 'Write a host list, such as "gpu[01-08]".', "node") from None


def model_fits(wanted: str, model: str, catalog: Catalog, globs: bool = True) -> bool:
    """Whether `model` is `wanted` or one of its variants: H100 takes in H100 PCIe.

    A glob is held against the model's name, in any case. A node of mixed models fits none.
    """
    if globs and is_glob(wanted):
        return wanted == model or (" + " not in model and fits(wanted.lower(), model.lower()))
    family, words = _model_words(wanted, catalog)
    its_family, its_words = _model_words(model, catalog)
    return family == its_family and words <= its_words


def check_costs(rates: Sequence[Rate], electricity: Sequence[Electricity], zone: tzinfo) -> None:
    """Raise a `problem` where the keys `rates` and `electricity` are unclear or incomplete."""
    if len(rates) > MAX_RATES:
        raise problem(f"there are over {MAX_RATES}", "Join some.", "rates", MAX_RATES)
    _refuse_overlaps(rates, zone)
    for (first, one), (second, two) in combinations(enumerate(electricity), 2):
        if one.cluster == two.cluster and one.shared_span(two, zone):
            cure = "End one with `until` where the other has `from`."
            raise problem(f"it overlaps electricity[{first}]", cure, "electricity", second)
    if all(entry.price_per_kwh is None for entry in electricity):
        for number in (number for number, rate in enumerate(rates) if rate.owned):
            cure = "Add `electricity: {price_per_kwh: 0.12, pue: 1.3}`; 0 if space covers it."
            raise problem("owned GPUs need a price for power", cure, "rates", number)


def _refuse_overlaps(rates: Sequence[Rate], zone: tzinfo) -> None:
    """Raise a `problem` where two rates fit the same GPUs equally well at the same time."""
    ranked = [(number, rate, rate.precedence()) for number, rate in enumerate(rates)]
    for (first, one, rank), (second, two, its_rank) in combinations(ranked, 2):
        # A cluster is no more specific than a model, nor less, however fully that is named.
        alike = bool(one.cluster) == bool(two.cluster)
        tied = rank == its_rank if alike else rank[:4] == its_rank[:4]
        if not tied or not (shared := one.shared_span(two, zone)) or not _meet(one, two):
            continue
        if one.wanted_labels.keys() != two.wanted_labels.keys():
            if any(_settles_labels(both, one, two, shared, zone) for both in rates):
                continue
            cure = "Add a rate that has the labels of both, or give both the same label keys."
        elif alike:
            cure = "End one with `until` where the other has `from`, or narrow one."
        elif any(
            (both.queue, both.node, both.labels) == (one.queue, one.node, one.labels)
            and both.cluster == (one.cluster or two.cluster)
            and model_fits(both.gpu_model or "", one.gpu_model or two.gpu_model or "", _shipped())
            and both.span(zone).start_ms <= shared.start_ms
            and both.span(zone).end_ms >= shared.end_ms
            for both in rates
        ):
            continue
        else:
            cure = "Give one of them both a gpu_model and a cluster, or add a rate that has both."
        cause = f"it overlaps rates[{first}]: both fit the same GPUs at the same time"
        raise problem(cause, cure, "rates", second)


def _settles_labels(both: Rate, one: Rate, two: Rate, shared: Window, zone: tzinfo) -> bool:
    """Whether a third rate prices the nodes that have the labels of two."""
    scope = ("queue", "node", "cluster", "gpu_model")
    return (
        both.wanted_labels == one.wanted_labels | two.wanted_labels
        and all(getattr(both, key) in (getattr(one, key), getattr(two, key)) for key in scope)
        and overlap(both.span(zone), shared) == shared
    )


def _labels_meet(one: Rate, two: Rate) -> bool:
    """Each cloud has its own label for the capacity type, and a node is in one cloud."""
    ours, theirs = one.wanted_labels, two.wanted_labels
    if any(ours[key] != theirs[key] for key in ours.keys() & theirs.keys()):
        return False
    own = [set(filter(is_capacity_label, labels)) for labels in (ours, theirs)]
    common = bare(CAPACITY_TYPE) in own[0] | own[1]
    return common or not all(own) or not own[0].isdisjoint(own[1])


def _meet(one: Rate, two: Rate) -> bool:
    if not _labels_meet(one, two):
        return False
    if one.queue != two.queue or (one.node and one.nodes.isdisjoint(two.nodes)):
        return False
    if one.cluster and two.cluster and one.cluster != two.cluster:
        return False
    if not (one.gpu_model and two.gpu_model):
        return True
    wanted = one.gpu_model, two.gpu_model
    if any(map(is_glob, wanted)):
        return one.gpu_model == two.gpu_model
    if len({_model_words(name, _shipped())[0] for name in wanted}) > 1:
        return False
    models = (*wanted, *(gpu.name for gpu in _shipped()))
    return any(all(model_fits(name, model, _shipped()) for name in wanted) for model in models)


@cache
def _shipped() -> Catalog:
    return Catalog()


def _model_words(name: str, catalog: Catalog) -> tuple[str, frozenset[str]]:
    """Its family, and the words of its name; a family has only one, however it is spelled."""
    gpu = None if " + " in name else catalog.find(name)
    family = unbranded(gpu.family if gpu else name)
    if gpu is None or unbranded(name) == family:
        return family, frozenset([""])
    return family, frozenset(["", *unbranded(gpu.name).removeprefix(family).split()])
