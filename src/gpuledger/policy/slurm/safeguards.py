"""What a plan would do to a live Slurm besides what its policy asks.

Slurm takes each limit from the first that has it: the partition's QOS, the job's QOS, then the
associations. So a limit can be lifted by adding another, or by giving jobs another QOS.
"""

from collections.abc import Collection, Iterator, Sequence

from gpuledger.errors import InputError
from gpuledger.policy.changes import Item
from gpuledger.policy.slurm.state import (
    ASSOCIATION_LIMITS,
    GPU_CAP,
    QOS_LIMITS,
    Row,
    State,
    association_name,
    caps_gpus,
    gpu_limit,
    limits,
)

_GPUS_PER_USER = "MaxTRESPerUser=gres/gpu"


def refuse_harm(state: State, items: Sequence[Item]) -> None:
    """Raises InputError if the plan would lift a limit that it does not name, or shut jobs out."""
    planned = {item.name: _as_planned(state, item) for item in items if item.kind == "qos"}
    defaults = _defaults(items)
    for name, qos in planned.items():
        joining = [account for account, default in defaults.items() if default == name]
        for account in state.accounts:
            source = next((each for each in state.lineage(account) if each in defaults), None)
            today = state.default_qos(account)
            if source in joining and _follows(state, account, source) and today != name:
                _refuse_lost_limits(state, account, qos, planned)
                _refuse_lost_access(state, account, name, source)
                _refuse_overrides(state, account, name, limits(qos, QOS_LIMITS))
            elif today == name:
                _refuse_overrides(state, account, name, _added_limits(state, account, qos))


def escapes(state: State, items: Sequence[Item]) -> Iterator[str]:
    """Where a setting would reach further than the policy says, or not as far."""
    planned = {item.name: _as_planned(state, item) for item in items if item.kind == "qos"}
    every_qos, defaults = state.qos | planned, _defaults(items)
    named = {item.name for item in items if item.kind == "account"}
    for item in (item for item in items if item.kind == "account"):
        if below := [name for name in state.family(item.name) if name not in named]:
            yield f"What is set for {item.name} holds for its sub-accounts too: {', '.join(below)}."
        if item.name in defaults:
            yield from _qos_escapes(state, item.name, planned[defaults[item.name]])
        if (item.fields or {}).get("GrpTRES"):
            usable = state.usable_qos(item.name) | {defaults.get(item.name, "")}
            usable |= {partition.get("QoS", "") for partition in state.partitions}
            if capped := sorted(n for n in usable & every_qos.keys() if caps_gpus(every_qos[n])):
                yield (
                    f"Slurm skips the maximum of {item.name} for jobs whose QOS, or whose "
                    f"partition's, has a GrpTRES of GPUs: {', '.join(capped)}."
                )
    for name, qos in planned.items():
        others = [a for a in state.accounts if a not in {*named, "root"}]
        others = [a for a in others if state.default_qos(a) == name]
        if others and qos != state.qos.get(name):
            yield f"The QOS {name} is also the default of {', '.join(others)}."
        for partition in state.partitions:
            above = every_qos.get(partition.get("QoS", ""), {})
            both = limits(above, QOS_LIMITS).keys() & limits(qos, QOS_LIMITS).keys()
            both &= {GPU_CAP, _GPUS_PER_USER}
            if both and above["Name"] != name and "OverPartQOS" not in qos.get("Flags", ""):
                yield (
                    f"In the partition {partition['PartitionName']}, Slurm takes "
                    f"{' and '.join(sorted(both))} from its QOS {above['Name']}, not from {name}."
                )


def _defaults(items: Sequence[Item]) -> dict[str, str]:
    accounts = ((item.name, item.fields or {}) for item in items if item.kind == "account")
    return {name: fields["DefaultQOS"] for name, fields in accounts if "DefaultQOS" in fields}


def _as_planned(state: State, item: Item) -> Row:
    row = dict(state.qos.get(item.name, {"Name": item.name}))
    for key, value in (item.fields or {}).items():
        others = [part for part in row.get(key, "").split(",") if "TRES" in key and part]
        others = [part for part in others if not part.startswith("gres/gpu=")]
        row[key] = ",".join([*others, *filter(None, [value])])
    return row


def _follows(state: State, account: str, source: str) -> bool:
    """Whether the account takes its default QOS from `source`, which is itself or above it."""
    lineage = state.lineage(account)
    return not any(state.own_qos(each)["DefaultQOS"] for each in lineage[: lineage.index(source)])


def _by_hand(account: str, name: str) -> str:
    return (
        f"Or, to accept that, give it the QOS yourself: sacctmgr add qos {name}; "
        f"sacctmgr modify account {account} set QOS+={name} DefaultQOS={name}"
    )


def _refuse_lost_limits(state: State, account: str, qos: Row, planned: Collection[str]) -> None:
    today, name = state.default_qos(account), qos["Name"]
    old, new = limits(state.qos.get(today, {}), QOS_LIMITS), limits(qos, QOS_LIMITS)
    lost = {key: value for key, value in old.items() if key not in new}
    if today in planned:  # the policy moves the team, and so sets its GPU limits
        lost = {key: value for key, value in lost.items() if key not in (GPU_CAP, _GPUS_PER_USER)}
    elif GPU_CAP in old:  # its jobs would no longer count there
        lost[GPU_CAP] = old[GPU_CAP]
    settings = [f"{key}={value}" for key, value in lost.items()]
    if state.config.get("PreemptType") == "preempt/qos":
        for other, row in state.qos.items():
            victims = row["Preempt"].split(",")
            if today in victims and name not in victims and other not in planned:
                settings.append(f"preemption by {other}")
    if settings:
        raise InputError(
            f"the jobs of {account} would go from the QOS {today} to {name}, and so escape "
            f"{', '.join(settings)}",
            f"Give a QOS {name} those settings first, or call the queue {today}. "
            + _by_hand(account, name),
        )


def _refuse_lost_access(state: State, account: str, name: str, source: str) -> None:
    today = state.default_qos(account)
    for partition in state.all_partitions:
        if _admits(partition, today) and not _admits(partition, name):
            raise InputError(
                f"the partition {partition['PartitionName']} takes the jobs of {account} in the "
                f"QOS {today}, and would not in {name}",
                f"Create the QOS {name}, and let it in by that partition's AllowQos or DenyQos.",
            )
    for row in state.associations_of(account):
        is_below = row["User"] or account != source
        if is_below and row["QOS"] and not row["DefaultQOS"] and name not in row["QOS"].split(","):
            raise InputError(
                f"{association_name(row)} has a list of QOS of its own, and would inherit the "
                f"default {name}, which is not in it",
                f"Give it a DefaultQOS of its own, or add {name} to its list.",
            )


def _admits(partition: Row, qos: str) -> bool:
    allowed, denied = (partition.get(key, "").split(",") for key in ("AllowQos", "DenyQos"))
    return qos not in denied if allowed in (["ALL"], [""]) else qos in allowed


def _added_limits(state: State, account: str, qos: Row) -> dict[str, str]:
    """Of a QOS that the account has already: a cap that is new, or is raised past one it hides."""
    today, new = (gpu_limit(row.get("GrpTRES", "")) for row in (state.qos[qos["Name"]], qos))
    hidden = (gpu_limit(row["GrpTRES"]) for row in state.associations_over(account))
    least = min((gpus for gpus in hidden if gpus is not None), default=None)
    if new is None or least is None or (today is not None and new <= max(today, least)):
        return {}
    return {GPU_CAP: str(new)}


def _refuse_overrides(state: State, account: str, name: str, added: dict[str, str]) -> None:
    for row in state.associations_over(account):
        for key, value in limits(row, ASSOCIATION_LIMITS).items():
            if (of_qos := key + "PerUser" * (key in ("MaxJobs", "MaxSubmitJobs"))) not in added:
                continue
            cure = f"Take {of_qos} off the QOS {name}."
            if key == GPU_CAP:
                cure = (
                    "Give each team a queue of its own, or put the teams under one account and "
                    "name that too, so that the maximum goes on an account. Take any that the QOS "
                    f"has off it: sacctmgr modify qos {name} set GrpTRES=gres/gpu=-1"
                )
            raise InputError(
                f"{of_qos}={added[of_qos]} on the QOS {name} would make Slurm skip {key}={value} "
                f"of {association_name(row)}",
                cure,
            )


def _qos_escapes(state: State, account: str, qos: Row) -> Iterator[str]:
    name, today = qos["Name"], state.qos.get(state.default_qos(account), {})
    binds = limits(qos, QOS_LIMITS).keys() & {GPU_CAP, _GPUS_PER_USER}
    if binds and (others := ",".join(sorted(state.usable_qos(account) - {name}))):
        yield (
            f"{account} keeps the QOS {others}, in which {' and '.join(sorted(binds))} of {name} "
            f"does not count. Once no job waits there, you can close that way with: sacctmgr "
            f"modify account {account} set QOS-={others}"
        )
    rows = [row for row in state.associations_of(account) if row["User"]]
    if own := sorted({row["User"] for row in rows if row["DefaultQOS"] not in ("", name)}):
        yield f"In {account}, these users keep a default QOS of their own: {', '.join(own)}."
    if today and today["Name"] != name and (today["Preempt"] or int(today["Priority"] or 0)):
        yield f"New jobs of {account} lose the priority and preemption of {today['Name']}."
    for row in state.associations_over(account) if caps_gpus(qos) else ():
        if caps_gpus(row):
            yield (
                f"The GrpTRES of the QOS {name} makes Slurm skip that of {association_name(row)}. "
                "To have both hold, apply again after: "
                f"sacctmgr modify qos {name} set GrpTRES=gres/gpu=-1"
            )
