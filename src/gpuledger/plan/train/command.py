"""`gpuledger plan train`, from its options to its document."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from gpuledger.config import Config
from gpuledger.errors import InputError
from gpuledger.ingest.files import Inputs
from gpuledger.ledger.question import Question
from gpuledger.parsing import quantities
from gpuledger.parsing.durations import duration_s
from gpuledger.plan.names import read_model
from gpuledger.plan.options import refuse_beside_cases, refuse_filter_without_job, typed_prices
from gpuledger.plan.train.cases import predict_cases, read_layout
from gpuledger.plan.train.document import document
from gpuledger.plan.train.layout import read_network_gbps, read_trainer
from gpuledger.plan.train.plan import read_costs
from gpuledger.plan.train.request import Request, plan_training
from gpuledger.render.document import Document

_MOST = {"--gpus": 2**21, "--gpus-per-node": 1024, "--seq": 2**24, "--tokens": 10**18}
_MOST |= {"--rank": 4096}


@dataclass(frozen=True, kw_only=True)
class Options:
    """Those of `gpuledger plan train`, as they are typed."""

    model: str | None = None
    gpus: str | None = None
    gpu: str | None = None
    tokens: str | None = None
    days: str | None = None
    seq: str | None = None
    batch: str | None = None
    method: Literal["full", "lora", "qlora"] | None = None
    rank: str | None = None
    precision: str | None = None
    layout: str | None = None
    kernels: Literal["fused", "flash2", "flash1", "unfused"] | None = None
    trainer: str | None = None
    gpus_per_node: str | None = None
    network: str | None = None
    rate: str | None = None
    on_demand: str | None = None
    spot: str | None = None
    fails_every: str | None = None
    interrupted_every: str = "12h"
    restart: str = "10min"
    checkpoint_time: str | None = None
    whole_bill: bool = False
    cost: list[str] | None = None
    job: str | None = None
    cases: Path | None = None


def answer(options: Options, inputs: Inputs, config: Config, question: Question) -> Document:
    """The plan of one run, or a prediction for each row of --cases."""
    if options.cases:
        refuse_beside_cases(options, inputs, question)
        return predict_cases(options.cases, config.catalog())
    if options.tokens and options.days:
        raise InputError("--tokens and --days both say how long to train", "Give one of them.")
    refuse_filter_without_job(options.job, question)
    return document(plan_training(_request(options, config), inputs, config, options.job, question))


def _request(given: Options, config: Config) -> Request:
    shape, noted_seq = read_model(given.model) if given.model else (None, None)
    prices = typed_prices(config, rate=given.rate, on_demand=given.on_demand, spot=given.spot)
    every, has_bill = given.interrupted_every, given.whole_bill or given.cost
    return Request(
        shape=shape,
        gpus=_count(given.gpus, "--gpus"),
        gpu=given.gpu,
        tokens=_count(given.tokens, "--tokens"),
        duration_s=_seconds(given.days, "--days", bare_unit="d"),
        seq=_count(given.seq, "--seq") or noted_seq,
        batch=_count(given.batch, "--batch"),
        fixed=read_layout(given.layout, given.precision),
        kernels=given.kernels,
        trainer=read_trainer(given.trainer, given.kernels),
        method=given.method,
        rank=_count(given.rank, "--rank"),
        gpus_per_node=_count(given.gpus_per_node, "--gpus-per-node"),
        network_gbps=read_network_gbps(given.network),
        rate=prices.get("rate"),
        on_demand_rate=prices.get("on_demand"),
        spot_rate=prices.get("spot"),
        between_failures_s=_seconds(given.fails_every, "--fails-every"),
        spot_between_s=duration_s(every, "--interrupted-every", within=("1s", "100y")),
        restart_s=duration_s(given.restart, "--restart", within=("0s", "100y"), short=True),
        checkpoint_s=_seconds(given.checkpoint_time, "--checkpoint-time", short=True),
        bill=read_costs(given.cost or [], config.currency) if has_bill else None,
    )


def _count(text: str | None, option: str) -> int | None:
    if text is None:
        return None
    # Nobody means 8,000 by "8k context".
    if option == "--seq" and (thousands := re.fullmatch(r"(?i)([1-9]\d{0,5}) ?([km])", text)):
        text = str(int(thousands[1]) * 1024 ** (1 + (thousands[2] in "mM")))
    if (value := quantities.count(text, option)) > (most := _MOST.get(option, 2**32)):
        raise InputError(f"{option} {text!r} is too large", f"Give at most {most:,}.")
    return value


def _seconds(
    text: str | None, option: str, bare_unit: str | None = None, short: bool = False
) -> float | None:
    if text is None:
        return None
    return duration_s(text, option, bare_unit=bare_unit, within=("1s", "100y"), short=short)
