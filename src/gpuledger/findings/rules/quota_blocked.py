"""Jobs wait although free GPUs would fit them, so a limit or an order holds them back."""

from gpuledger.findings.rule import WAITS, Fact, Row, Rule, setting


def _action(row: Row) -> str:
    borrow = setting(
        row,
        "a higher `GrpTRES=gres/gpu=N`, or a preemptible QOS without one",
        "Kueue's ClusterQueues in one cohort, with a higher `borrowingLimit`",
    )
    return (
        f"Let teams borrow idle GPUs beyond their limits{borrow}. Try it with `gpuledger replay`."
    )


RULE = Rule(
    kind="quota_blocked",
    name="Queued while GPUs are free",
    cause="scheduling",
    summary="keeps jobs waiting while GPUs that fit them are free",
    needs=WAITS,
    suspects={"pool_fits": "true"},
    reads="pools pool_fits",
    # Only what the waiting jobs asked for, and none of what fragmentation claims.
    query="""
        SELECT cluster || ' ' || gpu_model AS subject, cluster, gpu_model, rate, commitment,
            least(waited_free_s, while_queued_s) - stranded_s AS free_s, free_s / listed_s AS share,
            1 - stranded_s / waited_free_s AS usable_share
        FROM pools JOIN pool_fits USING (cluster, gpu_model)
        WHERE free_s > 0 AND free_s >= $gpu_s AND share >= $share""",
    facts=(
        Fact(
            "share",
            "GPUs that a waiting job could have used were {} of capacity",
            "share",
            "at least",
            "share",
        ),
        Fact("usable_share", ", and {} of what was free while jobs waited", "share"),
    ),
    action=_action,
    of_pools=True,
    operators=True,
)
