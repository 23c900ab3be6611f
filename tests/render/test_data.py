import io
import subprocess
import sys
from dataclasses import replace

import pytest

from gpuledger.ledger.show.job import data as job_data
from gpuledger.ledger.show.report import data
from gpuledger.render import csv


def written(rows):
    stream = io.StringIO()
    csv.write(rows, stream)
    return stream.getvalue()


def test_report_json(report):
    result = data.as_json(report)
    assert result["window"] == {"start": "2026-03-02T00:00:00Z", "end": "2026-03-09T00:00:00Z"}
    assert (result["gpu_hours"]["idle"], result["cost"]["idle"]) == (1800, 4500)
    assert result["groups"][0]["key"] == {"team": "nlp"}
    assert result["groups"][0]["ratios"]["occupancy"] is None
    assert result["warnings"] == ["A note on the data."]
    assert "comparison" not in result


def test_rows_without_groups_are_the_total(report):
    (row,) = data.as_rows(replace(report, by=(), groups=[]))
    assert (row["allocated_gpu_hours"], row["allocated_cost"], row["mfu"]) == (8000, 20000, 0.3)


def test_a_comparison_is_told_apart_by_its_window(compared):
    assert data.as_json(compared)["comparison"]["gpu_hours"]["idle"] == 6000
    rows = [(row["team"], row["window_start"][:10]) for row in data.as_rows(compared)]
    assert rows[-2:] == [("serving", "2026-03-02"), ("retired", "2026-02-16")]


def test_job_json_and_rows(job):
    result = job_data.as_json(job)
    assert (result["job_id"], result["gpu_count"]) == ("100_3", 2)
    assert result["attempts"][0]["end"] == "2026-03-02T01:35:00Z"
    rows = [(row["node"], row["gpu"], row["allocated_gpu_hours"]) for row in job_data.as_rows(job)]
    assert rows == [("n1", "0", 40), ("n2", None, 40)]


def test_csv_leaves_unknown_blank_and_numbers_alone():
    assert written([{"a": None, "b": -1.5, "c": "x,y"}]) == 'a,b,c\n,-1.5,"x,y"\n'


@pytest.mark.parametrize(
    ("text", "cell"),
    [
        ("=1+1", "'=1+1"),
        (" @SUM(A1)", "' @SUM(A1)"),
        ("a;-2+3", "a;'-2+3"),
        ("\r=1", "\\r=1"),
        ("200+1", "200+1"),
    ],
)
def test_csv_text_is_never_a_formula(text, cell):
    assert written([{"name": text}]) == f"name\n{cell}\n"


def test_data_views_load_no_drawing_library():
    code = (
        "import sys, gpuledger.ledger.show.report.data, gpuledger.ledger.show.job.data;"
        "print([m for m in ('altair', 'jinja2', 'rich') if m in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
