"""A few GPUs are out of step with the rest of a job that moves in lockstep."""

from gpuledger.findings.rule import SAMPLED, Fact, Later, Need, Rule, clear_of, some_job

RULE = Rule(
    kind="straggler",
    name="Straggling GPU",
    cause="parallelism",
    summary="waits for a GPU that is out of step",
    needs=Need(
        some_job("trains AND gpus >= 4 AND judged_s > 0"),
        "telemetry of train jobs on four or more GPUs",
    ),
    suspects={"job_gpus": "true"},
    reads="job_gpus job_attempts job_facts node_names",
    # Peers that wait may sleep or spin, so the slow GPU may read higher than they do, or lower.
    query="""
        WITH loads AS (
            SELECT job_key, holder, node_id, gpu, g.judged_s,
                if(j.sm_known_s >= 0.9 * j.judged_s, g.sm_s / nullif(g.sm_known_s, 0),
                    g.active_s / g.judged_s) AS load
            FROM job_gpus g JOIN job_attempts a USING (holder) JOIN job_facts j USING (job_key)
            WHERE trains AND covered AND a.gpus >= 4 AND until_ms - from_ms >= $held_s * 1000
                AND g.judged_s >= $coverage * (until_ms - from_ms) / 1000
                AND NOT (has(claimed_by, 'hung') OR has(claimed_by, 'partly_idle')
                    OR has(claimed_by, 'idle_holder') OR has(claimed_by, 'long_tail')
                    OR has(claimed_by, 'throttled'))
        ), usual AS (
            SELECT holder, median(load) AS usual_load FROM loads GROUP BY holder
            HAVING count(*) >= 4 AND max(load) > 0 AND min(load) <= (1 - $gap) * max(load)
        ), gaps AS (
            SELECT *, 1 - least(load, usual_load) / greatest(load, usual_load) AS gap
            FROM loads JOIN usual USING (holder) JOIN node_names USING (node_id)
        ), outliers AS (
            SELECT job_key, max(gap) AS worst, any_value(usual_load) AS usual_load,
                arg_max(load, gap) AS load, arg_max(node || ' GPU ' || gpu, gap) AS place,
                max(gap) * sum(judged_s) FILTER (gap < $gap) AS any_s
            FROM gaps GROUP BY job_key, holder
            HAVING 4 * count(*) FILTER (gap >= $gap / 2) <= count(*) AND max(gap) >= $gap
        )
        SELECT job_key, sum(any_s) AS any_s, max(worst) AS gap,
            arg_max(COLUMNS(['usual_load', 'load', 'place']), worst)
        FROM outliers GROUP BY job_key""",
    facts=(
        Fact("gap", "One GPU's activity is {} from the median's", "share", "at least", "gap"),
        Fact("place", "That is {}", "text"),
        Fact("load", ", at {}", "share"),
        Fact("usual_load", " against {}", "share"),
    ),
    action=lambda row: f"Profile the rank on {row['place']}, and even out its share of the work.",
    later=Later(
        f"""trains AND {SAMPLED} AND gpus >= 4 AND wall_s >= $held_s
            AND allocated_s - judged_s < (1 - $coverage) * wall_s * gpus / 4
            AND {clear_of("hung", "partly_idle", "idle_holder", "long_tail", "throttled")}"""
    ),
)
