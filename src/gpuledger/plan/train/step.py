"""One optimizer step, for many layouts at once: its computing, communication and memory."""

import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gpuledger.catalog.flops import flops_per_token
from gpuledger.plan.train.layout import (
    GENERATIONS,
    KERNELS,
    PEAKS,
    RECOMPUTE,
    Cluster,
    Layout,
    Workload,
)

FILE = Path(__file__).with_name("efficiencies.toml")

Array = NDArray[np.float64]
Efficiencies = Mapping[str, float]
_LEVELS = {
    "generation": GENERATIONS,
    "kernels": KERNELS,
    "recompute": RECOMPUTE,
    "precision": tuple(PEAKS),
}

_OPTIMIZER_TRAFFIC = 32  # bytes that Adam reads and writes for a weight

GIB = 2**30
WEIGHT_BYTES, _GRADIENT_BYTES = 2, 4
OPTIMIZER_BYTES = 12  # Adam's two moments and the weights, in 32 bits
_LEANEST = {
    "footprint.fragmentation": 1.0,
    "footprint.working_layers": 1.0,
    "footprint.bytes_per_logit": 2.0,
    "footprint.bytes_per_fused_logit": 2.0,
}


@cache
def fitted() -> dict[str, float]:
    """The efficiencies that scripts/fit_training.py wrote, by `group.name`."""
    groups = tomllib.loads(FILE.read_text(encoding="utf-8"))
    return {f"{group}.{name}": groups[group][name] for group in groups for name in groups[group]}


class Runs:
    """Many runs as columns of numbers, so that one pass predicts them all.

    Each column is an attribute. A layer is the model's average one.
    """

    def __init__(self, columns: Mapping[str, Array]) -> None:
        self.columns = columns

    def __getattr__(self, name: str) -> Array:
        try:
            return self.columns[name]
        except KeyError:
            raise AttributeError(name) from None

    def by(self, column: str, default: float = 0, **values: float | Array) -> Array:
        """For each run, the value that is given for its kernels, precision and so on."""
        chosen = np.full(len(self.columns[column]), float(default))
        for level, value in values.items():
            np.copyto(chosen, value, where=self.columns[column] == _LEVELS[column].index(level))
        return chosen

    @classmethod
    def join(cls, parts: Sequence["Runs"]) -> "Runs":
        names = parts[0].columns
        return cls({name: np.concatenate([p.columns[name] for p in parts]) for name in names})

    @classmethod
    def of(cls, work: Workload, cluster: Cluster, layouts: Sequence[Layout]) -> "Runs":
        peaks = {name: (cluster.peak_tflops(name) or np.nan) * 1e12 for name in PEAKS}
        shared = _of_model(work) | {
            "gpus": cluster.gpus,
            "domain": cluster.domain,
            "link_b_s": cluster.link_gb_s * 1e9,
            "network_b_s": cluster.network_gbps * 1e9 / 8,
            "memory_gib": cluster.memory_gib,
            "memory_b_s": cluster.bandwidth_gb_s * 1e9,
            "peak_16_bit": peaks[cluster.usual_precision],
            "generation": GENERATIONS.index(cluster.generation),
        }
        c = {name: np.full(len(layouts), float(value)) for name, value in shared.items()}
        for name, values in zip(Layout._fields, zip(*layouts, strict=True), strict=True):
            numbers = map(_LEVELS[name].index, values) if name in _LEVELS else values
            c[name] = np.fromiter(numbers, float)
        c["peak"] = np.array([*peaks.values()])[c["precision"].astype(int)]
        c["vpp"] = np.where(c["pp"] > 1, c["vpp"], 1)
        c["dp"] = c["gpus"] / (c["tp"] * c["pp"] * c["cp"])
        c["micro_batches"] = c["global_batch"] / (c["dp"] * c["micro_batch"])
        c["tokens"] = c["micro_batch"] * c["seq"] / c["cp"]  # of a micro-batch, on one GPU
        c["expert_shards"] = np.where(c["ep"] > 1, c["ep"], c["tp"])
        # Sequence parallelism came with selective recomputation, before flash attention did.
        whole = (work.kernels == "unfused") & (c["recompute"] == RECOMPUTE.index("full"))
        c["sequence_shards"] = np.where(whole, 1, c["tp"])
        return cls(c)


def _of_model(work: Workload) -> dict[str, float]:
    shape = work.shape
    sparse = shape.expert_layers / shape.layers
    routed = sparse * shape.parameters_per_expert
    active = (shape.matmul_parameters - shape.embedding_parameters) / shape.layers
    mlp = active - shape.attention_parameters_per_layer
    return {
        "layers": shape.layers,
        "hidden": shape.hidden,
        "heads": shape.heads,
        "vocab": shape.vocab,
        "tied": shape.tied_embeddings,
        "attention_width": shape.heads * (shape.head_dim + shape.value_dim),
        "kv_width": shape.kv_heads * (shape.head_dim + shape.value_dim),
        "mlp_width": mlp / shape.hidden,  # the values that a token's MLPs read and write
        "sparse": sparse,
        "experts": shape.experts,
        "expert_width": shape.ffn,
        "top_k": shape.experts_per_token,
        "active_weights": active,
        "dense_weights": active - routed * shape.experts_per_token,
        "expert_weights": routed * shape.experts,
        "model_flops": flops_per_token(shape, work.seq),
        "seq": work.seq,
        "global_batch": work.global_batch,
        "kernels": KERNELS.index(work.kernels),
    }


@dataclass(frozen=True)
class Kernels:
    """The seconds that one GPU computes for one micro-batch, forward and backward.

    All but the head's are for one layer.
    """

    matmul: Array
    attention: Array
    memory_bound: Array  # with the time that the GPU waits for kernels to be launched
    recomputation: Array
    head_math: Array
    head_memory_bound: Array

    @property
    def layer(self) -> Array:
        return self.matmul + self.attention + self.memory_bound + self.recomputation


def _repeated_shares(r: Runs) -> tuple[Array, Array]:
    """How much of the forward pass runs twice: of matrix multiplications, and of attention."""
    return (
        r.by("recompute", selective_op=0.5, partial_layers=0.5, full=1),
        # Flash attention keeps no scores, so it has none to recompute.
        r.by("recompute", selective=r.by("kernels", unfused=1), partial_layers=0.5, full=1),
    )


def repeated_flops(r: Runs) -> Array:
    """The FLOPs of one token that are done twice, which HFU counts and MFU does not."""
    again, attention_again = _repeated_shares(r)
    return 2 * r.layers * (again * r.active_weights + attention_again * r.attention_width * r.seq)


def _kernel_seconds(r: Runs, e: Efficiencies) -> Kernels:
    memory_b_s = r.memory_b_s * e["memory.bandwidth"]
    sustained = e["matmul.sustained"] * r.by(
        "generation", **{name: e[f"matmul.{name}"] for name in GENERATIONS}
    )
    narrow = r.by("precision", 1, **{p: e[f"matmul.{p}"] for p in ("fp8", "mxfp8", "nvfp4")})
    routed = r.expert_weights * r.top_k / r.experts
    # A narrow expert spends much of its time starting and ending tiles.
    width = r.expert_width / np.where(r.ep > 1, 1, r.tp)
    grouped = e["matmul.grouped"] * width / (width + e["matmul.ramp_width"])
    weights = r.dense_weights + routed / grouped
    matmul = 6 * r.tokens * weights / r.tp / (r.peak * sustained * narrow)
    attention = _attention(r, e, sustained)
    scores = r.by("kernels", unfused=e["memory.bytes_per_score"]) * r.tokens * r.seq * r.heads
    scores = scores / r.tp / memory_b_s
    streamed = _streamed_bytes(r, e) / memory_b_s

    again, attention_again = _repeated_shares(r)
    # PyTorch stops recomputing once it has what the backward pass needs.
    early = e["matmul.repeated"]
    again = again * r.by("kernels", 1, flash1=early, flash2=early)
    streamed_again = r.by("recompute", selective_op=1, partial_layers=0.5, full=1)
    forward_attention = attention * r.by("kernels", 1 / 3.5, unfused=1 / 3) + scores / 3
    recomputation = (again * matmul + streamed_again * streamed) / 3
    recomputation += attention_again * forward_attention

    # A layer cannot run faster than the CPU launches its kernels.
    busy = matmul + attention + scores + streamed + recomputation
    experts_ms = e["launch.router_ms"] + e["launch.expert_ms"] * r.experts / r.ep
    launch = (e["launch.layer_ms"] + r.sparse * experts_ms) / 1e3 * (1 + again / 3)
    waiting = (busy**3 + launch**3) ** (1 / 3) - busy

    logits = r.tokens * r.vocab / r.tp
    return Kernels(
        matmul,
        attention,
        scores + streamed + waiting,
        recomputation,
        6 * logits * r.hidden / (r.peak_16_bit * sustained),
        logits * e["memory.bytes_per_logit"] / memory_b_s,
    )


def _attention(r: Runs, e: Efficiencies, sustained: Array) -> Array:
    """Flash kernels skip the masked half, and work the scores out again going backward."""
    best = r.by("generation", **{name: e[f"attention.{name}"] for name in GENERATIONS})
    # The older kernels were written for Ampere, and leave later GPUs' new instructions unused.
    ported = best * r.by("generation", e["attention.ported"], ampere=1, amd=1)
    flash = {"fused": best, "flash2": ported, "flash1": ported * e["attention.flash1"]}
    share = r.by("kernels", 0, unfused=sustained * e["attention.unfused"], **flash)
    # Blocks on the diagonal are half wasted, and each part of a split sequence has its own.
    span = r.by("kernels", unfused=6) * r.seq
    span += r.by("kernels", 3.5, unfused=0) * (r.seq + e["attention.ramp_tokens"] * r.cp)
    # A score's softmax costs the same whatever the size of its head. `best` is for 128.
    softmax = e["attention.softmax_width"]
    width = (r.attention_width + 2 * softmax * r.heads) / (1 + softmax / 128)
    return np.asarray(r.tokens * width / r.tp * span / (r.peak_16_bit * share))


def _streamed_bytes(r: Runs, e: Efficiencies) -> Array:
    """Norms, residuals, activations, casts, routing, and the reading of weights."""
    inner = (r.mlp_width + r.attention_width + r.kv_width) / r.tp
    values = 10 * r.hidden / r.sequence_shards + inner
    passes = e["memory.passes"] * r.by("kernels", **{k: e[f"memory.{k}"] for k in KERNELS})
    casts = (r.peak > r.peak_16_bit) * e["memory.cast_passes"] * (4 * r.hidden / r.tp + inner)
    routing = r.sparse * r.top_k * r.hidden / r.tp * e["memory.routing_passes"]
    weights = r.dense_weights / r.tp + r.expert_weights / r.expert_shards
    per_token = 2 * (passes * values + casts + routing)
    return np.asarray(r.tokens * per_token + weights * e["memory.bytes_per_weight"])


def _within_layer(r: Runs, e: Efficiencies, kernels: Kernels) -> dict[str, Array]:
    """For one micro-batch in one layer, by kind of parallelism."""
    passes = 2 + _repeated_shares(r)[0]
    activations = 2 * r.tokens * r.hidden
    # Each pass has two all-reduces, and each of those moves the data twice.
    tensor = 4 * passes * _gather(r, e, activations, r.tp, np.ones_like(r.tp))
    tensor *= r.by("kernels", 1, fused=e["exposed.tensor"])

    keys = 2 * r.micro_batch * r.seq * r.kv_width / r.tp
    context = _unhidden((passes + 1) * _gather(r, e, keys, r.cp, r.tp), kernels.attention, e)

    # A token crosses the network once for each other node that holds one of its experts.
    nodes = np.ceil(r.ep / r.domain)
    crossings = (nodes - 1) * (1 - (1 - 1 / nodes) ** r.top_k)
    per_byte = r.top_k * (1 - 1 / r.ep) / _link(r, e) + crossings / _network(r, e)
    expert = 2 * passes * r.sparse * activations / r.tp * per_byte * e["exposed.expert"]
    return {"tensor": tensor, "context": context, "expert": expert}


def _between_stages(r: Runs, e: Efficiencies) -> Array:
    """For one micro-batch: activations forward and their gradients back, for each chunk."""
    speed = np.where(r.gpus <= r.domain, _link(r, e), _network(r, e))
    one_way = 2 * r.tokens * r.hidden / r.tp / speed + e["network.hop_us"] / 1e6
    # An interleaved stage has another chunk to work on meanwhile.
    exposed = np.where(r.vpp > 1, r.by("kernels", e["exposed.overlapped"], unfused=1), 1)
    return np.asarray((r.pp > 1) * 2 * r.vpp * one_way * exposed)


def _between_replicas(r: Runs, e: Efficiencies, micro_batch_s: Array) -> Array:
    """For one step: gradients are reduced and weights gathered, layer by layer."""
    layers = r.layers / r.pp
    dense = r.dense_weights + r.vocab * r.hidden * (2 - r.tied) / r.layers
    experts = 2 * r.expert_weights / r.expert_shards
    replicas = r.gpus / r.pp / r.expert_shards
    once = _gather(r, e, 2 * dense / r.tp, r.dp * r.cp, r.tp)
    once = layers * (once + (r.sparse > 0) * _gather(r, e, experts, replicas, r.expert_shards))
    # Under a pipeline, weights and gradients stay whole until the step ends.
    each_time = (r.zero >= 2) & (r.pp == 1)
    sharded = np.where(r.zero == 3, 3, 1 + 1 / r.micro_batches) * once
    sharded = r.micro_batches * _unhidden(sharded, micro_batch_s, e)
    # 32-bit gradients out and 16-bit weights back. The oldest stacks overlap neither.
    cover = micro_batch_s * r.by("kernels", 1, unfused=0)
    whole = _unhidden(r.by("precision", 3, fp16=2) * once, cover, e)
    return np.where(each_time, sharded, whole)


def _gather(r: Runs, e: Efficiencies, size: Array, members: Array, stride: Array) -> Array:
    """A ring all-gather among GPUs `stride` apart. Those of one node share their network ports."""
    local = np.clip(np.floor(r.domain / stride), 1, members)
    nodes = np.ceil(members / local)
    across = np.where(stride < r.domain, _link(r, e), np.inf)
    speed = np.where(nodes > 1, np.minimum(across, local * _network(r, e)), _link(r, e))
    hops = (members > 1) + nodes - 1
    return np.asarray(size * (1 - 1 / members) / speed + hops * e["network.hop_us"] / 1e6)


def _unhidden(transfer_s: Array, compute_s: Array, e: Efficiencies) -> Array:
    """What outlasts the computing, and what the rest slows it by."""
    beyond = (transfer_s**4 + compute_s**4) ** 0.25 - compute_s
    return np.asarray(beyond + e["exposed.overlapped"] * (transfer_s - beyond))


def _link(r: Runs, e: Efficiencies) -> Array:
    return r.link_b_s * e["network.link"]


def _network(r: Runs, e: Efficiencies) -> Array:
    return r.network_b_s * e["network.fabric"]


@dataclass(frozen=True)
class Steps:
    seconds: dict[str, Array]  # together, the whole step
    communication: dict[str, Array]  # that part, by kind of parallelism
    tokens_per_s_per_gpu: Array


def predict_steps(r: Runs, e: Efficiencies) -> Steps:
    """Where each run's step spends its seconds."""
    k = _kernel_seconds(r, e)
    talk = _within_layer(r, e, k)
    layer, head = k.layer + sum(talk.values()), k.head_math + k.head_memory_bound
    mean_stage = (r.layers * layer + head) / r.pp
    slowest = layer * _slowest_stage(r, head / layer)
    uneven = slowest - mean_stage
    send = _between_stages(r, e)
    # Interleaving shortens the ramp only if there are micro-batches enough to fill it.
    ramp = np.maximum((r.pp - 1) / r.vpp, r.pp - r.micro_batches - 1 + 1 / r.vpp)
    bubble = ramp * (mean_stage + send) + r.micro_batches * uneven

    heads = r.micro_batches / r.pp
    layers = heads * r.layers
    communication = {kind: layers * seconds for kind, seconds in talk.items()}
    communication["pipeline"] = r.micro_batches * send
    communication["data"] = _between_replicas(r, e, mean_stage)
    weights = r.layers * (r.dense_weights + r.expert_weights) + 2 * r.vocab * r.hidden
    updated = weights / np.where(r.zero >= 1, r.gpus, r.pp * r.expert_shards)
    update = _OPTIMIZER_TRAFFIC * updated / (r.memory_b_s * e["memory.bandwidth"])
    seconds = {
        "math": layers * (k.matmul + k.attention) + heads * k.head_math,
        "memory_bound": layers * k.memory_bound + heads * k.head_memory_bound + update,
        "recomputation": layers * k.recomputation,
    }
    # Every collective waits for the slowest GPU, and more GPUs have a slower one.
    doublings = np.log2(np.maximum(r.gpus / 8, 1))
    communication["stragglers"] = e["network.jitter"] * doublings * sum(seconds.values())
    seconds["communication"] = np.sum([*communication.values()], axis=0)
    seconds["bubble"] = np.where(r.pp > 1, bubble, 0)
    step_s = np.sum([*seconds.values()], axis=0)
    return Steps(seconds, communication, r.global_batch * r.seq / r.gpus / step_s)


def _slowest_stage(r: Runs, head: Array) -> Array:
    """In layers, when whole layers are dealt as evenly as the head on the last stage allows."""
    even = (r.layers + head) / r.pp
    fewer = np.floor(even)
    last = r.layers - fewer * (r.pp - 1) + head
    return np.asarray(np.maximum(np.minimum(last, np.maximum(fewer + 1, head)), even))


def state_gb(parameters: float) -> dict[str, float]:
    """The GB of the whole model's weights, gradients and optimizer, before any sharding."""
    sizes = {"weights": WEIGHT_BYTES, "gradients": _GRADIENT_BYTES, "optimizer": OPTIMIZER_BYTES}
    return {name: parameters * size / 1e9 for name, size in sizes.items()}


def memory_bytes(r: Runs, e: Efficiencies, *, leanest: bool = False) -> dict[str, Array]:
    """The bytes on the fullest GPU, by what they hold.

    `leanest`: no slack in the allocator, a loss fused with the head, 16-bit gradients.
    """
    e = {**e, **_LEANEST} if leanest else e
    layers = np.ceil(r.layers / r.pp)
    tables = np.where(r.pp > 1, 1, 2 - r.tied) * r.vocab * r.hidden / r.tp
    dense = layers * r.dense_weights / r.tp + tables
    experts = layers * r.expert_weights / r.expert_shards
    held = dense + experts
    shard = dense / (r.dp * r.cp) + experts / (r.gpus / r.pp / r.expert_shards)
    in_use = 2 * (held - tables) / layers + tables  # this layer, and the next one arriving

    # Gradients add up in 32 bits unless they are fp16; the oldest stacks keep 16 bits as well.
    gradient = r.by("precision", _GRADIENT_BYTES, fp16=2)
    gradient += r.by("kernels", unfused=2) * (gradient > 2)
    gradient = r.by("kernels", 2, unfused=gradient) if leanest else gradient
    flat = r.pp == 1
    weights = WEIGHT_BYTES * np.where((r.zero == 3) & flat, in_use, held)
    gradients = gradient * np.where((r.zero >= 2) & flat, shard + in_use / 2, held)
    # A small GPU makes the allocator give back what it would otherwise keep.
    runtime = e["footprint.context_gib"] + e["footprint.cache_gib"] * np.minimum(
        r.memory_gib / 80, 1
    )
    return {
        "weights": weights,
        "gradients": gradients,
        "optimizer": OPTIMIZER_BYTES * np.where(r.zero >= 1, shard, held),
        "activations": _activations(r, e, layers),
        "runtime": runtime * GIB + e["footprint.buffers"] * (weights + gradients),
    }


def _activations(r: Runs, e: Efficiencies, layers: Array) -> Array:
    """After Korthikanti et al. (2022), for any width of MLP and any number of KV heads."""
    entry = 2 * r.hidden / r.sequence_shards
    inner = 2 * (r.attention_width + r.kv_width + r.mlp_width + r.sparse * r.top_k * r.hidden)
    lean = 4 * entry + inner / r.tp
    # In 8 or 4 bits, each multiplication keeps its input in one byte.
    inputs = 2 * r.hidden / r.sequence_shards + r.mlp_width / 3 / r.tp
    lean = lean - (r.peak > r.peak_16_bit) * r.by("kernels", fused=inputs)
    whole = lean + r.by("kernels", unfused=5) * r.heads * r.seq / r.tp
    kept = r.by(
        "recompute",
        none=whole,
        selective=lean,
        selective_op=lean * e["footprint.kept_by_operator"],
        partial_layers=(whole + entry) / 2,
        full=entry,
    )
    # The first stage holds the most micro-batches in flight, and the last one the logits.
    extra = (r.vpp > 1) * (r.pp - 1) / r.vpp
    first = np.minimum(r.pp + extra, np.ceil(r.micro_batches))
    slack = e["footprint.fragmentation"]
    working = e["footprint.working_layers"] * whole
    plain, fused = e["footprint.bytes_per_logit"], e["footprint.bytes_per_fused_logit"]
    logits = r.by("kernels", fused, flash2=plain) * r.vocab / r.tp
    last = np.minimum(1 + extra, first)
    # The logits are freed before the first layer goes backward.
    saved = slack * layers * kept
    return np.asarray(r.tokens * np.maximum(first * saved + working, last * saved + logits))
