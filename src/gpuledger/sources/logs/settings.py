"""A model's facts, from the settings that Megatron, NeMo and Hugging Face write down."""

import json
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from gpuledger.catalog.models import ModelShape, find_model, shape_from_hf_config, shipped_models
from gpuledger.config.section import suggest
from gpuledger.errors import InputError
from gpuledger.parsing.text import as_text
from gpuledger.sources.logs.log import Log, positive

LARGEST_CONFIG_BYTES = 2**22

Settings = Mapping[str, Any]

_GPT2_VOCAB = 50_257
# With any of these, the sizes describe no stack of plain attention and MLP layers.
_UNCOUNTED = (
    *("is_hybrid_model", "hybrid_layer_pattern", "hybrid_override_pattern"),
    *("multi_latent_attention", "experimental_attention_variant", "linear_attention_type"),
    *("attention_output_gate", "moe_latent_size", "mtp_num_layers"),
    *("heterogeneous_block_specs", "heterogeneous_layers_config_path"),
)


def stated_model(text: str) -> tuple[ModelShape, int | None]:
    """The value of --model: a preset, a config.json or its folder; then perhaps @ and a length."""
    name, at, length = text.rpartition("@")
    if not (at and length.isascii() and length.isdigit() and 0 < int(length[:12]) < 2**31):
        name, length = text, ""
    seq_len, path = int(length) if length else None, Path(name)
    on_disk = any(map(os.path.isfile, (path, path / "config.json")))
    if shape := None if on_disk else find_model(name):
        return shape, seq_len
    try:
        path.stat()
    except (FileNotFoundError, NotADirectoryError, ValueError):
        presets = suggest(name, (str(shape.name) for shape in shipped_models()))
        raise InputError(f"--model {name!r} is neither a preset nor a file", presets) from None
    except OSError as error:
        cause = f"--model {name[:80]!r} cannot be read: {error.strerror}"
        raise InputError(cause, "Give a preset, or the path of a config.json.") from error
    path = path / "config.json" if path.is_dir() else path
    try:
        return read_hf_config(path), seq_len
    except (OSError, ValueError) as error:
        cure = "Give a Hugging Face config.json, or the name of a preset."
        raise InputError(f"no model's shape is in this: {error}", cure, file=path) from error


def read_hf_config(path: Path) -> ModelShape:
    """The shape in a Hugging Face config.json. Raises ValueError with the cause."""
    if path.stat().st_size > LARGEST_CONFIG_BYTES:
        raise ValueError("it is too large for a model's configuration")
    return shape_from_hf_config(parse_json(as_text(path.read_bytes())))


def parse_json(text: str) -> Any:
    """As `json.loads`, but it raises ValueError for deep nesting too."""
    try:
        return json.loads(text)
    except RecursionError as error:
        raise ValueError("it is nested too deeply") from error


def apply_megatron_settings(log: Log, settings: Settings) -> None:
    """NeMo and Megatron-Bridge use the same names, or the others given here."""

    def first(*names: str) -> Any:
        given = (settings.get(name) for name in names)
        return next((v for v in given if str(v).lower() not in ("none", "null", "false")), None)

    log.gpus = positive(first("world_size"))
    log.seq_len = positive(first("seq_length", "encoder_seq_length"))
    named = [name for name in ("fp4", "fp8", "bf16", "fp16") if first(name)]
    log.precision = named[0] if named else None
    granularity = ("recompute_granularity", "activations_checkpoint_granularity")
    if first("checkpoint_activations"):
        log.recompute = "full"
    elif not settings.keys().isdisjoint(granularity):
        kind = first(*granularity) or "none"
        by_blocks = first("recompute_method", "activations_checkpoint_method") == "block"
        log.recompute = kind if kind in ("none", "selective", "full") and not by_blocks else None
    other_layers = first(*_UNCOUNTED) or re.search("mamba|hybrid", str(first("spec")))
    if other_layers or str(first("moe_layer_freq") or 1) != "1":
        return

    def size(*names: str, default: int = 0) -> int:
        return int(positive(first(*names)) or default)

    hidden, heads = size("hidden_size"), size("num_attention_heads")
    experts = size("num_experts", "num_moe_experts", default=1)
    ffn = size("ffn_hidden_size", default=4 * hidden)
    ffn = size("moe_ffn_hidden_size", default=ffn) if experts > 1 else ffn
    grouped = "group_query_attention" not in settings or first("group_query_attention")
    usual_vocab = _GPT2_VOCAB if first("tokenizer/type") == "GPT2BPETokenizer" else 0
    with suppress(ValueError):  # the settings lack a size
        log.shape = ModelShape(
            layers=size("num_layers"),
            hidden=hidden,
            heads=heads,
            kv_heads=size("num_query_groups", "num_key_value_heads", default=heads)
            if grouped
            else heads,
            head_dim=size("kv_channels", default=hidden // max(heads, 1)),
            ffn=ffn,
            vocab=size(
                "padded_vocab_size", "override_vocab_size", "vocab_size", default=usual_vocab
            ),
            gated=bool(first("swiglu", "gated_linear_unit")) or "glu" in str(first("activation")),
            experts=experts,
            experts_per_token=size("moe_router_topk", "topk") if experts > 1 else 1,
            shared_experts=size("moe_shared_expert_intermediate_size") // max(ffn, 1),
        )
