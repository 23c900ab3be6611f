"""Turns job rows into attempts, and fills in what only the whole file can tell."""

from collections import Counter
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpuledger.errors import Notice
from gpuledger.parsing.accelerators import described
from gpuledger.parsing.arrays import Mask, is_among, matching, per_distinct, to_mask, to_numbers
from gpuledger.parsing.files import BadRows, InputFile
from gpuledger.records.batch import Batch, Record
from gpuledger.records.schemas import ATTEMPTS
from gpuledger.render.numbers import counted
from gpuledger.sources.host_lists import check_host_lists
from gpuledger.sources.slurm import job_gpus, job_usage
from gpuledger.sources.slurm.job_times import JobTimes, job_times
from gpuledger.sources.slurm.values import FAILED, JobRows, state_word, whole_numbers

_ISSUES = {
    "hour_off": (
        "Start and End are an hour off Elapsed in {jobs}, though no clocks are known to have "
        "changed then. Elapsed was used."
    ),
    "host_list": (
        "the host list of {jobs} is unreadable or does not match the node count. "
        "Their GPUs are counted, but on no node. {cure}"
    ),
    "jobstats": (
        "the Jobstats summary of {jobs} is damaged, cut short or too large, "
        "so their activity is unknown. {cure}"
    ),
    "rows_in_text": (
        "the name or other free text of {jobs} holds lines that look like jobs. "
        "They were read as text."
    ),
    "slurm_error": "Slurm reported an error in it, so jobs may be missing. {cure}",
}

_COPIED = {
    "cluster": "cluster",
    "raw_id": "jobidraw",
    "user": "user",
    "team": "account",
    "queue": "partition",
    "qos": "qos",
    "name": "jobname",
    "reservation": "reservation",
    "comment": "comment",
}
_HELD_BACK = ("JobHeldUser", "JobHeldAdmin", "Dependency", "DependencyNeverSatisfied", "BeginTime")


class Attempts:
    """Collects one file's jobs."""

    def __init__(
        self, file: InputFile, source: str, cure: str, *, gpus_accounted: bool = False
    ) -> None:
        self.file, self.source, self.cure = file, source, cure
        self.bad = BadRows(file)
        self.issues: Counter[str] = Counter()  # how many jobs have each of `_ISSUES`
        self._steps = _StepTally()
        self._tables: list[pa.Table] = []
        self._export_s = [np.nan]  # of each export in the file
        self._gpus_accounted = gpus_accounted
        self._unread: set[str] = set()  # resources that look like GPUs

    def next_export(self) -> None:
        self._export_s.append(np.nan)

    def add(self, rows: JobRows) -> None:
        if not len(rows) or not len(rows := self._steps.set_aside(rows)):
            return
        check_host_lists(rows["nodelist"], self.file.path)
        state = per_distinct(rows["state"], state_word, pa.string())
        times = job_times(rows, state, self.file)
        good = np.ones(len(rows), dtype=np.bool_)
        for cause, faulty in times.faults.items():
            for line in rows.lines[faulty & good]:
                self.bad.add(int(line) or None, cause)
            good &= ~faulty
        self._export_s[-1] = np.fmax.reduce(times.export[good], initial=self._export_s[-1])
        self.issues["hour_off"] += int(times.hour_off.sum())
        columns = {name: rows.text(source) for name, source in _COPIED.items()}
        columns |= self._holdings(rows, times) | {
            "source": pa.repeat(self.source, len(rows)),
            "job_id": rows.first("jobid", "jobidraw"),
            # A star marks the user's default key.
            "project": per_distinct(rows["wckey"], lambda k: k.lstrip("*") or None, pa.string()),
            "state": state,
            "submit_ms": times.submit * 1000,
            "eligible_ms": times.eligible * 1000,
            "start_ms": times.start * 1000,
            "end_ms": times.end * 1000,
            "finished": times.finished,
            "suspended_s": times.suspended,
            "time_limit_s": times.limit,
            "restarts": np.minimum(whole_numbers(rows["restarts"]), 2**31 - 1),
            "failed_steps": whole_numbers(rows["failedsteps"]),
            "export": np.full(len(rows), len(self._export_s) - 1),
            "still_since_s": times.still_since,
            "good": good,
        }
        arrays = {
            name: pa.array(values, from_pandas=True) if isinstance(values, np.ndarray) else values
            for name, values in columns.items()
        }
        self._tables.append(pa.table(arrays))

    def finish(self) -> Iterator[Record]:
        if not self._tables:
            yield from self.bad.finish(0, self.cure)
            if self._steps.listed:
                raise self.file.error("it lists job steps but none of their jobs", self.cure)
            hint = "Check its period, and that you may see all users' jobs (-a, PrivateData)."
            yield Notice("no_jobs", f"{self.file.path.name} lists no jobs. {hint}")
            return
        table = self._steps.count_into(pa.concat_tables(self._tables))
        if self.bad.count:
            table = table.filter(table["good"])
        yield from self.bad.finish(len(table), self.cure)
        table = self._completed(table)
        yield Batch("attempts", table)
        for code, count in (+self.issues).items():
            text = _ISSUES[code].format(jobs=counted(count, "job"), cure=self.cure)
            yield Notice(code, f"{self.file.path.name}: {text}")
        if self._unread:
            yield Notice(
                "gpu_resource_unknown",
                f"{self.file.path.name}: jobs hold or ask for {described(self._unread)}. Only "
                "gres/gpu, gres/shard and gres/mps are counted, so the GPUs of a job with none of "
                "those are unknown. Give such jobs as a jobs table.",
            )

    def _holdings(self, rows: JobRows, times: JobTimes) -> dict[str, pa.Array]:
        started = ~np.isnan(times.start)
        held = job_gpus.counted(rows["alloctres"], rows["allocgres"])
        gpus = to_numbers(held.field("gpus"))
        granted = started & ~np.isnan(gpus)  # which says more: a bare request may get slices
        request = pc.if_else(granted, "", rows["reqtres"])
        requests = job_gpus.counted(request, rows[""])
        asked = to_numbers(requests.field("gpus"))
        unread = pc.coalesce(held.field("unread"), requests.field("unread"))
        self._unread.update(pc.unique(unread.flatten()).to_pylist())
        self._gpus_accounted |= bool((gpus > 0).any() or (asked > 0).any())
        wanted = (asked > 0) | to_mask(pc.match_substring(rows["reqgres"], "gpu"))
        wanted |= to_mask(unread.is_valid())
        recorded = ~is_among(rows["alloctres"], ("",)) | ("alloctres" not in rows)
        requested = np.where(asked > 0, asked, gpus)
        requested *= job_gpus.tasks_per_row(rows.first("jobid", "jobidraw"))
        requested[~started & _never_eligible(rows, times)] = 0
        nodes, wrong = job_gpus.node_lists(rows, started)
        summaries, damaged = job_gpus.jobstats(rows)
        self.issues.update(host_list=int(wrong.sum()), jobstats=damaged)
        holdings = {field.name: held.field(field.name) for field in held.type}
        del holdings["unread"]
        return holdings | {
            "gpus": np.where(started, gpus, np.nan),
            "requested_gpus": requested,
            "nodes": nodes,
            "placement": job_gpus.placements(rows, gpus, nodes),
            **summaries,
            **job_usage.held(pc.if_else(started, rows["alloctres"], rows["reqtres"])),
            "total_cpu_s": pa.array(job_usage.total_cpu_s(rows, times.finished), from_pandas=True),
            # Whether naming no GPU means having none, given that GPUs are accounted at all.
            "held_none": ~started | (recorded & ~wanted),
            "asked_none": ~wanted & ((started & recorded) | ~is_among(rows["reqtres"], ("",))),
        }

    def _completed(self, table: pa.Table) -> pa.Table:
        columns = dict(zip(table.column_names, table.columns, strict=True))
        columns["used_cpu_s"] = pc.coalesce(table["used_cpu_s"], table["total_cpu_s"])
        if self._gpus_accounted:
            for name, none in (("gpus", "held_none"), ("requested_gpus", "asked_none")):
                columns[name] = pc.coalesce(table[name], pc.if_else(table[none], 0.0, None))
        export_s = pa.array(self._export_s, pa.float64(), from_pandas=True).take(table["export"])
        export_ms = pc.max_element_wise(
            pc.multiply(export_s, 1000),
            pc.if_else(
                export_s.is_valid(), pc.coalesce(table["start_ms"], table["submit_ms"]), None
            ),
        )
        columns["end_ms"] = pc.coalesce(
            table["end_ms"], pc.if_else(table["finished"], None, export_ms)
        )
        still_s = pc.max_element_wise(pc.subtract(export_s, table["still_since_s"]), 0.0)
        columns["suspended_s"] = pc.add(table["suspended_s"], still_s)
        fields = [field for field in ATTEMPTS if field.name in columns]
        return pa.table([columns[f.name].cast(f.type) for f in fields], schema=pa.schema(fields))


class _StepTally:
    def __init__(self) -> None:
        self.listed = False
        self._jobs_seen = 0
        self._failed: list[pa.Table] = []
        self._usage = job_usage.StepUsage()

    def set_aside(self, rows: JobRows) -> JobRows:
        """The rows of jobs alone."""
        ids = rows.first("jobid", "jobidraw")
        step = matching(ids, r"^[^.\[]*\.")
        if step.any():
            self.listed = True
            failed = step & matching(rows["state"], "|".join(FAILED))
            # The extern step only holds the job's processes, and is often killed at its end.
            failed &= ~to_mask(pc.ends_with(ids, ".extern"))
            positions = self._jobs_seen + np.cumsum(~step) - 1
            self._usage.add(rows, step, positions)
            above = positions[failed]
            job_ids = pc.list_element(pc.split_pattern(ids.filter(failed), "."), 0)
            self._failed.append(pa.table({"job_id": job_ids, "above": np.maximum(above, 0)}))
        self._jobs_seen += int((~step).sum())
        return rows.where(~step)

    def count_into(self, jobs: pa.Table) -> pa.Table:
        """A step belongs to the job above it, which tells attempts apart; else to its id."""
        if not self.listed:
            return jobs
        failed, ids = pa.concat_tables(self._failed), jobs["job_id"]
        in_order = pc.equal(ids.take(failed["above"]), failed["job_id"])
        owners = pc.if_else(in_order, failed["above"], pc.index_in(failed["job_id"], ids))
        counts = np.bincount(owners.drop_null().to_numpy().astype(np.int64), minlength=len(jobs))
        jobs = self._usage.fill_in(jobs)
        return jobs.drop_columns("failed_steps").append_column("failed_steps", pa.array(counts))


def _never_eligible(rows: JobRows, times: JobTimes) -> Mask:
    never = (np.isnan(times.eligible) & ("eligible" in rows)) | (times.eligible > times.end)
    return np.asarray(never | (~times.finished & is_among(rows["reason"], _HELD_BACK)))
