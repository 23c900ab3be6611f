"""What one more round of `collect` costs in a store, against the same round into an empty store.

    python benchmarks/scale/minute.py STORE [--minutes 60] [--rounds 3] [--days 0]

STORE holds a cluster of cluster.py, and is left as it is. Samples are collected only if it has
some. With --days, that much more is collected and the rounds are measured again. Records are
generated and the clock is simulated. Starting the process and asking a server cost the same in any
store, and are left out.
"""

import argparse
import os
import shutil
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
from gpuledger.records.times import Window
from gpuledger.sources.live import Piece
from gpuledger.store.snapshot import Snapshot
from gpuledger.store.transaction import writing
from gpuledger.store.writer import RecordWriter

MINUTE_MS = 60_000
OVERLAP_MINUTES = 2  # of telemetry, as from Prometheus
JOB_MINUTES = 90


class Cluster:
    """The source, and the clock. Each node runs one job after another."""

    name, cluster = "generated", None

    def __init__(self, nodes, now_ms, has_samples):
        self.has_samples = has_samples
        self.nodes, self.began_ms, self.now_ms = np.arange(nodes), now_ms, now_ms
        self.names = node_names(self.nodes)

    def advance(self, minutes):
        span = Window(self.now_ms, self.now_ms + minutes * MINUTE_MS)
        first_ms = max(span.start_ms - OVERLAP_MINUTES * MINUTE_MS, self.began_ms) + MINUTE_MS
        samples = map(self._samples, range(first_ms, span.end_ms + 1, MINUTE_MS))
        records = [self._jobs(span)]
        if self.has_samples:
            records.append(Samples(pa.concat_tables(samples)))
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


def collect(source, store, minutes):
    """One round's seconds: of the clock on the wall, and of the processor."""
    source.advance(minutes)
    config, now_s = Config(store=store), source.now_ms / 1000
    real_touch = Path.touch

    def touch(path, **options):
        real_touch(path, **options)
        os.utime(path, (now_s, now_s))

    with (
        patch("time.time", lambda: now_s),
        patch("time.time_ns", lambda: source.now_ms * 10**6),
        patch("pathlib.Path.touch", touch),
    ):
        wall_s, cpu_s = time.perf_counter(), time.process_time()
        (results,) = rounds([source], config)
        if errors := [result.error for result in results if result.error]:
            raise SystemExit(errors[0])
        return time.perf_counter() - wall_s, time.process_time() - cpu_s


def measure(name, source, store, asked, empty=None):
    """Print and return the median round's seconds."""
    runs = [collect(source, store, asked.minutes) for _ in range(asked.rounds)]
    median = np.median(runs, axis=0)
    for words, seconds in (("median", median), ("most", np.max(runs, axis=0))):
        ratios = seconds / (median if empty is None else empty)
        cells = (f"{s:9.3f} s {ratio:6.2f}x" for s, ratio in zip(seconds, ratios, strict=True))
        print(f"{f'{name}: {words}':40}", *cells, flush=True)
    return median


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store", type=Path)
    parser.add_argument("--minutes", type=int, default=60, help="in each round")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--days", type=int, default=0)
    asked = parser.parse_args()
    original = Snapshot.open(asked.store)
    nodes, has_samples = original.file("nodes").row_count, bool(original.files("samples"))
    end_ms = original.read(original.file("resolved", "extent"))["end_ms"][0].as_py()
    listing = Batch("nodes", original.read(original.file("nodes")))

    with tempfile.TemporaryDirectory(dir=asked.store.parent) as folder:
        print(f"{f'{nodes * GPUS_PER_NODE:,} GPUs':40} {'wall':>11} {'processor':>19}")
        with writing(store := Path(folder, "empty")) as transaction:
            writer = RecordWriter(transaction)
            writer.add([listing])
            writer.flush()
        empty = measure("only the nodes", Cluster(nodes, end_ms, has_samples), store, asked)

        # Data files never change, so links serve as a copy.
        store, source = Path(folder, "store"), Cluster(nodes, end_ms, has_samples)
        shutil.copytree(asked.store / "data", store / "data", copy_function=os.link)
        shutil.copy(asked.store / "gpuledger.sqlite", store)
        measure("the store", source, store, asked, empty)
        if asked.days:
            for _ in range(4 * asked.days):
                collect(source, store, minutes=360)
            measure(f"after {asked.days} more days", source, store, asked, empty)


if __name__ == "__main__":
    main()
