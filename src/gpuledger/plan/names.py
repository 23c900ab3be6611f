"""What stands in for a GPU or a model that is named loosely, as published runs name them."""

import re
from collections.abc import Mapping
from dataclasses import replace

from gpuledger.catalog import Catalog, Gpu
from gpuledger.catalog.models import ModelShape, shipped_models


def nearest_gpu(catalog: Catalog, name: str) -> tuple[Gpu | None, list[str]]:
    """With a warning, an unlisted variant has the figures that the start of its name gives."""
    bare = re.sub(r"(?i)\b[dh]gx[-_ ]", "", name.strip())
    if gpu := catalog.find(bare):
        return gpu, []
    parts = re.split(r"[-_ ]+", bare[:100])
    starts = (" ".join(parts[:kept]) for kept in range(len(parts) - 1, 0, -1))
    if not (gpu := next(filter(None, map(catalog.find, starts)), None)):
        return None, []
    return gpu, [f"{name} is not in the catalog; it is given the speed of the {gpu.name}."]


def with_named_memory(gpu: Gpu, name: str) -> Gpu:
    memory = re.search(r"(?i)(?<![a-z0-9])([1-9]\d{1,2}) ?gb", name)
    return replace(gpu, memory_gb=float(memory[1])) if memory else gpu


def nearest_preset(sizes: Mapping[str, int]) -> ModelShape | None:
    """One with the same layers. It knows their head size, shared experts and latent attention."""
    return next(
        (
            preset
            for preset in shipped_models()
            if all(sizes.get(key) == getattr(preset, key) for key in ("layers", "hidden", "ffn"))
            and (sizes.get("experts", 1) > 1) == (preset.experts > 1)
            and (preset.mla or sizes.get("heads") in (None, preset.heads))
        ),
        None,
    )


# Narrowest first: a mixed recipe is named for the format of its matrices.
_SPELLINGS = {
    "fp4": r"(nv|mx)?fp4",
    "int4": r"int4|w4a(8|16)|nf4",
    "mxfp8": r"mxfp8",
    "fp8": r"fp8|float8|e4m3(fn)?|e5m2",
    "int8": r"int8|w8a8",
    "bf16": r"bf16|bfloat16",
    "fp16": r"fp16|float16|half|16",
}


def number_format(text: str) -> str:
    """The text itself, in lower case, where it names none."""
    name = text.strip().lower()
    words = re.findall(r"[a-z0-9]+", name)
    named = (key for key, way in _SPELLINGS.items() if any(re.fullmatch(way, w) for w in words))
    return next(named, "int4" if {"awq", "gptq"} & {*words} else name)


_HEAD, _VOCAB, _SMALL_VOCAB = 128, 128_000, 32_000
SMALLEST, LARGEST = 5e7, 2e13


def typical_shape(parameters: float, name: str) -> ModelShape:
    """Dense, in the proportions of Llama 3: about 110 times as wide as it is deep."""
    ideal = (parameters * 110 / 13) ** (1 / 3)
    step = 2048 if ideal > 6144 else 1024 if ideal > 1536 else 256  # so that heads divide well
    hidden = max(round(ideal / step), 1) * step
    heads, vocab = hidden // _HEAD, _VOCAB if parameters >= 1e9 else _SMALL_VOCAB
    kv_heads, tied = heads if heads % 8 else 8, parameters < 5e9
    left = parameters - vocab * hidden * (2 - tied)
    attention = 2 * hidden * _HEAD * (heads + kv_heads)
    layers = max(round(left / (attention + 10.5 * hidden**2)), 1)
    layers = round(layers / 4) * 4 if layers > 16 else layers
    return ModelShape(
        layers=layers,
        hidden=hidden,
        heads=heads,
        kv_heads=kv_heads,
        head_dim=_HEAD,
        ffn=round((left / layers - attention) / (3 * hidden)),
        vocab=vocab,
        tied_embeddings=tied,
        name=name,
    )
