"""A finding in words."""

from collections import defaultdict

from gpuledger.findings.results import Amount, Evidence, Finding, Findings, Habit
from gpuledger.findings.rules import RULES
from gpuledger.render import dates, numbers

_NAMES = {rule.kind: rule.name for rule in RULES}
_UNITS = {"count": "", "mib": "MiB", "mhz": "MHz", "celsius": "°C"}
_GAINS = {
    "capacity": "On owned or committed GPUs the gain is capacity freed",
    "cash": "On demand it is cash saved",
}


def kind_name(kind: str) -> str:
    """As people read it: `Waiting for data` for `data_stall`."""
    return _NAMES.get(kind, kind)


def subject(finding: Finding) -> str:
    if finding.node:
        return f"node {finding.node}"
    if not finding.jobs:
        return finding.name or " ".join(filter(None, ["pool", finding.cluster, finding.gpu_model]))
    words = f"job {finding.job_id}" if finding.job_id else "an unnamed holder"
    words += f" ({finding.name})" if finding.name else ""
    return words + (f" and {finding.jobs - 1:,} more" if finding.jobs > 1 else "")


def amount(of: Finding | Amount | Habit, currency: str) -> str:
    if not of.gpu_hours:
        return "no hours claimed"
    hours = numbers.quantity(of.gpu_hours, "GPU-hours")
    return hours if of.cost is None else f"{numbers.money(of.cost, currency)} for {hours}"


def brief_amount(of: Finding | Amount | Habit, currency: str) -> str:
    """The money alone, where it is known."""
    return numbers.money(of.cost, currency) if of.gpu_hours and of.cost else amount(of, currency)


def value(evidence: Evidence) -> str:
    return _spell(evidence.value, evidence)


def evidence_line(finding: Finding, *, thresholds: bool = True) -> str:
    """The evidence in sentences."""
    text = ""
    for one in (one for one in finding.evidence if one.label):
        words = one.label.format(value(one), s="s" * (one.value != 1))
        if thresholds and one.threshold is not None:
            words += f" (threshold {_spell(one.threshold, one)})"
        text += words if not text or one.label[0] in ", " else f". {words}"
    return text and f"{text}."


def headline(found: Findings) -> str:
    count, total = found.total.findings, found.total
    if len(found.not_checked) == len(RULES):
        return "No rule could be checked on these records."
    if not count:
        return "No waste was found by the rules that could be checked."
    words = f"{count:,} finding{'s name' if count > 1 else ' names'} "
    words += numbers.quantity(total.gpu_hours, "GPU-hours")
    if total.cost is not None:
        words += f", worth {numbers.money(total.cost, found.currency)}"
    return words + "."


def gains(found: Findings) -> str:
    known = {gain: part for gain in _GAINS if (part := found.gains[gain]).gpu_hours}
    if not known:
        unknown = "On owned or committed GPUs the gain is capacity freed, not cash saved."
        return unknown if found.total.cost else ""
    return " ".join(
        f"{_GAINS[gain]} ({amount(part, found.currency)})." for gain, part in known.items()
    )


def unjudged(found: Findings) -> str:
    if found.unjudged_gpu_hours <= 0.01 * found.allocated_gpu_hours:
        return ""
    share = numbers.percent(found.unjudged_gpu_hours / found.allocated_gpu_hours)
    return f"For {share} of held time, telemetry is missing or in doubt, so waste may be missed."


def not_checked(found: Findings) -> list[tuple[str, str]]:
    """The names of the kinds that lack the same evidence, and that evidence."""
    kinds = defaultdict(list)
    for rule in found.not_checked:
        kinds[rule.needs].append(kind_name(rule.kind))
    return [(", ".join(names), f"needs {needs}") for needs, names in kinds.items()]


def dismissal(finding: Finding) -> str:
    return f"until {finding.dismissed_until}: {finding.dismissed_reason}"


def _spell(number: float | str, evidence: Evidence) -> str:
    if isinstance(number, str):
        return number
    if evidence.unit == "share":
        # Rounding must not make a value look equal to its threshold.
        gap = abs(number - (evidence.threshold or -1)) if number > 0 else 0
        return numbers.percent(number, sum(0 < gap < step for step in (0.01, 0.0005, 0.00005)))
    if evidence.unit == "s":
        return dates.duration(number)
    return numbers.quantity(number, _UNITS[evidence.unit])
