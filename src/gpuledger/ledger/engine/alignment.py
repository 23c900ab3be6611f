"""From a device's rows of samples to one reading of each metric at each of its sample times.

Several rows of one instant are copies, the parts of pods that share the GPU, or a dispute. Metrics
that were read at other times than utilization are then moved to the nearest.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gpuledger.records.metrics import METRICS
from gpuledger.records.times import DAWN_MS, DAY_MS, DUSK_MS
from gpuledger.store.intervals import FEWEST_GAPS, MAX_INTERVALS, usual_ms
from gpuledger.store.readings import ABSENT, BLANK, LEAST, Array, Readings, merge_rows, run_starts

# How far two readings may differ, as a share of the whole GPU or, for power, of the larger.
_ROUNDING, _CLOSE = 0.01, 0.1
# dcgm-exporter gives 0 to each pod whose processes it cannot find.
_LEAST_EXPLAINED = 0.5
# A copy may have lost its fractions of a second. A log that is itself so fast has no such pauses.
_SAME_INSTANT_MS, _PAUSE_MS = 1000, 2000
_FULL = round(METRICS["utilization"].maximum * METRICS["utilization"].steps_per_unit)


@dataclass(frozen=True)
class PodParts:
    """Each pod's part of its GPU's activity, at the instants at which the pods' readings tell."""

    label: Array  # a position in the readings' labels
    time_ms: Array
    part: Array


@dataclass(frozen=True)
class _Instants:
    time_ms: Array
    metrics: dict[str, Array]
    disputed: Array | None = None  # where readings differ by more than rounding
    pod_parts: PodParts | None = None


def _settle_instants(readings: Readings) -> _Instants:
    """One reading for each instant. Of two that are close the larger counts, or else neither."""
    time_ms, metrics, pod_parts = readings.time_ms, readings.metrics, None
    if (time_ms[1:] == time_ms[:-1]).any():  # a row for each label
        starts = run_starts(time_ms)
        of_pod = np.array(["/" in label for label in readings.labels])[readings.label]
        if of_pod.any():
            metrics, pod_parts = _with_pods(readings, starts, of_pod)
        time_ms, metrics = time_ms[starts], merge_rows(metrics, starts)
    if (np.diff(time_ms) < _SAME_INSTANT_MS).any():
        metrics = _with_near_readings(time_ms, metrics)
    settled, disputed = dict(metrics), None
    for name, column in LEAST.items():
        if (least := settled.pop(column, None)) is not None:
            metric, most = METRICS[name], metrics[name]
            whole = (
                np.maximum(most, 1) if name == "power_w" else metric.maximum * metric.steps_per_unit
            )
            apart = np.where(least >= 0, (most - least) / whole, 0)
            settled[name] = np.where(apart > _CLOSE, BLANK, most)
            disputed = (apart > _ROUNDING) | (False if disputed is None else disputed)
    return _Instants(time_ms, settled, disputed, pod_parts)


def _with_near_readings(time_ms: Array, metrics: dict[str, Array]) -> dict[str, Array]:
    """Give readings that lie within one second, between pauses, their greatest and least values.

    They keep their own times, from which the store has judged the intervals.
    """
    found = dict(metrics)
    for name in LEAST.keys() & metrics.keys():
        steps = metrics[name]
        rows = np.flatnonzero(np.atleast_2d(steps)[0] != ABSENT)  # stacked devices lack none
        if not len(rows):
            continue
        own_ms = time_ms[rows]
        starts = np.append([0], np.flatnonzero(np.diff(own_ms) >= _PAUSE_MS) + 1)
        lengths = np.diff(starts, append=len(rows))
        near = (lengths > 1) & (own_ms[starts + lengths - 1] - own_ms[starts] < _SAME_INSTANT_MS)
        if not near.any():
            continue
        rows, lengths = rows[np.repeat(near, lengths)], lengths[near]
        least = metrics.get(LEAST[name], np.full_like(steps, ABSENT))
        # `merge_rows` works along the first axis.
        chosen = {name: steps[..., rows].T, LEAST[name]: least[..., rows].T}
        for column, values in merge_rows(chosen, np.cumsum(lengths) - lengths).items():
            found[column] = (steps if column == name else least).copy()
            merged = np.repeat(values, lengths, axis=0).T
            # A blank may be a GPU that has just been lost, so it borrows no reading.
            found[column][..., rows] = np.where(steps[..., rows] == BLANK, BLANK, merged)
    return found


def _with_pods(
    readings: Readings, starts: Array, of_pod: Array
) -> tuple[dict[str, Array], PodParts | None]:
    """Give every row its GPU's activity, as a pod's row may hold just that pod's.

    dcgm-exporter either repeats the GPU's reading for each pod, or gives each pod its own beside
    a series of the whole GPU.
    """
    lengths, metrics = np.diff(starts, append=len(readings)), dict(readings.metrics)

    def each(combine: np.ufunc, values: Array) -> Array:
        """What the rows of each row's instant combine to."""
        return np.repeat(combine.reduceat(values, starts), lengths)

    parts = None
    for name in ("engine_active", "utilization"):
        if (steps := metrics.get(name)) is None:
            continue
        own = of_pod & (steps != ABSENT)
        whole = each(np.maximum, np.where(of_pod, ABSENT, steps))
        most = each(np.maximum, steps)
        if name == "utilization":
            total = each(np.add, np.where(own, np.maximum(steps, 0), 0).astype(np.int64))
            differ = each(np.logical_or, own & (steps >= 0) & (steps != most))
            most = np.where(differ & (whole < 0), np.minimum(total, _FULL), most).astype(
                steps.dtype
            )
            alone = each(np.add, own.astype(np.int32)) == 1
            tells = own & (differ | ((whole >= 0) & (alone | (most == 0))))
            tells &= (total >= _LEAST_EXPLAINED * most) & ~each(
                np.logical_or, own & (steps == BLANK)
            )
            if tells.any():
                part = steps[tells] / np.maximum(total[tells], 1)
                parts = PodParts(readings.label[tells], readings.time_ms[tells], part)
        # Only the rows that hold the whole GPU's reading can dispute it.
        metrics[name] = np.where(of_pod | (steps == whole), most, steps)
        if (least := metrics.get(LEAST[name])) is not None:
            metrics[LEAST[name]] = np.where(of_pod & (steps != most), ABSENT, least)
    return metrics, parts


class Aligned:
    """A device's readings at `time_ms`, the times at which its utilization was read.

    The arrays that it gives are shared, so none may be changed. Stacked devices' metrics have a row
    for each, and lack no reading.
    """

    def __init__(
        self, readings: Readings, days_ms: Sequence[int], usuals_ms: Sequence[int]
    ) -> None:
        """`usuals_ms` has each day's longest usual interval, or the one that it borrows."""
        self.readings, self._instants = readings, _settle_instants(readings)
        self._all_ms, self._metrics = self._instants.time_ms, self._instants.metrics
        self.pod_parts, self._usuals_ms = self._instants.pod_parts, usuals_ms
        self._day_edges_ms = [DAWN_MS, *(day + DAY_MS for day in days_ms)]
        self._values: dict[str, Array] = {}
        self._rows = np.shape(self._metrics.get("utilization", ()))[:-1]
        self.time_ms = self._all_ms
        for name in ("utilization", "engine_active"):
            if name in self._metrics:
                if (reported := self._metrics[name] != ABSENT).all() and name == "utilization":
                    break
                near_ms = self._longest_usual_ms()
                own = np.isin(self.time_ms, self._all_ms[reported], assume_unique=True)
                keep = own | (self._steps(name, near_ms) == ABSENT)
                if name != "utilization":
                    keep |= self._steps("utilization", near_ms) != ABSENT
                self.time_ms = self.time_ms[keep]

    def start_ms(self) -> Array:
        """Since when each sample stands: the one before, but at most a few usual intervals."""
        time_ms = self.time_ms
        start_ms = np.append([DAWN_MS], time_ms[:-1])
        gaps_ms = time_ms - start_ms
        doubtful = np.flatnonzero(gaps_ms > MAX_INTERVALS * min(gaps_ms.min(), *self._usuals_ms))
        edges = time_ms.searchsorted(self._day_edges_ms)
        splits = doubtful.searchsorted(edges)
        for day in np.flatnonzero(splits[1:] > splits[:-1]).tolist():
            first, rows = edges[day], doubtful[splits[day] : splits[day + 1]]
            interval_ms: Array | int = self._usuals_ms[day]
            if len(of_day_ms := gaps_ms[first + 1 : edges[day + 1]]) >= FEWEST_GAPS:
                # The day's own bound decided how far around the window samples were read.
                interval_ms = np.minimum(usual_ms(of_day_ms, rows - first - 1), interval_ms)
            start_ms[rows] = np.maximum(start_ms[rows], time_ms[rows] - MAX_INTERVALS * interval_ms)
        return start_ms

    def disputed(self) -> Array | None:
        """The samples at which two readings differ, or None for none."""
        if (disputed := self._instants.disputed) is None:
            return None
        return disputed[..., self._all_ms.searchsorted(self.time_ms)]

    def has(self, name: str) -> bool:
        """Whether the metric has a column, which may still lack readings."""
        return name in self._metrics

    def value(self, name: str) -> Array:
        """A metric at each sample, in its own unit; NaN where it is unknown."""
        if name not in self._metrics:
            return self._unknown
        if name not in self._values:
            steps, per_unit = self._metrics[name], METRICS[name].steps_per_unit
            if steps.shape[-1] == len(self.time_ms) and steps.min() >= 0:
                self._values[name] = steps / per_unit
            else:
                steps = self._steps(name)
                self._values[name] = np.where(steps >= 0, steps / per_unit, np.nan)
        return self._values[name]

    def busy_share(self) -> Array:
        """Utilization from 0 to 1, or the engine's activity where that is not reported."""
        share = self.value("utilization") / 100
        if "engine_active" in self._metrics:
            absent = self._steps("utilization") == ABSENT
            return np.where(absent, self.value("engine_active"), share)
        return share

    @cached_property
    def _unknown(self) -> Array:
        return np.full((*self._rows, len(self.time_ms)), np.nan)

    def _longest_usual_ms(self) -> Array:
        return np.repeat(self._usuals_ms, np.diff(self.time_ms.searchsorted(self._day_edges_ms)))

    @cached_property
    def _near_ms(self) -> Array:
        """How far from each sample another metric's reading may be: one interval."""
        gaps_ms = np.diff(self.time_ms, prepend=DAWN_MS, append=DUSK_MS)
        return np.asarray(
            np.minimum(np.maximum(gaps_ms[:-1], gaps_ms[1:]), self._longest_usual_ms())
        )

    def _steps(self, name: str, near_ms: Array | None = None) -> Array:
        steps = self._metrics.get(name)
        if steps is None or not (reported := steps != ABSENT).any():
            return np.full(len(self.time_ms), ABSENT, np.int8)
        if steps.shape[-1] == len(self.time_ms) and reported.all():
            return steps
        own_ms, steps = self._all_ms[reported], steps[reported]
        later = np.minimum(np.searchsorted(own_ms, self.time_ms), len(own_ms) - 1)
        earlier = np.maximum(later - 1, 0)
        distances_ms = np.abs(own_ms[[later, earlier]] - self.time_ms)
        nearest = np.where(distances_ms[0] <= distances_ms[1], later, earlier)
        near_ms = self._near_ms if near_ms is None else near_ms
        return np.where(distances_ms.min(axis=0) < near_ms, steps[nearest], ABSENT)
