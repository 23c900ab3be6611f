"""The answer of `plan train --cases`."""

from typing import Any

from gpuledger.plan.show.train import data, words
from gpuledger.plan.train.cases import Case
from gpuledger.plan.train.plan import speed_range
from gpuledger.plan.train.predict import Prediction
from gpuledger.render import numbers, rounded
from gpuledger.render.answer import Answer, Assumption, Part
from gpuledger.render.tables import Row, Table


def answer(cases: list[Case], predictions: list[Prediction]) -> Answer:
    """`predictions` are those of the cases that have a run."""
    made = iter(predictions)
    pairs = [(case, next(made) if case.run else None) for case in cases]
    blank = dict.fromkeys(data.prediction_json(predictions[0]))
    entries = [_entry(case, prediction, blank) for case, prediction in pairs]
    columns = data.flat(next(entry for entry in entries if not entry["error"]))
    rows = [{key: cells.get(key) for key in columns} for cells in map(data.flat, entries)]

    warnings = [*dict.fromkeys(text for each in predictions for text in each.cluster.doubts)]
    warnings += [f"Case {c.id}, line {c.line}: {c.error}" for c in cases if c.error]
    header = ["case", "layout", "tokens/s a GPU", "range", "MFU", "GiB", "fits"]
    table = Table(header, [Row([case.id, *_cells(each)]) for case, each in pairs], text_columns=2)
    too_large = sum(not each.fits for each in predictions)
    return Answer(
        subject="Training runs",
        headline=f"Predicted: {len(predictions):,} of {len(cases):,} training runs.",
        lead=[f"Runs that seem not to fit in memory: {too_large:,}."] * (too_large > 0),
        parts=[Part("Cases", tables=[table])],
        assumptions=[Assumption("Blank cells", "take their usual values", "docs/plan-train.md")],
        warnings=warnings,
        json={"cases": entries},
        rows=rows,
    )


def _entry(case: Case, prediction: Prediction | None, blank: dict[str, Any]) -> dict[str, Any]:
    figures = data.prediction_json(prediction) if prediction else blank
    doubt = prediction.memory_doubt if prediction else None
    return {"id": case.id, **figures, "warning": doubt, "error": case.error}


def _cells(prediction: Prediction | None) -> list[str]:
    if prediction is None:
        return ["impossible", *[numbers.DASH] * 5]
    speed = prediction.tokens_per_s_per_gpu
    return [
        words.short_layout(prediction),
        rounded.count(speed),
        rounded.ends(speed_range(speed)),
        numbers.percent(prediction.mfu),
        f"{prediction.memory_gib:,.0f}",
        "no" if not prediction.fits else "barely" if prediction.memory_doubt else "yes",
    ]
