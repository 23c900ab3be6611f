"""Figures as plain data, in the shape that every JSON and CSV result shares."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from gpuledger.ledger.results import LINES, RATIOS, Figures, NextStep


def nested(figures: Figures) -> dict[str, Any]:
    return {
        "gpu_hours": {line: figures.gpu_hours.get(line) for line in LINES},
        "cost": {line: figures.cost.get(line) for line in LINES},
        "ratios": {ratio: figures.ratios.get(ratio) for ratio in RATIOS},
        "evidence": figures.evidence,
        "flop_convention": ", ".join(figures.flop_conventions) or None,
        "pooled_gpu_hours": figures.pooled_gpu_hours,
        "suspended_gpu_hours": figures.suspended_gpu_hours,
        "energy_kwh": figures.energy_kwh,
    }


def flat(figures: Figures) -> dict[str, Any]:
    data = nested(figures)
    return {
        **{f"{line}_gpu_hours": value for line, value in data.pop("gpu_hours").items()},
        **{f"{line}_cost": value for line, value in data.pop("cost").items()},
        **data.pop("ratios"),
        **data,
    }


def steps(next_steps: Sequence[NextStep]) -> list[dict[str, Any]]:
    return [asdict(step) for step in next_steps]
