import csv
import io
from pathlib import Path

import pyarrow as pa
import pytest

import gpuledger
from tests.commands import answer, by_key, run, write


@pytest.fixture
def jobs():
    return write(
        "jobs.csv",
        "job_id,team,user,gpus,start,end,nodes",
        "1,nlp,u1,8,2026-03-02T00:00Z,2026-03-02T10:00Z,n1",
        "2,vision,u2,2,2026-03-09T00:00Z,2026-03-09T05:00Z,n1",
        "3,x' OR '1'='1,u2,1,2026-03-09T00:00Z,2026-03-09T01:00Z,n1",
    )


def test_where_takes_any_value_of_every_key(jobs):
    where = ("--where", "team=nlp", "--where", "team=x' OR '1'='1", "--where", "user=u2")
    assert answer("report", jobs, *where)["gpu_hours"]["allocated"] == 1


def test_compare_sets_another_period_beside_this_one(jobs):
    week = ("--start", "2026-03-09", "--end", "2026-03-16", "--by", "team", "--rate", "2")
    report = answer("report", jobs, *week, "--compare", "2026-03-02..2026-03-09")

    assert report["cost"]["allocated"] == 22
    assert report["comparison"]["window"]["start"] == "2026-03-02T00:00:00Z"
    assert by_key(report["comparison"])["nlp"]["cost"]["allocated"] == 160


def test_results_go_to_standard_output_and_warnings_to_standard_error():
    jobs = write("jobs.csv", "job_id,gpus,start,end", "1,2,2026-03-02 00:00,2026-03-02 03:00")
    outcome = run("report", jobs, "--format", "csv", "--timezone", "Asia/Tokyo")

    (row,) = csv.DictReader(io.StringIO(outcome.out))
    assert (row["allocated_gpu_hours"], row["window_start"]) == ("6.0", "2026-03-01T15:00:00Z")
    assert "Asia/Tokyo" in outcome.err


def test_times_without_a_zone_take_the_machines(monkeypatch):
    monkeypatch.setenv("TZ", "America/New_York")
    jobs = write("jobs.csv", "job_id,gpus,start,end", "1,2,2026-03-02 00:00,2026-03-02 03:00")
    report = answer("report", jobs)

    assert report["window"]["start"] == "2026-03-02T05:00:00Z"
    assert "America/New_York" in " ".join(report["warnings"])


@pytest.mark.parametrize("command", [["report"], ["job", "1"]])
def test_pages_are_written_to_a_file(jobs, command):
    assert run(*command, jobs, "--format", "html", "--output", "page.html").code == 0
    assert "nlp" in Path("page.html").read_text()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["report"], "the store is empty"),
        (["report", "none.csv"], "none.csv: there is no such file"),
        (["report", "jobs.csv", "--by", "teams"], "Did you mean team?"),
        (["report", "jobs.csv", "--where", "nlp"], "has no ="),
        (["report", "jobs.csv", "--where", "day=monday"], "--where day"),
        (["report", "jobs.csv", "--start", "03/02/2026"], "is not a time"),
        (["report", "jobs.csv", "--start", "2027-01-01"], "the window is empty"),
        (["report", "jobs.csv", "--compare", "2026-03-02"], "is not a period"),
        (["report", "jobs.csv", "--timezone", "Mars/Olympus"], "not a known time zone"),
        (["report", "jobs.csv", "--rate", "nan"], "is not a price"),
        (["report", "jobs.csv", "--output", "none/out.txt"], "cannot be written"),
        (["job", "99", "jobs.csv"], "there is no job '99'"),
    ],
)
def test_bad_input_exits_2_with_the_cause(jobs, arguments, cause):
    outcome = run(*arguments)
    assert (outcome.code, outcome.out) == (2, "")
    assert cause in outcome.err


def test_a_folder_names_the_files_that_it_passes_over(jobs):
    write("README.md", "Notes on this export")
    report = answer("report", ".")

    assert report["gpu_hours"]["allocated"] == 91
    assert "README.md was passed over" in " ".join(report["warnings"])


def test_the_api_returns_arrow_tables(jobs):
    assert gpuledger.import_files(jobs, store="store")["records"].to_pylist() == [3]
    teams = gpuledger.report(store="store", by="team", where={"user": "u2"}, rate=2)

    assert teams["allocated_cost"].to_pylist() == [20, 2]
    assert teams["mfu"].type == pa.float64()
    assert teams["mfu"].null_count == 2
    assert gpuledger.job(1, [jobs])["allocated_gpu_hours"].to_pylist() == [80]
    with pytest.raises(gpuledger.InputError, match="empty"):
        gpuledger.report([], store="store")
    with pytest.warns(UserWarning, match="Nothing in this window matches"):
        assert gpuledger.report(jobs, by="team", where={"team": "none"}).schema == teams.schema
