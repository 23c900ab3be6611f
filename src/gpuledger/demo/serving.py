"""The made-up inference jobs' metrics, as VictoriaMetrics exports vLLM's series."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gpuledger.demo.cluster import HOUR_S, WEEK_START
from gpuledger.demo.scheduler import Run

_SERVING_INTERVAL_S = 1800


class _Traffic(NamedTuple):
    model: str
    requests_per_s: float  # at an average hour
    prompt_tokens: int
    generated_tokens: int
    hit_rate: float
    first_token_s: float


_TRAFFIC = {
    "chat-api": _Traffic("chat-70b", 5.5, 1400, 280, 0.42, 0.31),
    "embeddings": _Traffic("embed-7b", 48, 420, 0, 0.03, 0.06),
}
_NEXT_TOKEN_S = 0.027
_CACHE_TOKENS = 400_000


def write_serving(path: Path, runs: list[Run]) -> None:
    lines = [line for run in runs if run.job.name in _TRAFFIC for line in _server_series(run)]
    path.write_text("".join(lines), encoding="utf-8", newline="\n")


def _server_series(run: Run) -> Iterator[str]:
    if run.start_s is None:
        return
    usual = _TRAFFIC[run.job.name]
    times_s = np.r_[np.arange(run.start_s, run.end_s, _SERVING_INTERVAL_S), run.end_s]
    daytime = np.cos((times_s / HOUR_S % 24 - 15) * np.pi / 12)
    per_s = usual.requests_per_s * (1 + 0.62 * daytime)
    requests = np.cumsum(per_s * np.diff(times_s, prepend=run.start_s)).round()
    latency_s = usual.first_token_s + usual.generated_tokens * _NEXT_TOKEN_S
    prompt, generated = requests * usual.prompt_tokens, requests * usual.generated_tokens
    running = (per_s * latency_s).round()
    metrics = {
        "prompt_tokens_total": prompt,
        "generation_tokens_total": generated,
        "prefix_cache_queries_total": prompt,
        "prefix_cache_hits_total": (prompt * usual.hit_rate).round(),
        "request_success_total": requests,
        "num_requests_running": running,
        "kv_cache_usage_perc": running * usual.prompt_tokens / _CACHE_TOKENS,
        "time_to_first_token_seconds_sum": requests * usual.first_token_s,
        "time_to_first_token_seconds_count": requests,
        "inter_token_latency_seconds_sum": generated * _NEXT_TOKEN_S,
        "inter_token_latency_seconds_count": generated,
        "e2e_request_latency_seconds_sum": requests * latency_s,
        "e2e_request_latency_seconds_count": requests,
    }
    labels = {
        "model_name": usual.model,
        "engine": "0",
        "instance": f"{run.gpus[0][0]}:8000",
        "hpc_job": str(run.job.raw_id),
    }
    stamps = ((times_s + int(WEEK_START.timestamp())) * 1000).tolist()
    for name, values in metrics.items():
        metric = {"__name__": f"vllm:{name}"} | labels
        series = {"metric": metric, "values": values.round(3).tolist(), "timestamps": stamps}
        yield json.dumps(series, separators=(",", ":")) + "\n"
