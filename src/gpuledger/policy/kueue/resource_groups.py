"""The part of a ClusterQueue or Cohort that holds its quotas."""

from copy import deepcopy
from typing import Any

from gpuledger.sources.kubernetes.objects import Object, quantity

GPU, SHARED_GPU = "nvidia.com/gpu", "nvidia.com/gpu.shared"
# Kueue admits no job that requests a resource which its queue does not cover.
# Before 0.18 it adds up a cohort's quotas in 64 bits, which hold 8,191 times 1Pi but not 8 times
# 1Ei. A queue that needs more borrows it.
UNLIMITED = {"cpu": "1M", "memory": "1Pi", "ephemeral-storage": "1Pi"}
FORMERLY_UNLIMITED = "1Ei"

Quotas = dict[str, tuple[int, int | None]]  # resource -> nominal quota, borrowing limit


def count(number: int) -> str:
    """As the API server spells it, or it would read back as a difference."""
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
    others = UNLIMITED if with_others else {}
    resources = [{"name": name, "nominalQuota": amount} for name, amount in others.items()]
    resources += [_set({"name": name}, *quota) for name, quota in quotas.items()]
    covered = [resource["name"] for resource in resources]
    return [{"coveredResources": covered, "flavors": [{"name": flavor, "resources": resources}]}]


def edited(groups: list[Object], flavor: str, quotas: Quotas) -> list[Object]:
    """With these quotas, and every other real one as it was. GPUs have at most one flavor."""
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
