"""Each format's time split and figures."""

import json
import struct
from pathlib import Path

from pytest import approx

from gpuledger.config import Config
from gpuledger.demo import logs
from gpuledger.demo.cluster import submissions
from gpuledger.demo.slurm import sacct, schedule, show_node
from gpuledger.ingest.files import Inputs, open_inputs
from gpuledger.ledger.question import Question
from gpuledger.ledger.report import make_report
from gpuledger.ledger.training.document import training_part
from tests.commands import write
from tests.training_logs import ZERO, arguments, jobs, megatron, stamp, titan, titan_steps

DONE = "COMPLETED"


def report_of(*paths, **stated):
    with open_inputs(Inputs(paths, **stated), Config(timezone="UTC")) as book:
        return make_report(book, Question.parse(book.zone, None, None))


def run_of(*paths, **stated):
    (run,) = report_of(*paths, **stated).training
    return run


def phases(run):
    return {phase: round(seconds) for phase, seconds in run.seconds.items() if round(seconds)}


def test_a_restart_loses_the_steps_since_the_checkpoint():
    lines = [
        *arguments(recompute_granularity="full", seq_length=4096),
        *megatron(range(1, 81), 100),
        "0: saving checkpoint at iteration      80 to ckpt in torch_dist format",
        "0:   successfully saved checkpoint from iteration      80 to ckpt",
        *megatron(range(81, 101), 960),
        "0: saving checkpoint at iteration     100 to ckpt in torch_dist format",
        "0:   scheduled an async checkpoint save at iteration     100 to ckpt",
        "0:   successfully loaded checkpoint from ckpt [ t 1/1, p 1/1 ] at iteration 80",
        f"0: [before the start of training step] datetime: {stamp(9400)}",
        *megatron(range(81, 111), 2200),
        *megatron(range(111, 121), 2800, last=120),
    ]
    held = jobs((1, 0, 1200, "NODE_FAIL"), (1, 2000, 2920, DONE))
    report = report_of(held, write("slurm-1.out", *lines))
    (run,) = report.training
    assert phases(run) == {
        **{"startup": 300, "steps": 1200, "redone": 200},
        **{"checkpoints": 60, "stalls": 340, "other": 20},
    }
    assert (run.checkpoints, run.checkpoint_s, run.restarts) == (1, approx(60), 1)
    assert (run.time_between_failures_s, run.progress_share) == approx((2120, 1200 / 2120))
    assert (run.tokens, run.convention) == (approx(140 * 64 * 4096), "causal")
    assert (run.step_mfu, run.hfu) == approx((0.4, 0.4 * 1400 / 2120 * 4 / 3))
    (section,) = training_part(report).content(page=False)
    assert section.summary[0] == "1 logged job: MFU 26.4% (causal attention)"


def test_blocks_out_of_order_are_no_restart():
    lines = titan_steps(range(1, 101), 0)
    run = run_of(jobs((1, 0, 1000, DONE)), write("slurm-1.out", *lines[60:], *lines))
    assert (run.steps, run.restarts, phases(run)) == (100, 0, {"steps": 1000})


def test_torchtitans_rate_takes_in_the_checkpoint():
    lines = [
        titan(100, "Training starts at step 1"),
        *titan_steps(range(1, 11), 100),
        titan(
            230, "Finished saving the checkpoint (or staging if async is enabled)in 30.0 seconds."
        ),
        *titan_steps([11], 200, 40, tflops=98.94),
        *titan_steps(range(12, 21), 240),
    ]
    run = run_of(jobs((1, 0, 330, DONE)), write("slurm-1.out", *lines))
    assert phases(run) == {"startup": 100, "steps": 200, "checkpoints": 30}
    assert run.step_mfu == approx(0.4)


def test_stamps_in_another_zone_or_none_find_their_attempt():
    held = jobs((1, 0, 2000, DONE))
    moved = report_of(held, write("slurm-1.out", *megatron(range(1, 101), 2 * 3600 + 500)))
    assert phases(moved.training[0]) == {"startup": 500, "steps": 1000, "other": 500}
    assert any("another time zone" in warning for warning in moved.warnings)
    bare = run_of(held, write("slurm-1.out", *megatron(range(1, 101), 0, stamped=False)))
    assert (bare.mfu, phases(bare)) == (approx(0.2), {"steps": 1000, "other": 1000})
    assert not report_of(held, write("slurm-1.out", *megatron(range(1, 9), 9e6))).training


def test_bridge_utilization_is_no_percentage_and_fp8_has_its_own_peak():
    rate = "Step Time : 10.00s GPU utilization: 791.6MODEL_TFLOP/s/GPU"
    lines = [line for step in megatron(range(1, 11), 0, tflops=None) for line in (rate, step)]
    run = run_of(jobs((1, 0, 100, DONE)), write("slurm-1.out", *arguments(fp8="hybrid"), *lines))
    assert (run.mfu, run.precision) == (approx(0.4, abs=1e-3), "fp8")


def test_deepspeed_needs_the_model_and_its_sequence_length():
    lines = [f"[{stamp(0)},000] [INFO] [config.py:1000:print]   train_batch_size ......... 64"]
    lines += [
        f"[{stamp(step * 10)},000] [INFO] [timer.py:260:stop] epoch=0/micro_step={step}/"
        f"global_step={step}, RunningAvgSamplesPerSec=99.0, CurrSamplesPerSec=99.0,"
        for step in range(10, 101, 10)
    ]
    files = jobs((1, 0, 1000, DONE)), write("slurm-1.out", *lines)
    assert run_of(*files).mfu is None
    run = run_of(*files, model="llama-3-8b@8192")
    assert run.mfu == approx(57.9e9 * 64 * 8192 / 10 / 8 / 989e12, rel=1e-3)


def test_an_older_trainers_resume_is_not_read_as_speed():
    history = [{"step": step, "loss": 3 - step / 100} for step in range(10, 101, 10)]
    summary = {"step": 100, "train_runtime": 200, "train_loss": (2.1 + 2.0) * 10 / 100}
    history.append(summary | {"train_tokens_per_second": 1e9})
    state = {"global_step": 100, "total_flos": 395.76e12 * 1000, "log_history": history}
    state["num_input_tokens_seen"] = 10**7
    log = write("out-123/checkpoint-100/trainer_state.json", json.dumps(state))
    run = run_of(jobs((123, 0, 400, DONE), gpus=1), log)
    assert (run.steps, run.mfu, run.convention) == (approx(20), approx(0.2), "6n")


def test_a_live_event_file_may_end_in_mid_record():
    def field(number, content):
        return bytes([number << 3 | 2, len(content)]) + content

    def record(seconds, step, rest):
        event = b"\x09" + struct.pack("<d", ZERO.timestamp() + seconds) + bytes([0x10, step]) + rest
        return struct.pack("<QI", len(event), 0) + event + bytes(4)

    scalars = {
        "tflops": 395.76,
        "time_metrics/end_to_end(s)": 10,
        "time_metrics/data_loading(%)": 25,
    }
    content = record(0, 0, field(3, b"brain.Event:2")) + b"".join(
        record(step * 10, step, field(5, field(1, field(1, tag.encode()) + b"\x15" + number)))
        for step in range(1, 12)
        for tag, value in scalars.items()
        for number in [struct.pack("<f", value)]
    )
    path = Path("events.out.tfevents.1772452800.n1.99.0")
    path.write_bytes(content[:-140])
    run = run_of(jobs((1, 0, 100, DONE)), path, job="1")
    assert (run.steps, run.mfu, run.data_share) == approx((10, 0.4, 0.25))


def test_the_public_torchtitan_tail(public_data):
    header = "job_id,gpus,start,end,gpu_model"
    held = write("j.csv", header, "952,48,2026-09-21 12:10Z,2026-09-21 12:45:10Z,GB300")
    run = run_of(held, public_data / "samples/torchtitan/gb300_multinode_tail.log", job="952")
    assert (run.steps, run.restarts, run.seconds["redone"]) == (approx(12), 0, 0)
    assert (run.step_mfu, run.mfu) == (approx(0.2015, abs=5e-4), approx(0.195, abs=2e-3))


def test_the_public_nemo_timer_is_a_running_mean(public_data):
    held = write("j.csv", "job_id,gpus,start,end,gpu_model", "1,256,1727486400,1727488430,H100")
    run = run_of(held, public_data / "samples/nemo/dllogger.json", job="1")
    assert run.step_times_s[1:5] == approx([26] * 4, abs=0.7)
    assert (run.steps, run.precision) == (approx(50), "fp8")
    assert run.shape.total_parameters == approx(175e9, rel=0.01)


def test_the_public_trainer_state_has_no_times_and_no_tokens(public_data):
    held = jobs((1, 0, 10_000, DONE), gpus=1, model="A100")
    run = run_of(held, public_data / "samples/hf/trainer_state.json", job="1")
    assert (run.mfu, run.tokens, run.progress_share) == (None, None, None)
    assert run.steps > 0


def test_the_demos_logs_hold_a_restart_and_a_hang():
    runs = [run for run in schedule(submissions(1)) if run.job.gpus >= 32]
    files = write("sacct.txt", sacct(runs)), write("nodes.txt", show_node(runs))
    report = report_of(*files, logs.write_logs(Path("logs"), runs))
    by_id = {run.job_id: run for run in report.training}
    assert by_id["48100"].restarts == 1
    assert by_id["48100"].seconds["redone"] > 0
    assert by_id["48101"].checkpoint_share == approx(1 / 6)
    assert by_id["48467"].seconds["stalls"] == approx(25 * 3600, rel=0.01)


def test_separate_trainings_in_one_job_are_not_taken_for_one():
    def state(loss):
        history = [{"step": 10, "loss": loss, "train_runtime": 100, "train_loss": loss}]
        return json.dumps({"global_step": 10, "total_flos": 1e16, "log_history": history})

    logs = [write(f"job-123/{loss}/trainer_state.json", state(loss)) for loss in (1, 2)]
    report = report_of(jobs((123, 0, 400, DONE)), *logs)
    assert report.total.ratios["mfu"] is None
    assert any("several trainings" in warning for warning in report.warnings)


def test_nemo_2_gives_its_own_flops_and_ends_in_a_later_epoch():
    lines = (
        f"0: Training epoch {step // 60}, iteration {step % 60}/99 | lr: 1.1e-05 | "
        f"global_batch_size: 128 | global_step: {step} | train_step_timing in s: 10 | "
        f"TFLOPS_per_GPU: 3.958e+02 | consumed_samples: {128 * step + 128}"
        for step in range(100)
    )
    run = run_of(jobs(("1", 0, 2000, "COMPLETED")), write("slurm-1.out", *lines))
    assert (run.mfu, run.convention) == (approx(0.2, abs=1e-3), "unknown")
    assert (run.steps, run.failures) == (100, 0)
