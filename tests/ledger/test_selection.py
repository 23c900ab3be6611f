"""A selection is a value: asking another question changes none of its answers."""

import pytest

from gpuledger.config.settings import settle
from gpuledger.ingest.files import Inputs, open_inputs
from gpuledger.ledger import entries
from gpuledger.ledger.job import job_and_entries
from gpuledger.ledger.question import Question
from gpuledger.ledger.selection import Selection
from gpuledger.records.times import HOUR_MS, Window
from tests.commands import write


@pytest.fixture
def book():
    jobs = write(
        "jobs.csv",
        "job_id,gpus,start,end,nodes,team",
        "1,2,2026-03-01T00:00Z,2026-03-01T03:00Z,n1,nlp",
        "2,4,2026-03-01T01:00Z,2026-03-01T05:00Z,n1,vision",
    )
    with open_inputs(Inputs([jobs]), settle(None, None, "UTC", 2)) as book:
        yield book


def held(selection):
    (sums,) = selection.sums()
    return sums["allocated_s"] / 3600, sums["allocated_cost"]


def test_live_selections_keep_their_own_sums(book):
    first_two_hours = Window(book.extent.start_ms, book.extent.start_ms + 2 * HOUR_MS)
    nlp = Selection.load(book, Question(where={"team": ["nlp"]}), book.extent)
    vision = Selection.load(book, Question(where={"team": ["vision"]}), book.extent)
    early = Selection.load(book, Question(), first_two_hours)
    early_vision = early.filtered({"team": ["vision"]})
    _, job = job_and_entries(book, "1", Question())
    assert held(nlp) == held(job) == (2 * 3, 12)
    assert held(vision) == (4 * 4, 32)
    assert held(early) == (2 * 2 + 4 * 1, 16)
    assert held(early_vision) == (4, 8)


def test_a_selection_leaves_no_table_in_the_book(book):
    names = "SELECT list(table_name ORDER BY table_name) FROM information_schema.tables"
    before = book.db.value(names)
    Selection.load(book, Question(), book.extent, with_activity=True).book.load_activity(
        book.extent
    )
    assert book.db.value(names) == before


@pytest.mark.parametrize("most_copied", [0, 1000], ids=["views", "table"])
@pytest.mark.parametrize(
    ("queue_rate", "costs"),
    [
        ("", {"nlp": 2 * 2 * 3, "speech": 2 * 1 * 3, "vision": 4 * 4 * 3}),
        (", {queue: low, spot: 1}", {"nlp": 2 * 2 * 1, "speech": 2 * 1 * 1, "vision": 4 * 4 * 3}),
    ],
)
def test_many_rows_are_summed_as_few_are(monkeypatch, most_copied, queue_rate, costs):
    monkeypatch.setattr(entries, "MOST_ROWS_COPIED", most_copied)
    config = write(
        "gpuledger.yaml",
        f"rates: [{{on_demand: 3}}{queue_rate}]",
        "rules: [{match: {queue: low}, team: speech, from: 2026-03-02}]",
    )
    jobs = write(
        "jobs.csv",
        "job_id,gpus,start,end,nodes,team,queue",
        "1,2,2026-03-01T22:00Z,2026-03-02T01:00Z,n1,nlp,low",
        "2,4,2026-03-01T23:00Z,2026-03-02T03:00Z,n1,vision,high",
    )
    with open_inputs(Inputs([jobs]), settle(config)) as book:
        whole = Selection.load(book, Question(), book.extent)
        by_team = {row["team"]: row["allocated_cost"] for row in whole.sums(["team"])}
        assert {team: cost for team, cost in by_team.items() if team} == costs
        assert whole.total["allocated_cost"] == sum(costs.values())
        for where, cost in ({"team": ["speech"]}, costs["speech"]), ({"node": ["n2"]}, 0):
            assert whole.filtered(where).total["allocated_cost"] == cost
