"""Charts in characters."""

from bisect import bisect_right
from itertools import cycle

import numpy as np
from rich.text import Text

from gpuledger.render.document import Chart, Strips
from gpuledger.render.scales import Scale, scales
from gpuledger.render.screen import Screen

# Lines differ by sign as well as colour, for output that has none.
_PENS = (("*", "blue"), ("-", "red"), ("=", "green"), ("~", "magenta"), ("+", "yellow"))
_BAND, _MARK = ("░", "bright_black"), ("X", "bold")
_ROWS_A_TICK = (5, 3, 3, 2, 2)  # by the number of gaps between ticks
_LEVELS = "▁▂▃▄▅▆▇█"
_STRIP_COLOURS = ("blue", "green")
_LABEL_WIDTH = 10


def draw(screen: Screen, chart: Chart) -> None:
    across, up = scales(chart, max(screen.width // 13, 2), 6)
    gaps = min(max(len(up.ticks) - 1, 1), len(_ROWS_A_TICK))
    height = 11 if up.log else gaps * _ROWS_A_TICK[gaps - 1] + 1
    labels = {round(up.place(at) * (height - 1)): text for at, text in up.ticks.items()}
    margin = max(screen.text(text).cell_len for text in labels.values())
    width = max(screen.width - margin - 3, 10)
    cells = _cells(chart, across, up, width, height)
    screen.gap()
    screen.say(chart.y.title, "dim")
    for row in reversed(range(height)):
        label = screen.text(labels.get(row, ""), "dim")
        drawn = (screen.text(*cells.get((row, column), (" ", ""))) for column in range(width))
        screen.line(Text(" " * (margin - label.cell_len)), label, screen.text(" │", "dim"), *drawn)
    ticks = ""
    for at, text in across.ticks.items():
        column = min(
            max(round(across.place(at) * (width - 1)) - len(text) // 2, 0), width - len(text)
        )
        if column > len(ticks) or not ticks:
            ticks = ticks.ljust(column) + text
    indent = Text(" " * (margin + 2))
    screen.line(indent, screen.text(ticks, "dim"))
    screen.say(chart.x.title, "dim", lead=indent)
    keys = [f"{_PENS[n % len(_PENS)][0]} {line.name}" for n, line in enumerate(chart.lines)]
    keys += [f"{_BAND[0]} range"] * any(line.band for line in chart.lines)
    keys += [f"{_MARK[0]} {', '.join(mark.label for mark in chart.marks)}"] * bool(chart.marks)
    screen.say("   ".join(keys), lead=indent)


def _cells(
    chart: Chart, across: Scale, up: Scale, width: int, height: int
) -> dict[tuple[int, int], tuple[str, str]]:
    bands: dict[tuple[int, int], tuple[str, str]] = {}
    cells = bands.copy()
    for number, line in reversed(list(enumerate(chart.lines))):
        at = [across.place(x) * (width - 1) for x in line.x]
        columns = np.arange(round(at[0]), round(at[-1]) + 1)
        middle, *edges = (
            np.interp(columns, at, [up.place(y) * (height - 1) for y in ys]).round().astype(int)
            for ys in (line.y, *(line.band or ()))
        )
        for index, column in enumerate(map(int, columns)):
            cells[middle[index], column] = _PENS[number % len(_PENS)]
            if edges:
                for row in range(max(edges[0][index], 0), min(edges[1][index] + 1, height)):
                    bands[row, column] = _BAND
    for mark in chart.marks:
        y, x = up.place(mark.y) * (height - 1), across.place(mark.x) * (width - 1)
        cells[round(y), round(x)] = _MARK
    return bands | cells


def draw_strips(screen: Screen, strips: Strips) -> None:
    columns = _periods_by_column(strips, max(screen.width - _LABEL_WIDTH, 10))
    for (label, shares), colour in zip(strips.shares.items(), cycle(_STRIP_COLOURS)):
        signs = (_level([(strips.weights[n], shares[n]) for n in column]) for column in columns)
        screen.line(screen.text(f"{label:{_LABEL_WIDTH}}"), screen.text("".join(signs), colour))
    screen.say(f"▁ 0% to █ 100%; ? unknown; blank: {strips.blank}", "dim")


def _periods_by_column(strips: Strips, count: int) -> list[list[int]]:
    """The numbers of the periods that each character overlaps."""
    starts, ends = zip(*strips.periods, strict=True)
    step = (ends[-1] - starts[0]) / count
    columns = []
    for position in range(count):
        left = starts[0] + position * step
        first, last = (bisect_right(starts, left + part * step) for part in (0.01, 0.99))
        columns.append([number for number in range(first - 1, last) if ends[number] > left])
    return columns


def _level(weighted: list[tuple[float, float | None]]) -> str:
    known = [(weight, share) for weight, share in weighted if weight and share is not None]
    if not known:
        return "?" if any(weight for weight, _ in weighted) else " "
    mean = sum(weight * share for weight, share in known) / sum(weight for weight, _ in known)
    return _LEVELS[min(round(mean * (len(_LEVELS) - 1)), len(_LEVELS) - 1)]
