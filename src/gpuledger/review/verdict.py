"""The review of a job: how it ended, whether it used its GPUs, and what it should ask for."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from gpuledger.config import Config
from gpuledger.findings import Finding
from gpuledger.ledger.results import JobReport
from gpuledger.records.times import from_ms
from gpuledger.render import dates
from gpuledger.render.numbers import counted, percent, quantity
from gpuledger.review.needs import (
    SHORTEST_JUDGED_S,
    GpuFacts,
    Need,
    Needs,
    is_out_of_memory,
    needs_of,
)
from gpuledger.review.request import request_lines
from gpuledger.review.runs import Run
from gpuledger.sources.present import Waiting
from gpuledger.sources.slurm.values import array_tasks

_LEAST_COVERAGE = 0.5
_LARGEST_POOL = 16  # GPUs on a node; where they are all nearly still, so is each
_WASTED_SHARE = 0.25
_OF_IDLE_GPUS = ("hung", "idle_holder", "partly_idle")  # findings
_ENDINGS = {
    "COMPLETED": "It completed in {}.",
    "FAILED": "It failed after {}.",
    "TIMEOUT": "It was stopped at its time limit, after {}.",
    "OUT_OF_MEMORY": "It ran out of memory after {}.",
    "CANCELLED": "It was cancelled after {}.",
    "PREEMPTED": "It was preempted after {}.",
    "EVICTED": "It was evicted after {}.",
    "NODE_FAIL": "A node failed under it after {}.",
    "REQUEUED": "It was requeued after {}.",
    "SUSPENDED": "It is suspended, and still holds its GPUs.",
}
_AT_THE_LIMIT = (
    "Its partition or QOS allows no more time, so go on from a checkpoint in another job."
)
_STATES = {"PENDING": "waiting", "TIMEOUT": "timed out", "NODE_FAIL": "lost a node"}


@dataclass(frozen=True)
class Review:
    verdict: str
    is_wasteful: bool
    needs: Needs | None
    request: list[str]
    activity: float | None  # of the job's own GPUs; None where that is not known
    waiting: Sequence[Waiting]
    tasks: dict[str, str]  # of an array: each task's or waiting range's state
    unit: str = ""  # "task" or "pod", where the needs are those of one among several
    is_running: bool = False
    has_completed: bool = False  # it, or one of its tasks


def review(
    report: JobReport,
    runs: Sequence[Run],
    findings: Sequence[Finding],
    waiting: Sequence[Waiting] | None,
    config: Config,
    most_time_s: float | None = None,
) -> Review:
    """`waiting` is what the scheduler has in its queue of this job; None if it was not asked."""
    facts = _gpu_facts(report, findings, config)
    needs = needs_of(runs, facts, most_time_s) if runs else None
    ran = [run for run in runs if run.start_ms is not None]
    tasks = _task_states(runs, waiting) if report.is_array else {}
    # kube-state-metrics records no end for a pod that was deleted.
    is_running = any(not (run.finished or run.runaway or run.state == "VANISHED") for run in ran)
    use, is_wasteful = _use(report, needs, facts, findings, config, is_running)
    queued = [
        _wait(one, "Tasks are" if tasks else "It is", report.timezone) for one in waiting or ()
    ]
    ending = _of_array(tasks) if tasks else _ending(report, runs, needs, is_running, bool(queued))
    timed_out = (run for run in ran if run.state == "TIMEOUT")
    if most_time_s and not facts.is_stuck and any(r.time_limit_s == most_time_s for r in timed_out):
        ending += f" {_AT_THE_LIMIT}"
    is_long = bool(needs and (needs.time_s.used or 0) >= SHORTEST_JUDGED_S)
    pods = {run.alias for run in ran if run.is_pod}
    return Review(
        verdict=" ".join(filter(None, [ending, *dict.fromkeys(queued), use if ran else ""])),
        is_wasteful=is_wasteful and is_long and report.job.kind != "inference",
        needs=needs,
        request=request_lines(needs, ran[-1]) if needs and ran else [],
        activity=facts.activity,
        waiting=waiting or (),
        tasks=tasks,
        unit="task" if tasks else "pod" if len(pods) > 1 else "",
        is_running=is_running,
        has_completed=any(run.state == "COMPLETED" for run in ran),
    )


def task_counts(tasks: dict[str, str]) -> Counter[str]:
    """By state. A range that Slurm cut short counts as one."""
    counts = Counter[str]()
    for job_id, state in tasks.items():
        counts[state] += (array_tasks(job_id) or 1) if "[" in job_id else 1
    return counts


def _gpu_facts(report: JobReport, findings: Sequence[Finding], config: Config) -> GpuFacts:
    figures, idle = report.job.figures, config.findings.samples.idle
    activity, coverage = figures.ratios.get("activity"), figures.ratios.get("coverage") or 0
    is_anothers = figures.is_pooled and (activity or 0) >= idle / _LARGEST_POOL
    if coverage < _LEAST_COVERAGE or is_anothers:
        activity = None
    catalog = config.catalog()
    gpus = [catalog.find(name) for name in {use.gpu_model or "" for use in report.gpus}]
    sizes = {gpu and gpu.memory_gb for gpu in gpus}
    size_gib = sizes.pop() if len(sizes) == 1 else None
    own = [use for use in report.gpus if not use.figures.pooled_gpu_hours]
    peaks = [use.peak_memory_mib for use in own if use.peak_memory_mib is not None]
    is_still = activity is not None and activity < idle
    return GpuFacts(
        activity,
        is_stuck=is_still or any(finding.kind == "hung" for finding in findings),
        memory_mib=Need(
            size_gib * 1024 * min(report.job.gpus or 1, 1) if size_gib else None,
            max(peaks, default=None),
        ),
        # A finding counts the GPUs of all its pods, and a request is for one.
        unused=0 if report.is_array or _has_several_pods(report) else _unused_gpus(findings),
    )


def _has_several_pods(report: JobReport) -> bool:
    return any((attempt.pods or 0) > 1 for attempt in report.attempts)


def _unused_gpus(findings: Sequence[Finding]) -> int:
    counts = (
        int(fact.value)
        for finding in findings
        for fact in finding.evidence
        if finding.kind == "partly_idle" and fact.name == "unused_gpus"
    )
    return min(counts, default=0)


def _use(
    report: JobReport,
    needs: Needs | None,
    facts: GpuFacts,
    findings: Sequence[Finding],
    config: Config,
    is_running: bool,
) -> tuple[str, bool]:
    """What its GPUs did, and whether that is waste."""
    figures, limits = report.job.figures, config.findings
    if report.job.gpus == 0:
        return "It used no GPUs.", False
    many = report.is_array or report.job.gpus != 1
    gpus, so_far = "Its GPUs" if many else "Its GPU", " so far" * is_running
    if any(finding.kind == "hung" for finding in findings):
        return "It hung: its GPUs looked busy, but did no work.", True
    if facts.activity is None:
        if (figures.ratios.get("coverage") or 0) >= _LEAST_COVERAGE:
            pooled = f"Pooled with theirs, its activity is {percent(figures.ratios['activity'])}."
            return f"{gpus} cannot be told from those of other jobs on its nodes. {pooled}", False
        amount = "Too little" if figures.ratios.get("coverage") else "None"
        return f"{amount} of its GPU time was measured, so its use is unknown.", False
    if facts.activity < limits.samples.idle and not (needs and needs.gpus.used):
        return f"{gpus} sat idle{so_far}: check that the program can use a GPU.", True
    busy = f"busy {percent(facts.activity)} of the time{so_far}"
    if needs and needs.gpus.asked and needs.gpus.used and needs.gpus.used < needs.gpus.asked:
        held, used = needs.gpus.asked, needs.gpus.used
        whose = (
            "each task's" if report.is_array else "each pod's" if held != report.job.gpus else "its"
        )
        return f"Only {quantity(used)} of {whose} {quantity(held)} GPUs worked{so_far}.", True
    if _has_several_pods(report) and (unused := _unused_gpus(findings)):
        return f"{unused:,} of its {quantity(report.job.gpus)} GPUs never worked{so_far}.", True
    were = "were" if many else "was"
    idle_hours = sum(one.gpu_hours for one in findings if one.kind in _OF_IDLE_GPUS)
    if facts.activity < limits.idle_holder.busy_share:
        return f"{gpus} {were} mostly idle: {busy}.", True
    if idle_hours >= _WASTED_SHARE * (figures.gpu_hours.get("allocated") or 0) > 0:
        return f"{gpus} sat idle for long stretches, and {were} {busy}.", True
    more = " Its findings show how to do better." * bool(findings)
    return f"{gpus} {were} {busy}.{more}", False


def _ending(
    report: JobReport, runs: Sequence[Run], needs: Needs | None, is_running: bool, is_queued: bool
) -> str:
    ran = [run for run in runs if run.start_ms is not None]
    state = report.job.state
    if not runs or (is_queued and not is_running):
        return ""
    if not is_running and any(not run.finished and run.start_ms is None for run in runs):
        return "It is waiting to start."
    if not ran:
        return (
            "It was cancelled before it started." if state == "CANCELLED" else "It never started."
        )
    if ran[-1].runaway:
        return "Its end was never recorded."
    took_s = needs.time_s.used if needs else None
    if _has_several_pods(report):  # which come and go within an attempt
        spans = [(one.start, one.end) for one in report.attempts if one.start]
        seconds = [(end - start).total_seconds() for start, end in spans if end]
        took_s = sum(seconds) if len(seconds) == len(spans) else None
    took = dates.duration(took_s)
    if is_running and state != "SUSPENDED":
        return f"It has {'held GPUs' if is_queued else 'been running'} for {took}."
    if state == "FAILED" and is_out_of_memory(ran[-1]):
        return f"It failed after {took}, with its memory full."
    return _ENDINGS.get(state or "", "It ran for {}.").format(took)


def _wait(waiting: Waiting, who: str, timezone: str) -> str:
    expected = ""
    if waiting.expected_start_ms:
        start = dates.moment(from_ms(waiting.expected_start_ms), timezone)[:16]
        expected = f" The scheduler expects a start at {start}."
    return f"{who} waiting ({waiting.reason}). {waiting.why}{expected}"


def _task_states(runs: Sequence[Run], waiting: Sequence[Waiting] | None) -> dict[str, str]:
    states = {run.job_id: run.state or "UNKNOWN" for run in runs}
    if waiting is None:
        return states
    # Accounting lags behind the queue, and leaves out tasks that may not start yet.
    kept = {key: state for key, state in states.items() if state != "PENDING" or "[" not in key}
    return kept | {one.job_id: "PENDING" for one in waiting}


def _of_array(tasks: dict[str, str]) -> str:
    counts = task_counts(tasks)
    parts = (
        f"{count:,} {_STATES.get(state, state.lower().replace('_', ' '))}"
        for state, count in sorted(counts.items(), key=lambda pair: (-pair[1], pair[0]))
    )
    return f"An array of {counted(counts.total(), 'task')}: {', '.join(parts)}."
