"""One job on a terminal."""

from bisect import bisect_right
from collections.abc import Sequence

from rich.console import Console

from gpuledger.ledger import job_document, lines, ratios
from gpuledger.ledger.results import JobReport, Period
from gpuledger.ledger.show.terminal import (
    draw_key_figures,
    draw_next_steps,
    draw_sections,
    draw_tree,
)
from gpuledger.render import dates
from gpuledger.render.caveats import IN_LEDGER, Caveats
from gpuledger.render.screen import Screen
from gpuledger.render.sections import Section

_MOST_GPUS = 16
_LEVELS = "▁▂▃▄▅▆▇█"
_LABEL_WIDTH = 10


def draw(report: JobReport, console: Console, sections: Sequence[Section] = ()) -> None:
    screen, figures = Screen(console), report.job.figures
    screen.say(job_document.title(report), "bold")
    screen.say(
        ", ".join(f"{name} {value}" for name, value in job_document.facts(report).items()), "dim"
    )
    screen.say(job_document.headline(report))
    if report.attempts:
        screen.table(job_document.attempt_table(report))
    caveats = Caveats(report.warnings, IN_LEDGER)
    if figures.gpu_hours.get("allocated"):
        draw_tree(screen, figures, report.currency, lines.names(figures, held_only=True), caveats)
        draw_key_figures(screen, ratios.key_figures(figures, held_only=True))
    else:
        screen.footnotes(Caveats(report.warnings))
    _draw_timeline(screen, report)
    if report.gpus:
        screen.table(job_document.gpu_table(report, _MOST_GPUS))
    draw_sections(screen, sections)
    draw_next_steps(screen, report.next_steps)


def _draw_timeline(screen: Screen, report: JobReport) -> None:
    periods = report.timeline
    known = [
        (name, colour)
        for name, colour in (("activity", "blue"), ("mfu", "green"))
        if any(period.figures.ratios.get(name) is not None for period in periods)
    ]
    if not known:
        return
    screen.line()
    screen.say(dates.period(periods[0].start, periods[-1].end, report.timezone), "dim")
    columns = _columns(periods, max(screen.width - _LABEL_WIDTH, 10))
    for name, colour in known:
        marks = "".join(_mark(column, name) for column in columns)
        label = f"{ratios.LABELS[name]:{_LABEL_WIDTH}}"
        screen.line(screen.text(label), screen.text(marks, colour))
    screen.say("▁ 0% to █ 100%; ? unknown; blank: no GPU held", "dim")


def _columns(periods: list[Period], count: int) -> list[list[Period]]:
    """The periods that each character of the line overlaps."""
    starts = [period.start.timestamp() for period in periods]
    step_s = (periods[-1].end.timestamp() - starts[0]) / count
    columns = []
    for position in range(count):
        left_s = starts[0] + position * step_s
        first, last = (bisect_right(starts, left_s + part * step_s) for part in (0.01, 0.99))
        columns.append([p for p in periods[first - 1 : last] if p.end.timestamp() > left_s])
    return columns


def _mark(periods: list[Period], name: str) -> str:
    held = [(p.figures.gpu_hours.get("allocated"), p.figures.ratios.get(name)) for p in periods]
    rated = [(hours, ratio) for hours, ratio in held if hours and ratio is not None]
    if not rated:
        return "?" if any(hours for hours, _ in held) else " "
    mean = sum(hours * ratio for hours, ratio in rated) / sum(hours for hours, _ in rated)
    return _LEVELS[min(round(mean * (len(_LEVELS) - 1)), len(_LEVELS) - 1)]
