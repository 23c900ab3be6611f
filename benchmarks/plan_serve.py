"""The error of `plan serve` on each source of measured runs, left out of the fit in turn.

python -m benchmarks.plan_serve serving_runs.csv
"""

import sys
from pathlib import Path

import numpy as np

from gpuledger.plan.serve.cases import Predictor
from gpuledger.plan.serve.speed import STEP_TIMES, Efficiencies, shipped_calibration
from scripts.fit_serving import MEASURES, as_measured, fit, read_measured

FITS = ("left out", "no engine", "shipped", "unfitted")


def predictions(measured):
    """By fit, measure and run. `no engine` is left out too, and not told the engine."""
    predict = Predictor(measured.runs)
    found = np.empty((len(FITS), *measured.values.shape))
    for source in np.unique(measured.sources):
        out = measured.sources == source
        calibration = fit(measured.where(~out))
        for place, engines in enumerate((predict.engines, "")):
            service = predict(calibration.of(predict.generations, engines))
            found[place][:, out] = as_measured(service)[:, out]
    found[2] = as_measured(predict(shipped_calibration().of(predict.generations, predict.engines)))
    found[3] = as_measured(predict(Efficiencies()))
    return found


def main(path):
    measured = read_measured(path)
    generations = Predictor(measured.runs).generations
    nvidia = np.array([run.gpu.vendor == "NVIDIA" for run in measured.runs])
    ratios = predictions(measured) / measured.values

    def show(label, measure, rows):
        errors = np.median(np.abs(ratios[:, measure, rows] - 1), axis=1)
        longer = ratios[0, measure, rows] ** (1 if measure == 0 else -1)
        in_range = np.mean((STEP_TIMES[0] <= longer) & (longer <= STEP_TIMES[1]))
        cells = "".join(f"{error:11.1%}" for error in errors)
        print(f"  {label:16}{rows.sum():6}{cells}{in_range:10.0%}{np.median(longer):13.2f}")
        return errors

    def show_mean(label, medians):
        print(f"{label:24}" + "".join(f"{error:11.1%}" for error in np.mean(medians, axis=0)))

    fits = "".join(f"{name:>11}" for name in FITS)
    print(f"{'median error':20}rows{fits}  in range  took longer")
    speeds, nvidia_speeds = [], []
    for measure, name in enumerate(MEASURES):
        print(name)
        known, medians, nvidia_medians = ~np.isnan(measured.values[measure]), [], []
        for source in np.unique(measured.sources[known]):
            rows = known & (measured.sources == source)
            medians.append(show(source, measure, rows))
            for generation in np.unique(generations[rows]):
                show(f"  {generation}", measure, rows & (generations == generation))
            nvidia_medians.append(show("  all NVIDIA", measure, rows & nvidia))
        show_mean("  mean of sources", medians)
        if name != "ttft_ms":
            speeds += medians
            nvidia_speeds += nvidia_medians
    print("throughput and itl_ms")
    show_mean("  mean of sources", speeds)
    show_mean("  on NVIDIA alone", nvidia_speeds)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
