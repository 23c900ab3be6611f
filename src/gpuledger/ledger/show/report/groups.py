"""Tables of groups and of jobs."""

from collections.abc import Sequence

from gpuledger.ledger.results import Figures, Group, Report
from gpuledger.ledger.show import lines, ratios
from gpuledger.ledger.show.lines import footnotes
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
