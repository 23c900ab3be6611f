"""Values as the Kubernetes API writes them."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any

from gpuledger.records.times import to_ms

Object = Mapping[str, Any]
Row = dict[str, Any]

# What reading an object of the wrong shape raises.
MALFORMED = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError)


def time_ms(stamp: object) -> int | None:
    """Milliseconds since 1970; None for a time that was never set."""
    if not stamp:
        return None
    moment = datetime.fromisoformat(str(stamp))
    if moment.tzinfo is None:
        raise ValueError(f"the time {stamp} has no zone")
    # Go writes a time that was never set as the year 1, and the kubelet as 1970.
    return max(to_ms(moment), 0) or None


def latest(times_ms: Iterable[int | None]) -> int | None:
    """The greatest of those that are known; None if none is."""
    return max((moment for moment in times_ms if moment is not None), default=None)


def part(parent: Object, key: str) -> Object:
    """The mapping under a key; empty if it is missing or null."""
    return parent.get(key) or {}


def texts(parent: Object, key: str) -> dict[str, str]:
    """As `part`, with keys and values as text."""
    return {str(name): str(value) for name, value in part(parent, key).items()}


def condition(item: Object, kind: str) -> Object:
    """Its status condition of that type; empty if it has none."""
    conditions = part(item, "status").get("conditions") or []
    return next((each for each in conditions if each.get("type") == kind), {})


def last_stamp_ms(item: Object) -> int | None:
    """The last moment at which the object is known to have existed."""
    metadata, status = item["metadata"], part(item, "status")
    stamps = [metadata.get("creationTimestamp"), status.get("startTime")]
    stamps += [entry.get("time") for entry in metadata.get("managedFields") or []]
    for each in status.get("conditions") or []:
        stamps += [each.get("lastTransitionTime"), each.get("lastHeartbeatTime")]
    for container in status.get("containerStatuses") or []:
        for state in part(container, "state").values():
            stamps += [state.get("startedAt"), state.get("finishedAt")]
    # The stamp is when deletion is due; it was asked for a grace period earlier.
    due_ms = time_ms(metadata.get("deletionTimestamp"))
    asked_ms = due_ms and due_ms - 1000 * int(metadata.get("deletionGracePeriodSeconds") or 0)
    return latest([asked_ms, *map(time_ms, stamps)])


def selects(selector: Object, labels: Object) -> bool:
    """Whether a label selector takes an object with these labels. An empty one takes all."""

    def holds(term: Object) -> bool:
        present = term["key"] in labels
        listed = present and labels[term["key"]] in (term.get("values") or [])
        outcomes = {"In": listed, "NotIn": not listed, "Exists": present}
        return outcomes.get(term["operator"], not present)

    equal = (selector.get("matchLabels") or {}).items() <= labels.items()
    return equal and all(map(holds, selector.get("matchExpressions") or []))
