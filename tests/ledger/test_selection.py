"""A selection is a value: asking another question changes none of its answers."""

import pytest

from gpuledger.config.settings import settle
from gpuledger.ingest.files import Inputs, open_inputs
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
