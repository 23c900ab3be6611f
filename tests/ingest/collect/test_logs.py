import pytest
from pytest import approx

from tests.commands import answer, run, write
from tests.training_logs import jobs, megatron

STEPS = megatron(range(1, 361), 0)  # an hour at 40%


def collected(*lines):
    write("gpuledger.yaml", "training: {logs: ['out/**/slurm-*.out']}")
    write("out/a/slurm-1.out", *lines)
    write("out/slurm-2.out", "no trainer printed this")
    outcome = run("collect")
    assert outcome.code == 0, outcome.err
    return answer("report")


@pytest.fixture(autouse=True)
def job(isolated):
    answer("import", jobs((1, 0, 3600, "COMPLETED")))


def test_a_log_is_followed_as_it_grows():
    assert collected(*STEPS[:180])["gpu_hours"]["effective"] == approx(8 * 0.4 / 2)
    assert collected(*STEPS)["gpu_hours"]["effective"] == approx(8 * 0.4)


def test_a_warning_goes_once_its_log_is_mended():
    assert "bad row" in str(collected(*STEPS[:9], "| elapsed time per iteration |")["warnings"])
    assert "bad row" not in str(collected(*STEPS[:10])["warnings"])
