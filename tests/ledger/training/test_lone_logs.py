"""Training logs with no job record. Steps take 10 s on 8 GPUs, at 40% of an H100."""

import json
from pathlib import Path

import pytest
from pytest import approx

import gpuledger
from tests.commands import answer, run, write
from tests.explain.simulator import Run
from tests.training_logs import ZERO, arguments, jobs, megatron, stamp, titan, titan_steps

HOURS = 100 * 8 / 3600  # of ten steps
STEPS = range(1, 11)
LLAMA = ("--model", "llama-3-8b@8192")
SAMPLES = 67  # in a step: 67 × 8,192 × 57.9 GFLOP in 10 s are 40% of 8 H100s


def trainer_state(name, steps=10, timed=True, loss=2.5):
    def entry(step):
        counted = {"num_input_tokens_seen": step * SAMPLES * 8192, "train_runtime": 10.0 * step}
        return {"step": step, "loss": loss} | (counted if timed else {})

    history = [entry(step) for step in range(1, steps + 1)]
    return write(name, json.dumps({"global_step": steps, "log_history": history}))


def meter_file(name, start=0, **launch):
    start += ZERO.timestamp()
    first = {"gpuledger_meter": 1, "event": "launch", "time": start, "gpus": 8} | launch
    each = {"event": "step", "steps": 1, "seconds": 10, "tokens": SAMPLES * 8192}
    steps = (each | {"step": step, "time": start + 10 * step} for step in STEPS)
    return write(name, *(json.dumps(record | {"run": "a"}) for record in (first, *steps)))


def deepspeed(start):
    def line(seconds, text):
        return f"[{stamp(start + seconds)},000] [INFO] [logging.py:96:log_dist] {text}"

    steps = (line(10 * step, f"[Rank 0] step={step}, skipped=0, lr=[0.1]") for step in STEPS)
    return [line(0, f"train_batch_size ..... {SAMPLES} "), *steps]


def dllogger(start):
    def line(seconds, step, data):
        moment = str(ZERO.timestamp() + start + seconds)
        return "DLLL " + json.dumps({"timestamp": moment, "step": step, "data": data})

    timer = {"train_step_timing in s": 10}
    steps = (line(10 * n, n - 1, timer | {"consumed_samples": n * SAMPLES}) for n in STEPS)
    return [line(0, "PARAMETER", {}), *steps]


def by_id(report):
    return {job["job_id"]: job for job in report["training"]["jobs"]}


def test_each_format_is_a_job_of_its_own():
    printed = "Training epoch 0, iteration {0}/9 | global_batch_size: {1} | global_step: {0} | "
    printed += "train_step_timing in s: 10.0 |"
    files = [
        write("slurm-1.out", *megatron(STEPS, 0, batch=SAMPLES, tflops=None)),
        write("slurm-2.out", *megatron(STEPS, 0, batch=SAMPLES, tflops=None, stamped=False)),
        write("slurm-3.out", titan(0, "Training starts at step 1."), *titan_steps(STEPS, 0)),
        write("slurm-4.out", *deepspeed(0)),
        write("slurm-5.out", *dllogger(0)),
        write("slurm-6.out", *(printed.format(step - 1, SAMPLES) for step in STEPS)),
        trainer_state("job-7/trainer_state.json"),
        meter_file("meter.jsonl", job="8"),
    ]
    report = answer("report", *files, "--gpu", "h100", "--gpus", 8, *LLAMA)
    found = by_id(report)
    assert sorted(found) == list("12345678")
    for job in found.values():
        figures = job["steps"], job["step_s"], job["tokens_per_s"], job["mfu"]
        assert figures == approx((10, 10, SAMPLES * 819.2, 0.4), rel=0.01), job["job_id"]
    assert report["gpu_hours"]["allocated"] == approx(8 * HOURS, rel=1e-3)
    assert report["ratios"]["mfu_training"] == approx(0.4, rel=0.01)


def test_the_sites_rates_for_other_gpus_are_not_called_mistaken():
    write(
        "gpuledger.yaml", "rates: [{gpu_model: H100, reserved: 3}, {gpu_model: A100, reserved: 1}]"
    )
    report = answer("report", meter_file("meter.jsonl"), "--gpu", "h100")
    assert report["cost"]["allocated"] == approx(3 * HOURS)
    assert not [text for text in report["warnings"] if "matched" in text]


def test_logs_of_one_run_count_once_and_others_stay_apart():
    lines = [titan(4000, "Training starts at step 1."), *titan_steps(STEPS, 4000)]
    write("logs/node0.log", *lines)
    write("logs/node1.log", lines[0], *titan_steps(STEPS, 4001))
    write("logs/slower.log", lines[0], *titan_steps(STEPS, 4000, step_s=20, tflops=197.88))
    meter_file("logs/out/meter.jsonl")
    trainer_state("logs/out/checkpoint-5/trainer_state.json", steps=5)
    trainer_state("logs/out/checkpoint-10/trainer_state.json")
    trainer_state("logs/elsewhere/trainer_state.json", loss=3)
    report = answer("report", "logs", "--gpu", "h100", "--gpus", 8)
    assert {name: job["files"] for name, job in by_id(report).items()} == {
        "node0": ["node0.log", "node1.log"],
        "slower": ["slower.log"],
        "meter": ["meter.jsonl", "trainer_state.json"],
    }
    assert report["gpu_hours"]["allocated"] == approx(4 * HOURS, rel=0.01)
    assert any("elsewhere" in text and "left out" in text for text in report["warnings"])


def test_the_time_between_launches_is_not_held_and_redone_steps_are_lost():
    again = ["successfully loaded checkpoint from x at iteration 5"]
    again += ["[before the start of training step] datetime", *megatron(range(6, 16), 86_400)]
    log = write("train.log", *arguments(world_size=8), *megatron(STEPS, 0), *again)
    job = answer("job", "train", log, "--gpu", "h100")
    assert (len(job["attempts"]), job["training"]["restarts"]) == (2, 1)
    assert job["gpu_hours"]["allocated"] == approx(2 * HOURS)
    assert job["gpu_hours"]["lost"] == approx(0.4 * HOURS / 2, rel=1e-3)


def test_a_real_trainers_state_and_tensorboard_file_are_one_run(captured):
    report = answer("report", captured / "h200-throttled/hf-trainer", "--gpu", "h200", "--gpus", 1)
    (job,) = report["training"]["jobs"]
    assert (job["steps"], len(job["files"])) == (100, 2)
    assert job["mfu"] == approx(0.06, abs=0.003)  # by the GPU's own counters


def test_each_session_of_a_resumed_trainer_counts():
    state = json.loads(trainer_state("trainer_state.json").read_text())
    for entry in state["log_history"][6:]:
        entry["train_runtime"] -= 60
    log = write("trainer_state.json", json.dumps(state))
    report = answer("report", log, "--gpu", "h100", "--gpus", 8, *LLAMA)
    assert report["gpu_hours"]["allocated"] == approx(HOURS, rel=1e-3)
    (job,) = report["training"]["jobs"]
    assert (job["steps"], job["restarts"], job["mfu"]) == approx((10, 1, 0.4), rel=0.01)


def test_a_trace_beside_a_log_of_no_job_is_of_that_run():
    meter_file("out/meter.jsonl", gpus=2)
    Run(ranks=2).write("out", began_s=int(ZERO.timestamp()) + 50)
    report = answer("report", "out")
    assert [trace["ranks"] for trace in report["traces"]] == [2]
    assert not any("No job was found" in text for text in report["warnings"])


def test_what_the_log_knows_needs_no_option_and_fp8_names_its_peak():
    log = meter_file("a.jsonl", gpu_model="NVIDIA H100 80GB HBM3", precision="fp8")
    shown = run("report", log, *LLAMA).said
    assert "Job a: 10 s a step, 54,886 tokens a second, 20.1% MFU." in shown
    assert "of the FP8 peak" in shown and "34–55% of the BF16 peak" in shown
    assert "preemptions" not in shown and "scontrol" not in shown
    with pytest.warns(UserWarning, match="GPU time is that which the logs show"):
        (row,) = gpuledger.report(log, model=LLAMA[1], gpu="h100", gpus=8).to_pylist()
    assert (row["mfu_peak"], row["mfu_training"]) == ("fp8", approx(0.2, rel=0.01))


def test_without_the_gpu_model_only_mfu_is_unknown():
    shown = run("report", meter_file("a.jsonl"), *LLAMA).said
    assert "54,886 tokens a second, MFU unknown." in shown and "Give --gpu" in shown


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ("state/trainer_state.json --gpu h100", "does not say how many GPUs"),
        ("untimed/trainer_state.json --gpus 8", "include_num_input_tokens_seen"),
        ("a.jsonl --gpus 4", "is of 8 GPUs"),
        ("a.jsonl --gpu a100", "is of H100"),
        ("a.jsonl --gpu z9000", "no GPU that gpuledger knows"),
        ("a.jsonl jobs.csv --gpus 8", "other records are given too"),
        ("--gpu h100", "no files are given"),
    ],
)
def test_what_is_missing_or_at_odds_is_named(given, words):
    trainer_state("state/trainer_state.json")
    trainer_state("untimed/trainer_state.json", timed=False)
    meter_file("a.jsonl", gpu_model="NVIDIA H100 80GB HBM3")
    jobs((1, 0, 100, "COMPLETED"))
    outcome = run("report", *given.split())
    assert outcome.code == 2 and words in outcome.said


def test_no_store_or_bill_gets_a_job_from_a_log():
    log = meter_file("a.jsonl", job="1", gpu_model="NVIDIA H100 80GB HBM3")
    bill = run("bill", log, "--rate", 2, "--month", "2026-03", "--format", "json")
    assert bill.code == 2 or not json.loads(bill.out)["lines"]
    assert run("import", log, "--store", Path("store")).code == 0
    assert "`gpuledger report LOG`" in run("report", "--store", "store").said
    assert run("import", jobs((1, -50, 150, "COMPLETED")), "--store", "store").code == 0
    report = answer("report", "--store", "store")
    assert report["gpu_hours"]["allocated"] == approx(2 * HOURS)
    assert by_id(report)["1"]["steps"] == 10


def test_a_profilers_short_pause_is_no_part_of_quick_steps():
    now_s, base = 1_772_409_600.25, {"run": "a", "event": "step", "steps": 1, "tokens": 100}
    records = [{"run": "a", "event": "launch", "gpuledger_meter": 1, "time": now_s, "gpus": 1}]
    for step in range(1, 21):
        timer, seconds = ("profiled_seconds", 1.5) if step == 16 else ("seconds", 0.05)
        now_s += seconds
        records.append(base | {"step": step, "time": now_s, timer: seconds})
    log = write("meter.jsonl", *map(json.dumps, records))
    assert "50 ms a step, 2,000 tokens a second" in run("report", log).said
