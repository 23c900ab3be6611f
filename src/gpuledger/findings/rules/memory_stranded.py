"""Memory is full while compute idles, or the reverse, so the other half cannot be used."""

from gpuledger.findings.rule import Fact, Later, Need, Row, Rule, other_model, setting, some_job


def _action(row: Row) -> str:
    if row["memory_full"]:
        share = setting(row, "`--gres=shard:1`", "the NVIDIA device plugin's `timeSlicing`")
        return f"Quantize or offload what fills its memory, so that it can share a GPU{share}."
    return (
        f"Move it to a GPU with less memory{other_model(row)}, and leave this one to jobs that "
        "need it."
    )


RULE = Rule(
    kind="memory_stranded",
    name="Unused memory or compute",
    cause="supply",
    summary="fills only one of the GPU's memory and compute",
    needs=Need(
        some_job("peak_memory_mib * memory_mib * sm_known_s > 0"), "memory in use, and SM activity"
    ),
    suspects=some_job("covered AND wall_s >= $held_s"),
    reads="job_facts",
    # Spare memory is no spare time, so the reverse case claims no hours.
    query="""
        WITH shares AS (
            SELECT *, least(peak_memory_mib / memory_mib, 1) AS memory,
                sm_s / nullif(sm_known_s, 0) AS compute
            FROM job_facts WHERE covered AND wall_s >= $held_s AND claimed_by = 0 AND kind <> 'hpc'
                AND sm_known_s >= 0.9 * judged_s AND memory_mib > 0 AND peak_memory_mib > 0
        )
        SELECT job_key, memory AS memory_full, compute AS compute_idle,
            judged_s * (1 - compute / $target_mfu) AS any_s
        FROM shares WHERE memory >= $full AND compute < $empty
        UNION ALL BY NAME
        SELECT job_key, compute AS compute_full, memory AS memory_idle
        FROM shares WHERE compute >= $full AND memory < $empty
            AND (trains OR kind = 'inference')""",
    facts=(
        Fact("memory_full", "Its memory was up to {} full", "share", "at least", "full"),
        Fact("compute_idle", ", while its SM activity was {}", "share", "under", "empty"),
        Fact("compute_full", "Its SM activity was {}", "share", "at least", "full"),
        Fact("memory_idle", ", while its memory was at most {} full", "share", "under", "empty"),
    ),
    action=_action,
    later=Later(
        """covered AND wall_s >= $held_s AND claimed_by = 0 AND kind <> 'hpc'
            AND sm_known_s >= 0.9 * judged_s AND peak_memory_mib * memory_mib > 0""",
        "sm_s",
    ),
)
