"""What owners are told."""

from gpuledger.config.reclaim import Reclaim
from gpuledger.notify import Message
from gpuledger.reclaim.extensions import asked_s, how_to_ask
from gpuledger.reclaim.scheduler import Sight
from gpuledger.reclaim.subjects import Subject
from gpuledger.render import dates, numbers
from gpuledger.render.text import printable


def reason(subject: Subject, finding: str, rules: Reclaim) -> str:
    """Holds no text of the owner's."""
    span, count = dates.duration(rules.idle_s), numbers.quantity(subject.gpus)
    gpus = "its GPU" if subject.gpus <= 1 else f"all {count} of its GPUs"
    if finding == "hung":
        return f"{gpus} spun or waited at near-idle power for {span}, as in a deadlock"
    return f"{gpus} stayed under {100 * rules.utilization:g}% utilization for {span}"


def warning(subject: Subject, finding: str, sight: Sight, rules: Reclaim, left_s: float) -> Message:
    lines = [f"{_described(subject)} looks {finding}: {reason(subject, finding, rules)}.", ""]
    if not sight.fate:
        lines.append("Nothing will be done to it. If you no longer need it, please end it.")
        return Message(f"{_named(subject)} looks {finding}", "\n".join(lines))
    grace = dates.duration(rules.grace_s)
    lines.append(f"It will be {sight.fate} in {grace}, unless it resumes work.")
    if left_s:
        if any(map(asked_s, sight.requests)):
            lines.append("Your earlier request is used up, and a new one must differ from it.")
        limit = dates.duration(left_s)
        lines += [f"To ask for more time, up to {limit}:", "", f"    {how_to_ask(sight)}"]
    return Message(f"{_named(subject)} will be {sight.fate} in {grace}", "\n".join(lines))


def reply(subject: Subject, text: str, sight: Sight) -> Message:
    body = f"{_described(subject)}: {text}\n\nA request looks like this:\n\n    {how_to_ask(sight)}"
    return Message(f"{_named(subject)}: your request for more time", body)


def freed(subject: Subject, sight: Sight, why: str) -> Message:
    body = f"{_described(subject)} was {sight.fate}, as {why} and the warning ran out."
    return Message(f"{_named(subject)} was {sight.fate}", body)


def _named(subject: Subject) -> str:
    return printable(f"Job {subject.lead.job_id}")


def _described(subject: Subject) -> str:
    lead = subject.lead
    name = f" ({lead.name})" if lead.name and not lead.namespace else ""
    return _named(subject) + printable(name + (f" on {lead.cluster}" if lead.cluster else ""))
