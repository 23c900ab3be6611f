"""A report as a document: its headline, its groups and jobs, and another period beside it."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from gpuledger.ledger import blocks, comparison, export, lines, ratios, trend_document
from gpuledger.ledger.keys import TIME_KEYS
from gpuledger.ledger.lines import footnotes
from gpuledger.ledger.results import Figures, Group, JobSummary, Report
from gpuledger.ledger.training.document import training_headline
from gpuledger.ledger.wording import group_name, keys_name, only_where, titled
from gpuledger.records.caveats import Caveat, bearing_of
from gpuledger.render import dates, numbers
from gpuledger.render import document as model
from gpuledger.render.document import (
    Blocks,
    Document,
    Headline,
    Row,
    Section,
    Span,
    Table,
    Text,
    Warnings,
)

GENERATED = "Generated data: this cluster, its teams and its jobs are made up."
MOST_GROUPS_ON_PAGE = 200
_MOST_GROUPS, _MOST_PERIODS = 12, 31  # in a terminal


def report_document(report: Report, parts: Sequence[Document] = ()) -> Document:
    """`parts` are what other subjects add to it: sections, and keys of its JSON."""
    period = dates.period(report.start, report.end, report.timezone)
    return Document(
        f"{titled('GPU ledger', report.where)}, {period}",
        partial(_blocks, report, parts, period),
        partial(_as_json, report, parts),
        partial(export.report_rows, report),
        _all_warnings(report),
        subtitle=period,
        labels=lines.LABELS,
    )


def _as_json(report: Report, parts: Sequence[Document]) -> dict[str, Any]:
    data = export.report_json(report, parts)
    if other := report.comparison:
        verdict = comparison.verdict(report, other).word
        data["change"] = comparison.changes(report, other) | {"verdict": verdict}
    return data


def _blocks(report: Report, parts: Sequence[Document], period: str, page: bool) -> Blocks:
    yield None if page else Text(f"GPU ledger, {period}", "note")
    yield Text(GENERATED, "warning") if report.generated else None
    yield Text(_selection(report), "warning" if page else "")
    if report.of_logs_alone and len(report.training) == 1:
        yield Headline(training_headline(report.training[0]), [_headline(report)])
    elif page and report.progress and (math := trend_document.math_headline(report.total)):
        yield Headline(math, [f"{_headline(report, with_math=False)} {_losses(report)}"])
    else:
        yield Headline(_headline(report), [] if report.brief else [_losses(report)])
    yield from _on_page(report) if page else _in_terminal(report)
    yield from _in_brief(report) if report.brief else ()
    for part in parts:
        yield from part.blocks(page)
    yield None if report.brief else blocks.what_to_connect(report.next_steps)
    yield blocks.TERMS


def _in_terminal(report: Report) -> Blocks:
    limit = _MOST_PERIODS if {*TIME_KEYS} & set(report.by) else _MOST_GROUPS
    if other := report.comparison:
        period = dates.period(other.start, other.end, other.timezone)
        first = Text(f"The other period: {period}", "note")
        yield Section("", [first, _headline(other), comparison.verdict_text(report, other)])
        yield from comparison.line_tables(report, other)
        yield from (Warnings(), comparison.ratio_table(report, other))
        yield from comparison.group_tables(report, other, limit)
        return
    held_only = report.of_logs_alone
    tree = blocks.tree_table(report.total, report.currency, page=False, held_only=held_only)
    if report.brief:
        branches = [row for row in tree.rows if row.style != "note"]
        yield from (replace(tree, rows=branches, set_off=False), Warnings())
    else:
        yield from (tree, Warnings())
        yield model.Figures(ratios.key_figures(report.total, held_only=held_only))
        yield _effective_hour_costs(report)
    yield _group_table(report, report.groups, report.by, limit) if report.groups else None


def _in_brief(report: Report) -> Blocks:
    """The ratios, and what to connect where a whole figure or most of the held time is unknown."""
    if not report.comparison:
        yield Section("Ratios", [], [ratios.in_brief(report.total)])
    half = (report.total.gpu_hours["allocated"] or 0) / 2
    steps = [step for step in report.next_steps if step.gpu_hours is None or step.gpu_hours > half]
    yield Section("Next", [], [step.action for step in steps])


def _on_page(report: Report) -> Blocks:
    total, held_only = report.total, report.of_logs_alone
    is_empty = total.gpu_hours["allocated"] == 0 and not total.gpu_hours["capacity"]
    if report.progress and not is_empty and not held_only:
        yield trend_document.answers(report.progress, report.timezone, report.currency)
    yield (
        None
        if is_empty
        else blocks.cards(total, report.timeline, report.currency, held_only=held_only)
    )
    yield Warnings()
    yield _effective_hour_costs(report)
    yield blocks.over_time(report.timeline, report.timezone)
    yield None if is_empty else blocks.where_time_went(total, report.currency, held_only=held_only)
    if other := report.comparison:
        period = dates.period(other.start, other.end, other.timezone)
        compared = [
            Text(f"The other period is {period}. {_headline(other)}", "note"),
            comparison.verdict_text(report, other),
            *comparison.line_tables(report, other),
            comparison.ratio_table(report, other),
            *comparison.group_tables(report, other, MOST_GROUPS_ON_PAGE),
        ]
        yield Section("Beside another period", compared)
    for by, groups in {("team",): report.teams, report.by: report.groups}.items():
        if groups:
            table = _group_table(report, groups, by, MOST_GROUPS_ON_PAGE)
            yield Section(f"By {keys_name(by)}", [table], name="groups" if by == report.by else "")
    if report.costliest_jobs:
        title = "The costliest jobs" if lines.priced(total) else "The largest jobs"
        yield Section(title, [job_table(report.costliest_jobs, report.currency)], name="jobs")


def _all_warnings(report: Report) -> list[str]:
    """With those that only the compared period has."""
    of_other = report.comparison.warnings if report.comparison else []
    return report.warnings + [
        _of_other_period(text) for text in of_other if text not in report.warnings
    ]


def _of_other_period(text: str) -> Caveat:
    bearing, lead = bearing_of(text), "In the compared period: "
    return Caveat(lead + text, replace(bearing, brief=bearing.brief and lead + bearing.brief))


def _group_table(report: Report, groups: Sequence[Group], by: Sequence[str], limit: int) -> Table:
    shown = groups[:limit]
    owners = any(
        None not in group.key.values() and group.figures.ratios.get("occupancy") is not None
        for group in shown
    )
    columns = {"occupancy": "occupancy"} if owners else {}
    header, cells = _columns([group.figures for group in shown], report.currency, columns)
    return Table(
        [keys_name(by), *header],
        [
            Row([group_name(g.key), *row], lines.leaves(g.figures))
            for g, row in zip(shown, cells, strict=True)
        ],
        footnotes([group.figures for group in shown], len(groups)),
        bar_title=lines.BAR_TITLE,
    )


def job_table(jobs: Sequence[JobSummary], currency: str) -> Table:
    """A row for each job, with its costs if any job has one."""
    header, cells = _columns([job.figures for job in jobs], currency, {})
    rows = []
    for job, row in zip(jobs, cells, strict=True):
        gpus = job.gpus and numbers.quantity(job.gpus, "GPU" if job.gpus == 1 else "GPUs")
        facts = (job.user or job.team, gpus, job.state and job.state.lower().replace("_", " "))
        detail = " · ".join(fact for fact in facts if fact)
        rows.append(
            Row([f"{job.job_id} {job.name or ''}".strip(), *row], lines.leaves(job.figures), detail)
        )
    return Table(
        ["job", *header],
        rows,
        footnotes([job.figures for job in jobs], len(jobs)),
        bar_title=lines.BAR_TITLE,
    )


def _columns(
    shown: list[Figures], currency: str, first_ratios: dict[str, str]
) -> tuple[list[str], list[list[str]]]:
    most_hours = max((f.gpu_hours.get(lines.root(f)) or 0 for f in shown), default=0)
    most_cost = max((f.cost.get(lines.root(f)) or 0 for f in shown), default=0)
    columns = {"GPU-hours": [lines.hours(f, lines.root(f), most_hours) for f in shown]}
    if any(map(lines.priced, shown)):
        columns["cost"] = [lines.cost(f, lines.root(f), currency, most_cost) for f in shown]
        columns["idle cost"] = [lines.cost(f, "idle", currency, most_cost) for f in shown]
    else:
        columns["idle hours"] = [lines.hours(f, "idle", most_hours) for f in shown]
    labels = {**first_ratios, "activity": "activity", "coverage": "coverage", "mfu": "MFU"}
    columns |= {label: [ratios.cell(f, name) for f in shown] for name, label in labels.items()}
    return list(columns), [list(row) for row in zip(*columns.values(), strict=True)]


def _headline(report: Report, *, with_math: bool = True) -> str:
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
    if (effective := total.ratios.get("effective_compute")) is None or not with_math:
        return f"{sentence}."
    about = "about " if ratios.is_estimate(total) else ""
    return f"{sentence} and {about}{numbers.percent(effective)} did model math."


def _losses(report: Report) -> str:
    """The plainest waste, in money where there is a rate. Empty if none is known."""
    phrases = [
        f"{_amount(report.total, line, report.currency)} {words}"
        for line, words in (("idle", "sat idle inside jobs"), ("unallocated", "went unallocated"))
        if report.total.gpu_hours.get(line)
    ]
    if len(phrases) > 1:
        phrases[1] = phrases[1].replace(" of GPU time", "")
    return f"{' and '.join(phrases)}." if phrases else ""


def _selection(report: Report) -> str:
    words = only_where(report.where)
    return f"{words[0].upper()}{words[1:]}." if words else ""


def _effective_hour_costs(report: Report) -> Text | None:
    spans: list[str] = []
    for gpu_model, cost in report.effective_hour_cost.items():
        price = Span(numbers.money(cost, report.currency), "strong")
        spans += [", " if spans else "", price, f" on {gpu_model}"]
    return Text(["An effective GPU-hour cost ", *spans]) if spans else None


def _amount(figures: Figures, line: str, currency: str) -> str:
    if figures.cost.get(line):
        return f"{lines.cost(figures, line, currency)} of GPU time"
    return f"{lines.hours(figures, line)} GPU-hours"
