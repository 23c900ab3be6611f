"""What the made-up cluster's large training jobs print, in step with their telemetry."""

import random
from collections import defaultdict
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path

from gpuledger.demo import cluster as does
from gpuledger.demo.cluster import WEEK_START
from gpuledger.demo.slurm import Run
from gpuledger.parsing.durations import HOUR_S

_LEAST_GPUS = 32
_STARTUP_S = 240
_STEPS_A_LINE, _STEP_S = 20, 15
_LINES_A_SAVE, _SAVE_S = 48, 45  # of the jobs that save every four hours
_WORKING_S = 3000  # of each hour, for the jobs that spend the rest of it saving
_HANG_S = 5 * HOUR_S
_SEQ_LEN = 4096


def write_logs(folder: Path, runs: list[Run], seed: int = 1) -> Path:
    """Write slurm-ID.out for each such job into `folder`, and return that."""
    attempts: dict[str, list[Run]] = defaultdict(list)
    for run in runs:
        if run.start_s is not None and run.job.gpus >= _LEAST_GPUS:
            attempts[run.job.job_id].append(run)
    folder.mkdir(parents=True, exist_ok=True)
    rng = random.Random(seed)
    for job_id, own in attempts.items():
        if own[0].job.behaviour in (does.healthy_training, does.hung):
            lines = _torchtitan(own, rng)
        elif own[0].job.behaviour is does.checkpoint_pauses and len(own) == 1:
            lines = _megatron(own[0], rng)
        else:
            continue
        text = "".join(f"{line}\n" for line in lines)
        (folder / f"slurm-{job_id}.out").write_text(text, encoding="utf-8", newline="\n")
    return folder


def _stamp(time_s: float) -> str:
    return f"{WEEK_START + timedelta(seconds=time_s):%Y-%m-%d %H:%M:%S}"


def _torchtitan(attempts: list[Run], rng: random.Random) -> Iterator[str]:
    """After a failure it goes back to its last checkpoint."""

    def line(text: str) -> str:
        return f"[rank0]:[titan] {_stamp(now_s)},000 - root - INFO - {text}"

    saved = 0
    for run in attempts:
        start_s = run.start_s or 0
        until_s = min(run.end_s, start_s + _HANG_S) if run.job.behaviour is does.hung else run.end_s
        now_s = logged_s = start_s + _STARTUP_S
        step = saved
        yield line(f"Training starts at step {step + 1}")
        while now_s + (taken_s := _STEPS_A_LINE * _STEP_S + rng.randint(-3, 3)) <= until_s:
            now_s, step = now_s + taken_s, step + _STEPS_A_LINE
            share = _STEPS_A_LINE * _STEP_S / (now_s - logged_s)
            yield line(
                f"step: {step}  loss:  {2 + 9 / step**0.3:.4f}  memory: 70.70GiB(89.27%)  "
                f"tps: {1911 * share:,.0f}  tflops: {418 * share:.2f}  mfu: {42.26 * share:.2f}%"
            )
            logged_s = now_s
            if step % (_STEPS_A_LINE * _LINES_A_SAVE) == 0 and now_s + _SAVE_S < until_s:
                now_s, saved = now_s + _SAVE_S, step
                yield line(f"Finished saving the checkpoint in {_SAVE_S:.2f} seconds.")
        if run.state == "COMPLETED":
            yield line("Training completed")


def _megatron(run: Run, rng: random.Random) -> Iterator[str]:
    start_s, step = run.start_s or 0, 0
    yield f"  seq_length ...................................... {_SEQ_LEN}"
    yield f"[before the start of training step] datetime: {_stamp(start_s + 300)}"
    for age_s in range(600, run.end_s - start_s + 1, 300):
        if 0 < age_s % HOUR_S <= _WORKING_S:
            step += 100
            yield (
                f" [{_stamp(start_s + age_s)}] iteration {step:8}/  500000 | consumed samples: "
                f"{step * 256:12} | elapsed time per iteration (ms): 3000.0 | throughput per GPU "
                f"(TFLOP/s/GPU): {rng.gauss(405, 3):.1f} | global batch size:   256 | lm loss: "
                f"{2 + 9 / step**0.3:.6E} |"
            )
        elif age_s % HOUR_S == 0:
            yield f"saving checkpoint at iteration {step:7} to checkpoints in torch_dist format"
            yield f"  successfully saved checkpoint from iteration {step:7} to checkpoints"
            yield "    save-checkpoint ................................: (599871.20, 600000.00)"
