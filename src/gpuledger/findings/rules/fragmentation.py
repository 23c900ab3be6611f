"""Free GPUs that no waiting job could use."""

from gpuledger.findings.rule import WAITS, Fact, Row, Rule, setting


def _action(row: Row) -> str:
    if row["scattered_share"] >= 0.25:
        pack = setting(
            row,
            "`SchedulerParameters=bf_busy_nodes,pack_serial_at_end`, and no `CR_LLN`",
            "NodeResourcesFit's `scoringStrategy` of `type: MostAllocated`, for `nvidia.com/gpu`",
        )
        fix = f"Pack small jobs onto as few nodes as possible{pack}"
    else:
        yielding = setting(
            row,
            "`PreemptType=preempt/qos`, and a QOS that others may `Preempt`",
            "a PriorityClass with a low `value`",
        )
        fix = f"Open the leftover GPUs to small preemptible jobs{yielding}"
    return f"{fix}. Try it with `gpuledger replay`."


RULE = Rule(
    kind="fragmentation",
    name="Fragmentation",
    cause="scheduling",
    summary="has free GPUs that no waiting job can use",
    needs=WAITS,
    suspects={"pool_fits": "true"},
    reads="pools pool_fits",
    query="""
        SELECT cluster || ' ' || gpu_model AS subject, cluster, gpu_model, rate, commitment,
            least(stranded_s, while_queued_s) AS free_s, free_s / listed_s AS share,
            stranded_s / waited_free_s AS stranded_share,
            scattered_s / stranded_s AS scattered_share
        FROM pools JOIN pool_fits USING (cluster, gpu_model)
        WHERE free_s > 0 AND free_s >= $gpu_s AND share >= $share""",
    facts=(
        Fact(
            "share",
            "GPUs that no waiting job could use were {} of capacity",
            "share",
            "at least",
            "share",
        ),
        Fact("stranded_share", ", and {} of what was free while jobs waited", "share"),
        Fact(
            "scattered_share",
            "For {} of that time they would have been enough, had they lain together",
            "share",
        ),
    ),
    action=_action,
    of_pools=True,
    operators=True,
)
