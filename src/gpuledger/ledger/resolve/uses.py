"""When each GPU was in use: a day's samples cut down to the stretches in which nothing changed.

A store keeps them beside its rollups. So only days with new samples are read again, and what the
samples showed outlasts them.
"""

import hashlib
from collections import defaultdict
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from gpuledger.ledger.engine.timeline import MEMORY_IN_USE_MIB
from gpuledger.store.expired import Expired
from gpuledger.store.manifest import StoredFile
from gpuledger.store.readings import ABSENT, Array, Readings, run_starts
from gpuledger.store.snapshot import Snapshot, conform
from gpuledger.store.threads import in_threads
from gpuledger.store.transaction import Transaction

KIND = "uses"
SHORTEST_REBOOT_MS = 150_000
# Where only work shows use, a shorter pause is no release.
_SHORTEST_PAUSE_MS = 300_000
_METRICS = ("memory_used_mib", "utilization", "energy_j")
SCHEMA = pa.schema(
    {
        "series": pa.int64(),
        "first_ms": pa.int64(),
        "last_ms": pa.int64(),
        "step_ms": pa.int64(),  # the interval of the samples where it begins
        "in_use": pa.bool_(),
        "by_memory": pa.bool_(),  # else only work shows use
        "first_energy_j": pa.int64(),  # 0 or less is unknown
        "last_energy_j": pa.int64(),
    }
)


def read_uses(store: Snapshot) -> pa.Table:
    """The stretches of all days. A store that is being written keeps those that are new."""
    tables, expired = [SCHEMA.empty_table()], Expired.of(store.manifest).days
    sampled: dict[str, list[StoredFile]] = defaultdict(list)
    for file in store.files("samples"):
        sampled[file.part.partition("_")[0]].append(file)
    for file in store.files(KIND):
        day = file.part
        if int(day) in expired or file.made_from == _digest(sampled.get(day, [])):
            tables.append(conform(store.read(file), SCHEMA))
            sampled.pop(day, None)
        elif isinstance(store, Transaction):
            store.drop(KIND, day)
    for day, files in sampled.items():
        tables.append(pa.concat_tables(in_threads(partial(_of_file, store), files)))
        if isinstance(store, Transaction) and store.durable:
            store.put(KIND, day, tables[-1], _digest(files))
    return pa.concat_tables(tables)


def drop_uses(store: Snapshot) -> None:
    """For a store that has no need of them. Those of expired days could not be made again."""
    if isinstance(store, Transaction):
        expired = Expired.of(store.manifest).days
        for file in store.files(KIND):
            if int(file.part) not in expired:
                store.drop(KIND, file.part)


def _of_file(store: Snapshot, file: StoredFile) -> pa.Table:
    table = store.read(file, ["series", "time_ms", *_METRICS])
    series, readings = table["series"].to_numpy(), Readings.from_arrow(table)
    absent = np.full(len(readings), ABSENT, np.int8)
    memory, work, energy_j = (readings.metrics.get(name, absent) for name in _METRICS)
    by_memory = np.isin(series, np.unique(series[memory >= 0]))
    rows = np.flatnonzero(np.where(by_memory, memory, work) >= 0)
    if not len(rows):
        return SCHEMA.empty_table()
    rows = rows[run_starts(series[rows], readings.time_ms[rows])]  # one for each label
    in_use = (memory[rows] >= MEMORY_IN_USE_MIB) | (work[rows] > 0)
    columns = _stretches(
        series[rows], readings.time_ms[rows], in_use, by_memory[rows], energy_j[rows]
    )
    return pa.table(list(columns), SCHEMA.names).cast(SCHEMA)


def _stretches(
    series: Array, time_ms: Array, in_use: Array, by_memory: Array, energy_j: Array
) -> Iterator[Array]:
    """The columns of SCHEMA. A stretch also ends at a gap, and where the energy counter falls."""
    gap_ms = np.append([0], np.diff(time_ms))
    gap_ms[run_starts(series)] = np.iinfo(np.int32).max
    step_ms = np.minimum(np.roll(gap_ms, 1), np.roll(gap_ms, -1))
    breaks = gap_ms > np.maximum(SHORTEST_REBOOT_MS, 1.5 * step_ms)
    breaks[1:] |= (energy_j[1:] > 0) & (energy_j[1:] < energy_j[:-1])
    unbroken = np.cumsum(breaks)

    def edges(in_use: Array) -> tuple[Array, Array]:
        firsts = run_starts(series, unbroken, in_use)
        return firsts, np.append(firsts[1:], [len(series)]) - 1

    firsts, lasts = edges(in_use)
    pause = ~by_memory[firsts] & (time_ms[lasts] - time_ms[firsts] < _SHORTEST_PAUSE_MS)
    inside = np.diff(unbroken[firsts]) == 0
    pause &= np.append(False, inside) & np.append(inside, False)
    in_use = in_use | np.repeat(pause, lasts + 1 - firsts)
    firsts, lasts = edges(in_use)
    yield from (series[firsts], time_ms[firsts], time_ms[lasts], step_ms[firsts])
    yield from (in_use[firsts], by_memory[firsts], energy_j[firsts], energy_j[lasts])


def _digest(files: list[StoredFile]) -> str:
    paths = repr([file.path for file in files]).encode()
    return hashlib.sha256(_own_code() + paths).hexdigest()[:32]


@cache
def _own_code() -> bytes:
    return Path(__file__).read_bytes()
