"""The two definitions of an idle or hung GPU, sample by sample.

`classify` serves findings and alerts, and `classify_live` serves `reclaim`. They differ because
their mistakes do: a wrong finding misplaces some hours, but a wrong reclaim destroys a job.

                     classify                        classify_live
    sees             later samples too               this sample and earlier ones
    idle below       findings.samples.idle           reclaim.utilization, with the same default
    idle needs       no sign of work                 that, and power that is known to be near idle
    signs of work    tensor math, working power,     those, any activity counter, and two readings
                     energy or swinging memory       that disagree
    a false zero is  left unjudged                   a sign of life, which clears a warning
    hung is          full utilization at near-idle power, with no math and no throttling, in both

Both take their limits of power from `power`, and the rest from `findings.samples`. A job is idle
when all its GPUs are, and hung when half its GPU time is and the rest is idle: see activity.py for
findings and alerts, and reclaim/rules.py.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import IntEnum

import numpy as np

from gpuledger.config import Config
from gpuledger.ledger.engine.timeline import (
    FROZEN_AFTER_MS,
    FROZEN_POWER_SAMPLES,
    RECENT_MS,
    WORKING_OVER_RESTING,
    Timeline,
    counted_above,
    is_unrounded,
    near_idle,
    only,
    or_zero,
    working_above_w,
)
from gpuledger.store.readings import Array, run_starts

STATE_METRICS = (
    "sm_active",
    "dram_active",
    "temperature_c",
    "throttle_reasons",
    "xid",
    "ecc_errors",
    "nvlink_errors",
    "pcie_replays",
)

# Sums, in GPU-seconds.
STATE_SUMS = (
    "judged_s",  # measured, and not contradicted by power, memory or the counters
    "active_s",
    "busy_s",
    "idle_s",
    "hung_s",
    "heavy_s",
    "dip_s",  # the first sample after a busy one that is not
    "no_math_s",  # active time of busy samples with idle tensor cores, hangs left out
    "throttled_s",
    "throttle_loss_s",  # of it, what a full clock would have saved
    "thermal_s",  # of it, for heat or by the hardware's own brake
    "clocked_s",  # with a clock or throttle reasons to judge by
    "throttled_mhz_s",
    "throttled_clocked_s",
    "powered_s",  # with a power reading and a rating to set it against
    "hung_load_s",  # power as a share of the rating, while hung
    "tensor_known_s",
    "tensor_s",
    "sm_known_s",
    "sm_s",
    "dram_known_s",
    "dram_s",
)
# In this order, each sample is in exactly one state.
DARK, WORKING, HUNG, IDLE, COLD = range(5)

# NVML's clock event reasons.
_POWER_CAP, _SLOWDOWNS = 0x4, 0x8 | 0x20 | 0x40 | 0x80
# A collective that spins takes a few SMs, and moves no memory.
_SPINNING_SM, _SPINNING_DRAM = 0.3, 0.05
_NEARLY_FULL_CLOCK = 0.9
_FEWEST_GAPS, _MOST_GAPS = 4, 20
_SWINGS = 2  # each way: one job ending and the next one loading is a single swing
_MEMORY_STEP_MIB, _POWER_STEP = 256, 0.1
# Four times dcgm-exporter's default period, within which it repeats itself.
_COUNTER_STILL_MS = 120_000
_WARMEST_OVER_RESTING = 1.3  # cards differ, and a hot one leaks more
_SOME_ACTIVITY = 0.05
_ACTIVITIES = ("engine_active", "sm_active", "dram_active")


class Live(IntEnum):
    """The states of `classify_live`, in rising order of activity."""

    # Ways to be unknown that an operator can mend.
    WARM = -3  # too much power for rest, and too little for work
    NO_POWER = -2
    FROZEN = -1
    DARK = 0  # no reading
    IDLE = 1
    HUNG = 2
    DOUBT = 3  # no proof of work, but it rules out idleness as work does
    WORK = 4


@dataclass(frozen=True)
class Classified:
    """Each sample's state, from DARK to COLD, and how fast it makes each sum grow."""

    rates: dict[str, Array]  # of STATE_SUMS; one that is left out is zero
    state: Array


def is_restless(timeline: Timeline, low: Array, config: Config) -> Array:
    """Where memory or power keeps swinging among the `low` samples."""
    share = np.nan if timeline.device.instance else config.power.near_idle
    near_idle_w, value = share * timeline.rated("rated_power_w"), timeline.value
    return _swings(low, value("memory_used_mib"), value("power_w"), near_idle_w, timeline.end_ms)


def _belied(timeline: Timeline, zeros: Array, config: Config) -> Array:
    """The samples of 0% at which power, energy or memory shows work."""
    found = is_restless(timeline, zeros, config)
    if timeline.device.instance:
        return found
    power_w, time_ms = timeline.value("power_w"), timeline.end_ms
    working_w = working_above_w(timeline.device, time_ms, config)
    near_idle_w = config.power.near_idle * timeline.rated("rated_power_w")
    # A known resting draw gives a closer limit. Power lags, so that is not for a run's first zero.
    warm_w = np.maximum(near_idle_w, WORKING_OVER_RESTING * timeline.rated("resting_w"))
    warm_w = np.fmin(warm_w, working_w)
    found |= power_w > working_w
    found[..., 1:] |= zeros[..., :-1] & (power_w > warm_w)[..., 1:]
    if timeline.aligned.has("energy_j"):
        energy_j = timeline.value("energy_j")
        found |= counted_above(warm_w, zeros, energy_j, timeline.start_ms, time_ms)
    return found


def classify(timeline: Timeline, config: Config) -> Classified:
    """Class each sample in hindsight, for the rollups that findings and alerts read."""
    limits, device, value = config.findings.samples, timeline.device, timeline.value
    tensor, sm, dram = value("tensor_active"), value("sm_active"), value("dram_active")
    # A MIG instance reports its board's power, which says nothing of the instance.
    load = value("power_w") / (np.nan if device.instance else timeline.rated("rated_power_w"))
    active = timeline.rates["active_s"]
    math, low = tensor >= limits.math, active < limits.idle
    judged = timeline.rates["measured_s"]
    if (zeros := judged & low).any():
        judged = judged & ~(zeros & (math | _belied(timeline, zeros, config)))
    active = only(judged, active)
    busy, idle, full = active > limits.busy, judged & low, active >= limits.full

    clock_mhz, reasons = value("sm_clock_mhz"), value("throttle_reasons")
    speed = clock_mhz / timeline.rated("tensor_clock_mhz")
    speed[clock_mhz == 0] = np.nan
    unexplained = np.isnan(reasons)
    capped, thermal = unexplained & full, np.zeros(busy.shape, bool)
    if not unexplained.all():
        bits = or_zero(reasons).astype(np.int32)
        thermal = busy & (bits & _SLOWDOWNS > 0) & ~(speed >= _NEARLY_FULL_CLOCK)
        capped |= bits & _POWER_CAP > 0
    # A healthy GPU under load sits at its power cap, a little below its full clock.
    throttled = thermal | (busy & capped & (speed < limits.slow_clock))

    cold = near_idle(load, config)
    if (hung := judged & full & cold & ~throttled).any():
        hung &= ~(math | (sm >= _SPINNING_SM) | (dram >= _SPINNING_DRAM))
    dip = judged & ~busy
    dip[..., 1:] &= busy[..., :-1]
    dip[..., :1] = False
    marks = {
        "judged_s": judged,
        "busy_s": busy,
        "idle_s": idle,
        "hung_s": hung,
        "heavy_s": judged & ((sm > limits.heavy) | (np.isnan(sm) & (active > limits.heavy))),
        "dip_s": dip,
        "clocked_s": judged & ~(np.isnan(speed) & unexplained),
        "powered_s": judged & (load > 0),
        "throttled_s": throttled,
        "thermal_s": thermal,
    }
    rates = {name: marked for name, marked in marks.items() if marked.any()} | {"active_s": active}
    if (no_math := busy & (tensor < limits.math) & ~hung).any():
        rates["no_math_s"] = active * no_math
    if "hung_s" in rates:
        rates["hung_load_s"] = only(hung, load)
    if "throttled_s" in rates:
        timed = throttled & ~np.isnan(speed)
        rates |= {
            "throttle_loss_s": only(timed, active * (1 - speed)),
            "throttled_mhz_s": only(timed, clock_mhz),
            "throttled_clocked_s": timed,
        }
    for name, share in (("tensor", tensor), ("sm", sm), ("dram", dram)):
        if (known := judged & ~np.isnan(share)).any():
            rates |= {f"{name}_known_s": known, f"{name}_s": only(known, share)}
    state = judged * np.int8(WORKING)
    state[hung], state[idle], state[idle & cold] = HUNG, IDLE, COLD
    return Classified(rates, state)


def classify_live(
    timeline: Timeline, config: Config, learnt_resting_w: Mapping[str, float]
) -> Array:
    """The `Live` state of each sample of one device, from what was known by then.

    `learnt_resting_w` has the resting draw of models for which the catalog has none.
    """
    rules, device, value = config.reclaim, timeline.device, timeline.value
    busy = value("utilization") / 100
    busy = np.where(np.isnan(busy), value("engine_active"), busy)
    low, power_w = busy < rules.utilization, value("power_w")
    idle_below_w, working_w = _power_limits_w(timeline, config, learnt_resting_w)
    cold, hot = power_w < idle_below_w, power_w > working_w
    spent = counted_above(idle_below_w, low, value("energy_j"), timeline.start_ms, timeline.end_ms)
    cold, hot = cold & ~spent, hot | spent
    if device.instance:  # the board's power can clear a MIG instance, but not accuse it
        hot = np.zeros_like(hot)
    # No GPU runs on nothing: an exporter that has lost its GPU may report zeros throughout.
    unpowered = power_w == 0
    agrees = cold if rules.require_power else cold | np.isnan(power_w) | bool(device.instance)
    computing = value("tensor_active") >= config.findings.samples.math
    for name in _ACTIVITIES:
        computing |= value(name) >= max(_SOME_ACTIVITY, rules.utilization)
    computing |= is_restless(timeline, low, config)
    # Of two readings too far apart for either to count, one shows work.
    computing |= np.isnan(busy) & timeline.rates.get("disputed_s", False)
    working = busy >= rules.utilization
    frozen = _stands_still(value("energy_j"), timeline.end_ms, _COUNTER_STILL_MS)
    frozen |= is_flat(timeline, FROZEN_POWER_SAMPLES) & is_unrounded(power_w)
    cases = (
        (working & frozen, Live.DOUBT),
        (working & ~unpowered & _spinning(timeline, busy, config), Live.HUNG),
        (working, Live.WORK),
        (hot | computing, Live.DOUBT),
        (frozen, Live.FROZEN),
        (low & agrees & ~unpowered, Live.IDLE),
        (low & (np.isnan(power_w) | unpowered), Live.NO_POWER),
        (low, Live.WARM),
    )
    return np.select([test for test, _ in cases], [state for _, state in cases], Live.DARK)


def _power_limits_w(
    timeline: Timeline, config: Config, learnt_resting_w: Mapping[str, float]
) -> tuple[Array, Array]:
    """Below the first the GPU may be idle, and above the second it cannot be."""
    device, unrated_w = timeline.device, config.reclaim.unrated_idle_w
    eras = [
        era | {"resting_w": era["resting_w"] or learnt_resting_w.get(era["gpu_model"])}
        for era in device.eras
    ]
    resting_w = replace(device, eras=eras).rated("resting_w", timeline.end_ms)
    by_rating_w = config.power.near_idle * timeline.rated("rated_power_w")
    working_w = working_above_w(device, timeline.end_ms, config)
    idle_w = np.minimum(np.fmax(by_rating_w, _WARMEST_OVER_RESTING * resting_w), working_w)
    return np.nan_to_num(idle_w, nan=unrated_w), np.nan_to_num(working_w, nan=2 * unrated_w)


def is_flat(timeline: Timeline, samples: int = 2) -> Array:
    """Where power has stood still with no energy counter. A real GPU's wavers even at rest."""
    flat = _stands_still(timeline.value("power_w"), timeline.end_ms, FROZEN_AFTER_MS, samples)
    return np.asarray(flat & ~(timeline.value("energy_j") > 0))


def _stands_still(values: Array, time_ms: Array, longest_ms: int, samples: int = 2) -> Array:
    starts = run_starts(np.nan_to_num(values))
    moved = np.repeat(starts, np.diff(starts, append=len(time_ms)))
    enough = np.arange(len(time_ms)) - moved + 1 >= samples
    return np.asarray((values > 0) & enough & (time_ms - time_ms[moved] > longest_ms))


def _spinning(timeline: Timeline, busy: Array, config: Config) -> Array:
    """Where `classify` finds a hang, judging each sample by its own reading."""
    rates = {"measured_s": ~np.isnan(busy), "active_s": np.nan_to_num(busy)}
    return np.asarray(classify(replace(timeline, rates=rates), config).state == HUNG)


def _swings(
    low: Array, memory_mib: Array, power_w: Array, near_idle_w: Array, time_ms: Array
) -> Array:
    """Where memory, or power above near idle, keeps rising and falling. At rest both lie still.

    Below near idle, power also jumps whenever the driver wakes the GPU.
    """
    found, both = np.zeros(low.shape, bool), low[..., 1:] & low[..., :-1]
    moves: list[tuple[Array, Array | int]] = [(memory_mib, _MEMORY_STEP_MIB)]
    if (warm := low & (power_w > near_idle_w)).any():
        moves.append((np.where(warm, power_w, np.nan), _POWER_STEP * power_w[..., 1:]))
    for values, step in moves if both.any() else ():
        change = np.diff(values)
        rises, falls = both & (change > step), both & (change < -step)
        if min(np.count_nonzero(rises), np.count_nonzero(falls)) >= _SWINGS:
            found |= _recur(rises, time_ms) & _recur(falls, time_ms)
    return np.asarray(found & low)


def _recur(marked_gaps: Array, time_ms: Array) -> Array:
    """The samples that have enough marked gaps shortly before them."""
    position = np.arange(len(time_ms))
    since = time_ms.searchsorted(time_ms - RECENT_MS)
    since = np.maximum(since.clip(position - _MOST_GAPS, position - _FEWEST_GAPS), 0)
    so_far = np.zeros((*marked_gaps.shape[:-1], len(time_ms)), np.int32)
    np.cumsum(marked_gaps, axis=-1, out=so_far[..., 1:])
    return np.asarray(so_far - so_far[..., since] >= _SWINGS)
