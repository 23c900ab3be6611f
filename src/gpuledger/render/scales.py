"""The ends and ticks of a chart's axes, the same on a terminal and a page."""

import math
from dataclasses import dataclass

from gpuledger.render.document import Axis, Chart


@dataclass(frozen=True)
class Scale:
    low: float
    high: float
    log: bool
    ticks: dict[float, str]

    def place(self, value: float) -> float:
        """From 0 at the low end to 1 at the high one."""
        if self.log:
            return math.log(max(value, 1e-300) / self.low) / math.log(self.high / self.low)
        return (value - self.low) / (self.high - self.low)


def scales(chart: Chart, x_ticks: int, y_ticks: int) -> tuple[Scale, Scale]:
    """The scales across and up, with at most so many ticks."""
    xs = [x for line in chart.lines for x in line.x]
    ys = [y for line in chart.lines for edge in (line.y, *(line.band or ())) for y in edge]
    if chart.stacked:
        ys = list(map(sum, zip(*(line.y for line in chart.lines), strict=True)))
    up = _scale(chart.y, [0, *ys], y_ticks, rounded=not chart.stacked)
    return _scale(chart.x, xs, x_ticks), up


def _scale(axis: Axis, values: list[float], most_ticks: int, rounded: bool = False) -> Scale:
    values = [value for value in values if value > 0 or not axis.log] or [1]
    low, high = min(values), axis.most or max(values)
    if high <= low:
        high = low * 10 if axis.log else low + 1
    if axis.log:
        powers = range(math.ceil(math.log10(low)), math.floor(math.log10(high)) + 1)
        at = [10.0**power for power in powers] if len(powers) > 1 else [low, high]
    else:
        least = (high - low) / (most_ticks - 1)
        size = 10.0 ** math.floor(math.log10(least))
        step = next(size * times for times in (1, 2, 5, 10) if size * times >= least * (1 - 1e-9))
        if rounded:
            low, high = math.floor(low / step) * step, math.ceil(high / step - 1e-9) * step
        steps = range(math.ceil(low / step - 1e-9), math.floor(high / step + 1e-9) + 1)
        at = [float(f"{number * step:.12g}") for number in steps]
    given = [(value, text) for value, text in (axis.ticks or {}).items() if low <= value <= high]
    ticks = given or [(value, axis.label(value)) for value in at]
    return Scale(low, high, axis.log, dict(ticks[:: math.ceil(len(ticks) / most_ticks) or 1]))
