"""A result's page, and the result as a plain Arrow table."""

import pickle
import weakref
from html.parser import HTMLParser
from pathlib import Path
from unittest import mock

import duckdb
import pyarrow.parquet as pq
import pytest

import gpuledger
from tests.commands import write

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

TEAM = """"><script>alert('x')</script>"""


def jobs(hours=10):
    team = TEAM.replace('"', '""')
    row = f'1,"{team}",8,2026-03-02T00:00Z,2026-03-02T{hours}:00Z'
    return write("jobs.csv", "job_id,team,gpus,start,end", row)


def tags_of(html):
    tags, parser = [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.feed(html)
    return tags


def test_a_report_works_out_findings_only_for_its_page():
    with mock.patch("gpuledger.findings.reports.find", side_effect=AssertionError):
        table = gpuledger.report(jobs(), by="team")
    page = gpuledger.page(table)
    assert (page.json["gpu_hours"]["allocated"], page.json["findings"]) == (80, [])

    ((tag, frame),) = tags_of(page._repr_html_())
    assert (tag, frame["srcdoc"], frame["sandbox"]) == ("iframe", page.html, "allow-same-origin")
    assert "script" not in dict(tags_of(page.html)) and "&lt;script&gt;" in page.html
    assert TEAM in str(page)
    page.save("page.html")
    assert Path("page.html").read_text(encoding="utf-8") == page.html
    with pytest.raises(gpuledger.InputError, match="cannot be written"):
        page.save("no/such/folder.html")


@pytest.mark.parametrize("change", [lambda: jobs(hours=11), lambda: Path("jobs.csv").unlink()])
def test_a_page_keeps_its_tables_figures_when_the_records_change(change):
    page = gpuledger.page(gpuledger.report(jobs(), by="team"))
    change()

    assert (page.json["gpu_hours"]["allocated"], "findings" in page.json) == (80, False)
    assert "The records have changed" in page.html


def test_a_result_is_a_plain_table_and_what_is_made_from_it_has_no_page():
    table = gpuledger.sql("SELECT team, gpus FROM jobs", jobs())
    pq.write_table(table, "table.parquet")
    copies = [pickle.loads(pickle.dumps(table)), pq.read_table("table.parquet"), table.slice(0)]

    assert copies == [table] * 3
    assert duckdb.from_arrow(table).fetchall() == [(TEAM, 8)]
    for other in (*copies, table.select(["team"]), table.filter([False])):
        with pytest.raises(gpuledger.InputError, match="has no page"):
            gpuledger.page(other)


def test_a_page_is_freed_with_its_table():
    table = gpuledger.sql("SELECT 1", jobs())
    page = weakref.ref(gpuledger.page(table))
    assert page() is not None
    del table
    assert page() is None


def test_routine_notes_can_be_told_from_other_warnings():
    local = write("jobs.csv", "job_id,gpus,start,end", "1,8,2026-03-02T00:00,2026-03-02T01:00")
    with pytest.warns(UserWarning) as caught:
        gpuledger.report(local, where={"team": "nobody"})
    kinds = {"without a zone" in str(one.message): one.category for one in caught}
    assert kinds == {True: gpuledger.Note, False: UserWarning}


def test_a_warning_points_at_the_caller():
    with pytest.warns(UserWarning, match="Nothing in this window matches `where`") as caught:
        gpuledger.report(jobs(), where={"team": "nobody"})
    assert {one.filename for one in caught} == {__file__}
