"""A filter on days, weeks or months. Of 8 GPUs, all are held once in February, and 2 in March."""

import pytest

from tests.commands import answer, run, write


@pytest.fixture
def files():
    rows = (
        "1,8,2026-02-10T00:00Z,2026-02-11T00:00Z,n1",
        "2,2,2026-03-03T00:00Z,2026-03-20T00:00Z,n1",
    )
    jobs = write("jobs.csv", "job_id,gpus,start,end,nodes", *rows)
    nodes = write("nodes.csv", "node,gpus", "n1,8")
    return jobs, nodes, "--covers", "2026-02-01..2026-04-01", "--rate", 1


@pytest.mark.parametrize(
    ("where", "window", "hours"),
    [
        (["month=2026-03"], ["--month", "2026-03"], 31 * 24),
        (["week=2026-W10", "week=2026-W11"], ["--start=2026-03-02", "--end=2026-03-16"], 14 * 24),
    ],
)
def test_one_stretch_of_days_is_judged_as_the_window(files, where, window, hours):
    options = [*files, *(f"--where={one}" for one in where)]
    found = answer("findings", *options)
    assert [(f["kind"], f["gpu_hours"]) for f in found["findings"]] == [
        ("standing_idle", 6 * hours)
    ]
    assert found == answer("findings", *files, *window)
    assert answer("report", *options)["findings"] == found["findings"]


def test_scattered_days_leave_standing_idle_unchecked(files):
    options = *files, "--where", "week=2026-W10", "--where", "week=2026-W12"
    needs = {rule["kind"]: rule["needs"] for rule in answer("findings", *options)["not_checked"]}
    assert needs["standing_idle"] == "a filter that keeps one stretch of days"
    assert '"Spare capacity" was not checked' in run("report", *options).said


def test_a_filter_on_jobs_is_named_as_what_keeps_pools_unchecked(files):
    unchecked = answer("findings", *files, "--where", "user=ada")["not_checked"]
    filtered = {rule["kind"] for rule in unchecked if "a filter on jobs" in rule["needs"]}
    assert filtered == {"fragmentation", "quota_blocked", "standing_idle"}
