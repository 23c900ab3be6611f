"""A node whose GPUs report hardware errors or overheat, or on which everyone's jobs fail."""

import shlex

from gpuledger.findings.rule import Fact, Need, Row, Rule, Table, setting

_FAILED = "state IN ('FAILED', 'NODE_FAIL', 'BOOT_FAIL')"

# A gauge's first reading is an error only if nothing came before it; a counter's never is.
_HEALTH = Table(
    "faulty_nodes",
    reads="health lanes",
    empty_unless={"health": "len(xids) > 0 OR greatest(hot_s, *COLUMNS('_(rise|first)$')) > 0"},
    columns="node_id BIGINT, xid_errors BIGINT, xid_codes VARCHAR, ecc_errors DOUBLE, "
    "nvlink_errors DOUBLE, pcie_replays DOUBLE, hot_s DOUBLE, peak_c DOUBLE",
    query="""
        WITH days AS (
            SELECT *, lag(xid_last IGNORE NULLS) OVER gpu AS xid_before,
                lag(ecc_errors_last IGNORE NULLS) OVER gpu AS ecc_before,
                lag(nvlink_errors_last IGNORE NULLS) OVER gpu AS nvlink_before,
                lag(pcie_replays_last IGNORE NULLS) OVER gpu AS pcie_before,
                node_id IN (SELECT node_id FROM lanes GROUP BY node_id
                    HAVING min(start_ms) >= $from_ms)
                    OR lag(time_ms) OVER gpu IS NOT NULL AS from_outset
            FROM (SELECT DISTINCT ON (node_id, gpu, time_ms) * FROM health
                ORDER BY node_id, gpu, time_ms, hot_s DESC, xids DESC)
            WINDOW gpu AS (PARTITION BY node_id, gpu ORDER BY time_ms)
        ), each_gpu AS (
            SELECT node_id, sum(hot_s) AS hot_s, max(peak_temperature_c) AS peak_c,
                list_filter(flatten(list(list_concat(xids,
                    if(xid_first > 0 AND coalesce(xid_first <> xid_before, from_outset),
                        [xid_first::INT], [])))),
                    lambda code: NOT list_contains($ignored_xids, code)) AS codes,
                sum(ecc_errors_rise + greatest(ecc_errors_first - ecc_before, 0)) AS ecc,
                sum(nvlink_errors_rise + greatest(nvlink_errors_first - nvlink_before, 0))
                    AS nvlink,
                sum(pcie_replays_rise + greatest(pcie_replays_first - pcie_before, 0)) AS pcie
            FROM days GROUP BY node_id, gpu
        )
        SELECT node_id, nullif(sum(len(codes)), 0)::BIGINT AS xid_errors,
            nullif(array_to_string(list_sort(list_distinct(flatten(list(codes)))), ', '), '')
                AS xid_codes,
            nullif(sum(ecc), 0) AS ecc_errors,
            if(max(nvlink) >= $link_errors, max(nvlink), NULL) AS nvlink_errors,
            if(max(pcie) >= $link_errors, max(pcie), NULL) AS pcie_replays,
            if(max(hot_s) >= greatest($hot_s, 1e-3), max(hot_s), NULL) AS hot_s,
            if(max(hot_s) >= greatest($hot_s, 1e-3), max(peak_c), NULL) AS peak_c
        FROM each_gpu GROUP BY node_id""",
)

# Jobs fail everywhere, so a node is blamed only for a count that chance would hardly give any of
# the cluster's nodes (a Chernoff bound), and for the jobs of several users.
_FAILURES = Table(
    "failing_nodes",
    reads="holdings owners claims_made",
    empty_unless={"owners": _FAILED},
    columns="node_id BIGINT, failures BIGINT, failed_share DOUBLE, elsewhere DOUBLE",
    query=f"""
        WITH ended AS MATERIALIZED (
            SELECT holder, node_id, state = 'NODE_FAIL' AS node_fail, {_FAILED} AS failed,
                if(failed, coalesce("user", holder::VARCHAR), NULL) AS failed_user
            FROM holdings JOIN owners o USING (holder)
            WHERE holdings.node IS NOT NULL AND finished AND state IS NOT NULL
                AND o.end_ms > $from_ms AND o.end_ms <= $until_ms
                AND o.job_key NOT IN (SELECT job_key FROM claims_made WHERE kind = 'crash_loop')
        ), each_node AS (
            SELECT node_id, count(*) AS jobs, count(*) FILTER (failed) AS failures,
                count(DISTINCT failed_user) FILTER (failed) AS users,
                count(*) FILTER (node_fail AND holder IN (
                    SELECT holder FROM ended WHERE node_fail GROUP BY holder HAVING count(*) = 1))
                        AS own
            FROM ended GROUP BY node_id
        ), compared AS (
            SELECT *, failures / jobs AS share, count(*) OVER () AS nodes,
                (sum(failures) OVER () - failures + 0.5) / (sum(jobs) OVER () - jobs + 1)
                    AS elsewhere
            FROM each_node
        )
        SELECT node_id, failures, share AS failed_share, elsewhere FROM compared
        WHERE own >= $failures OR (failures >= $failures AND users >= 2 AND share >= $failed_share
            AND share > elsewhere AND failures * ln(greatest(share, 1e-9) / elsewhere)
                + (jobs - failures) * ln(greatest(1 - share, 1e-9) / (1 - elsewhere))
                    > ln(100 * nodes))""",
)


def _action(row: Row) -> str:
    node = shlex.quote(row["node"])
    drain = setting(
        row,
        f"`scontrol update NodeName={node} State=DRAIN Reason=faults`",
        f"`kubectl cordon {node}`",
    )
    return f"Drain {row['node']}{drain}, and test it with `dcgmi diag -r 3` before it takes jobs."


RULE = Rule(
    kind="bad_node",
    name="Faulty node",
    cause="engineering",
    summary="reports hardware faults, or fails the jobs on it",
    needs=Need(
        {
            "health": "true",
            "stated_attempts": "holder IN (SELECT holder FROM holdings WHERE node IS NOT NULL)",
        },
        "health metrics (XID, ECC, temperature), or job records with nodes and states",
    ),
    suspects={"faulty_nodes": "true", "failing_nodes": "true"},
    reads="faulty_nodes failing_nodes fleet_nodes job_attempts holdings claims_made",
    tables=(_HEALTH, _FAILURES),
    # It claims the time that jobs which failed there spent, each on one bad node only.
    query=f"""
        WITH bad AS (
            SELECT *, node_id::VARCHAR AS subject
            FROM faulty_nodes FULL JOIN failing_nodes USING (node_id)
            JOIN fleet_nodes USING (node_id)
            WHERE coalesce(xid_errors, ecc_errors, nvlink_errors, pcie_replays, hot_s, failures) > 0
        ), victims AS (
            SELECT job_key, min(node_id) AS node_id, sum(idle_s) AS idle_s, sum(other_s) AS busy_s,
                sum(unmeasured_s) AS any_s
            FROM job_attempts JOIN (
                SELECT holder, min(node_id) AS node_id
                FROM by_attempt(holdings) SEMI JOIN bad USING (node_id)
                GROUP BY holder) USING (holder)
            WHERE {_FAILED}
                AND until_ms - from_ms <= $run_s * 1000
                AND job_key NOT IN (SELECT job_key FROM claims_made WHERE job_key IS NOT NULL)
            GROUP BY job_key
        )
        FROM bad UNION ALL BY NAME FROM bad JOIN victims USING (node_id)""",
    facts=(
        Fact("xid_errors", "Its GPUs raised {} XID error{s}", "count"),
        Fact("xid_codes", " ({})", "text"),
        Fact("ecc_errors", "It had {} new uncorrectable ECC error{s}", "count"),
        Fact("nvlink_errors", "NVLink had {} new error{s}", "count", "at least", "link_errors"),
        Fact("pcie_replays", "PCIe had {} new replay{s}", "count", "at least", "link_errors"),
        Fact("hot_s", "A GPU overheated for {}", "s", "at least", "hot_s"),
        Fact("peak_c", " and reached {}", "celsius", "at least", "hot_c"),
        Fact("failures", "{} job{s} failed on it", "count", "at least", "failures"),
        Fact("failed_share", ", which is {} of its jobs", "share"),
        Fact("elsewhere", ", against {} on other nodes", "share"),
    ),
    action=_action,
    operators=True,
)
