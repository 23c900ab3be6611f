"""Records of one job from several imports: copies, corrections and repeats."""

import pytest

from tests.commands import answer, by_key, ledger, prepared, run, write
from tests.store.sites import STORE

pytestmark = pytest.mark.xdist_group("corrections")

HEADER = "job_id,team,user,gpus,submit,start,end,nodes"
JOB = {
    "job_id": "7",
    "team": "nlp",
    "user": "u1",
    "gpus": "8",
    "submit": "2026-03-02 09:00:17",
    "start": "2026-03-02 10:00:47",
    "end": "2026-03-02 20:00:47",
    "nodes": "n1",
}


def row(**changes):
    return ",".join((JOB | changes).values())


def keep(*rows, options=()):
    return run("import", write("jobs.csv", HEADER, *rows), *STORE, *options)


def held_in(report):
    return {key: round(group["gpu_hours"]["allocated"], 6) for key, group in by_key(report).items()}


def held(by="team"):
    return held_in(ledger(*STORE, "--by", by))


@prepared
def job_7():
    keep(row())


@prepared
def job_7_of_west():
    keep(row(), options=("--cluster", "west"))


@pytest.mark.parametrize(
    ("changes", "expected", "told"),
    [
        ({"team": "a"}, {"a": 80}, "of 80.00 GPU-hours: job 7: team nlp to a"),
        ({"gpus": "4"}, {"nlp": 40}, "from 80.00 to 40.00 GPU-hours"),
        ({"end": "2026-03-02 15:00:47"}, {"nlp": 40}, "end 2026-03-02T20:00Z to 2026-03-02T15:00Z"),
        ({"start": "2026-03-02 12:00:47"}, {"nlp": 64}, "from 80.00 to 64.00"),
        ({"nodes": "n2"}, {"nlp": 80}, "nodes [n1] to [n2]"),
        ({"submit": "2026-03-02 08:00:00", "user": "u2"}, {"nlp": 80}, "user u1 to u2"),
    ],
)
def test_the_later_import_wins_and_says_what_it_changed(job_7, changes, expected, told):
    outcome = keep(row(**changes))
    assert "Both count" not in outcome.err
    said = " ".join(outcome.out.split())
    assert "Corrected 1 finished job" in said
    assert told in said
    report = ledger(*STORE, "--by", "team")
    assert held_in(report) == expected
    assert "disagree" not in str(report["warnings"])


def test_the_first_file_wins_again_when_it_is_imported_again(job_7):
    for team in ("vision", "nlp"):
        keep(row(team=team))
    assert held() == {"nlp": 80}


def test_a_later_record_keeps_what_it_leaves_blank_and_may_be_two_attempts(job_7):
    blank = {"team": "", "nodes": ""}
    keep(row(**blank, end="2026-03-02 12:00:47"), row(start="2026-03-02 17:00:47"))
    assert held("team,node") == {("nlp", "n1"): 40}


def test_a_copy_without_seconds_changes_nothing():
    def copy(job_id, minute):
        times = {"start": f"2026-03-02 10:{minute}", "end": f"2026-03-02 20:{minute}"}
        return row(job_id=f"{job_id}.0", submit="2026-03-02 09:00", **times)

    cut, rounded = "00", "01"
    first = row(job_id="1"), row(job_id="2"), copy(3, cut), copy(4, rounded)
    second = copy(1, cut), copy(2, rounded), row(job_id="3"), row(job_id="4")
    for rows in (first, second):
        assert "Corrected" not in keep(*rows).out
    jobs = answer("sql", "SELECT job, attempts, started, ended FROM jobs ORDER BY job", *STORE)
    assert [tuple(job.values()) for job in jobs["rows"]] == [
        (job_id, 1, "2026-03-02T10:00:47Z", "2026-03-02T20:00:47Z") for job_id in "1234"
    ]


@pytest.mark.parametrize("nodes", ["", "n1"])
def test_a_job_that_names_no_cluster_is_not_taken_for_another_of_its_id(nodes):
    bare = {"submit": "", "user": "", "nodes": nodes}
    keep(row(**bare), options=("--cluster", "uni"))
    other = row(**bare, team="b", gpus="2", start="2026-03-02 11:00:05", end="2026-03-02 12:00:05")
    assert "Job 7 has the id of a stored job" in keep(other).err
    assert held() == {"nlp": 80, "b": 2}


def test_a_correction_need_not_name_the_cluster(job_7_of_west):
    keep(row(team="vision"))
    assert held("cluster,team") == {("west", "vision"): 80}


def three(hour):
    return [
        row(
            job_id=str(n), submit="", start=f"2026-03-02 {hour}:0{n}", end=f"2026-03-02 {hour}:3{n}"
        )
        for n in (1, 2, 3)
    ]


@prepared
def held_after_two_imports():
    keep(row())
    keep(*three(10), options=("--cluster", "uni"))
    return held()


@pytest.mark.parametrize(
    ("rows", "options", "cause"),
    [
        (three(10)[1:], ("--cluster", "unii"), "as cluster 'uni', and not 'unii'"),
        (three(10)[:1], ("--timezone", "Asia/Kolkata"), "5.5 h later"),
        (three(12), (), "2 h earlier"),
    ],
)
def test_stored_jobs_under_another_name_or_zone_are_refused(
    held_after_two_imports, rows, options, cause
):
    outcome = keep(*rows, options=options)
    assert (outcome.code, cause in outcome.err) == (2, True)
    assert "`gpuledger store undo 2`" in outcome.err
    assert held() == held_after_two_imports
    assert run("store", "undo", 2, *STORE).code == keep(*rows, options=options).code == 0


def test_a_job_that_runs_every_hour_is_no_shifted_copy():
    keep(*three(10), *three(11))
    assert keep(*three(12), *three(13)).code == 0


def test_usage_under_another_cluster_name_is_refused():
    usage = write("usage.csv", "time,item,quantity,amount", "2026-03-02T10:00Z,egress,5,7")
    answer("import", usage, *STORE, "--cluster", "uni")
    outcome = run("import", usage, *STORE)
    assert (outcome.code, "with --cluster uni" in outcome.err) == (2, True)


@pytest.mark.parametrize(
    ("first", "second"), [("east", "west"), ("prod1", "prod2"), ("cluster-a", "cluster-b")]
)
def test_a_new_cluster_with_the_nodes_of_another_is_pointed_out(first, second):
    keep(row(), options=("--cluster", first))
    outcome = keep(row(job_id="8"), options=("--cluster", second))
    assert (outcome.code, f"nodes of the same names as '{first}'" in outcome.err) == (0, True)


@pytest.mark.parametrize("typo", ["wset", "West", "wes", "westt"])
def test_new_jobs_under_a_mistyped_cluster_are_refused_until_it_is_declared(job_7_of_west, typo):
    refused = keep(row(job_id="8"), options=("--cluster", typo))
    assert (refused.code, "--cluster west" in refused.err) == (2, True)
    assert keep(row(job_id="8"), options=("--cluster", typo, "--new-cluster")).code == 0


@pytest.mark.parametrize("submit", [JOB["submit"], ""])
def test_a_row_at_another_time_is_said_to_be_a_further_attempt(job_7, submit):
    outcome = keep(row(submit=submit, start="2026-03-02 21:00:47", end="2026-03-02 22:00:47"))
    assert "job 7 got a further attempt" in outcome.err
    assert "has the id of" not in outcome.err
    assert held() == {"nlp": 88}


def test_jobs_without_ids_are_the_same_without_their_seconds():
    def table(**times):
        rows = (
            f"4,{team},2026-03-02 10:{time},2026-03-02 12:{time}"
            for team, of_team in times.items()
            for time in of_team
        )
        answer("import", write("jobs.csv", "gpus,team,start,end", *rows), *STORE)

    table(cut=["00:41", "00:47"], rounded=["00:41", "00:47"])
    table(cut=["00"] * 3, rounded=["01"] * 3)  # the third is a job that the first file lacked
    assert held() == {"cut": 24, "rounded": 24}


def test_a_mended_file_ends_the_warning_of_its_bad_rows_until_it_is_undone():
    def is_warned():
        return "bad row" in str(ledger(*STORE)["warnings"])

    keep(row(), row(job_id="8", gpus="many"))
    keep(row(job_id="9", start="2026-03-02 21:00:00", end="2026-03-02 22:00:00", submit=""))
    assert is_warned()  # that was another day's export under the same name
    keep(row(), row(job_id="8"))
    assert not is_warned()
    assert run("store", "undo", 3, *STORE).code == 0
    assert is_warned()


def test_a_long_job_is_corrected_weeks_later_beside_another_of_its_id():
    may = {"submit": "2026-05-01 09:00:00", "start": "2026-05-01 10:00:00", "user": "u2"}
    keep(row(end="2026-03-12 10:00:47"))
    keep(row(team="vision", end="2026-05-01 12:00:00", **may))
    assert held() == {"nlp": 1920, "vision": 16}
    assert "from 1,920.00 to 384.00" in " ".join(keep(row(end="2026-03-04 10:00:47")).out.split())
    assert held() == {"nlp": 384, "vision": 16}
    assert run("store", "undo", 3, *STORE).code == 0
    assert held() == {"nlp": 1920, "vision": 16}
