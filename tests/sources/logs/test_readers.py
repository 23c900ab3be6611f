import contextlib
import json
import tempfile
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuledger.config import Config
from gpuledger.errors import InputError
from gpuledger.ledger.training.matching import Held
from gpuledger.ledger.training.phases import (
    Reading,
    histories,
    stamped_sessions,
    unstamped_sessions,
)
from gpuledger.ledger.training.steps import read_steps, without_repeats
from gpuledger.parsing.files import InputFile, ReadOptions
from gpuledger.records.batch import Batch
from gpuledger.sources import files
from gpuledger.sources.logs.live import log_collectors
from gpuledger.sources.logs.log import ids_in_path
from tests.commands import write
from tests.training_logs import ZERO, arguments, megatron, stamp, titan, titan_steps

TRAINER = Path(__file__).parents[2] / "data/captured/h200-throttled/hf-trainer"
TEXTS = {
    "megatron": [*arguments(num_layers=2, seq_length=8), *megatron([1, 2, 3, 2, 3], 0)],
    "torchtitan": [titan(0, "Training starts at step 1"), *titan_steps([1, 2, 3, 2, 3], 0)],
    "deepspeed": [f"[{stamp(n)},000] [INFO] [Rank 0] step={n}, skipped=0," for n in (1, 2, 3)],
    "nemo": [
        "DLLL " + json.dumps({"timestamp": f"{ZERO.timestamp() + n}", "step": n, "data": data})
        for n in range(1, 4)
        for data in [{"train_step_timing in s": 1.5, "consumed_samples": 8 * n}]
    ],
    "nemo 2": [
        f"Training epoch 0, iteration {n}/9 | global_step: {n} | train_step_timing in s: 1.5 |"
        for n in range(4)
    ],
}
SAMPLES = {name: "\n".join(lines).encode() for name, lines in TEXTS.items()} | {
    "trainer state": (TRAINER / "trainer_state.json").read_bytes(),
    "tensorboard": next(TRAINER.glob("events.*")).read_bytes(),
}
JUNK = st.sampled_from([b"9" * 30, b"nan", b"-", b"\n", b"0", b'"', b"1e999"]) | st.binary(
    max_size=3
)


@pytest.mark.parametrize("name", SAMPLES)
@settings(max_examples=20)
@given(edits=st.lists(st.tuples(st.floats(0, 1), st.integers(0, 4), JUNK), max_size=3))
def test_a_damaged_log_is_refused_or_accounts_for_all_time(name, edits):
    content = SAMPLES[name]
    for share, cut, junk in edits:
        at = int(share * len(content))
        content = content[:at] + junk + content[at + cut :]
    tables = {}
    with tempfile.TemporaryDirectory() as folder, contextlib.suppress(InputError):
        (path := Path(folder, "slurm-1.out")).write_bytes(content)
        if format := files.recognise(file := InputFile(path, ReadOptions(ZoneInfo("UTC")))):
            tables = {r.table: r.rows for r in files.read(file, format) if isinstance(r, Batch)}
    assert edits or "log_events" in tables
    if "log_events" not in tables:
        return
    steps = read_steps(tables["log_events"].sort_by("position"))
    placed = tables["logs"]["clock"][0].as_py() is not None
    if not len(steps := steps.take(np.isfinite(steps["end_s"])) if placed else steps):
        return
    held = [Held(1, ZERO.timestamp(), ZERO.timestamp() + 1e8, True, "FAILED", 8, None)]
    with np.errstate(all="ignore"):
        steps = without_repeats(steps, by_time=placed)
        sessions = (
            stamped_sessions(steps, held)
            if placed
            else unstamped_sessions(steps, held, inherited=False)
        )
        (history,) = histories(sessions, held, Reading(placed, False, 0, None))
    assert sum(end - start for _, start, end in history.phases) == pytest.approx(1e8)


@pytest.mark.parametrize(
    ("path", "ids"),
    [
        ("/runs/777/slurm-123_4.out", ["123_4", "123"]),
        ("/x/hero_128_12x_job952.log", ["952"]),
        ("/x/train.o4711", ["4711"]),
        ("/x/sft-4711/checkpoint-500/trainer_state.json", ["4711"]),
        ("/x/2026-03-02_10-00/events.out.tfevents.1798215128.vm.612.0", []),
    ],
)
def test_numbers_that_may_be_job_ids(path, ids):
    assert [text for text in ids_in_path(Path(path)) if text.replace("_", "").isdigit()] == ids


def test_collect_reads_only_what_changed():
    assert log_collectors(Config()) == []
    (follower,) = log_collectors(Config(training={"logs": "runs/**/*.out"}))
    assert [check.status for check in follower.check()] == ["warning"]
    write("runs/a/slurm-2.out", "no training here")
    log = write("runs/a/slurm-1.out", *megatron([1, 2], 0))
    piece, _, last = follower.collect({}, None, 0)
    assert [(r.table, len(r.rows)) for r in piece.records] == [("logs", 1), ("log_events", 2)]
    cursor = json.loads(json.dumps(last.cursor))
    assert list(follower.collect(cursor, None, 0)) == []
    write(log, *megatron([1, 2, 3], 0))
    piece, _ = follower.collect(cursor, None, 0)
    assert [len(record.rows) for record in piece.records] == [1, 3]
