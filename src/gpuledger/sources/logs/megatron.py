"""Megatron-LM, Megatron-Bridge and Megatron-DeepSpeed."""

import re
from collections.abc import Iterator
from typing import Any

from gpuledger.parsing.files import InputFile
from gpuledger.records.batch import Record
from gpuledger.sources.formats import Format
from gpuledger.sources.logs.log import (
    Log,
    line_time_ms,
    numbered_lines,
    positive,
    scaled,
    searched_text,
)
from gpuledger.sources.logs.settings import apply_megatron_settings

_TIMER = "elapsed time per iteration", "elapsed_time_per_iteration"
_ITERATION = re.compile(r"iteration[ =]+(\d{1,12}) */ *(\d{1,12}) *\|")
_ARGUMENT = re.compile(r"(?<!\w)(\w+) \.{2,} (\S+)")
_YAML_SETTING = re.compile(r"(?:^|: |\]:) {0,4}(\w+): (\S+)$")
_PADDED = re.compile(r"padded vocab .{0,80}\(new size: (\d+)\)")
_BRIDGE_RATE = re.compile(r"GPU utilization: *([\d.]+) *(?:MODEL_)?TFLOP/s/GPU")
_CHECKPOINT = re.compile(
    r"(saving|successfully saved|successfully loaded) checkpoint .{0,400}?iteration +(\d{1,12})"
)
_SPAN = re.compile(r"(save-checkpoint|evaluate) \.+: \([\d.]+, ([\d.]+)\)")


def _recognises(file: InputFile) -> bool:
    opening = searched_text(file)
    return any(words in opening for words in (*_TIMER, "[before the start of training step]"))


class _Reader:
    def __init__(self, file: InputFile) -> None:
        self.log = Log(file, "megatron", convention="causal")
        self.settings: dict[str, str] = {}
        self.loaded_step: int | None = None
        self.bridge_rate: float | None = None
        self.last_step: dict[str, Any] = {}
        self.saves: dict[int, dict[str, Any]] = {}  # begun, by step
        self.last_save: dict[str, Any] = {}

    def read(self, number: int, line: str) -> None:
        if any(words in line for words in _TIMER):
            self._step(number, line)
        elif found := _BRIDGE_RATE.search(line):
            self.bridge_rate = scaled(found[1], 1e12)
        elif found := _CHECKPOINT.search(line):
            self._checkpoint(number, line, found[1], int(found[2]))
        elif found := _SPAN.search(line):
            seconds = scaled(found[2], 1e-3)
            if found[1] == "evaluate":
                self.log.add("evaluation", number, step=self.last_step.get("step"), seconds=seconds)
            else:
                self.last_save["seconds"] = seconds
        elif "[before the start of training step]" in line:
            # Another rank prints this, whose clock may be in another zone.
            self.log.add("resume", number, step=self.loaded_step)
            self.loaded_step = None
        elif "[after training is done]" in line:
            self.log.add("finish", number, step=self.last_step.get("step"))
        elif found := _PADDED.search(line):
            self.settings["padded_vocab_size"] = found[1]
        elif " .." in line and (found := _ARGUMENT.search(line)):
            self.settings[found[1]] = found[2].strip("[],")
        elif not self.last_step and (found := _YAML_SETTING.search(line)):
            self.settings.setdefault(found[1], found[2])

    def _step(self, number: int, line: str) -> None:
        found, fields = _ITERATION.search(line), {}
        # What follows the last bar may be half written.
        for cell in line.split("|")[1:-1]:
            name, _, value = cell.replace("=", ":").rpartition(":")
            fields[re.sub("[^a-z]", "", name.lower())] = value
        seconds = scaled(fields.get("elapsedtimeperiterationms"), 1e-3)
        if not found or not seconds:
            if line.endswith("\n"):
                self.log.bad.add(number, "an iteration has no number or no time")
            return
        rate = scaled(fields.get("throughputpergputflopsgpu"), 1e12) or self.bridge_rate
        if not rate and (rate := scaled(fields.get("tflops"), 1e12)):
            # The DeepSpeed forks count all of attention, and the repeated forward pass.
            self.log.convention = "full"
            recompute = self.settings.get("recompute_granularity")
            if recompute == "selective":  # a whole pass in some releases, attention in others
                rate = None
            elif recompute == "full" or self.settings.get("checkpoint_activations") == "True":
                rate *= 0.75
        step, self.bridge_rate = int(found[1]), None
        samples = positive(fields.get("globalbatchsize") or self.settings.get("global_batch_size"))
        self.last_step = self.log.add(
            "step",
            number,
            stamp_ms=line_time_ms(line[: found.start()]),
            step=step,
            seconds=seconds,
            samples=samples,
            tokens=scaled(fields.get("actualseqlen") or self.settings.get("seq_length"), samples),
            flops_per_gpu_s=rate,
        )
        if step == int(found[2]):
            self.log.add("finish", number, step=step)

    def _checkpoint(self, number: int, line: str, verb: str, step: int) -> None:
        stamp_ms = line_time_ms(line)
        if verb == "successfully loaded":
            self.loaded_step = step
        elif verb == "saving":
            self.last_save = {"kind": "checkpoint", "position": number, "step": step}
            self.saves[step] = {"event": self.last_save, "began_ms": stamp_ms}
        elif begun := self.saves.pop(step, None):
            # A save in the background ends some steps later, and held training up far less.
            blocked = self.last_step.get("position", 0) < begun["event"]["position"]
            if blocked and stamp_ms and begun["began_ms"]:
                begun["event"].setdefault("seconds", (stamp_ms - begun["began_ms"]) / 1000)
            self.log.events.append(begun["event"])


def _read(file: InputFile) -> Iterator[Record]:
    reader = _Reader(file)
    for number, line in numbered_lines(reader.log):
        reader.read(number, line)
    log = reader.log
    apply_megatron_settings(log, reader.settings)
    if not reader.settings and log.convention == "causal":
        log.convention = None  # older releases counted all of attention
    log.clock = "local" if any(event.get("stamp_ms") for event in log.events) else None
    return log.records()


FORMATS = (Format("megatron", _recognises, _read),)
