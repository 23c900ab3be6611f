"""Records of one job from several imports: copies, corrections and repeats."""

import pytest

from tests.commands import answer, by_key, run, write
from tests.store.sites import STORE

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


def held(by="team"):
    groups = by_key(answer("report", *STORE, "--by", by))
    return {key: round(group["gpu_hours"]["allocated"], 6) for key, group in groups.items()}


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
def test_the_later_import_wins_and_says_what_it_changed(changes, expected, told):
    keep(row())
    said = " ".join(keep(row(**changes)).out.split())
    assert "Corrected 1 finished job" in said
    assert told in said
    assert held() == expected
    assert "disagree" not in str(answer("report", *STORE)["warnings"])


def test_the_first_file_wins_again_when_it_is_imported_again():
    for team in ("nlp", "vision", "nlp"):
        keep(row(team=team))
    assert held() == {"nlp": 80}


def test_a_later_record_keeps_what_it_leaves_blank_and_may_be_two_attempts():
    keep(row())
    blank = {"team": "", "nodes": ""}
    keep(row(**blank, end="2026-03-02 12:00:47"), row(start="2026-03-02 17:00:47"))
    assert held("team,node") == {("nlp", "n1"): 40}


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("minute", ["00", "01"], ids=["cut", "rounded"])
def test_a_copy_without_seconds_changes_nothing(order, minute):
    times = {"start": f"2026-03-02 10:{minute}", "end": f"2026-03-02 20:{minute}"}
    for each in [row(), row(job_id="7.0", submit="2026-03-02 09:00", **times)][::order]:
        assert "Corrected" not in keep(each).out
    (attempt,) = answer("job", "7", *STORE)["attempts"]
    assert (attempt["start"], attempt["end"]) == ("2026-03-02T10:00:47Z", "2026-03-02T20:00:47Z")


@pytest.mark.parametrize("nodes", ["", "n1"])
def test_a_job_that_names_no_cluster_is_not_taken_for_another_of_its_id(nodes):
    bare = {"submit": "", "user": "", "nodes": nodes}
    keep(row(**bare), options=("--cluster", "uni"))
    keep(row(**bare, team="b", gpus="2", start="2026-03-02 11:00:05", end="2026-03-02 12:00:05"))
    assert held() == {"nlp": 80, "b": 2}


def test_a_correction_need_not_name_the_cluster():
    keep(row(), options=("--cluster", "uni"))
    keep(row(team="vision"))
    assert held("cluster,team") == {("uni", "vision"): 80}


def three(hour):
    return [
        row(
            job_id=str(n), submit="", start=f"2026-03-02 {hour}:0{n}", end=f"2026-03-02 {hour}:3{n}"
        )
        for n in (1, 2, 3)
    ]


@pytest.mark.parametrize(
    ("rows", "options", "cause"),
    [
        (three(10)[1:], ("--cluster", "unii"), "as cluster 'uni', and not 'unii'"),
        (three(10)[:1], ("--timezone", "Asia/Kolkata"), "5.5 h later"),
        (three(12), (), "2 h earlier"),
    ],
)
def test_stored_jobs_under_another_name_or_zone_are_refused(rows, options, cause):
    keep(row())
    keep(*three(10), options=("--cluster", "uni"))
    before, outcome = held(), keep(*rows, options=options)
    assert (outcome.code, cause in outcome.err) == (2, True)
    assert "`gpuledger store undo 2`" in outcome.err
    assert held() == before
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
def test_new_jobs_under_a_mistyped_cluster_are_refused_until_it_is_declared(typo):
    keep(row(), options=("--cluster", "west"))
    refused = keep(row(job_id="8"), options=("--cluster", typo))
    assert (refused.code, "--cluster west" in refused.err) == (2, True)
    assert keep(row(job_id="8"), options=("--cluster", typo, "--new-cluster")).code == 0


def test_a_row_at_another_time_is_said_to_be_a_further_attempt():
    keep(row())
    outcome = keep(row(start="2026-03-02 21:00:47", end="2026-03-02 22:00:47"))
    assert "job 7 got a further attempt" in outcome.err
    assert held() == {"nlp": 88}


@pytest.mark.parametrize("minute", ["00", "01"], ids=["cut", "rounded"])
def test_jobs_without_ids_are_the_same_without_their_seconds(minute):
    def table(*times):
        rows = (f"4,nlp,2026-03-02 10:{time},2026-03-02 12:{time}" for time in times)
        answer("import", write("jobs.csv", "gpus,team,start,end", *rows), *STORE)

    table("00:41", "00:47")
    table(minute, minute, minute)  # the third is a job that the first file lacked
    assert held() == {"nlp": 24}


def test_a_mended_file_ends_the_warning_of_its_bad_rows_until_it_is_undone():
    def is_warned():
        return "bad row" in str(answer("report", *STORE)["warnings"])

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
