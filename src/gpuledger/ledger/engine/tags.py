"""What a device's samples say about who held it."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpuledger.ledger.engine.timeline import Timeline
from gpuledger.records.times import DAY_MS, DUSK_MS
from gpuledger.store.readings import Array

# Memory is free for some seconds as a program starts or hands over; that is no release.
SHORTEST_RELEASE_MS = 60_000
# Where only samples show holders, one seen on both sides of a gap this long holds through it.
LONGEST_BRIDGE_MS = 7 * DAY_MS


class Tag(NamedTuple):
    start_ms: int
    end_ms: int
    label: str  # '' for a holder that has no name


def tag_device(timeline: Timeline) -> Iterator[Tag]:
    readings = timeline.aligned.readings
    start_ms, end_ms, device = timeline.start_ms, timeline.end_ms, timeline.device
    gap_ms = np.append(DUSK_MS, start_ms[1:] - end_ms[:-1])
    follows = gap_ms <= (LONGEST_BRIDGE_MS if device.infers else 0)
    named = np.zeros(len(end_ms), bool)
    if (labelled := readings.label > 0).any():
        time_ms = readings.time_ms[labelled]
        sample, inside = timeline.at(time_ms - 1)
        named[sample[inside]] = True
        pairs = np.unique(readings.label[labelled][inside].astype(np.int64) << 32 | sample[inside])
        label, sample = pairs >> 32, pairs & 0xFFFFFFFF
        for first, last in _runs((np.diff(pairs) == 1) & follows[sample[1:]], len(pairs)):
            yield Tag(start_ms[sample[first]], end_ms[sample[last]], readings.labels[label[first]])
    if device.infers:
        sample = np.flatnonzero(_seems_held(timeline) & ~named)
        for first, last in _runs((np.diff(sample) == 1) & follows[sample[1:]], len(sample)):
            yield Tag(start_ms[sample[first]], end_ms[sample[last]], "")


def _seems_held(timeline: Timeline) -> Array:
    if timeline.device.labelled:
        return timeline.in_use
    # With neither labels nor memory to go by, or no live reading, nothing shows a GPU to be free.
    held = timeline.in_use | np.isnan(timeline.value("memory_used_mib"))
    held |= timeline.rates.get("frozen_s", False) | timeline.rates.get("disputed_s", False)
    if held.any():
        free = np.flatnonzero(~held)
        for first, last in _runs(np.diff(free) == 1, len(free)):
            if timeline.end_ms[free[last]] - timeline.start_ms[free[first]] < SHORTEST_RELEASE_MS:
                held[free[first] : free[last] + 1] = True
    return np.asarray(held)


def _runs(continues: Array, count: int) -> Iterator[tuple[int, int]]:
    """First and last position of each run; `continues[i]` says that item i + 1 follows item i."""
    breaks = np.flatnonzero(~continues).tolist()
    if count:
        yield from zip(
            [0, *(position + 1 for position in breaks)], [*breaks, count - 1], strict=True
        )
