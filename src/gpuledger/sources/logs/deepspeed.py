"""DeepSpeed. It logs samples, and its rates leave out the time between steps."""

import re
from collections.abc import Iterator
from typing import Any

from gpuledger.parsing.files import InputFile
from gpuledger.records.batch import Record
from gpuledger.sources.formats import Format
from gpuledger.sources.logs.log import Log, line_time_ms, numbered_lines, positive, searched_text

_STEP = re.compile(r"\[Rank 0\] step=(\d{1,12}), skipped=")
_TIMER = re.compile(r"(?:global_step=|\d/)(\d{1,12}), RunningAvgSamplesPerSec=")
_SETTING = re.compile(r"(train_batch_size|world_size|steps_per_print) \.{2,} (\d+)\s")
_SAVE = re.compile(r"Checkpoint \S{0,200}?(\d{0,12}) is (about to be saved|ready now)")
# What it and its launcher print even when it logs no step.
_STARTED = re.compile(
    r"^\S{0,40} ?\[[\d :,-]{23}\] \[(?:INFO|WARNING)\] \[\w+\.py:\d+:\w+\] "
    r".{0,200}?(?:DeepSpeed info: |ds_accelerator|deepspeed\.launcher|Unable to find hostfile)",
    re.MULTILINE,
)
_SILENT = (
    'DeepSpeed logs none by default: set "steps_per_print": 10 and "log_level": "info" in its '
    "configuration. Under the Hugging Face Trainer, give trainer_state.json instead."
)


def _recognises(file: InputFile) -> bool:
    opening = searched_text(file)
    return "RunningAvgSamplesPerSec=" in opening or bool(
        _STEP.search(opening) or _STARTED.search(opening)
    )


def _read(file: InputFile) -> Iterator[Record]:
    log = Log(file, "deepspeed", clock="local")
    settings: dict[str, float | None] = {}
    saves: list[dict[str, Any]] = []
    # The timer counts from 0 again after a resume, where the engine's own count goes on.
    counted_by_engine, logs_ends = False, False
    for number, line in numbered_lines(log):
        if found := _STEP.search(line) or (not counted_by_engine and _TIMER.search(line)):
            step, samples = int(found[1]), settings.get("train_batch_size")
            if not step:
                continue  # the engine prints step 0 when it is made
            counted_by_engine = found.re is _STEP
            steps = step if step == settings.get("steps_per_print") else None
            if stamp_ms := line_time_ms(line):
                log.add("step", number, stamp_ms=stamp_ms, step=step, steps=steps, samples=samples)
            else:
                log.bad.add(number, "a step has no date and time")
        elif found := _SETTING.search(line):
            settings[found[1]] = positive(found[2])
            if found[1] == "train_batch_size":
                log.add("resume", number, stamp_ms=line_time_ms(line))
        elif (found := _SAVE.search(line)) and (stamp_ms := line_time_ms(line)):
            if found[2] != "ready now":
                save = {"position": number, "stamp_ms": stamp_ms, "step": positive(found[1])}
                saves.append(save | {"kind": "checkpoint"})
            elif saves and "seconds" not in saves[-1]:
                seconds, logs_ends = (stamp_ms - saves[-1]["stamp_ms"]) / 1000, True
                saves[-1] |= {"position": number, "stamp_ms": stamp_ms, "seconds": seconds}
    # Newer releases log only that a save begins. The next step's delay then tells its length.
    log.events += [save for save in saves if "seconds" in save or not logs_ends]
    log.gpus = settings.get("world_size")
    return log.records(_SILENT)


FORMATS = (Format("deepspeed", _recognises, _read),)
