"""A job's words and tables, for a terminal or a page."""

from gpuledger.ledger import lines, ratios
from gpuledger.ledger.lines import footnotes
from gpuledger.ledger.results import Attempt, GpuUse, JobReport
from gpuledger.render import dates, numbers
from gpuledger.render.document import Row, Table


def title(report: JobReport) -> str:
    job = report.job
    return f"Job {job.job_id}: {job.name}" if job.name else f"Job {job.job_id}"


def headline(report: JobReport) -> str:
    figures = report.job.figures
    held = figures.gpu_hours.get("allocated")
    if not held:
        return "Its GPU time is unknown." if held is None else "It held no GPU time."
    sentence = f"It held {numbers.hours(held)} GPU-hours"
    if figures.cost.get("allocated") is not None:
        sentence += f" ({lines.cost(figures, 'allocated', report.currency)})"
    if figures.gpu_hours.get("idle"):
        sentence += f", of which {numbers.percent(lines.share(figures, 'idle'))} sat idle"
    return f"{sentence}."


def facts(report: JobReport) -> dict[str, str]:
    job, figures = report.job, report.job.figures
    models = ", ".join(dict.fromkeys(use.gpu_model for use in report.gpus if use.gpu_model))
    suspended = figures.suspended_gpu_hours
    gpus = numbers.quantity(job.gpus) + (f" × {models}" if models else "")
    if report.attempts and not any(attempt.start for attempt in report.attempts):
        gpus = _gpus(report.attempts[-1])
    known = {
        "state": job.state,
        "user": job.user,
        "team": job.team,
        "queue": job.queue,
        "kind": job.kind,
        "cluster": job.cluster,
        "GPUs": gpus,
        "suspended": f"{numbers.hours(suspended)} GPU-hours" if suspended else None,
        "measured energy": figures.energy_kwh and numbers.quantity(figures.energy_kwh, "kWh"),
    }
    return {name: value for name, value in known.items() if value}


def attempt_table(report: JobReport) -> Table:
    rows = []
    for attempt in report.attempts:
        nodes = attempt.nodes
        cells = [
            attempt.state or numbers.UNKNOWN,
            dates.moment(attempt.start, report.timezone),
            nodes[0] + f" +{len(nodes) - 1:,}" * (len(nodes) > 1) if nodes else numbers.DASH,
        ]
        waited = attempt.submit, attempt.start or attempt.end
        for first, last in (waited, (attempt.start, attempt.end)):
            seconds = last.timestamp() - first.timestamp() if first and last else -1
            cells.append(dates.duration(seconds) if seconds >= 0 else numbers.DASH)
        rows.append(Row([*cells, _gpus(attempt)]))
    header = ["attempt", f"start ({report.timezone})", "nodes", "waited", "ran", "GPUs"]
    return Table(header, rows, text_columns=3)


def gpu_table(report: JobReport, limit: int) -> Table:
    uses = report.gpus
    if len(uses) > limit:
        uses = sorted(uses, key=_least_active_first)[:limit]
    most_hours = max((use.figures.gpu_hours.get("allocated") or 0 for use in uses), default=0)
    rows = []
    for use in uses:
        memory_gib = None if use.peak_memory_mib is None else round(use.peak_memory_mib / 1024, 1)
        cells = [
            f"{use.node or 'unknown node'} {'(unnumbered)' if use.gpu is None else f'#{use.gpu}'}",
            lines.hours(use.figures, "allocated", most_hours),
            *(ratios.cell(use.figures, name) for name in ("activity", "coverage", "mfu")),
            numbers.quantity(use.mean_power_w and round(use.mean_power_w), "W"),
            numbers.UNKNOWN if memory_gib is None else f"{memory_gib:,.1f} GiB",
        ]
        rows.append(Row(cells, lines.leaves(use.figures)))
    first = "GPU" if len(uses) == len(report.gpus) else "least active"
    header = [first, "GPU-hours", "activity", "coverage", "MFU", "power", "peak memory"]
    return Table(header, rows, footnotes([use.figures for use in uses], len(report.gpus)))


def _gpus(attempt: Attempt) -> str:
    if attempt.start is None and attempt.requested_gpus:
        return f"{numbers.quantity(attempt.requested_gpus)} asked for"
    return numbers.quantity(attempt.gpus)


def _least_active_first(use: GpuUse) -> tuple[bool, float]:
    activity = use.figures.ratios.get("activity")
    return activity is None, activity or 0.0
