"""Parts of a cost export add up and versions replace each other, in whatever way they arrive."""

import csv
import random
import re
from pathlib import Path

import pytest

from gpuledger.config import Config
from gpuledger.ingest.files import Inputs, open_inputs
from gpuledger.ledger.cloud_costs import view_charges
from gpuledger.records.times import DAWN_MS, DUSK_MS, Window
from tests.billing.cloud_files import FOCUS_COLUMNS, charge, focus
from tests.commands import answer, run, write

SET = "/subscriptions/s/providers/Microsoft.Compute/virtualMachineScaleSets/aks-a"


def line(machine, hour, cost, sku="gpu", hours=1, operation="", member="", **others):
    row = charge(machine, 60 * hour, 60 * (hour + hours), cost, SkuId=sku, **others)
    return f'{row},{operation},"{{""VMName"": ""{member}""}}"'


def bucket(name, cost):
    return line(name, 0, cost, "s3", ServiceCategory="Storage")


def version(gpu):
    """Three machines for two hours, with their traffic."""
    costs = {"gpu": gpu, "net": 1}
    return [line(f"i-{m}", h, costs[sku], sku) for m in "abc" for h in (0, 1) for sku in costs]


OLD, NEW = version(50), version(40)  # 306 and 246 in all
# The files of up to four imports, and the total after each.
STORIES = {
    "parts by sku": ([[OLD[::2]], [OLD[1::2]]], [300, 306]),
    "traffic first": ([[OLD[1::2]], [OLD[::2]]], [6, 306]),
    "parts by hour": (
        [[[line("i-a", 0, 9), line("i-a", 2, 9)]], [[line("i-a", 1, 9)]]],
        [18, 27],
    ),
    "parts by operation": (
        [[[line("i-a", 0, 2, "net", operation=way)]] for way in ("In", "Out")],
        [2, 4],
    ),
    "parts by member": ([[[line(SET, 0, 30, member=vm)]] for vm in ("a_0", "a_1")], [30, 60]),
    "parts of no machine": (
        [[[bucket("x", 5)]], [[bucket("y", 3)]], [[bucket("x", 4)]]],
        [5, 8, 7],
    ),
    "restated part by part": ([[OLD], [NEW[:4]], [NEW[4:8]], [NEW[8:]]], [306, 286, 164, 246]),
    "restated whole": ([[OLD[::2]], [OLD[1::2]], [NEW]], [300, 306, 246]),
    "restated in other parts": ([[OLD[:6], OLD[6:]], [NEW[::2]], [NEW[1::2]]], [306, 240, 246]),
    "both versions at once": ([[OLD[:6], OLD[6:], NEW[:2] + NEW[8:], NEW[2:8]]], [246]),
    "a machine withdrawn": ([[OLD], [NEW[:8]]], [306, 164]),
    "overlapping filters": ([[OLD], [OLD[8:] + [line(f"i-{m}", 0, 90) for m in "xy"]]], [306, 486]),
    "the shorter is older": ([[[*NEW, line("i-a", 2, 40)], OLD]], [286]),
    "a later hour restated": ([[[*OLD, line("i-a", 2, 40)], [line("i-a", 1, 9)]]], [304]),
    "a long tax period covers no use": (
        [
            [[line("i-a", h, 9) for h in range(3)]],
            [[*(line("i-a", h, 8) for h in (1, 2)), line("", 0, 1, "", 26, ChargeCategory="Tax")]],
        ],
        [27, 26],
    ),
    "daily made hourly": ([[[line("i-a", 0, 99, hours=2)]], [NEW[:4]]], [99, 82]),
}


def test_each_charge_counts_once():
    header, totals = ",".join([*FOCUS_COLUMNS, "x_Operation", "x_SkuDetails"]), {}
    for turn in range(4):
        files = []
        # Each story has a day of its own, and an account.
        for day, (imports, _) in enumerate(STORIES.values(), 10):
            for number, rows in enumerate(imports[turn] if imports[turn:] else []):
                text = "\n".join(rows).replace("-02T", f"-{day}T").replace(",,1,", f",,{day},")
                text = text.replace("-03T", f"-{day + 1}T")
                files.append(write(f"{day}-{turn}-{number}.csv", header, text))
        answer("import", *files)
        found = day_totals()
        for day, (name, (imports, _)) in enumerate(STORIES.items(), 10):
            totals.setdefault(name, []).extend([found[day]] if imports[turn:] else [])
    assert totals == {name: pytest.approx(expected) for name, (_, expected) in STORIES.items()}


def day_totals():
    with open_inputs(Inputs(), Config()) as book:
        view_charges(book, Window(DAWN_MS, DUSK_MS))
        rows = book.db.rows("""
            SELECT day(epoch_ms(start_ms)) AS day, sum(effective) AS cost
            FROM cloud_charges GROUP BY ALL""")
    return {row["day"]: row["cost"] for row in rows}


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (charge("i-a", 0, 60, 50), charge("i-a", 0, 60, 1)),
        (charge("i-a", 0, 1440, 50), charge("i-a", 60, 120, 2)),
        (charge("i-a", 0, 60, 50, SkuId="gpu"), charge("i-a", 0, 60, 50)),
        (charge(SET, 0, 60, 30), f"{charge(SET, 0, 60, 30)}\n{charge(SET, 60, 120, 30)}"),
    ],
    ids=["another amount", "daily and hourly", "one has SKUs", "members of a scale set"],
)
def test_files_that_may_be_parts_or_versions_are_refused(first, second):
    files = focus("1.csv", first), focus("2.csv", second)
    together = run("reconcile", *files)

    assert (together.code, "without the column" in together.said) == (2, True)


def test_a_scale_set_needs_its_members_as_well_as_skus():
    files = (focus(f"{n}.csv", charge(SET, 0, 60, n, SkuId="gpu")) for n in (30, 31))

    assert "x_SkuDetails" in run("reconcile", *files).said

    # Another machine's charge, which both repeat, shows that they are versions.
    other = charge("i-a", 0, 60, 1, SkuId="cpu")
    files = (focus(f"{n}.csv", charge(SET, 0, 60, n, SkuId="gpu"), other) for n in (30, 31))
    assert answer("reconcile", *files)["total"] == "32.00"


def hours_of(machine, count, cost, **others):
    return [charge(machine, 60 * n, 60 * n + 60, cost, **others) for n in range(count)]


@pytest.mark.parametrize(
    ("lacking", "column"), [({}, "SkuId"), ({"SkuId": "g", "SubAccountId": ""}, "SubAccountId")]
)
def test_an_export_with_more_columns_is_refused_with_a_cure_that_works(lacking, column):
    for count in (1, 2):
        answer("import", focus("early.csv", *hours_of("i-a", count, 50, **lacking)))
    full = focus("full.csv", *hours_of("i-a", 3, 50, SkuId="g"))
    refused = " ".join(run("import", full).said.split())
    assert f"column {column}" in refused
    for number in re.findall(r"store undo (\d+)", refused):
        assert run("store", "undo", number).code == 0
    answer("import", full)

    assert day_totals() == {2: 150}


def test_an_older_version_gives_way_or_says_that_it_did_not():
    for folder, count, cost in ("a-new", 3, 40), ("b-old", 2, 50):
        Path(folder).mkdir()
        focus(f"{folder}/1.csv", *hours_of("i-a", count, cost, SkuId="g"))
        focus(f"{folder}/2.csv", *hours_of("i-stopped", 1, cost, SkuId="g"))
    found = answer("reconcile", "a-new", "b-old")
    assert found["total"] == "160.00"
    assert any("$150.00 of their charges" in warning for warning in found["warnings"])

    answer("import", "a-new")
    (warning,) = answer("import", "b-old")["warnings"]
    assert "raises the machines' cost by $30.00" in warning
    assert "store undo 2" in warning


def test_parts_that_disagree_on_a_charge_say_so():
    files = [
        focus(f"{m}.csv", *hours_of("i-a", 1, cost, SkuId="g"), *hours_of(m, 1, 50, SkuId="g"))
        for m, cost in (("i-b", 10), ("i-c", 9))
    ]
    (warning,) = answer("import", *files)["warnings"]

    assert "$9.00 is counted twice" in warning


def test_without_skus_a_longer_export_replaces_and_an_ambiguous_one_loses_nothing():
    hours = [charge("i-a", 60 * n, 60 * n + 60, 50) for n in range(3)]
    answer("import", focus("early.csv", *hours[:2]))
    assert answer("import", focus("late.csv", *hours))["warnings"] == []
    refused = run("import", focus("traffic.csv", charge("i-a", 120, 180, 1)))

    assert (refused.code, "`gpuledger store undo 2`" in refused.said) == (2, True)
    assert day_totals() == {2: 150}


def test_an_import_says_when_a_longer_export_drops_a_machine():
    answer("import", focus("old.csv", *(charge(f"i-{m}", 0, 60, 50, SkuId="g") for m in "abc")))
    rows = [charge(f"i-{m}", at, at + 60, 50, SkuId="g") for m in "ab" for at in (0, 60)]
    (warning,) = answer("import", focus("part.csv", *rows))["warnings"]

    assert "takes $50.00 off the cost of 1 machine, such as i-c" in warning


def test_a_real_export_in_shuffled_parts_replaces_its_earlier_version(public_data):
    with (public_data / "focus" / "focus_sample.csv").open(newline="") as file:
        header, *rows = csv.reader(file)
    start = header.index("ChargePeriodStart")
    random.Random(1).shuffle(rows)
    for folder, until, parts in ("a-whole", "2025", 3), ("b-early", "2024-09-20", 2):
        Path(folder).mkdir()
        so_far = [row for row in rows if row[start] < until]
        for part in range(parts):
            with Path(folder, f"{part}.csv").open("w", newline="") as file:
                csv.writer(file).writerows([header, *so_far[part::parts]])

    assert answer("reconcile", "a-whole", "b-early")["billed"] == "20.52"
