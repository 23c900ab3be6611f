"""The spans of time in which a cluster's job records are complete, and what a table vouches for."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, time, timedelta
from typing import Any, Literal
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpuledger.parsing.arrays import to_numbers
from gpuledger.records.schemas import ATTEMPTS
from gpuledger.records.times import DAY_MS, HOUR_MS, Window, joined, local_day, to_ms

Basis = Literal["collected", "stated", "inferred"]

COVERS = pa.schema(
    [
        ("cluster", pa.string()),
        ("start_ms", pa.int64()),
        ("end_ms", pa.int64()),
        ("basis", pa.string()),
        # Where no cluster is named: nodes that its jobs ran on, by which the ledger places it.
        ("nodes", pa.list_(pa.string())),
        ("jobless", pa.bool_()),  # true where it was stated with no job; else null
    ]
)
# All that is needed of `ATTEMPTS` to judge a span.
JOB_TIMES = pa.schema(
    field
    for field in ATTEMPTS
    if field.name in {"source", "cluster", "job_id", "nodes", "gpus", "finished", "time_limit_s"}
    or field.name in {"submit_ms", "start_ms", "end_ms"}
)

LONGEST_LULL_MS = 7 * DAY_MS
# With this many jobs, a silence this many times their usual spacing is no chance.
_MANY_JOBS, _TELLING_SILENCE = 20, 10
_FEW_JOBS = 10  # among so few, only a long lead, of over a week, shows a job to be from before
_CONTROLLER = "scontrol"  # it lists the jobs of one moment, and forgets the rest
_POD_SOURCES = pa.array(["kubernetes", "kube_state"])

OPEN_JOBS = pa.schema(
    [
        ("cluster", pa.string()),
        ("job_id", pa.string()),
        ("start_ms", pa.int64()),
        ("listed_ms", pa.int64()),  # the last moment of the jobs and spans that came with it
        ("has_span", pa.bool_()),  # false: they were only a list of what ran at some moment
    ]
)


def cover(
    cluster: str | None, span: Window, basis: Basis, nodes: Iterable[str] = ()
) -> dict[str, Any]:
    """One row of `COVERS`."""
    return {
        "cluster": cluster,
        "start_ms": span.start_ms,
        "end_ms": span.end_ms,
        "basis": basis,
        "nodes": None if cluster else sorted(nodes) or None,
    }


def table_jobs(attempts: pa.Table) -> pa.Table:
    """Pods are no table of jobs: their readers say what they vouch for."""
    return attempts.filter(pc.invert(pc.is_in(attempts["source"], _POD_SOURCES)))


def inferred_covers(attempts: pa.Table, zone: ZoneInfo, now_ms: int) -> pa.Table:
    """What one table of `ATTEMPTS` vouches for, in each of its clusters.

    That is the whole local days from its first job to its last, less any stretch of over a week
    with no job. Jobs that reach in from before the export, or out past it, do not extend that.
    """
    listed = attempts.filter(pc.fill_null(pc.not_equal(attempts["source"], _CONTROLLER), True))
    rows = [
        cover(cluster, span, "inferred", _nodes_of(jobs))
        for cluster, jobs in _by_cluster(listed)
        for stretch in _Jobs.of(jobs).stretches()
        if (span := stretch.span(zone, now_ms))
    ]
    return pa.Table.from_pylist(rows, COVERS)


def stated_covers(attempts: pa.Table, span: Window) -> pa.Table:
    """The span that a user states, for each cluster of these `ATTEMPTS`."""
    rows = [cover(name, span, "stated", _nodes_of(jobs)) for name, jobs in _by_cluster(attempts)]
    return pa.Table.from_pylist(rows, COVERS)


def of_other_time(attempts: pa.Table, span: Window) -> Iterator[tuple[str | None, Window]]:
    """Each cluster whose jobs are no export of the span, with the time from their first to last.

    The export of the period before or after has a few jobs that reach into it, and no others.
    """
    for cluster, jobs in _by_cluster(attempts):
        submit, start, end = (
            to_numbers(jobs[name]) for name in ("submit_ms", "start_ms", "end_ms")
        )
        first = np.where(np.isnan(start), np.fmin(submit, end), start)
        first, end = first[~np.isnan(first)], end[~np.isnan(first)]
        before, after = (end <= span.start_ms) & (first < span.start_ms), first >= span.end_ms
        if not (before.any() or after.any()):
            continue
        reach_in = (first < span.start_ms).all() or not (end <= span.end_ms).any()
        runs_through = ((first <= span.start_ms) & (end >= span.end_ms)).any()
        if (before | after).all() or (reach_in and not runs_through):
            yield cluster, Window(int(first.min()), int(np.fmax(first, end).max()))


def spans_ms(covers: pa.Table) -> list[list[int]]:
    """The start and end of each stretch that these `COVERS` make together."""
    edges_ms = (covers[name].to_pylist() for name in ("start_ms", "end_ms"))
    return [[span.start_ms, span.end_ms] for span in joined(map(Window, *edges_ms))]


def _by_cluster(attempts: pa.Table) -> Iterator[tuple[str | None, pa.Table]]:
    column = attempts["cluster"]
    for name in sorted(pc.unique(column).to_pylist(), key=lambda name: name or ""):
        yield name, attempts.filter(column.is_null() if name is None else pc.equal(column, name))


def _nodes_of(jobs: pa.Table) -> Sequence[str]:
    nodes: list[str] = pc.unique(pc.list_flatten(jobs["nodes"])).drop_null().to_pylist()
    return nodes


@dataclass(frozen=True)
class _Jobs:
    """Jobs in order of their starts. One that never ran is a point, at the end of its wait."""

    arrival_ms: np.ndarray
    start_ms: np.ndarray
    end_ms: np.ndarray
    finished: np.ndarray

    @staticmethod
    def of(attempts: pa.Table) -> "_Jobs":
        submit, start, end, limit_s = (
            to_numbers(attempts[name])
            for name in ("submit_ms", "start_ms", "end_ms", "time_limit_s")
        )
        finished = pc.coalesce(attempts["finished"], attempts["end_ms"].is_valid()).to_numpy()
        # A record that never got its end says nothing of the time since.
        longest_ms = np.where(limit_s > 0, 1100 * limit_s + HOUR_MS, 365 * DAY_MS)
        runaway = ~finished & (end - start > longest_ms)
        start = np.where(finished & np.isnan(start), end, start)
        kept = np.flatnonzero(~np.isnan(start) & ~runaway)
        kept = kept[np.argsort(start[kept], kind="stable")]
        moments = np.fmin(submit, start), start, np.fmax(start, end)
        arrival_ms, start_ms, end_ms = (each[kept].astype(np.int64) for each in moments)
        return _Jobs(arrival_ms, start_ms, end_ms, finished[kept])

    def stretches(self) -> Iterator["_Jobs"]:
        lulls_ms = self.start_ms[1:] - np.maximum.accumulate(self.end_ms)[:-1]
        firsts = np.flatnonzero(lulls_ms > LONGEST_LULL_MS) + 1
        columns = (np.split(column, firsts) for column in vars(self).values())
        return (_Jobs(*stretch) for stretch in zip(*columns, strict=True))

    def span(self, zone: ZoneInfo, now_ms: int) -> Window | None:
        if not self.finished.any():  # a list of what runs now
            return None
        ends_ms, last_ms = self.end_ms[self.finished], int(self.end_ms.max())
        first_end_ms, last_arrival_ms = int(ends_ms.min()), int(self.arrival_ms.max())
        start_ms = _midnight_ms(self._first_start_ms(first_end_ms), zone)
        end_ms = _midnight_ms(max(last_ms - 1, int(self.start_ms[-1])), zone, days_on=1)
        # Nothing ends before an export's start, and nothing arrives after its end.
        if first_end_ms <= last_arrival_ms:
            if _is_telling(first_end_ms - start_ms, ends_ms):
                start_ms = max(start_ms, _midnight_ms(first_end_ms - 1, zone))
            if _is_telling(end_ms - last_arrival_ms, self.arrival_ms[self.arrival_ms >= start_ms]):
                end_ms = _midnight_ms(last_arrival_ms, zone, days_on=1)
        # The export was made during its last day, and cannot know the rest of it.
        if end_ms > now_ms or not self.finished[self.start_ms >= start_ms].all():
            end_ms = min(end_ms, last_ms, now_ms)
        return Window(start_ms, end_ms) if start_ms < end_ms else None

    def _first_start_ms(self, first_end_ms: int) -> int:
        """Of the jobs that began before any had ended, those far older than the rest are passed."""
        early = self.start_ms < max(first_end_ms, self.start_ms[0] + 1)
        starts_ms = self.start_ms[early]
        lead_ms = first_end_ms - starts_ms[-1]
        if len(early) < _FEW_JOBS:
            lead_ms = max(2 * lead_ms, LONGEST_LULL_MS)
        return int(starts_ms[starts_ms[-1] - starts_ms <= lead_ms][0])


def _is_telling(silence_ms: int, moments_ms: np.ndarray) -> bool:
    if len(moments_ms) < _MANY_JOBS:
        return False
    distinct = pc.count_distinct(moments_ms).as_py()
    spacing_ms = np.ptp(moments_ms) / max(1, distinct - 1)
    return bool(distinct >= _MANY_JOBS and silence_ms > _TELLING_SILENCE * spacing_ms)


def _midnight_ms(moment_ms: int, zone: ZoneInfo, days_on: int = 0) -> int:
    day = local_day(moment_ms, zone) + timedelta(days=days_on)
    return to_ms(datetime.combine(day, time(), zone))


def open_jobs(attempts: pa.Table, covers: pa.Table) -> pa.Table:
    """Those of `ATTEMPTS` that were read together, and claim these `COVERS`."""
    jobs = attempts.filter(pc.and_(attempts["start_ms"].is_valid(), attempts["end_ms"].is_null()))
    parts = [OPEN_JOBS.empty_table()]
    for cluster in pc.unique(jobs["cluster"]).to_pylist():
        unnamed = pc.field("cluster").is_null()
        own = jobs.filter(pc.field("cluster") == cluster if cluster else unnamed)
        near = unnamed | (pc.field("cluster") == cluster) if cluster else pc.scalar(True)
        others, spans = attempts.filter(near), covers.filter(near)
        moments = others["start_ms"], others["end_ms"], spans["end_ms"]
        listed_ms = max(pc.max(column).as_py() or 0 for column in moments)
        columns = [own[name] for name in ("cluster", "job_id", "start_ms")]
        columns += [pa.repeat(listed_ms, len(own)), pa.repeat(bool(len(spans)), len(own))]
        parts.append(pa.table(columns, schema=OPEN_JOBS))
    return pa.concat_tables(parts)
