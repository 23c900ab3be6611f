"""Free GPUs that no waiting job could have used, given its size and their nodes."""

from dataclasses import dataclass

import pyarrow as pa

from gpuledger.ledger.entries import Selection
from gpuledger.ledger.standing.fit import stranded_seconds
from gpuledger.ledger.standing.scope import chosen_spans
from gpuledger.store.database import Database

_TIMES = ("free_s", "waited_s", "stranded_s", "scattered_s")
_SCHEMA = pa.schema([("node_id", pa.int64()), *((name, pa.float64()) for name in _TIMES)])
_FREE = """
    SELECT node_id, start_ms, end_ms, gpus FROM in_window(known_vacancies)
    WHERE cluster = ? AND family = ?"""
_WAITS = """
    SELECT start_ms, end_ms, gpus, node_count, per_node FROM in_window(job_waits)
    WHERE cluster = ? AND coalesce(family = ?, true)"""
# While a job runs on unknown nodes, what is free on each node is unknown too.
_BLIND = "SELECT start_ms, end_ms FROM in_window(holdings) WHERE cluster = ? AND node IS NULL"
# A cluster whose jobs have no submit times may have had any queue.
_POOLS = """
    SELECT DISTINCT cluster, family FROM in_window(known_vacancies)
    SEMI JOIN job_waits USING (cluster)"""
_NODES = """
    CREATE OR REPLACE TEMP TABLE fragmented_nodes AS
    SELECT * FROM (
        SELECT node_id, sum(COLUMNS(* EXCLUDE node_id)) FROM fragments GROUP BY node_id)
    JOIN (
        SELECT node_id,
            if(count(rate) = count(*), sum(unallocated_s * rate) / sum(unallocated_s), NULL) AS rate
        FROM entries WHERE unallocated_s > 0 GROUP BY node_id) USING (node_id)
    WHERE free_s > 0"""
_TOTAL = """
    SELECT sum(free_s) / 3600 AS free_gpu_hours, sum(stranded_s) / 3600 AS stranded_gpu_hours,
        sum(scattered_s) / 3600 AS scattered_gpu_hours,
        if(count(rate) = count(*), sum(stranded_s * rate) / 3600, NULL) AS stranded_cost,
        if(count(rate) = count(*), sum(scattered_s * rate) / 3600, NULL) AS scattered_cost
    FROM fragmented_nodes HAVING count(*) > 0"""


@dataclass(frozen=True)
class Fragmentation:
    free_gpu_hours: float  # up, unreserved and free
    stranded_gpu_hours: float  # of those: jobs waited for that model, and none could use them
    scattered_gpu_hours: float  # of those: they would have been enough, had they lain together
    stranded_cost: float | None  # at each node's mean rate
    scattered_cost: float | None

    @property
    def rate(self) -> float:
        return min(self.scattered_gpu_hours / self.free_gpu_hours, 1.0)


def fragmentation(entries: Selection) -> Fragmentation | None:
    """None where no GPU is known to have been free, or nothing is known of the queue.

    Otherwise the table `fragmented_nodes` has each node's GPU-seconds, and its rate.
    The table `ordered_attempts` is made either way.
    """
    if "fragmentation" not in entries.worked_out:
        entries.book.db.script(__package__, "attempts.sql")
        chosen_spans(entries)
        entries.worked_out["fragmentation"] = _measure(entries)
    found: Fragmentation | None = entries.worked_out["fragmentation"]
    return found


def _measure(entries: Selection) -> Fragmentation | None:
    db, window, knows = entries.book.db, entries.window, entries.knowledge
    if entries.chooses_jobs or not (knows.capacity and knows.waits and knows.jobs):
        return None
    db.script(__package__, "waits.sql", free_from_ms=window.start_ms, free_until_ms=window.end_ms)
    pools = [_of_pool(db, row["cluster"], row["family"]) for row in db.rows(_POOLS)]
    db.view("fragments", pa.concat_tables([_SCHEMA.empty_table(), *pools]))
    db.run(_NODES)
    return next((Fragmentation(**row) for row in db.rows(_TOTAL)), None)


def _of_pool(db: Database, cluster: str, family: str) -> pa.Table:
    waits = db.arrow(_WAITS, [cluster, family])
    free, chosen = db.arrow(_FREE, [cluster, family]), db.arrow("FROM chosen_spans")
    seconds = stranded_seconds(free, waits, chosen, db.arrow(_BLIND, [cluster]))
    return pa.table([free["node_id"], *seconds], schema=_SCHEMA)
