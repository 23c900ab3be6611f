"""What `plan train` takes from the ledger: a measured job, and the rate of failures."""

import shlex

from pytest import approx

from tests.commands import answer, run, write
from tests.training_logs import arguments, jobs, megatron, samples, titan, titan_steps

PLAN = ("plan", "train", "--model", "llama-3-8b", "--gpu", "h100", "--layout", "pp=1,cp=1")
LLAMA = {"num_layers": 32, "hidden_size": 4096, "num_attention_heads": 32, "num_query_groups": 8}
LLAMA |= {"ffn_hidden_size": 14336, "padded_vocab_size": 128256, "seq_length": 8192}
LLAMA |= {"swiglu": True, "group_query_attention": True, "bf16": True}


def logged_job():
    """64 sequences of 8,192 tokens every 20 s on 8 GPUs: 3,276.8 tokens/s each."""
    lines = [*arguments(**LLAMA), *megatron(range(1, 101), 100, step_s=20, tflops=None)]
    return jobs((1, 0, 2100, "COMPLETED")), write("slurm-1.out", *lines)


def test_a_logged_job_is_set_beside_the_best_layout():
    assert run("import", *logged_job()).code == 0
    given = ("plan", "train", "--job", 1, "--layout", "pp=1,cp=1,micro_batch=1")
    plan = answer(*given, "--rate", 2)
    job, best = plan["job"], plan["layouts"][0]
    assert (plan["gpus"], plan["seq"], plan["global_batch"]) == (8, 8192, 64)
    assert job["tokens_per_s_per_gpu"] == approx(3276.8)
    assert job["mfu"] == approx(3276.8 * 57.9e9 / 989.4e12, rel=1e-3)
    assert job["speedup"] == approx(best["tokens_per_s_per_gpu"] / 3276.8)
    assert job["saved_cost"] == approx(2 * 8 * 2000 / 3600 * (1 - 1 / job["speedup"]))
    # The job keeps its own peak and GPU.
    assert "Job 1 ran at 19% MFU during its steps" in run(*given, "--precision", "fp8").out
    assert "ran on H100" in run(*given, "--gpu", "b200").err


def test_a_lora_job_is_set_beside_lora():
    lines = [
        titan(0, "LoRA training active with rank=8, alpha=16.0"),
        titan(0, "Trainer is initialized with sequence length 8192, total steps 100"),
        *titan_steps(range(1, 101), 0),
    ]
    files = jobs((1, 0, 1000, "COMPLETED")), write("slurm-1.out", *lines)
    job = answer(*PLAN, *files, "--job", 1, "--precision", "bf16")["job"]
    assert job["best"]["method"] == "lora"
    assert job["mfu"] == approx(6830 * (57.91e9 - 45.03e9 / 3) / 989.4e12, rel=1e-3)


def test_the_command_in_a_low_mfu_finding_runs():
    files = jobs((7, 0, 14_400, "COMPLETED")), samples("n7", 0, 14_400, 100, 0.15)
    write("gpuledger.yaml", "rules: [{kind: train}]")
    assert run("import", *files).code == 0
    (finding,) = (f for f in answer("findings")["findings"] if f["kind"] == "low_mfu")
    _, *command = shlex.split(finding["action"].split("`")[-2])
    command += ["--layout", "pp=1,cp=1,micro_batch=1"]  # a short search
    unknown = answer(*command)
    assert unknown["model"] is None and "--model" in unknown["missing"][0]
    assert [each["model"] for each in unknown["stand_ins"]] == ["1B", "8B", "30B"]
    # Counters see half of the attention scores: 51.5 of 57.9 GFLOP a token.
    job = answer(*command, "--model", "llama-3-8b@8192")["job"]
    assert job["tokens_per_s_per_gpu"] == approx(0.15 * 989.4e12 / 51.5e9, rel=2e-3)
    assert "Its model is not known" in run(*command).out


def test_a_job_of_unknown_speed_is_refused():
    outcome = run(*PLAN, jobs((1, 0, 100, "COMPLETED")), "--job", 1)
    assert outcome.code == 2 and "speed of job 1 is not known" in outcome.err


def test_failures_are_measured_by_the_node_once_there_are_enough():
    def between_s(failed, gpus):
        states = ["NODE_FAIL"] * failed + ["FAILED"] * (10 - failed)
        held = jobs(*((n, 0, 360_000, state) for n, state in enumerate(states)), gpus=gpus)
        return answer(*PLAN, held, "--gpus", 16)["failures"]["synchronous"]["between_failures_s"]

    # 1,000 node-hours and 5 failures: one in 100 hours on two nodes, though each job held one GPU.
    assert between_s(5, gpus=1) == approx(100 * 3600)
    assert between_s(4, gpus=8) == approx(54 * 86_400 / 419 * 1024)
