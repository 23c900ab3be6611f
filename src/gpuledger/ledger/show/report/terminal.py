"""A report on one screen."""

from collections.abc import Sequence
from dataclasses import replace

from rich.console import Console

from gpuledger.ledger import lines, ratios, report_document
from gpuledger.ledger.results import Report
from gpuledger.ledger.show.report import comparison
from gpuledger.ledger.show.report.data import all_warnings
from gpuledger.ledger.show.terminal import (
    branches,
    draw_key_figures,
    draw_next_steps,
    draw_sections,
    draw_tree,
)
from gpuledger.render import dates
from gpuledger.render.caveats import IN_LEDGER, Caveats
from gpuledger.render.document import Row
from gpuledger.render.screen import Screen
from gpuledger.render.sections import Section

_MOST_GROUPS, _MOST_PERIODS = 12, 31


def draw(report: Report, console: Console, sections: Sequence[Section] = ()) -> None:
    screen = Screen(console)
    screen.say(f"GPU ledger, {dates.period(report.start, report.end, report.timezone)}", "dim")
    screen.say(report_document.GENERATED if report.generated else "", "yellow")
    screen.say(report_document.selection(report))
    screen.say(report_document.headline(report), "bold")
    screen.say(report_document.losses(report))
    limit = _MOST_PERIODS if {"day", "week"} & set(report.by) else _MOST_GROUPS
    caveats = Caveats(all_warnings(report), IN_LEDGER)
    if report.comparison:
        _draw_comparison(screen, report, report.comparison, limit, caveats)
    else:
        draw_tree(screen, report.total, report.currency, lines.names(report.total), caveats)
        draw_key_figures(screen, ratios.key_figures(report.total))
        if costs := report_document.effective_hour_costs(report):
            words = ", ".join(f"{cost} on {model}" for model, cost in costs)
            screen.say(words, lead=screen.text("An effective GPU-hour cost "))
        if report.groups:
            screen.table(report_document.group_table(report, report.groups, report.by, limit))
    draw_sections(screen, sections)
    draw_next_steps(screen, report.next_steps)


def _draw_comparison(
    screen: Screen, report: Report, other: Report, limit: int, caveats: Caveats
) -> None:
    screen.line()
    screen.say(f"The other period: {dates.period(other.start, other.end, other.timezone)}", "dim")
    screen.say(report_document.headline(other))
    table = comparison.line_table(report, other)
    names = lines.names(report.total, other.total)
    labels = map(caveats.marked, branches(names), names)
    rows = [Row([label, *row.cells[1:]]) for label, row in zip(labels, table.rows, strict=True)]
    screen.table(replace(table, rows=rows))
    screen.footnotes(caveats)
    screen.table(comparison.ratio_table(report, other))
    if report.groups or other.groups:
        screen.table(comparison.group_table(report, other, limit))
