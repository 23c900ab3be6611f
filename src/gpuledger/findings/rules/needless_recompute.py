"""Every layer is computed twice, to save memory that is not short."""

from gpuledger.findings.rule import Fact, Later, Need, Rule, some_job

RULE = Rule(
    kind="needless_recompute",
    name="Needless recomputation",
    cause="parallelism",
    summary="recomputes every layer with memory to spare",
    needs=Need(
        some_job("logs_recompute AND peak_memory_mib * memory_mib > 0"),
        "a training log that states its recomputation, and memory in use",
    ),
    suspects={"logged_runs": "recompute = 'full'"},
    reads="logged_runs job_facts",
    # Full recomputation makes a step four passes in place of three.
    query="""
        SELECT job_key, recompute, mfu, hfu, peak_memory_mib / memory_mib AS memory_share,
            steps_gpu_s * (1 - coalesce(data_share, 0)) * coalesce(1 - mfu / hfu, 0.25) AS busy_s
        FROM logged_runs JOIN job_facts USING (job_key)
        WHERE recompute = 'full' AND covered AND wall_s >= $held_s AND peak_memory_mib > 0
            AND memory_share <= $memory_share""",
    facts=(
        Fact("memory_share", "Its memory was at most {} full", "share", "at most", "memory_share"),
        Fact("recompute", ", yet its log shows {} recomputation", "text"),
        Fact("mfu", "Its MFU was {}", "share"),
        Fact("hfu", ", or {} with the repeated pass (HFU)", "share"),
    ),
    action=lambda _: (
        "Recompute only attention (Megatron's `--recompute-granularity selective`), or nothing "
        "if it fits."
    ),
    later=Later(
        "logs_recompute AND covered AND wall_s >= $held_s AND peak_memory_mib * memory_mib > 0",
        "effective_s",
    ),
)
