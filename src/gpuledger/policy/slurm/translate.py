"""The QOS, account settings and slurm.conf lines that a policy asks for."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime

from gpuledger.errors import InputError
from gpuledger.policy.changes import Fields, Item, Omission, Plan
from gpuledger.policy.slurm.state import State, caps_gpus, gpu_tres
from gpuledger.policy.translation import quota_at, quota_omissions, untranslated, whole
from gpuledger.replay.policy import Policy, Queue

_WEIGHT = 1_000_000
_PARTITIONS = "PartitionName=DEFAULT "

# sacctmgr splits its arguments again, at quotes, commas and =, and takes a number for a QOS's id.
NAME = re.compile(r"[a-z0-9_][a-z0-9_.-]{0,99}")
_MAX_PRIORITY = 2**32 - 3

_TRANSLATED = {"queues.max_per_user", "default_time_limit_s"} | {
    f"placement_policy.{key}" for key in ("bin_pack", "whole_node", "topology_aware")
}
_NO_GUARANTEE = "Slurm has no guarantees: accounts and QOS only have a maximum."
_SLICES = "Shards and MIG are set up for each node, in gres.conf."
_REASONS = {
    "order": "Slurm does not know how long a job will run. It gets first come, first served.",
    "backfill": "Slurm has no `skip`. It gets its own backfill, which works as `easy` does.",
    "pooling": "Give each team a partition of its own nodes, with AllowAccounts.",
    "queues.guaranteed": _NO_GUARANTEE,
    "queues.timetable.guaranteed": _NO_GUARANTEE,
    "share_mode": _SLICES,
    "queues.share_mode": _SLICES,
    "placement_policy.gang_scheduling": "Slurm always starts all of a job's nodes together.",
}


def _conf_lines(policy: Policy) -> list[str]:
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
    """The slurm.conf lines that are not in force."""

    def holds(line: str) -> bool:
        key, _, wanted = line.removeprefix(_PARTITIONS).partition("=")
        return all(
            _satisfies(key, wanted, place.get(key, ""))
            for place in (partitions if line.startswith(_PARTITIONS) else [config])
        )

    return [line for line in lines if not holds(line)]


def asked_for(lines: Sequence[str], policy: Policy) -> tuple[list[str], list[Omission]]:
    """The lines that the policy file itself asks for, and omissions for the rest.

    A default of the replay is no reason to turn off a cluster's backfill or fair share.
    """
    defaults = {"SchedulerType=sched/builtin": "backfill", "PriorityType=priority/basic": "order"}
    stated = policy.model_fields_set
    unasked = {line: key for line, key in defaults.items() if line in lines and key not in stated}
    reason = "The file does not set it, so the cluster keeps its own. A replay assumes {}."
    omissions = [Omission(key, reason.format(line)) for line, key in unasked.items()]
    return [line for line in lines if line not in unasked], omissions


def _satisfies(key: str, wanted: str, found: str) -> bool:
    if key.startswith("PriorityWeight"):
        return found not in ("", "0")
    return set(wanted.lower().split(",")) <= set(found.lower().split(","))


def _span(span_s: float) -> str:
    hours, minutes = divmod(math.ceil(span_s / 60), 60)
    days, hours = divmod(hours, 24)
    return f"{f'{days}-' if days else ''}{hours:02}:{minutes:02}:00"


def translate(policy: Policy, now: datetime | None, state: State | None = None) -> Plan:
    """An account's `QOS` is the one to add to its list. Without `state`, it may not exist."""
    _check_names(policy)
    # Lowest first: a QOS must exist before another preempts it, and Slurm refuses any loop.
    queues = sorted(policy.queues, key=lambda queue: queue.rank)
    lift = max([0, *(-queue.rank for queue in queues)])
    items, accounts = [], dict[str, Fields]()
    for queue in queues:
        name, cap = queue.name.lower(), gpu_tres(quota_at(queue, now)[1])
        capped = _account_for_cap(queue, policy, state)
        if _needs_qos(queue, policy, lift, state) or (_has_max(queue) and not capped):
            items.append(_qos(queue, policy, lift, None if capped else cap))
            for account in _accounts(queue, policy, state):
                accounts[account] = {"QOS": name, "DefaultQOS": name}
        if capped:
            accounts.setdefault(capped, {})["GrpTRES"] = cap
    items += [Item("account", account, fields) for account, fields in accounts.items()]
    carries_over = {
        "order": policy.order != "sjf",
        "backfill": policy.backfill != "skip",
        "fair_share_half_life_s": policy.order == "fair_share",
        "placement_policy.gang_scheduling": policy.placement_policy.gang_scheduling,
    }
    translated = _TRANSLATED | {key for key, holds in carries_over.items() if holds}
    omissions = [*untranslated(policy, "Slurm", translated, _REASONS)]
    omissions += _in_part(policy, lift, state)
    return Plan(items, [*omissions, *quota_omissions(policy, now)], _conf_lines(policy))


def _accounts(queue: Queue, policy: Policy, state: State | None) -> list[str]:
    """A queue without teams gets the account of its name."""
    taken = {team.lower() for each in policy.queues for team in each.teams} | {"root"}
    names = dict.fromkeys(map(str.lower, queue.teams)) or {queue.name.lower()} - taken
    return [name for name in names if not state or name in state.accounts]


def _has_max(queue: Queue) -> bool:
    return any(queue.quota(period)[1] is not None for period in [None, *queue.timetable])


def _account_for_cap(queue: Queue, policy: Policy, state: State | None) -> str | None:
    """The account whose jobs are the queue's, if the maximum goes there and not on a QOS.

    There it holds in whichever QOS a job names, and beside the caps of other associations.
    """
    teams = _accounts(queue, policy, state)
    if not _has_max(queue) or not queue.teams:
        return None
    if state is None:
        return teams[0] if len(teams) == 1 else None
    if caps_gpus(state.qos.get(queue.name.lower(), {})):
        return None  # the site keeps it on the QOS, where it would hide the account's
    named = {account for each in policy.queues for account in _accounts(each, policy, state)}
    return next((top for top in teams if named & set(state.family(top)) == set(teams)), None)


def _needs_qos(queue: Queue, policy: Policy, lift: int, state: State | None) -> bool:
    """Whether more than a maximum sets its jobs apart, or they are in a queue's QOS today."""
    names = {each.name.lower() for each in policy.queues}
    teams = _accounts(queue, policy, state)
    return bool(
        not queue.teams
        or queue.rank + lift
        or queue.max_per_user is not None
        or any(queue in _victims(each, policy) for each in policy.queues)
        or (state and any(state.default_qos(team) in names for team in teams))
    )


def _qos(queue: Queue, policy: Policy, lift: int, cap: str | None) -> Item:
    if queue.rank + lift > _MAX_PRIORITY:
        cause = f"the priority of queue {queue.name} is too far above the lowest for Slurm"
        raise InputError(cause, f"Keep priorities within {_MAX_PRIORITY:,} of each other.")
    fields = {
        "GrpTRES": cap,
        "MaxTRESPerUser": gpu_tres(whole(queue.max_per_user)),
        "Priority": str(queue.rank + lift),
        "Preempt": ",".join(sorted(each.name.lower() for each in _victims(queue, policy))) or None,
    }
    return Item("qos", queue.name.lower(), fields)


def _victims(queue: Queue, policy: Policy) -> list[Queue]:
    lower = [other for other in policy.queues if other.preemptible and other.rank < queue.rank]
    return lower if queue.allow_preempt else []


def _in_part(policy: Policy, lift: int, state: State | None) -> Iterator[Omission]:
    if lift:
        reason = f"Slurm has none below 0, so each is raised by {lift}. Other QOS are not."
        yield Omission("queues.priority", reason)
    if policy.placement_policy.topology_aware and not (state and state.has_topology):
        reason = "Write a topology.conf with your racks before you add the TopologyPlugin line."
        yield Omission("placement_policy.topology_aware", reason)
    for queue in policy.queues:
        place, name = f"queues[{queue.name}]", queue.name.lower()
        if queue.allow_preempt:
            victims = ", ".join(other.name for other in _victims(queue, policy))
            reason = "No queue of lower priority is preemptible, so it preempts none."
            if victims:
                reason = f"It preempts any job of {victims}, whatever the guarantees, and no other."
            yield Omission(f"{place}.allow_preempt", reason)
        if not queue.teams:
            reason = (
                f"It names no teams, so its QOS goes to the account {name}, if there is one. "
                f"To limit a partition, add QOS={name} to its line in slurm.conf."
            )
            yield Omission(place, reason)


def _check_names(policy: Policy) -> None:
    names = [queue.name for queue in policy.queues]
    teams = [team for queue in policy.queues for team in set(queue.teams)]
    for what, given in (("queue", names), ("team", teams)):
        for name in given:
            numeric = what == "queue" and name.isdigit()
            if numeric or not (name.isascii() and NAME.fullmatch(name.lower())):
                cure = "Use up to 100 letters, digits, _, . and -, and start with a letter."
                raise InputError(f"the {what} {name!r} cannot be named to sacctmgr", cure)
        if len({name.lower() for name in given}) < len(given):
            cause = f"two {what}s differ only in case, which Slurm ignores"
            raise InputError(cause, "Rename one of them.")
    if "root" in map(str.lower, teams):
        cause = "the team root is the parent of all accounts, which would inherit its QOS"
        raise InputError(cause, "Name the accounts themselves.")
