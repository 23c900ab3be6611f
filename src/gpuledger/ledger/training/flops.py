"""A log's amounts as model FLOPs: from its tokens and the model's shape, wherever both are known.

Trainers miscount. They see one shard of the weights, or every expert, or take frozen weights for
trained ones.
"""

from dataclasses import dataclass, replace

import numpy as np

from gpuledger.catalog.flops import CONVENTIONS, flops_per_token, recomputation_factor
from gpuledger.catalog.models import ModelShape
from gpuledger.ledger.training.steps import Steps, filled, median
from gpuledger.records.training import trainer_flops_per_token

_AGREEMENT = 0.04  # how near logged FLOPs per token come to a convention that explains them
_SAME_LENGTH = 0.25  # the Trainer's closing rates, which give a sample's length, are rounded
_SHORTEST_SAMPLE = 4  # tokens
_FLOPS, _TOKENS = ("flops", "flops_per_gpu_s"), ("tokens", "tokens_per_gpu_s")


@dataclass(frozen=True)
class Model:
    """What all the logs of a job say of it."""

    shape: ModelShape | None
    seq_len: float | None
    precision: str | None
    recompute: str | None
    gpus: float | None
    trained: str | None = None  # as in `records.training.LOGS`

    def per_token(self, convention: str | None) -> float | None:
        """None where no formula gives it."""
        if not self.shape or convention not in CONVENTIONS or self.trained == "part":
            return None
        if convention != "6n" and not self.seq_len:
            return None
        frozen = self.trained == "adapters"
        return flops_per_token(self.shape, self.seq_len or 0, str(convention), frozen=frozen)

    def hardware_factor(self, convention: str | None) -> float | None:
        """HFU ÷ MFU."""
        if not self.recompute or (self.trained == "part" and self.recompute != "none"):
            return None
        own = self.per_token(convention)
        shape = self.shape if own else None
        factor = recomputation_factor(self.recompute, shape, self.seq_len, str(convention))
        if not factor or not self.trained:
            return factor
        # The same forward pass is repeated, on top of less work.
        unfrozen = replace(self, trained=None).per_token(convention)
        return 1 + (factor - 1) * (unfrozen / own if unfrozen and own else 6 / 4)


@dataclass(frozen=True)
class Work:
    steps: Steps
    convention: str | None  # None: it has no FLOPs
    issue: str | None = None  # a code of `warnings`
    unchecked: bool = False  # it rests on the Trainer's total_flos alone
    tokens_from_flops: bool = False
    seq_len: float | None = None  # of a sample, where it follows from total_flos


def count_work(
    steps: Steps, logged: str | None, model: Model, gpus: float, wanted: str, *, by_meter: bool
) -> Work:
    """`logged` is the convention that the trainer is known for."""
    by_trainer = logged == "6n"
    if by_trainer and steps.has(*_FLOPS) and not (steps.has(*_TOKENS) and model.shape):
        return _from_total_flos(steps, model, gpus, wanted)
    tokens = filled(steps["tokens"], steps["samples"] * (model.seq_len or np.nan))
    steps = steps.with_columns(tokens=tokens)
    if not steps.has(*_FLOPS):
        return _from_tokens(steps, model, wanted)
    flops = filled(steps["flops"], steps["flops_per_gpu_s"] * steps["seconds"] * gpus)
    seen = median(filled(steps["flops_per_gpu_s"] / steps["tokens_per_gpu_s"], flops / tokens))
    as_logged = Work(steps, logged or "unknown")
    if by_meter:  # it has counted what ran, frozen weights or not, or was told
        fits = _near(seen, model.per_token(logged))
        return _from_tokens(steps, model, wanted) if fits else as_logged
    if np.isnan(seen) or not model.per_token("6n"):
        if model.trained:
            return Work(_without_flops(steps), None, "frozen")
        if not (each := model.per_token(logged)) or steps.has(*_TOKENS):
            return as_logged
        counted = _from_tokens(_as_tokens(steps, each), model, wanted)
        return replace(counted, tokens_from_flops=True)
    fits = _explained(seen, model)
    if fits and not (model.seq_len or by_trainer or model.trained):
        return as_logged  # it knows the length, and so the attention, where we do not
    return replace(_from_tokens(steps, model, wanted), issue=None if fits else "other_shape")


def _from_tokens(steps: Steps, model: Model, wanted: str) -> Work:
    convention = wanted if model.per_token(wanted) else "6n"
    if not (each := model.per_token(convention)) or not steps.has(*_TOKENS):
        return Work(_without_flops(steps), None, "frozen" if model.trained == "part" else None)
    flops = {name: steps[tokens] * each for name, tokens in zip(_FLOPS, _TOKENS, strict=True)}
    return Work(steps.with_columns(**flops), convention)


def _from_total_flos(steps: Steps, model: Model, gpus: float, wanted: str) -> Work:
    """The Trainer's count, where it gives no tokens or the shape is not known.

    It sums what each process sees, so on several GPUs it may be a part or a multiple of the work.
    There it stands only if it comes to samples of a length that is known from elsewhere.
    """
    if model.trained == "part":
        return Work(_without_flops(steps), None, "frozen")
    if gpus > 1:
        checkable = model.shape and model.seq_len and steps.has("samples")
    else:
        checkable = model.shape or steps.has(*_TOKENS)
    if not checkable:
        return Work(_without_flops(steps), None, "uncheckable")
    if not model.shape:
        share = 4 / 6 if model.trained else 1
        return Work(steps.with_columns(flops=steps["flops"] * share), "6n", unchecked=True)
    counted = _as_tokens(steps, trainer_flops_per_token(model.shape))
    length = median(counted["tokens"] / steps["samples"])
    if length < _SHORTEST_SAMPLE or abs(length / (model.seq_len or length) - 1) > _SAME_LENGTH:
        return Work(_without_flops(steps), None, "other_length")
    seq_len = model.seq_len or (round(length) if np.isfinite(length) else None)
    work = _from_tokens(counted, replace(model, seq_len=seq_len), wanted)
    return replace(work, unchecked=True, tokens_from_flops=True, seq_len=seq_len)


def _explained(seen: float, model: Model) -> bool:
    """Whether some trainer's formula gives these FLOPs a token. Releases and forks differ."""
    assert model.shape
    counts = [
        each.per_token(convention)
        for each in (model, replace(model, trained=None))
        for convention in CONVENTIONS
    ]
    if not model.seq_len and seen > min(filter(None, counts)):
        return True  # attention may be the rest
    with_recomputation = counts[0] and counts[0] * 4 / 3
    counts += [with_recomputation, trainer_flops_per_token(model.shape)]
    return any(_near(seen, count) for count in counts)


def _near(seen: float, count: float | None) -> bool:
    return bool(count and abs(seen / count - 1) <= _AGREEMENT)


def _as_tokens(steps: Steps, flops_each: float) -> Steps:
    pairs = zip(_TOKENS, _FLOPS, strict=True)
    return steps.with_columns(**{name: steps[flops] / flops_each for name, flops in pairs})


def _without_flops(steps: Steps) -> Steps:
    return steps.with_columns(**dict.fromkeys(_FLOPS, np.full(len(steps), np.nan)))
