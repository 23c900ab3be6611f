"""The QOS and account settings that a policy asks for."""

import re
from collections.abc import Iterator
from datetime import datetime

from gpuledger.errors import InputError
from gpuledger.policy.changes import Plan
from gpuledger.policy.omissions import untranslated
from gpuledger.policy.quotas import quota_at, quota_omissions, whole
from gpuledger.policy.show.results import Fields, Item, Omission
from gpuledger.policy.slurm.conf import conf_lines
from gpuledger.policy.slurm.state import State, gpu_limit
from gpuledger.replay.policy import Policy, Queue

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
    "backfill": "Slurm's backfill never delays an earlier job, as `easy` here. It gets that.",
    "pooling": "Give each team a partition of its own nodes, with AllowAccounts.",
    "queues.guaranteed": _NO_GUARANTEE,
    "queues.timetable.guaranteed": _NO_GUARANTEE,
    "share_mode": _SLICES,
    "queues.share_mode": _SLICES,
    "placement_policy.gang_scheduling": "Slurm always starts all of a job's nodes together.",
}


def translate(policy: Policy, now: datetime | None, state: State | None = None) -> Plan:
    """An account's `QOS` is the one to add to its list. Without `state`, it may not exist."""
    _check_names(policy)
    # Lowest first: a QOS must exist before another preempts it, and Slurm refuses any loop.
    queues = sorted(policy.queues, key=lambda queue: queue.rank)
    lift = max([0, *(-queue.rank for queue in queues)])
    items, accounts = [], dict[str, Fields]()
    for queue in queues:
        name, cap = queue.name.lower(), _gpu_limit(quota_at(queue, now)[1])
        capped = _account_for_cap(queue, policy, state)
        if _needs_qos(queue, policy, lift, state) or (_has_max(queue) and not capped):
            items.append(_qos(queue, policy, lift, None if capped else cap))
            for account in _accounts(queue, policy, state):
                accounts[account] = {"QOS": name, "DefaultQOS": name}
        if capped:
            accounts.setdefault(capped, {})["GrpTRES"] = cap
    items += [Item("account", account, fields) for account, fields in accounts.items()]
    translated = _TRANSLATED | {
        key
        for key, holds in {
            "order": policy.order != "sjf",
            "backfill": policy.backfill != "skip",
            "fair_share_half_life_s": policy.order == "fair_share",
            "placement_policy.gang_scheduling": policy.placement_policy.gang_scheduling,
        }.items()
        if holds
    }
    omissions = [*untranslated(policy, "Slurm", translated, _REASONS), *_in_part(policy, lift)]
    return Plan(items, [*omissions, *quota_omissions(policy, now)], conf_lines(policy))


def _accounts(queue: Queue, policy: Policy, state: State | None) -> list[str]:
    """A queue without teams gets the account of its name."""
    taken = {team.lower() for each in policy.queues for team in each.teams} | {"root"}
    names = dict.fromkeys(map(str.lower, queue.teams)) or {queue.name.lower()} - taken
    return [name for name in names if not state or name in state.accounts]


def _has_max(queue: Queue) -> bool:
    return any(queue.quota(tide)[1] is not None for tide in [None, *queue.timetable])


def _account_for_cap(queue: Queue, policy: Policy, state: State | None) -> str | None:
    """The account whose jobs are the queue's, if the maximum goes there and not on a QOS.

    There it holds in whichever QOS a job names, and beside the caps of other associations.
    """
    teams = _accounts(queue, policy, state)
    if not _has_max(queue) or not queue.teams:
        return None
    if state is None:
        return teams[0] if len(teams) == 1 else None
    if gpu_limit(state.qos.get(queue.name.lower(), {}).get("GrpTRES", "")) is not None:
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
        "MaxTRESPerUser": _gpu_limit(whole(queue.max_per_user)),
        "Priority": str(queue.rank + lift),
        "Preempt": ",".join(sorted(each.name.lower() for each in _victims(queue, policy))) or None,
    }
    return Item("qos", queue.name.lower(), fields)


def _gpu_limit(gpus: int | None) -> str | None:
    return None if gpus is None else f"gres/gpu={gpus}"


def _victims(queue: Queue, policy: Policy) -> list[Queue]:
    lower = [other for other in policy.queues if other.preemptible and other.rank < queue.rank]
    return lower if queue.allow_preempt else []


def _in_part(policy: Policy, lift: int) -> Iterator[Omission]:
    if lift:
        reason = f"Slurm has none below 0, so each is raised by {lift}. Other QOS are not."
        yield Omission("queues.priority", reason)
    if policy.placement_policy.topology_aware:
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
