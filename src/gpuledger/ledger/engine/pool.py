"""A node's pooled activity, for jobs whose own GPUs cannot be told from the rest."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from gpuledger.ledger.engine.measures import MEASURES, ROW
from gpuledger.ledger.engine.timeline import Timeline
from gpuledger.store.readings import Array

_WITH_ACTIVITY = [ROW[name] for name in ("active_s", "rated_active_s", "effective_s", "stalled_s")]
_WITH_TIME = [ROW[name] for name in ("rated_s", "unclocked_s", "idle_at_power_s")]
_WITH_POWER = [ROW[name] for name in ("metered_s", "energy_j", "idle_energy_j")]


def integrate_pool(
    timelines: Sequence[Timeline],
    slots: Mapping[int, str],
    start_ms: Array,
    end_ms: Array,
    held_gpus: Array,
    unclaimed: Mapping[int, Array],
    unseen_gpus: Array,
) -> Array:
    """Each measure's sum over each span, capped at every instant at the GPUs held.

    `slots` has every device of the node, with samples or not, and `unclaimed` the share of each that
    no job claims directly in each span. `unseen_gpus` have no device, and may be the pool's too.
    """
    edges = [start_ms, end_ms]
    for timeline in timelines:
        # The GPUs of a node are mostly read together.
        if len(edges) == 2 or not np.array_equal(timeline.end_ms, edges[-1]):
            edges += [timeline.start_ms, timeline.end_ms]
        elif not np.array_equal(timeline.start_ms, edges[-2]):
            edges.insert(2, timeline.start_ms)
    grid_ms = np.unique(np.concatenate(edges))
    span = np.searchsorted(start_ms, grid_ms[:-1], "right") - 1
    inside = (span >= 0) & (grid_ms[:-1] < end_ms[span])
    time_ms, length_s, span = grid_ms[:-1][inside], np.diff(grid_ms)[inside] / 1000, span[inside]

    pool = np.zeros((len(MEASURES), len(time_ms)))
    of_used = np.zeros((len(_WITH_POWER), len(time_ms)))
    used_gpus = np.zeros(len(time_ms))
    lit: dict[str, Array] = defaultdict(lambda: np.zeros(len(time_ms), bool))
    for timeline in timelines:
        index, covered = timeline.at(time_ms)
        rates = np.zeros_like(pool)
        for name, rate in timeline.rates.items():
            rates[ROW[name]] = rate[index] * covered
        lit[timeline.device.slot] |= rates[ROW["measured_s"]] > 0
        rates *= timeline.device.weight * unclaimed[timeline.device.id][span]
        used = timeline.in_use[index]
        pool += rates
        of_used += rates[_WITH_POWER] * used
        used_gpus += rates[ROW["measured_s"]] * used
    free_of_slot: dict[str, Array] = {}
    for device, slot in slots.items():
        free_of_slot[slot] = np.minimum(free_of_slot.get(slot, 1.0), unclaimed[device][span])
    dark_gpus = unseen_gpus[span] + sum(free * ~lit[slot] for slot, free in free_of_slot.items())

    # A GPU in use must be held. An idle one is known to be only if the dark ones are too few.
    held, seen = held_gpus[span], pool[ROW["measured_s"]]
    measured = np.minimum(np.minimum(held, seen), np.maximum(used_gpus, held - dark_gpus))
    capped = np.zeros_like(pool)
    capped[ROW["measured_s"]] = measured
    capped[ROW["frozen_s"]] = np.minimum(pool[ROW["frozen_s"]], held - measured)
    capped[ROW["disputed_s"]] = np.minimum(pool[ROW["disputed_s"]], held)
    capped[_WITH_ACTIVITY] = pool[_WITH_ACTIVITY] * _part(measured, pool[ROW["active_s"]])
    capped[_WITH_TIME] = pool[_WITH_TIME] * _part(measured, seen)
    capped[ROW["rated_s"]] = np.clip(
        capped[ROW["rated_s"]],
        capped[ROW["rated_active_s"]],
        measured - capped[ROW["active_s"]] + capped[ROW["rated_active_s"]],
    )
    # The job draws the power of the GPUs in use first, and of idle ones for the rest.
    taken = of_used * _part(held, of_used[0])
    of_idle = pool[_WITH_POWER] - of_used
    capped[_WITH_POWER] = taken + of_idle * _part(held - taken[0], of_idle[0])
    return np.array([np.bincount(span, row * length_s, len(start_ms)) for row in capped])


def _part(limit: Array, amount: Array) -> Array:
    """The share of `amount` that fits within `limit`."""
    return np.clip(limit / np.maximum(amount, 1e-12), 0, 1)
