"""The rollups that findings read: each holder's GPUs by day, its spans, and each GPU's health."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from gpuledger.config import Config
from gpuledger.ledger.engine.arrays import (
    Groups,
    expand,
    greatest,
    joined_runs,
    marked,
    nullable,
    schema_of,
    texts,
    totals,
    with_zeros,
)
from gpuledger.ledger.engine.segments import Segments
from gpuledger.ledger.engine.shares import Shares
from gpuledger.ledger.engine.states import COLD, DARK, HUNG, IDLE, STATE_SUMS, WORKING, classify
from gpuledger.ledger.engine.sums import SampleSums
from gpuledger.ledger.engine.timeline import Timeline
from gpuledger.records.times import DAY_MS, Window
from gpuledger.store.database import Database
from gpuledger.store.readings import Array
from gpuledger.store.stages import stage

_COUNTERS = ("ecc_errors", "nvlink_errors", "pcie_replays")
_EXTREMES = ("first_work_ms", "last_work_ms", "peak_memory_mib")
# Of a holder's GPUs: the least and most activity and SM activity, and when the first stopped work.
_SPREADS = ("least_active", "most_active", "least_sm", "most_sm", "first_stop_ms")


def _doubles(*names: str) -> str:
    return ", ".join(f"{name} DOUBLE" for name in names)


# A run leaves each as new_<name>. `time_ms` is within the UTC day that a row belongs to.
ACTIVITY_COLUMNS = {
    "gpu_days": "time_ms BIGINT, end_ms BIGINT, holder BIGINT, node_id BIGINT, gpu VARCHAR, "
    + _doubles("gpus", "held_s", *STATE_SUMS, *_EXTREMES),
    "holder_days": "time_ms BIGINT, holder BIGINT, "
    + _doubles("held_s", *STATE_SUMS, *_EXTREMES, *_SPREADS),
    "spans": "time_ms BIGINT, end_ms BIGINT, holder BIGINT, state VARCHAR, "
    + _doubles("gpu_s", "hung_s"),
    # The gauge of Xid errors sticks, so `xids` has only the changes of code. The first and last
    # readings let a reader find what changed between days.
    "health": "time_ms BIGINT, node_id BIGINT, gpu VARCHAR, peak_temperature_c DOUBLE, "
    "hot_s DOUBLE, xids INTEGER[], "
    + _doubles(
        *(f"{name}_{part}" for name in ("xid", *_COUNTERS) for part in ("first", "last")),
        *(f"{name}_rise" for name in _COUNTERS),
    ),
}
# All of a holder's GPUs together, which is as much as most rules need.
_HOLDER_DAYS = """
    CREATE OR REPLACE TEMP TABLE new_holder_days AS
    SELECT min(time_ms) AS time_ms, holder, sum(COLUMNS('_s$')),
        min(first_work_ms) AS first_work_ms, max(last_work_ms) AS last_work_ms,
        max(peak_memory_mib) AS peak_memory_mib, min(active) AS least_active,
        max(active) AS most_active, min(sm) AS least_sm, max(sm) AS most_sm,
        min(last_work_ms) AS first_stop_ms
    FROM (SELECT *, active_s / nullif(judged_s, 0) AS active, sm_s / nullif(sm_known_s, 0) AS sm
        FROM new_gpu_days)
    GROUP BY holder, floor_to(time_ms, day_ms())"""
# Devices are laid end to end on one clock, so that all are worked on at once.
_DEVICE_MS = 2**44
_HELD, _SEEN, _IDLE, _COLD, _HUNG = range(5)


class _Levels(NamedTuple):
    """Spans in which some of a holder's GPUs are held, or seen, idle, cold or hung."""

    kind: Array
    holder: Array
    start_ms: Array
    end_ms: Array
    gpus: Array


class _Owned(NamedTuple):
    """The cells whose readings are one holder's own."""

    cell: Array
    holder: Array
    gpus: Array
    name: Array  # the device's position, or past the last device for ~1, ~2 and so on


class _Stretches:
    """A stretch is the time, within a UTC day, for which a device stays one holder's own."""

    def __init__(self, own: _Owned, segments: Segments, runs: Sequence[tuple[Array, ...]]) -> None:
        """`own` is in order of holder, name and cell. `runs` are those of one state each."""
        segment, device = segments.cells.segment[own.cell], segments.cells.device[own.cell]
        start_ms, end_ms = segments.start_ms[segment], segments.end_ms[segment]
        keys = own.holder, own.name, own.gpus, device, start_ms // DAY_MS
        self.first, last = joined_runs(start_ms, end_ms, *keys)  # rows of `own`
        self.holder, self.gpus = own.holder[self.first], own.gpus[self.first]
        self.device, self.start_ms, self.end_ms = device[last], start_ms[self.first], end_ms[last]
        self._from_ms, self._until_ms, self.state = map(np.concatenate, zip(*runs, strict=True))

    def runs_of(self, chosen: Array) -> tuple[Array, Array, Array]:
        """The chosen runs, joined and then cut to the stretches: stretch, start and end."""
        from_ms, until_ms = self._from_ms[chosen], self._until_ms[chosen]
        first, last = joined_runs(from_ms, until_ms, from_ms // _DEVICE_MS)
        from_ms, until_ms, shift_ms = from_ms[first], until_ms[last], self.device * _DEVICE_MS
        which, run = expand(
            until_ms.searchsorted(self.start_ms + shift_ms, "right"),
            from_ms.searchsorted(self.end_ms + shift_ms),
        )
        start_ms = np.maximum(from_ms[run] - shift_ms[which], self.start_ms[which])
        return which, start_ms, np.minimum(until_ms[run] - shift_ms[which], self.end_ms[which])

    def levels(self, shortest_ms: float) -> Iterator[_Levels]:
        states = self.state != DARK, self.state >= IDLE, self.state == COLD, self.state == HUNG
        for kind, chosen in zip((_SEEN, _IDLE, _COLD, _HUNG), states, strict=True):
            which, start_ms, end_ms = self.runs_of(chosen)
            # A short run at a stretch's edge may be the end of a long one.
            keep = (end_ms - start_ms >= shortest_ms) | (kind == _SEEN)
            keep |= (start_ms == self.start_ms[which]) | (end_ms == self.end_ms[which])
            # A holder's GPUs mostly change together, and the levels of all parts wait in memory.
            spans = self.holder[which[keep]], start_ms[keep], end_ms[keep]
            same = Groups(*spans)
            holder, start_ms, end_ms = (column[same.first] for column in spans)
            gpus = same.sum(self.gpus[which[keep]])
            yield _Levels(np.full(len(same), kind, np.int8), holder, start_ms, end_ms, gpus)


class PartRollups(NamedTuple):
    """One part's activity, for `publish_activity`."""

    gpu_days: pa.Table | None  # None: it has no samples
    health: list[dict[str, Any]]
    levels: list[_Levels]


class PartActivity:
    """Takes the timelines of a part, after its `SampleSums` has."""

    def __init__(self, shares: Shares, sums: SampleSums, config: Config) -> None:
        self._shares, self._sums, self._config = shares, sums, config
        self._segments, self._cells = shares.segments, shares.segments.cells
        self._health: list[dict[str, Any]] = []
        self._of_cells: dict[str, Array] = defaultdict(lambda: np.zeros(len(self._cells)))
        self._sampled = np.zeros(len(self._cells), bool)
        self._runs: list[tuple[Array, Array, Array]] = []  # of one state: start, end and state

    def add(self, timelines: Sequence[Timeline]) -> None:
        window, hot_c = self._segments.part.window, self._config.findings.samples.hot_c
        for timeline in timelines:
            self._health += _health_days(timeline, window, hot_c)
            chosen, spans = self._sums.cells_of(timeline)
            if not len(spans.row):
                continue
            self._sampled[chosen], found = True, classify(timeline, self._config)
            for name, seconds in timeline.seconds(found.rates, spans).items():
                self._of_cells[name][chosen] = seconds
            start_ms, end_ms, state = timeline.start_ms, timeline.end_ms, found.state
            breaks = np.ones(state.shape, bool)
            breaks[..., 1:] = (state[..., 1:] != state[..., :-1]) | (start_ms[1:] > end_ms[:-1])
            edges = np.append(np.flatnonzero(breaks), [state.size])
            row, first = np.divmod(edges[:-1], len(end_ms))
            shift_ms = (self._cells.device[chosen.start] + row) * _DEVICE_MS
            runs_ms = start_ms[first] + shift_ms, end_ms[first + np.diff(edges) - 1] + shift_ms
            self._runs.append((*runs_ms, state.ravel()[edges[:-1]]))

    def finish(self) -> PartRollups:
        """Call once all timelines are added, here and to the sums."""
        shares, segments = self._shares, self._segments
        gpus = totals(shares.owner, shares.gpus, len(shares.owners.holder))
        segment, holder = shares.owners.segment, shares.owners.holder
        start_ms, end_ms = segments.start_ms[segment], segments.end_ms[segment]
        first, last = joined_runs(start_ms, end_ms, holder, gpus)
        kind = np.full(len(first), _HELD, np.int8)
        held = _Levels(kind, holder[first], start_ms[first], end_ms[last], gpus[first])
        if not self._runs:
            return PartRollups(None, self._health, [held])
        own = _Owned(*map(np.append, self._claimed(), self._ranked()))
        order = Groups(own.holder, own.name, own.cell).order
        own = _Owned(*(column[order[self._sampled[own.cell[order]]]] for column in own))
        stretches = _Stretches(own, segments, self._runs)
        shortest_ms = self._config.findings.samples.shortest_span_s * 1000
        levels = [held, *stretches.levels(shortest_ms)]
        return PartRollups(self._gpu_days(own, stretches), self._health, levels)

    def _gpu_days(self, own: _Owned, stretches: _Stretches) -> pa.Table:
        part, name = self._segments.part, own.name[stretches.first]
        node_id = self._cells.of_devices("node_id")[stretches.device]
        rows = Groups(stretches.holder, node_id, name, stretches.start_ms // DAY_MS)
        row = rows.number.repeat(np.diff(stretches.first, append=len(own.cell)))  # of each cell
        names = [device.name for device in part.devices]
        names += [f"~{place + 1}" for place in range(name.max(initial=0) + 1 - len(names))]
        columns = {
            "time_ms": rows.reduce(np.minimum, stretches.start_ms),
            "end_ms": rows.reduce(np.maximum, stretches.end_ms),
            "holder": stretches.holder[rows.first],
            "node_id": node_id[rows.first],
            "gpu": texts(name[rows.first], names).cast(pa.string()),
            "gpus": rows.reduce(np.maximum, stretches.gpus),
            "held_s": rows.sum(stretches.gpus * (stretches.end_ms - stretches.start_ms) / 1000),
        }
        for column, seconds in self._of_cells.items():
            columns[column] = totals(row, seconds[own.cell] * own.gpus, len(rows))
        which, from_ms, until_ms = stretches.runs_of(stretches.state == WORKING)
        columns |= {
            "first_work_ms": nullable(-greatest(rows.number[which], -from_ms, len(rows))),
            "last_work_ms": nullable(greatest(rows.number[which], until_ms, len(rows))),
            "peak_memory_mib": nullable(
                greatest(row, self._sums.peak_memory_mib[own.cell], len(rows))
            ),
        }
        return with_zeros(columns, (*STATE_SUMS, *_EXTREMES))

    def _claimed(self) -> _Owned:
        shares, parts = self._shares, self._shares.parts
        share, cell, fraction = (
            of[~shares.pooled[parts.share] & (parts.fraction > 0)] for of in parts
        )
        device = self._cells.device[cell]
        gpus = np.round(fraction * self._cells.of_devices("weight", float)[device], 9)
        return _Owned(cell, shares.holder[share], gpus, device)

    def _ranked(self) -> _Owned:
        """A job in a pool has some of its GPUs, unknown which.

        Where all of them report alike, it is given the busiest. That can only flatter a job that is
        alone there. One of several, or one whose number may mean another GPU, gets them only if no
        other choice would show work. They are named ~1, ~2, with the working ones first, so that
        each keeps its name while all of them work.
        """
        shares, cells, sums, count = self._shares, self._cells, self._sums, len(self._segments)
        whole_gpus = (shares.gpus >= 1) & (shares.gpus == np.round(shares.gpus))
        certain = ~shares.estimated & (shares.unseen_gpus[shares.segment] == 0)
        share = np.flatnonzero(shares.in_pool & whole_gpus & certain)
        cell = np.flatnonzero(marked(shares.segment[share], count)[cells.segment] & ~cells.absent)
        segment, measured_s = cells.segment[cell], sums.of_cells["measured_s"][cell]
        longest_s = greatest(segment, measured_s, count)
        claimed = marked(shares.parts.cell, len(cells))[cell]
        alike = claimed | (measured_s > 0) & (measured_s >= longest_s[segment] - 1e-6)
        alike &= (cells.of_devices("instance", object) == "")[cells.device[cell]]
        complete = np.bincount(segment, minlength=count) >= self._segments.listed_gpus
        cell = cell[(complete & ~marked(segment[~alike], count))[segment] & ~claimed]

        active_s, ids = sums.of_cells["active_s"], cells.of_devices("id")[cells.device]
        cell = cell[
            np.lexsort(
                [ids[cell], -sums.peak_memory_mib[cell], -active_s[cell], cells.segment[cell]]
            )
        ]
        segment = cells.segment[cell]
        works = (
            active_s[cell] >= self._config.findings.samples.idle * sums.of_cells["measured_s"][cell]
        )
        most_working = np.where(shares.unproven[shares.owner], shares.gpus, np.inf)
        most_working[shares.pooled] = 0
        share = share[totals(segment, works, count)[shares.segment[share]] <= most_working[share]]
        first, end = (
            segment.searchsorted(shares.segment[share], side) for side in ("left", "right")
        )
        which, rank = expand(first, np.minimum(end, first + shares.gpus[share].astype(np.int64)))
        name = len(cells.device_node) + rank - first[which]
        rank = rank[np.lexsort([ids[cell[rank]], ~works[rank], which])]
        return _Owned(cell[rank], shares.holder[share[which]], np.ones(len(rank)), name)


@stage(reads="", makes=" ".join(f"new_{kind}" for kind in ACTIVITY_COLUMNS))
def publish_activity(db: Database, parts: Sequence[PartRollups]) -> None:
    """Join the parts of a window, as a holder may be in several."""
    schemas = {kind: schema_of(columns) for kind, columns in ACTIVITY_COLUMNS.items()}
    gpu_days = [part.gpu_days for part in parts if part.gpu_days]
    db.view("new_gpu_days", pa.concat_tables(gpu_days or [schemas["gpu_days"].empty_table()]))
    db.view_rows("new_health", (row for part in parts for row in part.health), schemas["health"])
    levels = (levels for part in parts for levels in part.levels)
    db.view("new_spans", _spans(_Levels(*map(np.concatenate, zip(*levels, strict=True)))))
    _sum_holder_days(db)


@stage(
    reads="new_gpu_days",
    makes={"new_holder_days": ACTIVITY_COLUMNS["holder_days"]},
    needs="new_gpu_days",
)
def _sum_holder_days(db: Database) -> None:
    db.run(_HOLDER_DAYS)


def _spans(levels: _Levels) -> pa.Table:
    """From the states of each GPU to those of its holder, cut at each UTC day. They may overlap.

    idle        every GPU is idle, and neither power nor counters say otherwise
    cold        idle, and every GPU's power is known to be near idle
    hung        at least half the GPUs spin at near-idle power, and the rest are idle
    unmeasured  some GPU has no reading that is the holder's own
    """
    holders = Groups(levels.holder)
    edges_ms = np.append(levels.start_ms, levels.end_ms)
    changes = Groups(np.tile(holders.number, 2), edges_ms)
    holder, time_ms = np.tile(levels.holder, 2)[changes.first], edges_ms[changes.first]
    kind, step = np.tile(levels.kind, 2), np.append(levels.gpus, -levels.gpus)
    held, seen, idle, cold, hung = (np.cumsum(changes.sum(step * (kind == k))) for k in range(5))
    all_gpus, holds = held - 1e-6, held >= 1e-6
    is_cold = holds & (cold > all_gpus)
    is_idle = is_cold | holds & (idle > all_gpus)
    is_hung = holds & ~is_idle & (hung + idle > all_gpus) & (2 * hung > all_gpus)
    is_unmeasured = holds & ~is_idle & ~is_hung & (seen < all_gpus)
    states = {"idle": is_idle, "cold": is_cold, "hung": is_hung, "unmeasured": is_unmeasured}

    state, change = np.nonzero(list(states.values()))
    which, day = expand(time_ms[change] // DAY_MS, -(-time_ms[change + 1] // DAY_MS))
    state, change = state[which], change[which]
    start_ms = np.maximum(time_ms[change], day * DAY_MS)
    end_ms = np.minimum(time_ms[change + 1], (day + 1) * DAY_MS)
    first, last = joined_runs(start_ms, end_ms, state, holder[change], day)
    columns = {"time_ms": start_ms[first], "end_ms": end_ms[last], "holder": holder[change[first]]}
    columns["state"] = texts(state[first], list(states))
    for name, gpus in (("gpu_s", held), ("hung_s", hung)):
        gpu_ms = (np.round(gpus[change], 6) + 0.0) * (end_ms - start_ms)  # no negative zero
        columns[name] = np.add.reduceat(gpu_ms, first) / 1000
    return pa.table(columns)


def _health_days(timeline: Timeline, window: Window, hot_c: float) -> Iterator[dict[str, Any]]:
    names = filter(timeline.aligned.has, ("temperature_c", "xid", *_COUNTERS))
    readings = {name: np.atleast_2d(timeline.value(name)) for name in names}
    for number, device in enumerate(timeline.devices if readings else ()):
        own = {name: rows[number] for name, rows in readings.items()}
        for row in _device_days(timeline, own, window, hot_c):
            yield row | {"node_id": device.node_id, "gpu": device.slot}


def _device_days(
    timeline: Timeline, readings: Mapping[str, Array], window: Window, hot_c: float
) -> Iterator[dict[str, Any]]:
    length_s = (timeline.end_ms - timeline.start_ms) / 1000
    for day_ms in range(window.start_ms // DAY_MS * DAY_MS, window.end_ms, DAY_MS):
        edges_ms = max(day_ms, window.start_ms), min(day_ms + DAY_MS, window.end_ms)
        day = slice(*np.searchsorted(timeline.end_ms, edges_ms, "right"))
        row: dict[str, Any] = {}
        for name, values in readings.items():
            if not len(known := values[day][~np.isnan(values[day])]):
                continue
            if name == "temperature_c":
                row |= {"peak_temperature_c": known.max()}
                row |= {"hot_s": length_s[day][values[day] >= hot_c].sum()}
                continue
            row |= {f"{name}_first": known[0], f"{name}_last": known[-1]}
            steps, later = np.diff(known), known[1:]
            if name == "xid":
                row["xids"] = later[(steps != 0) & (later > 0)].astype(int).tolist()
            else:  # a counter that falls has restarted from zero
                row[f"{name}_rise"] = np.where(steps < 0, later, steps).sum()
        if row:
            yield row | {"time_ms": edges_ms[0]}
