"""TensorBoard event files of Megatron, torchtitan, NeMo and the Hugging Face Trainer."""

import struct
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, partial
from typing import Any

from gpuledger.catalog.models import shape_from_hf_config
from gpuledger.errors import Notice
from gpuledger.parsing.files import InputFile
from gpuledger.records.batch import Record
from gpuledger.sources.formats import Format
from gpuledger.sources.logs.hugging_face import (
    add_batch_size,
    add_history,
    forget_flops,
    has_shards,
    note_adapters,
)
from gpuledger.sources.logs.log import Log, positive, scaled
from gpuledger.sources.logs.settings import apply_megatron_settings, parse_json

_HEADER, _CHECKSUM_BYTES = struct.Struct("<QI"), 4
_LARGEST_READ_BYTES = 2**22  # larger records hold images or graphs
_FLOAT, _DOUBLE = 1, 2  # a tensor's dtype

# The fields in use, as (name, number, type or message, repeated). The libraries that ship these
# messages import PyTorch or TensorFlow with them, which takes seconds.
_MESSAGES: dict[str, list[tuple[str, int, str, bool]]] = {
    "Tensor": [
        ("dtype", 1, "INT32", False),
        ("content", 4, "BYTES", False),
        ("floats", 5, "FLOAT", True),
        ("doubles", 6, "DOUBLE", True),
        ("texts", 8, "BYTES", True),
    ],
    "Value": [
        ("tag", 1, "BYTES", False),
        ("number", 2, "FLOAT", False),
        ("tensor", 8, "Tensor", False),
    ],
    "Summary": [("values", 1, "Value", True)],
    "Event": [
        ("wall_time", 1, "DOUBLE", False),
        ("step", 2, "INT64", False),
        ("summary", 5, "Summary", False),
    ],
}

_TAGS = {
    *("iteration-time", "throughput", "batch-size", "throughput/tflops/device"),
    *("tflops", "throughput(tps)", "time_metrics/end_to_end(s)", "time_metrics/data_loading(%)"),
    *("consumed_samples", "train_step_timing in s"),
}

_Entries = list[dict[str, Any]]


def _read(file: InputFile) -> Iterator[Record]:
    log = Log(file, "tensorboard", clock="utc")
    entries: _Entries = []  # one for each step that is logged
    texts: dict[str, str] = {}
    opened_ms = None
    for number, wall_time, step, tag, value in _read_values(file):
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


def _is_event_file(file: InputFile) -> bool:
    return b"brain.Event:" in file.first_bytes[:64] and b"\0" in file.first_bytes[:8]


def _read_values(file: InputFile) -> Iterator[tuple[int, float, int, str, float | str]]:
    """Each record's number, wall time, step, tag and value. A live file may end in mid-record."""
    from google.protobuf.message import DecodeError

    event_class, number = _event_class(), 0
    with file.open_binary() as stream:
        while len(header := stream.read(_HEADER.size)) == _HEADER.size:
            number += 1
            size, _ = _HEADER.unpack(header)
            if size > 2**31:
                raise file.error(f"record {number} is damaged", "Copy the file again.")
            if size > _LARGEST_READ_BYTES:
                stream.seek(size + _CHECKSUM_BYTES, 1)
                continue
            if len(payload := stream.read(size + _CHECKSUM_BYTES)) < size + _CHECKSUM_BYTES:
                return
            try:
                event = event_class.FromString(payload[:size])
            except DecodeError as error:
                raise file.error(f"record {number} is damaged", "Copy the file again.") from error
            for value in event.summary.values:
                if (content := _content(value)) is not None:
                    tag = value.tag.decode(errors="replace")
                    yield number, event.wall_time, event.step, tag, content


def _content(value: Any) -> float | str | None:
    if value.HasField("number"):
        return float(value.number)
    tensor = value.tensor
    if tensor.texts:
        return str(tensor.texts[0].decode(errors="replace"))
    if code := {(_FLOAT, 4): "<f", (_DOUBLE, 8): "<d"}.get((tensor.dtype, len(tensor.content))):
        return float(struct.unpack(code, tensor.content)[0])
    numbers = [*tensor.floats, *tensor.doubles]
    return numbers[0] if len(numbers) == 1 else None


@cache
def _event_class() -> Any:
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    kinds = descriptor_pb2.FieldDescriptorProto
    described = descriptor_pb2.FileDescriptorProto(name="events.proto")
    for message, fields in _MESSAGES.items():
        added = described.message_type.add(name=message)
        for name, number, kind, repeated in fields:
            label = kinds.LABEL_REPEATED if repeated else kinds.LABEL_OPTIONAL
            field = added.field.add(name=name, number=number, label=label)
            if kind in _MESSAGES:
                field.type, field.type_name = kinds.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = getattr(kinds, f"TYPE_{kind}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(described)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Event"))


def _add_trainer(
    log: Log, entries: _Entries, texts: dict[str, str], opened_ms: float | None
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


def _add_steps(log: Log, entries: _Entries) -> None:
    for entry in entries:
        add_step = partial(log.add, "step", entry["position"], stamp_ms=entry["stamp_ms"])
        if seconds := positive(entry.get("iteration-time")):
            log.convention = "causal"
            rate = entry.get("throughput") or entry.get("throughput/tflops/device")
            add_step(
                step=entry["step"],
                seconds=seconds,
                samples=positive(entry.get("batch-size")),
                flops_per_gpu_s=scaled(rate, 1e12),
            )
        elif "throughput(tps)" in entry or "tflops" in entry:
            log.convention = "full"
            seconds = positive(entry.get("time_metrics/end_to_end(s)"))
            waited = entry.get("time_metrics/data_loading(%)")
            add_step(
                step=entry["step"],
                seconds=seconds,
                data_seconds=seconds * waited / 100 if seconds and waited is not None else None,
                tokens_per_gpu_s=positive(entry.get("throughput(tps)")),
                flops_per_gpu_s=scaled(entry.get("tflops"), 1e12),
            )
        elif "train_step_timing in s" in entry and entry["step"] >= 0:
            samples = scaled(entry.get("consumed_samples"), 1 / (entry["step"] + 1))
            add_step(step=entry["step"] + 1, samples=samples)


FORMATS = (Format("tensorboard", _is_event_file, _read),)
