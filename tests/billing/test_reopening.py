from pathlib import Path

import pytest

from gpuledger.store import manifest
from gpuledger.store.origins import events
from tests.billing.sites import JOBS, amounts, configure
from tests.commands import answer, run, write


def add_job(number, month, team):
    """Ten GPU-hours, in an export of the whole month."""
    row = f"{number},1,2025-0{month}-02T00:00Z,2025-0{month}-02T10:00Z,{team},u,,q"
    covers = "--covers", f"2025-0{month}-01..2025-0{month + 1}-01"
    assert run("import", write(f"{number}.csv", JOBS, row), *covers).code == 0


def bill(month, *more):
    return answer("bill", "--month", f"2025-0{month}", *more)


def test_adjustments_that_a_reopened_bill_had_settled_fall_due_again_once():
    configure("rate: 2", "store: store")
    add_job(1, 3, "nlp")
    march = bill(3, "--close")
    add_job(2, 3, "late")
    add_job(3, 4, "nlp")
    add_job(4, 5, "nlp")
    configure("rate: 3", "store: store")
    assert amounts(bill(4, "--close")) == {"nlp": "30.00", "late": "20.00"}
    add_job(5, 3, "later")
    add_job(6, 4, "later")
    assert amounts(bill(5)) == {"nlp": "30.00", "later": "50.00"}

    refused = run("bill", "--month", "2025-03", "--reopen")
    assert (refused.code, "Reopen 2025-04 first" in refused.err) == (2, True)
    assert "2025-05 is not closed" in run("bill", "--month", "2025-05", "--reopen").err
    assert "2025-04 is open again" in run("bill", "--month", "2025-04", "--reopen").out
    configure("rate: 5", "store: store")
    april = {"nlp": "50.00", "late": "20.00", "later": "70.00"}
    assert (amounts(bill(4)), bill(3)) == (april, march)
    assert amounts(bill(5)) == {"nlp": "50.00"}
    assert amounts(bill(4, "--close")) == april
    assert amounts(bill(5)) == {"nlp": "50.00"}

    logged = [(one.action, one.detail) for one in events(manifest.load(Path("store")))]
    assert logged == [
        ("close", "2025-03: 20.00 USD"),
        ("close", "2025-04: 50.00 USD"),
        ("reopen", "2025-04"),
        ("close", "2025-04: 140.00 USD"),
    ]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "needs the period"),
        (["--month", "2025-03"], "no closed period"),
        (["--month", "2025-03", "--close"], "only opens"),
        (["--month", "2025-03", "--where", "team=nlp"], "a whole bill"),
    ],
)
def test_refusals_make_no_store(arguments, cause):
    outcome = run("bill", "--reopen", "--store", "store", *arguments)
    assert (outcome.code, cause in outcome.err, Path("store").exists()) == (2, True, False)
