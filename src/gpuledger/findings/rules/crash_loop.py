"""The same work fails soon after it starts, again and again."""

from gpuledger.findings.rule import Fact, Later, Need, Row, Rule, Table, setting

# Attempts of one job, or a user's jobs of one name in one team, are the same work.
_WORK = """if(name IS NULL OR "user" IS NULL, job_key,
    stable_id([cluster, coalesce(team, ''), "user", name]))"""
CRASHED = """state IN ('FAILED', 'OUT_OF_MEMORY', 'REQUEUED')
    AND end_ms - start_ms <= $run_s * 1000"""
_CRASHING_WORK = Table(
    "crashing_work",
    reads="whole_attempts",
    empty_unless={"whole_attempts": CRASHED},
    query=f"""
        SELECT {_WORK} AS work FROM whole_attempts WHERE gpus > 0 AND {CRASHED}
        GROUP BY work HAVING count(*) >= $failures""",
)


def _action(row: Row) -> str:
    stop = setting(row, "`sbatch --no-requeue`", "a low `backoffLimit`, or a `podFailurePolicy`")
    return f"Stop resubmitting or restarting it{stop}, and reproduce the failure on one GPU first."


RULE = Rule(
    kind="crash_loop",
    name="Crash loop",
    cause="engineering",
    summary="fails soon after starting, again and again",
    needs=Need({"stated_attempts": "true"}, "job records with their final states"),
    suspects={"crashing_work": "true"},
    reads="whole_attempts crashing_work job_attempts",
    tables=(_CRASHING_WORK,),
    # Each try of a loop begins after the last one failed.
    query=f"""
        WITH tries AS (
            SELECT holder, job_key, start_ms, end_ms, {_WORK} AS work,
                if(gang_id IS NULL, 0, -120000) AS least_gap_ms,  -- old pods may still be stopping
                coalesce({CRASHED}, false) AS crashed
            FROM whole_attempts WHERE start_ms IS NOT NULL AND gpus > 0
        ), linked AS (
            SELECT *, coalesce(lag(crashed) OVER same
                AND start_ms - lag(end_ms) OVER same BETWEEN least_gap_ms AND $gap_s * 1000, false)
                AS again
            FROM tries SEMI JOIN crashing_work USING (work)
            WINDOW same AS (PARTITION BY work ORDER BY start_ms, holder)
        ), loops AS (
            SELECT *, sum((NOT again)::INT) OVER (PARTITION BY work ORDER BY start_ms, holder)
                AS loop
            FROM linked
        ), long_loops AS (
            SELECT holder, job_key, start_ms, work || ' ' || loop AS subject,
                count(*) OVER one AS failures, max(end_ms - start_ms) OVER one / 1000 AS longest_s
            FROM loops WHERE crashed WINDOW one AS (PARTITION BY work, loop)
            QUALIFY failures >= $failures
        )
        SELECT l.job_key, max(subject) AS subject, max(failures) AS failures,
            max(longest_s) AS longest_s, sum(idle_s) AS idle_s, sum(other_s) AS busy_s,
            sum(effective_s) AS effective_s, sum(unmeasured_s) AS any_s
        FROM long_loops l JOIN job_attempts USING (holder)
        GROUP BY l.job_key ORDER BY max(start_ms), l.job_key""",
    facts=(
        Fact("failures", "It failed {} time{s} in a row", "count", "at least", "failures"),
        Fact("longest_s", ", each time within {}", "s", "at most", "run_s"),
    ),
    action=_action,
    later=Later("last_state = 'COMPLETED' OR last_run_s > $run_s", "NULL"),
)
