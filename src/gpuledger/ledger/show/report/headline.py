"""A report in words."""

from gpuledger.ledger.results import Figures, Report
from gpuledger.ledger.show import lines, ratios
from gpuledger.ledger.show.selection import only_where
from gpuledger.render import numbers

GENERATED = "Generated data: this cluster, its teams and its jobs are made up."


def headline(report: Report) -> str:
    total = report.total
    whole = lines.root(total)
    if not total.gpu_hours.get(whole):
        known = total.gpu_hours.get(whole) is not None
        return "No GPU time falls in this period." if known else "The GPU time here is unknown."
    amount = f"{lines.hours(total, whole)} GPU-hours"
    if total.cost.get(whole) is not None:
        amount += f" ({lines.cost(total, whole, report.currency)})"
    if whole == "allocated":
        return f"Jobs held {amount}."
    if (occupancy := total.ratios.get("occupancy")) is None:
        return f"Capacity was {amount}; how much of it jobs held is unknown."
    sentence = f"Of {amount}, jobs held {numbers.percent(occupancy)}"
    if lines.partly_recorded(total):
        recorded = numbers.hours(total.recorded_gpu_hours)
        sentence = f"Of {amount}, the records cover {recorded}. Jobs held "
        sentence += f"{numbers.percent(occupancy)} of those"
    if (effective := total.ratios.get("effective_compute")) is None:
        return f"{sentence}."
    about = "about " if ratios.is_estimate(total) else ""
    return f"{sentence} and {about}{numbers.percent(effective)} did model math."


def losses(report: Report) -> str:
    """The plainest waste, in money where there is a rate. Empty if none is known."""
    phrases = [
        f"{_amount(report.total, line, report.currency)} {words}"
        for line, words in (("idle", "sat idle inside jobs"), ("unallocated", "went unallocated"))
        if report.total.gpu_hours.get(line)
    ]
    if len(phrases) > 1:
        phrases[1] = phrases[1].replace(" of GPU time", "")
    return f"{' and '.join(phrases)}." if phrases else ""


def selection(report: Report) -> str:
    """The filter, if any."""
    words = only_where(report.where)
    return f"{words[0].upper()}{words[1:]}." if words else ""


def effective_hour_costs(report: Report) -> list[tuple[str, str]]:
    costs = report.effective_hour_cost
    return [(model, numbers.money(cost, report.currency)) for model, cost in costs.items()]


def _amount(figures: Figures, line: str, currency: str) -> str:
    if figures.cost.get(line):
        return f"{lines.cost(figures, line, currency)} of GPU time"
    return f"{lines.hours(figures, line)} GPU-hours"
