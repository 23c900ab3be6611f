"""Cancelling or requeueing one attempt of a Slurm job."""

import re
from dataclasses import replace
from functools import cached_property

from gpuledger.config.collect import SlurmSource
from gpuledger.config.reclaim import Place
from gpuledger.reclaim.workloads import Attempt, Blocked, Declined, JobStatus, Workload
from gpuledger.sources.live import SourceError
from gpuledger.sources.slurm.live.client import Settings, SlurmClient

# The comment is the only free text, and comes last.
_FIELDS = (
    "JobID",
    "State",
    "StartTime",
    "UserName",
    "Partition",
    "Requeue",
    "BatchFlag",
    "Comment",
)
_OUR_NOTE = re.compile(r"\s*\[reclaimed by gpuledger: [^]]*]")
_REQUEST = re.compile(r"gpuledger\s*[:/=][^;]*|gpuledger[\s._-]*ext[^;]*|^\s*extend\s*[=:].*", re.I)
_LONGEST_COMMENT = 1000  # Slurm's limit is 1024 bytes


class Slurm:
    """The `Scheduler` of one Slurm cluster."""

    def __init__(self, source: SlurmSource) -> None:
        self._source, self._client = source, SlurmClient(source)

    @cached_property
    def _cluster(self) -> str:
        return self._source.cluster or Settings.of(self._client).cluster

    def runs(self, workload: Workload) -> bool:
        lead = workload.lead
        return lead.source in ("sacct", "scontrol") and lead.cluster == self._cluster

    def look(self, workload: Workload, place: Place | None) -> JobStatus | None:
        lead, job = workload.lead, self._job(workload.lead)
        if job is None or (job["State"], job["Partition"]) != ("RUNNING", lead.queue):
            return None
        written = _OUR_NOTE.sub("", job["Comment"])
        # The shell fetches the comment, so that the command holds no text of the owner's.
        kept = f'"$(squeue -h -j {lead.job_id} -o %k); "' if written else ""
        status = JobStatus(
            requests=[text.strip() for text in _REQUEST.findall(written)],
            how_to_ask=f"scontrol update JobId={lead.job_id} Comment={kept}gpuledger:extend=",
            comment=_REQUEST.sub("", written).strip("; "),
        )
        if place is None:
            return status
        if "+" in lead.job_id:
            return replace(status, barrier="it is a heterogeneous job")
        if place.slurm == "requeue" and "0" in (job["Requeue"], job["BatchFlag"]):
            return replace(status, barrier="it cannot be requeued")
        return replace(status, fate="requeued" if place.slurm == "requeue" else "cancelled")

    def restore_comment(self, workload: Workload, comment: str) -> None:
        if job := self._job(workload.lead):
            both = f"Comment={comment}; {job['Comment']}"
            self._client.run("scontrol", "update", f"JobId={workload.lead.job_id}", both)

    def free(self, workload: Workload, place: Place, status: JobStatus, reason: str) -> None:
        # Never the raw id: that of an array's last task names the whole array.
        job_id = workload.lead.job_id
        try:
            job = self._job(workload.lead)
            if job is None or self.look(workload, place) != status:
                raise Declined("the job has just changed")
            own = _OUR_NOTE.sub("", job["Comment"])
            comment = f"{own} [reclaimed by gpuledger: {reason}]".strip()
            if len(comment.encode()) <= _LONGEST_COMMENT:  # else the owner's words stay, not ours
                self._client.run("scontrol", "update", f"JobId={job_id}", f"Comment={comment}")
        except SourceError as error:
            raise Blocked(error.cause) from None
        if place.slurm == "requeue":
            self._client.run("scontrol", "requeue", job_id)
        else:
            self._client.run("scancel", "--state=RUNNING", job_id)

    def has_let_go(self, workload: Workload) -> bool:
        job = self._job(workload.lead)
        return job is None or job["State"] not in ("RUNNING", "SUSPENDED", "COMPLETING")

    def _job(self, attempt: Attempt) -> dict[str, str] | None:
        """The controller's record, if it is of this attempt."""
        if not re.fullmatch(r"[0-9]+([_+][0-9]+)?", attempt.job_id):
            return None
        job_id = str(attempt.raw_id) if "+" in attempt.job_id else attempt.job_id
        columns = ",".join(f"{name}:0|" for name in _FIELDS)
        try:
            text = self._client.run(
                "squeue", "--local", "-a", "-h", "-t", "all", f"--jobs={job_id}", "-O", columns
            )
        except SourceError as error:
            if "Invalid job id" in error.cause:
                return None
            raise
        cells = text.removesuffix("|\n").split("|", len(_FIELDS) - 1)
        job = dict(zip(_FIELDS, cells, strict=False))
        expected = attempt.raw_id, str(attempt.start_ms // 1000), attempt.user
        if tuple(map(job.get, ("JobID", "StartTime", "UserName"))) != expected:
            return None
        return job | {"Comment": "" if job["Comment"] == "(null)" else job["Comment"]}
