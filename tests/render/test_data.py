import io
import json
import subprocess
import sys
from dataclasses import replace
from decimal import Decimal

import pytest

from gpuledger.cli.output import show_document
from gpuledger.ledger import export
from gpuledger.ledger.results import Group
from gpuledger.render import csv
from gpuledger.render.document import Document


def written(rows):
    stream = io.StringIO()
    csv.write(rows, stream)
    return stream.getvalue()


def test_report_json(report):
    result = export.report_json(report)
    assert result["window"] == {"start": "2026-03-02T00:00:00Z", "end": "2026-03-09T00:00:00Z"}
    assert (result["gpu_hours"]["idle"], result["cost"]["idle"]) == (1800, 4500)
    assert result["groups"][0]["key"] == {"team": "nlp"}
    assert result["groups"][0]["ratios"]["occupancy"] is None
    assert result["warnings"] == ["A note on the data."]
    assert "comparison" not in result


def test_rows_without_groups_are_the_total(report):
    (row,) = export.report_rows(replace(report, by=(), groups=[]))
    assert (row["allocated_gpu_hours"], row["allocated_cost"], row["mfu"]) == (8000, 20000, 0.3)


def test_a_comparison_is_told_apart_by_its_window(compared):
    assert export.report_json(compared)["comparison"]["gpu_hours"]["idle"] == 6000
    rows = [(row["team"], row["window_start"][:10]) for row in export.report_rows(compared)]
    assert rows[-2:] == [("serving", "2026-03-02"), ("retired", "2026-02-16")]


def test_job_json_and_rows(job):
    result = export.job_json(job)
    assert (result["job_id"], result["gpu_count"]) == ("100_3", 2)
    assert result["attempts"][0]["end"] == "2026-03-02T01:35:00Z"
    rows = [(row["node"], row["gpu"], row["allocated_gpu_hours"]) for row in export.job_rows(job)]
    assert rows == [("n1", "0", 40), ("n2", None, 40)]


def test_csv_leaves_unknown_blank_and_numbers_alone():
    assert written([{"a": None, "b": -1.5, "c": "x,y"}]) == 'a,b,c\n,-1.5,"x,y"\n'


@pytest.mark.parametrize(
    ("number", "cell"),
    [
        (3560.3722222200004, "3560.372222"),
        (0.1 + 0.2, "0.3"),
        (-0.0, "0.0"),
        (6.0, "6.0"),
        (1e-9 / 3, "3.33333e-10"),
        (1772409600.1230001, "1772409600.123"),
        (123456789012.34999, "123456789012.35"),
        (9007199254740991.0, "9007199254740991.0"),
        (6.300000000000001e24, "6.3e+24"),
        (2**70, "1180591620717411303424"),
        (Decimal("12345678901234.50"), "12345678901234.50"),
    ],
)
def test_csv_numbers_lose_their_noise_and_nothing_else(number, cell):
    assert written([{"x": number}]) == f"x\n{cell}\n"


def test_csv_names_the_time_that_no_job_held(report):
    groups = [Group({"team": team}, report.total) for team in ("unknown", "(no job)", None)]
    rows = export.report_rows(replace(report, groups=groups))
    names = [line.partition(",")[0] for line in written(rows).splitlines()]
    assert names == ["team", "unknown", "'(no job)", "(no job)"]
    assert rows[2]["team"] is None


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


@pytest.mark.parametrize(
    ("format", "loaded"),
    [("json", []), ("csv", []), ("table", ["rich"]), ("html", ["jinja2"])],
)
def test_a_format_loads_no_other_formats_library(format, loaded):
    code = f"""
import sys, gpuledger.ledger.report_document, gpuledger.ledger.job_document
from gpuledger.cli.output import show_document
from gpuledger.render.document import Document
show_document(Document("Title", lambda page: ["Text"], warnings=["Mind."]), {format!r})
print("\\n", [name for name in ("jinja2", "rich", "vl_convert") if name in sys.modules])
"""
    outcome = subprocess.run([sys.executable, "-c", code], text=True, capture_output=True)
    assert outcome.stdout.splitlines()[-1].strip() == str(loaded)


def test_json_and_csv_build_no_blocks(capsys):
    document = Document("Title", None, lambda: {"a": 1}, lambda: [{"a": 1}], missing=["A rate."])
    show_document(document, "json")
    assert json.loads(capsys.readouterr().out) == {"a": 1, "missing": ["A rate."]}
    show_document(document, "csv")
    assert capsys.readouterr() == ("a\n1\n", "warning: A rate.\n")
