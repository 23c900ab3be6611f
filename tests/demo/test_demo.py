import json

import pytest

import gpuledger
from gpuledger.config.settings import settle
from gpuledger.demo import write_demo
from gpuledger.demo.cluster import OUTAGES, WEEK_S, submissions
from gpuledger.demo.folder import saved_config, set_aside
from gpuledger.demo.slurm import schedule
from tests import commands


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    return write_demo(tmp_path_factory.mktemp("demo"))


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder): hash(path.read_bytes()) for path in files}


def test_a_seed_always_gives_the_same_files(inputs, tmp_path):
    write_demo(tmp_path / "again")
    assert contents(tmp_path / "again") == contents(inputs[0].parent)
    assert submissions(2) != submissions(1)
    assert "made up" in (tmp_path / "again" / "README.txt").read_text()


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_no_gpu_is_held_twice_or_while_down(seed):
    spans = {}
    for outage in OUTAGES:
        for index in range(8):
            spans.setdefault((outage.node, index), []).append((outage.start_s, outage.end_s))
    for run in schedule(submissions(seed)):
        for gpu in run.gpus:
            spans.setdefault(gpu, []).append((run.start_s, run.end_s))
    for held in spans.values():
        edges = [edge for span in sorted(held) for edge in span]
        assert edges == sorted(edges)


def test_the_hung_job_is_busy_at_near_idle_power(inputs):
    (run,) = (run for run in schedule(submissions(1)) if run.job.name == "video-diffusion")
    lines = (inputs[0].parent / "dcgm" / f"{run.gpus[0][0]}.jsonl").read_text().splitlines()
    last = {
        series["metric"]["__name__"]: series["values"][-1]
        for series in map(json.loads, lines)
        if series["metric"].get("hpc_job") == run.job.job_id
    }
    assert last["DCGM_FI_DEV_GPU_UTIL"] == 100
    assert last["DCGM_FI_DEV_POWER_USAGE"] < 700 / 4


def test_the_ledger_agrees_with_the_schedule(inputs):
    (row,) = gpuledger.report(inputs, config=inputs[0].parent / "gpuledger.yaml").to_pylist()
    runs = [run for run in schedule(submissions(1)) if run.gpus]
    held_s = sum(len(run.gpus) * (run.end_s - run.start_s) for run in runs)
    down_s = sum(8 * (min(outage.end_s, WEEK_S) - outage.start_s) for outage in OUTAGES)
    assert row["capacity_gpu_hours"] == pytest.approx(256 * 168)
    assert row["allocated_gpu_hours"] == pytest.approx(held_s / 3600)
    assert row["unavailable_gpu_hours"] == pytest.approx(down_s / 3600)


def test_one_job_has_traces_that_agree_with_its_counters(inputs):
    result = commands.answer("explain", inputs[0].parent / "logs")
    assert (result["causes"][0]["cause"], result["slowest_rank"]) == ("recompute", 2)
    assert 0.17 < result["mfu"] < 0.33  # as `fine_tuning` draws it


@pytest.mark.parametrize(
    ("name", "options"),
    [("sacct.txt", []), ("README.txt", []), ("gpuledger.yaml", ["--kubernetes"])],
)
def test_real_files_are_never_overwritten(name, options):
    mine = commands.write(f"mine/{name}", "my own")
    outcome = commands.run("demo", "--dir", "mine", *options)

    assert (outcome.code, f"would overwrite {name}" in outcome.err) == (2, True)
    assert [path.read_text() for path in mine.parent.iterdir()] == ["my own\n"]


def test_a_second_demo_keeps_an_untouched_store_and_sets_a_changed_one_aside():
    config_file = commands.write("gpuledger.yaml", "store: store")
    folder, as_written = config_file.parent, config_file.read_bytes()
    jobs = commands.write("jobs.csv", "job_id,gpus,start,end", "1,4,2026-03-02,2026-03-03")
    config = settle(config_file, folder.absolute() / "store")
    commands.answer("import", jobs, "--config", config_file, "--store", "store")
    assert set_aside(folder, config, saved_config(folder)) is None

    commands.answer("import", "--covers", "2026-03-01..2026-04-01", "--store", "store")
    assert set_aside(folder, config, as_written) == folder / "earlier-1"
    assert not (folder / "store").exists()
    assert len(commands.answer("store", "log", "--store", "earlier-1/store")["imports"]) == 2

    assert set_aside(folder, config, b"rate: 9") == folder / "earlier-2"
    assert saved_config(folder / "earlier-2") == b"rate: 9"
