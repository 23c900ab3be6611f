"""`plan serve` as JSON and as rows."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from gpuledger.plan.serve.autoscale import Outcome
from gpuledger.plan.serve.fleet import Fleet, obstacle
from gpuledger.plan.serve.plan import ServingPlan


def as_json(plan: ServingPlan, currency: str) -> dict[str, Any]:
    best = plan.fleets[0]
    work, traffic = best.work, best.work.traffic
    return {
        "currency": currency,
        "model": work.shape.name,
        "precision": work.precision,
        "traffic": {
            "requests_per_s": traffic.requests_per_s,
            "peak_requests_per_s": best.peak_per_s,
            "input_tokens": traffic.lengths.input,
            "output_tokens": traffic.lengths.output,
            "longest_tokens": traffic.longest,
            "prefix_reuse": traffic.lengths.reused_share,
            "repeated_share": traffic.trace and traffic.trace.repeated_share,
        },
        "targets": {"ttft_ms": 1000 * work.targets.ttft_s, "itl_ms": 1000 * work.targets.itl_s},
        "fleets": [fleet_json(fleet) for fleet in plan.fleets],
        "range": dict(zip(("low", "high"), map(fleet_json, plan.ends), strict=True)),
        "levers": [asdict(lever) for lever in plan.levers],
        "autoscaling": [_scaling_json(each, plan) for each in plan.scalings],
        "vllm_command": " ".join(plan.command),
        "autoscaler": plan.manifest,
    }


def as_rows(plan: ServingPlan, currency: str) -> list[dict[str, Any]]:
    return [fleet_json(fleet) | {"currency": currency} for fleet in plan.fleets]


def fleet_json(fleet: Fleet) -> dict[str, Any]:
    # The figures of a fleet that cannot work are never computed.
    figures: dict[str, Callable[[], float | None]] = {
        "replicas": lambda: fleet.replicas,
        "gpus": lambda: fleet.gpus,
        "requests_per_s_per_replica": lambda: fleet.capacity_per_s,
        "ttft_ms": lambda: 1000 * fleet.ttft_s,
        "itl_ms": lambda: 1000 * fleet.itl_s,
        "cost_per_month": lambda: fleet.cost_per_month,
        "cost_per_million_tokens": lambda: fleet.cost_per_million_tokens,
        "cost_per_million_output_tokens": lambda: fleet.cost_per_million_output_tokens,
        "kwh_per_million_tokens": lambda: fleet.kwh_per_million_tokens,
    }
    return {
        "gpu": fleet.offer.gpu.name,
        "price_per_gpu_hour": fleet.offer.hourly,
        "tp": fleet.tp,
        **{key: figure() if fleet.works else None for key, figure in figures.items()},
        "obstacle": None if fleet.works else obstacle(fleet),
    }


def _scaling_json(outcome: Outcome, plan: ServingPlan) -> dict[str, Any]:
    offer = plan.fleets[0].offer
    return {
        "min_replicas": outcome.policy.least,
        "max_replicas": outcome.policy.most,
        "target_load": outcome.policy.load,
        "gpu_hours": outcome.gpu_hours,
        "idle_gpu_hours": outcome.idle_gpu_hours,
        "cost": offer.cost(outcome.gpu_hours),
        "idle_cost": offer.cost(outcome.idle_gpu_hours),
        "missed_share": outcome.missed_share,
        "cold_starts": outcome.cold_starts,
        "in_manifest": outcome.policy == plan.policy,
    }
