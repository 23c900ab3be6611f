"""Most of a job's GPUs have finished, and wait for the last few."""

from gpuledger.findings.rule import SAMPLED, TELEMETRY, Fact, Later, Row, Rule, clear_of, setting


def _action(row: Row) -> str:
    split = setting(row, "`sbatch --array` with `--gpus=1`", "a Job with `completionMode: Indexed`")
    return f"Split it into one task for each GPU{split}, so that each frees its own."


RULE = Rule(
    kind="long_tail",
    name="Waiting for the last GPUs",
    cause="engineering",
    summary="leaves most of its GPUs waiting for the last few",
    needs=TELEMETRY,
    suspects={"job_gpus": "true"},
    reads="job_gpus attempt_work job_attempts job_facts",
    query="""
        WITH waits AS (
            -- Any gap in its telemetry may lie in the wait, and is left out of it. A pod that
            -- has ended waits for no other.
            SELECT holder, g.gpus,
                (least(w.last_work_ms, g.end_ms) - g.last_work_ms) / 1000
                    - (g.held_s - g.judged_s) / g.gpus AS wait_s
            FROM job_gpus g JOIN attempt_work w USING (holder)
            WHERE g.active_s - g.hung_s >= 0.05 * g.judged_s AND g.judged_s > 0
        ), tails AS (
            SELECT holder, sum(gpus * wait_s) FILTER (wait_s >= $for_s) AS idle_s,
                count(*) FILTER (wait_s >= $for_s) AS waiting_gpus, max(wait_s) AS longest_s
            FROM waits GROUP BY holder HAVING 2 * waiting_gpus >= count(*)
        )
        SELECT job_key, sum(t.idle_s) AS idle_s, max(waiting_gpus) AS waiting_gpus,
            max(longest_s) AS longest_s, sum(t.idle_s) / any_value(j.allocated_s) AS share
        FROM tails t JOIN job_attempts a USING (holder) JOIN job_facts j USING (job_key)
        WHERE covered AND end_seen AND j.kind NOT IN ('inference', 'dev')
            AND NOT has(claimed_by, 'idle_holder') AND NOT has(claimed_by, 'hung')
        GROUP BY job_key HAVING share >= $share""",
    facts=(
        Fact("waiting_gpus", "{} of its GPUs finished early", "count"),
        Fact("longest_s", " and waited for up to {}", "s", "at least", "for_s"),
        Fact("share", ", which took {} of its GPU-time", "share", "at least", "share"),
    ),
    action=_action,
    later=Later(
        f"""{SAMPLED} AND wall_s >= $for_s AND kind NOT IN ('inference', 'dev')
            AND {clear_of("idle_holder", "hung", "partly_idle")}""",
        splits=True,
    ),
)
