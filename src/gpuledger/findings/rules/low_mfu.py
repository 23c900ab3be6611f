"""Training that is slow for no reason that another rule has named."""

import shlex

from gpuledger.findings.rule import Fact, Later, Need, Row, Rule, clear_of, some_job
from gpuledger.render.numbers import percent

_MUCH_IDLE = 0.15  # of the time that other findings leave
_MANY_DIPS = 0.04  # of samples: falls from busy, which one long pause does not give
_BUSY_MEMORY = 0.4  # while kernels run, as is the next
_FEW_SMS = 0.5


def _counters_show(row: Row) -> str:
    """Each sign that the counters give of a cause, with what to try; else what they rule out."""
    idle, sm, dram = row["idle_share"], row["sm_while_active"], row["dram_while_active"]
    signs = []
    if idle is not None and idle >= _MUCH_IDLE:
        how = "works in bursts" if row["dip_share"] >= _MANY_DIPS else "leaves gaps"
        signs.append(
            f"It {how}, with no kernel running {percent(idle)} of the time: "
            "look at its data loader and at work on the CPU."
        )
    if dram is not None and dram >= max(_BUSY_MEMORY, row["tensor_while_active"] or 0):
        signs.append(
            f"It looks memory-bound, with memory busy {percent(dram)} of the time that kernels "
            "run: fuse them (torch.compile)."
        )
    elif sm is not None and sm < _FEW_SMS:
        cause = "they are small, or wait on other GPUs" if row["gpus"] > 1 else "they are small"
        signs.append(
            f"SM activity is only {percent(sm)} while kernels run, so {cause}: "
            "raise the micro-batch."
        )
    if signs:
        return " ".join(signs)
    if idle is None:
        return "No counters cover it, so only a trace can show why."
    if lacking := [name for name, value in (("SM", sm), ("memory", dram)) if value is None]:
        return f"Its GPUs are seldom idle, and their {' and '.join(lacking)} activity is not known."
    return "The counters show no cause: its GPUs are seldom idle, underfilled or memory-bound."


def _action(row: Row) -> str:
    job = shlex.quote(row["id_to_plan"])
    if cause := row["largest_cause"]:
        return (
            f"Start with {cause}. {row['cause_evidence']} {row['cause_action']} "
            f"`gpuledger explain --job {job}` prices every cause."
        )
    return (
        f"{_counters_show(row)} To record a trace, put "
        "`meter = gpuledger.Meter(model, profile=True)` before the loop and `meter.step(batch)` "
        f"in it, then run `gpuledger explain gpuledger-meter-*.trace.json.gz --job {job}`. "
        f"`gpuledger plan train --job {job}` finds the best layout."
    )


def _while_active(counter: str) -> str:
    """SQL for a counter's mean over the time that kernels ran; null unless it covers the job."""
    return f"""if(active > 0 AND {counter}_known_s >= greatest($coverage * judged_s, 1),
        least({counter}_s / {counter}_known_s / active, 1), NULL)
        AS {counter}_while_active"""


RULE = Rule(
    kind="low_mfu",
    name="Low MFU",
    cause="parallelism",
    summary="trains at a low MFU",
    needs=Need(
        some_job("trains AND rated_s > 0"),
        "a training log, or tensor activity of jobs of kind train",
    ),
    suspects=some_job("trains AND wall_s >= $held_s"),
    reads="job_facts logged_runs traced_jobs owners",
    # It claims the time that would be saved at the target, of what the other findings left.
    query=f"""
        WITH rest AS (
            SELECT *, effective_s / rated_s AS mfu,
                rated_s - (allocated_s - idle_left_s - busy_left_s
                - effective_left_s - unmeasured_left_s) AS rest_s,
                if(covered, nullif(active_s, 0) / judged_s, NULL) AS active
            FROM job_facts WHERE trains AND (covered OR logged) AND wall_s >= $held_s
                AND rated_s >= $coverage * allocated_s
                AND NOT (has(claimed_by, 'busy_no_math') OR has(claimed_by, 'throttled')
                    OR has(claimed_by, 'sliceable') OR has(claimed_by, 'memory_stranded')
                    OR has(claimed_by, 'crash_loop'))
        )
        SELECT job_key, gpus, id_to_plan, effective_left_s / rest_s AS mfu_otherwise,
            if(claimed_by = 0, NULL, mfu) AS mfu_overall, $target AS target_mfu,
            if(logged, 'logged', 'counters') AS grade, convention,
            if(logged, 'its log', 'the GPUs'' counters') AS source,
            if(covered, least(idle_left_s / rest_s, 1), NULL) AS idle_share,
            coalesce(dip_s / nullif(judged_s, 0), 0) AS dip_share,
            {_while_active("tensor")}, {_while_active("sm")}, {_while_active("dram")},
            largest_cause, cause_share, cause_evidence, cause_action,
            rest_s - effective_left_s / $target AS any_s
        FROM rest LEFT JOIN (SELECT job_key, convention FROM logged_runs) USING (job_key)
        LEFT JOIN traced_jobs USING (job_key)
        JOIN (SELECT job_key, min(job_id) AS id_to_plan FROM owners SEMI JOIN rest USING (job_key)
            GROUP BY ALL) USING (job_key)
        WHERE rest_s >= $held_s * gpus / 2 AND rest_s > 0
            AND mfu_otherwise < least($below, $target)""",
    facts=(
        Fact("mfu_otherwise", "Its MFU was {}", "share", "under", "below"),
        Fact("mfu_overall", ", or {} with the time of its other findings", "share"),
        Fact("target_mfu", ", against a target of {}", "share"),
        Fact("largest_cause", "The largest cause in its trace is {}", "text"),
        Fact("cause_share", ", with {} of the profiled time", "share"),
        Fact("idle_share", "No kernel ran for {} of the time", "share"),
        Fact("sm_while_active", "While kernels ran, its SM activity was {}", "share"),
        Fact(
            "dram_while_active", "Its memory was busy for {} of the time that kernels ran", "share"
        ),
        Fact("grade", "", "text"),
        Fact("source", "The MFU is from {}", "text"),
        Fact("convention", ", by the {} FLOP convention", "text"),
    ),
    action=_action,
    later=Later(
        f"""trains AND (covered OR logged) AND wall_s >= $held_s
            AND rated_s >= $coverage * allocated_s
            AND idle_left_s + busy_left_s + effective_left_s >= $held_s * gpus / 2
            AND {clear_of("busy_no_math", "throttled", "crash_loop")}
            AND {clear_of("sliceable", "memory_stranded")}""",
        "effective_s",
    ),
)
