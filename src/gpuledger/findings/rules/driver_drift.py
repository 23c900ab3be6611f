"""A node stays on another driver than most nodes with its GPU model."""

from gpuledger.findings.rule import Fact, Need, Rule

RULE = Rule(
    kind="driver_drift",
    name="Driver mismatch",
    cause="engineering",
    summary="runs another driver than its peers",
    needs=Need(
        {"known_series": "driver_version <> ''"},
        "driver versions (dcgm-exporter's DCGM_FI_DRIVER_VERSION label)",
    ),
    suspects={
        "known_series": "driver_version > (SELECT min(driver_version) FROM known_series "
        "WHERE driver_version <> '')"
    },
    reads="known_sample_days known_series lane_series lanes fleet_nodes",
    # A rolling upgrade is no drift: both versions must have stood side by side for a while.
    query="""
        WITH seen AS (
            SELECT node_id, driver_version AS version,
                greatest(min(first_ms), $from_ms) AS since_ms,
                least(max(last_ms), $until_ms) AS last_ms
            FROM known_sample_days JOIN known_series USING (series)
            JOIN lane_series USING (series) JOIN lanes USING (lane)
            WHERE driver_version <> '' AND first_ms < $until_ms
                AND last_ms > $from_ms
            GROUP BY ALL
        ), latest AS (
            FROM seen JOIN fleet_nodes USING (node_id)
            QUALIFY row_number() OVER (PARTITION BY node_id ORDER BY last_ms DESC,
                since_ms DESC) = 1
        ), usual AS (
            SELECT cluster, gpu_model, version AS usual_version, count(*) AS usual_nodes,
                median(since_ms) AS usual_since_ms
            FROM latest GROUP BY cluster, gpu_model, version
            QUALIFY row_number() OVER (PARTITION BY cluster, gpu_model ORDER BY usual_nodes DESC,
                list_transform(string_split(version, '.'), lambda n: TRY_CAST(n AS INT)) DESC) = 1
        )
        SELECT node_id::VARCHAR AS subject, cluster, node, gpu_model, version, usual_version,
            usual_nodes, (last_ms - greatest(since_ms, usual_since_ms)) / 1000 AS apart_s
        FROM latest JOIN usual USING (cluster, gpu_model)
        WHERE version <> usual_version AND (apart_s >= $for_s
            OR apart_s * 1000 >= 0.9 * ($until_ms - $from_ms))""",
    facts=(
        Fact("version", "It runs driver {}", "text"),
        Fact("usual_version", " where the usual one is {}", "text"),
        Fact("usual_nodes", ", on {} node{s}", "count"),
        Fact("apart_s", "They have differed for {}", "s"),
    ),
    action=lambda row: f"Install driver {row['usual_version']} on {row['node']}.",
    of_pools=True,
    operators=True,
)
