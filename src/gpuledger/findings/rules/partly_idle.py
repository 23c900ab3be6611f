"""Some of a job's GPUs work, and the others never do."""

from gpuledger.findings.rule import TELEMETRY, Fact, Later, Row, Rule, setting
from gpuledger.findings.tables import WORKING_TIMES


def _action(row: Row) -> str:
    used = row["held_gpus"] - row["unused_gpus"]
    ask = setting(row, f"`sbatch --gpus={used}`", f"`nvidia.com/gpu` limits of {used} in all")
    return (
        f"Ask for {used} of these {row['held_gpus']} GPUs{ask}, or start one process for each "
        "with `torchrun --nproc-per-node=gpu`."
    )


RULE = Rule(
    kind="partly_idle",
    name="Unused GPUs",
    cause="scheduling",
    summary="has GPUs that never work",
    needs=TELEMETRY,
    suspects={"job_gpus": "true"},
    reads="job_gpus job_attempts",
    query=f"""
        WITH each_gpu AS (
            SELECT job_key, holder, g.gpus, judged_s - active_s AS idle_s,
                active_s / judged_s AS activity,
                judged_s >= $coverage * (until_ms - from_ms) / 1000 * g.gpus
                    AND active_s < $working_share * judged_s AS unused,
                active_s - hung_s >= {WORKING_TIMES} * $working_share * judged_s AS works
            FROM job_gpus g JOIN (
                SELECT holder, job_key, from_ms, until_ms FROM job_attempts
                WHERE until_ms - from_ms >= $held_s * 1000) USING (holder)
            WHERE judged_s > 0
        ), each_attempt AS (
            SELECT job_key, count(*) FILTER (unused) AS unused_gpus, count(*) AS held_gpus,
                sum(idle_s) FILTER (unused) AS idle_s, max(activity) FILTER (unused) AS activity
            FROM each_gpu GROUP BY job_key, holder HAVING bool_or(unused) AND bool_or(works)
        )
        SELECT job_key, sum(idle_s) AS idle_s, max(activity) AS activity,
            arg_max(COLUMNS(['unused_gpus', 'held_gpus']), idle_s)
        FROM each_attempt GROUP BY job_key""",
    facts=(
        Fact("unused_gpus", "It never used {}", "count"),
        Fact("held_gpus", " of its {} measured GPUs", "count"),
        Fact("activity", "Their utilization was {}", "share", "under", "working_share"),
    ),
    action=_action,
    later=Later(
        # The time without readings must be too short to hide an unused GPU.
        f"""covered AND wall_s >= $held_s AND allocated_s - judged_s < $coverage * wall_s
            AND active_s - hung_s >= {WORKING_TIMES} * $working_share * judged_s / gpus
            AND job_key NOT IN (SELECT job_key FROM averaged_gpus g
                JOIN job_attempts USING (holder) WHERE g.gpus > 1)""",
        reads="averaged_gpus job_attempts",
    ),
)
