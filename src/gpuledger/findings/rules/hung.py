"""Full utilization at near-idle power, with no math: a kernel or a collective spins."""

from gpuledger.findings.rule import SAMPLED, Fact, Later, Need, Row, Rule, setting, some_job


def _action(row: Row) -> str:
    stop = setting(row, "`scancel`", "`kubectl delete` its Job")
    end = setting(row, "`srun --kill-on-bad-exit`", "the Job's `activeDeadlineSeconds`")
    return (
        f"Stop it if it still runs{stop}. Give its collectives a timeout with "
        f"`init_process_group(timeout=...)`, and have the next hang end the whole job{end}."
    )


RULE = Rule(
    kind="hung",
    name="Hung job",
    cause="engineering",
    summary="spins at full utilization and does no work",
    needs=Need(some_job("powered_s > 0"), "power readings, on a GPU model whose rating is known"),
    suspects={"job_spans": "state = 'hung' AND length_s >= $for_s"},
    reads="job_spans job_facts",
    query="""
        SELECT job_key, sum(s.hung_s) AS busy_s, sum(gpu_s - s.hung_s) AS idle_s,
            max(length_s) AS longest_s, any_value(hung_load_s / j.hung_s) AS power_share,
            sum(gpu_s) / any_value(allocated_s) AS share
        FROM job_spans s JOIN job_facts j USING (job_key)
        WHERE state = 'hung' AND length_s >= $for_s GROUP BY job_key""",
    facts=(
        Fact("longest_s", "It spun for {} on end", "s", "at least", "for_s"),
        Fact("power_share", ", drawing {} of the GPU's rated power", "share", "under", "near_idle"),
        Fact("share", "That took {} of its GPU-time", "share"),
    ),
    action=_action,
    later=Later(f"{SAMPLED} AND powered_s >= $coverage * allocated_s AND wall_s >= $for_s", "NULL"),
)
