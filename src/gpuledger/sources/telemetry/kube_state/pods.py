"""A pod's attempt. Its times come from gauges, so all slices and the API give the same start."""

import re

from gpuledger.parsing import kubernetes
from gpuledger.parsing.kubernetes import is_understood
from gpuledger.sources.kubernetes import pods
from gpuledger.sources.kubernetes.objects import flat
from gpuledger.sources.kubernetes.pods import Pod
from gpuledger.sources.telemetry.kube_state.facts import Facts, kubernetes_labels

# A Deployment names its ReplicaSets with a hash from an alphabet that cannot spell words.
_TEMPLATE_HASH = re.compile(r"-([2456789bcdf]{6,10})$")
_ENDED = {"Succeeded": "COMPLETED", "Failed": "FAILED"}
# Allows for replicas of the exporter that are scraped at other moments.
_GONE_AFTER_MS = 300_000


def containers_of(facts: Facts) -> list[kubernetes.Container]:
    """The order of init containers is not exported: sidecars are taken to start first."""
    sidecars = {
        each.labels.get("container")
        for each in facts.all("kube_pod_init_container_info")
        if each.labels.get("restart_policy") == "Always"
    }
    asked: dict[tuple[str, str], dict[str, float]] = {}
    for role, prefix in ("init", "kube_pod_init_container"), ("app", "kube_pod_container"):
        for each in facts.all(f"{prefix}_resource_limits", f"{prefix}_resource_requests"):
            name = each.labels.get("container", "")
            key = ("sidecar" if name in sidecars else role, name)
            asked.setdefault(key, {})[flat(each.labels["resource"])] = each.value
    return [(role, asked[role, name]) for role, name in sorted(asked, reverse=True)]


def node_of(facts: Facts) -> str | None:
    seen = facts.all(
        "kube_pod_info",
        "kube_pod_container_resource_requests",
        "kube_pod_container_resource_limits",
    )
    return next((each.labels["node"] for each in reversed(seen) if "node" in each.labels), None)


def is_whole(facts: Facts) -> bool:
    """With less, a finished pod would seem to run, or one pod would count as several."""
    phases = {each.labels.get("phase") for each in facts.all("kube_pod_status_phase")}
    dated = _start_ms(facts) or not phases & {"Running", "Succeeded"}
    return bool(phases and dated and facts.stamp_ms("kube_pod_created"))


def read_pod(
    namespace: str,
    name: str,
    uid: str,
    facts: Facts,
    jobs: dict[str, Facts],
    horizon_ms: int,
) -> tuple[Pod, int]:
    """The pod, and when it was last seen to run or wait."""
    info = facts.labels("kube_pod_info")
    controller = pods.Owner(info.get("created_by_kind", "<none>"), info.get("created_by_name", ""))
    if controller.kind in ("<none>", "Node"):
        controller = pods.Owner("Pod", name, uid)
    workload = _workload(controller, jobs)
    labels = kubernetes_labels(facts.labels("kube_pod_labels"))
    labels |= pods.owner_labels(workload, controller)
    start_ms = _start_ms(facts)
    node = node_of(facts) if start_ms else None
    state, end_ms, seen_ms = _progress(facts, bool(start_ms), horizon_ms)
    fields = {
        "source": "kube_state",
        "job_id": f"{namespace}/{workload.name}",
        "raw_id": uid,
        "alias": f"{namespace}/{name}",
        "name": workload.name,
        "submit_ms": facts.stamp_ms("kube_pod_created"),
        "team": namespace,
        "qos": info.get("priority_class"),
        "gpu_model": None,
        "labels": [f"{key}={value}" for key, value in sorted(labels.items())],
    }
    pod = Pod(fields, node, start_ms, end_ms, state, None, containers_of(facts), {}, {})
    asked = {resource for _, resources in pod.containers for resource in resources}
    pod.unread = sorted(resource for resource in asked if not is_understood(resource))
    return pod, seen_ms


def _start_ms(facts: Facts) -> int | None:
    return facts.stamp_ms("kube_pod_status_scheduled_time") or facts.stamp_ms("kube_pod_start_time")


def _workload(controller: pods.Owner, jobs: dict[str, Facts]) -> pods.Owner:
    if controller.kind == "Job" and controller.name in jobs:
        owner = jobs[controller.name].labels("kube_job_owner")
        if owner.get("owner_kind") in ("JobSet", "MPIJob") and "owner_name" in owner:
            return pods.Owner(owner["owner_kind"], owner["owner_name"])
    found = _TEMPLATE_HASH.search(controller.name)
    return pods.workload_of(controller, {"pod-template-hash": found[1]} if found else {})


def _progress(facts: Facts, started: bool, horizon_ms: int) -> tuple[str, int | None, int]:
    """Its state, its end if that is on record, and when it was last seen to run or wait.

    Without an end on record it stays unfinished, so that any slice that saw it later wins.
    """
    phases = facts.all("kube_pod_status_phase")
    if phases and (state := _ENDED.get(phases[-1].labels.get("phase", ""))):
        alive_ms = [each.time_ms for each in phases if each.labels.get("phase") not in _ENDED]
        # The completion time alone is no end: it is set as soon as any container has exited.
        return state, facts.stamp_ms("kube_pod_completion_time"), max(alive_ms, default=1)
    if facts.last_ms < horizon_ms - _GONE_AFTER_MS:
        return "VANISHED", None, facts.last_ms
    return "RUNNING" if started else "PENDING", None, facts.last_ms
