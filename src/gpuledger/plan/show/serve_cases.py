"""`plan serve --cases`: a prediction for each row."""

from collections.abc import Sequence
from typing import Any

from gpuledger.plan.serve.hardware import cautions
from gpuledger.plan.serve.predict import Prediction
from gpuledger.render import numbers
from gpuledger.render.answer import Answer, Part
from gpuledger.render.tables import Row, Table

_MOST_SHOWN, _MOST_WARNED = 50, 10
_FIGURES = ("output_tokens_per_s", "ttft_ms", "itl_ms")


def answer(predictions: Sequence[Prediction]) -> Answer:
    rows = [_row(prediction) for prediction in predictions]
    broken = [each.case for each in predictions if each.case.error]
    warnings = [f"Line {case.line} has no prediction: {case.error}" for case in broken]
    if len(broken) > _MOST_WARNED:
        warnings[_MOST_WARNED:] = [f"{len(broken) - _MOST_WARNED:,} more rows have none."]
    if tight := sum(row["fits"] is False for row in rows):
        warnings.append(
            f"Memory seems too small for {tight:,} of the cases, which are predicted as if a tenth "
            "of it were left for the cache."
        )
    runs = [each.case.run for each in predictions if each.case.run]
    warnings += dict.fromkeys(text for run in runs for text in run.warnings)
    gpus = {run.gpu.name: run.gpu for run in runs}
    warnings += dict.fromkeys(text for gpu in gpus.values() for text in cautions(gpu))
    shown = [
        Row(
            [
                row["id"],
                row["gpu"] or numbers.DASH,
                *(numbers.quantity(row[key]) for key in _FIGURES),
                {True: "yes", False: "no", None: numbers.DASH}[row["fits"]],
            ]
        )
        for row in rows[:_MOST_SHOWN]
    ]
    more = len(rows) - len(shown)
    notes = [f"… and {more:,} more; --format csv lists them all."] * bool(more)
    header = ["id", "GPU", "output tokens/s", "first token, ms", "a token, ms", "fits"]
    return Answer(
        "Serving cases",
        f"Predicted {len(rows) - len(broken):,} of {len(rows):,} cases.",
        {"cases": rows},
        rows,
        parts=[Part("Cases", tables=[Table(header, shown, notes, text_columns=2)])],
        warnings=warnings,
    )


def _row(prediction: Prediction) -> dict[str, Any]:
    case, run, service = prediction.case, prediction.case.run, prediction.service
    return {
        "id": case.id,
        "output_tokens_per_s": service and service.output_tokens_per_s,
        "ttft_ms": service and 1000 * service.ttft_s,
        "itl_ms": service and 1000 * service.itl_s,
        "running_requests": service and service.running,
        "gpu": run and run.gpu.name,
        "mode": run and run.mode,
        "fits": run and run.fits,
        "error": case.error,
    }
