"""The policy nearest to a live Slurm's settings."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from gpuledger.policy.changes import NO_SUCH_SETTING, Omission
from gpuledger.policy.slurm.state import (
    ASSOCIATION_SETTINGS,
    QOS_SETTINGS,
    Row,
    State,
    association_name,
    caps_gpus,
    gpu_limit,
)
from gpuledger.replay.policy import Policy
from gpuledger.sources.slurm.values import duration_s

_Keys = dict[str, Any]

_PLAIN = {
    "GraceTime": "00:00:00",
    "PreemptMode": "cluster",
    "UsageFactor": "1.000000",
    "Fairshare": "1",
    "Priority": "0",
}
_QUOTAS = {"GrpTRES": "max", "MaxTRESPerUser": "max_per_user"}

_ORDERS = {"PriorityWeightFairShare": "fair_share", "PriorityWeightQOS": "priority"}
_UNMODELLED = ("SchedulerParameters", "PriorityFlags", "JobSubmitPlugins")
_PLAIN_PARTITION = {
    **dict.fromkeys(("AllowGroups", "AllowAccounts", "AllowQos"), "ALL"),
    **dict.fromkeys(("DenyAccounts", "DenyQos"), ""),
    **dict.fromkeys(("MaxNodes", "MaxTime"), "UNLIMITED"),
    **dict.fromkeys(("PriorityTier", "PriorityJobFactor"), "1"),
    **{"ExclusiveUser": "NO", "ExclusiveTopo": "NO", "State": "UP", "MinNodes": "0"},
}


class _QueueDraft:
    """Queues from QOS, accounts and partitions. A job is in one queue, so some limits lose."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._preempts = state.config.get("PreemptType") == "preempt/qos"
        self._queues: dict[str, _Keys] = {}
        self.omissions: list[Omission] = []

    def make(self) -> list[_Keys]:
        state = self._state
        for name, row in state.qos.items():
            self._queues[name] = self._of_qos(row)
            self._list_unmodelled(f"QOS {name}", row, QOS_SETTINGS, _QUOTAS)
        for account, row in state.accounts.items():
            self._join(account, row)
        for row in state.associations:
            place = association_name(row)
            self._list_unmodelled(place, row, ASSOCIATION_SETTINGS, ["GrpTRES"])
            if row["User"] and (row["QOS"] or row["DefaultQOS"]):
                self._omit(place, "It has QOS of its own. A replay puts a team in one queue.")
        self._drop_overridden()
        for account in reversed(state.family("root") if "root" in state.accounts else []):
            self._limit_account(account)
        self._limit_partitions()
        queues = [queue for queue in self._queues.values() if self._matters(queue)]
        enforced = set(state.config.get("AccountingStorageEnforce", "").split(","))
        if queues and not enforced & {"limits", "safe", "all"}:
            self._omit("AccountingStorageEnforce", "It lacks `limits`, so these do not hold today.")
        return [{key: value for key, value in queue.items() if value != []} for queue in queues]

    def _of_qos(self, row: Row) -> _Keys:
        queue: _Keys = {"name": row["Name"], "teams": []}
        if priority := int(row["Priority"] or 0):
            queue["priority"] = priority
        for field, key in _QUOTAS.items():
            if (gpus := gpu_limit(row[field])) is not None:
                queue[key] = gpus
        victims = {name for each in self._state.qos.values() for name in each["Preempt"].split(",")}
        place = f"QOS {row['Name']} Preempt={row['Preempt']}"
        if row["Preempt"] and not self._preempts:
            self._omit(place, "It has no effect without PreemptType=preempt/qos.")
        elif row["Preempt"]:
            queue["allow_preempt"] = True
            lower = {n for n, q in self._state.qos.items() if int(q["Priority"] or 0) < priority}
            if set(row["Preempt"].split(",")) != lower & victims:
                self._omit(place, "In a replay it preempts the preemptible queues below it.")
        if self._preempts and victims - {""} and row["Name"] not in victims:
            queue["preemptible"] = False
        return queue

    def _join(self, account: str, row: Row) -> None:
        allowed, chosen = self._state.usable_qos(account), self._state.default_qos(account)
        if account != "root" and chosen in self._queues:
            self._queues[chosen]["teams"].append(account)
            if len(allowed) > 1:
                reason = f"Its jobs may choose among {row['QOS']}. All are replayed in {chosen}."
                self._omit(f"account {account}", reason)

    def _partitions_with(self, field: str) -> list[bool]:
        """For each partition, whether its QOS limits GPUs by this field."""
        rows = (self._state.qos.get(each.get("QoS", ""), {}) for each in self._state.partitions)
        return [gpu_limit(row.get(field, "")) is not None for row in rows]

    def _drop_overridden(self) -> None:
        """Slurm takes a limit from the partition's QOS if that has it, and not from the job's."""
        of_partitions = {partition.get("QoS") for partition in self._state.partitions}
        for field, key in _QUOTAS.items():
            if not any(limited := self._partitions_with(field)):
                continue
            for name, queue in self._queues.items():
                first = "OverPartQOS" in self._state.qos[name]["Flags"]
                if key not in queue or name in of_partitions or first:
                    continue
                place = f"QOS {name} {field}=gres/gpu={queue[key]}"
                if all(limited):
                    del queue[key]
                self._omit(place, f"Slurm skips it in a partition whose QOS has a {field} of GPUs.")

    def _is_skipped(self, account: str) -> bool:
        """Whether Slurm looks at no association's cap on GPUs for the account's jobs."""
        qos = self._state.qos.get(self._state.default_qos(account), {})
        everywhere = all(self._partitions_with("GrpTRES") or [False])
        return everywhere or caps_gpus(qos)

    def _limit_account(self, account: str) -> None:
        """An account's own limit gets a queue of its own, unless that would break up another."""
        rows = self._state.associations_of(account)
        most = next((gpu_limit(row["GrpTRES"]) for row in rows if not row["User"]), None)
        users = [(row["User"], gpu_limit(row["GrpTRES"])) for row in rows if row["User"]]
        each = {gpus for _, gpus in users}
        per_user = each.pop() if len(each) == 1 else None
        family = self._state.family(account) if most is not None else [account]
        skipped = list(map(self._is_skipped, family))
        if any(skipped) or any(self._partitions_with("GrpTRES")):
            reason = (
                "Slurm skips it for jobs whose QOS, or whose partition's, has a GrpTRES of GPUs."
            )
            for row in rows:
                if (gpus := gpu_limit(row["GrpTRES"])) is not None:
                    self._omit(f"{association_name(row)} GrpTRES=gres/gpu={gpus}", reason)
        if all(skipped):
            return
        homes = [queue for queue in self._queues.values() if set(family) & set(queue["teams"])]
        limits = {"max": most, "max_per_user": per_user if len(family) == 1 else None}
        given = {key: gpus for key, gpus in limits.items() if gpus is not None}
        home = homes[0] if len(homes) == 1 and account != "root" else None
        if given and home and set(home["teams"]) == set(family) and home["name"] != "normal":
            home |= {key: min(gpus, home.get(key, gpus)) for key, gpus in given.items()}
        elif given and home and "max" not in home and account not in self._queues:
            home["teams"] = [team for team in home["teams"] if team not in family]
            least = {key: min(gpus, home.get(key, gpus)) for key, gpus in given.items()}
            self._queues[account] = home | {"name": account, "teams": family} | least
        else:
            given = {}
        if most is not None and "max" not in given:
            for queue in homes:  # none of them can have more than all together
                within = set(queue["teams"]) <= set(family) and queue["name"] != "normal"
                if within and not any(map(self._is_skipped, queue["teams"])):
                    queue["max"] = min(most, queue.get("max", most))
            reason = "Its jobs are under another limit too, and a job is in one queue."
            self._omit(f"account {account} GrpTRES=gres/gpu={most}", reason)
        for user, gpus in users:
            if gpus is not None and "max_per_user" not in given:
                place = f"user {user} in account {account} GrpTRES=gres/gpu={gpus}"
                self._omit(place, "A queue has one limit for all of its users.")

    def _limit_partitions(self) -> None:
        """A queue without teams takes the jobs of the partition that has its name."""
        attached = {}
        for partition in self._state.partitions:
            name, qos = partition["PartitionName"], partition.get("QoS", "")
            source = self._queues.get(qos, {})
            if not (limits := {key: source[key] for key in _QUOTAS.values() if key in source}):
                continue
            place = f"partition {name} QoS={qos}"
            if name in self._queues and (name != qos or source["teams"]):
                self._omit(place, "Another queue has the partition's name.")
                continue
            attached[name] = {"name": name, "teams": []} | limits
            if any(queue["teams"] and self._matters(queue) for queue in self._queues.values()):
                self._omit(place, "It is not replayed for teams that have a queue of their own.")
        of_partitions = {partition.get("QoS") for partition in self._state.partitions}
        for name, queue in list(self._queues.items()):
            if queue["teams"] or not self._matters(queue):
                continue
            if name in of_partitions and attached:
                del self._queues[name]
            else:
                reason = "It is no account's default, and a replay does not see a job's --qos."
                self._omit(f"QOS {name}", reason)
        self._queues |= attached

    def _matters(self, queue: _Keys) -> bool:
        named = queue["teams"] and queue["name"] != "normal"
        return bool(named or queue.keys() - {"name", "teams"})

    def _list_unmodelled(
        self, place: str, row: Row, fields: Iterable[str], modelled: Iterable[str]
    ) -> None:
        for field in fields:
            value = row[field]
            if field in modelled:
                value = ",".join(p for p in value.split(",") if not re.match("gres/gpu=", p))
            if value and value != _PLAIN.get(field):
                self._omit(f"{place} {field}={value}", NO_SUCH_SETTING)

    def _omit(self, setting: str, reason: str) -> None:
        self.omissions.append(Omission(setting, reason))


def draft(state: State) -> tuple[Policy, list[Omission]]:
    """The policy, and the settings that a replay cannot model.

    It has no name, so that it and each edited copy are named for their files.
    """
    queues, omissions = _QueueDraft(state), list[Omission]()
    keys: dict[str, Any] = {"order": _order(state, omissions)}
    keys["backfill"] = "easy" if "backfill" in state.config.get("SchedulerType", "") else "none"
    if keys["order"] == "fair_share":
        if half_life_s := duration_s(state.config.get("PriorityDecayHalfLife", "")):
            keys["fair_share_half_life_s"] = half_life_s
        else:
            omissions.append(Omission("PriorityDecayHalfLife=0", "In a replay, past use decays."))
    if keys["backfill"] == "easy":
        reason = "Slurm reserves nodes for many waiting jobs, and `easy` for the first alone."
        omissions.append(Omission("SchedulerType=sched/backfill", reason))
    if limit_s := duration_s(_of_all_partitions(state, "DefaultTime", omissions)):
        keys["default_time_limit_s"] = limit_s
    least_loaded = "CR_LLN" in state.config.get("SelectTypeParameters", "").upper()
    sharing = _of_all_partitions(state, "OverSubscribe", omissions)
    if sharing not in ("", "NO", "EXCLUSIVE"):
        omissions.append(Omission(f"OverSubscribe={sharing}", NO_SUCH_SETTING))
    # Since 26.05 this key says it, and OverSubscribe no longer does.
    exclusive = _of_all_partitions(state, "Exclusive", omissions)
    if exclusive in ("USER", "TOPO"):
        omissions.append(Omission(f"Exclusive={exclusive}", NO_SUCH_SETTING))
    whole_node = sharing == "EXCLUSIVE" or exclusive in ("NODE", "TOPO")
    keys["placement_policy"] = {
        "bin_pack": _of_all_partitions(state, "LLN", omissions) != "YES" and not least_loaded,
        "whole_node": whole_node or "linear" in state.config.get("SelectType", ""),
        "topology_aware": state.has_topology,
    }
    if made := queues.make():
        keys["queues"] = made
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
    for key in _UNMODELLED:
        if (value := state.config.get(key, "")) not in ("", "(null)"):
            yield Omission(f"{key}={value}", NO_SUCH_SETTING)
    if state.config.get("PreemptType") == "preempt/partition_prio":
        yield Omission("PreemptType=preempt/partition_prio", "Only preemption by QOS is read.")
    if (mode := state.config.get("PreemptMode", "OFF")) not in ("OFF", "REQUEUE"):
        yield Omission(f"PreemptMode={mode}", "A replay requeues a preempted job.")
    if len({partition.get("Nodes") for partition in state.partitions}) > 1:
        yield Omission("partitions", "They have different nodes. A replay pools all nodes.")
    for partition in state.partitions:
        for key, plain in _PLAIN_PARTITION.items():
            if (value := partition.get(key, plain)) != plain:
                place = f"partition {partition['PartitionName']} {key}={value}"
                yield Omission(place, NO_SUCH_SETTING)
