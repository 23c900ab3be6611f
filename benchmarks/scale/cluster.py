"""A generated cluster of eight-GPU nodes as plain tables, with a file of samples for each day."""

from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

START_S = 1_767_225_600  # 2026-01-01
DAY_S = 86_400
GPUS_PER_NODE = 8
NODES_PER_GROUP = 32  # of Parquet rows


@dataclass(frozen=True)
class Cluster:
    gpus: int
    days: int
    interval_s: int
    jobs: int  # about as many
    has_samples: bool = True
    by_time: bool = False  # the order of the samples, or else GPU by GPU

    @property
    def nodes(self):
        return self.gpus // GPUS_PER_NODE

    @property
    def samples(self):
        return self.gpus * self.days * DAY_S // self.interval_s

    def write(self, folder: Path):
        """Write the files, unless an earlier run did."""
        if (folder / "nodes.parquet").exists():
            return
        folder.mkdir(parents=True, exist_ok=True)
        jobs = self._jobs()
        table = self._job_table(jobs)
        if self.has_samples:
            pq.write_table(table, folder / "jobs.parquet")
            for day in range(self.days):
                self._write_day(folder / f"samples-{day:02}.parquet", jobs, day)
        else:  # as a site would export them, a week at a time
            weeks = (table["end"].to_numpy() - START_S - 1) // (7 * DAY_S)
            for week in np.unique(weeks):
                pq.write_table(table.filter(weeks == week), folder / f"jobs-{week:02}.parquet")
        nodes = {"node": node_names(np.arange(self.nodes)), "gpus": [GPUS_PER_NODE] * self.nodes}
        pq.write_table(
            pa.table(nodes | {"gpu_model": ["H100"] * self.nodes}), folder / "nodes.parquet"
        )

    def _jobs(self):
        """A node runs one job at a time. Edges fall on samples, where the baseline is exact."""
        random, steps = np.random.default_rng(1), self.days * DAY_S // self.interval_s
        per_node = self.jobs // self.nodes
        lengths = random.lognormal(0, 1.2, (self.nodes, per_node))
        spare = (
            np.cumsum(lengths, axis=1) / lengths.sum(axis=1, keepdims=True) * (steps - 2 * per_node)
        )
        last = np.rint(spare).astype(int) + 2 * np.arange(1, per_node + 1)
        before = np.column_stack([np.zeros(self.nodes, int), last[:, :-1]])
        first = before + ((last - before) * random.uniform(0, 0.3, last.shape)).astype(int)
        first[:, 0] = 0
        level = np.where(random.random(last.shape) < 0.1, 0, random.uniform(30, 100, last.shape))
        return {"first": first, "last": last, "level": level}

    def _job_table(self, jobs):
        random, count = np.random.default_rng(2), jobs["first"].size
        start_s, end_s = (
            START_S + jobs[edge].ravel() * self.interval_s for edge in ("first", "last")
        )
        user = random.integers(0, 400, count)
        return pa.table(
            {
                "job_id": pa.array(np.argsort(np.argsort(start_s, kind="stable")) + 1).cast("str"),
                "gpus": np.full(count, GPUS_PER_NODE),
                "submit": start_s - random.exponential(600, count).astype(int),
                "start": start_s,
                "end": end_s,
                "nodes": node_names(range(self.nodes)).take(
                    np.arange(count) // len(jobs["first"][0])
                ),
                "user": pa.array([f"user{n}" for n in range(400)]).take(user),
                "team": pa.array([f"team{n}" for n in range(20)]).take(user // 20),
                "state": pc.if_else(random.random(count) < 0.1, "FAILED", "COMPLETED"),
            }
        )

    def _write_day(self, path, jobs, day):
        groups = self._groups(jobs, day)
        if self.by_time:
            rows, per_day = pa.concat_tables(groups).combine_chunks(), DAY_S // self.interval_s
            order = np.arange(len(rows)).reshape(-1, per_day).T.ravel()
            groups = map(rows.take, np.array_split(order, self.nodes // NODES_PER_GROUP))
        first = next(groups)
        with pq.ParquetWriter(path, first.schema) as writer:
            for group in chain([first], groups):
                writer.write_table(group)

    def _groups(self, jobs, day):
        random, per_day = np.random.default_rng(day), DAY_S // self.interval_s
        step = day * per_day + 1 + np.arange(per_day)
        for first_node in range(0, self.nodes, NODES_PER_GROUP):
            nodes = np.arange(first_node, min(first_node + NODES_PER_GROUP, self.nodes))
            levels = []
            for node in nodes:
                job = np.searchsorted(jobs["last"][node], step)
                levels.append(jobs["level"][node][job] * (jobs["first"][node][job] < step))
            level = np.repeat(np.array(levels, np.float32), GPUS_PER_NODE, axis=0).ravel()
            series = np.repeat(np.arange(len(nodes) * GPUS_PER_NODE, dtype=np.int32), per_day)
            yield pa.table(
                {
                    "time": np.tile(START_S + step * self.interval_s, len(series) // per_day),
                    "node": node_names(nodes).take(series // GPUS_PER_NODE),
                    "gpu": series % GPUS_PER_NODE,
                    **readings(level, random),
                }
            )


def node_names(numbers):
    return pa.array([f"gpu{number:05}" for number in numbers])


def readings(level, random):
    """Seven metrics that wander about each level of utilization, to an exporter's precision."""

    def noise(size):
        return random.standard_normal(len(level), np.float32) * size

    working = level > 0
    utilization = np.clip(np.rint(level + noise(3)), 0, 100).astype(float) * working
    share = utilization / 100
    return {
        "utilization": utilization,
        "tensor_active": np.round(share * (0.45 + noise(0.02)), 3),
        "sm_active": np.round(share * (0.8 + noise(0.02)), 3),
        "dram_active": np.round(share * (0.35 + noise(0.02)), 3),
        "sm_clock_mhz": np.where(utilization > 90, 1830 + 15 * np.rint(noise(2)), 1980).astype(
            float
        ),
        "power_w": np.round(75 + share * (560 + noise(10)), 1),
        "memory_used_mib": np.rint(level * 700).astype(float),
    }
