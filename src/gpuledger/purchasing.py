"""`gpuledger forecast` and `gpuledger plan buy`, from their options to their documents.

Both join demand from `billing.forecast`, prices from `plan` and waits from `replay`.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from gpuledger.config import Config
from gpuledger.config.globs import Glob
from gpuledger.config.settings import store_of, zone_of
from gpuledger.errors import InputError
from gpuledger.ingest.files import Inputs, open_inputs
from gpuledger.ledger.question import Question
from gpuledger.parsing import quantities
from gpuledger.parsing.durations import duration_s
from gpuledger.plan import buy_document
from gpuledger.plan.buy import Scenario, compare, read_interruptions
from gpuledger.plan.expansion import Replayer, expand
from gpuledger.plan.options import flag, typed_prices, years_of
from gpuledger.plan.prices import Prices, configured, read_purchase
from gpuledger.plan.running_costs import with_running_costs
from gpuledger.render.document import Document
from gpuledger.store.snapshot import Snapshot

if TYPE_CHECKING:
    from gpuledger.billing.forecast.outlook import Outlook

_FASTEST_GROWTH = 100


@dataclass(frozen=True, kw_only=True)
class _Options:
    growth: str
    delivery: str
    reserved: str | None
    on_demand: str | None
    p95_wait: str | None
    policy: Path | None

    def scenario(self, years: float, recoverable: float = 0) -> Scenario:
        if (yearly := quantities.change(self.growth, "--growth")) > _FASTEST_GROWTH:
            cause = f"--growth {self.growth!r} is out of range"
            raise InputError(cause, "Give at most 10,000% a year.")
        return Scenario(yearly, years_of(self.delivery, "--delivery"), years, recoverable)


@dataclass(frozen=True, kw_only=True)
class ForecastOptions(_Options):
    """Those of `gpuledger forecast`, as they are typed."""

    horizon: str
    recoverable: str
    buffer: str
    leased: str


@dataclass(frozen=True, kw_only=True)
class BuyOptions(_Options):
    """Those of `gpuledger plan buy`, as they are typed."""

    price: str | None
    gpus: str | None
    gpu: str | None
    years: str | None
    resale: str | None
    running_cost: str | None
    spot: str | None
    interrupted_every: str
    checkpoint_every: str
    restart: str
    utilization: str | None
    rate: str | None
    store: Path | None


def forecast(
    options: ForecastOptions, inputs: Inputs, config: Config, question: Question
) -> Document:
    """Demand ahead, and what to own, rent or lease out of each GPU model."""
    from gpuledger.billing.forecast.document import document
    from gpuledger.billing.forecast.outlook import plan_purchases

    typed = typed_prices(config, reserved=options.reserved, on_demand=options.on_demand)
    years = years_of(options.horizon, "--horizon", least_days=1)
    scenario = options.scenario(years, quantities.share(options.recoverable, "--recoverable"))
    buffer = quantities.share(options.buffer, "--buffer")
    if not (leased := quantities.share(options.leased, "--leased")):
        raise InputError("with --leased 0, no price breaks even", "Give more than 0%.")
    cluster = _cluster_of(inputs, question)

    with _open_outlook(options, scenario, inputs, config, question) as (outlook, replay):
        prices, warnings = [], list(outlook.warnings)
        if len(outlook.models) > 1 and (typed or config.rate is not None):
            warnings.append("One price is used for every model; --where gpu_model=NAME picks one.")
        for model in outlook.models:
            found, notes = _prices(config, model.demand.gpu_model, cluster, typed)
            prices.append(with_running_costs(found, config, model.demand.gpu_model, cluster))
            warnings += notes
        result = plan_purchases(outlook, prices, replay, buffer, leased, config.currency)
    return document(result, list(dict.fromkeys(warnings)))


def buy(options: BuyOptions, inputs: Inputs, config: Config, question: Question) -> Document:
    """Owning against renting, for the recorded demand or at a stated utilization."""
    texts = {terms: getattr(options, terms) for terms in ("reserved", "on_demand", "spot")}
    typed, currency = typed_prices(config, **texts), config.currency
    stops = read_interruptions(options.interrupted_every, options.checkpoint_every, options.restart)
    together = None if options.gpus is None else quantities.count(options.gpus, "--gpus")
    life = None if options.years is None else years_of(options.years, "--years", "y", least_days=30)
    scenario, cluster = options.scenario(life or 3), _cluster_of(inputs, question)
    of_demand = inputs.paths is not None or question != Question()
    use = _utilization(options.utilization, of_demand)
    if options.price is not None and options.rate is not None:
        raise InputError("--price and --rate both price an owned GPU", "For rent, use --on-demand.")

    def priced(gpu: str | None) -> tuple[Prices, Scenario, list[str]]:
        prices, notes = _prices(config, gpu, cluster, typed)
        purchase = options.price, together, life, options.resale, options.running_cost
        prices = read_purchase(prices, *purchase, currency)
        prices = with_running_costs(prices, config, gpu, cluster)
        if not prices.hourly:
            cure = "Give --price with --gpus, and --on-demand, --reserved or --spot; or `rates`."
            raise InputError(" ".join(["no price is known, and none is assumed.", *notes]), cure)
        years = prices.purchase.years if prices.purchase else scenario.years
        return prices, replace(scenario, years=years), notes

    if use or not (of_demand or options.store or Snapshot.open(store_of(config)).manifest.files):
        if options.p95_wait is not None or options.policy:
            cure = "Give files of jobs and nodes, in place of --utilization."
            raise InputError("--p95-wait and --policy need jobs to replay", cure)
        prices, kept, notes = priced(options.gpu)
        result = compare(prices, stops, kept, options.gpu, together, use, None)
        return buy_document.document(result, None, currency, notes)

    if options.gpu:
        question = replace(question, where=question.where | {"gpu_model": [Glob(options.gpu)]})
    with _open_outlook(options, scenario, inputs, config, question) as (outlook, replay):
        model, *others = outlook.models
        gpu, warnings = model.demand.gpu_model, list(outlook.warnings)
        if others:
            names = ", ".join(other.demand.gpu_model for other in others)
            warnings.append(f"This is for {gpu}, the most used. --gpu chooses another: {names}.")
        prices, kept, notes = priced(gpu)
        result = compare(prices, stops, kept, gpu, together, None, model.as_is)
        in_hand = outlook.in_hand(model)
        added = expand(in_hand, model.as_is, kept, prices, replay, stops) if in_hand else None
    return buy_document.document(result, added, currency, warnings + notes, model.demand.all_rented)


def _utilization(text: str | None, of_demand: bool) -> float | None:
    if text is None:
        return None
    if not (use := quantities.share(text, "--utilization")):
        raise InputError("at a --utilization of 0 there is no work to price", "Give more than 0%.")
    if of_demand:
        cause = "--utilization stands in for demand, so files, --where, --start and --end"
        raise InputError(f"{cause} do not apply", "Give one or the other.")
    return use


def _cluster_of(inputs: Inputs, question: Question) -> str | None:
    """The cluster whose rates apply."""
    return str(named[0]) if len(named := question.where.get("cluster", [])) == 1 else inputs.cluster


def _prices(
    config: Config, model: str | None, cluster: str | None, typed: Mapping[str, float]
) -> tuple[Prices, list[str]]:
    """Today's rates with the typed prices laid over them, and warnings."""
    prices, notes = configured(config, model, cluster)
    for terms, price in typed.items():
        prices = prices.with_price(terms, price, flag(terms))
    return prices, notes


@contextmanager
def _open_outlook(
    options: _Options, scenario: Scenario, inputs: Inputs, config: Config, question: Question
) -> "Iterator[tuple[Outlook, Replayer]]":
    """The records stay open, because the jobs are read only if some waits are asked for."""
    from gpuledger.billing.forecast.history import read_history
    from gpuledger.billing.forecast.outlook import make_outlook
    from gpuledger.replay.more_gpus import Queueing
    from gpuledger.replay.policy import load_policy

    text = options.p95_wait
    target_s = None if text is None else duration_s(text, "--p95-wait", short=True)
    policy = load_policy(options.policy) if options.policy else None
    question.window(None)  # refuses an end before the start
    with open_inputs(inputs, config) as book:
        outlook = make_outlook(read_history(book, question), scenario, zone_of(config))
        yield outlook, Queueing(book, question, policy, target_s).waits
