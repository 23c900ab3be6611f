"""When each job waited, and when it held its allocation."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from gpuledger.parsing.arrays import Mask, Numbers, is_among
from gpuledger.parsing.durations import HOUR_S
from gpuledger.parsing.files import InputFile
from gpuledger.parsing.local_times import Times, settle
from gpuledger.sources.slurm.values import (
    HOLDING,
    WAITING,
    JobRows,
    durations_s,
    read_stamps,
    whole_numbers,
)
from gpuledger.sources.zones import check_zone


@dataclass(frozen=True)
class JobTimes:
    """In seconds. `end` is NaN for an unfinished job whose own row does not date the export."""

    submit: Numbers
    eligible: Numbers
    start: Numbers
    end: Numbers
    suspended: Numbers
    limit: Numbers
    finished: Mask
    export: Numbers  # the export was made no earlier than this
    still_since: Numbers  # suspended from then until the export, on top of `suspended`
    hour_off: Mask  # Start and End do not fit Elapsed, in any zone that was tried
    faults: dict[str, Mask]


def job_times(rows: JobRows, state: pa.Array, file: InputFile) -> JobTimes:
    names = ("submit", "eligible", "start", "end", "suspendtime", "seen")
    stamps = {name: read_stamps(rows[name], file) for name in names}
    elapsed = np.fmax(whole_numbers(rows["elapsedraw"]), durations_s(rows["elapsed"]))
    suspended = np.fmax(whole_numbers(rows["suspended"]), durations_s(rows["suspended"]))
    submit_ms = stamps["submit"].ms
    submit, eligible = submit_ms / 1000, stamps["eligible"].after(submit_ms) / 1000
    changed, seen = stamps["suspendtime"].ms / 1000, stamps["seen"].ms / 1000
    held = elapsed + np.nan_to_num(suspended)
    starts = Times(stamps["start"].after(submit_ms), stamps["start"].second_pass_ms)
    start, end = (time_ms / 1000 for time_ms in settle(starts, stamps["end"], held * 1000))

    waiting, holding = is_among(state, WAITING), is_among(state, HOLDING)
    finished = ~waiting & ~holding
    if "end" in rows and "state" not in rows:
        finished = ~np.isnan(end)
    if "start" not in rows:
        start = end - held
    if "suspendtime" in rows:  # the controller keeps the last change, not the total
        before_change = changed - start - whole_numbers(rows["secspresuspend"])
        total = np.where(finished & ~np.isnan(elapsed), end - start - elapsed, before_change)
        suspended = np.where(np.isnan(before_change), 0, np.maximum(total, 0))
        held = elapsed + suspended

    # Some releases give a job that was cancelled in the queue a start equal to its end.
    no_nodes = is_among(rows["nodelist"], ("None assigned",))
    no_tres = is_among(rows["alloctres"], ("",)) & is_among(rows["nodelist"], ("",))
    start[waiting | ((no_nodes | no_tres) & ~(end > start) & finished)] = np.nan

    excess = end - start - held
    hour_off = stamps["end"].local & finished
    check_zone(file, start, end, np.where(hour_off, held, np.nan))
    hour_off &= (excess == -HOUR_S) | ((excess == HOUR_S) & ~np.isnan(suspended))
    by_elapsed = (~finished | np.isnan(end) | hour_off) & ~np.isnan(start + held)
    end = np.where(by_elapsed, start + held, end)
    waited = durations_s(rows.first("planned", "reserved"))
    queued = ~finished & np.isnan(start)
    end[queued] = np.where(waited > 0, eligible + waited, np.nan)[queued]

    faults = {f"{name.title()} is not a date and time": s.unreadable for name, s in stamps.items()}
    faults["the job ends before it starts"] = end < start
    faults["the job has finished but has no end"] = finished & ~np.isnan(start) & np.isnan(end)
    faults["the job has run but has no start"] = np.isnan(start) & ~waiting & (elapsed > 0)
    limit = np.fmax(whole_numbers(rows["timelimitraw"]) * 60, durations_s(rows["timelimit"]))
    limit[limit == 0] = np.nan
    export = np.fmax(np.where(finished, np.nan, end), seen)
    # In the controller, a suspended job's run time stands still and cannot date the export.
    still_since = np.where(is_among(state, ("SUSPENDED",)), changed, np.nan)
    end[~np.isnan(still_since)] = np.nan
    export = np.fmax(export, still_since)
    return JobTimes(
        submit,
        eligible,
        start,
        end,
        suspended,
        limit,
        finished,
        export,
        still_since,
        hour_off,
        faults,
    )
