"""Publishing the tables that rules read."""

from collections import Counter
from typing import Any

import pyarrow as pa

from gpuledger.findings.rules.partly_idle import WORKING_TIMES
from gpuledger.ledger.selection import Selection
from gpuledger.ledger.serving import services
from gpuledger.ledger.standing.fragmentation import fragmentation
from gpuledger.ledger.training.runs import TrainingRun, training_runs
from gpuledger.store.samples import SAMPLE_DAYS, STORED_SERIES

_PHASES = ("startup", "steps", "redone", "checkpoints", "stalls")
_OF_RUN = (
    *("checkpoint_s", "checkpoint_interval_s", "checkpoint_share", "checkpoints", "restarts"),
    *("time_between_failures_s", "data_share", "mfu", "hfu"),
)
_RUN_NUMBERS = (*_OF_RUN, "start_s", "logged_gpu_s", *(f"{phase}_gpu_s" for phase in _PHASES))
_RUNS = pa.schema(
    [
        ("job_key", pa.int64()),
        ("recompute", pa.string()),
        ("convention", pa.string()),
        *((name, pa.float64()) for name in _RUN_NUMBERS),
    ]
)
_OF_REPLICA = (
    *("prompt_tokens", "generated_tokens", "prefix_hit_rate", "peak_cache_use", "idle_share"),
    *("batch_size", "gpu_hours"),
)
_REPLICAS = pa.schema(
    [
        ("job_key", pa.int64()),
        ("service", pa.string()),
        ("servers", pa.string()),
        *((name, pa.float64()) for name in ("replicas", "seconds", *_OF_REPLICA)),
    ]
)
_NOTHING_FREE = pa.schema(
    [
        ("node_id", pa.int64()),
        *((f"{n}_s", pa.float64()) for n in ("waited", "stranded", "scattered")),
    ]
).empty_table()


def publish_neighbours(entries: Selection) -> None:
    db, store = entries.book.db, entries.book.store
    db.view("known_series", store.read_all("series", STORED_SERIES))
    db.view("known_sample_days", store.read_all("sample_days", SAMPLE_DAYS))
    db.view_rows("logged_runs", map(_run, training_runs(entries)), _RUNS)
    replicas = [
        {name: getattr(replica.figures, name) for name in _OF_REPLICA}
        | {"job_key": replica.job_key, "seconds": replica.seconds, "service": service.name}
        | {"servers": ", ".join(replica.servers), "replicas": of_team[replica.team]}
        for service in services(entries)
        for of_team in [Counter(replica.team for replica in service.replicas)]
        for replica in service.replicas
    ]
    db.view_rows("served_replicas", replicas, _REPLICAS)
    known = not entries.one_job and fragmentation(entries)
    db.view("free_while_waiting", db.arrow("FROM fragmented_nodes") if known else _NOTHING_FREE)


def _run(run: TrainingRun) -> dict[str, Any]:
    starts_ms = [span.end_ms - span.start_ms for span in run.spans if span.phase == "startup"]
    return {
        **{name: getattr(run, name) for name in ("job_key", "recompute", "convention", *_OF_RUN)},
        **{f"{phase}_gpu_s": run.gpu_hours[phase] * 3600 for phase in _PHASES},
        "logged_gpu_s": (sum(run.gpu_hours.values()) - run.gpu_hours["unlogged"]) * 3600,
        "start_s": max(starts_ms, default=0) / 1000,
    }


_GPU_FACTS = pa.schema(
    [("gpu_model", pa.string()), ("memory_mib", pa.float64()), ("mig_slices", pa.int32())]
)


def publish_facts(entries: Selection) -> None:
    book, window = entries.book, entries.window
    db, thresholds = book.db, book.config.findings
    one_job = entries.one_job  # which needs no other node's samples
    nodes = db.arrow("SELECT DISTINCT node_id FROM hours")["node_id"] if one_job else None
    book.load_activity(window, None if nodes is None else set(nodes.to_pylist()))

    catalog = book.config.catalog()
    names = [row["gpu_model"] for row in db.rows("SELECT DISTINCT gpu_model FROM models")]
    facts = [
        # Makers count a GPU's memory in binary gigabytes.
        {"gpu_model": name, "memory_mib": gpu.memory_gb * 1024, "mig_slices": gpu.mig_slices}
        for name in names
        if name and " + " not in name and (gpu := catalog.find(name)) and gpu.memory_gb
    ]
    db.view_rows("gpu_facts", facts, _GPU_FACTS)
    publish_neighbours(entries)
    db.script(
        __package__,
        "facts.sql",
        from_ms=window.start_ms,
        until_ms=window.end_ms,
        numbers_trusted=bool(entries.book.config.trust_gpu_indices),
        coverage=thresholds.coverage,
        shortest_s=min(
            thresholds.partly_idle.held_s, thresholds.straggler.held_s, thresholds.long_tail.for_s
        ),
        tail_s=thresholds.long_tail.for_s,
        uneven_share=max(1 - thresholds.straggler.gap, 1 / WORKING_TIMES),
        busy=max(thresholds.samples.busy, 1e-9),
    )
    db.script(__package__, "fleet.sql", one_job=one_job)
