"""A job on one whole GPU that would fit a part of it."""

import math

from gpuledger.findings.rule import (
    Fact,
    Later,
    Need,
    Row,
    Rule,
    other_model,
    setting,
    some_job,
)


def _action(row: Row) -> str:
    memory = f"{math.ceil(row['peak_memory_mib'] / 1024)} GiB"
    if row["slices"]:
        # A profile's name ends in its memory, which differs between the models.
        profile = f"{row['slices']:.0f}g.<memory>gb"
        ask = setting(row, f"`--gres=gpu:{profile}:1`", f"`nvidia.com/mig-{profile}: 1`")
        return f"Ask for a {row['slices']:.0f}g MIG slice with at least {memory}{ask}."
    return f"Run it on a cheaper GPU with at least {memory}{other_model(row)}, or share this one."


RULE = Rule(
    kind="sliceable",
    name="Oversized GPU",
    cause="supply",
    summary="would fit a slice, or a smaller GPU",
    needs=Need(some_job("peak_memory_mib * memory_mib > 0"), "memory in use, on a known GPU model"),
    suspects=some_job("coalesce(replica_gpus, gpus) = 1 AND covered AND wall_s >= $held_s"),
    reads="job_facts",
    # It is sized with a quarter more memory and half again the compute that it used.
    query="""
        WITH needs AS (
            SELECT *, peak_memory_mib / memory_mib AS memory_share,
                heavy_s / judged_s AS heavy_share,
                coalesce(sm_s / nullif(sm_known_s, 0), active_s / judged_s) AS compute,
                greatest(1.25 * memory_share, 1.5 * compute, 1 / 7) AS part
            FROM job_facts
            WHERE coalesce(replica_gpus, gpus) = 1 AND covered AND wall_s >= $held_s
                AND claimed_by = 0
        )
        SELECT job_key, peak_memory_mib, memory_share, heavy_share, compute,
            -- No profile has five or six slices.
            least(ceil(part * mig_slices - 1e-9), ceil(mig_slices / 2)) AS slices,
            judged_s * (1 - coalesce(slices / mig_slices, greatest(part, 0.5))) AS any_s
        FROM needs WHERE memory_share <= $memory_share AND heavy_share <= $heavy_share""",
    facts=(
        Fact(
            "memory_share",
            "It used at most {} of the GPU's memory",
            "share",
            "at most",
            "memory_share",
        ),
        Fact(
            "heavy_share",
            ", and needed more than a slice {} of the time",
            "share",
            "at most",
            "heavy_share",
        ),
        Fact("compute", "On average it used {} of the GPU's compute", "share"),
    ),
    action=_action,
    later=Later(
        """covered AND wall_s >= $held_s AND claimed_by = 0
            AND (gpus < 1 OR gpus = 1 AND peak_memory_mib * memory_mib > 0)""",
        "coalesce(nullif(sm_s, 0), active_s)",
    ),
)
