"""A GPU's errors and heat on each day, whoever held it."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from gpuledger.config import Config
from gpuledger.ledger.engine.states import COLD, DARK, HUNG, IDLE, STATE_SUMS, WORKING, classify
from gpuledger.ledger.engine.timeline import Timeline
from gpuledger.records.times import DAY_MS, Window
from gpuledger.store.database import Database
from gpuledger.store.readings import Array

COUNTERS = ("ecc_errors", "nvlink_errors", "pcie_replays")
# The first and last readings let a reader find what changed between days.
HEALTH = pa.schema(
    [
        ("time_ms", pa.int64()),
        ("node_id", pa.int64()),
        ("gpu", pa.string()),
        ("peak_temperature_c", pa.float64()),
        ("hot_s", pa.float64()),
        ("xids", pa.list_(pa.int32())),  # the gauge sticks, so only a change of code is an error
        *(
            (f"{name}_{part}", pa.float64())
            for name in ("xid", *COUNTERS)
            for part in ("first", "last")
        ),
        *((f"{name}_rise", pa.float64()) for name in COUNTERS),
    ]
)


def health_days(timeline: Timeline, window: Window, hot_c: float) -> Iterator[dict[str, Any]]:
    names = filter(timeline.aligned.has, ("temperature_c", "xid", *COUNTERS))
    readings = {name: np.atleast_2d(timeline.value(name)) for name in names}
    for number, device in enumerate(timeline.devices if readings else ()):
        own = {name: rows[number] for name, rows in readings.items()}
        for row in _days(timeline, own, window, hot_c):
            yield row | {"node_id": device.node_id, "gpu": device.slot}


def _days(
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


_EXTREMES = ("first_work_ms", "last_work_ms", "peak_memory_mib")
# Of a holder's GPUs: the least and most activity and SM activity, and when the first stopped work.
_SPREADS = ("least_active", "most_active", "least_sm", "most_sm", "first_stop_ms")

# A run leaves each as the table new_<name>. `time_ms` is within the UTC day that a row belongs to.
ACTIVITY_COLUMNS = {
    "gpu_days": "time_ms BIGINT, end_ms BIGINT, holder BIGINT, node_id BIGINT, gpu VARCHAR, "
    "gpus DOUBLE, held_s DOUBLE, "
    + ", ".join(f"{name} DOUBLE" for name in (*STATE_SUMS, *_EXTREMES)),
    "holder_days": "time_ms BIGINT, holder BIGINT, held_s DOUBLE, "
    + ", ".join(f"{name} DOUBLE" for name in (*STATE_SUMS, *_EXTREMES, *_SPREADS)),
    "spans": "time_ms BIGINT, end_ms BIGINT, holder BIGINT, state VARCHAR, gpu_s DOUBLE, "
    "hung_s DOUBLE",
    "health": ", ".join(
        f"{field.name} {kind}"
        for field, kind in zip(
            HEALTH,
            ["BIGINT", "BIGINT", "VARCHAR", "DOUBLE", "DOUBLE", "INTEGER[]"]
            + ["DOUBLE"] * (len(HEALTH) - 6),
            strict=True,
        )
    ),
}
_STEPS = (
    "holder BIGINT, time_ms BIGINT, held DOUBLE, seen DOUBLE, idle DOUBLE, cold DOUBLE, hung DOUBLE"
)
_GPU_DAYS = f"""
    INSERT INTO new_gpu_days BY NAME
    SELECT min(start_ms) AS time_ms, max(end_ms) AS end_ms, holder, node_id, gpu, max(gpus) AS gpus,
        sum(gpus * (end_ms - start_ms) / 1000) AS held_s,
        {", ".join(f"coalesce(sum(gpus * {name}), 0) AS {name}" for name in STATE_SUMS)},
        min(first_work_ms) AS first_work_ms, max(last_work_ms) AS last_work_ms,
        max(peak_memory_mib) AS peak_memory_mib
    FROM tenures JOIN tenure_sums USING (tenure)
    GROUP BY holder, node_id, gpu, floor_to(start_ms, day_ms())"""
_STATE_STEPS = """
    INSERT INTO state_steps BY NAME
    SELECT holder, time_ms, sum(step) FILTER (state = 'seen') AS seen,
        sum(step) FILTER (state = 'idle') AS idle, sum(step) FILTER (state = 'cold') AS cold,
        sum(step) FILTER (state = 'hung') AS hung
    FROM (SELECT holder, ['seen', 'idle', 'cold', 'hung'][state + 1] AS state,
            unnest([from_ms, until_ms]) AS time_ms, unnest([gpus, -gpus]) AS step
        FROM tenure_runs JOIN tenures USING (tenure))
    GROUP BY holder, time_ms"""
# The tables that a part leaves, and their columns.
PART_ACTIVITY = {
    "new_gpu_days": ACTIVITY_COLUMNS["gpu_days"],
    "new_health": ACTIVITY_COLUMNS["health"],
    "state_steps": _STEPS,
}
# Devices are laid end to end on one clock, so that all are worked on at once.
_LANE_MS = 2**44


class PartActivity:
    """Takes a part's timelines one by one; `publish` adds them to the tables of PART_ACTIVITY."""

    def __init__(self, window: Window, config: Config) -> None:
        self._window, self._config = window, config
        self._health: list[dict[str, Any]] = []
        self._devices: list[int] = []
        # Of each device: its segments' starts, sums and peaks, and its runs of one state.
        self._pieces: list[tuple[Array, ...]] = []

    def add_health(self, timelines: list[Timeline]) -> None:
        for timeline in timelines:
            self._health += health_days(timeline, self._window, self._config.findings.samples.hot_c)

    def add_signs(self, timeline: Timeline, edges_ms: Array, peak_memory_mib: Array) -> None:
        signs = classify(timeline, self._config)
        sums = np.zeros((len(STATE_SUMS), *peak_memory_mib.shape))
        rows = [STATE_SUMS.index(name) for name in signs.rates]
        sums[rows] = timeline.seconds(list(signs.rates.values()), edges_ms)
        shifts_ms = (len(self._devices) + np.arange(len(timeline.devices))) * _LANE_MS
        self._devices += [device.id for device in timeline.devices]
        firsts, lasts = _unbroken(timeline.start_ms, timeline.end_ms, signs.state)
        row, first = np.divmod(firsts, len(timeline.end_ms))
        self._pieces.append(
            (
                np.add.outer(shifts_ms, edges_ms[:-1]).ravel(),
                sums.reshape(len(STATE_SUMS), -1),
                peak_memory_mib.ravel(),
                timeline.start_ms[first] + shifts_ms[row],
                timeline.end_ms[first + lasts - firsts] + shifts_ms[row],
                signs.state.ravel()[firsts],
            )
        )

    def publish(self, db: Database) -> None:
        """The part's claims must be settled, and its `lane_sums` published."""
        db.script(__package__, "tenures.sql", idle=self._config.findings.samples.idle)
        db.view_rows("part_health", self._health, HEALTH)
        db.run("INSERT INTO new_health BY NAME FROM part_health")
        if not self._devices:
            return
        shifts_ms = np.arange(len(self._devices)) * _LANE_MS
        db.view("lane_shifts", pa.table({"lane": self._devices, "shift_ms": shifts_ms}))
        tenures = db.arrow("""
            SELECT tenure, shift_ms, start_ms + shift_ms AS from_ms, end_ms + shift_ms AS until_ms
            FROM tenures JOIN lane_shifts USING (lane) ORDER BY from_ms""")
        if len(tenures):
            sums, runs = self._of_tenures(*(column.to_numpy() for column in tenures.columns))
            db.view("tenure_sums", sums)
            db.view("tenure_runs", runs)
            db.run(f"{_GPU_DAYS}; {_STATE_STEPS}")

    def _of_tenures(
        self, tenure: Array, shift_ms: Array, start_ms: Array, end_ms: Array
    ) -> tuple[pa.Table, pa.Table]:
        # A last, empty segment gives the last tenure somewhere to end.
        no_runs = np.zeros(0, np.int64)
        end = np.array([2**62]), np.zeros((len(STATE_SUMS), 1)), np.array([np.nan]), *[no_runs] * 3
        joined = (np.concatenate(p, axis=-1) for p in zip(*self._pieces, end, strict=True))
        segment_ms, sums, peaks, run_from_ms, run_to_ms, state = joined
        bounds = segment_ms.searchsorted(np.column_stack([start_ms, end_ms]).ravel())
        columns = {"tenure": tenure}
        for name, row in zip(STATE_SUMS, sums, strict=True):
            columns[name] = np.add.reduceat(row, bounds)[::2]
        columns["peak_memory_mib"] = np.fmax.reduceat(peaks, bounds)[::2]

        def runs_of(marked: Array) -> Array:
            """Rows of tenure's position, start and end."""
            firsts, lasts = _unbroken(run_from_ms, run_to_ms, marked)
            chosen = marked[firsts]
            found = _cut(run_from_ms[firsts[chosen]], run_to_ms[lasts[chosen]], start_ms, end_ms)
            found[1:] -= shift_ms[found[0]]
            return found

        which, from_ms, to_ms = runs_of(state == WORKING)
        columns["first_work_ms"], columns["last_work_ms"] = np.full((2, len(tenure)), np.nan)
        np.fmin.at(columns["first_work_ms"], which, from_ms.astype(float))
        np.fmax.at(columns["last_work_ms"], which, to_ms.astype(float))

        shortest_ms, runs = self._config.findings.samples.shortest_span_s * 1000, []
        for code, marked in enumerate((state != DARK, state >= IDLE, state == COLD, state == HUNG)):
            which, from_ms, to_ms = runs_of(marked)
            # A short run at a tenure's edge may be the end of a long one.
            keep = (to_ms - from_ms >= shortest_ms) | (code == 0)
            keep |= (from_ms == (start_ms - shift_ms)[which]) | (
                to_ms == (end_ms - shift_ms)[which]
            )
            runs.append(
                np.array([tenure[which], np.full(len(which), code), from_ms, to_ms])[:, keep]
            )
        return (
            pa.table({name: pa.array(v, from_pandas=True) for name, v in columns.items()}),
            pa.table(
                list(np.concatenate(runs, axis=1)), ["tenure", "state", "from_ms", "until_ms"]
            ),
        )


def _unbroken(start_ms: Array, end_ms: Array, key: Array) -> tuple[Array, Array]:
    """The first and last of each run of spans that have one key and no gap between.

    The key may have several rows, which are then counted end to end.
    """
    breaks = np.ones(key.shape, bool)
    breaks[..., 1:] = (key[..., 1:] != key[..., :-1]) | (start_ms[1:] > end_ms[:-1])
    edges = np.append(np.flatnonzero(breaks), key.size)
    return edges[:-1], edges[1:] - 1


def _cut(from_ms: Array, to_ms: Array, start_ms: Array, end_ms: Array) -> Array:
    """Runs, which are in order, cut to the spans: rows of span, start and end."""
    first = np.searchsorted(to_ms, start_ms, "right")
    counts = np.maximum(np.searchsorted(from_ms, end_ms) - first, 0)
    span = np.repeat(np.arange(len(start_ms)), counts)
    run = np.arange(len(span)) + np.repeat(first - np.cumsum(counts) + counts, counts)
    cut = np.maximum(from_ms[run], start_ms[span]), np.minimum(to_ms[run], end_ms[span])
    return np.array([span, *cut], np.int64)
