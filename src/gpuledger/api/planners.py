"""`plan_train`, `plan_serve`, `plan_size` and `plan_ladder`. Each loads only its own planner."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Literal

import pyarrow as pa

from gpuledger.api import values
from gpuledger.api.call import Call
from gpuledger.api.tables import flags, ints, texts
from gpuledger.api.values import (
    Count,
    Duration,
    Files,
    Layout,
    Money,
    MoneyRange,
    Names,
    Period,
    Share,
    Where,
)
from gpuledger.config.settings import PathLike
from gpuledger.parsing.times import Moment

_OF_LAYOUT = (
    flags("fits")
    | ints("dp", "tp", "pp", "vpp", "cp", "ep", "zero", "micro_batch", "sp", "rank")
    | texts("recompute", "precision", "schedule", "kernels", "trainer", "method")
)
_TRAINING = (
    _OF_LAYOUT
    | {f"best_{name}": kind for name, kind in _OF_LAYOUT.items()}  # for a job of an unknown model
    | texts("currency", "id", "warning", "error", "job_id", "model", "evidence")
    | flags("within_error")
)
_SERVING = (
    texts("gpu", "design", "layout", "obstacle", "currency", "id", "mode", "error")
    | ints("tp", "replicas", "gpus", "hour")
    | flags("fits")
)
_LADDER = (
    texts("rung", "obstacles", "obstacle", "training_method", "currency")
    | flags("works", "recommended", "reaches_target", "too_few_questions")
    | ints("answered", "right", "questions_needed")
)


def plan_train(
    files: Files | None = None,
    *,
    model: PathLike | None = None,
    gpus: Count | None = None,
    gpu: str | None = None,
    tokens: Count | None = None,
    days: float | Duration | None = None,
    seq: Count | None = None,
    batch: Count | None = None,
    method: Literal["full", "lora", "qlora"] | None = None,
    rank: Count | None = None,
    precision: str | None = None,
    layout: Layout | None = None,
    kernels: Literal["fused", "flash2", "flash1", "unfused"] | None = None,
    trainer: str | list[str] | None = None,
    gpus_per_node: Count | None = None,
    network: float | str | None = None,
    rate: Money | None = None,
    on_demand: Money | None = None,
    spot: Money | None = None,
    fails_every: Duration | None = None,
    interrupted_every: Duration = "12h",
    restart: Duration = "10min",
    checkpoint_time: Duration | None = None,
    whole_bill: bool = False,
    cost: Mapping[str, MoneyRange] | Names | None = None,
    job: str | int | None = None,
    cases: PathLike | None = None,
    where: Where | None = None,
    start: Moment | None = None,
    end: Moment | None = None,
    timezone: str | None = None,
    config: PathLike | None = None,
    store: PathLike | None = None,
    cluster: str | None = None,
    node: str | None = None,
    covers: Period | None = None,
) -> pa.Table:
    """The fastest ways to train a model: a row for each layout, with its `days` and `cost`.

    The first row is the best layout at the precision that you asked for. With `cases`, each row
    of that file gets a row.
    """
    with Call(locals()) as call:
        from gpuledger.plan.train.command import Options, answer

        # The plan reads `rate` itself, so that the configured on-demand and spot prices stay.
        given, settings = call.options(Options), call.settings(with_rate=False)
        found = answer(given, call.inputs(), settings, call.question(settings))
        return call.result(found, _TRAINING)


def plan_serve(
    files: Files | None = None,
    *,
    model: PathLike | None = None,
    requests: str | None = None,
    input_tokens: Count | None = None,
    output_tokens: Count | None = None,
    longest: Count | None = None,
    trace: PathLike | None = None,
    ttft: Duration | None = None,
    itl: Duration | None = None,
    gpu: Mapping[str, Money] | Names | None = None,
    rate: Money | None = None,
    spot: Money | None = None,
    precision: str | None = None,
    prefix_reuse: Share = "0%",
    cold_start: Duration = "3min",
    cooldown: Duration = "5min",
    service: str | None = None,
    namespace: str | None = None,
    cases: PathLike | None = None,
    where: Where | None = None,
    start: Moment | None = None,
    end: Moment | None = None,
    timezone: str | None = None,
    config: PathLike | None = None,
    store: PathLike | None = None,
    cluster: str | None = None,
    node: str | None = None,
    covers: Period | None = None,
) -> pa.Table:
    """Fleets that serve a model within latency targets: a row for each GPU model, the best first.

    `requests` needs its unit, as in `"20/s"`. `gpu` may give each model's price for an hour, as
    in `{"h100": 2.5}`. With `service`, a row is an hour of the day. With `cases`, each row of
    that file gets a row.
    """
    with Call(locals()) as call:
        from gpuledger.plan.serve.command import Options, answer

        given, settings = call.options(Options), call.settings()
        found = answer(given, call.inputs(), settings, call.question(settings))
        return call.result(found, _SERVING)


def plan_size(
    *,
    budget: Money | None = None,
    flops: Count | None = None,
    gpu_hours: Count | None = None,
    gpus: Count | None = None,
    days: float | Duration | None = None,
    parameters: Count | None = None,
    tokens: Count | None = None,
    gpu: str = "h100",
    mfu: Share = "40%",
    rate: Money | None = None,
    served: Count | None = None,
    serving_mfu: Share = "20%",
    api_price: Money | None = None,
    config: PathLike | None = None,
) -> pa.Table:
    """How large a model a budget should train: a row for each of several sizes that reach one loss.

    The row with the fewest `flops` is the best size, which the page's JSON has as `best`.
    """
    with Call(locals()) as call:
        from gpuledger.plan.size_command import Options, answer

        return call.result(answer(call.options(Options), call.settings()), texts("currency"))


def plan_ladder(
    *,
    queries: str | None = None,
    changes: Duration | None = None,
    api_model: str | None = None,
    output_tokens: Count | None = None,
    context_window: Count | None = None,
    knowledge: Count | None = None,
    need: Names | None = None,
    input_tokens: Count = "200",
    model: PathLike = "llama-3-8b",
    gpu: Mapping[str, Money] | str = "h100",
    rate: Money | None = None,
    years: float | Duration = "1y",
    setup: Mapping[str, Money] | Names | None = None,
    documents: Files | None = None,
    questions: PathLike | None = None,
    endpoint: str | None = None,
    api_key_env: str | None = None,
    api_key_file: PathLike | None = None,
    target: Share = "85%",
    passages: int = 5,
    embedding_model: str | None = None,
    token_price: Mapping[str, Money] | Names | None = None,
    max_cost: Money | None = None,
    timeout: Duration = "5min",
    answers: PathLike | None = None,
    config: PathLike | None = None,
) -> pa.Table:
    """Prompting, cached context, RAG, fine-tuning or training from scratch: a row for each rung.

    With `knowledge`, `changes` and `queries` it prices the rungs. With `documents` it runs a
    trial, which sends your documents and questions to `endpoint` and can cost money. A trial
    prints its progress to standard error, and warns if it stopped before its end.
    """
    with Call(locals()) as call:
        from gpuledger.plan.ladder.command import Pricing, Trying, Use, answer

        given = call.options(Use), call.options(Pricing), call.options(Trying)
        found, is_complete = answer(*given, call.read("config", values.path), call.tell)
        notice = None if is_complete else "The trial is not complete. Call it again to go on."
        return call.result(found, _LADDER, notice=notice)
