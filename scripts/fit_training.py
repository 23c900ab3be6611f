"""Fits the training planner's efficiencies to published runs, and writes efficiencies.toml.

python -m scripts.fit_training training_runs.csv
"""

import re
import sys
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gpuledger.catalog import Catalog
from gpuledger.parsing.cells import read_rows
from gpuledger.plan.train import step
from gpuledger.plan.train.cases import read_cases
from gpuledger.plan.train.search import columns_of
from gpuledger.plan.train.step import GIB, Runs, memory_bytes, predict_steps
from scripts.training_priors import PRIORS

NOISE = 0.07  # between software versions on one layout, and so between sources too
RUNS_A_SOURCE = 30  # a source's runs share their software, so more of them add little


@dataclass
class Measured:
    cases: list
    runs: Runs
    sources: np.ndarray
    speed: np.ndarray  # NaN where it is not measured, or the GPU's peak is not known
    memory_gib: np.ndarray


def load(path):
    catalog = Catalog()
    cases = read_cases(path, catalog)
    rows = [row for _, row in read_rows(path, ["source"], "Add the column `source`.")]
    speed = [catalog.find(row["gpu"]) and row["tokens_per_s_per_gpu"] for row in rows]
    # Both spellings stand for what nvidia-smi and PyTorch print, which is GiB.
    peaks = [re.search(r"peak_mem_gi?b=([\d.]+)", row["note"]) for row in rows]
    return Measured(
        cases,
        columns_of([case.run for case in cases]),
        np.array([row["source"] for row in rows]),
        np.array([float(value or "nan") for value in speed]),
        np.array([float(peak[1] if peak else "nan") for peak in peaks]),
    )


def speed(runs, values):
    return predict_steps(runs, values).tokens_per_s_per_gpu


def memory_gib(runs, values):
    return sum(memory_bytes(runs, values).values()) / GIB


def fit(data, without=None):
    values = {name: start for name, (start, _, _) in PRIORS.items()}
    for predict, measured in ((speed, data.speed), (memory_gib, data.memory_gib)):
        used = ~np.isnan(measured) & (data.sources != without)
        runs = Runs({name: column[used] for name, column in data.runs.columns.items()})
        names = [n for n in PRIORS if n.startswith("footprint") == (predict is memory_gib)]
        values |= _solve(predict, runs, measured[used], data.sources[used], names)
    return values


def left_out(data):
    """Each run's speed and memory, from a fit that did not see its source."""
    speeds, peaks = np.zeros((2, len(data.sources)))
    for source in dict.fromkeys(data.sources):
        values, own = fit(data, without=source), data.sources == source
        speeds[own], peaks[own] = speed(data.runs, values)[own], memory_gib(data.runs, values)[own]
    return speeds, peaks


def usual_ratios(data):
    """Measured over predicted speed, at the 10th and 90th percentiles; sources weigh alike."""
    known = ~np.isnan(data.speed)
    ratios, counts = (data.speed / left_out(data)[0])[known], Counter(data.sources[known])
    weights = [1 / counts[source] for source in data.sources[known]]
    low, high = np.quantile(ratios, [0.1, 0.9], weights=weights, method="inverted_cdf")
    return {"measured.low": low, "measured.high": high}


def _solve(predict, runs, measured, sources, names):
    """Gauss-Newton on logarithms, with a Cauchy loss so that stray runs count for little."""
    start, spread = (np.array([PRIORS[name][at] for name in names]) for at in (0, 1))
    counts = Counter(sources)
    weights = np.array([min(RUNS_A_SOURCE / counts[source], 1) for source in sources])
    # Each source's software is a little faster or slower. That is allowed for, then thrown away.
    offsets = np.array([sources == source for source in counts], float)

    def values(moves):
        return dict(zip(names, start * np.exp(moves[: len(names)] * spread), strict=True))

    def misses(moves):
        return np.log(predict(runs, values(moves)) / measured) / NOISE

    unit = np.eye(len(names) + len(counts))
    moves = np.zeros(len(unit))
    for _ in range(10):
        miss = misses(moves)
        slopes = [(misses(moves + 1e-4 * nudge) - miss) / 1e-4 for nudge in unit[: len(names)]]
        slopes = np.vstack([slopes, offsets])
        miss += moves[len(names) :] @ offsets
        pulls = slopes * weights * 1.5 / (1 + miss**2 / 2)
        curvature = np.einsum("ik,jk->ij", pulls, slopes)  # too small to be worth BLAS's threads
        moves -= np.linalg.solve(curvature + unit, pulls @ miss + moves)
    return values(moves)


def as_toml(values):
    lines = ["# Written by scripts/fit_training.py."]
    for key, value in values.items():
        group, name = key.split(".")
        lines += [] if f"[{group}]" in lines else ["", f"[{group}]"]
        meaning = PRIORS[key][2] if key in PRIORS else "times the prediction, for sources left out"
        lines.append(f"{name} = {value:.4g}" + (f"  # {meaning}" if meaning else ""))
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    measured = load(Path(sys.argv[1]))
    step.FILE.write_text(as_toml(fit(measured) | usual_ratios(measured)), encoding="utf-8")
