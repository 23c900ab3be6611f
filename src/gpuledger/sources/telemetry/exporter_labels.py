"""What an exporter's labels say about the GPU, its host and its workload."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from gpuledger.catalog.gpus import MIG_PROFILE
from gpuledger.parsing.files import InputFile
from gpuledger.parsing.hosts import host_of_instance

_NODE_LABELS = ("kubernetes_node", "node", "node_name", "nodename", "k8s_node_name")
_HOST_LABELS = ("exported_hostname", "hostname", "host")
PLACE_LABELS = (*_NODE_LABELS, *_HOST_LABELS, "instance")  # in the order that they are believed
POD_LABELS = ("exported_pod", "pod_name", "pod")
_DRIVER_LABELS = ("dcgm_fi_system_driver_version", "dcgm_fi_driver_version", "driver_version")
_MINOR_LABELS = ("minor_number", "dcgm_fi_dev_gpu_minor_number", "dcgm_fi_dev_minor_number")
_EXPORTER_POD = re.compile(r"dcgm-?exporter|metrics-exporter|nvidia-gpu-exporter")
_UUID = re.compile(r"(?:gpu-)?([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})")
# A board's part number, such as 102-G30211-0C, a device id, or a word for none.
_NO_NAME = re.compile(r"[0-9]{3}-\w+(-\w+)?|0x[0-9a-f]+|n/?a|unknown", re.IGNORECASE)
_AMD_BOARDS = {"102-G30211": "AMD Instinct MI300X"}
_LOOPBACK = re.compile(r"localhost(\..*)?|127\.[0-9.]+|::1|0\.0\.0\.0")


class Host(NamedTuple):
    """A host's name. It is `guessed` where it is only that of a file."""

    name: str
    guessed: bool = False


class Identity(NamedTuple):
    """The columns of `SERIES`, and the workload."""

    cluster: str | None
    host: str
    host_guessed: bool
    gpu: str | None
    uuid: str | None
    gpu_model: str | None
    instance: str | None
    profile: str | None
    driver_version: str | None
    label: str | None
    minor_number: str | None = None


def normalised(labels: Mapping[str, str]) -> dict[str, str]:
    """Keys in lower case, as their spelling varies; an empty label is a missing one."""
    return {key.lower(): value for key, value in labels.items() if value}


def jobstats_labels(labels: Mapping[str, str]) -> dict[str, str]:
    """The labels of Jobstats' exporter, under the names that dcgm-exporter gives them."""
    renamed = {"gpu": "ordinal", "modelname": "name", "hpc_job": "jobid"}
    found = {**labels} | {ours: labels[key] for ours, key in renamed.items() if key in labels}
    if labels.get("uuid", "").upper().startswith("MIG-"):
        # The UUID and the name are the instance's, and only `ordinal` tells its GPU.
        found.setdefault("gpu_i_id", found.pop("uuid"))
        if profile := MIG_PROFILE.search(labels.get("name", "")):
            found["gpu_i_profile"] = profile[0]
    return found


def identify(labels: Mapping[str, str], default_host: Host) -> Identity:
    """Which GPU and workload the `normalised` labels name."""
    host = _host(labels, default_host)
    return Identity(
        cluster=labels.get("cluster"),
        host=host.name,
        host_guessed=host.guessed,
        gpu=first_label(labels, "gpu", "gpu_id"),
        uuid=_driver_uuid(labels["uuid"]) if "uuid" in labels else labels.get("gpu_uuid"),
        gpu_model=labels.get("modelname") or _amd_model(labels),
        instance=labels.get("gpu_i_id"),
        profile=labels.get("gpu_i_profile"),
        driver_version=first_label(labels, *_DRIVER_LABELS),
        label=_workload(labels),
        # Not `device`, which dcgm-exporter makes from the index.
        minor_number=first_label(labels, *_MINOR_LABELS),
    )


def is_later_partition(labels: Mapping[str, str]) -> bool:
    """AMD reports a partitioned GPU's readings on partition 0, and zeros on the others."""
    partition = labels.get("gpu_partition_id", "")
    return partition.isdigit() and partition != "0"


def is_partitioned(labels: Mapping[str, str]) -> bool:
    """Whether this is an AMD GPU that is split into partitions."""
    return labels.get("gpu_compute_partition_type", "").lower() in ("dpx", "tpx", "qpx", "cpx")


def first_label(labels: Mapping[str, str], *keys: str) -> str | None:
    """The value of the first of these keys that is present, or None."""
    return next((labels[key] for key in keys if key in labels), None)


def _driver_uuid(uuid: str) -> str:
    """Some exporters drop or lower the prefix, which would make one GPU two."""
    found = _UUID.fullmatch(uuid.lower())
    return f"GPU-{found[1]}" if found else uuid


def _amd_model(labels: Mapping[str, str]) -> str | None:
    names = [labels[key] for key in ("card_series", "card_model") if key in labels]
    board = _AMD_BOARDS.get(labels.get("card_model", "")[:10].upper())
    return next((name for name in names if not _NO_NAME.fullmatch(name)), board)


def _host(labels: Mapping[str, str], default: Host) -> Host:
    names = [labels[key] for key in _NODE_LABELS + _HOST_LABELS if key in labels]
    if address := labels.get("instance"):
        names.append(host_of_instance(address))
    names = [name for name in names if name and not _LOOPBACK.fullmatch(name.lower())]
    for name in names:
        if not _EXPORTER_POD.search(name) and name != labels.get("pod"):
            return Host(name)
    # An exporter's pod name matches no node, but it still tells hosts apart.
    return Host(names[0]) if names and default.guessed else default


def _workload(labels: Mapping[str, str]) -> str | None:
    for key in ("hpc_job", "job_id"):
        if (job := labels.get(key, "").strip()) not in ("", "0"):
            return job
    if pod := labels.get("exported_pod"):
        return _qualified(first_label(labels, "exported_namespace", "namespace"), pod)
    if (pod := labels.get("pod_name")) and not _is_exporter(pod, labels):
        return _qualified(first_label(labels, "pod_namespace", "namespace"), pod)
    if (pod := labels.get("pod")) and not _is_exporter(pod, labels):
        return _qualified(first_label(labels, "exported_namespace", "namespace"), pod)
    return None


def _is_exporter(pod: str, labels: Mapping[str, str]) -> bool:
    return bool(
        _EXPORTER_POD.search(pod)
        or pod == labels.get("hostname")
        or ("service" in labels and pod.startswith(f"{labels['service']}-"))
    )


def _qualified(namespace: str | None, pod: str) -> str:
    return f"{namespace}/{pod}" if namespace else pod


def default_host(file: InputFile) -> Host:
    """The host of samples that name none: --node, or else the file's name."""
    if file.options.node:
        return Host(file.options.node)
    # Numbers after a dot stay, so that 10.0.0.7.csv and 10.0.0.8.csv are two hosts.
    return Host(re.sub(r"(?<=.)(\.[A-Za-z][A-Za-z0-9]*)+$", "", file.path.name), guessed=True)
