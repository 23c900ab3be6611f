"""A serving plan: the fleets, what each lever is worth, and the vLLM command and autoscaler."""

import re
import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from gpuledger.catalog.models import ModelShape, shipped_models
from gpuledger.parsing.durations import HOUR_S
from gpuledger.plan.buy import Interruptions
from gpuledger.plan.serve import autoscale, speed
from gpuledger.plan.serve.autoscale import Delays, Outcome, Policy
from gpuledger.plan.serve.fleet import (
    CPU,
    Fleet,
    Offer,
    Workload,
    continuous,
    efficiencies,
    layouts,
    most_running,
    search,
    static,
)
from gpuledger.plan.serve.replica import (
    MEMORY_SHARE,
    WEIGHT_BYTES,
    cache_precision,
    has_four_bit_experts,
    published_precision,
)
from gpuledger.plan.serve.speed import CHUNK_TOKENS, STEP_TIMES

_EXAMPLE_REUSE = 0.5

SPOT_EVERY_S = 12 * HOUR_S


@dataclass(frozen=True)
class Lever:
    """One change to the plan, with replicas as full as the targets allow.

    Its figures are None where no replica can meet them.
    """

    lever: str
    change: str
    requests_per_s_per_gpu: float | None
    cost_per_million_tokens: float | None
    relative_cost: float | None  # to the plan's


@dataclass(frozen=True)
class ServingPlan:
    fleets: list[Fleet]  # the best first
    ends: tuple[Fleet, Fleet]  # the best, with faster and slower steps; the second may not work
    levers: list[Lever]
    spot_hourly: float | None
    delays: Delays
    scalings: list[Outcome]  # on a trace
    policy: Policy  # of the manifest
    command: list[str]
    manifest: dict[str, Any]


def make_plan(
    model: str, work: Workload, offers: Sequence[Offer], delays: Delays, spot_hourly: float | None
) -> ServingPlan:
    """`model` is as it was typed, and goes into the command. `spot_hourly` replaces the offer's."""
    fleets = search(work, offers)
    best = fleets[0]
    faster, slower = map(best.at_step_time, STEP_TIMES)
    spot_hourly = best.offer.spot_hourly if spot_hourly is None else spot_hourly
    restarts = Interruptions(SPOT_EVERY_S, 0, delays.cold_start_s).paid_per_useful_hour
    # Under the planned load, the autoscaler would keep more replicas than were priced.
    planned_load = best.peak_per_s / best.replicas / best.capacity_per_s
    scalings = []
    policy = autoscale.scaling_policy(best, max(planned_load, autoscale.TARGET_LOADS[-1]))
    if work.traffic.trace:
        scalings = autoscale.compare(best, delays)
        policy = autoscale.choose([each for each in scalings if each.policy.load]).policy
    return ServingPlan(
        fleets,
        (faster, slower),
        _levers(best, spot_hourly and spot_hourly * restarts),
        spot_hourly,
        delays,
        scalings,
        policy,
        _vllm_command(best, model),
        _scaled_object(best, policy, delays),
    )


def _levers(fleet: Fleet, spot_hourly: float | None) -> list[Lever]:
    """The plan as it is comes first. `spot_hourly` is the price of a useful hour."""
    work, traffic, hourly = fleet.work, fleet.work.traffic, fleet.offer.hourly

    def most(work: Workload, carried: Callable[[Fleet], float] = _as_planned) -> float:
        fitting = (each for each in layouts(work, fleet.offer) if each.fits)
        return max((carried(each) / each.tp for each in fitting), default=0)

    def lever(name: str, change: str, per_gpu: float, price: float | None = hourly) -> Lever:
        if not per_gpu:
            return Lever(name, change, None, None, None)
        millions = per_gpu * HOUR_S * (traffic.lengths.input + traffic.lengths.output) / 1e6
        dearer = price / hourly if hourly and price is not None else 1
        return Lever(name, change, per_gpu, price and price / millions, dearer * planned / per_gpu)

    planned = most(work)
    found = [
        lever("none", "no change", planned),
        lever("batching", "static batches", most(work, _in_static_batches)),
        lever("paged_cache", "no paged cache", most(work, _unpaged)),
    ]
    change, share = _other_reuse(work)
    reusing = replace(traffic, lengths=replace(traffic.lengths, reused_share=share))
    found.append(lever("prefix_reuse", change, most(replace(work, traffic=reusing))))
    for precision in _other_precisions(fleet):
        quantized = replace(work, precision=precision)
        found.append(lever("quantization", f"{precision} weights", most(quantized)))
    if smaller := _smaller_model(work.shape):
        change = f"a smaller model, {smaller.name}"
        found.append(lever("smaller_model", change, most(replace(work, shape=smaller))))
    flat_out = most(work, _flat_out)
    found.append(lever("batch", "batch work, no targets", flat_out))
    found.append(
        lever("static_batch", "batch work in static batches", most(work, _static_flat_out))
    )
    if spot_hourly is not None and hourly:
        found.append(lever("batch_on_spot", "batch work on spot", flat_out, spot_hourly))
    return found


def _smaller_model(shape: ModelShape) -> ModelShape | None:
    """The largest preset of at most half the size: of the same family, or else a Llama 3."""
    family = re.match(r"llama-\d|[a-z]+[\d.]*(-oss)?|", shape.name or "")
    assert family
    small = [m for m in shipped_models() if 2 * m.total_parameters <= shape.total_parameters]
    kin = [m for m in small if family[0] and str(m.name).startswith(family[0])]
    kin = kin or [m for m in small if str(m.name).startswith("llama-3")]
    return max(kin, key=lambda model: model.total_parameters, default=None)


def _other_reuse(work: Workload) -> tuple[str, float]:
    trace = work.traffic.trace
    if work.traffic.lengths.reused_share:
        return "no prefix reuse", 0
    if trace and trace.repeated_share is not None:
        return f"prefix reuse of {trace.repeated_share:.0%}, all that repeats", trace.repeated_share
    return f"prefix reuse, if {_EXAMPLE_REUSE:.0%} repeats", _EXAMPLE_REUSE


def _other_precisions(fleet: Fleet) -> list[str]:
    if has_four_bit_experts(fleet.work.shape):
        return []
    eight = "int8" if fleet.offer.gpu is CPU else "fp8"
    four = "fp4" if "fp4" in fleet.offer.gpu.peak_tflops else "int4"
    width = WEIGHT_BYTES[fleet.work.precision]
    return [name for name in ("bf16", eight, four) if WEIGHT_BYTES[name] != width]


def _as_planned(fleet: Fleet) -> float:
    return fleet.capacity_per_s


def _in_static_batches(fleet: Fleet) -> float:
    return static(fleet.replica, fleet.work.traffic).capacity_per_s(fleet.work.targets)


def _static_flat_out(fleet: Fleet) -> float:
    return float(static(fleet.replica, fleet.work.traffic).requests_per_s[-1])


def _unpaged(fleet: Fleet) -> float:
    """Each request keeps room for the longest."""
    traffic = fleet.work.traffic
    curve = continuous(fleet.replica, traffic, traffic.longest)
    return curve.capacity_per_s(fleet.work.targets)


def _flat_out(fleet: Fleet) -> float:
    lengths = fleet.work.traffic.lengths
    service = speed.saturated(fleet.replica, efficiencies(fleet.replica), lengths)
    return float(service.output_tokens_per_s / lengths.output)


def _served_name(fleet: Fleet) -> str:
    """Fit for a Kubernetes object and a label's value."""
    words = re.findall(r"[a-z0-9]+", (fleet.work.shape.name or "")[:40].lower())
    return "-".join(words) or "model"


def _checkpoint(model: str) -> str | None:
    """What vLLM can load, if --model named it: a folder or a Hugging Face id, but no preset."""
    path = Path(model)
    if path.exists():
        return str((path if path.is_dir() else path.parent).resolve())
    return model if re.fullmatch(r"\w[\w.-]*/[\w.-]+", model) else None


def _vllm_command(fleet: Fleet, model: str) -> list[str]:
    """The words of the command, a flag with its value in each."""
    work, gpu, loaded = fleet.work, fleet.offer.gpu, _checkpoint(model)
    # vLLM can make fp16 or fp8 of 16-bit weights as it loads them; other formats need another file.
    published = published_precision(model, work.shape)
    converts = published == "bf16" and work.precision in ("fp16", "fp8")
    if work.precision != published and not converts:
        loaded = None
    start = "vllm serve " + (shlex.quote(loaded) if loaded else '"$MODEL"')
    flags: dict[str, Any] = {
        "served-model-name": _served_name(fleet),
        "tensor-parallel-size": fleet.tp,
        "max-model-len": work.traffic.longest,
        "max-num-seqs": most_running(fleet.replica, work.traffic.lengths.held),
        "max-num-batched-tokens": CHUNK_TOKENS,
    }
    if gpu is CPU:
        start = f"VLLM_CPU_KVCACHE_SPACE={max(int(fleet.replica.free_bytes / 2**30), 1)} {start}"
    else:
        flags["gpu-memory-utilization"] = MEMORY_SHARE
    if work.precision == "fp16" or "bf16" not in gpu.peak_tflops:
        flags["dtype"] = "float16"
    if converts and work.precision == "fp8":
        flags["quantization"] = "fp8"
    if cache_precision(work.precision) == "fp8":
        flags["kv-cache-dtype"] = "fp8"
    words = [f"--{flag} {value}" for flag, value in flags.items()]
    return [start, *words, "--enable-chunked-prefill", "--enable-prefix-caching"]


def _scaled_object(fleet: Fleet, policy: Policy, delays: Delays) -> dict[str, Any]:
    """KEDA's own cooldownPeriod is for the last replica alone, so the window is the HPA's."""
    name = _served_name(fleet)
    sums = (f'sum(vllm:num_requests_{s}{{model_name="{name}"}})' for s in ("running", "waiting"))
    scale_down = {"stabilizationWindowSeconds": round(delays.cooldown_s)}
    trigger = {
        "type": "prometheus",
        "metricType": "AverageValue",
        "metadata": {
            "serverAddress": "http://prometheus-operated.monitoring.svc:9090",
            "query": " + ".join(sums),
            "threshold": f"{policy.in_flight:g}",
        },
    }
    return {
        "apiVersion": "keda.sh/v1alpha1",
        "kind": "ScaledObject",
        "metadata": {"name": name},
        "spec": {
            "scaleTargetRef": {"name": name},
            "minReplicaCount": policy.least,
            "maxReplicaCount": policy.most,
            "advanced": {"horizontalPodAutoscalerConfig": {"behavior": {"scaleDown": scale_down}}},
            "triggers": [trigger],
        },
    }
