"""Rules that can find nothing are skipped, with the tables that only they read."""

import pytest

from gpuledger.config import Config
from gpuledger.findings import find
from gpuledger.ingest.files import Inputs, open_inputs
from gpuledger.ledger.question import Question
from gpuledger.ledger.selection import Selection
from tests.commands import write

T0 = 1_772_481_600


def examined(*files):
    """The findings, and the names of the tables that were made for them."""
    with open_inputs(Inputs(files), Config(rate=2)) as book:
        selection = Selection.load(book, Question(), book.extent, with_activity=True)
        names = "SELECT list(table_name) FROM information_schema.tables"
        before = set(selection.db.value(names))
        return find(selection), set(selection.db.value(names)) - before


def jobs(*states):
    rows = (
        f"{n},8,n1,ana,fit,{T0 + 1000 * n},{T0 + 1000 * n + 900},{state}"
        for n, state in enumerate(states)
    )
    return write("jobs.csv", "job_id,gpus,nodes,user,name,start,end,state", *rows)


def test_bare_records_make_no_table_and_all_their_time_is_unjudged():
    found, made = examined(jobs("", ""))
    assert made == set()
    assert (found.allocated_gpu_hours, found.unjudged_gpu_hours) == pytest.approx((4, 4))


@pytest.mark.parametrize(("last", "loops"), [("FAILED", 1), ("COMPLETED", 0)])
def test_a_rule_without_suspects_counts_as_checked_but_does_not_run(last, loops):
    found, made = examined(jobs("FAILED", "FAILED", last))
    assert "crash_loop" not in {rule.kind for rule in found.not_checked}
    assert [one.gpu_hours for one in found.findings if one.kind == "crash_loop"] == [6] * loops
    assert ("found_crash_loop" in made, "job_facts" in made) == (bool(loops),) * 2
