"""Training that is slow for no reason that another rule has named."""

import shlex

from gpuledger.findings.rule import (
    Fact,
    Need,
    Row,
    Rule,
    some_job,
)


def _action(row: Row) -> str:
    usual = (
        "raise the micro-batch or cut tensor and pipeline parallelism"
        if row["gpus"] > 8
        else "raise the batch size and use fused kernels (torch.compile)"
    )
    command = f"gpuledger plan train --job {shlex.quote(row['id_to_plan'])}"
    return f"Profile one step, then {usual}. `{command}` finds the best layout."


RULE = Rule(
    kind="low_mfu",
    cause="parallelism",
    summary="trains at a low MFU",
    needs=Need(
        some_job("trains AND rated_s > 0"),
        "a training log, or tensor activity of jobs of kind train",
    ),
    suspects=some_job("trains AND wall_s >= $held_s"),
    reads="job_facts logged_runs owners",
    # It claims the time that would be saved at the target, of what the other findings left.
    query="""
        WITH rest AS (
            SELECT *, effective_s / rated_s AS mfu,
                rated_s - (allocated_s - idle_left_s - busy_left_s
                - effective_left_s - unmeasured_left_s) AS rest_s
            FROM job_facts WHERE trains AND (covered OR logged) AND wall_s >= $held_s
                AND rated_s >= $coverage * allocated_s
                AND NOT (has(claimed_by, 'busy_no_math') OR has(claimed_by, 'throttled')
                    OR has(claimed_by, 'sliceable') OR has(claimed_by, 'memory_stranded')
                    OR has(claimed_by, 'crash_loop'))
        )
        SELECT job_key, gpus, id_to_plan, effective_left_s / rest_s AS mfu_otherwise,
            if(claimed_by = 0, NULL, mfu) AS mfu_overall, $target AS target_mfu,
            if(logged, 'logged', 'counters') AS grade, convention,
            rest_s - effective_left_s / $target AS any_s
        FROM rest LEFT JOIN (SELECT job_key, convention FROM logged_runs) USING (job_key)
        JOIN (SELECT job_key, min(job_id) AS id_to_plan FROM owners SEMI JOIN rest USING (job_key)
            GROUP BY ALL) USING (job_key)
        WHERE rest_s >= $held_s * gpus / 2 AND rest_s > 0
            AND mfu_otherwise < least($below, $target)""",
    facts=(
        Fact("mfu_otherwise", "MFU", "share", "under", "below"),
        Fact("mfu_overall", "with the time of its other findings", "share"),
        Fact("target_mfu", "priced against", "share"),
        Fact("grade", "evidence", "text"),
        Fact("convention", "FLOP convention", "text"),
    ),
    action=_action,
)
