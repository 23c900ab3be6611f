"""The policy nearest to a live Slurm's settings."""

from collections.abc import Iterator
from typing import Any

from gpuledger.policy.show.results import Omission
from gpuledger.policy.slurm.conf import seconds
from gpuledger.policy.slurm.draft_queues import QueueDraft
from gpuledger.policy.slurm.state import State
from gpuledger.replay.policy import Policy

_ORDERS = {"PriorityWeightFairShare": "fair_share", "PriorityWeightQOS": "priority"}
_UNMODELLED = ("SchedulerParameters", "PriorityFlags", "JobSubmitPlugins")
_PLAIN_PARTITION = {
    **dict.fromkeys(("AllowGroups", "AllowAccounts", "AllowQos"), "ALL"),
    **dict.fromkeys(("DenyAccounts", "DenyQos"), ""),
    **dict.fromkeys(("MaxNodes", "MaxTime"), "UNLIMITED"),
    **dict.fromkeys(("PriorityTier", "PriorityJobFactor"), "1"),
    **{"ExclusiveUser": "NO", "ExclusiveTopo": "NO", "State": "UP", "MinNodes": "0"},
}


def draft(state: State, cluster: str) -> tuple[Policy, list[Omission]]:
    queues, omissions = QueueDraft(state), list[Omission]()
    keys: dict[str, Any] = {"name": f"{cluster}-today", "order": _order(state, omissions)}
    keys["backfill"] = "easy" if "backfill" in state.config.get("SchedulerType", "") else "none"
    if keys["order"] == "fair_share":
        if half_life_s := seconds(state.config.get("PriorityDecayHalfLife", "")):
            keys["fair_share_half_life_s"] = half_life_s
        else:
            omissions.append(Omission("PriorityDecayHalfLife=0", "In a replay, past use decays."))
    if keys["backfill"] == "easy":
        reason = "Slurm reserves nodes for many waiting jobs, and `easy` for the first alone."
        omissions.append(Omission("SchedulerType=sched/backfill", reason))
    if limit_s := seconds(_of_all_partitions(state, "DefaultTime", omissions)):
        keys["default_time_limit_s"] = limit_s
    least_loaded = "CR_LLN" in state.config.get("SelectTypeParameters", "").upper()
    sharing = _of_all_partitions(state, "OverSubscribe", omissions)
    if sharing not in ("", "NO", "EXCLUSIVE"):
        omissions.append(Omission(f"OverSubscribe={sharing}", "A replay has no such setting."))
    # Since 26.05 this key says it, and OverSubscribe no longer does.
    exclusive = _of_all_partitions(state, "Exclusive", omissions)
    if exclusive in ("USER", "TOPO"):
        omissions.append(Omission(f"Exclusive={exclusive}", "A replay has no such setting."))
    whole_node = sharing == "EXCLUSIVE" or exclusive in ("NODE", "TOPO")
    keys["placement_policy"] = {
        "bin_pack": _of_all_partitions(state, "LLN", omissions) != "YES" and not least_loaded,
        "whole_node": whole_node or "linear" in state.config.get("SelectType", ""),
        "topology_aware": state.has_topology,
    }
    keys["queues"] = queues.make()
    return Policy.model_validate(keys), [*omissions, *_others(state), *queues.omissions]


def _order(state: State, omissions: list[Omission]) -> str:
    if "multifactor" not in state.config.get("PriorityType", ""):
        return "fifo"
    weights = {
        key: value
        for key, value in state.config.items()
        if key.startswith("PriorityWeight") and value not in ("0", "(null)", "")
    }
    ranked = [key for key in (*_ORDERS, "PriorityWeightAge") if weights.get(key, "").isdigit()]
    chosen = max(ranked, key=lambda key: int(weights[key]), default="")
    order = _ORDERS.get(chosen, "fifo")
    reason = f"A replay orders by one factor, here {order}."
    omissions += [Omission(f"{k}={value}", reason) for k, value in weights.items() if k != chosen]
    return order


def _of_all_partitions(state: State, key: str, omissions: list[Omission]) -> str:
    values = {partition.get(key, "") for partition in state.partitions}
    if len(values) > 1:
        omissions.append(Omission(key, "It differs between partitions, and a policy has one."))
    return values.pop() if len(values) == 1 else ""


def _others(state: State) -> Iterator[Omission]:
    reason = "A replay has no such setting."
    for key in _UNMODELLED:
        if (value := state.config.get(key, "")) not in ("", "(null)"):
            yield Omission(f"{key}={value}", reason)
    if state.config.get("PreemptType") == "preempt/partition_prio":
        yield Omission("PreemptType=preempt/partition_prio", "Only preemption by QOS is read.")
    if (mode := state.config.get("PreemptMode", "OFF")) not in ("OFF", "REQUEUE"):
        yield Omission(f"PreemptMode={mode}", "A replay requeues a preempted job.")
    if len({partition.get("Nodes") for partition in state.partitions}) > 1:
        yield Omission("partitions", "They have different nodes. A replay pools all nodes.")
    for partition in state.partitions:
        for key, plain in _PLAIN_PARTITION.items():
            if (value := partition.get(key, plain)) != plain:
                yield Omission(f"partition {partition['PartitionName']} {key}={value}", reason)
