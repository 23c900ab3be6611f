"""What `collect` of one more minute costs in a store, at once and after a week of such runs.

    python benchmarks/scale/minute.py STORE [--days 7] [--every-minutes 1] [--compact-hours 1]

STORE holds a cluster of cluster.py, and is left as it is. Records are generated and the clock is
simulated. Starting the process and asking a server cost the same in any store, and are left out.
The options shorten the week only: the measured hours run each minute and compact once.
"""

import argparse
import os
import shutil
import statistics
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pyarrow as pa
from cluster import GPUS_PER_NODE, node_names, readings

from gpuledger.config import Config
from gpuledger.ingest.collecting import rounds
from gpuledger.records.batch import Batch, Samples
from gpuledger.records.times import HOUR_MS, Window
from gpuledger.sources.live import Piece
from gpuledger.store.snapshot import Snapshot

MINUTE_MS = 60_000
OVERLAP_MINUTES = 2  # of telemetry, as from Prometheus
JOB_MINUTES = 90


class Cluster:
    """The source, and the clock. Each node runs one job after another."""

    name, cluster = "generated", None

    def __init__(self, nodes, now_ms):
        self.nodes, self.began_ms, self.now_ms = np.arange(nodes), now_ms, now_ms
        self.names = node_names(self.nodes)

    def advance(self, minutes):
        span = Window(self.now_ms, self.now_ms + minutes * MINUTE_MS)
        first_ms = max(span.start_ms - OVERLAP_MINUTES * MINUTE_MS, self.began_ms) + MINUTE_MS
        samples = map(self._samples, range(first_ms, span.end_ms + 1, MINUTE_MS))
        records = [self._jobs(span), Samples(pa.concat_tables(samples))]
        self.now_ms, self.piece = span.end_ms, Piece("", records, {"ms": span.end_ms}, span)

    def collect(self, *_):
        yield self.piece

    def _samples(self, time_ms):
        gpus = np.arange(len(self.nodes) * GPUS_PER_NODE)
        values = readings(np.full(len(gpus), 70, np.float32), np.random.default_rng(time_ms))
        return pa.table(
            {
                "time_ms": np.full(len(gpus), time_ms),
                "host": pa.DictionaryArray.from_arrays(gpus // GPUS_PER_NODE, self.names),
                "gpu": pa.array(gpus % GPUS_PER_NODE).cast(pa.string()),
                **values,
            }
        )

    def _jobs(self, span):
        """Those that run, and those that ended within the span."""
        length_ms = JOB_MINUTES * MINUTE_MS
        origin_ms = self.began_ms - self.nodes % JOB_MINUTES * MINUTE_MS
        node = np.repeat(self.nodes, turns := (span.end_ms - span.start_ms) // length_ms + 2)
        turn = ((span.start_ms - origin_ms) // length_ms)[node] + np.arange(len(node)) % turns
        start_ms = np.maximum(origin_ms[node] + turn * length_ms, self.began_ms)
        end_ms = origin_ms[node] + (turn + 1) * length_ms
        rows = {
            "source": ["table"] * len(node),
            "job_id": (10**8 + turn * len(self.nodes) + node).astype(str),
            "submit_ms": start_ms,
            "start_ms": start_ms,
            "end_ms": np.minimum(end_ms, span.end_ms),
            "finished": end_ms <= span.end_ms,
            "gpus": np.full(len(node), GPUS_PER_NODE),
            "nodes": pa.ListArray.from_arrays(np.arange(len(node) + 1), self.names.take(node)),
        }
        return Batch("attempts", pa.table(rows).filter(start_ms < span.end_ms))


def collect(source, store, minutes=1, compact_hours=1):
    """One round's seconds: of the clock on the wall, and of the processor."""
    source.advance(minutes)
    config, now_s = Config(store=store, compact_after_s=compact_hours * 3600), source.now_ms / 1000
    with (
        patch("time.time", lambda: now_s),
        patch("time.time_ns", lambda: source.now_ms * 10**6),
        patch("pathlib.Path.touch", lambda path: os.utime(path, (now_s, now_s))),
    ):
        wall_s, cpu_s = time.perf_counter(), time.process_time()
        (results,) = rounds([source], config)
        if errors := [result.error for result in results if result.error]:
            raise SystemExit(errors[0])
        return time.perf_counter() - wall_s, time.process_time() - cpu_s


def show(name, seconds, empty):
    cells = (f"{s:9.3f} s {s / base:6.2f}x" for s, base in zip(seconds, empty, strict=True))
    print(f"{name:50}", *cells, flush=True)


def measure_hour(name, source, store, empty):
    runs = [collect(source, store) for _ in range(HOUR_MS // MINUTE_MS)]
    for words, summary in (
        ("median", np.median),
        ("mean, with compaction", np.mean),
        ("most", np.max),
    ):
        show(f"{name}: {words}", summary(runs, axis=0), empty)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store", type=Path)
    parser.add_argument("--days", type=float, default=7)
    parser.add_argument("--every-minutes", type=int, default=1)
    parser.add_argument("--compact-hours", type=float, default=1)
    asked = parser.parse_args()
    original = Snapshot.open(asked.store)
    nodes = original.file("nodes").row_count
    end_ms = original.read(original.file("resolved", "extent"))["end_ms"][0].as_py()

    with tempfile.TemporaryDirectory(dir=asked.store.parent) as folder:
        firsts = [collect(Cluster(nodes, end_ms), Path(folder, f"empty{n}")) for n in range(5)]
        empty = [statistics.median(seconds) for seconds in zip(*firsts, strict=True)]
        print(f"{f'{nodes * GPUS_PER_NODE:,} GPUs':50} {'wall':>11} {'processor':>19}")
        show("an empty store", empty, empty)

        # Data files never change, so links serve as a copy.
        store, source = Path(folder, "store"), Cluster(nodes, end_ms)
        shutil.copytree(asked.store / "data", store / "data", copy_function=os.link)
        shutil.copy(asked.store / "gpuledger.sqlite", store)
        measure_hour("the first hour", source, store, empty)
        if runs := round(asked.days * 24 * 60 / asked.every_minutes):
            for _ in range(runs):
                collect(source, store, asked.every_minutes, asked.compact_hours)
            collect(source, store, compact_hours=0)
            measure_hour(f"an hour after {runs:,} more runs", source, store, empty)


if __name__ == "__main__":
    main()
