"""The ledger's `overhead` opened into causes, for the jobs that have a trace."""

import math
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from gpuledger.explain.causes import Cause
from gpuledger.explain.profile import CAUSES, MEANINGS, Profile
from gpuledger.explain.stored import traced_jobs
from gpuledger.ledger.selection import Row as Sums
from gpuledger.ledger.selection import Selection
from gpuledger.ledger.wording import listing
from gpuledger.render.document import Document, Row, Section, Segment, Table, Text
from gpuledger.render.numbers import DASH, counted, hours, money, percent

UNTRACED = "untraced"  # the overhead of jobs that have no trace
_MEANINGS = MEANINGS | {
    "math": "math kernels, short of the GPU's peak",
    "data": "waits for the loader that telemetry counts as active",
    "host": "waits for the CPU that telemetry counts as active",
    UNTRACED: "jobs that have no trace",
}
_IDLE = ("data", "host")
_VISIBLE = 0.0005


@dataclass(frozen=True)
class Part:
    cause: str
    gpu_hours: float
    cost: float | None


@dataclass(frozen=True)
class TracedJob:
    cluster: str | None
    job_id: str
    ranks: int  # that were traced
    steps: int
    causes: list[Cause]  # of the profiled time
    hides_recompute: bool  # its effective time comes from counters, and holds some recomputation


@dataclass(frozen=True)
class Overhead:
    """`parts` sum to `gpu_hours` and to `cost`. Without a traced job there are none."""

    gpu_hours: float
    cost: float | None
    parts: list[Part]  # the largest first
    jobs: list[TracedJob]
    one_job: bool
    currency: str
    warnings: list[str]  # of traces that fit no job

    def is_measured(self, cause: str) -> bool:
        """False where no job's trace could show it, so that its time is under other causes."""
        told = (one for job in self.jobs for one in job.causes if one.measured)
        return cause == UNTRACED or any(one.cause == cause for one in told)

    def document(self) -> Document | None:
        """As a part of a report or a job."""
        blocks, as_json = partial(_blocks, self), partial(_json, self)
        return Document("Overhead by cause", blocks, as_json) if self.jobs else None


def split_overhead(entries: Selection) -> Overhead:
    traced, total = traced_jobs(entries.book), entries.total
    keys = "".join(f"{key:d}, " for key in traced.in_window(entries.window))
    own = entries.sums(["job_key"], f"job_key IN ({keys}NULL)") if keys else []
    seconds, costs = dict.fromkeys(CAUSES, 0.0), dict.fromkeys(CAUSES, 0.0)
    jobs, cost = [], entries.figures(total).cost["overhead"]
    for sums in sorted(own, key=lambda row: (-row["overhead_s"], row["job_key"])):
        job, (profile, causes) = traced.jobs[sums["job_key"]], traced.explained(sums["job_key"])
        ranks, steps = len(profile.ranks), len(profile.steps)
        hides = sums["logged_s"] < sums["rated_s"] / 2 and profile.shares["recompute"] > 0.01
        jobs.append(TracedJob(job.cluster, job.job_id, ranks, steps, causes, hides))
        for cause, share in overhead_shares(profile, sums).items():
            seconds[cause] += share * sums["overhead_s"]
            costs[cause] += share * (sums["overhead_cost"] or 0)
    names = sorted(CAUSES, key=lambda cause: -seconds[cause])
    is_one = entries.one_job and entries.count_jobs() == 1  # and not an array's tasks
    if not is_one:
        names.append(UNTRACED)
        seconds[UNTRACED] = max(total["overhead_s"] - sum(row["overhead_s"] for row in own), 0)
        costs[UNTRACED] = max((cost or 0) - sum(row["overhead_cost"] or 0 for row in own), 0)
    gpu_hours = total["overhead_s"] / 3600
    parts = map(
        Part,
        names,
        _adding_up([seconds[name] / 3600 for name in names], gpu_hours),
        [None] * len(names) if cost is None else _adding_up([costs[n] for n in names], cost),
    )
    warnings = [] if entries.one_job and jobs else traced.warnings
    currency = entries.book.config.currency
    return Overhead(gpu_hours, cost, [*parts] if jobs else [], jobs, is_one, currency, warnings)


def overhead_shares(profile: Profile, sums: Sums) -> dict[str, float]:
    """The share of a job's overhead that each cause has.

    The trace is stretched over the job's measured time. What the ledger has on other lines is then
    taken out: effective time from the math, and idle time from `data` and `host`.
    """
    shares, active_s = profile.shares, sums["overhead_s"] + sums["effective_s"]
    if sums["overhead_s"] <= 0:
        return dict.fromkeys(CAUSES, 0.0)
    idle_s = sums["idle_s"] * active_s / max(sums["active_s"], active_s)
    idle_share = sum(shares[cause] for cause in _IDLE)
    hidden_s = max(idle_share * (active_s + idle_s) - idle_s, 0)
    busy_scale_s = (active_s - hidden_s) / ((1 - idle_share) or 1)
    seconds = {
        cause: shares[cause] * (hidden_s / (idle_share or 1) if cause in _IDLE else busy_scale_s)
        for cause in CAUSES
    }
    # Counters, unlike logs, take recomputed multiplications for effective time.
    by_counters = 1 - min(sums["logged_s"] / (sums["rated_s"] or 1), 1)
    again = (
        by_counters * sum(one.recomputed_math_ms for one in profile.summaries) / profile.total_ms
    )
    for cause, share in (("math", shares["math"]), ("recompute", again)):
        done_s = sums["effective_s"] * share / ((shares["math"] + again) or 1)
        seconds[cause] = max(seconds[cause] - done_s, 0)
    whole_s = sum(seconds.values())
    return {cause: seconds[cause] / (whole_s or 1) for cause in CAUSES}


def _adding_up(values: Sequence[float], whole: float) -> list[float]:
    """With what rounding left over given to the largest."""
    rest, largest = whole - math.fsum(values), values.index(max(values))
    return [value + rest * (at == largest) for at, value in enumerate(values)]


def _blocks(found: Overhead, page: bool) -> list[Section]:
    first = found.jobs[0]
    steps = counted(first.steps, "profiled step") if first.steps else "the profiled time"
    scaled = f"Scaled from {steps} of {counted(first.ranks, 'rank')}"
    if not found.one_job:
        ids = listing([job.job_id for job in found.jobs], 3)
        scaled = f"Scaled from the profiled steps of job{'s' * (len(found.jobs) > 1)} {ids}"
    more = f"`gpuledger explain --job {shlex.quote(first.job_id)}` says what to change."
    shown = [part for part in found.parts if part.gpu_hours > _VISIBLE * found.gpu_hours / 100]
    if not shown:
        largest = first.causes[0]
        text = (
            f"The trace of job {first.job_id} loses most to {largest.cause}: "
            f"{percent(largest.lost_share)} of its time. The ledger has no overhead to split."
        )
        return [Section("Overhead by cause", [f"{text} {more}"], name="causes")]
    notes = [f"{scaled}."]
    if any(job.hides_recompute for job in found.jobs):
        notes.append(
            "The GPUs' counters count recomputation as effective time, so only part of "
            "`recompute` is overhead."
        )
    if untold := [cause for cause in CAUSES if not found.is_measured(cause)]:
        notes.append(f"Not told apart, and counted under other causes: {listing(untold, 9)}.")
    blocks = [_table(found, shown), Text(" ".join([*notes, more]), "note")]
    if found.one_job or page:
        return [Section("Overhead by cause", blocks, name="causes")]
    traced = [part for part in shown if part.cause != UNTRACED]
    amounts = ", ".join(f"{part.cause} {_amount(found, part)}" for part in traced[:3])
    summary = f"{scaled}: {amounts or 'none'}{', …' * (len(traced) > 3)}"
    return [Section("Overhead by cause", blocks, summary=[summary], name="causes")]


def _amount(found: Overhead, part: Part) -> str:
    return f"{hours(part.gpu_hours)} h" if part.cost is None else money(part.cost, found.currency)


def _table(found: Overhead, shown: Sequence[Part]) -> Table:
    def cells(part: Part) -> list[str]:
        share = percent(part.gpu_hours / found.gpu_hours, 1)
        cost = DASH if part.cost is None else money(part.cost, found.currency, found.cost)
        return [part.cause, hours(part.gpu_hours, found.gpu_hours), share, cost][:columns]

    columns = 3 if found.cost is None else 4
    whole = cells(Part("overhead", found.gpu_hours, found.cost))
    rows, start = [Row(whole, [Segment("overhead", 1)], style="strong")], 0.0
    for part in shown:
        share = part.gpu_hours / found.gpu_hours
        bar = [Segment(part.cause, share, "overhead" if part.cause == UNTRACED else "")]
        rows.append(Row(cells(part), bar, _MEANINGS[part.cause], depth=1, bar_start=start))
        start += share
    return Table(["cause", "GPU-hours", "share", "cost"][:columns], rows, tree=True)


def _part_json(found: Overhead, part: Part) -> dict[str, Any]:
    measured = found.is_measured(part.cause)
    return {
        "cause": part.cause,
        "share": part.gpu_hours / found.gpu_hours if measured and found.gpu_hours else None,
        "gpu_hours": part.gpu_hours if measured else None,
        "cost": part.cost if measured else None,
        "scaled": part.cause != UNTRACED,
        "measured": measured,
    }


def _json(found: Overhead) -> dict[str, Any]:
    return {
        "overhead_causes": [_part_json(found, part) for part in found.parts],
        "traces": [
            {
                "job_id": job.job_id,
                "cluster": job.cluster,
                "ranks": job.ranks,
                "steps": job.steps,
                "shares": {one.cause: one.share if one.measured else None for one in job.causes},
            }
            for job in found.jobs
        ],
    }
