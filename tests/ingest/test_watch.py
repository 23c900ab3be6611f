import json
import os
import pty
import signal
import subprocess
import sys
import termios
from pathlib import Path

import pytest

from tests.commands import answer, run, write
from tests.sources.nvml.stand_in import Gpu, install, recorded

WATCH = [sys.executable, "-m", "tests.sources.nvml.stand_in", "watch"]
ROOT = {"PYTHONPATH": str(Path(__file__).parents[2])}
COUNTS_SIGNALS = """
import signal, sys
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
print("ready", flush=True)
signal.sigwait([signal.SIGINT])
sys.exit(42 if signal.sigtimedwait([signal.SIGINT], 0.5) else 41)
"""


@pytest.fixture
def machine(monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr("gpuledger.ingest.watch.recording.INTERVAL_S", 0.15)
    return lambda *gpus: install(gpus, monkeypatch.setattr)


def test_a_run_ends_with_its_ledger_and_its_exit_code_and_can_be_read_again(machine):
    machine(Gpu(recorded("gemm")))
    options = ["--rate", 3600, "--format", "json", "--save", "run.csv", "--keep"]
    outcome = run("watch", *options, "--", "sh", "-c", "sleep 0.5; exit 3")
    report = json.loads(outcome.out)
    assert outcome.code == 3
    assert report["ratios"]["coverage"] == report["ratios"]["activity"] == pytest.approx(1)
    assert report["ratios"]["mfu"] == pytest.approx(0.178, abs=0.003)
    assert report["cost"]["allocated"] == pytest.approx(report["gpu_hours"]["allocated"] * 3600)
    assert report["energy_kwh"] > 0
    job_id = outcome.err.split()[-1]
    for again in (answer("report", "run.csv"), answer("job", job_id)):
        assert again["ratios"]["mfu"] == pytest.approx(0.178, abs=0.003)


@pytest.mark.parametrize(("other", "coverage"), [(0, 1), (60, 0.5), ("untold", 0.5)])
def test_an_earlier_programs_work_is_not_the_commands(machine, other, coverage):
    machine(Gpu(recorded("gemm")), Gpu(recorded("gemm"), other_program=other))
    outcome = run("watch", "--format", "json", "sleep", "0.4")
    assert json.loads(outcome.out)["ratios"]["coverage"] == pytest.approx(coverage)
    assert ("GPU 1: a program that was there before" in outcome.err) == (coverage < 1)


def test_a_gpu_that_is_lost_is_unmeasured_and_the_command_goes_on(machine):
    machine(Gpu(recorded("gemm")), Gpu(recorded("gemm"), lost_after=1))
    outcome = run("watch", "--format", "json", "sh", "-c", "sleep 0.4; touch done")
    report = json.loads(outcome.out)
    assert (outcome.code, Path("done").exists()) == (0, True)
    assert report["ratios"]["coverage"] == pytest.approx(0.5)
    assert report["gpu_hours"]["idle"] == pytest.approx(0, abs=1e-12)
    assert "GPU 1: utilization could not be read (GPU is lost)" in outcome.err


def test_without_counters_math_is_unknown_and_the_table_tells_energy(machine):
    machine(Gpu(recorded("gemm"), "NVIDIA A100-SXM4-80GB", gpm=False))
    outcome = run("watch", "--", "sleep", 0.2)
    assert "real math is unknown" in outcome.err
    assert "did model math" not in outcome.out
    assert " Wh." in outcome.out


def test_what_can_be_refused_is_refused_before_the_command(machine):
    machine(Gpu(recorded("gemm")))
    earlier = write("earlier.csv", "precious")
    for options in (["--save", earlier], ["--output", "no/such.json"], ["--timezone", "Mars"]):
        assert run("watch", *options, "--", "touch", "ran").code == 2
    assert run("watch", "--save", "new.csv", "--", "./absent").code == 127
    assert run("watch", "--", "./earlier.csv").code == 126
    machine()
    assert "shows no GPU" in run("watch", "--", "touch", "ran").err
    assert [path.name for path in Path().iterdir()] == ["earlier.csv"]
    assert earlier.read_text() == "precious\n"


@pytest.mark.parametrize(
    ("command", "code"), [(["sh", "-c", "echo ready >&2; exec sleep 30"], 143), ([], 0)]
)
def test_a_signal_ends_the_command_or_the_recording_and_the_ledger_follows(command, code):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*WATCH, *command], env=os.environ | ROOT, **pipes) as watch:
        watch.stderr.readline()
        watch.send_signal(signal.SIGTERM)
        out, err = watch.communicate(timeout=60)
    assert watch.returncode == code
    assert b"GPU ledger" in out
    assert b"\x1b" not in err


def test_on_a_terminal_there_is_a_live_line_and_ctrl_c_arrives_once():
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 100))
    with subprocess.Popen(
        ["setsid", "--ctty", *WATCH, "--", sys.executable, "-c", COUNTS_SIGNALS],
        env=os.environ | ROOT | {"TERM": "xterm"},
        **dict.fromkeys(("stdin", "stdout", "stderr"), theirs),
    ) as watch:
        os.close(theirs)
        shown = b""
        while b"ready" not in shown or b" GiB" not in shown:
            shown += os.read(ours, 4096)
        os.write(ours, b"\x03")
        while b" Wh." not in shown:
            shown += os.read(ours, 4096)
    os.close(ours)
    assert watch.returncode == 41
    assert b"1 GPU | utilization 100% | real math 18% | " in shown
    assert b"\x1b[r" in shown  # the whole screen scrolls again
