"""The two models that the rungs run on: one behind an API, and an open one on your own GPUs."""

import math
from dataclasses import dataclass, replace
from functools import lru_cache

import genai_prices
from genai_prices import Usage, calc_price

from gpuledger.catalog.flops import flops_per_token
from gpuledger.catalog.models import ModelShape
from gpuledger.config import Config
from gpuledger.errors import InputError
from gpuledger.parsing.durations import HOUR_S
from gpuledger.plan.ladder.problem import Problem
from gpuledger.plan.names import read_model
from gpuledger.plan.serve.fleet import Fleet, Offer, Workload, layouts, read_offers
from gpuledger.plan.serve.replica import peak_16_tflops, published_precision
from gpuledger.plan.serve.speed import Lengths
from gpuledger.plan.serve.traffic import Targets, Traffic
from gpuledger.plan.train.search import Prediction

PRICE_LIST = f"genai-prices {genai_prices.__version__}"
EMBEDDER = "text-embedding-3-small"

_OPEN_WINDOW = 128_000
MFU = 0.4
_TRAINING_SEQUENCE = 4096
PEAK_TO_MEAN = 2  # of the queries
TARGETS = Targets(ttft_s=30, itl_s=0.1)


@dataclass(frozen=True)
class HostedModel:
    """A model behind an API, at the prices that ship in genai-prices. Nothing is fetched."""

    provider: str
    name: str
    context_window: int | None

    def cost(self, prompt: int, answer: int = 0, *, read: int = 0, written: int = 0) -> float:
        """The dollars for one call. Tokens `read` from the cache or `written` are in `prompt`."""
        usage = Usage(
            input_tokens=prompt,
            output_tokens=answer,
            cache_read_tokens=read,
            cache_write_tokens=written,
        )
        return float(calc_price(usage, self.name, provider_id=self.provider).total_price)

    @property
    def caches(self) -> bool:
        return self.cost(1000, read=1000) < self.cost(1000)


def _hosted_model(text: str, option: str) -> HostedModel:
    """`gpt-5-mini`, or with its provider: `groq:llama-3.3-70b-versatile`."""
    provider, colon, name = text.strip().partition(":")
    provider, name = (provider, name) if colon else ("", provider)
    try:
        found = calc_price(Usage(output_tokens=1000), name, provider_id=provider or None)
    except LookupError:
        cure = "Name it as its API does, if need be with the provider: mistral:mistral-large."
        raise InputError(f"{option} {text!r} is not in {PRICE_LIST}", cure) from None
    if not found.total_price:
        cause = f"{PRICE_LIST} has no price for the answers of {found.model.id}"
        raise InputError(cause, f"Give {option} a chat model, such as gpt-5-mini.")
    return HostedModel(found.provider.id, name, found.model.context_window)


def embedding_cost(tokens: float) -> float:
    """The dollars to embed this many tokens."""
    return HostedModel("openai", EMBEDDER, None).cost(1000) * tokens / 1000


@dataclass(frozen=True)
class OpenModel:
    """An open model on GPUs of one's own."""

    shape: ModelShape
    precision: str
    offer: Offer
    context_window: int

    def training_gpu_hours(self, tokens: float, tuning: Prediction | None = None) -> float:
        if tuning:
            return tokens / tuning.tokens_per_s_per_gpu / HOUR_S
        peak_tflops = peak_16_tflops(self.offer.gpu)
        assert peak_tflops
        flops = tokens * flops_per_token(self.shape, _TRAINING_SEQUENCE)
        return flops / (peak_tflops * 1e12 * MFU * HOUR_S)

    def serving_gpus(self, lengths: Lengths, queries_per_s: float) -> int | None:
        """The GPUs of whole replicas, held day and night; None if none meets the targets."""
        peak_per_s = PEAK_TO_MEAN * queries_per_s
        sizes = (f.tp * math.ceil(peak_per_s / f.capacity_per_s) for f in _working(self, lengths))
        return min(sizes, default=None)


@lru_cache(32)
def _working(model: OpenModel, lengths: Lengths) -> list[Fleet]:
    traffic = Traffic(1, lengths, lengths.input + lengths.output)
    work = Workload(model.shape, model.precision, traffic, TARGETS)
    return [fleet for fleet in layouts(work, model.offer) if fleet.works]


@dataclass(frozen=True)
class Models:
    hosted: HostedModel
    own: OpenModel


def offer_in_dollars(gpu: str, config: Config, rate: float | None) -> tuple[Offer, list[str]]:
    """The GPU with its price, and warnings. `rate` goes before the configuration's."""
    warnings = []
    if config.currency != "USD":
        warnings.append(
            f"API prices are in USD, so all money here is, and no rate in {config.currency} "
            "is taken from the configuration."
        )
        config = config.model_copy(update={"currency": "USD", "rate": None, "rates": []})
    if rate is not None:
        config = config.model_copy(update={"rate": rate})
    (offer,), notes = read_offers([gpu], config)
    return offer, warnings + notes


def find_models(
    problem: Problem, api_model: str, model: str, offer: Offer, window: int | None
) -> Models:
    """The models of these names. `window` replaces the context window of both, in tokens."""
    shape, _ = read_model(model)
    hosted = _hosted_model(api_model, "--api-model")
    hosted = replace(hosted, context_window=window or hosted.context_window)
    if not hosted.context_window and "private" not in problem.needs:
        cause = f"the context window of {hosted.name} is not known"
        raise InputError(cause, "Give --context-window, as in 128k.")
    own = OpenModel(shape, published_precision(model, shape), offer, window or _OPEN_WINDOW)
    return Models(hosted, own)
