"""Back-test the forecast on the Helios traces (Hu et al., SC 2021).

python benchmarks/forecast_backtest.py TRACES

TRACES holds helios-earth-may/vc_minutes.parquet and helios-venus/jobs.csv.
"""

import sys
from pathlib import Path
from zoneinfo import ZoneInfo

import duckdb
import numpy as np

from gpuledger.billing.forecast.history import read_history
from gpuledger.billing.forecast.methods import METHODS, backtest, slots_from
from gpuledger.config.settings import settle
from gpuledger.ingest.files import Inputs, open_inputs
from gpuledger.ledger.question import Question

UTC = ZoneInfo("UTC")


def earth(traces):
    """Running GPUs by team and hour. Adding pending ones would count a backlog every minute."""
    rows = duckdb.execute(
        """SELECT vc, epoch_ms(date_trunc('hour', time)) AS hour_ms, avg(running_gpu_num) AS gpus
        FROM read_parquet(?) GROUP BY ALL ORDER BY ALL""",
        [str(traces / "helios-earth-may" / "vc_minutes.parquet")],
    ).fetchnumpy()
    teams = np.asarray(rows["gpus"]).reshape(len(set(rows["vc"])), -1)
    return teams, slots_from(int(rows["hour_ms"][0]), teams.shape[1], UTC)


def venus(traces):
    inputs = Inputs([traces / "helios-venus" / "jobs.csv"])
    with open_inputs(inputs, settle(timezone="UTC")) as book:
        history = read_history(book, Question())
    gpus = history.demands[0].gpus
    return gpus, slots_from(history.window.start_ms, len(gpus), UTC)


def report(name, series, slots):
    """Several series are weighed by their demand."""
    tests = [(test, gpus.sum()) for gpus in series if (test := backtest(gpus, slots))]
    weights = [weight for _, weight in tests]
    errors = [np.average([t.errors[way] for t, _ in tests], weights=weights) for way in METHODS]
    covered = [test.coverage for test, _ in tests]
    coverage = "too short" if None in covered else f"{np.average(covered, weights=weights):.1%}"
    print(f"| {name} | {tests[0][0].origins} | {errors[0]:.1%} | {errors[1]:.1%} | {coverage} |")


def main(traces):
    print(f"| series | weeks forecast | {' | '.join(METHODS)} | inside the 80% interval |")
    teams, slots = earth(traces)
    report("Earth, whole cluster", [teams.sum(0)], slots)
    report(f"Earth, each of {len(teams)} teams", teams, slots)
    after = int(np.flatnonzero(teams.sum(0) == 0)[-1]) + 1
    report("Earth, after its empty day", [teams.sum(0)[after:]], slots[after:])
    gpus, slots = venus(traces)
    report("Venus, whole cluster", [gpus], slots)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
