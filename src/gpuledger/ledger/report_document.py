"""Tables of groups and of jobs."""

from collections.abc import Sequence

from gpuledger.ledger import lines, ratios
from gpuledger.ledger.lines import footnotes
from gpuledger.ledger.results import Figures, Group, Report
from gpuledger.ledger.wording import only_where
from gpuledger.render import numbers
from gpuledger.render.document import Row, Table


def group_name(group: Group) -> str:
    parts = [value for value in group.key.values() if value is not None]
    return " / ".join([*parts, "(no job)"] if len(parts) < len(group.key) else parts)


def keys_name(by: Sequence[str]) -> str:
    return " / ".join(key.replace("gpu_model", "GPU model") for key in by)


def group_table(report: Report, groups: Sequence[Group], by: Sequence[str], limit: int) -> Table:
    shown = groups[:limit]
    owners = any(
        None not in group.key.values() and group.figures.ratios.get("occupancy") is not None
        for group in shown
    )
    columns = {"occupancy": "occupancy"} if owners else {}
    header, cells = _columns([group.figures for group in shown], report, columns)
    return Table(
        [keys_name(by), *header],
        [
            Row([group_name(g), *row], lines.leaves(g.figures))
            for g, row in zip(shown, cells, strict=True)
        ],
        footnotes([group.figures for group in shown], len(groups)),
    )


def job_table(report: Report) -> Table:
    jobs = report.costliest_jobs
    header, cells = _columns([job.figures for job in jobs], report, {})
    rows = []
    for job, row in zip(jobs, cells, strict=True):
        gpus = job.gpus and numbers.quantity(job.gpus, "GPU" if job.gpus == 1 else "GPUs")
        facts = (job.user or job.team, gpus, job.state and job.state.lower().replace("_", " "))
        detail = " · ".join(fact for fact in facts if fact)
        rows.append(
            Row([f"{job.job_id} {job.name or ''}".strip(), *row], lines.leaves(job.figures), detail)
        )
    return Table(["job", *header], rows, footnotes([job.figures for job in jobs], len(jobs)))


def _columns(
    shown: list[Figures], report: Report, first_ratios: dict[str, str]
) -> tuple[list[str], list[list[str]]]:
    most_hours = max((f.gpu_hours.get(lines.root(f)) or 0 for f in shown), default=0)
    most_cost = max((f.cost.get(lines.root(f)) or 0 for f in shown), default=0)
    columns = {"GPU-hours": [lines.hours(f, lines.root(f), most_hours) for f in shown]}
    if lines.priced(report.total):
        columns["cost"] = [lines.cost(f, lines.root(f), report.currency, most_cost) for f in shown]
        columns["idle cost"] = [lines.cost(f, "idle", report.currency, most_cost) for f in shown]
    else:
        columns["idle hours"] = [lines.hours(f, "idle", most_hours) for f in shown]
    labels = {**first_ratios, "activity": "activity", "coverage": "coverage", "mfu": "MFU"}
    columns |= {label: [ratios.cell(f, name) for f in shown] for name, label in labels.items()}
    return list(columns), [list(row) for row in zip(*columns.values(), strict=True)]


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
