"""What inference servers record. Counters are kept as read, so slices may come in any order."""

from gpuledger.records.schemas import _TEXT

import pyarrow as pa


_WHOLE = pa.int64()

# Of inference servers. Counters are kept as read, so slices may come in any order.
COUNTERS = (
    *("prompt_tokens", "generated_tokens", "cached_tokens", "prefix_queries", "prefix_hits"),
    *("requests", "preemptions"),
    *(f"{name}_{part}" for name in ("ttft", "itl", "latency") for part in ("sum", "count")),
)
GAUGES = ("running", "waiting", "cache_use")

SERVING_SERIES = pa.schema(
    [
        ("cluster", _TEXT),
        ("series", _WHOLE),
        ("quantity", _WHOLE),  # shared by series that tell one thing twice, as two scrapers do
        ("metric", _TEXT),  # one of COUNTERS or GAUGES
        ("software", _TEXT),  # vllm or sglang
        ("model", _TEXT),
        ("namespace", _TEXT),
        ("server", _TEXT),  # its pod or address
        ("host", _TEXT),
        ("job_ids", pa.list_(_TEXT)),  # what its job may be called
        ("role", _TEXT),  # prefill or decode, where a server does only that
    ]
)
SERVING_SAMPLES = pa.schema(
    [("cluster", _TEXT), ("series", _WHOLE), ("time_ms", _WHOLE), ("value", pa.float64())]
)

