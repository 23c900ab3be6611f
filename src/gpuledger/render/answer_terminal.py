"""An answer on a terminal."""

from collections.abc import Sequence

from rich.console import Console

from gpuledger.render.answer import Answer, Figure
from gpuledger.render.caveats import Caveats
from gpuledger.render.charts import plot
from gpuledger.render.screen import Screen


def draw(answer: Answer, console: Console) -> None:
    screen = Screen(console)
    screen.say(answer.headline, "bold")
    for sentence in answer.lead:
        screen.say(sentence)
    if answer.figures:
        _draw_figures(screen, answer.figures)
    screen.footnotes(Caveats(answer.warnings))
    for part in answer.parts:
        if part.page_only:
            continue
        screen.line()
        screen.say(part.title, "bold")
        for sentence in part.sentences:
            screen.say(sentence)
        if part.chart and part.chart.in_terminal:
            plot.draw(screen, part.chart)
        for table in part.tables:
            screen.table(table)
        for listing in part.listings:
            for line in ("", *listing.splitlines()):
                screen.line(screen.text(line))
    assumptions = [
        f"{each.name}: {each.value}" + (f" ({each.source})" if each.source else "")
        for each in answer.assumptions
    ]
    for title, items in (("Not known", answer.missing), ("Assumptions", assumptions)):
        if items:
            screen.line()
            screen.say(title, "bold")
        for item in items:
            screen.say(item, lead=screen.text("- ", "dim"))


def _draw_figures(screen: Screen, figures: Sequence[Figure]) -> None:
    label_width = max(len(figure.label) for figure in figures)
    value_width = max(len(figure.value) for figure in figures)
    screen.line()
    for figure in figures:
        lead = screen.text(f"{figure.label:{label_width}}  ")
        lead.append(screen.text(f"{figure.value:>{value_width}}  ", "bold"))
        if notes := "; ".join(filter(None, (figure.range, figure.note))):
            screen.say(notes, "dim", lead=lead)
        else:
            screen.line(lead)
