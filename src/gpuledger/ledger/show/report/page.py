"""A report as one self-contained page."""

from collections.abc import Sequence

from gpuledger.ledger import lines, ratios, report_document
from gpuledger.ledger.results import Report
from gpuledger.ledger.show.report import comparison
from gpuledger.ledger.show.report.data import all_warnings
from gpuledger.ledger.wording import titled
from gpuledger.render import dates
from gpuledger.render.charts.timeline import timeline
from gpuledger.render.charts.waterfall import waterfall
from gpuledger.render.document import Table
from gpuledger.render.pages import render_page
from gpuledger.render.sections import Section

_MOST_GROUPS = 100


def render(report: Report, sections: Sequence[Section] = ()) -> str:
    tree = lines.tree(report.total, report.currency, lines.names(report.total))
    other = report.comparison
    return render_page(
        "report.html",
        report=report,
        title=titled("GPU ledger", report.where),
        sections=sections,
        period=dates.period(report.start, report.end, report.timezone),
        generated=report_document.GENERATED if report.generated else "",
        selection=report_document.selection(report),
        headline=report_document.headline(report),
        losses=report_document.losses(report),
        key_figures=ratios.key_figures(report.total),
        effective_hour_costs=report_document.effective_hour_costs(report),
        tree=tree,
        priced=lines.priced(report.total),
        waterfall=waterfall(tree),
        timeline=timeline(report.timeline, report.timezone),
        breakdowns=_breakdowns(report),
        other_period=other and dates.period(other.start, other.end, other.timezone),
        other_headline=other and report_document.headline(other),
        comparisons=_comparisons(report, other) if other else [],
        warnings=all_warnings(report),
    )


def _breakdowns(report: Report) -> dict[str, Table]:
    tables = {}
    for by, found in ((("team",), report.teams), (report.by, report.groups)):
        if found:
            title = f"By {report_document.keys_name(by)}"
            tables[title] = report_document.group_table(report, found, by, _MOST_GROUPS)
    if report.costliest_jobs:
        title = "The costliest jobs" if lines.priced(report.total) else "The largest jobs"
        tables[title] = report_document.job_table(report)
    return tables


def _comparisons(report: Report, other: Report) -> list[Table]:
    tables = [comparison.ratio_table(report, other), comparison.line_table(report, other)]
    if report.groups or other.groups:
        tables.append(comparison.group_table(report, other, _MOST_GROUPS))
    return tables
