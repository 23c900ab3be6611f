"""Dynamic resource allocation: the devices that nodes publish, and the claims on them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from gpuledger.catalog import mig_share
from gpuledger.parsing.kubernetes import Hardware
from gpuledger.sources.kubernetes.objects import Object, Row, part
from gpuledger.sources.kubernetes.pods import Pod

_DRIVERS = ("gpu.nvidia.com", "gpu.amd.com")


def read_slice(item: Object) -> Row | None:
    """A slice lists a GPU and its possible MIG parts together, so cards are told by UUID."""
    spec = part(item, "spec")
    if spec.get("driver") not in _DRIVERS or not spec.get("nodeName"):
        return None
    cards, worth, model = set(), {}, None
    for device in spec.get("devices") or []:
        attributes = part(device.get("basic") or device, "attributes")
        facts = {key.rpartition("/")[2]: each.get("string") for key, each in attributes.items()}
        model = facts.get("productName") or model
        whole = facts.get("type") in (None, "gpu", "amdgpu")
        share = 1 if whole else mig_share(facts.get("profile") or "", model)
        worth[f"{part(spec, 'pool').get('name')}/{device['name']}"] = share
        cards.add((facts.get("uuid") or device["name"]) if whole else facts.get("parentUUID"))
    return {
        "node": spec["nodeName"],
        "cards": sorted(cards - {None}),
        "model": model,
        "worth": worth,
    }


def published_hardware(slices: Iterable[Row]) -> dict[str, Hardware]:
    """Each node's GPUs, as its ResourceSlices list them."""
    cards: dict[str, set[str]] = {}
    models = {}
    for each in slices:
        cards.setdefault(each["node"], set()).update(each["cards"])
        models[each["node"]] = each["model"]
    return {node: Hardware(len(ids), models[node]) for node, ids in cards.items() if ids}


def read_claim(item: Object) -> list[str | None] | None:
    """Its GPU devices, as pool/name, or None for a share of unknown size. None: not allocated."""
    if not (allocation := part(part(item, "status"), "allocation")):
        return None
    return [
        None if result.get("shareID") else f"{result['pool']}/{result['device']}"
        for result in part(allocation, "devices").get("results") or []
        if result["driver"] in _DRIVERS and not result.get("adminAccess")
    ]


def claim_gpus(devices: Sequence[str | None], worth: dict[str, float | None]) -> float | None:
    """The physical GPUs that these devices come to; None if one is of unknown size."""
    total = 0.0
    for device in devices:
        if device is None:
            return None
        name = device.rpartition("/")[2]
        share = worth.get(device) or (mig_share(name) if "mig" in name else worth.get(device, 1))
        if share is None:
            return None
        total += share
    return total


def claim_shares(pod: Pod, users: dict[str, list[Pod]]) -> Iterator[tuple[Pod, float]]:
    """The pod's time, cut where the users of its claims change, with its equal share of them."""
    start_ms = pod.since_ms or pod.start_ms or 0
    held = {name: gpus for name, gpus in pod.claims.items() if gpus}
    edges = {ms for name in held for user in users[name] for ms in (user.start_ms, user.end_ms)}
    cuts = sorted(ms for ms in edges if ms and start_ms < ms < (pod.end_ms or ms + 1))
    for since_ms, until_ms in zip([start_ms, *cuts], [*cuts, None], strict=True):
        gpus = sum(
            whole / (1 + sum(_holds(user, since_ms) for user in users[name] if user is not pod))
            for name, whole in held.items()
        )
        piece = replace(pod, since_ms=since_ms)
        yield replace(piece, end_ms=until_ms, state="RESIZED") if until_ms else piece, gpus


def _holds(pod: Pod, moment_ms: int) -> bool:
    return (pod.start_ms or 0) <= moment_ms < (pod.end_ms or moment_ms + 1)
