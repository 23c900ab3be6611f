"""Tells text that poses as a row or a header, where a user could foresee the delimiter."""

import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpuledger.errors import Notice
from gpuledger.parsing.arrays import matching, to_mask
from gpuledger.parsing.files import BadRows, InputFile
from gpuledger.sources.slurm import EXPORT_CURE
from gpuledger.sources.slurm.sacct_layout import ANY_FREE, Layout
from gpuledger.sources.slurm.values import JobRows

_MOST_ROWS_IN_A_NAME = 20
_MOST_OUT_OF_ORDER = 0.01  # beyond this share of rows, someone has sorted the file anew


def without_forged(rows: JobRows, layout: Layout, bad: BadRows) -> JobRows:
    """Leave out rows that sacct cannot have put where they are.

    It lists jobs by their submission, and Slurm numbers them in that order. So no real row has a
    higher number than the jobs on both sides of it, yet an earlier submission than either.
    """
    if "submit" not in rows or not set(layout.names) & set(ANY_FREE):
        return rows
    is_job = ~to_mask(pc.match_substring(rows.first("jobid", "jobidraw"), "."))
    jobs = rows.where(is_job)
    # Epoch seconds and ISO dates both sort as text.
    drops = np.flatnonzero(to_mask(pc.less(jobs["submit"][1:], jobs["submit"][:-1])))
    if len(drops) > max(_MOST_ROWS_IN_A_NAME, _MOST_OUT_OF_ORDER * len(jobs)):
        return rows
    forged = {line for above in drops.tolist() for line in _lines_out_of_place(jobs, above)}
    for line in sorted(forged):
        bad.add(line, "sacct lists no job with this id and time here, so it is part of a name")
    return rows.where(~np.isin(rows.lines, list(forged))) if forged else rows


def is_forgeable(layout: Layout) -> bool:
    """Whether users write a column, and know the delimiter."""
    by_users = set(ANY_FREE) - {"admincomment", "systemcomment"}
    return not layout.is_secret and bool(by_users & set(layout.names))


def check_forgeable(file: InputFile, attempts: pa.Table) -> Iterator[Notice]:
    """Refuse an export that is proven forged, and tell of one in which a forgery would not show."""
    job = ["cluster", "job_id", "submit_ms"]
    users = attempts.group_by(job).aggregate([("user", "min"), ("user", "max")])
    twice = pc.and_(
        pc.not_equal(users["user_min"], users["user_max"]), users["submit_ms"].is_valid()
    )
    for row in users.filter(twice)[:1].to_pylist():
        raise file.error(
            f"job {row['job_id']} is listed for both {row['user_min']!r} and {row['user_max']!r}, "
            "so one of those rows is forged by a job's name",
            EXPORT_CURE,
        )
    # One user of one account could bill only themselves.
    if any(len(pc.unique(attempts[owner])) > 1 for owner in ("user", "team", "project")):
        yield Notice(
            "forgeable",
            f"{file.path.name} has text that users write, and a delimiter that they can guess. A "
            "job's name can then forge a row that bills another team and looks like any other. "
            "Before you bill, replace it with an export made with "
            '--delimiter="|$(shuf -n1 -i1-999999999999)|" and ExitCode as the last column.',
        )


def is_forged_header(header: Layout, layout: Layout, below: pa.Array) -> bool:
    """Whether the lines `below`, up to the next header, end in a row of the export above."""
    if header == layout or not set(layout.names) & set(ANY_FREE):
        return False
    last = below.filter(matching(below, r"\S"))[-1:]
    fits_above, fits_below = (
        matching(each.with_one_delimiter(last), each.row_pattern(ANY_FREE)).any()
        for each in (layout, header)
    )
    return bool(fits_above and not fits_below)


def _lines_out_of_place(jobs: JobRows, above: int) -> list[int]:
    """Those right after the row `above`, if the export then goes on where that row left off."""
    span = slice(above, above + _MOST_ROWS_IN_A_NAME + 2)
    ids = jobs.first("jobid", "jobidraw")[span].to_pylist()
    numbers = [int(re.split(r"\D", job_id)[0][:18]) for job_id in ids]
    submits, clusters = (jobs[name][span].to_pylist() for name in ("submit", "cluster"))
    below = next((n for n in range(1, len(ids)) if submits[n] >= submits[0]), 0)
    sortable = all(re.fullmatch(r"\d{10}|\d{4}-\d\d-\d\dT.{8}", s) for s in submits[: below + 1])
    if below < 2 or not sortable or len(set(clusters[: below + 1])) > 1:
        return []
    if not numbers[0] <= numbers[below] < min(numbers[1:below]):
        return []
    lines: list[int] = jobs.lines[above + 1 : above + below].tolist()
    return lines
