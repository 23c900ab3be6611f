"""The Hugging Face Trainer: its trainer_state.json, and the files that it saves beside that.

Its totals run on across resumes and its timer does not, so no logged rate is used. Its TensorBoard
file holds the same entries.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from gpuledger.catalog.models import find_model
from gpuledger.errors import Notice
from gpuledger.parsing.files import InputFile
from gpuledger.parsing.text import as_text
from gpuledger.records.batch import Record
from gpuledger.sources.formats import Format
from gpuledger.sources.logs.log import Log, positive, scaled
from gpuledger.sources.logs.settings import LARGEST_CONFIG_BYTES, parse_json, read_hf_config

Entry = Mapping[str, Any]

_RATE_ROUNDING = 0.0005  # it logs three decimals

# Of FSDP, and of ZeRO stage 3.
_SHARDS = ("pytorch_model_fsdp*", "global_step*/*zero_pp_rank_*_model_states.pt")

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


def add_history(log: Log, entries: Sequence[Entry], totals: Entry) -> None:
    """`totals` has `total_flos` and `num_input_tokens_seen` as they stood at `global_step`."""
    log.convention = "6n"
    all_steps = positive(totals.get("global_step"))
    all_tokens = positive(totals.get("num_input_tokens_seen"))
    all_flops = positive(totals.get("total_flos"))
    done, seen, runtime_s = 0.0, 0.0, 0.0
    for position, entry in enumerate(entries):
        step, now_s = positive(entry.get("step")), positive(entry.get("train_runtime"))
        stamp_ms = entry.get("stamp_ms")
        if not step or entry.keys().isdisjoint(("loss", "train_runtime")):
            timers = (v for k, v in entry.items() if k.startswith("eval") and k.endswith("runtime"))
            if seconds := sum(positive(value) or 0 for value in timers):
                log.add("evaluation", position, stamp_ms=stamp_ms, step=step, seconds=seconds)
            continue
        now_seen = positive(entry.get("num_input_tokens_seen"))
        if step > done or "loss" in entry:
            tokens = all_tokens and all_steps and all_tokens / all_steps
            # A file that begins after a resume holds no count for the step that it began at.
            if now_seen and step > done and now_seen > seen:
                tokens = (now_seen - seen) / (step - done)
            flops = scaled(all_flops, all_steps and 1 / all_steps)
            if all_flops and all_tokens and tokens:
                flops = all_flops * tokens / all_tokens
            if now_s and "loss" in entry and (not done or now_s < runtime_s):
                began_ms = stamp_ms - now_s * 1000 if stamp_ms else None
                known: float | None = done if not stamp_ms else None
                log.add("resume", position, stamp_ms=began_ms, step=known)
                runtime_s = 0
            step_s = None
            if not stamp_ms and now_s and step > done and ("loss" in entry or runtime_s):
                step_s = (now_s - runtime_s) / (step - done)
            amounts = {"seconds": step_s, "tokens": tokens, "flops": flops}
            log.add("step", position, stamp_ms=stamp_ms, step=step, **amounts)
        done, seen, runtime_s = step, now_seen or seen, now_s or runtime_s
        if "train_loss" in entry:
            log.add("finish", position, stamp_ms=stamp_ms, step=step)


def _rated_steps(summary: Entry) -> tuple[float, float] | None:
    """The steps that the closing rates are of, and how far their rounding may put that out.

    They are those of the last session, or in older releases all that were planned.
    """
    runtime_s, rate = positive(summary.get("train_runtime")), summary.get("train_steps_per_second")
    if not runtime_s or not (positive(rate) or rate == 0):
        return None
    return (positive(rate) or 0) * runtime_s, _RATE_ROUNDING * runtime_s + 0.01


def add_batch_size(log: Log, entries: Sequence[Entry], totals: Entry) -> None:
    """The samples in a step and their mean length, padding included, from the closing rates."""
    summary = next((entry for entry in reversed(entries) if "train_loss" in entry), {})
    runtime_s, last_step = positive(summary.get("train_runtime")), positive(summary.get("step"))
    samples = scaled(summary.get("train_samples_per_second"), runtime_s)
    if not samples or not last_step:
        return
    steps = positive(totals.get("max_steps")) or last_step
    if rated := _rated_steps(summary):
        begun = (event["step"] for event in log.events if event["kind"] == "resume")
        likely = [steps, last_step, *(last_step - step for step in begun if step)]
        steps = min(likely, key=lambda count: abs(count - rated[0]))
        steps = steps if abs(steps - rated[0]) <= rated[1] else rated[0]
    if steps <= 0:
        return
    for event in log.events:
        if event["kind"] == "step":
            event["samples"] = samples / steps
    tokens = positive(totals.get("num_input_tokens_seen"))
    if tokens and (all_steps := positive(totals.get("global_step"))):
        log.seq_len = positive(tokens / all_steps / (samples / steps))
        log.seq_len = log.seq_len and round(log.seq_len)


def note_adapters(log: Log, folder: Path) -> None:
    """PEFT saves its own configuration in place of the model's, and names the model there."""
    if not (path := _saved(folder, "adapter_config.json")):
        return
    log.trained = "part"
    with suppress(OSError, ValueError, AttributeError), path.open("rb") as file:
        config = parse_json(as_text(file.read(LARGEST_CONFIG_BYTES)))
        # The backward pass stops at the lowest layer that has an adapter.
        if config.get("layers_to_transform") is None:
            log.trained = "adapters"
        log.shape = log.shape or find_model(str(config.get("base_model_name_or_path")))


def has_shards(folder: Path) -> bool:
    """Whether each process held only a part of the weights."""
    return any(_saved(folder, pattern) for pattern in _SHARDS)


def forget_flops(log: Log) -> list[Notice]:
    """Of a sharded model, the Trainer counts just the weights that one process holds."""
    steps = [event for event in log.events if event["kind"] == "step"]
    counted = any(step["flops"] for step in steps)
    for step in steps:
        step["flops"] = None
    if not counted or any(step.get("tokens") for step in steps):
        return []
    if log.file.options.seq_len and any(step.get("samples") for step in steps):
        return []
    text = (
        f"{log.file.path.name} is of a sharded model, of which total_flos may count only a part, "
        "so it gives no MFU. Set include_num_input_tokens_seen in the TrainingArguments."
    )
    return [Notice("sharded_count", text)]


def _saved(folder: Path, pattern: str) -> Path | None:
    with suppress(OSError):
        for where in pattern, f"checkpoint-*/{pattern}":
            if path := min(folder.glob(where), default=None):
                return path
    return None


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

    steps, slack = _rated_steps(summary) or (last_step, 0)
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
