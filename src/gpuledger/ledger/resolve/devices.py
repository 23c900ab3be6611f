"""Series -> devices: what one reading describes, a GPU, a MIG instance or a whole host.

In the tables, a device is called a lane.
"""

from collections import defaultdict
from itertools import combinations
from typing import Any

import pyarrow as pa

from gpuledger.catalog import mig_share
from gpuledger.ledger.resolve.models import Models
from gpuledger.records.metrics import WHOLE_HOST
from gpuledger.store.database import Database
from gpuledger.store.stages import stage

_SERIES = """
    SELECT s.* EXCLUDE (cluster), n.cluster, n.node, first_ms, last_ms
    FROM stored_series s JOIN series_nodes n USING (series) JOIN (
        SELECT series, min(first_ms) AS first_ms, max(last_ms) AS last_ms
        FROM stored_sample_days GROUP BY series) USING (series)
    WHERE n.node IS NOT NULL ORDER BY last_ms, series"""
# For MIG instances that name no model: the one that their node was last given before they ended.
_LISTED_MODELS = """
    WITH named AS (
        SELECT cluster, node, gpu_model, coalesce(seen_ms, from_ms, 0) AS seen_ms FROM node_records
        UNION SELECT cluster, node, gpu_model, dawn_ms() FROM job_nodes WHERE is_first
    ), instances AS (
        SELECT series, n.cluster, n.node, max(last_ms) AS last_ms
        FROM stored_series JOIN series_nodes n USING (series) JOIN stored_sample_days USING (series)
        WHERE gpu_model IS NULL AND coalesce(profile, instance) IS NOT NULL GROUP BY ALL
    )
    SELECT series, arg_max(gpu_model, (if(seen_ms <= last_ms, seen_ms, -seen_ms), gpu_model))
        AS gpu_model
    FROM instances JOIN named USING (cluster, node) GROUP BY series"""
# A host's mean says something only of a known number of GPUs, held by known jobs.
_HOST_SIZES = """
    SELECT cluster, node, min(gpus) AS gpus FROM node_records
    WHERE gpus > 0 AND cluster IN (SELECT cluster FROM job_nodes)
    GROUP BY ALL HAVING min(gpus) = max(gpus)"""
_SCHEMA = pa.schema(
    [
        ("series", pa.int64()),
        ("shard", pa.int32()),
        ("cluster", pa.string()),
        ("node", pa.string()),
        ("slot", pa.string()),
        ("instance", pa.string()),  # '' for the whole GPU, 'mean' for all the host's
        ("weight", pa.float64()),  # in whole GPUs
        ("last_ms", pa.int64()),
        ("gpu_model", pa.string()),
    ]
)


@stage(
    reads="stored_series series_nodes stored_sample_days node_records job_nodes",
    makes={
        "lane_series": "series BIGINT, shard INT, lane BIGINT",
        "lane_days": """lane BIGINT, day_ms BIGINT, first_ms BIGINT, last_ms BIGINT,
            usual_ms BIGINT, first_usual_ms BIGINT""",
        "lanes": """lane BIGINT, node_id BIGINT, cluster VARCHAR, node VARCHAR, slot VARCHAR,
            instance VARCHAR, weight DOUBLE, gpu_model VARCHAR, start_ms BIGINT, end_ms BIGINT,
            infers BOOLEAN, labelled BOOLEAN, logged_inside BOOLEAN""",
        "lane_labels": "",
        "series_slots": "",
    },
    shared=True,
)
def resolve_devices(db: Database, models: Models) -> None:
    """Find the device that each series describes, from which devices.sql goes on."""
    listed = {row["series"]: row["gpu_model"] for row in db.rows(_LISTED_MODELS)}
    by_node = defaultdict(list)
    for series in db.rows(_SERIES):
        by_node[series["cluster"], series["node"]].append(series)
    rows = []
    sizes = {(row["cluster"], row["node"]): row["gpus"] for row in db.rows(_HOST_SIZES)}
    for node, all_series in by_node.items():
        of_gpus = [series for series in all_series if series["gpu"] != WHOLE_HOST]
        if not of_gpus and node in sizes:  # else node_issues.sql reports the means
            mean = {"slot": WHOLE_HOST, "instance": "mean", "weight": sizes[node]}
            rows += [s | mean | {"gpu_model": models.name(s["gpu_model"])} for s in all_series]
        indices = _indices_by_uuid(of_gpus)
        for series in of_gpus:
            uuid = series["uuid"]
            slot = None if indices is None else series["gpu"] or indices.get(uuid)
            model = series["gpu_model"] or listed.get(series["series"])
            is_instance = series["instance"] or series["profile"]
            weight = mig_share(series["profile"] or "", model) if is_instance else 1.0
            if weight is None:
                continue  # node_issues.sql reports it
            instance = f"{series['profile']} #{series['instance'] or 0}" if is_instance else ""
            rows.append(
                series
                | {
                    "slot": slot or uuid or series["gpu"] or "0",
                    "instance": instance,
                    "weight": weight,
                    "gpu_model": models.name(series["gpu_model"]),
                }
            )
    db.view_rows("series_slots", rows, _SCHEMA)
    db.script(__package__, "devices.sql")


def _indices_by_uuid(all_series: list[dict[str, Any]]) -> dict[str, str] | None:
    """None where an index means two GPUs at once, as when many hosts are called localhost."""
    by_index = defaultdict(list)
    for series in all_series:
        if series["gpu"] and series["uuid"]:
            by_index[series["gpu"]].append(series)
    for same_index in by_index.values():
        for a, b in combinations(same_index, 2):
            at_once = a["first_ms"] < b["last_ms"] and b["first_ms"] < a["last_ms"]
            if at_once and a["uuid"] != b["uuid"]:
                return None
    return {s["uuid"]: s["gpu"] for s in all_series if s["uuid"] and s["gpu"]}
