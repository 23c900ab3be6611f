"""The Hugging Face Trainer's trainer_state.json, which has no time of day."""

import math
from collections.abc import Iterator
from typing import Any

from gpuledger.records.batch import Notice, Record
from gpuledger.sources.base import Format, InputFile
from gpuledger.sources.logs.trainer_folder import has_shards, note_adapters, forget_flops
from gpuledger.sources.logs.log import Log, positive
from gpuledger.sources.logs.settings import parse_json, read_hf_config
from gpuledger.sources.logs.trainer_history import Entry, add_batch_size, add_history, rated_steps

LARGEST_BYTES = 256 * 2**20

_SAME_LOSS = 1e-4  # logged losses are rounded


def _recognises(file: InputFile) -> bool:
    return file.head.lstrip().startswith("{") and '"log_history"' in file.head


def _read(file: InputFile) -> Iterator[Record]:
    state = _load(file)
    log, config = Log(file, "hugging face"), file.path.with_name("config.json")
    if config.is_file() and not file.options.model:
        try:
            log.shape = read_hf_config(config)
        except ValueError as error:
            yield Notice(
                "no_shape",
                f"The config.json beside {file.path.name} gives no shape ({error}), so its FLOPs "
                "cannot be worked out from tokens.",
            )
    note_adapters(log, file.path.parent)
    entries: list[Entry] = [entry for entry in state["log_history"] if isinstance(entry, dict)]
    log.first_entry = entries[:1] and sorted(entries[0].items())
    last_step = positive(state.get("global_step"))
    if last_step and all((positive(e.get("step")) or 0) < last_step for e in _training(entries)):
        entries.append({"step": last_step, "loss": None})
    add_history(log, entries, state)
    if last_step and last_step == state.get("max_steps"):
        log.add("finish", len(entries), step=last_step)
    if not any(event["kind"] == "resume" for event in log.events):
        _mark_sessions(log, entries, positive(state.get("save_steps")))
    add_batch_size(log, entries, state)
    if has_shards(file.path.parent):
        yield from forget_flops(log)
    yield from log.records()


def _load(file: InputFile) -> dict[str, Any]:
    with file.open_text() as text:
        content = text.read(LARGEST_BYTES + 1)
    if len(content) > LARGEST_BYTES:
        raise file.error("this Trainer state is over 256 MiB", "Give its TensorBoard file instead.")
    cure = "Copy it again once the Trainer has finished writing it."
    try:
        state: dict[str, Any] = parse_json(content)
    except ValueError as error:
        line = getattr(error, "lineno", None)
        raise file.error(f"this Trainer state is cut or damaged: {error}", cure, line) from error
    if not isinstance(state.get("log_history"), list):
        raise file.error("this Trainer state has no list under log_history", cure)
    return state


def _training(entries: list[Entry]) -> list[Entry]:
    return [entry for entry in entries if "loss" in entry or "train_runtime" in entry]


def _mark_sessions(log: Log, entries: list[Entry], save_steps: float | None) -> None:
    """Unless it counts tokens, a Trainer times only the whole of its last session."""
    log.add("resume", -1, step=0)
    summary = next((entry for entry in reversed(entries) if "train_loss" in entry), {})
    runtime_s, last_step = positive(summary.get("train_runtime")), positive(summary.get("step"))
    if not runtime_s or not last_step:
        return
    began = _resumed_at(entries, summary, last_step, save_steps)
    session = [e for e in log.events if e["kind"] == "step" and e["step"] > began]
    if began and session:
        log.add("resume", session[0]["position"], step=began)
    paused_s = sum(
        event["seconds"]
        for event in log.events
        if event["kind"] == "evaluation" and began < (event["step"] or 0) < last_step
    )
    for event in session:
        event["seconds"] = positive((runtime_s - paused_s) / (last_step - began))


def _resumed_at(
    entries: list[Entry], summary: Entry, last_step: float, save_steps: float | None
) -> float:
    """The steps done before the last session, which the state does not say outright.

    `train_loss` is the loss summed over that session. Newer releases divide it by the session's
    steps, and give the rate of those. Older ones divide it by all the steps.
    """
    train_loss = positive(summary["train_loss"]) or 0
    losses = [
        (step, loss)
        for entry in entries
        if (step := positive(entry.get("step"))) and (loss := positive(entry.get("loss")))
    ]
    summed, sums = 0.0, {}  # of the loss after each logged step
    for (step, loss), (before, _) in zip(losses[:0:-1], losses[-2::-1], strict=True):
        summed += loss * (step - before)
        if before < last_step:
            sums[before] = summed

    def explains(began: float, steps: float) -> bool:
        return abs(sums[began] / steps - train_loss) < _SAME_LOSS * train_loss

    steps, slack = rated_steps(summary) or (last_step, 0)
    if steps + slack >= last_step:
        return next((began for began in sums if explains(began, last_step)), 0)
    about = last_step - max(steps, 1)
    fitting = [began for began in sums if explains(began, last_step - began)]
    saved = [round(about / save_steps) * save_steps] if save_steps and save_steps >= 1 else []
    for likely in fitting, saved:
        if near := [step for step in likely if abs(step - about) <= slack and step < last_step]:
            return min(near, key=lambda step: abs(step - about))
    return max(math.floor(about + 0.5), 0) if last_step >= 1 else 0


FORMATS = (Format("hugging face", _recognises, _read),)
