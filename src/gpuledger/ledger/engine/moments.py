"""A device's readings at the moments that its utilization was read."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from gpuledger.ledger.engine.instants import settle_instants
from gpuledger.records.metrics import METRICS
from gpuledger.records.times import DAWN_MS, DAY_MS, DUSK_MS
from gpuledger.store.intervals import FEWEST_GAPS, MAX_INTERVALS, usual_ms
from gpuledger.store.readings import ABSENT, Array, Readings


class Aligned:
    """An export may have read a metric at other moments; it takes the nearest that covers them.

    The arrays that it gives are shared, so none may be changed. Stacked devices' metrics have a row
    for each, and lack no reading.
    """

    def __init__(
        self, readings: Readings, days_ms: Sequence[int], usuals_ms: Sequence[int]
    ) -> None:
        """`usuals_ms` has each day's longest usual interval, or the one that it borrows."""
        self.readings, self._instants = readings, settle_instants(readings)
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
        start_ms = np.append(DAWN_MS, time_ms[:-1])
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
        return name in self._metrics

    def value(self, name: str) -> Array:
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
