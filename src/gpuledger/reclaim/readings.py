"""What each sample says of its GPU, told from that sample and earlier ones alone.

In the ledger a sample stands for the time before it, and a freeze is dated from its beginning. Both
need later data, so here a sample holds until the next one.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from gpuledger.config import Config
from gpuledger.ledger.engine import states as signs
from gpuledger.ledger.engine.timeline import (
    FROZEN_AFTER_MS,
    FROZEN_POWER_SAMPLES,
    Timeline,
    counted_above,
    is_unrounded,
    working_above_w,
)
from gpuledger.store.intervals import MAX_INTERVALS, are_outages
from gpuledger.store.readings import Array, run_starts

# DOUBT is not proof of work, but rules out idleness as work does.
DARK, IDLE, HUNG, DOUBT, WORK = range(5)
# Ways to be dark that an operator can mend.
FROZEN, NO_POWER, WARM = -1, -2, -3
# Why a state gives no verdict.
CAUSES = {FROZEN: "frozen", DOUBT: "contradictory", WARM: "contradictory", NO_POWER: "no_power"}

LONGEST_HOLD_MS = 900_000
# Four times dcgm-exporter's default period, within which it repeats itself.
_COUNTER_STILL_MS = 120_000
_RECENT_GAPS = 12
_WARMEST_OVER_RESTING = 1.3  # cards differ, and a hot one leaks more
_SOME_ACTIVITY = 0.05
_ACTIVITIES = ("engine_active", "sm_active", "dram_active")


def states(timeline: Timeline, config: Config, learnt_resting_w: Mapping[str, float]) -> Array:
    rules, lane, value = config.reclaim, timeline.device, timeline.value
    busy = value("utilization") / 100
    busy = np.where(np.isnan(busy), value("engine_active"), busy)
    low, power_w = busy < rules.utilization, value("power_w")
    idle_below_w, working_w = _power_limits_w(timeline, config, learnt_resting_w)
    cold, hot = power_w < idle_below_w, power_w > working_w
    spent = counted_above(idle_below_w, low, value("energy_j"), timeline.start_ms, timeline.end_ms)
    cold, hot = cold & ~spent, hot | spent
    if lane.instance:  # the board's power can clear a MIG instance, but not accuse it
        hot = np.zeros_like(hot)
    # No GPU runs on nothing: an exporter that has lost its GPU may report zeros throughout.
    unpowered = power_w == 0
    agrees = cold if rules.require_power else cold | np.isnan(power_w) | bool(lane.instance)
    computing = value("tensor_active") >= config.findings.samples.math
    for name in _ACTIVITIES:
        computing |= value(name) >= max(_SOME_ACTIVITY, rules.utilization)
    computing |= signs.is_restless(timeline, low, config)
    # Of two readings too far apart for either to count, one shows work.
    computing |= np.isnan(busy) & timeline.rates.get("disputed_s", False)
    working = busy >= rules.utilization
    frozen = _stands_still(value("energy_j"), timeline.end_ms, _COUNTER_STILL_MS)
    frozen |= is_flat(timeline, FROZEN_POWER_SAMPLES) & is_unrounded(power_w)
    return np.select(
        [
            working & frozen,
            working & ~unpowered & _spinning(timeline, busy, config),
            working,
            hot | computing,
            frozen,
            low & agrees & ~unpowered,
            low & (np.isnan(power_w) | unpowered),
            low,
        ],
        [DOUBT, HUNG, WORK, DOUBT, FROZEN, IDLE, NO_POWER, WARM],
        DARK,
    )


def _power_limits_w(
    timeline: Timeline, config: Config, learnt_resting_w: Mapping[str, float]
) -> tuple[Array, Array]:
    """Below the first the GPU may be idle, and above the second it cannot be."""
    lane, unrated_w = timeline.device, config.reclaim.unrated_idle_w
    eras = [
        era | {"resting_w": era["resting_w"] or learnt_resting_w.get(era["gpu_model"])}
        for era in lane.eras
    ]
    resting_w = replace(lane, eras=eras).rated("resting_w", timeline.end_ms)
    by_rating_w = config.power.near_idle * timeline.rated("rated_power_w")
    working_w = working_above_w(lane, timeline.end_ms, config)
    idle_w = np.minimum(np.fmax(by_rating_w, _WARMEST_OVER_RESTING * resting_w), working_w)
    return np.nan_to_num(idle_w, nan=unrated_w), np.nan_to_num(working_w, nan=2 * unrated_w)


def is_flat(timeline: Timeline, samples: int = 2) -> Array:
    """With no energy counter, the only sign of a freeze: a real GPU's power wavers even at rest."""
    flat = _stands_still(timeline.value("power_w"), timeline.end_ms, FROZEN_AFTER_MS, samples)
    return np.asarray(flat & ~(timeline.value("energy_j") > 0))


def holds_until_ms(time_ms: Array, stale_s: float) -> Array:
    """Until the next sample, but for no more than a few of the intervals seen just before."""
    gaps_ms = np.concatenate([np.full(3, np.inf), np.diff(time_ms)])
    usual_ms = np.minimum(np.minimum(gaps_ms[2:], gaps_ms[1:-1]), gaps_ms[:-2])
    usual_ms[0] = 0
    hold_ms = np.minimum(MAX_INTERVALS * usual_ms, np.maximum(stale_s * 1000, 1.5 * usual_ms))
    # Several scrapers of one GPU leave a few short gaps and then a long one, over and over.
    short = np.flatnonzero(np.append(gaps_ms[3:], np.inf) > hold_ms)
    recent_ms = sliding_window_view(np.append(np.zeros(_RECENT_GAPS), gaps_ms[3:]), _RECENT_GAPS)
    typical_ms, recurring_ms = np.sort(recent_ms[short])[:, [-_RECENT_GAPS // 2, -3]].T
    recurring_ms = np.where(are_outages(recurring_ms, typical_ms), typical_ms, recurring_ms)
    recurring_ms = np.minimum(MAX_INTERVALS * recurring_ms, stale_s * 1000)
    hold_ms[short] = np.maximum(hold_ms[short], recurring_ms)
    until_ms = time_ms + np.minimum(hold_ms, LONGEST_HOLD_MS).astype(np.int64)
    until_ms[:-1] = np.minimum(until_ms[:-1], time_ms[1:])
    return np.asarray(until_ms)


def _stands_still(values: Array, time_ms: Array, longest_ms: int, samples: int = 2) -> Array:
    starts = run_starts(np.nan_to_num(values))
    moved = np.repeat(starts, np.diff(starts, append=len(time_ms)))
    enough = np.arange(len(time_ms)) - moved + 1 >= samples
    return np.asarray((values > 0) & enough & (time_ms - time_ms[moved] > longest_ms))


def _spinning(timeline: Timeline, busy: Array, config: Config) -> Array:
    rates = {"measured_s": ~np.isnan(busy), "active_s": np.nan_to_num(busy)}
    return np.asarray(signs.classify(replace(timeline, rates=rates), config).state == signs.HUNG)
