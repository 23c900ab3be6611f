"""The policy nearest to a cluster's Kueue objects."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from gpuledger.parsing.kubernetes import quantity
from gpuledger.policy.changes import NO_SUCH_SETTING, Omission
from gpuledger.policy.kueue.objects import (
    FORMERLY_UNLIMITED,
    GPU,
    SHARED_GPU,
    UNLIMITED,
    entries,
    field_of,
)
from gpuledger.replay.policy import Policy
from gpuledger.sources.kubernetes.objects import Object

_READ = {"cohort", "cohortName", "namespaceSelector", "queueingStrategy", "resourceGroups"}
_PLAIN = {
    "stopPolicy": ("None",),
    "fairSharing.weight": (1, "1"),
    "flavorFungibility.whenCanBorrow": ("MayStopSearch", "Borrow"),
    "flavorFungibility.whenCanPreempt": ("TryNextFlavor",),
    "preemption.withinClusterQueue": ("Never",),
    "preemption.reclaimWithinCohort": ("Never", "Any"),
    "preemption.borrowWithinCohort.policy": ("Never", "LowerPriority"),
}


@dataclass(frozen=True)
class Found:
    cluster_queues: list[Object]
    local_queues: list[Object]
    priority_classes: list[Object]
    cohorts: list[Object]
    resource_quotas: list[Object]


def cohort_of(queue: Object) -> str | None:
    return field_of(queue, "spec.cohortName") or field_of(queue, "spec.cohort") or None


def nominal_gpus(owner: Object) -> float:
    """The nominal quota of a ClusterQueue or Cohort, over all its flavors."""
    quotas = entries(field_of(owner, "spec.resourceGroups"))
    return sum(quantity(entry["nominalQuota"]) for _, entry in quotas)


def draft(found: Found) -> tuple[Policy, list[Omission]]:
    """The policy, and the settings that a replay cannot model."""
    omissions, queues, strategies = list[Omission](), list[dict[str, Any]](), set()
    ranks = {each["metadata"]["name"]: each["value"] for each in found.priority_classes}
    for source in found.cluster_queues:
        name = source["metadata"]["name"]
        if not entries(field_of(source, "spec.resourceGroups")):
            omissions.append(Omission(f"ClusterQueue {name}", f"It has no quota of {GPU}."))
            continue
        taken = {team for queue in queues for team in queue.get("teams", [])}
        spaces = _namespaces(source, found)
        for namespace in sorted(spaces & taken):
            reason = f"{namespace} uses another queue too, and a team is replayed in the first."
            omissions.append(Omission(f"ClusterQueue {name}", reason))
        queue = {"name": name, "teams": sorted(spaces - taken), "priority": ranks.pop(name, 0)}
        queue = {key: value for key, value in queue.items() if value} | _quota(source)
        queues.append(queue)
        strategies.add(source["spec"].get("queueingStrategy"))
        omissions += _unmodelled(source)
    if len(strategies) > 1:
        omissions.append(Omission("queueingStrategy", "It differs by queue; a policy has one."))
    reason = "Jobs choose it, and a replay takes the priority of a job's queue."
    omissions += [Omission(f"WorkloadPriorityClass {name}", reason) for name in ranks]
    keys = {
        "order": "priority" if any("priority" in queue for queue in queues) else "fifo",
        "backfill": "none" if strategies == {"StrictFIFO"} else "skip",
        "queues": queues,
    }
    return Policy.model_validate(keys), [*omissions, *_around(found, queues)]


def _namespaces(queue: Object, found: Found) -> set[str]:
    """Those with a LocalQueue for it, less any that its selector rules out by name."""
    spaces = {
        local["metadata"]["namespace"]
        for local in found.local_queues
        if field_of(local, "spec.clusterQueue") == queue["metadata"]["name"]
    }
    for rule in field_of(queue, "spec.namespaceSelector.matchExpressions") or []:
        if (rule["key"], rule["operator"]) == ("kubernetes.io/metadata.name", "In"):
            spaces &= set(rule["values"])
    return spaces


def _quota(source: Object) -> dict[str, Any]:
    groups, cohort = source["spec"]["resourceGroups"], cohort_of(source)
    guaranteed = nominal_gpus(source)
    keys: dict[str, Any] = {"guaranteed": guaranteed}
    limits = [entry.get("borrowingLimit") for _, entry in entries(groups)]
    if not cohort:
        keys["max"] = guaranteed
    elif None not in limits:
        keys["max"] = guaranteed + sum(map(quantity, limits))
    if field_of(source, "spec.preemption.reclaimWithinCohort") not in (None, "Never"):
        keys["allow_preempt"] = True
    if entries(groups, SHARED_GPU):
        keys["share_mode"] = "gpu_slice"
    return keys


def _unmodelled(source: Object) -> Iterator[Omission]:
    place, groups = f"ClusterQueue {source['metadata']['name']}", source["spec"]["resourceGroups"]
    rest = {key: value for key, value in source["spec"].items() if key not in _READ}
    for path, value in _settings(rest):
        if value not in _PLAIN.get(path, ()):
            yield Omission(f"{place} {path}={value}", NO_SUCH_SETTING)
    if len(flavors := entries(groups)) > 1:
        names = ", ".join(name for name, _ in flavors)
        yield Omission(place, f"The quotas of its flavors ({names}) are added up.")
    if any("lendingLimit" in entry for _, entry in flavors):
        yield Omission(f"{place} lendingLimit", "In a replay, all idle quota is lent.")
    if not cohort_of(source):
        yield Omission(place, "It is in no cohort, but in a replay others borrow its idle quota.")
    unlimited = {*UNLIMITED.values(), FORMERLY_UNLIMITED}
    for resource in (name for group in groups for name in group["coveredResources"]):
        amounts = {str(entry["nominalQuota"]) for _, entry in entries(groups, resource)}
        if resource not in (GPU, SHARED_GPU) and amounts - unlimited:
            yield Omission(f"{place} {resource}", "A replay has quotas of GPUs only.")


def _settings(part: Object, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in part.items():
        if isinstance(value, dict):
            yield from _settings(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _around(found: Found, queues: list[dict[str, Any]]) -> Iterator[Omission]:
    nested = any(field_of(cohort, "spec.parentName") for cohort in found.cohorts)
    if nested or len(set(filter(None, map(cohort_of, found.cluster_queues)))) > 1:
        yield Omission("cohorts", "There are several. In a replay, all queues borrow from all.")
    maxima = {team: queue.get("max") for queue in queues for team in queue.get("teams", [])}
    for quota in found.resource_quotas:
        namespace, name = quota["metadata"]["namespace"], quota["metadata"]["name"]
        hard = (field_of(quota, "spec.hard") or {}).get(f"requests.{GPU}")
        if hard is not None and ((most := maxima.get(namespace)) is None or quantity(hard) < most):
            reason = f"Its limit of {hard} GPUs is the namespace's, and a replay limits queues."
            yield Omission(f"ResourceQuota {namespace}/{name}", reason)
    reason = "Fair sharing, waitForPodsReady and kube-scheduler's placement are not read."
    yield Omission("the controllers' configuration", reason)
