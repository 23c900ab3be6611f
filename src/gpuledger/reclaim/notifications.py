"""What the owners of idle jobs are told, and how their requests for more time are answered."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import count

from gpuledger.config.reclaim import Reclaim
from gpuledger.notify import Message
from gpuledger.parsing.durations import DURATION, duration_s
from gpuledger.reclaim.journal import Case
from gpuledger.reclaim.workloads import JobStatus, Workload
from gpuledger.records.times import from_ms
from gpuledger.render import dates, numbers
from gpuledger.render.text import printable

_REQUEST = re.compile(rf"gpuledger\s*[:/]\s*extend\s*[=: ]\s*({DURATION.pattern})(?<=\s)", re.I)


def reason(workload: Workload, finding: str, rules: Reclaim) -> str:
    """Why a workload counts as idle or hung, in words that hold no text of the owner's."""
    span, count = dates.duration(rules.idle_s), numbers.quantity(workload.gpus)
    gpus = "its GPU" if workload.gpus <= 1 else f"all {count} of its GPUs"
    if finding == "hung":
        return f"{gpus} spun or waited at near-idle power for {span}, as in a deadlock"
    return f"{gpus} stayed under {100 * rules.utilization:g}% utilization for {span}"


def warning(
    workload: Workload, finding: str, status: JobStatus, rules: Reclaim, left_s: float
) -> Message:
    """The warning to an owner, who may still ask for `left_s` more seconds."""
    lines = [f"{_described(workload)} looks {finding}: {reason(workload, finding, rules)}.", ""]
    if not status.fate:
        lines.append("Nothing will be done to it. If you no longer need it, please end it.")
        return Message(f"{_named(workload)} looks {finding}", "\n".join(lines))
    grace = dates.duration(rules.grace_s)
    lines.append(f"It will be {status.fate} in {grace}, unless it resumes work.")
    if left_s:
        if any(map(asked_s, status.requests)):
            lines.append("Your earlier request is used up, and a new one must differ from it.")
        limit = dates.duration(left_s)
        lines += [f"To ask for more time, up to {limit}:", "", f"    {_how_to_ask(status)}"]
    return Message(f"{_named(workload)} will be {status.fate} in {grace}", "\n".join(lines))


def reply(workload: Workload, text: str, status: JobStatus) -> Message:
    body = (
        f"{_described(workload)}: {text}\n\nA request looks like this:\n\n    {_how_to_ask(status)}"
    )
    return Message(f"{_named(workload)}: your request for more time", body)


def freed(workload: Workload, status: JobStatus, why: str) -> Message:
    body = f"{_described(workload)} was {status.fate}, as {why} and the warning ran out."
    return Message(f"{_named(workload)} was {status.fate}", body)


def asked_s(request: str) -> float | None:
    """The seconds that a comment or annotation asks for; None if it is not understood."""
    match = _REQUEST.match(" ".join(request[:200].split()) + " ")
    return (match and duration_s(match[1], "extend", short=True)) or None


def left_s(case: Case, rules: Reclaim) -> float:
    """The seconds of extension that the job may still be given."""
    return max(round(rules.max_extension_s * 1000) - case.extended_ms, 0) / 1000


def answer(case: Case, requests: Sequence[str], rules: Reclaim, now_ms: int, zone: str) -> str:
    """Apply the longest new request to the case, leave the reply there, and name the step."""
    request = max(requests, key=lambda text: asked_s(text) or 0)
    seconds = asked_s(request)
    if seconds is None:
        case.reply = f'"{printable(request[:100])}" is not understood, so it gives no more time.'
        if case.notice and case.notice.deadline_ms and not case.forgiven:
            deadline_ms = max(case.notice.deadline_ms, now_ms + round(rules.grace_s * 1000))
            case.notice, case.forgiven = replace(case.notice, deadline_ms=deadline_ms), True
            case.reply += f" You have until {_time(deadline_ms, zone)} to correct it."
        return "malformed"
    from_here_ms = max(case.extended_until_ms, now_ms)
    left_ms = round(left_s(case, rules) * 1000)
    limit = f"A job gets at most {dates.duration(rules.max_extension_s)} in all."
    if not left_ms:
        case.reply = f"No more time can be given. {limit}"
        return "refused"
    wanted_ms = now_ms + round(seconds * 1000)
    case.extended_until_ms = min(max(wanted_ms, from_here_ms), from_here_ms + left_ms)
    case.extended_ms += case.extended_until_ms - from_here_ms
    case.notice = None
    case.reply = (
        f"It is left alone until {_time(case.extended_until_ms, zone)}. If it is still idle then, "
        f"you will be warned first.{f' {limit}' if case.extended_until_ms < wanted_ms else ''}"
    )
    return "extended"


def _how_to_ask(status: JobStatus) -> str:
    """A request counts once, so the command must not repeat one that stands."""
    standing = set(map(asked_s, status.requests))
    return f"{status.how_to_ask}{next(h for h in count(2) if 3600 * h not in standing)}h"


def _named(workload: Workload) -> str:
    return printable(f"Job {workload.lead.job_id}")


def _described(workload: Workload) -> str:
    lead = workload.lead
    name = f" ({lead.name})" if lead.name and not lead.namespace else ""
    return _named(workload) + printable(name + (f" on {lead.cluster}" if lead.cluster else ""))


def _time(time_ms: int, zone: str) -> str:
    return f"{dates.moment(from_ms(time_ms), zone)} {zone}"
