"""The FLOPs of training a transformer, under each convention that frameworks use.

A weight costs 2 FLOPs a token going forward and 4 going back. The conventions differ in what
they add for attention scores: `full` the whole square, `causal` half of it, `6n` nothing.
"""

from gpuledger.catalog.models import ModelShape

_SCORES_COUNTED = {"full": 1.0, "causal": 0.5, "6n": 0.0}
CONVENTIONS = tuple(_SCORES_COUNTED)
RECOMPUTATIONS = ("none", "selective", "full")


def flops_per_token(
    shape: ModelShape, seq_len: float, convention: str = "full", *, frozen: bool = False
) -> float:
    """The FLOPs of one token, forward and backward, without recomputation.

    A forward pass alone is a third of it. `frozen` weights, as under LoRA, pass gradients on and
    get none themselves: 4 FLOPs, not 6.
    """
    weights = (4.0 if frozen else 6.0) * shape.matmul_parameters
    return weights + attention_flops_per_token(shape, seq_len, convention)


def attention_flops_per_token(shape: ModelShape, seq_len: float, convention: str = "full") -> float:
    """The part of `flops_per_token` that goes on scores and their weighted sum."""
    if convention not in CONVENTIONS:
        raise ValueError(f"the convention {convention!r} is none of {', '.join(CONVENTIONS)}")
    width = shape.heads * (shape.head_dim + shape.value_dim)
    return 6.0 * shape.layers * width * seq_len * _SCORES_COUNTED[convention]


def recomputation_factor(
    recomputation: str,
    shape: ModelShape | None = None,
    seq_len: float | None = None,
    convention: str = "full",
) -> float | None:
    """HFU ÷ MFU. None for `selective` without the shape and the sequence length.

    `full` repeats each layer's forward pass, but not the output head's: without a shape it is
    taken as 4/3. `selective` repeats only the attention scores.
    """
    if recomputation not in RECOMPUTATIONS:
        raise ValueError(f"recomputation {recomputation!r} is none of {', '.join(RECOMPUTATIONS)}")
    if recomputation == "none":
        return 1.0
    if shape is None or seq_len is None:
        return 4 / 3 if recomputation == "full" else None
    model = flops_per_token(shape, seq_len, convention)
    if recomputation == "full":
        return 1 + (model - 6 * shape.embedding_parameters) / 3 / model
    return 1 + attention_flops_per_token(shape, seq_len, convention) / 3 / model
