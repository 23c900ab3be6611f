"""GPUs held and left idle: for most of the job, or for hours on end after it worked."""

from gpuledger.findings.rule import TELEMETRY, Fact, Later, Row, Rule, clear_of, setting


def _action(row: Row) -> str:
    limit = setting(row, "`--time`", "`activeDeadlineSeconds`")
    if row["gpus"] <= 4:
        part = setting(row, "`--gres=shard:1`", "a MIG resource such as `nvidia.com/mig-1g.10gb`")
        return (
            f"Run it on a slice of a GPU if the cluster has them{part}, and give it a time limit "
            f"that frees it when the work is done{limit}."
        )
    fewer = setting(row, "`--gpus`", "`nvidia.com/gpu` under `resources.limits`")
    return (
        f"Review its parallelism: it does not keep {row['gpus']:,.0f} GPUs busy. "
        f"Ask for fewer{fewer}, or for less time{limit}."
    )


RULE = Rule(
    kind="idle_holder",
    name="Holding idle GPUs",
    cause="engineering",
    summary="holds GPUs and leaves them idle",
    needs=TELEMETRY,
    suspects={"measured_jobs": "covered AND wall_s >= $held_s", "job_spans": "length_s >= $idle_s"},
    reads="job_spans job_facts",
    # A hang and GPUs that never work have their own findings, so the job is judged on the rest.
    query="""
        WITH stretches AS (
            SELECT job_key, sum(gpu_s) AS gpu_s, max(length_s) AS longest_s
            FROM job_spans
            WHERE state = 'idle' AND length_s >= $idle_s
                AND (first_work_ms < start_ms OR (first_work_ms IS NULL AND job_key IN (
                    SELECT job_key FROM job_facts WHERE covered)))
            GROUP BY job_key
        ), hangs AS (
            SELECT job_key, sum(length_s) AS hang_s, sum(s.hung_s) AS spun_s,
                sum(gpu_s - s.hung_s) AS stopped_s
            FROM job_spans s JOIN job_facts USING (job_key)
            WHERE state = 'hung' AND has(claimed_by, 'hung') GROUP BY job_key
        ), shares AS (
            SELECT *, (1 - working_share) * allocated_s + coalesce(stopped_s, 0) AS taken_s,
                judged_s - taken_s - coalesce(spun_s, 0) AS rest_s,
                greatest(busy_s - coalesce(spun_s, 0), 0) / rest_s AS busy_share,
                wall_s - coalesce(hang_s, 0) AS unhung_s,
                covered AND unhung_s >= $held_s AND rest_s > 0 AND busy_share < $busy_share
                    AS mostly_idle
            FROM job_facts LEFT JOIN stretches USING (job_key) LEFT JOIN hangs USING (job_key)
            WHERE kind <> 'inference' AND (wall_s >= $held_s OR longest_s IS NOT NULL)
        )
        SELECT job_key, gpus, longest_s,
            if(mostly_idle, busy_share, NULL) AS busy_share,
            if(mostly_idle, unhung_s, NULL) AS held_s,
            if(mostly_idle, judged_s - active_s - taken_s, gpu_s * working_share) AS idle_s
        FROM shares WHERE mostly_idle OR longest_s IS NOT NULL""",
    facts=(
        Fact("busy_share", "Its GPUs were busy {} of the time", "share", "under", "busy_share"),
        Fact("held_s", " and held for {}", "s", "at least", "held_s"),
        Fact("longest_s", "Its GPUs sat idle for {} on end", "s", "at least", "idle_s"),
    ),
    action=_action,
    later=Later(f"covered AND wall_s >= $held_s AND kind <> 'inference' AND {clear_of('hung')}"),
)
