"""Pods and nodes, as kube-state-metrics shows them."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from gpuledger.parsing.kubernetes import (
    PLACEHOLDER_NAMESPACES,
    Hardware,
    concerns_gpus,
    read_hardware,
)
from gpuledger.records.batch import Batch, Notice, Record
from gpuledger.records.covers import cover, joined
from gpuledger.records.times import Window
from gpuledger.sources.kubernetes import cluster as unknowns
from gpuledger.sources.kubernetes.nodes import UNHEALTHY, Node, rack_of
from gpuledger.sources.kubernetes.objects import Row, flat
from gpuledger.sources.telemetry.kube_state import pods
from gpuledger.sources.telemetry.kube_state.facts import (
    Facts,
    interval_ms,
    kubernetes_labels,
    object_labels,
    runs_of,
)
from gpuledger.sources.telemetry.series import Series

_ASKED_FOR = (
    "kube_pod_info",
    "kube_pod_created",
    "kube_pod_labels",
    "kube_pod_start_time",
    "kube_pod_status_scheduled_time",
    "kube_pod_status_phase",
    "kube_pod_completion_time",
    "kube_pod_container_resource_requests",
    "kube_pod_init_container_resource_requests",
    "kube_pod_init_container_info",
    "kube_job_owner",
    "kube_node_created",
    "kube_node_labels",
    "kube_node_status_capacity",
    "kube_node_status_allocatable",
    "kube_node_status_condition",
    "kube_node_spec_unschedulable",
)
NAME_PATTERN = "|".join(_ASKED_FOR)  # selects every metric that is needed, as in {__name__=~"..."}
# A GPU's limit equals its request, so an export may hold either.
_READ = {*_ASKED_FOR, *(name.replace("_requests", "_limits") for name in _ASKED_FOR)}

_Cluster = str | None
# The scrapes of each resource's capacity and allocatable units: by metric and resource, then time.
_Offers = dict[tuple[str, str], dict[int, float]]
_OFFERS = ("kube_node_status_capacity", "kube_node_status_allocatable")
_SIGNS_OF_A_SCRAPE = ("kube_pod_created", "kube_node_created")


class KubeStateSeries:
    def __init__(self, where: str) -> None:
        self._where = where
        self._pods: dict[tuple[_Cluster, str, str, str], Facts] = defaultdict(Facts)
        self._nodes: dict[tuple[_Cluster, str], Facts] = defaultdict(Facts)
        self._jobs: dict[tuple[_Cluster, str], dict[str, Facts]] = defaultdict(dict)
        self._outages: list[Row] = []
        self._offers: dict[tuple[_Cluster, str], _Offers] = defaultdict(lambda: defaultdict(dict))
        self._scraped: dict[_Cluster, set[Window]] = defaultdict(set)
        self._with_requests: set[_Cluster] = set()

    def add(self, series: Series) -> bool:
        name = series.name
        if name not in _READ or series.times_ms is None:
            return False
        labels = object_labels(series)
        sampled = np.isfinite(series.values)
        if name.endswith(("_requests", "_limits")):
            self._with_requests.add(labels.get("cluster"))
        resource = flat(labels.get("resource", ""))
        unwanted = name.endswith(("_requests", "_limits", *_OFFERS)) and not concerns_gpus(resource)
        if unwanted or not sampled.any():
            return True
        times_ms, values = series.times_ms[sampled], series.values[sampled]
        cluster, namespace = labels.get("cluster"), labels.get("namespace", "")
        if name in _SIGNS_OF_A_SCRAPE:
            # From the scrape before, so that slices join whatever the jitter.
            step_ms, runs = interval_ms(times_ms), runs_of(times_ms, values > 0)
            self._scraped[cluster].update(Window(start - step_ms, end) for start, end in runs)
        if name == "kube_job_owner":
            facts = self._jobs[cluster, namespace].setdefault(labels.get("job_name", ""), Facts())
        elif name.startswith("kube_pod_"):
            facts = self._pods[cluster, namespace, labels.get("pod", ""), labels.get("uid", "")]
        else:
            facts = self._nodes[cluster, labels.get("node", "")]
            self._add_outages(name, labels, times_ms, values)
            if name in _OFFERS:
                scrapes = zip(times_ms.tolist(), values.tolist(), strict=True)
                self._offers[cluster, labels.get("node", "")][name, resource].update(scrapes)
        facts.add(name, labels, times_ms, values)
        return True

    def ready(self) -> Iterator[Record]:
        yield from ()

    def finish(self) -> Iterator[Record]:
        hardware = {
            key: found
            for key, facts in self._nodes.items()
            if key[1] and (found := _hardware(facts))
        }
        yield from self._attempts(hardware)
        if rows := [self._node_row(key, each) for key, each in hardware.items()]:
            yield Batch.of("nodes", rows)
            yield from unknowns.of_nodes({name: each for (_, name), each in hardware.items()})
        for (cluster, node), each in hardware.items():
            unhealthy = _unhealthy(each, self._offers[cluster, node])
            self._outages += [row | {"cluster": cluster, "node": node} for row in unhealthy]
        if rows := [row for row in self._outages if (row["cluster"], row["node"]) in hardware]:
            yield Batch.of("outages", rows)

    def _add_outages(
        self, name: str, labels: dict[str, str], times_ms: np.ndarray, values: np.ndarray
    ) -> None:
        if name == "kube_node_spec_unschedulable":
            reason, down = "cordoned", values > 0
        elif (labels.get("condition"), labels.get("status")) == ("Ready", "true"):
            reason, down = "not ready", values == 0
        else:
            return
        node = {"cluster": labels.get("cluster"), "node": labels.get("node")}
        self._outages += [
            node | {"kind": "down", "reason": reason, "start_ms": start_ms, "end_ms": end_ms}
            for start_ms, end_ms in runs_of(times_ms, down)
        ]

    def _attempts(self, hardware: dict[tuple[_Cluster, str], Hardware]) -> Iterator[Record]:
        horizon_ms = max((each.last_ms for each in self._pods.values()), default=0)
        rows, read, partial = [], [], set[_Cluster]()
        for (cluster, namespace, name, uid), facts in self._pods.items():
            if namespace in PLACEHOLDER_NAMESPACES or not pods.containers_of(facts):
                continue
            node = pods.node_of(facts)
            if not (uid and pods.is_whole(facts)):
                partial.add(cluster)
                continue
            on = hardware.get((cluster, node or ""))
            if on and on.gpus and on.units == on.gpus and not (on.model or on.memory_mib):
                on = None  # no labels are exported: leave the weighing to the best node record
            jobs = self._jobs[cluster, namespace]
            pod, seen_ms = pods.read_pod(namespace, name, uid, facts, jobs, horizon_ms)
            read.append(pod)
            rows.append(pod.row(pod.own_gpus(on), on, seen_ms) | {"cluster": cluster})
        if rows:
            yield Batch.of("attempts", rows)
            yield from unknowns.of_pods(read)
        if covers := [
            cover(cluster, span, "collected", sorted(n for c, n in hardware if c == cluster)[:1])
            for cluster in self._with_requests - partial
            for span in joined(self._scraped[cluster])
        ]:
            yield Batch.of("covers", covers)
        if partial:
            yield Notice(
                "kube_state_partial",
                f"{self._where}: pods were left out, as they lack a uid label, kube_pod_created, "
                "kube_pod_status_phase or kube_pod_start_time. Keep the kube_pod_* metrics of "
                "kube-state-metrics 2.1 or later, and export them together.",
            )

    def _node_row(self, key: tuple[_Cluster, str], hardware: Hardware) -> Row:
        """Dated from its creation in every slice, so that the API's later rows take over."""
        facts = self._nodes[key]
        created_ms = facts.stamp_ms("kube_node_created")
        rack = rack_of(kubernetes_labels(facts.labels("kube_node_labels")), None)
        row = Node(key[1], created_ms, hardware, rack, gone_ms=facts.until_ms).row() or {}
        return row | {"cluster": key[0], "seen_ms": created_ms or facts.first_ms}


def _hardware(facts: Facts) -> Hardware | None:
    offers = facts.all("kube_node_status_capacity")
    capacity = {flat(each.labels["resource"]): each.value for each in offers}
    return read_hardware(kubernetes_labels(facts.labels("kube_node_labels")), capacity)


def _unhealthy(hardware: Hardware, offers: _Offers) -> Iterator[Row]:
    """The spans in which some of a node's GPUs were not allocatable."""
    if not any(metric == _OFFERS[1] for metric, _ in offers):
        return
    times_ms = sorted(set.intersection(*map(set, offers.values())))
    states = [tuple(scrapes[time_ms] for scrapes in offers.values()) for time_ms in times_ms]
    gpus = {}
    for state in set(states):
        units = dict(zip(offers, state, strict=True))
        both = [{name: n for (of, name), n in units.items() if of == metric} for metric in _OFFERS]
        gpus[state] = hardware.unhealthy_gpus(*both)
    levels = np.array([gpus[state] for state in states])
    for level in set(gpus.values()) - {0}:
        for start_ms, end_ms in runs_of(np.array(times_ms), levels == level):
            yield UNHEALTHY | {"gpus": level, "start_ms": start_ms, "end_ms": end_ms}
