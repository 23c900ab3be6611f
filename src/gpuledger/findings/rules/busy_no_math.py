"""Busy, with the tensor cores unused: FP32, memory-bound or a dummy load."""

from gpuledger.findings.rule import Fact, Later, Need, Row, Rule, some_job


def _action(row: Row) -> str:
    if row["sm_active"] is not None and row["sm_active"] < 0.1:
        return "Check that it does real work: its kernels occupy almost none of the GPU."
    if (row["dram_active"] or 0) >= 0.4:
        return "It is bound by memory: fuse its kernels (`torch.compile`) or raise its batch size."
    return "Run it in BF16 or TF32 (`torch.autocast`); if it is no model, give it the kind hpc."


RULE = Rule(
    kind="busy_no_math",
    name="Tensor cores unused",
    cause="parallelism",
    summary="is busy, but does not use the tensor cores",
    needs=Need(some_job("tensor_known_s > 0"), "tensor activity (DCGM_FI_PROF_PIPE_TENSOR_ACTIVE)"),
    suspects=some_job("no_math_s > 0"),
    reads="job_facts",
    query="""
        SELECT job_key, no_math_s / gpus AS for_s, no_math_s / (active_s - hung_s) AS share,
            tensor_s / tensor_known_s AS tensor_active, sm_s / nullif(sm_known_s, 0) AS sm_active,
            dram_s / nullif(dram_known_s, 0) AS dram_active,
            no_math_s - effective_s * share / $target_mfu
                - if(has(claimed_by, 'throttled'), throttle_loss_s, 0) AS busy_s
        FROM job_facts WHERE kind NOT IN ('hpc', 'inference') AND no_math_s > 0
            AND for_s >= $for_s AND share >= $share""",
    facts=(
        Fact(
            "share", "It did no tensor math for {} of its active time", "share", "at least", "share"
        ),
        Fact("for_s", ", or {} in all", "s", "at least", "for_s"),
        Fact("tensor_active", "Its tensor activity was {}", "share"),
        Fact("sm_active", ", with SM activity at {}", "share"),
        Fact("dram_active", ", while its memory was busy {} of the time", "share"),
    ),
    action=_action,
    later=Later(
        """kind NOT IN ('hpc', 'inference') AND tensor_known_s >= $coverage * allocated_s
            AND busy_s - hung_s >= $for_s * gpus""",
        "effective_s",
    ),
)
