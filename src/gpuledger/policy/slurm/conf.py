"""The slurm.conf lines that a policy needs, and which of them a cluster lacks."""

import math
import re
from collections.abc import Mapping, Sequence

from gpuledger.policy.show.results import Omission
from gpuledger.replay.policy import Policy

_WEIGHT = 1_000_000
_PARTITIONS = "PartitionName=DEFAULT "


def conf_lines(policy: Policy) -> list[str]:
    lines = [
        "AccountingStorageEnforce=associations,limits,qos",
        "AccountingStorageTRES=gres/gpu",
        "SelectType=select/cons_tres",
        f"SchedulerType=sched/{'builtin' if policy.backfill == 'none' else 'backfill'}",
    ]
    weighted = policy.order in ("priority", "fair_share")
    lines.append(f"PriorityType=priority/{'multifactor' if weighted else 'basic'}")
    if policy.order == "priority":
        lines.append(f"PriorityWeightQOS={_WEIGHT}")
    if policy.order == "fair_share":
        lines.append(f"PriorityWeightFairShare={_WEIGHT}")
        lines.append(f"PriorityDecayHalfLife={_span(policy.fair_share_half_life_s)}")
        lines.append(f"{_PARTITIONS}TRESBillingWeights=GRES/gpu=1")
    if any(queue.allow_preempt for queue in policy.queues):
        lines += ["PreemptType=preempt/qos", "PreemptMode=REQUEUE"]
    placement = policy.placement_policy
    if placement.topology_aware:
        lines.append("TopologyPlugin=topology/tree")
    if placement.whole_node:
        lines.append(f"{_PARTITIONS}OverSubscribe=EXCLUSIVE")
    if not placement.bin_pack:
        lines.append(f"{_PARTITIONS}LLN=YES")
    if policy.default_time_limit_s:
        lines.append(f"{_PARTITIONS}DefaultTime={_span(policy.default_time_limit_s)}")
    return lines


def lacking(
    lines: Sequence[str], config: Mapping[str, str], partitions: Sequence[Mapping[str, str]]
) -> list[str]:
    def holds(line: str) -> bool:
        key, _, wanted = line.removeprefix(_PARTITIONS).partition("=")
        return all(
            _satisfies(key, wanted, place.get(key, ""))
            for place in (partitions if line.startswith(_PARTITIONS) else [config])
        )

    return [line for line in lines if not holds(line)]


def asked_for(lines: Sequence[str], policy: Policy) -> tuple[list[str], list[Omission]]:
    """A default of the replay is no reason to turn off a cluster's backfill or fair share."""
    defaults = {"SchedulerType=sched/builtin": "backfill", "PriorityType=priority/basic": "order"}
    stated = policy.model_fields_set
    unasked = {line: key for line, key in defaults.items() if line in lines and key not in stated}
    reason = "The file does not set it, so the cluster keeps its own. A replay assumes {}."
    omissions = [Omission(key, reason.format(line)) for line, key in unasked.items()]
    return [line for line in lines if line not in unasked], omissions


def seconds(span: str) -> int | None:
    """Of a time as Slurm prints it; None for NONE and UNLIMITED."""
    if not (match := re.fullmatch(r"(?:(\d+)-)?(\d+):(\d+):(\d+)", span)):
        return None
    days, hours, minutes, rest = (int(part or 0) for part in match.groups())
    return ((days * 24 + hours) * 60 + minutes) * 60 + rest


def _satisfies(key: str, wanted: str, found: str) -> bool:
    if key.startswith("PriorityWeight"):
        return found not in ("", "0")
    return set(wanted.lower().split(",")) <= set(found.lower().split(","))


def _span(span_s: float) -> str:
    hours, minutes = divmod(math.ceil(span_s / 60), 60)
    days, hours = divmod(hours, 24)
    return f"{f'{days}-' if days else ''}{hours:02}:{minutes:02}:00"
