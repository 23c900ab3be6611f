"""A queue's quota at one moment, in the whole GPUs that schedulers count."""

import math
from collections.abc import Iterator
from datetime import datetime
from zoneinfo import ZoneInfo

from gpuledger.policy.show.results import Omission
from gpuledger.replay.policy import Policy, Queue
from gpuledger.replay.tides import quota_changes


def quota_at(queue: Queue, now: datetime | None) -> tuple[int, int | None]:
    """The guarantee and maximum at `now`, in its named zone; given None, outside all tides."""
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
    for queue in policy.queues:
        place = f"queues[{queue.name}]"
        quotas = [gpus for tide in [None, *queue.timetable] for gpus in queue.quota(tide)]
        if any(gpus and gpus % 1 for gpus in [*quotas, queue.max_per_user]):
            yield Omission(place, "Quotas are rounded down to whole GPUs.")
        if queue.timetable and now is None:
            reason = "This file has the quota outside the tides. `policy apply` in cron moves it."
            yield Omission(f"{place}.timetable", reason)
        elif queue.timetable:
            reason = "A lowered maximum holds new jobs back, and stops none that runs."
            yield Omission(f"{place}.timetable", reason)
