"""What the translations for Slurm and Kueue share: whole quotas, and the keys left out."""

import math
from collections.abc import Collection, Iterator, Mapping
from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

from pydantic import BaseModel

from gpuledger.policy.changes import Omission
from gpuledger.replay.policy import Policy, Queue
from gpuledger.replay.trial import quota_changes

_QUOTA_KEYS = ("start", "end", "days", "max")
_EVERYWHERE = {"name", "queues.name", "queues.teams", "queues.max", "queues.priority"} | {
    "queues.allow_preempt",
    "queues.preemptible",
    *(f"queues.timetable.{key}" for key in _QUOTA_KEYS),
}
_ASSUMPTION = "It is an assumption of the replay, not a setting of a scheduler."
_REASONS = {  # by key, or by its section
    **dict.fromkeys(("checkpoint_interval_s", "restart_s", "seed", "outages"), _ASSUMPTION),
    **dict.fromkeys(("extra_nodes", "placement_policy.cross_rack_slowdown"), _ASSUMPTION),
    "reclaim_idle": "No scheduler sees a job's activity. Run `gpuledger reclaim`.",
    "tidal": "Only a replay derives a timetable. `gpuledger replay --policy-out` writes it out.",
}
# Values that ask for nothing.
_NEUTRAL = {
    "pooling": True,
    "share_mode": "exclusive",
    "queues.share_mode": "exclusive",
    "queues.guaranteed": 0,
    "placement_policy.random": False,
    "placement_policy.whole_node": False,
    "placement_policy.topology_aware": False,
}


def untranslated(
    policy: Policy, scheduler: str, translated: Collection[str], reasons: Mapping[str, str]
) -> Iterator[Omission]:
    """Each key that is set and not among `translated`, whose keys have no queue names in them.

    So a new key counts as left out until a scheduler's translation claims it.
    """
    for key, place, value in _set_keys(policy, "", ""):
        if key in translated or key in _EVERYWHERE or _NEUTRAL.get(key) == value:
            continue
        reason = reasons.get(key) or _REASONS.get(key) or _REASONS.get(key.partition(".")[0])
        yield Omission(place, reason or f"gpuledger writes no {scheduler} setting for it.")


def _set_keys(section: BaseModel, key: str, place: str) -> Iterator[tuple[str, str, Any]]:
    for name, value in section:
        if name not in section.model_fields_set or value is None or value == []:
            continue
        if isinstance(value, BaseModel) and value.model_fields_set:
            yield from _set_keys(value, f"{key}{name}.", f"{place}{name}.")
        elif isinstance(value, list) and all(isinstance(part, BaseModel) for part in value):
            for index, part in enumerate(value):
                label = getattr(part, "name", None) or index
                yield from _set_keys(part, f"{key}{name}.", f"{place}{name}[{label}].")
        else:
            yield key + name, place + name, value


def quota_at(queue: Queue, now: datetime | None) -> tuple[int, int | None]:
    """The guarantee and maximum in whole GPUs at `now`; given None, outside the timetable."""
    guaranteed, most = queue.quota(None)
    if now and isinstance(now.tzinfo, ZoneInfo):
        for change in quota_changes(queue, now.timestamp(), now.tzinfo):
            if change.time_s > now.timestamp():
                break
            guaranteed, most = change.guaranteed, change.max
    return math.floor(guaranteed), whole(most)


def whole(gpus: float | None) -> int | None:
    return None if gpus is None else math.floor(gpus)


def quota_omissions(policy: Policy, now: datetime | None) -> Iterator[Omission]:
    """Where rounding or a timetable keeps a quota from carrying over exactly."""
    for queue in policy.queues:
        place = f"queues[{queue.name}]"
        quotas = [gpus for period in [None, *queue.timetable] for gpus in queue.quota(period)]
        if any(gpus and gpus % 1 for gpus in [*quotas, queue.max_per_user]):
            yield Omission(place, "Quotas are rounded down to whole GPUs.")
        if queue.timetable and now is None:
            reason = "This file has the quota outside the tides. `policy apply` in cron moves it."
            yield Omission(f"{place}.timetable", reason)
        elif queue.timetable:
            reason = "A lowered maximum holds new jobs back, and stops none that runs."
            yield Omission(f"{place}.timetable", reason)
