"""GPUs that are free even at the peak."""

from gpuledger.findings.rule import Fact, Need, Row, Rule, Table, setting

# The time in which each cluster's free GPUs can be judged.
_JUDGED_SPANS = Table(
    "judged_spans",
    reads="recorded_spans clusters",
    query="""
        SELECT coalesce(nullif(cluster, ''), 'unknown') AS cluster,
            greatest(start_ms, $from_ms) AS start_ms, least(end_ms, $until_ms) AS end_ms
        FROM (
            SELECT * FROM recorded_spans
            ANTI JOIN (FROM clusters WHERE telemetry_alone) USING (cluster)
            UNION ALL SELECT cluster, dawn_ms(), dusk_ms() FROM clusters WHERE telemetry_alone
        ) spans
        WHERE spans.start_ms < $until_ms AND spans.end_ms > $from_ms""",
)
_LONG_SEEN_POOLS = Table(
    "long_seen_pools",
    reads="pools window_capacity judged_spans",
    empty_unless={"capacity": "gpus > 0 AND $until_ms - $from_ms >= $for_s * 1000"},
    query="""
        FROM pools WHERE maybe_held_s + unknown_s = 0 AND EXISTS (FROM window_capacity)
            AND cluster IN (SELECT cluster FROM judged_spans GROUP BY cluster
                HAVING sum(end_ms - start_ms) >= $for_s * 1000)""",
)


def _action(row: Row) -> str:
    share = setting(row, "the partition's `AllowAccounts`", "a ClusterQueue's `lendingLimit`")
    return f"Open {row['spare_gpus']:,.0f} of these GPUs to other teams{share}, or shrink the pool."


RULE = Rule(
    kind="standing_idle",
    name="Spare capacity",
    cause="supply",
    summary="has GPUs that are free even at its peak",
    needs=Need(
        {"long_seen_pools": "true"},
        "a node listing, with the jobs that ran on it over several days",
    ),
    reads="judged_spans pool_hours pools holdings fleet_nodes window_capacity",
    tables=(_JUDGED_SPANS, _LONG_SEEN_POOLS),
    # Free is what no job held, asked for or was seen to use. The peak is exact, where the hours'
    # means would hide it.
    query="""
        WITH judged_hours AS (
            SELECT cluster, hour_ms,
                sum(least(hour_ms + hour_ms(), end_ms) - greatest(hour_ms, start_ms)) AS judged_ms
            FROM (SELECT *, unnest(range(floor_to(start_ms, hour_ms()), end_ms, hour_ms()))
                AS hour_ms FROM judged_spans) GROUP BY ALL
        ), judged AS (
            SELECT cluster, count(*) AS hours, sum(judged_ms) / 1000 AS for_s
            FROM judged_hours GROUP BY cluster
        ), hours_free AS (
            SELECT cluster, gpu_model, count(*) AS hours, min(
                (unallocated_s - while_queued_s - reserved_s - unheld_active_s) * 1000
                / judged_ms) AS free_gpus
            FROM pool_hours JOIN judged_hours USING (cluster, hour_ms) GROUP BY ALL
            HAVING free_gpus >= 1 - 1e-6 AND sum(maybe_held_s + unknown_s) = 0
        ), steps AS (
            SELECT n.cluster, n.gpu_model,
                unnest([greatest(start_ms, $from_ms), end_ms]) AS time_ms,
                unnest([-h.gpus, h.gpus]) AS step
            FROM holdings h JOIN (FROM fleet_nodes SEMI JOIN hours_free USING (cluster,
                gpu_model)) n
                USING (node_id)
            WHERE end_ms > $from_ms
            UNION ALL
            SELECT cluster, gpu_model, unnest([start_ms, end_ms]), unnest([gpus, -gpus])
            FROM window_capacity SEMI JOIN hours_free USING (cluster, gpu_model)
        ), levels AS (
            SELECT cluster, gpu_model, time_ms,
                sum(sum(step)) OVER (PARTITION BY cluster, gpu_model ORDER BY time_ms) AS free_gpus
            FROM steps WHERE time_ms < $until_ms GROUP BY cluster, gpu_model, time_ms
        ), sizes AS (
            SELECT cluster, gpu_model, sum(gpus) AS gpus FROM fleet_nodes GROUP BY ALL
        ), spare AS (
            SELECT cluster, gpu_model,
                floor(min(least(l.free_gpus, h.free_gpus)) + 1e-6) AS spare_gpus, for_s
            FROM levels l JOIN hours_free h USING (cluster, gpu_model)
            JOIN judged USING (cluster, hours)
            GROUP BY cluster, gpu_model, for_s
        )
        SELECT cluster || ' ' || gpu_model AS subject, cluster, gpu_model, rate, commitment, for_s,
            spare_gpus, spare_gpus / gpus AS share, spare_gpus * for_s AS free_s
        FROM spare JOIN sizes USING (cluster, gpu_model) JOIN pools USING (cluster, gpu_model)
        WHERE spare_gpus >= 1 AND share >= $share AND for_s >= $for_s""",
    facts=(
        Fact("spare_gpus", "Even its peak left {} GPU{s} free", "count"),
        Fact("share", ", or {} of the pool", "share", "at least", "share"),
        Fact("for_s", ", throughout {}", "s", "at least", "for_s"),
    ),
    action=_action,
    of_pools=True,
    operators=True,
    whole_window=True,
)
