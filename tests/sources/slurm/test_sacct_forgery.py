"""A job's name holds whatever its owner likes, and sacct prints it as it is."""

import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuledger.sources.slurm import EXPORT_COMMAND, sacct
from tests.commands import answer, by_key, run, write

T = 1_700_000_000
COLUMNS = ("JobID", "Account", "Submit", "Start", "End", "AllocTRES", "WCKey", "JobName")
SECRET = "|804417396858|"
OTHER_HEADER = "JobID|Start|End|AllocTRES"


def cells(job, name="train", key="", submit_s=None):
    submit_s = T + job if submit_s is None else submit_s
    return [*map(str, (job, "nlp", submit_s, submit_s, submit_s + 3600)), "gres/gpu=1", key, name]


def plain(*rows, delimiter="|"):
    return "".join(delimiter.join(row) + "\n" for row in (COLUMNS, *rows))


def sealed(*rows, delimiter=SECRET):
    lines = [(*COLUMNS, "ExitCode"), *((*row, "0:0") for row in rows)]
    return "".join(delimiter.join(line) + "\n" for line in lines)


def forged(job, delimiter="|"):
    return delimiter.join(cells(job, "forged", submit_s=T - 86400))


PIECES = [
    *("\n", "\n\n", "|", "7", "x", "sacct: error: x", "0:0", OTHER_HEADER, "|".join(COLUMNS)),
    *(forged(9), forged(9, "\x1f"), forged(9, "|1|"), "|12345678|".join(COLUMNS)),
]
texts = st.lists(st.sampled_from(PIECES), max_size=5).map("\n".join)


@settings(max_examples=40, deadline=None)
@given(st.lists(st.tuples(texts, texts), min_size=2, max_size=2), st.sampled_from([50, 10**6]))
def test_no_text_changes_the_jobs_of_the_documented_export(read, written, chunk_bytes):
    rows = [cells(job, name, key) for job, (name, key) in enumerate(written, 1)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sacct, "CHUNK_BYTES", chunk_bytes)
        result = read(sealed(*rows) + sealed(cells(3), delimiter="|11223344556|"))
    assert (result.column("job_id"), result.gpu_seconds) == (["1", "2", "3"], 3 * 3600)
    names = [name.replace("\x1f", "\ufffd") or None for name, _ in written]
    assert (result.column("name"), result.notices) == ([*names, "train"], {})


def test_a_name_of_many_lines_does_not_hide_its_job(read):
    assert read(sealed(cells(1, "\n" * 5000), cells(2))).column("job_id") == ["1", "2"]


def test_damage_is_reported_and_the_other_rows_are_kept(read):
    header, *rows = sealed(*map(cells, range(1, 6))).splitlines()
    lines = [header, rows[0][:40], rows[1], "$ exit", rows[2].replace(str(T + 3), "1.7E+09", 1)]
    result = read("\n".join([*lines, "sacct: error: lost", rows[3], rows[4][:60]]))
    assert result.column("job_id") == ["2", "4"]
    assert "4 bad rows" in result.notices["bad_rows"]
    assert "slurm_error" in result.notices


@pytest.mark.parametrize("count", [1, 3])
def test_a_plain_export_loses_rows_that_contradict_its_order(read, count):
    name = "\n".join(["x", *(forged(900 + n) for n in range(count))])
    result = read(plain(cells(1), cells(2, name), cells(3)))
    assert result.column("job_id") == ["1", "2", "3"]
    assert "line 4: sacct lists no job with this id" in result.notices["bad_rows"]


@pytest.mark.parametrize(
    "jobs",
    [
        [(1, 10), (2, 20), (1, 30), (3, 40)],  # requeued
        [(1, 10), (2, 35), (3, 30), (4, 40)],  # requeued, and sorted by id
        [(5, 50), (6, 60), (2, 20), (7, 70)],  # a later export of ended jobs, without its header
        [(3, 30), (2, 20), (1, 10)],
    ],
)
def test_real_rows_out_of_order_are_kept(read, jobs):
    result = read(plain(*(cells(job, submit_s=T + after_s) for job, after_s in jobs)))
    assert (len(result.attempts), result.notices) == (len(jobs), {})


@pytest.mark.parametrize("delimiter", ["|", "^#!%~@&*"])
def test_a_header_in_a_name_does_not_hide_the_jobs_below(read, delimiter):
    name = f"x\n{OTHER_HEADER}"
    result = read(plain(cells(1, name), cells(2), cells(3), delimiter=delimiter))
    assert (result.column("name"), result.notices) == ([name, "train", "train"], {})


def test_a_control_character_is_not_taken_for_a_long_delimiter(read):
    name = "x\n" + forged(2, "\x1f")
    assert read(plain(cells(1, name), delimiter="^#!%~@&*")).column("job_id") == ["1"]


def test_the_manual_gives_the_command_that_errors_give():
    assert EXPORT_COMMAND in (Path(__file__).parents[3] / "docs/guides/slurm.md").read_text()


@pytest.mark.xdist_group("slurm")
def test_a_name_bills_no_other_team_on_a_real_slurm(slurm):
    first = slurm.submit("--gres=gpu:1", script="sleep 1")
    start_s = int(slurm.show(first, "SubmitTime")) - 2 * 86400
    row = {"Cluster": "rig", "User": "games", "Account": "victim", "State": "COMPLETED"}
    row |= {"JobID": "999999", "JobIDRaw": "999999", "AllocTRES": "gres/gpu=8", "ExitCode": "0:0"}
    row |= {"Submit": start_s, "Start": start_s, "End": start_s + 86400, "NodeList": "gpu01"}
    columns = EXPORT_COMMAND.split()[-1].split(",")
    line = "|".join(str(row.get(column, "")) for column in columns)
    names = [f"x|0:0\n{line}\n{line}", f"x\n{OTHER_HEADER}\nkind: Pod\napiVersion: v1"]
    jobs = [slurm.submit("--gres=gpu:1", "-J", name, script="sleep 1") for name in names]
    jobs = [first, *jobs, slurm.submit("--gres=gpu:1", script="sleep 1")]
    for job in jobs:
        slurm.await_state(job, "COMPLETED")
    # Accounting can learn of a short job's end before its name, which is `allocation` till then.
    named = "sacct", "-nXP", "-j", ",".join(jobs), "-o", "JobName"
    slurm.until(lambda: "allocation" not in slurm.run(*named), "the jobs' names")

    chosen = f"{EXPORT_COMMAND} -j {','.join(jobs)}"
    assert f"\n{line}\n" in slurm.run("sh", "-c", re.sub(r'--delimiter=".*"', "", chosen))
    Path("sacct.txt").write_text(slurm.run("sh", "-c", chosen))
    assert set(by_key(answer("report", "sacct.txt", "--by", "team"))) - {None} == {"nlp"}
    assert set(by_key(answer("report", "sacct.txt", "--by", "job"))) - {None} == set(jobs)


def owned(*rows, last="JobName"):
    """Each row is (job, user), in an account named after the user."""
    lines = (f"{job}|{u}|{u}|{T + job}|{T + job}|{T + 3600}|gres/gpu=1|x" for job, u in rows)
    return write("sacct.txt", f"JobID|User|Account|Submit|Start|End|AllocTRES|{last}", *lines)


def test_an_export_that_could_be_forged_says_so_at_import_and_beside_the_bill():
    export = owned((1, "eve"), (2, "bob"), (3, "eve"))
    assert "can then forge a row" in run("import", export, "--store", "st").said
    bill = run("bill", "--month", "2023-11", "--store", "st", "--rate", 2)
    assert "can then forge a row" in " ".join(bill.out.split())


def test_an_export_that_no_user_can_forge_has_no_warning(read):
    assert not read(owned((1, "eve"), (2, "bob"), last="Partition")).notices
    assert not read(owned((1, "eve"), (2, "eve"))).notices
    assert not read(sealed(cells(1, key="a"), cells(2, key="b"))).notices


def test_one_job_under_two_users_is_refused():
    outcome = run("bill", owned((1, "eve"), (1, "bob"), (2, "eve")), "--rate", 2)
    assert outcome.code
    assert "job 1 is listed for both 'bob' and 'eve'" in outcome.said
