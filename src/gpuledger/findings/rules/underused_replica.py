"""A service whose GPUs are seldom busy, even at its peak."""

import shlex

from gpuledger.findings.rule import Fact, Later, Need, Row, Rule, clear_of, setting, some_job


def _action(row: Row) -> str:
    if not row["service"]:
        return _cut(row)
    command = f"gpuledger plan serve --service {shlex.quote(row['service'])}"
    if row["namespace"]:
        command += f" --namespace {shlex.quote(row['namespace'])}"
    # How far a cut can go within a target takes the plan's model.
    if row["has_target"]:
        return f"`{command}` tells how few replicas meet its latency target in each hour."
    return f"{_cut(row)} `{command}` gives the replicas for each hour."


def _cut(row: Row) -> str:
    if row["gpus"] > 1:
        scale = setting(row, None, "a HorizontalPodAutoscaler with a lower `minReplicas`")
        return f"Run fewer replicas, and scale them with the load{scale}."
    part = setting(row, "`--gres=shard:1`", "a MIG resource such as `nvidia.com/mig-1g.10gb`")
    return f"Serve it from a slice of a GPU{part}, or scale it to zero between requests."


_HAS_ROOM = (
    "job_key NOT IN (SELECT job_key FROM served_replicas WHERE near_target AND job_key NOTNULL)"
)

RULE = Rule(
    kind="underused_replica",
    name="Underused replica",
    cause="supply",
    summary="serves too little for its GPUs",
    needs=Need(
        some_job("kind = 'inference' AND (judged_s > 0 OR served)"),
        "telemetry of jobs of kind inference, or vLLM's or SGLang's metrics",
    ),
    reads="served_replicas job_facts",
    query=f"""
        WITH served AS (
            SELECT job_key, 1 - sum(idle_share * seconds) / sum(seconds) AS serving_share,
                max(batch_size) AS batch_size, max(peak_cache_use) AS peak_cache_use,
                sum(gpu_hours) * 3600 AS served_s
            FROM served_replicas WHERE idle_share IS NOT NULL GROUP BY job_key
        ), named AS (
            SELECT DISTINCT ON (job_key) job_key, service, namespace, has_target
            FROM served_replicas ORDER BY has_target DESC, service, namespace
        ), loads AS (
            SELECT *, covered AND active_s < $activity * judged_s
                AND busy_s < $busy_share * judged_s
                    AS by_telemetry,
                serving_share < $activity AND served_s >= $held_s * gpus
                    AND coalesce(peak_cache_use < 0.5, true) AS by_requests
            FROM job_facts LEFT JOIN served USING (job_key) LEFT JOIN named USING (job_key)
            WHERE kind = 'inference' AND wall_s >= $held_s
                AND {_HAS_ROOM}
                AND NOT (has(claimed_by, 'partly_idle') OR has(claimed_by, 'hung'))
        )
        SELECT job_key, gpus, batch_size, service, namespace, has_target,
            if(by_requests, serving_share, NULL) AS serving_share,
            if(by_telemetry, active_s / judged_s, NULL) AS activity,
            if(by_telemetry, busy_s / judged_s, NULL) AS busy_share,
            if(by_telemetry, judged_s - active_s / $target,
            served_s * (1 - serving_share / $target))
                AS any_s
        FROM loads WHERE by_telemetry OR by_requests""",
    facts=(
        Fact("activity", "Its mean utilization was {}", "share", "under", "activity"),
        Fact(
            "busy_share", ", and its GPUs were busy {} of the time", "share", "under", "busy_share"
        ),
        Fact("serving_share", "A request was running {} of the time", "share", "under", "activity"),
        Fact("batch_size", "Its mean batch was {}", "count"),
    ),
    action=_action,
    later=Later(
        # What its requests showed, telemetry alone cannot clear.
        f"""kind = 'inference' AND wall_s >= $held_s AND {clear_of("partly_idle", "hung")}
            AND (job_key IN (SELECT job_key FROM served_replicas WHERE idle_share IS NOT NULL)
                OR covered AND work NOT IN (
                    SELECT work FROM found_underused_replica JOIN repeated_runs USING (job_key)
                    WHERE serving_share IS NOT NULL))""",
        reads="served_replicas found_underused_replica",
    ),
)
