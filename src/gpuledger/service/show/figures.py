"""The cards, the timeline and the tree, which the overview and a job share."""

from typing import Any

from gpuledger.ledger.results import LEAVES, Figures, Period
from gpuledger.ledger.show import lines, ratios
from gpuledger.render import numbers
from gpuledger.render.charts.heat import step_names
from gpuledger.render.charts.spark import spark
from gpuledger.render.charts.timeline import timeline

_RATIOS = {label: name for name, label in ratios.LABELS.items()}
_AMOUNTS = {"Held": "allocated", "Idle": "idle"}


def figures(
    total: Figures, periods: list[Period], timezone: str, currency: str, *, held_only: bool = False
) -> dict[str, Any]:
    cards = ratios.key_figures(total, held_only=held_only)
    if len(cards) < 4 and total.gpu_hours["allocated"]:
        cards = [*(_amount(label, total, currency) for label in _AMOUNTS), *cards]
    edges = [*(period.start for period in periods), *(period.end for period in periods[-1:])]
    names = step_names(edges, timezone) if periods else []
    return {
        "total": total,
        "cards": [
            (card, spark(periods, _shares(card.label, periods)), _AMOUNTS.get(card.label))
            for card in cards
        ],
        "tree": lines.tree(total, currency, lines.names(total, held_only=held_only)),
        "priced": lines.priced(total),
        "timeline": timeline(periods, timezone),
        "timeline_steps": [
            (period.start.timestamp(), period.end.timestamp(), f"{name}|{_tip(period)}")
            for period, name in zip(periods, names, strict=True)
        ],
    }


def _amount(label: str, total: Figures, currency: str) -> ratios.KeyFigure:
    line = _AMOUNTS[label]
    note = f"GPU-hours {'held' if line == 'allocated' else 'with no kernel running'}"
    if not lines.measured(total, line):
        return ratios.KeyFigure(label, numbers.UNKNOWN, ("needs telemetry",))
    if total.cost[line] is None:
        return ratios.KeyFigure(label, lines.hours(total, line), (note,))
    note = f"{lines.hours(total, line)} {note}"
    return ratios.KeyFigure(label, lines.cost(total, line, currency), (note,))


def _shares(label: str, periods: list[Period]) -> list[float | None]:
    """Amounts are drawn against the most GPUs that were held."""
    if label in _RATIOS:
        return [period.figures.ratios[_RATIOS[label]] for period in periods]
    line = _AMOUNTS[label]
    most = max((_mean_gpus(period, "allocated") or 0 for period in periods), default=0) or 1
    return [
        gpus / most if gpus is not None and lines.measured(period.figures, line) else None
        for period in periods
        for gpus in [_mean_gpus(period, line)]
    ]


def _mean_gpus(period: Period, line: str) -> float | None:
    hours, length_s = period.figures.gpu_hours[line], (period.end - period.start).total_seconds()
    if period.unrecorded and not hours:
        return None
    return hours * 3600 / length_s if hours is not None and length_s else None


def _tip(period: Period) -> str:
    means = ((leaf, _mean_gpus(period, leaf)) for leaf in LEAVES)
    tip = "|".join(f"{leaf}: {numbers.quantity(gpus)}" for leaf, gpus in means if gpus)
    return tip or "unrecorded: unknown" * period.unrecorded
