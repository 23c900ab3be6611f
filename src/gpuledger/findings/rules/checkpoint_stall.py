"""Training stands still while it writes checkpoints."""

from gpuledger.findings.rule import SAMPLED, TRAINING_TELEMETRY, Fact, Later, Row, Rule, clear_of


def _action(row: Row) -> str:
    if (row["best_interval_s"] or 0) >= 1.5 * (row["interval_s"] or float("inf")):
        minutes = row["best_interval_s"] / 60
        return (
            f"Save a checkpoint every {minutes:,.0f} minutes, the best for the measured failures."
        )
    return "Save checkpoints asynchronously with `torch.distributed.checkpoint.async_save`."


RULE = Rule(
    kind="checkpoint_stall",
    name="Waiting for checkpoints",
    cause="data",
    summary="stops for checkpoints",
    needs=TRAINING_TELEMETRY,
    suspects={
        "job_spans": "start_ms > first_work_ms AND end_ms < last_work_ms AND length_s >= 120",
        "logged_runs": "checkpoint_share >= $share",
    },
    reads="job_spans job_facts logged_runs best_intervals",
    # Without a log: all its GPUs stop together, for minutes, like clockwork.
    query="""
        WITH pauses AS (
            SELECT job_key, gpu_s, length_s,
                (start_ms - lag(start_ms) OVER (PARTITION BY holder ORDER BY start_ms)) / 1000
                    AS gap_s
            FROM job_spans
            SEMI JOIN (FROM job_facts WHERE trains AND covered) USING (job_key)
            WHERE state = 'idle' AND start_ms > first_work_ms AND end_ms < last_work_ms
        ), rhythms AS (
            SELECT *, median(gap_s) OVER (PARTITION BY job_key) AS interval_s FROM pauses
        ), regular AS (
            SELECT job_key, count(*) AS pauses, sum(gpu_s) AS gpu_s, median(length_s) AS pause_s,
                any_value(interval_s) AS interval_s
            FROM rhythms GROUP BY job_key
            HAVING count(*) >= 4 AND median(length_s) >= 120
                AND any_value(interval_s) >= 3 * median(length_s)
                AND avg((abs(gap_s / interval_s - 1) <= 0.2)::INT) >= 0.75
        ), stalls AS (
            SELECT job_key, pauses, pause_s, interval_s, gpu_s, gpu_s / allocated_s AS share
            FROM regular JOIN job_facts USING (job_key)
            WHERE NOT logged AND NOT has(claimed_by, 'idle_holder')
            UNION ALL
            SELECT job_key, checkpoints, checkpoint_s, checkpoint_interval_s, checkpoints_gpu_s,
                checkpoint_share
            FROM logged_runs
        )
        SELECT stalls.* EXCLUDE (gpu_s), between_failures_s,
            sqrt(2 * pause_s * between_failures_s) AS best_interval_s,
            if(logged, 'its log', 'regular pauses in telemetry') AS basis,
            if(has(claimed_by, 'idle_holder'), 0, gpu_s * working_share) AS any_s
        FROM stalls JOIN job_facts USING (job_key) JOIN best_intervals USING (job_key)
        WHERE share >= $share AND wall_s >= $held_s""",
    facts=(
        Fact("share", "It stood still for {} of its time", "share", "at least", "share"),
        Fact("pauses", ", in {} pause{s}", "count"),
        Fact("pause_s", " of {}", "s"),
        Fact("interval_s", ", one every {}", "s"),
        Fact("between_failures_s", "Failures come {} apart", "s"),
        Fact("best_interval_s", ", so the best interval is {}", "s"),
        Fact("basis", "This is from {}", "text"),
    ),
    action=_action,
    later=Later(
        # It must have run for long enough to show the rhythm that its earlier runs had.
        f"""wall_s >= $held_s AND {clear_of("idle_holder", "hung")} AND if(logged,
            job_key IN (SELECT job_key FROM logged_runs WHERE checkpoint_share IS NOT NULL),
            trains AND {SAMPLED} AND wall_s >= 5 * (SELECT min(interval_s)
                FROM found_checkpoint_stall JOIN repeated_runs r USING (job_key)
                WHERE r.work = repeated_runs.work))""",
        reads="logged_runs found_checkpoint_stall",
    ),
)
