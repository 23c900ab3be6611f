"""A GPU's errors and heat on each day, whoever held it."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from gpuledger.ledger.engine.timeline import Timeline
from gpuledger.records.times import DAY_MS, Window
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
