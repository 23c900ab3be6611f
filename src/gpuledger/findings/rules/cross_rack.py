"""A job is spread over more racks than it needs."""

from gpuledger.findings.rule import Fact, Later, Need, Row, Rule, setting


def _action(row: Row) -> str:
    compact = setting(
        row,
        f"`sbatch --switches={row['needed']:.0f}`, where each rack is a switch of topology.conf",
        "the pod annotation `kueue.x-k8s.io/podset-preferred-topology`, naming the racks' label",
    )
    return f"Ask for a compact placement{compact}."


RULE = Rule(
    kind="cross_rack",
    name="Spread over racks",
    cause="parallelism",
    summary="is spread over more racks than it needs",
    needs=Need({"racked_nodes": "true"}, "each node's rack, in a nodes table"),
    reads="racked_nodes fleet_nodes holdings whole_attempts job_facts job_teams",
    # Its loss is known only beside its team's runs of the same work that were placed well.
    query="""
        WITH widest AS (
            SELECT cluster, gpu_model, max(nodes) AS rack_nodes FROM (
                SELECT cluster, gpu_model, count(*) AS nodes FROM racked_nodes
                GROUP BY cluster, gpu_model, rack)
            GROUP BY ALL
        ), placed AS (
            SELECT holder, count(DISTINCT rack) AS racks, ceil(count(*) / min(rack_nodes)) AS needed
            FROM (SELECT DISTINCT holder, node_id FROM by_attempt(holdings))
            JOIN fleet_nodes n USING (node_id)
            JOIN widest w ON w.cluster = n.cluster AND w.gpu_model = n.gpu_model
            GROUP BY holder HAVING count(*) > 1 AND count(rack) = count(*)
        ), runs AS (
            SELECT job_key, max(racks) AS racks, max(needed) AS needed, any_value(name) AS name,
                any_value("user") AS "user"
            FROM placed JOIN whole_attempts USING (holder) WHERE gang.rigid IS NOT false
            GROUP BY job_key
        ), speeds AS (
            SELECT *, if(covered OR logged, effective_s / nullif(rated_s, 0), NULL) AS mfu,
                coalesce(mfu, if(covered, active_s / judged_s, NULL)) AS speed
            FROM runs JOIN job_facts USING (job_key) JOIN job_teams USING (job_key)
            WHERE kind NOT IN ('dev', 'inference') AND wall_s >= $held_s
        ), compared AS (
            SELECT *, 1 - speed / nullif(median(speed) FILTER (racks <= needed) OVER (
                PARTITION BY teams, "user", name, gpus, gpu_model, mfu IS NULL), 0) AS slowdown
            FROM speeds
        )
        SELECT job_key, racks, needed, if(name IS NULL, NULL, slowdown) AS slower,
            slower * allocated_s AS any_s
        FROM compared
        WHERE racks > needed AND coalesce(slower >= $share, mfu < $target_mfu, true)
            AND NOT (has(claimed_by, 'hung') OR has(claimed_by, 'partly_idle')
                OR has(claimed_by, 'idle_holder'))
            AND (claimed_by = 0 OR slower IS NULL)""",
    facts=(
        Fact("racks", "It ran on {} rack{s}", "count"),
        Fact("needed", " and would fit in {}", "count"),
        Fact("slower", "It was {} slower than its compact runs", "share", "at least", "share"),
    ),
    action=_action,
    later=Later(
        """wall_s >= $held_s AND kind NOT IN ('dev', 'inference') AND claimed_by = 0
            AND job_key IN (SELECT job_key FROM holdings JOIN owners USING (holder)
                LEFT JOIN racked_nodes r USING (node_id)
                GROUP BY job_key HAVING count(r.rack) = count(*))""",
        "coalesce(nullif(effective_s, 0), other_s)",
        reads="holdings owners racked_nodes",
    ),
)
