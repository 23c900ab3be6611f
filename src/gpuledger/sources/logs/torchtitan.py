"""torchtitan. Its rates are per GPU, over the time since the last step line or validation."""

import math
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

_STEP = re.compile(r"(validate )?step: +(\d{1,12}) +loss:")
# A number counts once something follows it: the line may be half written.
_RATES = re.compile(r"(tps|wps|tflops): +([\d,.]+)\s")
_START = re.compile(r"Training starts at step (\d{1,12})\D")
_SAVED = re.compile(r"Finished (?:saving|staging) the checkpoint.{0,60}?in ([\d.]+) seconds")
_LENGTH = re.compile(r"(?:sequence|maximum context) length (\d+)\D")
_STEP_TOKENS = re.compile(r" (\d{1,15}) tokens per train step")
_QUANTIZED = re.compile(
    r"Float8 training active|(?:Swapped|layers) to (?:Float8|MXFP8|(NVFP4))Linear"
)
_MESH = re.compile(r"Building \d-D device mesh with \[.{0,200}?\], \[([\d, ]{1,60})\]")
_DEGREES = re.compile(r"\b(?:pp|dp_replicate|dp_shard|cp|tp)=(\d{1,6})")
_RECOMPUTE = re.compile(r"Applied (full|selective)(?:AC)? activation checkpointing", re.I)


def _recognises(file: InputFile) -> bool:
    opening = searched_text(file)
    return "Training starts at step" in opening or (
        ("tps:" in opening or "wps:" in opening) and "mfu:" in opening and "loss:" in opening
    )


class _Reader:
    def __init__(self, file: InputFile) -> None:
        self.log = Log(file, "torchtitan", clock="local", convention="full")
        self.step_tokens: float | None = None
        self.last_step: dict[str, Any] = {}
        self.step_s: float | None = None  # of the steps in the last line
        self.paused_s = 0.0  # since that line

    def read(self, number: int, line: str) -> None:
        log, step = self.log, self.last_step.get("step")
        if found := _STEP.search(line):
            if not (stamp_ms := line_time_ms(line)):
                log.bad.add(number, "a step has no date and time")
            elif found[1]:
                self._validation(number, stamp_ms, int(found[2]))
            else:
                self._step(number, stamp_ms, int(found[2]), dict(_RATES.findall(line)))
        elif found := _START.search(line):
            log.add("resume", number, stamp_ms=line_time_ms(line), step=int(found[1]) - 1)
        elif found := _SAVED.search(line):
            seconds = positive(found[1]) or 0
            log.add("checkpoint", number, stamp_ms=line_time_ms(line), step=step, seconds=seconds)
            self.paused_s += seconds
        elif "Training completed" in line:
            log.add("finish", number, stamp_ms=line_time_ms(line), step=step)
        elif "Starting job:" in line:
            log.add("launch", number, stamp_ms=line_time_ms(line))
        elif found := _STEP_TOKENS.search(line):
            self.step_tokens = positive(found[1])
        _note_settings(log, line)

    def _step(self, number: int, stamp_ms: int, step: int, rates: dict[str, str]) -> None:
        if (steps := step - self.last_step.get("step", step)) > 0:
            self.step_s = self._unexplained_s(stamp_ms) / steps
        token_rate = positive(rates.get("tps") or rates.get("wps"))
        flop_rate = scaled(rates.get("tflops"), 1e12)
        # Releases differ in whether a rate's time takes in a save, so a step's size is surer.
        flops = scaled(self.step_tokens, flop_rate and token_rate and flop_rate / token_rate)
        self.last_step = self.log.add(
            "step",
            number,
            stamp_ms=stamp_ms,
            step=step,
            tokens=self.step_tokens,
            flops=flops,
            tokens_per_gpu_s=token_rate,
            flops_per_gpu_s=flop_rate,
        )
        self.paused_s = 0

    def _validation(self, number: int, stamp_ms: int, step: int) -> None:
        """It logs only its end, so it took what steps and saves do not explain."""
        unlogged = step - self.last_step.get("step", math.inf)
        if unlogged == 0 or (unlogged > 0 and self.step_s):
            seconds = max(self._unexplained_s(stamp_ms) - unlogged * (self.step_s or 0), 0)
            self.log.add("evaluation", number, stamp_ms=stamp_ms, step=step, seconds=seconds)
            self.paused_s += seconds

    def _unexplained_s(self, stamp_ms: int) -> float:
        return float((stamp_ms - self.last_step["stamp_ms"]) / 1000 - self.paused_s)


def _read(file: InputFile) -> Iterator[Record]:
    reader = _Reader(file)
    for number, line in numbered_lines(reader.log):
        reader.read(number, line)
    return reader.log.records()


def _note_settings(log: Log, line: str) -> None:
    if "initialized with" in line and (found := _LENGTH.search(line)):
        log.seq_len = positive(found[1])
    elif found := _MESH.search(line):
        log.gpus = math.prod(map(int, re.findall(r"\d+", found[1])))
    elif "Building device mesh with" in line and len(degrees := _DEGREES.findall(line)) == 5:
        log.gpus = math.prod(map(int, degrees))
    elif found := _RECOMPUTE.search(line):
        # Its selective mode repeats some matrix products, which no formula here counts.
        log.recompute = "full" if found[1].lower() == "full" else None
    elif found := _QUANTIZED.search(line):
        log.precision = "fp4" if found[1] else "fp8"


FORMATS = (Format("torchtitan", _recognises, _read),)
