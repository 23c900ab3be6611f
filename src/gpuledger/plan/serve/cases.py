"""`plan serve --cases`: a model, its GPUs and a load on each row, and their predictions."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from gpuledger.catalog import Catalog, Gpu
from gpuledger.catalog.models import ModelShape, find_model
from gpuledger.errors import InputError
from gpuledger.plan.cases import Case, cell_count, read_table
from gpuledger.plan.names import nearest_preset
from gpuledger.plan.serve import speed
from gpuledger.plan.serve.fleet import accuracy_warnings, variants
from gpuledger.plan.serve.replica import Replica, named_precision, place, splits_heads, stack
from gpuledger.plan.serve.speed import Efficiencies, shipped_calibration
from gpuledger.render import numbers
from gpuledger.render.document import Document, Headline, Row, Section, Table, Warnings, more_note

_MODES = ("saturated", "closed_loop", "static_batch")
_NEEDED = ("gpu", "input_len", "output_len")
_SIZES = ("layers", "hidden", "heads", "kv_heads", "ffn", "vocab", "experts", "top_k", "head_dim")
_COUNTS = (*_SIZES, "tp", "gpus", "concurrency", "sliding_window", "input_len", "output_len")
_UNLIMITED = ("0", "inf", "infinite", "max", "unlimited")
_MODE_WORDS = {"closed": "closed_loop", "static": "static_batch", "offline": "saturated"}
_ENGINES = {"vllm": "vllm", "sglang": "sglang", "tensorrt": "trtllm", "trt": "trtllm"}

_MOST_SHOWN, _MOST_WARNED = 50, 10
_FIGURES = ("output_tokens_per_s", "ttft_ms", "itl_ms")


@dataclass(frozen=True)
class Run:
    gpu: Gpu
    mode: str
    replica: Replica
    replicas: int
    input_len: float
    output_len: float
    concurrency: int  # over all replicas; 0 when saturated
    fits: bool
    warnings: tuple[str, ...] = ()


def read_cases(path: Path, catalog: Catalog) -> list[Case[Run]]:
    cure = f"A file of cases has {', '.join(_NEEDED)}, and a model; see docs/plan-serve.md."
    gpus_named = lru_cache(lambda name: variants(name, catalog))
    return read_table(path, _NEEDED, cure, 100_000, lambda cells: _run(cells, gpus_named))


def _run(cells: Mapping[str, str], gpus_named: Callable[[str], tuple[list[Gpu], list[str]]]) -> Run:
    note = cells.get("note", "")
    # A note is free text, so what is no number there says nothing about a count.
    noted = re.findall(r"\b(\w+)=([\w.]+)", note)
    facts = {k: v for k, v in noted if k not in _COUNTS or v[0].isdigit()} | dict(cells)
    if blank := [column for column in _NEEDED if column not in facts]:
        raise InputError(f"{blank[0]} is blank", "Every case needs it.")
    for column in ("experts", "top_k"):
        if facts.get(column) == "0":  # a dense model
            del facts[column]
    if facts.get("concurrency", "").lower() in _UNLIMITED:
        del facts["concurrency"]
    for column in ("input_len", "output_len"):  # means; three decimals could be thousands
        if re.fullmatch(r"[1-9]\d*\.(\d{1,2}|\d{4,})", facts[column]):
            facts[column] = f"{float(facts[column]):.0f}"
    sizes = {key: cell_count(facts[key], key) for key in _COUNTS if key in facts}
    shape = _shape(facts.get("model", ""), tuple(sizes.get(key) for key in _SIZES))
    tp = sizes.get("tp") or sizes.get("gpus") or 1
    if (total := sizes.get("gpus", tp)) % tp:
        raise InputError(f"tp {tp} does not divide gpus {total}", "A replica takes tp GPUs.")
    clients = sizes.get("concurrency", 0)
    mode = _mode(facts.get("mode"), clients)
    # Runs for throughput alone keep an expert model's attention whole on each GPU.
    attention_dp = "attention dp" in note.lower() or (mode == "saturated" and shape.experts > 1)
    if not (attention_dp or splits_heads(shape, tp)):
        cause = f"tp {tp} does not split {shape.heads} heads and {shape.kv_heads} key-value heads"
        raise InputError(cause, "Each GPU takes whole heads.")
    named = facts.get("engine", "").lower()
    engine = next((ours for start, ours in _ENGINES.items() if named.startswith(start)), "")
    window = None
    if "sliding_window" in sizes:
        window = sizes["sliding_window"], 0.5 if "alternate" in note else 1
    weights = named_precision(facts.get("weight_dtype", ""), "weight_dtype") or "bf16"
    cache = named_precision(facts.get("kv_dtype", ""), "kv_dtype")
    lengths = sizes["input_len"], sizes["output_len"]
    gpus, unlisted = gpus_named(facts["gpu"])
    for gpu in gpus:
        replica = place(
            shape, gpu, tp, weights, cache, engine=engine, attention_dp=attention_dp, window=window
        )
        if fits := bool(replica.room(sum(lengths)) >= 1):
            break
    else:
        replica = replace(replica, free_bytes=(gpu.memory_gb or 0) * 2**30 / 10)
    return Run(gpu, mode, replica, total // tp, *lengths, clients, fits, (*unlisted,))


def _mode(named: str | None, clients: int) -> str:
    mode = named.lower() if named else "closed_loop" if clients else "saturated"
    if (mode := _MODE_WORDS.get(mode, mode)) not in _MODES:
        raise InputError(f"the mode {mode!r} is not known", f"Give {', '.join(_MODES)}.")
    if mode != "saturated" and not clients:
        raise InputError(f"a {mode} case has no concurrency", "Give its clients or batch size.")
    return mode


@lru_cache(256)
def _shape(model: str, values: tuple[int | None, ...]) -> ModelShape:
    """The row's sizes; a preset of its name or sizes adds what the columns cannot say."""
    sizes = {key: value for key, value in zip(_SIZES, values, strict=True) if value}
    if "top_k" in sizes:
        sizes["experts_per_token"] = sizes.pop("top_k")
    named = find_model(model)
    if named and any(sizes.get(k) not in (None, getattr(named, k)) for k in _SIZES[:2]):
        named = None
    try:
        if preset := named or nearest_preset(sizes):
            if preset.mla:  # its heads have several sizes, and a table gives any of them
                sizes.pop("head_dim", None)
            return replace(preset, **sizes)  # type: ignore[arg-type]
        if lacking := [k for k in ("layers", "hidden", "ffn") if k not in sizes]:
            cause = f"the model {model!r} is no preset, and the row lacks {', '.join(lacking)}"
            raise InputError(cause, "Give its sizes, or a preset of docs/models.md.")
        heads = sizes.get("heads", max(sizes["hidden"] // sizes.get("head_dim", 128), 1))
        usual = {"heads": heads, "kv_heads": heads, "head_dim": sizes["hidden"] // heads}
        usual |= {"vocab": 128_000, "experts_per_token": min(sizes.get("experts", 1), 2)}
        return ModelShape(**usual | sizes)  # type: ignore[arg-type]
    except ValueError as error:
        raise InputError(f"the model is impossible: {error}", "Correct the row.") from None


@dataclass(frozen=True)
class Prediction:
    case: Case[Run]
    service: speed.Service | None  # None where the row breaks a rule


def _predictions(cases: Sequence[Case[Run]]) -> list[Prediction]:
    predict = Predictor([case.run for case in cases if case.run])
    service = predict(shipped_calibration().of(predict.generations, predict.engines))
    rows = zip(*(getattr(service, field.name).tolist() for field in fields(service)), strict=True)
    return [Prediction(case, speed.Service(*next(rows)) if case.run else None) for case in cases]


class Predictor:
    """Lays the runs out once, so that a fit can try many efficiencies on them."""

    def __init__(self, runs: Sequence[Run]) -> None:
        self._count, self._groups = len(runs), []
        self.generations = np.array([run.replica.generation for run in runs])
        self.engines = np.array([run.replica.engine for run in runs])
        for mode in {run.mode for run in runs}:
            places = [place for place, run in enumerate(runs) if run.mode == mode]
            rows = [runs[place] for place in places]
            sizes = np.array([(r.input_len, r.output_len, r.concurrency, r.replicas) for r in rows])
            replica = stack([run.replica for run in rows])
            self._groups.append((mode, np.array(places), replica, sizes.T.astype(float)))

    def __call__(self, efficiencies: Efficiencies) -> speed.Service:
        """Each efficiency is a number, or one for each run.

        Throughput and running requests are over all of a run's replicas.
        """
        results = np.empty((len(fields(speed.Service)), self._count))
        for mode, places, replica, (inputs, outputs, clients, copies) in self._groups:
            given = vars(efficiencies).values()
            can = Efficiencies(*(each[places] if np.ndim(each) else each for each in given))
            lengths = speed.Lengths(inputs, outputs)
            if mode == "saturated":
                each = speed.saturated(replica, can, lengths)
            else:
                copies = np.minimum(copies, clients)
                serve = speed.closed_loop if mode == "closed_loop" else speed.static_batch
                each = serve(replica, can, lengths, clients / copies)
            total = each.output_tokens_per_s * copies
            results[:, places] = total, each.ttft_s, each.itl_s, each.running * copies
        return speed.Service(*results)


def predict_cases(path: Path, catalog: Catalog) -> Document:
    predictions = _predictions(read_cases(path, catalog))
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
    warnings += dict.fromkeys(text for gpu in gpus.values() for text in accuracy_warnings(gpu))
    shown = []
    for row in rows[:_MOST_SHOWN]:
        figures = (numbers.quantity(row[key]) for key in _FIGURES)
        fits = {True: "yes", False: "no", None: numbers.DASH}[row["fits"]]
        shown.append(Row([row["id"], row["gpu"] or numbers.DASH, *figures, fits]))
    notes = more_note(len(rows) - len(shown))
    header = ["id", "GPU", "output tokens/s", "first token, ms", "a token, ms", "fits"]
    return Document(
        title="Serving cases",
        blocks=lambda page: [
            Headline(f"Predicted {len(rows) - len(broken):,} of {len(rows):,} cases."),
            Warnings(),
            Section("Cases", [Table(header, shown, notes, text_columns=2)]),
        ],
        json=lambda: {"cases": rows},
        rows=lambda: rows,
        warnings=warnings,
        missing=[],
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
