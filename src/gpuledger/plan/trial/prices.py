"""What the endpoint's tokens cost, in dollars: as the user states it, or by the price list."""

from collections.abc import Sequence
from dataclasses import dataclass

from genai_prices import Usage, calc_price

from gpuledger.errors import InputError
from gpuledger.parsing import quantities
from gpuledger.plan.ladder.models import PRICE_LIST, HostedModel

_KINDS = ("input", "output", "cached", "embedding")
_EXAMPLE = "input=0.25,output=2"


@dataclass(frozen=True)
class _Stated:
    """For a million tokens."""

    input: float
    output: float
    cached: float

    def cost(self, prompt: int, answer: int = 0, *, read: int = 0) -> float:
        return ((prompt - read) * self.input + read * self.cached + answer * self.output) / 1e6


Price = HostedModel | _Stated


@dataclass(frozen=True)
class Prices:
    """A price is None where it is not known."""

    chat: Price | None
    embedding: Price | None
    source: str  # of the chat model's
    context_window: int | None  # by the price list
    borrowed_from: str | None = None  # the provider whose price it is, if the endpoint is not its


def find_prices(url: str, model: str, embedder: str | None, typed: Sequence[str]) -> Prices:
    """`typed` holds options such as `input=0.25,output=2`, which go before the list."""
    stated = {}
    for text in (part for option in typed for part in option.split(",")):
        kind, equals, price = text.strip().lower().partition("=")
        if not equals or kind not in _KINDS:
            cure = f"Write it as {_EXAMPLE}. The kinds are {', '.join(_KINDS)}."
            raise InputError(f"--token-price {text!r} is not a kind of token and a price", cure)
        stated[kind] = quantities.money(price, f"--token-price {kind}")
    embedding: Price | None = (_listed(embedder, url) or _listed(embedder)) if embedder else None
    if (each := stated.pop("embedding", None)) is not None:
        embedding = _Stated(each, 0, each)
    if stated:
        if not {"input", "output"} <= set(stated):
            raise InputError("--token-price needs input and output", f"Write it as {_EXAMPLE}.")
        chat = _Stated(**{"cached": stated["input"]} | stated)
        return Prices(chat, embedding, "--token-price", None)
    here = _listed(model, url)
    if listed := here or _listed(model):
        source, other = f"{PRICE_LIST}; --token-price", None if here else listed.provider
        return Prices(listed, embedding, source, listed.context_window, other)
    return Prices(None, embedding, "", None)


def _listed(model: str, url: str | None = None) -> HostedModel | None:
    """At the provider that has this address, or without one at the model's own."""
    usage = Usage(input_tokens=1000)
    try:
        found = calc_price(usage, model, provider_api_url=url) if url else calc_price(usage, model)
    except LookupError:
        return None
    hosted = HostedModel(found.provider.id, model, found.model.context_window)
    return hosted if found.total_price else None
