"""One job as a document: its facts, its ledger over time, its attempts and its GPUs."""

from collections.abc import Collection, Sequence
from datetime import timedelta
from functools import partial

from gpuledger.ledger import blocks, export, lines, ratios
from gpuledger.ledger.job import natural_order
from gpuledger.ledger.lines import footnotes
from gpuledger.ledger.results import Attempt, GpuUse, JobReport
from gpuledger.ledger.wording import listing
from gpuledger.records.hostlist import fold_hosts
from gpuledger.render import dates, numbers
from gpuledger.render.document import (
    Blocks,
    Document,
    Facts,
    Figures,
    Headline,
    Row,
    Section,
    Strips,
    Table,
    Text,
    Warnings,
)

_MOST_GPUS, _MOST_GPUS_ON_PAGE = 16, 256
_WIDEST_NODES = 54  # characters
_LASTING = timedelta(minutes=2)
_MOST_NODE_RANGES = 4
_OPENING = ("request", "tasks")  # the sections that its owner came for
_TOGETHER = "A row without a GPU's number sums the job's GPUs there that nothing tells apart."


def job_document(report: JobReport, parts: Sequence[Document] = ()) -> Document:
    """`parts` are what other subjects add to it: sections, and keys of its JSON."""
    job = report.job
    title = f"Job {job.job_id}: {job.name}" if job.name else f"Job {job.job_id}"
    return Document(
        title,
        partial(_blocks, report, parts, title),
        partial(export.job_json, report, parts),
        partial(export.job_rows, report),
        report.warnings,
        subtitle=f"Times are in {report.timezone}",
        labels=lines.LABELS if job.figures.gpu_hours.get("allocated") else None,
    )


def _blocks(report: JobReport, parts: Sequence[Document], title: str, page: bool) -> Blocks:
    figures, currency = report.job.figures, report.currency
    held = figures.gpu_hours.get("allocated")
    added = [block for part in parts for block in part.blocks(page)]
    verdict = [text for one in added if isinstance(one, Headline) for text in one.lead]
    opening = [one for one in added if isinstance(one, Section) and one.name in _OPENING]
    added = [one for one in added if one not in opening and not isinstance(one, Headline)]
    has_run = any(attempt.start for attempt in report.attempts)
    yield Headline(title, [*verdict, *[held_in_words(report)] * (has_run or not verdict)])
    yield Facts(_facts(report))
    yield from opening
    # What to fix stands before the detail.
    first = [one for one in added if isinstance(one, Section) and one.name == "findings"]
    added = [one for one in added if one not in first]
    if page:
        yield blocks.cards(figures, report.timeline, currency, held_only=True)
        yield Warnings()
        yield from first
        yield blocks.over_time(report.timeline, report.timezone)
        yield blocks.where_time_went(figures, currency, held_only=True) if held else None
    else:
        yield from first
        yield blocks.tree_table(figures, currency, page, held_only=True) if held else None
        yield Warnings()
        yield Figures(ratios.key_figures(figures, held_only=True)) if held else None
        yield _strips(report)
    if report.attempts and not report.is_array:
        yield Section("Attempts", [_attempt_table(report)], bare=True)
    if report.gpus:
        table = _gpu_table(report, _MOST_GPUS_ON_PAGE if page else _MOST_GPUS)
        yield Section("GPU by GPU", [table], bare=True, name="gpus")
    yield from added
    yield blocks.TERMS


def _strips(report: JobReport) -> Section | None:
    """Activity and MFU over time, where either is known."""
    periods = report.timeline
    shares = {
        ratios.LABELS[name]: values
        for name in ("activity", "mfu")
        for values in [[period.figures.ratios.get(name) for period in periods]]
        if any(value is not None for value in values)
    }
    if not shares:
        return None
    spans = [(period.start.timestamp(), period.end.timestamp()) for period in periods]
    held = [period.figures.gpu_hours.get("allocated") or 0 for period in periods]
    caption = Text(dates.period(periods[0].start, periods[-1].end, report.timezone), "note")
    return Section("", [caption, Strips(spans, held, shares, "no GPU held")])


def held_in_words(report: JobReport) -> str:
    """Its GPU-hours, their cost and their idle share, as a sentence."""
    figures = report.job.figures
    held = figures.gpu_hours.get("allocated")
    if not held:
        return "Its GPU time is unknown." if held is None else "It held no GPU time."
    sentence = f"It held {numbers.hours(held)} GPU-hours"
    if figures.cost.get("allocated") is not None:
        sentence += f" ({lines.cost(figures, 'allocated', report.currency)})"
    if figures.gpu_hours.get("idle") and not figures.is_pooled:
        sentence += f", of which {numbers.percent(lines.share(figures, 'idle'))} sat idle"
    return f"{sentence}."


def _facts(report: JobReport) -> dict[str, str]:
    job, figures = report.job, report.job.figures
    models = ", ".join(dict.fromkeys(use.gpu_model for use in report.gpus if use.gpu_model))
    suspended = figures.suspended_gpu_hours
    gpus = numbers.quantity(job.gpus) + (f" × {models}" if models else "")
    if report.attempts and not any(attempt.start for attempt in report.attempts):
        gpus = "" if report.is_array else _gpus(report.attempts[-1])
    known = {
        "state": job.state,
        "user": job.user,
        "team": job.team,
        "queue": job.queue,
        "kind": job.kind,
        "cluster": job.cluster,
        "GPUs of a task" if report.is_array else "GPUs": gpus,
        "suspended": f"{numbers.hours(suspended)} GPU-hours" if suspended else None,
        "measured energy": figures.energy_kwh and numbers.quantity(figures.energy_kwh, "kWh"),
    }
    return {name: value for name, value in known.items() if value}


def _attempt_table(report: JobReport) -> Table:
    rows: list[Row] = []
    before: list[str] = []
    waits_by_reason: dict[str, list[str]] = {}
    for attempt in report.attempts:
        cells = [
            attempt.state or numbers.UNKNOWN,
            dates.moment(attempt.start, report.timezone),
            _nodes(attempt.nodes, before),
        ]
        before = attempt.nodes or before
        waited = attempt.submit, attempt.start or attempt.end
        for first, last in (waited, (attempt.start, attempt.end)):
            seconds = last.timestamp() - first.timestamp() if first and last else -1
            absent = numbers.UNKNOWN if attempt.start and not first else numbers.DASH
            cells.append(dates.duration(seconds) if seconds >= 0 else absent)
        rows.append(Row([*cells, _gpus(attempt) or numbers.DASH]))
        if attempt.wait_reason:
            waits = waits_by_reason.setdefault(attempt.wait_reason, [])
            if attempt.submit and attempt.start and attempt.submit < attempt.start:
                waits.append(cells[3])
    header = ["attempt", f"start ({report.timezone})", "nodes", "waited", "ran", "GPUs"]
    # With the waits that it explains, so that it does not pass for the state of a running job.
    notes = [
        f"Why it waited to start ({listing(waits, 3)}): {why}" if waits else f"Why it waited: {why}"
        for why, waits in list(waits_by_reason.items())[-3:]
    ]
    return Table(header, rows, notes, text_columns=3)


def _nodes(nodes: Sequence[str], before: Sequence[str]) -> str:
    """An attempt's nodes; or, if it kept some of the attempt before, those that changed."""

    def folded(names: Collection[str]) -> str:
        ranges = fold_hosts(sorted(names, key=natural_order))
        # A cloud's names are long, and fold into no ranges.
        are_long = len(", ".join(ranges[:_MOST_NODE_RANGES])) > _WIDEST_NODES
        return listing(ranges, 1 if are_long else _MOST_NODE_RANGES)

    if not set(nodes) & set(before):
        return folded(nodes) or numbers.DASH
    gone, new = folded({*before} - {*nodes}), folded({*nodes} - {*before})
    if gone and new:
        return f"{new} in place of {gone}"
    return f"without {gone}" if gone else f"also {new}" if new else "the same"


def _gpu_table(report: JobReport, limit: int) -> Table:
    uses = report.gpus
    if len(uses) > limit:
        uses = sorted(uses, key=_least_active_first)[:limit]
    most_hours = max((use.figures.gpu_hours.get("allocated") or 0 for use in uses), default=0)
    rows, numbered = [], {use.node for use in report.gpus if use.gpu is not None}
    for use in uses:
        which = ", other GPUs" * (use.node in numbered) if use.gpu is None else f" #{use.gpu}"
        memory_gib = None if use.peak_memory_mib is None else round(use.peak_memory_mib / 1024, 1)
        cells = [
            f"{use.node or 'unknown node'}{which}",
            lines.hours(use.figures, "allocated", most_hours),
            *(ratios.cell(use.figures, name) for name in ("activity", "coverage", "mfu")),
            numbers.quantity(use.mean_power_w and round(use.mean_power_w), "W"),
            numbers.UNKNOWN if memory_gib is None else f"{memory_gib:,.1f} GiB",
        ]
        rows.append(Row(cells, lines.leaves(use.figures)))
    first = "GPU" if len(uses) == len(report.gpus) else "least active"
    header = [first, "GPU-hours", "activity", "coverage", "MFU", "power", "peak memory"]
    return Table(
        header,
        rows,
        footnotes([use.figures for use in uses], len(report.gpus))
        + [_TOGETHER] * (any(use.gpu is None for use in uses) and (report.job.gpus or 0) > 1),
        bar_title=lines.BAR_TITLE,
    )


def _gpus(attempt: Attempt) -> str:
    if attempt.start is None and attempt.requested_gpus:
        return f"{numbers.quantity(attempt.requested_gpus)} asked for"
    if attempt.start is None and not attempt.gpus:  # one that may not start yet counts as no demand
        return ""
    most = numbers.quantity(attempt.gpus)
    # The pods of a gang start and stop a little apart, which is no change of size.
    ends = [*(size.start for size in attempt.sizes[1:]), attempt.end]
    lasting = [
        size.gpus
        for size, end in zip(attempt.sizes, ends, strict=False)
        if size.gpus is not None and (end is None or end - size.start > _LASTING)
    ]
    if lasting and min(lasting) != attempt.gpus:
        return f"{numbers.quantity(min(lasting))} to {most}"
    return f"{most} in {attempt.pods:,} pods" if attempt.pods and attempt.pods > 1 else most


def _least_active_first(use: GpuUse) -> tuple[bool, float]:
    activity = use.figures.ratios.get("activity")
    return activity is None, activity or 0.0
