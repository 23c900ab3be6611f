"""Warnings stand beside the figure that they change, or in the notes, or are left out."""

import re
from pathlib import Path

import pytest

from tests.commands import answer, prepared, run, write

pytestmark = pytest.mark.xdist_group("warnings")

RATE = ("--rate", 2)
DAY = ("--start", "2026-03-02", "--end", "2026-03-03")


def write_files():
    """Job 2 has no end, and job 3 no start. Job 1 reads as busy at idle power for an hour."""
    jobs = write(
        "jobs.csv",
        "job_id,gpus,start,end,duration_s,team,nodes,submit",
        "1,1,2026-03-02 00:00,2026-03-03 00:00,,nlp,n1,",
        "2,2,2026-03-02 12:00,,,vision,n2,",
        "3,4,,,7200,speech,,2026-03-02 01:00",
    )
    nodes = write("nodes.csv", "node,gpus,gpu_model", "n1,1,H100 SXM", "n2,2,H100 SXM")
    rows = [f"{1772409600 + 60 * minute},n1,0,100,{70 + minute % 3}" for minute in range(1, 61)]
    return jobs, nodes, write("samples.csv", "time,node,gpu,utilization,power_w", *rows)


@pytest.fixture
def files():
    return write_files()


@prepared
def in_store():
    answer("import", *write_files())


def sizes(result):
    grave = [one for one in result["caveats"] if not one["routine"]]
    return [(one["figure"], one["gpu_hours"], one["cost"]) for one in grave]


NO_START, NO_END, STALL = ("allocated", 8, None), ("allocated", 24, 48), ("active", 1, 2)


def test_each_has_its_figure_and_size(files):
    report = answer("report", *files, *RATE, *DAY)

    assert sizes(report) == [NO_START, NO_END, STALL]
    assert report["warnings"] == [one["text"] for one in report["caveats"]]


def test_on_a_terminal_they_are_footnotes_of_their_lines_and_the_rest_is_one_line(files):
    outcome = run("report", *files, *RATE, *DAY)
    out = " ".join(outcome.out.split())

    assert "allocated [1,2]" in out and "active [3]" in out
    assert "[2] Job 2 has no end time" in out and "24.0 GPU-hours ($48.00)" in out
    assert out.index("[3] Suspected stall") < out.index("Ratios")
    assert outcome.err == "notes: Times without a zone were read as UTC.\n"


def test_a_result_that_has_no_room_for_them_leaves_them_on_standard_error(files):
    leads = re.findall(r"^\w+", run("report", *files, *DAY, "--format", "csv").err, re.MULTILINE)

    assert leads == ["warning", "warning", "warning", "notes"]


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        (("report", "--where", "team=nlp"), [STALL]),
        (("report", "--where", "team=vision"), [NO_END]),
        (("report", "--where", "team=speech"), [(None, None, None), NO_START]),
        (("job", 1), [STALL]),
        (("job", 2), [NO_END]),
        (("bill",), [NO_START, NO_END]),
        (("bill", "--where", "team=nlp"), []),
        (("bill", "--where", "team=nlp", "--share", "use"), [NO_START, NO_END]),
        (("findings", "--where", "team=nlp"), []),
        (("sql", "SELECT sum(allocated_cost) FROM ledger"), [NO_START, NO_END]),
        (("sql", "SELECT sum(active_cost) FROM ledger"), [NO_START, NO_END, STALL]),
        (("sql", "SELECT count(*) FROM samples"), []),
    ],
)
def test_what_does_not_bear_on_the_answer_is_left_out(in_store, command, expected):
    assert sizes(answer(*command, *RATE, *DAY)) == expected


def test_a_window_that_holds_no_doubt_has_no_warning(files):
    morning = ("--start", "2026-03-02T04:00", "--end", "2026-03-02T10:00")

    assert sizes(answer("report", *files, *RATE, *morning)) == []


def test_a_job_is_not_doubted_for_another_of_its_id():
    jobs = write(
        "jobs.csv",
        "job_id,gpus,start,end,team,cluster",
        "1,1,2026-03-02T00:00Z,2026-03-03T00:00Z,nlp,east",
        "1,2,2026-03-02T12:00Z,,vision,west",
        "2,1,2026-03-02T00:00Z,2026-03-03T00:00Z,vision,west",
    )

    assert sizes(answer("report", jobs, *RATE)) == [NO_END]
    assert sizes(answer("report", jobs, *RATE, "--where", "team=nlp")) == []


def test_a_page_links_each_figure_to_its_warning(files):
    page = run("report", *files, *RATE, *DAY, "--format", "html").out

    assert re.search(r'>active <a class="mark" href="#caveat-3"', page)
    assert page.index('id="caveat-3"') < page.index("Where the time went")
    assert page.count("Notes: Times without a zone were read as UTC.") == 1


def test_a_closed_bill_keeps_them_as_they_were(files):
    answer("import", *files, "--covers", "2026-03-02..2026-03-03")
    closed = answer("bill", *RATE, *DAY, "--close")

    assert sizes(closed) == [NO_START, NO_END]
    assert answer("bill", *RATE, *DAY)["caveats"] == closed["caveats"]
    assert sizes(answer("bill", *RATE, *DAY, "--where", "team=vision")) == [NO_END]


def test_a_statement_has_those_of_its_own_jobs_alone(files):
    run("bill", *files, *RATE, *DAY, "--statements", "out")
    nlp, vision = (Path(f"out/statement-{team}.html").read_text() for team in ("nlp", "vision"))

    assert "Job 2 has no end time" in vision and "Job 3" not in vision
    assert "Jobs " not in nlp
