"""Pods that work as one with no controller in common. Stopping one would break the rest."""

from collections.abc import Sequence

from gpuledger.sources.kubernetes.objects import Object, part, texts

# Labels or annotations whose value names the group.
_MARKS = (
    "kueue.x-k8s.io/pod-group-name",
    "scheduling.x-k8s.io/pod-group",  # coscheduling
    "pod-group.scheduling.sigs.k8s.io",  # its earlier name
    "scheduling.k8s.io/group-name",  # Volcano
    "skypilot-cluster-name",
)


def partner_of(pods: Sequence[Object], live: Sequence[Object]) -> str | None:
    """The name of another pod that is in a group with one of these, or is owned by one."""
    uids = {pod["metadata"]["uid"] for pod in pods}
    groups = {group for pod in pods for group in _groups(pod)}
    for other in live:
        metadata = other["metadata"]
        owners = {owner.get("uid") for owner in metadata.get("ownerReferences") or ()}
        if metadata["uid"] not in uids and (owners & uids or _groups(other) & groups):
            return str(metadata["name"])
    return None


def _groups(pod: Object) -> set[tuple[str, str]]:
    given = texts(pod["metadata"], "labels") | texts(pod["metadata"], "annotations")
    names = {mark: given.get(mark) for mark in _MARKS}
    names["spec"] = part(part(pod, "spec"), "schedulingGroup").get("podGroupName")
    return {(mark, name) for mark, name in names.items() if name}
