"""`forecast` and `plan_buy`."""

from __future__ import annotations

import pyarrow as pa

from gpuledger import purchasing
from gpuledger.api.call import Call
from gpuledger.api.tables import ints, texts, times
from gpuledger.api.values import (
    Count,
    Duration,
    Files,
    Money,
    MoneyRange,
    Period,
    Share,
    Where,
)
from gpuledger.config.settings import PathLike
from gpuledger.parsing.times import Moment


def forecast(
    files: Files | None = None,
    *,
    where: Where | None = None,
    start: Moment | None = None,
    end: Moment | None = None,
    horizon: Duration = "1y",
    growth: Share = "0%",
    delivery: Duration = "3mo",
    recoverable: Share = "50%",
    reserved: Money | None = None,
    on_demand: Money | None = None,
    buffer: Share = "10%",
    leased: Share = "100%",
    p95_wait: Duration | None = None,
    policy: PathLike | None = None,
    rate: Money | None = None,
    timezone: str | None = None,
    config: PathLike | None = None,
    store: PathLike | None = None,
    cluster: str | None = None,
    node: str | None = None,
    covers: Period | None = None,
) -> pa.Table:
    """Demand ahead: a row for each GPU model, case and hour, with `gpus`, `low` and `high`.

    The case is `as_is` or `without_waste`. The rows reach as far ahead as the history is long, up
    to four weeks. The scenarios for `horizon`, and what to buy, rent or lease out, are on the page
    and in its JSON. Write a `growth` of 100% or more as text, such as `"150%"`.
    """
    with Call(locals()) as call:
        given, settings = call.options(purchasing.ForecastOptions), call.settings()
        found = purchasing.forecast(given, call.inputs(), settings, call.question(settings))
        return call.result(found, texts("gpu_model", "case") | times("time"))


def plan_buy(
    files: Files | None = None,
    *,
    price: MoneyRange | None = None,
    gpus: Count | None = None,
    gpu: str | None = None,
    years: float | Duration | None = None,
    resale: Money | None = None,
    running_cost: Money | None = None,
    reserved: Money | None = None,
    on_demand: Money | None = None,
    spot: Money | None = None,
    interrupted_every: Duration = "12h",
    checkpoint_every: Duration = "1h",
    restart: Duration = "10min",
    utilization: Share | None = None,
    growth: Share = "0%",
    delivery: Duration = "3mo",
    p95_wait: Duration | None = None,
    policy: PathLike | None = None,
    where: Where | None = None,
    start: Moment | None = None,
    end: Moment | None = None,
    rate: Money | None = None,
    timezone: str | None = None,
    config: PathLike | None = None,
    store: PathLike | None = None,
    cluster: str | None = None,
    node: str | None = None,
    covers: Period | None = None,
) -> pa.Table:
    """Owning against renting: a row for each way to pay for the work, the cheapest first.

    The work is the recorded demand, or else `gpus` GPUs at a `utilization`. Rows whose
    `gpus_in_hand` is above 0 come last, and price only what your own GPUs cannot serve.
    """
    with Call(locals()) as call:
        given, settings = call.options(purchasing.BuyOptions), call.settings()
        found = purchasing.buy(given, call.inputs(), settings, call.question(settings))
        return call.result(found, texts("terms", "sizing", "currency") | ints("committed_gpus"))
