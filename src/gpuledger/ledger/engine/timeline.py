"""One device's samples -> what it did at every instant."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gpuledger.config import Config
from gpuledger.config.findings import FULL_UTILIZATION, IDLE_UTILIZATION, SOME_MATH
from gpuledger.ledger.engine.alignment import Aligned
from gpuledger.ledger.engine.arrays import distinct
from gpuledger.records.metrics import METRICS
from gpuledger.store.readings import Array, Readings, run_starts

FROZEN_AFTER_MS = 600_000
FROZEN_POWER_SAMPLES = 8  # fewer readings of power can be equal by chance
_FROZEN_ENERGY_SAMPLES = 3
MEMORY_IN_USE_MIB = 300  # above what idle drivers show, below a CUDA context
WORKING_OVER_RESTING = 1.6
RECENT_MS = 600_000  # samples are read at least this far before any window
_CACHED_MS = 30_000  # dcgm-exporter's default period, by which a reading may be older than its time

METRICS_READ = (
    "utilization",
    "engine_active",
    "tensor_active",
    "sm_clock_mhz",
    "power_w",
    "memory_used_mib",
    "energy_j",
)


@dataclass(frozen=True)
class Device:
    """A GPU or a MIG instance: its row of `lanes`, with its models, intervals and series."""

    id: int
    node_id: int
    cluster: str
    slot: str
    instance: str
    weight: float
    eras: list[dict[str, Any]]  # its rows of `lane_models`, in order of time
    start_ms: int
    end_ms: int
    infers: bool
    labelled: bool
    logged_inside: bool
    days_ms: list[int]
    usuals_ms: list[int]  # the longest usual interval on each of those days
    series: list[int]
    shards: list[int]

    @property
    def name(self) -> str:
        return f"{self.slot} {self.instance}" if self.instance else self.slot

    def rated(self, name: str, time_ms: Array) -> Array:
        """A rating of the model that it had at each sample, or one for all. NaN is unknown."""
        ratings = np.array([era[name] for era in self.eras], float)
        if len(ratings) == 1:
            return ratings
        changes_ms = [era["start_ms"] for era in self.eras[1:]]
        return ratings[np.searchsorted(changes_ms, time_ms)]


class Spans(NamedTuple):
    """Spans of time, each on one row of a timeline, in order of row and time."""

    row: Array
    start_ms: Array
    end_ms: Array


@dataclass
class Timeline:
    """Sample i stands for `start_ms[i]` to `end_ms[i]`. Unknown readings are NaN.

    Like devices that are read together may be stacked: rates and readings then have a row each.
    """

    devices: Sequence[Device]
    start_ms: Array
    end_ms: Array
    # How fast each of MEASURES grows for each whole GPU of weight. One that is left out does not.
    rates: dict[str, Array]
    aligned: Aligned

    @property
    def device(self) -> Device:
        """The first, which stands for all that are stacked."""
        return self.devices[0]

    def value(self, name: str) -> Array:
        """A metric's reading at each sample."""
        return self.aligned.value(name)

    def rated(self, name: str) -> Array:
        """A rating of the GPU's model, to set each sample against."""
        return self.device.rated(name, self.end_ms)

    @property
    def in_use(self) -> Array:
        """The samples at which a kernel ran, or a program held memory."""
        holds_memory = self.value("memory_used_mib") >= MEMORY_IN_USE_MIB
        return np.asarray((self.rates["active_s"] > 0) | holds_memory)

    def at(self, time_ms: Array) -> tuple[Array, Array]:
        """The sample in force just after each time, and whether there is one."""
        index = np.minimum(self.end_ms.searchsorted(time_ms, "right"), len(self.end_ms) - 1)
        return index, (self.start_ms[index] <= time_ms) & (time_ms < self.end_ms[index])

    def seconds(self, rates: Mapping[str, Array], spans: Spans) -> dict[str, Array]:
        """The integral of each rate over each span."""
        length_ms = (self.end_ms - self.start_ms).astype(float)
        edges_ms = np.array([spans.start_ms, spans.end_ms])
        index, _ = self.at(edges_ms)
        inside_ms = np.clip(edges_ms - self.start_ms[index], 0, length_ms[index])
        position, apart = index + len(self.end_ms) * spans.row, index[1] > index[0]
        cuts = distinct(*position)
        span = cuts.searchsorted(position[0])

        def integral_s(rate: Array) -> Array:
            if rate.dtype == bool and rate.all():  # many hold throughout
                until_ms = (np.cumsum(length_ms) - length_ms)[index] + inside_ms
                return np.asarray((until_ms[1] - until_ms[0]) / 1000)
            before_edge = rate.take(position) * inside_ms
            whole = np.add.reduceat((rate * length_ms).ravel(), cuts).take(span)
            return np.asarray((whole * apart - before_edge[0] + before_edge[1]) / 1000)

        once = {id(rate): rate for rate in rates.values()}  # many are the same array
        found = {key: integral_s(rate) for key, rate in once.items()}
        return {name: found[id(rate)] for name, rate in rates.items()}

    def peak_memory_mib(self, spans: Spans) -> Array:
        """The most that was read in each span, or NaN."""
        index = self.end_ms.searchsorted([spans.start_ms, spans.end_ms], "right")
        position, used_mib = index + len(self.end_ms) * spans.row, self.value("memory_used_mib")
        cuts = distinct(*position)
        peaks = np.append(np.fmax.reduceat(used_mib.ravel(), cuts[cuts < used_mib.size]), [np.nan])
        return np.where(index[0] < index[1], peaks[cuts.searchsorted(position[0])], np.nan)


def build_timeline(devices: Sequence[Device], readings: Readings, config: Config) -> Timeline:
    """`readings` are in order of time, and reach past both ends of the time that will be asked."""
    device = devices[0]
    aligned = Aligned(readings, device.days_ms, device.usuals_ms)
    time_ms, start_ms = aligned.time_ms, aligned.start_ms()
    start_ms[:1] = np.clip(device.start_ms, start_ms[:1], time_ms[:1])

    busy, power_w, rates = aligned.busy_share(), aligned.value("power_w"), {}
    # No live GPU draws nothing.
    watts = power_w = np.where(power_w == 0, np.nan, power_w) if (power_w == 0).any() else power_w
    if (disputed := aligned.disputed()) is not None:
        rates["disputed_s"] = disputed
    energy_j = aligned.value("energy_j")
    if counted := aligned.has("energy_j") and (energy_j > 0).any():
        watts = _counted_watts(time_ms, start_ms, energy_j, power_w)
    if (frozen := _frozen(time_ms, energy_j, power_w, busy)).any():
        rates["frozen_s"] = frozen
        busy, power_w, watts = (np.where(frozen, np.nan, v) for v in (busy, power_w, watts))
    measured = ~np.isnan(busy)
    active, low = only(measured, busy), busy < IDLE_UTILIZATION
    rates |= {"measured_s": measured, "active_s": active}

    tensor = aligned.value("tensor_active")
    if (rated := measured & ~np.isnan(tensor)).any():
        speed = aligned.value("sm_clock_mhz") / device.rated("tensor_clock_mhz", time_ms)
        if (unclocked := ~(speed > 0)).any():
            speed[unclocked], rates["unclocked_s"] = 1, rated & unclocked
        rates |= {"rated_s": rated, "rated_active_s": only(rated, active)}
        rates["effective_s"] = only(rated, np.minimum(tensor * speed, active))
    if not device.instance:
        load = power_w / device.rated("rated_power_w", time_ms)
        cold = (busy >= FULL_UTILIZATION) & near_idle(load, config) & ~(tensor >= SOME_MATH)
        if cold.any():
            rates["stalled_s"] = active * cold
        working_w = working_above_w(device, time_ms, config)
        hot = low & (power_w > working_w)
        if counted:
            hot |= counted_above(working_w, low, energy_j, start_ms, time_ms)
        if hot.any():
            rates["idle_at_power_s"] = hot
    if (metered := ~np.isnan(watts)).any():
        rates |= {"metered_s": metered, "energy_j": only(metered, watts)}
        rates["idle_energy_j"] = rates["energy_j"] * low
    return Timeline(devices, start_ms, time_ms, rates, aligned)


def share_board(timelines: list[Timeline]) -> None:
    """Make the devices of one GPU add up to at most that GPU.

    MIG instances each repeat the board's power, and a whole GPU's reading gives way to theirs.
    """
    instances = [timeline for timeline in timelines if timeline.device.instance]
    for timeline in timelines if instances else ():
        rates, device = timeline.rates, timeline.device
        reporting = sum(t.device.weight * t.at(timeline.end_ms - 1)[1] for t in instances)
        if device.instance:
            for name in rates.keys() & {"metered_s", "energy_j", "idle_energy_j"}:
                rates[name] = rates[name] / np.maximum(reporting, device.weight)
        else:
            rates |= {name: rate * (reporting == 0) for name, rate in rates.items()}


def working_above_w(device: Device, time_ms: Array, config: Config) -> Array:
    """The power from which a GPU must be at work. Some rest at close to half their rating."""
    by_rating_w = config.power.working * device.rated("rated_power_w", time_ms)
    return np.asarray(
        np.fmax(by_rating_w, WORKING_OVER_RESTING * device.rated("resting_w", time_ms))
    )


def near_idle(load: Array, config: Config) -> Array:
    """`load` is power over the rating. No live GPU draws nothing, so zero is a broken reading."""
    return (load > 0) & (load < config.power.near_idle)


def only(chosen: Array, values: Array) -> Array:
    """The values where chosen, and zero elsewhere."""
    return values if chosen.all() else np.where(chosen, values, 0)


def or_zero(values: Array) -> Array:
    """NaN becomes zero."""
    return only(~np.isnan(values), values)


def is_unrounded(power_w: Array) -> Array:
    """A GPU at rest may hold a whole watt for hours, but not a tenth of one."""
    return np.asarray(power_w > np.floor(power_w))


def counted_above(
    limit_w: Array, low: Array, energy_j: Array, start_ms: Array, time_ms: Array
) -> Array:
    """Where the energy counter shows a greater mean draw since an earlier of these samples.

    Utilization and power are spot readings, so only the counter sees work that falls between them.
    """
    found, rise_j = np.zeros(low.shape, bool), np.diff(energy_j)
    steep = rise_j > np.fmin.reduce(limit_w) / 1000 * np.diff(time_ms)
    if not (steep & low[..., 1:] & low[..., :-1]).any():
        return found
    position = np.arange(len(time_ms))
    # The sample before counts however old it is, unless an outage lies between.
    earliest = time_ms.searchsorted(np.minimum(time_ms - RECENT_MS, start_ms))
    earliest = np.maximum(earliest, np.maximum.accumulate(np.where(low, 0, position + 1), axis=-1))
    moved = np.zeros(low.shape, np.int64)
    moved[..., 2:] = np.maximum.accumulate(np.where(rise_j != 0, position[1:], 0), -1)[..., :-1]
    # A burst shows against the counter's last move, and steady work against the longest stretch.
    for since in (np.maximum(moved, earliest), earliest):
        since = np.minimum(since, position)
        before_j = np.take_along_axis(energy_j, since, -1)
        mean_w = (energy_j - before_j) * 1000 / (time_ms - time_ms[since] + _CACHED_MS)
        found |= (before_j > 0) & (mean_w > limit_w) & (mean_w <= METRICS["power_w"].maximum)
    return found


def _frozen(time_ms: Array, energy_j: Array, power_w: Array, busy: Array) -> Array:
    """A live GPU's energy and exact power move. Equal neighbours are normal; minutes are not."""
    counted = energy_j > 0
    frozen: Array = np.zeros(energy_j.shape, bool)
    # Most devices have no readings at all that are equal for long enough.
    still: Array = power_w[..., 1:] == power_w[..., :-1]
    fewest = FROZEN_POWER_SAMPLES
    if counted.any():
        still = (energy_j[..., 1:] == energy_j[..., :-1]) | (still & ~counted[..., 1:])
        fewest = _FROZEN_ENERGY_SAMPLES
    for _ in range(fewest - 2):
        still = still[..., 1:] & still[..., :-1]
    if still.any():
        still &= (counted | is_unrounded(power_w))[..., : still.shape[-1]]
    if energy_j.ndim > 1:
        for row in np.flatnonzero(still.any(axis=1)):
            frozen[row] = _frozen(time_ms, energy_j[row], power_w[row], busy[row])
    if energy_j.ndim > 1 or not still.any():
        return frozen
    moving = np.where(counted, energy_j, np.where(is_unrounded(power_w), power_w, np.nan))
    starts = run_starts(moving, or_zero(power_w), or_zero(busy))
    lengths = np.diff(starts, append=len(time_ms))
    long = time_ms[starts + lengths - 1] - time_ms[starts] >= FROZEN_AFTER_MS
    long &= lengths >= np.where(counted[starts], _FROZEN_ENERGY_SAMPLES, FROZEN_POWER_SAMPLES)
    frozen = np.repeat(long, lengths)
    frozen[starts] = False
    return np.asarray(frozen)


def _counted_watts(time_ms: Array, start_ms: Array, energy_j: Array, power_w: Array) -> Array:
    """Power from the energy counter where it spans the interval, which a spot reading does not."""
    rise_j = np.diff(energy_j, prepend=np.nan)
    rise_j = np.where(rise_j < 0, energy_j, rise_j)  # it restarted from zero
    watts = rise_j * 1000 / np.maximum(time_ms - start_ms, 1)
    unbroken = start_ms == np.append([np.nan], time_ms[:-1])
    unbroken = unbroken & ((rise_j > 0) | (power_w > 0))  # a still counter is no reading of 0 W
    return np.where(
        unbroken & (energy_j > 0) & (watts <= METRICS["power_w"].maximum), watts, power_w
    )
