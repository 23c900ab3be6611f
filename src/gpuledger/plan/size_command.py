"""`gpuledger plan size`, from its options to its document."""

from dataclasses import dataclass

from gpuledger.config import Config
from gpuledger.errors import InputError
from gpuledger.parsing import quantities
from gpuledger.parsing.durations import duration_s
from gpuledger.plan.size import Budget, costs_on, find_sizing
from gpuledger.plan.size_document import document
from gpuledger.render.document import Document


@dataclass(frozen=True, kw_only=True)
class Options:
    """Those of `gpuledger plan size`, as they are typed."""

    budget: str | None
    flops: str | None
    gpu_hours: str | None
    gpus: str | None
    days: str | None
    parameters: str | None
    tokens: str | None
    gpu: str
    mfu: str
    served: str | None
    serving_mfu: str
    api_price: str | None


def answer(given: Options, config: Config) -> Document:
    """The size that gets the most from the budget."""
    currency = config.currency
    shares = _mfu(given.mfu, "--mfu"), _mfu(given.serving_mfu, "--serving-mfu")
    costs, warnings = costs_on(given.gpu, config, *shares)
    budget = Budget(
        money=_money(given.budget, "--budget", currency),
        flops=quantities.amount(given.flops, "--flops") if given.flops else None,
        gpu_hours=quantities.amount(given.gpu_hours, "--gpu-hours") if given.gpu_hours else None,
        gpus=quantities.count(given.gpus, "--gpus") if given.gpus else None,
        duration_s=duration_s(given.days, "--days", bare_unit="d") if given.days else None,
        parameters=quantities.count(given.parameters, "--parameters") if given.parameters else None,
        tokens=quantities.count(given.tokens, "--tokens") if given.tokens else None,
    )
    served = quantities.amount(given.served, "--served") if given.served else None
    sizing = find_sizing(budget, costs, served, _money(given.api_price, "--api-price", currency))
    return document(sizing, currency, warnings)


def _money(text: str | None, option: str, currency: str) -> float | None:
    return None if text is None else quantities.money(text, option, currency)


def _mfu(text: str, option: str) -> float:
    if (share := quantities.share(text, option)) < 1e-4:
        raise InputError(f"at {option} {text!r} no work is done", "Give 0.01% or more.")
    return share
