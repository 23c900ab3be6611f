"""NeMo: DLLogger's lines, and the lines that NeMo 2 prints. It counts steps from 0."""

import re
from collections.abc import Iterator
from typing import Any

from gpuledger.parsing.files import InputFile
from gpuledger.records.batch import Record
from gpuledger.sources.formats import Format
from gpuledger.sources.logs.log import (
    Log,
    numbered_lines,
    positive,
    scaled,
    searched_text,
)
from gpuledger.sources.logs.settings import apply_megatron_settings, parse_json

_TIMER = "train_step_timing in s"
_PRINTED = re.compile(r"Training epoch \d+, iteration (\d{1,12})/(\d{1,12}) \|")
_FIELDS = re.compile(rf"(global_batch_size|global_step|TFLOPS_per_GPU|{_TIMER}): ([\d.e+]+)\s")


def _read_dllogger(file: InputFile) -> Iterator[Record]:
    log = Log(file, "nemo", clock="utc")
    settings: dict[str, Any] = {}
    before: tuple[float, float] = (0, 0)  # steps done, and samples consumed
    for number, line in numbered_lines(log):
        if "DLLL " not in line:
            continue
        try:
            entry = parse_json(line.partition("DLLL ")[2])
            data, stamp_ms = dict(entry["data"]), float(entry["timestamp"]) * 1000
        except (ValueError, KeyError, TypeError, OverflowError):
            if line.endswith("\n"):
                log.bad.add(number, "this is not a DLLogger entry")
            continue
        if entry.get("step") == "PARAMETER":
            settings |= {str(name).removeprefix("cfg/"): value for name, value in data.items()}
            log.add("launch", number, stamp_ms=stamp_ms)
        elif _TIMER in data and type(entry.get("step")) is int and 0 <= entry["step"] < 2**40:
            step, consumed = entry["step"] + 1, positive(data.get("consumed_samples")) or 0
            samples = positive(settings.get("global_batch_size"))
            if step > before[0] and consumed > before[1]:
                samples = (consumed - before[1]) / (step - before[0])
            # The timer is a running mean, so it is a step's own time only at the very first.
            seconds = positive(data[_TIMER]) if step == 1 else None
            log.add("step", number, stamp_ms=stamp_ms, step=step, seconds=seconds, samples=samples)
            before = step, consumed
    apply_megatron_settings(log, settings)
    return log.records()


def _read_printed(file: InputFile) -> Iterator[Record]:
    log = Log(file, "nemo")
    for number, line in numbered_lines(log):
        if not (found := _PRINTED.search(line)):
            continue
        fields = dict(_FIELDS.findall(line))
        if seconds := positive(fields.get(_TIMER)):
            # The iteration counts from 0 again in each epoch.
            step = (positive(fields.get("global_step")) or int(found[1])) + 1
            samples = positive(fields.get("global_batch_size"))
            rate = scaled(fields.get("TFLOPS_per_GPU"), 1e12)
            log.add(
                "step", number, step=step, seconds=seconds, samples=samples, flops_per_gpu_s=rate
            )
            if step == int(found[2]) + 1:
                log.add("finish", number, step=step)
    return log.records()


FORMATS = (
    Format("nemo", lambda file: 'DLLL {"' in file.head, _read_dllogger),
    Format("nemo", lambda file: bool(_PRINTED.search(searched_text(file))), _read_printed),
)
