"""GPUs are held long before the first work."""

from gpuledger.findings.rule import (
    SAMPLED,
    Fact,
    Later,
    Need,
    Row,
    Rule,
    clear_of,
    setting,
    some_job,
)


def _action(row: Row) -> str:
    first = setting(
        row,
        "a CPU job, and `sbatch --dependency=afterok:ID`",
        "a Job without GPUs that fills a volume; an init container already holds them",
    )
    return f"Fetch and prepare its data and image before it takes GPUs{first}."


RULE = Rule(
    kind="slow_start",
    name="Slow start",
    cause="data",
    summary="holds its GPUs long before it starts to work",
    needs=Need(some_job("logged OR judged_s > 0"), "a training log, or each job's telemetry"),
    suspects={
        "job_spans": "end_ms <= first_work_ms AND length_s >= $for_s",
        "logged_runs": "start_s >= $for_s",
    },
    reads="job_spans logged_runs job_facts",
    query="""
        WITH starts AS (
            SELECT job_key, max(length_s) AS start_s, sum(gpu_s) AS gpu_s
            FROM job_spans
            WHERE state = 'idle' AND start_seen AND end_ms <= first_work_ms AND length_s >= $for_s
            GROUP BY job_key
            UNION ALL SELECT job_key, start_s, startup_gpu_s
                FROM logged_runs WHERE start_s >= $for_s
        ), longest AS (
            SELECT job_key, max(start_s) AS start_s, max(gpu_s) AS gpu_s
                FROM starts GROUP BY job_key
        )
        SELECT job_key, start_s, gpu_s / allocated_s AS share, gpu_s * working_share AS any_s
        FROM longest JOIN job_facts USING (job_key)
        WHERE share >= $share AND kind <> 'dev' AND NOT has(claimed_by, 'idle_holder')
            AND NOT has(claimed_by, 'crash_loop')""",
    facts=(
        Fact("start_s", "It held its GPUs for {} before any work", "s", "at least", "for_s"),
        Fact("share", ", which took {} of its GPU-time", "share", "at least", "share"),
    ),
    action=_action,
    later=Later(
        f"""(logged OR {SAMPLED} AND active_s > 0) AND wall_s >= $for_s AND kind <> 'dev'
            AND {clear_of("idle_holder", "crash_loop")}"""
    ),
)
