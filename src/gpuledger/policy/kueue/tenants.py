"""What goes with the queues: each tenant's namespace, and the device plugin's settings."""

from collections.abc import Collection, Iterator

import yaml

from gpuledger.policy.kueue.resource_groups import GPU, SHARED_GPU, count
from gpuledger.policy.show.results import Item

OURS = "gpuledger"
PLUGIN_CONFIG = "gpuledger-device-plugin"
REACH_LABEL = "gpuledger/reach-tenants"
REPLICAS = 4

_SLICING = {
    "renameByDefault": True,  # or a share would count as a whole GPU in every quota
    "failRequestsGreaterThanOne": True,
    "resources": [{"name": GPU, "replicas": REPLICAS}],
}
_PLUGIN: dict[str, dict[str, object]] = {
    "exclusive": {"flags": {"migStrategy": "none"}},
    "gpu_slice": {"flags": {"migStrategy": "none"}, "sharing": {"timeSlicing": _SLICING}},
    "mig": {"flags": {"migStrategy": "mixed"}},
}


def tenant(namespace: str, queue: str, most_gpus: int, sliced: bool) -> Iterator[Item]:
    yield Item("Namespace", namespace, {})
    yield Item("LocalQueue", queue, {"spec.clusterQueue": queue}, namespace)
    # This also holds for pods that go around Kueue.
    hard = {f"requests.{GPU}": count(most_gpus)}
    if sliced:
        hard[f"requests.{SHARED_GPU}"] = count(most_gpus * REPLICAS)
    yield Item("ResourceQuota", OURS, {"spec.hard": hard}, namespace)
    peers = [{"podSelector": {}}, {"namespaceSelector": {"matchLabels": {REACH_LABEL: "true"}}}]
    isolation = {
        "spec.podSelector": {},
        "spec.policyTypes": ["Ingress"],
        "spec.ingress": [{"from": peers}],
    }
    yield Item("NetworkPolicy", OURS, isolation, namespace)


def device_plugin(modes: Collection[str], namespace: str) -> Item:
    """One configuration for each mode; a node's label chooses among them."""
    data = {
        f"data.{mode}": yaml.safe_dump({"version": "v1", **settings}, sort_keys=False)
        for mode, settings in _PLUGIN.items()
        if mode in modes or mode == "exclusive"
    }
    return Item("ConfigMap", PLUGIN_CONFIG, data, namespace)
