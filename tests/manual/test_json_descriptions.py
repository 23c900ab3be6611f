"""The check that keeps the reference of JSON keys from drifting."""

import pytest

from scripts.reference.json.descriptions import Descriptions

SOURCE = """
## bill
total: The sum.
lines = Line: Each line.
## Line
team: Its team.
items: Its items.
  *: An amount.
"""
LINE = {"team": "nlp", "items": {"gpu_time": "1.50"}}


@pytest.mark.parametrize(
    ("lines", "fault"),
    [
        ([LINE], None),
        ([LINE | {"user": "ada"}], "bill.lines.user: it has no description"),
        ([{"items": LINE["items"]}], "Line.team: no answer has team"),
        ([LINE, {"team": "cv"}], "bill.lines.items: it can be absent, and is not described so"),
        ([LINE, LINE | {"items": None}], "Line.items: items can be null, and is not described so"),
        ([LINE | {"team": None}], "Line.team: team is of unknown type in the answers"),
    ],
)
def test_answers_and_descriptions_must_agree(lines, fault):
    faults = Descriptions(SOURCE).faults({"bill": [{"total": "1.50", "lines": lines}]})
    assert faults[-1:] == [fault] * bool(fault)
