"""A GPU under load runs far below its clock."""

from gpuledger.findings.rule import Fact, Need, Row, Rule, setting, some_job


def _action(row: Row) -> str:
    if row["thermal_share"] >= 0.5:
        drain = setting(row, "`State=DRAIN` in `scontrol update`", "`kubectl cordon`")
        return f"Drain {row['nodes']}{drain}, and check the cooling and power supply."
    return (
        f"Check the power limit and clocks on {row['nodes']} with "
        "`nvidia-smi -q -d PERFORMANCE,POWER`."
    )


RULE = Rule(
    kind="throttled",
    name="Throttled GPU",
    cause="engineering",
    summary="was slowed by heat or a power limit",
    needs=Need(some_job("clocked_s > 0"), "SM clocks or throttle reasons"),
    suspects=some_job("throttled_s > 0"),
    reads="job_gpus job_attempts node_names",
    query="""
        SELECT job_key, sum(throttle_loss_s) AS busy_s, count(*) AS slowed_gpus,
            max(throttled_s / g.gpus) AS throttled_s, max(throttled_s / g.busy_s) AS share,
            sum(throttled_mhz_s) / nullif(sum(throttled_clocked_s), 0) AS clock_mhz,
            sum(thermal_s) / sum(throttled_s) AS thermal_share,
            array_to_string(list_sort(list(DISTINCT node))[:4], ', ')
                || if(count(DISTINCT node) > 4, ' and others', '') AS nodes
        FROM job_gpus g JOIN (SELECT holder, job_key FROM job_attempts) USING (holder)
        JOIN node_names USING (node_id)
        WHERE throttled_s > 0 AND throttled_s >= greatest($for_s * g.gpus, $share * g.busy_s)
        GROUP BY job_key""",
    facts=(
        Fact("share", "It was throttled for {} of its busy time", "share", "at least", "share"),
        Fact("throttled_s", ", or {} in all", "s", "at least", "for_s"),
        Fact("clock_mhz", ", at an SM clock of {}", "mhz"),
        Fact("slowed_gpus", "This slowed {} GPU{s}", "count"),
        Fact("nodes", " on {}", "text"),
    ),
    action=_action,
    operators=True,
)
