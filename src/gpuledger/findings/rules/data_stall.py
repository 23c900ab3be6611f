"""Training waits for its input."""

from gpuledger.findings.rule import (
    SAMPLED,
    TRAINING_TELEMETRY,
    Fact,
    Later,
    Row,
    Rule,
    clear_of,
    setting,
    some_job,
)


def _action(row: Row) -> str:
    cores = setting(row, "`sbatch --cpus-per-task`", "`resources.requests.cpu`")
    return (
        "Raise its data loader's `num_workers` and `prefetch_factor`, ask for a core for each "
        f"worker{cores}, and read from local disk."
    )


RULE = Rule(
    kind="data_stall",
    name="Waiting for data",
    cause="data",
    summary="waits for its data",
    needs=TRAINING_TELEMETRY,
    suspects=some_job("logged OR (trains AND covered AND (dip_s > 0 OR $dip_share = 0))"),
    reads="job_spans job_facts logged_runs",
    # Without a log: utilization keeps falling from busy, and the idle time is in no long pause.
    query="""
        WITH paused AS (
            SELECT job_key, sum(gpu_s) AS paused_s FROM job_spans
            WHERE state = 'idle'
                AND (end_ms <= first_work_ms OR start_ms >= last_work_ms OR length_s >= 1800)
            GROUP BY job_key
        ), waits AS (
            SELECT *, greatest(coalesce(paused_s, 0), idle_line_s - idle_left_s) AS apart_s,
                judged_s - active_s - apart_s AS waiting_s,
                nullif(judged_s - apart_s, 0) AS working_s
            FROM job_facts LEFT JOIN paused USING (job_key)
            WHERE trains AND covered AND NOT has(claimed_by, 'idle_holder')
                AND NOT has(claimed_by, 'checkpoint_stall') AND job_key NOT IN (
                    SELECT job_key FROM logged_runs WHERE data_share IS NOT NULL)
        )
        SELECT job_key, waiting_s / working_s AS share, dip_s / working_s AS dip_share,
            waiting_s AS idle_s
        FROM waits WHERE working_s >= $held_s * gpus AND share >= $share AND dip_share >= $dip_share
        UNION ALL BY NAME
        SELECT job_key, data_share AS share,
            if(has(claimed_by, 'idle_holder'), 0, data_share * steps_gpu_s * working_share) AS any_s
        FROM logged_runs JOIN job_facts USING (job_key)
        WHERE data_share >= $share AND wall_s >= $held_s""",
    facts=(
        Fact("share", "It waited for {} of its working time", "share", "at least", "share"),
        Fact(
            "dip_share",
            ", and utilization fell from busy in {} of its samples",
            "share",
            "at least",
            "dip_share",
        ),
    ),
    action=_action,
    later=Later(
        f"""wall_s >= $held_s AND {clear_of("idle_holder", "checkpoint_stall", "hung")}
            AND (trains AND {SAMPLED} AND judged_s - (idle_line_s - idle_left_s) >= $held_s * gpus
                OR job_key IN (SELECT job_key FROM logged_runs WHERE data_share IS NOT NULL))""",
        reads="logged_runs",
    ),
)
