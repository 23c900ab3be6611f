"""Steps were done again after a restart."""

from gpuledger.findings.rule import Fact, Later, Need, Row, Rule, clear_of, setting, some_job


def _action(row: Row) -> str:
    if row["best_interval_s"] and row["best_interval_s"] < (row["interval_s"] or float("inf")):
        return f"Save a checkpoint every {max(row['best_interval_s'] / 60, 1):,.0f} minutes."
    notice = setting(
        row,
        "`sbatch --signal=USR1@300` warns it before its time limit",
        "SIGTERM comes `terminationGracePeriodSeconds` before the kill",
    )
    return f"Save a checkpoint when it is told to stop{notice}, and resume from the latest."


RULE = Rule(
    kind="lost_work",
    name="Lost work",
    cause="engineering",
    summary="did steps again after a restart",
    needs=Need(some_job("logged"), "a training log"),
    suspects={"logged_runs": "redone_gpu_s > 0"},
    reads="logged_runs job_facts best_intervals",
    query="""
        SELECT job_key, redone_gpu_s / logged_gpu_s AS share, restarts, time_between_failures_s,
            checkpoint_interval_s AS interval_s, best_interval_s, lost_s AS effective_s,
            (redone_gpu_s - lost_s) * coalesce(active_s / allocated_s, 0) AS busy_s,
            (redone_gpu_s - lost_s) * (1 - coalesce(active_s / allocated_s, 0)) AS any_s
        FROM logged_runs JOIN job_facts USING (job_key) JOIN best_intervals USING (job_key)
        WHERE redone_gpu_s > 0 AND share >= $share AND NOT has(claimed_by, 'crash_loop')""",
    facts=(
        Fact(
            "share",
            "It spent {} of its time on steps that it did again",
            "share",
            "at least",
            "share",
        ),
        Fact("restarts", ", after {} restart{s}", "count"),
        Fact("time_between_failures_s", "Failures came {} apart", "s"),
        Fact("interval_s", "It saved a checkpoint every {}", "s"),
        Fact("best_interval_s", "The best interval is {}", "s"),
    ),
    action=_action,
    later=Later(
        # Only a run that was restarted can show that it no longer loses work.
        f"""{clear_of("crash_loop")}
            AND job_key IN (SELECT job_key FROM logged_runs WHERE restarts > 0)""",
        "NULL",
        reads="logged_runs",
    ),
)
