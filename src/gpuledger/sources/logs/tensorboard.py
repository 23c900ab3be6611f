"""TensorBoard event files of Megatron, torchtitan, NeMo and the Hugging Face Trainer."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from gpuledger.catalog.models import shape_from_hf_config
from gpuledger.records.batch import Notice, Record
from gpuledger.sources.base import Format, InputFile
from gpuledger.sources.logs.trainer_folder import has_shards, note_adapters, forget_flops
from gpuledger.sources.logs.event_records import is_event_file, read_values
from gpuledger.sources.logs.log import Log, positive, scaled
from gpuledger.sources.logs.settings import apply_megatron_settings, parse_json
from gpuledger.sources.logs.trainer_history import add_batch_size, add_history

_TAGS = {
    *("iteration-time", "throughput", "batch-size", "throughput/tflops/device"),
    *("tflops", "throughput(tps)", "time_metrics/end_to_end(s)", "time_metrics/data_loading(%)"),
    *("consumed_samples", "train_step_timing in s"),
}

Entries = list[dict[str, Any]]


def _read(file: InputFile) -> Iterator[Record]:
    log = Log(file, "tensorboard", clock="utc")
    entries: Entries = []  # one for each step that is logged
    texts: dict[str, str] = {}
    opened_ms = None
    for number, wall_time, step, tag, value in read_values(file):
        if isinstance(value, str):
            texts[tag.removesuffix("/text_summary")] = value
            opened_ms = opened_ms or wall_time * 1000
        elif tag in _TAGS or tag.startswith(("train/", "eval/")):
            name = tag.removeprefix("train/").replace("eval/", "eval_")
            last = entries[-1] if entries else {}
            evaluates = name.startswith("eval_")
            if last.get("step") != step or (evaluates and "evaluates" not in last):
                entries.append({"step": step, "stamp_ms": wall_time * 1000, "position": number})
            entries[-1] |= {name: value} | ({"evaluates": True} if evaluates else {})
    if "args" in texts or any("train_runtime" in entry for entry in entries):
        yield from _add_trainer(log, entries, texts, opened_ms)
    else:
        apply_megatron_settings(log, texts)
        _add_steps(log, entries)
        if not texts and log.convention == "causal":
            log.convention = None  # older releases of Megatron counted all of attention
    yield from log.records()


def _add_trainer(
    log: Log, entries: Entries, texts: dict[str, str], opened_ms: float | None
) -> Iterator[Notice]:
    # By default the file lies in runs/DATE_HOST, in the folder that the Trainer saves to.
    folder = log.file.path.absolute().parent
    folder = folder.parents[1] if folder.parent.name == "runs" else folder
    sharded = has_shards(folder)
    with suppress(ValueError, AttributeError):
        config = parse_json(texts.get("model_config", ""))
        if config.get("quantization_config"):
            log.trained = "adapters"  # quantized weights cannot be trained
        log.shape = shape_from_hf_config(config)
    note_adapters(log, folder)
    with suppress(ValueError, AttributeError):
        arguments = parse_json(texts.get("args", ""))
        log.recompute = "full" if arguments.get("gradient_checkpointing") else "none"
        log.precision = next((name for name in ("bf16", "fp16") if arguments.get(name)), None)
        sharded |= bool(arguments.get("fsdp"))
    totals = next((entry for entry in reversed(entries) if "total_flos" in entry), {})
    totals = totals | {"global_step": totals.get("step")}
    add_history(log, entries, totals)
    add_batch_size(log, entries, totals)
    if sharded:
        yield from forget_flops(log)
    if not any(event["kind"] == "resume" for event in log.events):
        log.add("resume", -1, stamp_ms=opened_ms)


def _add_steps(log: Log, entries: Entries) -> None:
    for entry in entries:
        position, stamp_ms = entry["position"], entry["stamp_ms"]
        if seconds := positive(entry.get("iteration-time")):
            log.convention = "causal"
            rate = entry.get("throughput") or entry.get("throughput/tflops/device")
            amounts = {
                "samples": positive(entry.get("batch-size")),
                "flops_per_gpu_s": scaled(rate, 1e12),
            }
            log.add(
                "step", position, stamp_ms=stamp_ms, step=entry["step"], seconds=seconds, **amounts
            )
        elif "throughput(tps)" in entry or "tflops" in entry:
            log.convention = "full"
            seconds = positive(entry.get("time_metrics/end_to_end(s)"))
            waited = entry.get("time_metrics/data_loading(%)")
            amounts = {
                "data_seconds": seconds * waited / 100 if seconds and waited is not None else None,
                "tokens_per_gpu_s": positive(entry.get("throughput(tps)")),
                "flops_per_gpu_s": scaled(entry.get("tflops"), 1e12),
            }
            log.add(
                "step", position, stamp_ms=stamp_ms, step=entry["step"], seconds=seconds, **amounts
            )
        elif "train_step_timing in s" in entry and entry["step"] >= 0:
            samples = scaled(entry.get("consumed_samples"), 1 / (entry["step"] + 1))
            log.add("step", position, stamp_ms=stamp_ms, step=entry["step"] + 1, samples=samples)


FORMATS = (Format("tensorboard", is_event_file, _read),)
