"""Sums of serving metrics -> the figures of a replica or a service."""

from collections.abc import Sequence
from typing import Any

from gpuledger.ledger.serving.results import ServingFigures

Row = dict[str, Any]


def _figures_of(replicas: Sequence[Row]) -> ServingFigures:
    """Each row has a replica's sums, and under `metrics` those of each metric."""

    def of(metric: str, column: str = "amount") -> list[float | None]:
        return [row["metrics"].get(metric, {}).get(column) for row in replicas]

    def own(column: str) -> list[float | None]:
        return [row[column] for row in replicas]

    def mean(gauge: str, column: str = "amount") -> float | None:
        return _ratio(of(gauge, column), of(gauge, "seconds"))

    def peak(gauge: str) -> float | None:
        return max((value for value in of(gauge, "peak") if value is not None), default=None)

    hit_rate = _ratio(of("prefix_hits"), of("prefix_queries"))
    if hit_rate is None:
        hit_rate = _ratio(of("cached_tokens"), of("prompt_tokens"))
    return ServingFigures(
        prompt_tokens=_known_sum(of("prompt_tokens")),
        generated_tokens=_known_sum(of("generated_tokens")),
        requests=_known_sum(of("requests")),
        gpu_hours=_whole_sum(own("gpu_hours")),
        cost=_whole_sum(own("cost")),
        energy_kwh=_whole_sum(own("energy_kwh")),
        cost_per_million_tokens=_ratio(own("tokens_cost"), own("priced_tokens"), 1e6),
        cost_per_million_generated=_ratio(own("generated_cost"), own("priced_generated"), 1e6),
        energy_kwh_per_million_tokens=_ratio(own("tokens_kwh"), own("metered_tokens"), 1e6),
        priced_share=_ratio([tokens or 0 for tokens in own("priced_tokens")], own("tokens")),
        batch_size=mean("running"),
        peak_batch_size=peak("running"),
        idle_share=mean("running", "zero_s"),
        waiting_requests=mean("waiting"),
        cache_use=mean("cache_use"),
        peak_cache_use=peak("cache_use"),
        prefix_hit_rate=None if hit_rate is None else min(hit_rate, 1.0),
        preemptions=_known_sum(of("preemptions")),
        time_to_first_token_s=_ratio(of("ttft_sum"), of("ttft_count")),
        inter_token_latency_s=_ratio(of("itl_sum"), of("itl_count")),
        request_latency_s=_ratio(of("latency_sum"), of("latency_count")),
    )


def _known_sum(values: Sequence[float | None]) -> float | None:
    """A server may show a counter only once it has counted something."""
    known = [value for value in values if value is not None]
    return sum(known) if known else None


def _whole_sum(values: Sequence[float | None]) -> float | None:
    return None if None in values else _known_sum(values)


def _ratio(
    parts: Sequence[float | None], wholes: Sequence[float | None], scale: float = 1
) -> float | None:
    """Over the replicas that have both."""
    pairs = [(a, b) for a, b in zip(parts, wholes, strict=True) if a is not None and b is not None]
    whole = sum(b for _, b in pairs)
    return scale * sum(a for a, _ in pairs) / whole if whole > 0 else None
