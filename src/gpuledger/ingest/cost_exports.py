"""Checks of a cloud's cost export against the files that came before it or with it."""

from collections import Counter

import pyarrow.compute as pc

from gpuledger.errors import InputError
from gpuledger.ledger.cloud_costs import standing_charges
from gpuledger.records.schemas import COSTS
from gpuledger.records.times import from_ms
from gpuledger.render.numbers import counted, money
from gpuledger.store.database import Database
from gpuledger.store.snapshot import Snapshot, conform

# Without SKUs, only amounts that repeat show that a file is another version. Members of a scale set
# cost alike, so there not even those do.
_AMBIGUOUS = """
    WITH hours AS (
        SELECT *, unnest(range(start_ms - start_ms % hour_ms(), end_ms, hour_ms())) AS at_ms FROM (
            SELECT file_id, account, billing_period, resource, start_ms, end_ms,
                sum(effective) AS cost
            FROM costs WHERE kind = 'machine' GROUP BY ALL)
    ), files AS (
        SELECT file_id, max(coalesce(import_number, 0)) AS batch, bool_and(lacks_sku) AS lacks_sku
        FROM costs WHERE kind = 'machine' GROUP BY ALL
    ), filed AS (FROM hours JOIN files USING (file_id))
    SELECT min(resource) AS machine, arg_min(at_ms, (resource, at_ms)) AS at_ms, earlier.batch
    FROM filed new JOIN filed earlier USING (account, billing_period, resource, at_ms)
    WHERE new.batch = $number AND new.file_id <> earlier.file_id
        AND (new.lacks_sku OR earlier.lacks_sku)
        AND new.start_ms < earlier.end_ms AND earlier.start_ms < new.end_ms
    GROUP BY new.file_id, earlier.file_id, earlier.batch
    HAVING 2 * sum(if(abs(new.cost - earlier.cost) < 1e-6 AND new.lacks_sku = earlier.lacks_sku
            AND resource NOT LIKE '%/virtualmachinescalesets/%', abs(earlier.cost), 0))
        <= sum(abs(earlier.cost))
        AND least(sum(abs(new.cost)), sum(abs(earlier.cost))) > 0
    ORDER BY ALL LIMIT 1"""
_LOWERED = """
    WITH was AS (
        SELECT resource, sum(effective) AS cost, max(end_ms) AS until_ms
        FROM old WHERE kind = 'machine' GROUP BY ALL)
    SELECT was.resource, cost - coalesce(sum(effective), 0) AS fall
    FROM was LEFT JOIN new ON new.resource = was.resource AND start_ms < until_ms
    GROUP BY was.resource, cost HAVING fall >= 0.005 ORDER BY ALL"""


def refuse_ambiguous(store: Snapshot, number: int = 0) -> None:
    """Refuse files without SKUs that may be parts of one export as well as versions of it.

    `number` is the import's; 0 is that of files that are not kept.
    """
    for file in store.files("costs"):
        rows = conform(store.read(file), COSTS)
        lacking = pc.and_(rows["lacks_sku"], pc.equal(rows["kind"], "machine"))
        if not pc.any(lacking).as_py() or pc.count_distinct(rows["file_id"]).as_py() == 1:
            continue
        with Database() as db:
            db.view("costs", rows)
            for row in db.rows(_AMBIGUOUS, {"number": number}):
                raise _refusal(row["machine"], row["at_ms"], row["batch"], number)


def _refusal(machine: str, at_ms: int, earlier: int, number: int) -> InputError:
    together = earlier == number
    files = "two files of the cost export" if together else f"this export and import {earlier}"
    drop = "leave out the older one" if together else f"first run `gpuledger store undo {earlier}`"
    return InputError(
        f"{files} both charge {machine} for {from_ms(at_ms):%Y-%m-%d %H:%M} UTC, and without the "
        "column SkuId they may be parts that add up, or versions of which one counts",
        f"Export with SkuId. Or else {drop}; and if they are parts, join them into one file.",
    )


def withdrawn_costs(before: Snapshot, after: Snapshot, currency: str) -> list[str]:
    """A warning where a restated export lowers machines' costs, as when a part is yet to come."""
    lowered: Counter[str] = Counter()
    for old in before.files("costs"):
        if (new := after.file("costs", old.part)) and new != old:
            with Database() as db:
                db.view("old", standing_charges(db.cursor(), before, old))
                db.view("new", standing_charges(db.cursor(), after, new))
                lowered.update({row["resource"]: row["fall"] for row in db.rows(_LOWERED)})
    if not lowered:
        return []
    return [
        f"This restates the stored cost export, and takes {money(lowered.total(), currency)} off "
        f"the cost of {counted(len(lowered), 'machine')}, such as {lowered.most_common(1)[0][0]}. "
        "If the export has more files, import them before you bill."
    ]
