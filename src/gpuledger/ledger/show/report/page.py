"""A report as one self-contained page."""

from collections.abc import Sequence

from gpuledger.ledger.results import Report
from gpuledger.ledger.show import lines, ratios
from gpuledger.ledger.show.report import comparison, groups, headline
from gpuledger.ledger.show.report.data import all_warnings
from gpuledger.ledger.show.selection import titled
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
        generated=headline.GENERATED if report.generated else "",
        selection=headline.selection(report),
        headline=headline.headline(report),
        losses=headline.losses(report),
        key_figures=ratios.key_figures(report.total),
        effective_hour_costs=headline.effective_hour_costs(report),
        tree=tree,
        priced=lines.priced(report.total),
        waterfall=waterfall(tree),
        timeline=timeline(report.timeline, report.timezone),
        breakdowns=_breakdowns(report),
        other_period=other and dates.period(other.start, other.end, other.timezone),
        other_headline=other and headline.headline(other),
        comparisons=_comparisons(report, other) if other else [],
        warnings=all_warnings(report),
    )


def _breakdowns(report: Report) -> dict[str, Table]:
    tables = {}
    for by, found in ((("team",), report.teams), (report.by, report.groups)):
        if found:
            title = f"By {groups.keys_name(by)}"
            tables[title] = groups.group_table(report, found, by, _MOST_GROUPS)
    if report.costliest_jobs:
        title = "The costliest jobs" if lines.priced(report.total) else "The largest jobs"
        tables[title] = groups.job_table(report)
    return tables


def _comparisons(report: Report, other: Report) -> list[Table]:
    tables = [comparison.ratio_table(report, other), comparison.line_table(report, other)]
    if report.groups or other.groups:
        tables.append(comparison.group_table(report, other, _MOST_GROUPS))
    return tables
