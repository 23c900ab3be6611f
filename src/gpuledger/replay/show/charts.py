"""The charts of a replay's page."""

from collections.abc import Iterator
from typing import NamedTuple

from gpuledger.render.answer import Axis, Chart, Line, Part
from gpuledger.replay.results import Column, Replay
from gpuledger.replay.show.spelling import CAUSE_LABELS, UNITS_S, unit_of, wait
from gpuledger.replay.show.tables import heading

_TICKS_S = (1, 10, 60, 600, 3600, 6 * 3600, 86400, 7 * 86400, 30 * 86400, 365 * 86400)
_TICK_LABELS = ("≤1 s", "10 s", "1 min", "10 min", "1 h", "6 h", "1 d", "7 d", "30 d", "1 y")
_COLOURS = {"quota": "unavailable", "fragmentation": "unallocated", "no_capacity": "idle"}
CAUSE_COLOURS = {label: _COLOURS.get(cause, "overhead") for cause, label in CAUSE_LABELS.items()}
CAUSE_COLOURS["not recorded"] = "unmeasured"


class Bar(NamedTuple):
    name: str
    value: str
    length: float  # a share of the longest
    parts: dict[str, float]  # shares of it, by cause


def bars(replay: Replay) -> list[Bar]:
    """Mean waits, split by their causes."""
    longest_s = max(column.waits.mean_wait_s or 0 for column in replay.columns)
    return [
        Bar(
            heading(column),
            wait(column.waits.mean_wait_s),
            (column.waits.mean_wait_s or 0) / longest_s,
            {CAUSE_LABELS[cause]: share for cause, share in (column.wait_causes or {}).items()}
            or {"not recorded": 1},
        )
        for column in replay.columns
        if longest_s
    ]


def parts(replay: Replay) -> Iterator[Part]:
    waited = [column for column in replay.columns if column.wait_percentiles_s]
    longest_s = max((column.wait_percentiles_s[-1] for column in waited), default=0)
    if longest_s > 1:
        ticks = {s: text for s, text in zip(_TICKS_S, _TICK_LABELS, strict=True) if s <= longest_s}
        chart = Chart(
            "The wait at each percentile of the jobs, under each policy.",
            Axis("share of jobs that waited no longer", "{:g}%".format),
            Axis("wait", ticks={float(s): text for s, text in ticks.items()}, log=True),
            [
                _line(replay, c, list(range(101)), [max(s, 1) for s in c.wait_percentiles_s])
                for c in waited
            ],
        )
        yield Part("How long jobs waited", chart=chart)

    unit = unit_of(max(column.makespan_s for column in replay.columns))
    lines = []
    for column in replay.columns:
        step = max(column.makespan_s, 1) / len(column.held_gpus) / UNITS_S[unit]
        middles = [(number + 0.5) * step for number in range(len(column.held_gpus))]
        lines.append(_line(replay, column, middles, column.held_gpus))
    across = Axis("time since the first submission", f"{{:,g}} {unit}".format)
    begin_s, unit_s = replay.workload.begin_s, UNITS_S[unit]
    holes = [
        ((first - begin_s) / unit_s, (last - begin_s) / unit_s)
        for first, last in replay.workload.unrecorded
    ]
    description = "GPUs held over time, under each policy."
    chart = Chart(description, across, Axis("GPUs held"), lines, unrecorded=holes)
    yield Part("GPUs held", chart=chart)


def _line(replay: Replay, column: Column, x: list[float], y: list[float]) -> Line:
    dashed = column is replay.history
    return Line(heading(column) + " (dashed)" * dashed, x, y, dashed=dashed)
