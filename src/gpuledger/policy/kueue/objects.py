"""Kubernetes objects: where each is, its fields, and the resource groups that hold quotas."""

import re
from copy import deepcopy
from typing import Any
from urllib.parse import quote

from gpuledger.errors import InputError
from gpuledger.parsing.kubernetes import quantity
from gpuledger.policy.changes import Fields, Item
from gpuledger.sources.kubernetes.objects import Object

KUEUE = "kueue.x-k8s.io/v1beta2"
_KINDS = {
    "Namespace": ("v1", "namespaces"),
    "ResourceQuota": ("v1", "resourcequotas"),
    "ConfigMap": ("v1", "configmaps"),
    "NetworkPolicy": ("networking.k8s.io/v1", "networkpolicies"),
    "ResourceFlavor": (KUEUE, "resourceflavors"),
    "Cohort": (KUEUE, "cohorts"),
    "ClusterQueue": (KUEUE, "clusterqueues"),
    "LocalQueue": (KUEUE, "localqueues"),
    "WorkloadPriorityClass": (KUEUE, "workloadpriorityclasses"),
}
NAME = re.compile(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?")
CONTENT = ("spec", "data", "value")

GPU, SHARED_GPU = "nvidia.com/gpu", "nvidia.com/gpu.shared"
# Kueue admits no job that requests a resource which its queue does not cover.
# Before 0.18 it adds up a cohort's quotas in 64 bits, which hold 8,191 times 1Pi but not 8 times
# 1Ei. A queue that needs more borrows it.
UNLIMITED = {"cpu": "1M", "memory": "1Pi", "ephemeral-storage": "1Pi"}
FORMERLY_UNLIMITED = "1Ei"

Quotas = dict[str, tuple[int, int | None]]  # resource -> nominal quota, borrowing limit


def collection(item: Item) -> str:
    version, plural = _KINDS[item.kind]
    scope = f"/namespaces/{quote(item.namespace, '')}" if item.namespace else ""
    return f"/{'apis' if '/' in version else 'api'}/{version}{scope}/{plural}"


def address(item: Item) -> str:
    return f"{collection(item)}/{quote(item.name, '')}"


def check(item: Item) -> None:
    """Raise InputError for an item that no policy could have led to."""
    names = [*item.name.split("."), *filter(None, [item.namespace])]
    ours = all(key.partition(".")[0] in CONTENT for key in item.fields or {})
    removes_namespace = item.kind == "Namespace" and item.fields is None
    if (
        item.kind not in _KINDS
        or removes_namespace
        or not (ours and all(map(NAME.fullmatch, names)))
    ):
        raise InputError(f"{item.label!r} is not something that a policy sets", "Set it by hand.")


def manifest(item: Item) -> Object:
    metadata = {"name": item.name} | ({"namespace": item.namespace} if item.namespace else {})
    blank = {"apiVersion": _KINDS[item.kind][0], "kind": item.kind, "metadata": metadata}
    return with_fields(blank, item.fields or {})


def field_of(found: Object, path: str) -> Any:
    """The value at a dotted path, or None."""
    value: Any = found
    for key in path.split("."):
        value = value.get(key) if isinstance(value, dict) else None
    return value


def with_fields(found: Object, fields: Fields) -> Object:
    """A copy with these dotted paths set. A value of None removes its path."""
    changed = deepcopy(dict(found))
    for path, value in fields.items():
        if value is None and field_of(changed, path) is None:
            continue
        *parents, last = path.split(".")
        parent = changed
        for key in parents:
            parent = parent.setdefault(key, {})
        if value is None:
            del parent[last]
        else:
            parent[last] = value
    return changed


def count(number: int) -> str:
    """A number as the API server spells it, or it would read back as a difference."""
    for suffix, size in (("M", 10**6), ("k", 1000)):
        if number and not number % size:
            return f"{number // size}{suffix}"
    return str(number)


def entries(groups: list[Object] | None, resource: str = GPU) -> list[tuple[str, dict[str, Any]]]:
    """Each flavor that has a quota of this resource, with that quota."""
    return [
        (flavor["name"], entry)
        for group in groups or []
        for flavor in group["flavors"]
        for entry in flavor["resources"]
        if entry["name"] == resource
    ]


def fresh(flavor: str, quotas: Quotas, with_others: bool) -> list[Object]:
    """Resource groups with these quotas; `with_others`, also unlimited CPUs, memory and disk."""
    others = UNLIMITED if with_others else {}
    resources = [{"name": name, "nominalQuota": amount} for name, amount in others.items()]
    resources += [_set({"name": name}, *quota) for name, quota in quotas.items()]
    covered = [resource["name"] for resource in resources]
    return [{"coveredResources": covered, "flavors": [{"name": flavor, "resources": resources}]}]


def edited(groups: list[Object], flavor: str, quotas: Quotas) -> list[Object]:
    """The groups with these quotas, and every other real one as it was. GPUs have one flavor."""
    groups = deepcopy(groups)
    for name in ("memory", "ephemeral-storage"):
        for _, entry in entries(groups, name):
            if entry["nominalQuota"] == FORMERLY_UNLIMITED and "lendingLimit" not in entry:
                entry["nominalQuota"] = UNLIMITED[name]
    if not entries(groups):
        return groups + fresh(flavor, quotas, with_others=False)
    home = next(group for group in groups if GPU in group["coveredResources"])
    for name, quota in quotas.items():
        if not entries(groups, name):
            home["coveredResources"].append(name)
            home["flavors"][0]["resources"].append({"name": name})
        _set(entries(groups, name)[0][1], *quota)
    return groups


def _set(entry: dict[str, Any], nominal: int, borrowing: int | None) -> dict[str, Any]:
    for key, number in (("nominalQuota", nominal), ("borrowingLimit", borrowing)):
        if number is None:
            entry.pop(key, None)
        elif key not in entry or quantity(entry[key]) != number:
            entry[key] = count(number)
    return entry
