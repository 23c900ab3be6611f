"""Alerts in words: each gives a title and a body."""

import shlex
from collections.abc import Mapping
from typing import Any

from gpuledger.billing.budgets import Standing
from gpuledger.billing.show.words import amount
from gpuledger.render import dates, numbers
from gpuledger.render.text import printable

Job = Mapping[str, Any]  # job_id, name, user, team, cluster and gpus
Words = tuple[str, str]


def idle_job(job: Job, seconds: float) -> Words:
    return _of_job(
        job,
        f"has left its GPUs idle for {dates.duration(seconds)}",
        "None of its GPUs has done any work in that time.",
        "If you no longer need them, end the job so that others can have them.",
    )


def hung_job(job: Job, seconds: float) -> Words:
    return _of_job(
        job,
        f"has seemed hung for {dates.duration(seconds)}",
        "Its GPUs show full utilization at near-idle power: a kernel or a collective may spin.",
        "Check its log. If it is stuck, cancel it, and give its collectives a timeout.",
    )


def mfu_drop(job: Job, usual: float, latest: float) -> Words:
    return _of_job(
        job,
        f"fell from {numbers.percent(usual)} to {numbers.percent(latest)} MFU",
        "That is the last whole hour, against the median of its hours before.",
        "Unless it is evaluating or saving, look for a slow GPU or a stalled data loader.",
    )


def budget(standing: Standing, currency: str) -> Words:
    owner = " / ".join(filter(None, (standing.team, standing.project)))
    if standing.spent is None:
        return _words(
            f"The budget of {owner} for {standing.period.name} cannot be checked",
            "Nothing in the records has ever been of that name, so what it has spent is unknown.",
            "If it was renamed, rename the budget. `gpuledger doctor` gives the file and line.",
        )
    least = "" if standing.complete else "at least "
    share = f"{int(100 * standing.spent / standing.amount)}% of " if standing.amount else "over "
    spent, limit = amount(standing.spent, currency), amount(standing.amount, currency)
    body = [f"Spent: {least}{spent} of {limit}."]
    if standing.projected is not None:
        projected = amount(standing.projected, currency)
        body.append(f"At the pace of the last 7 days, the period ends at {least}{projected}.")
    if standing.runs_out:
        verb = "ran" if standing.spent >= standing.amount else "runs"
        body.append(f"It {verb} out on {standing.runs_out}.")
    return _words(f"{owner} has spent {least}{share}its budget for {standing.period.name}", *body)


def stale_collector(source: str, seconds: float, error: str | None) -> Words:
    return _words(
        f"Nothing has come from {source} for {dates.duration(seconds)}",
        f"The last try failed: {error}" if error else "It answers, but has no new samples.",
        "Until it is back, reports lack its records and job alerts may be missed.",
        "`gpuledger doctor` tells more.",
    )


def _of_job(job: Job, what: str, *advice: str) -> Words:
    name = f" ({job['name']})" if job["name"] else ""
    facts = [f"{key} {job[key]}" for key in ("user", "team", "cluster") if job[key]]
    if job["gpus"]:
        facts.append(numbers.quantity(job["gpus"], "GPU" if job["gpus"] == 1 else "GPUs"))
    dashes = "-- " if job["job_id"].startswith("-") else ""
    return _words(
        f"Job {job['job_id']}{name} {what}",
        *advice,
        "",
        f"Job: {', '.join([job['job_id'], *facts])}",
        f"Details: gpuledger job {dashes}{shlex.quote(job['job_id'])}",
    )


def _words(title: str, *body: str) -> Words:
    return printable(title), "\n".join(map(printable, body))
