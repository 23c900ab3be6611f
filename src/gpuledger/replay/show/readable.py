"""A replay for people: on a terminal, or as a page with charts."""

from collections.abc import Iterable

from rich.console import Console

from gpuledger.render import answer_terminal
from gpuledger.render.answer import Answer, Part
from gpuledger.render.screen import Screen
from gpuledger.replay.results import Replay
from gpuledger.replay.show import charts, sentences, tables

_PAGE_CHARACTERS = 125


def draw(replay: Replay, console: Console) -> None:
    answer_terminal.draw(_answer(replay, Screen(console).width), console)


def render(replay: Replay) -> str:
    from gpuledger.render.charts.curves import (
        colour,
        curves,  # the chart library is slow to load
    )
    from gpuledger.render.pages import render_page

    return render_page(
        "replay.html",
        answer=_answer(replay, _PAGE_CHARACTERS, charts.parts(replay)),
        bars=charts.bars(replay),
        cause_colours=charts.CAUSE_COLOURS,
        curves=curves,
        colour=colour,
    )


def _answer(replay: Replay, width: int, drawn: Iterable[Part] = ()) -> Answer:
    parts = [Part("Outcomes", tables=tables.outcomes(replay, width)), *drawn]
    if replay.search:
        parts.insert(0, Part("Search", list(sentences.of_search(replay, replay.search))))
    groups = tables.waits_by(replay, "GPUs", lambda column: column.by_size, width)
    if replay.policies[0].by_team.keys() != {"unknown"}:
        groups = tables.waits_by(replay, "team", lambda column: column.by_team, width) + groups
    parts.append(Part("Mean / p95 wait, by team and by size", tables=groups))
    if stuck := tables.never_finished(replay):
        parts.append(Part("Jobs that never finish", tables=stuck))
    lead = list(sentences._lead(replay))
    title = sentences.headline(replay)
    return Answer("Replay", title, {}, [], lead, parts=parts, warnings=replay.warnings)
