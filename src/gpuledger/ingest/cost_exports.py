"""Checks of a cloud's cost export against the files that came before it or with it."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from gpuledger.errors import InputError
from gpuledger.ledger.cloud_costs import drop_restated, standing_charges
from gpuledger.records.schemas import COSTS
from gpuledger.records.times import from_ms
from gpuledger.render.numbers import counted, money
from gpuledger.store.database import Database
from gpuledger.store.origins import Origin, origins
from gpuledger.store.snapshot import Snapshot, conform

_HALF_A_CENT = 0.005
# Parts do share a few lines, as when two savings plans cover one hour of a machine.
_USUAL_SHARED = 0.01
_NAMING = ["BillingAccountId", "SubAccountId", "BillingPeriodStart"]

_MACHINES = """
    CREATE TEMP VIEW machines AS
    SELECT *, resource LIKE '%/virtualmachinescalesets/%' AS is_set,
        [split_part(account, chr(10), 1) = '', split_part(account, chr(10), 2) = '',
            billing_period IN (0, -1)] AS blanks
    FROM costs WHERE kind = 'machine'"""
_ARE_ALIKE = """
    SELECT count(DISTINCT file_id) < 2 OR NOT bool_or(lacks_sku) AND count(DISTINCT blanks) = 1
        AS alike
    FROM machines"""
# Without SKUs, only amounts that repeat show that a file is another version. Members of a scale set
# cost alike, so where they are not named, only other machines' amounts do. A file that leaves out
# an account or a billing period would be taken for another bill, and add up.
_AMBIGUOUS = """
    WITH hours AS (
        SELECT *, unnest(range(start_ms - start_ms % hour_ms(), end_ms, hour_ms())) AS at_ms FROM (
            SELECT file_id, account, billing_period, blanks, resource, is_set, start_ms, end_ms,
                sum(effective) AS cost
            FROM machines GROUP BY ALL)
    ), files AS (
        SELECT file_id, max(coalesce(import_number, 0)) AS batch,
            bool_and(lacks_sku) AS lacks_sku, bool_or(lacks_sku AND is_set) AS lacks_members
        FROM machines GROUP BY ALL
    ), filed AS (
        FROM hours JOIN files USING (file_id)
    ), shared AS (
        SELECT resource, at_ms, new.is_set, new.file_id, earlier.file_id AS earlier_id,
            earlier.batch, new.blanks, earlier.blanks AS earlier_blanks, new.cost,
            earlier.cost AS earlier_cost, NOT (new.lacks_sku OR earlier.lacks_sku) AS has_skus,
            has_skus AND new.blanks = earlier.blanks
                AND NOT (new.is_set AND (new.lacks_members OR earlier.lacks_members)) AS is_clear,
            abs(new.cost - earlier.cost) < 1e-6 AND NOT new.is_set AND new.blanks = earlier.blanks
                AND new.lacks_sku = earlier.lacks_sku
                AND new.lacks_members = earlier.lacks_members AS is_repeated
        FROM filed new JOIN filed earlier USING (resource, at_ms)
        WHERE new.batch = $number AND new.file_id <> earlier.file_id
            AND new.start_ms < earlier.end_ms AND earlier.start_ms < new.end_ms
            AND if(new.blanks = earlier.blanks,
                new.account = earlier.account AND new.billing_period = earlier.billing_period,
                (new.billing_period < 0) = (earlier.billing_period < 0))
    )
    SELECT arg_min(resource, (is_clear, resource)) AS machine,
        arg_min(at_ms, (is_clear, resource, at_ms)) AS at_ms, batch,
        bool_or(is_set) AS has_sets, blanks, earlier_blanks
    FROM shared GROUP BY file_id, earlier_id, batch, blanks, earlier_blanks
    HAVING bool_or(NOT is_clear AND cost <> 0 AND earlier_cost <> 0)
        AND 2 * sum(if(is_repeated, abs(earlier_cost), 0))
            <= sum(if(has_skus AND is_set, 0, abs(earlier_cost)))
    ORDER BY ALL"""
# What became of the import's own charges for machines.
_OWN = """
    WITH given AS (
        FROM stored_costs WHERE kind = 'machine' AND coalesce(import_number, 0) = $number
    ), shared AS (
        SELECT resource, sum(abs(effective)) - max(abs(effective)) AS cost FROM standing_costs
        WHERE kind = 'machine' GROUP BY resource, line, start_ms, terms
        HAVING count(DISTINCT file) > 1 AND max(batch) = $number
    )
    SELECT coalesce(sum(abs(effective)), 0) AS given, max(end_ms) AS end_ms,
        (SELECT coalesce(sum(abs(effective)), 0) FROM standing_costs
            WHERE kind = 'machine' AND batch = $number) AS kept,
        (SELECT coalesce(sum(cost), 0) FROM shared) AS shared,
        (SELECT arg_max(resource, (cost, resource)) FROM shared) AS shared_by
    FROM given"""
_CHANGED = """
    SELECT coalesce(sum(effective), 0) AS was,
        max(end_ms) FILTER (resource IN (SELECT resource FROM standing_costs WHERE batch = $number))
            AS end_ms,
        (SELECT coalesce(sum(effective), 0) FROM standing_costs WHERE kind = 'machine') AS now,
        (SELECT coalesce(sum(effective), 0) FROM standing_costs
            WHERE kind = 'machine' AND batch <> $number) AS kept
    FROM old WHERE kind = 'machine'"""
_LOWERED = f"""
    WITH was AS (
        SELECT resource, sum(effective) AS cost, max(end_ms) AS until_ms
        FROM old WHERE kind = 'machine' GROUP BY ALL)
    SELECT was.resource, cost - coalesce(sum(effective), 0) AS fall
    FROM was LEFT JOIN standing_costs new ON new.resource = was.resource AND start_ms < until_ms
    GROUP BY was.resource, cost HAVING fall >= {_HALF_A_CENT} ORDER BY ALL"""


def check_export(
    after: Snapshot, currency: str, before: Snapshot | None = None, number: int = 0
) -> list[str]:
    """Refuse files that may be parts as well as versions, and warn of money that is in doubt.

    `number` is the import's, and `before` the store without it, unless the files are not kept.
    """
    ambiguous: list[dict[str, Any]] = []
    changes = _Changes(number)
    for file in after.files("costs"):
        old = before.file("costs", file.part) if before else None
        if file == old:
            continue
        rows = conform(after.read(file), COSTS)
        if not old and pc.count_distinct(rows["file_id"]).as_py() == 1:
            continue
        with Database() as db:
            db.view("costs", rows)
            db.run(_MACHINES)
            if not db.rows(_ARE_ALIKE)[0]["alike"]:
                ambiguous += db.rows(_AMBIGUOUS, {"number": number})
            if not ambiguous:
                old_rows = conform(before.read(old), COSTS) if before and old else None
                changes.add_month(db, rows, old_rows)
    if ambiguous:
        raise _refusal(after, ambiguous, number)
    return changes.warnings(currency)


def _refusal(store: Snapshot, pairs: Sequence[dict[str, Any]], number: int) -> InputError:
    first, earlier = pairs[0], sorted({pair["batch"] for pair in pairs} - {number})
    together = first["batch"] == number
    files = "two files of the export" if together else f"this export and import {first['batch']}"
    blanks = zip(_NAMING, first["blanks"], first["earlier_blanks"], strict=True)
    if uneven := [name for name, ours, theirs in blanks if ours != theirs]:
        why = f"only one of them has the column {uneven[0]}"
        cure = "They are not parts of one export, so only one can count."
    else:
        columns = "columns SkuId and x_SkuDetails" if first["has_sets"] else "column SkuId"
        why = f"without the {columns} in both they may be either parts or versions"
        cure = f"If they are parts, join them into one file. Export with the {columns} from now on."
    steps = []
    if any(pair["batch"] == number for pair in pairs):
        steps.append("Give the files of one version only.")
    if earlier:
        undo = " && ".join(f"gpuledger store undo {batch}" for batch in reversed(earlier))
        steps.append(f"To replace the stored export, run `{undo}` and import again.")
        known = origins(store.manifest)
        if mixed := [str(n) for n in earlier if _has_other_records(known[str(n)])]:
            steps.append(f"That takes out the other files of import {' and '.join(mixed)} too.")
    return InputError(
        f"{files} both charge {first['machine']} for {_moment(first['at_ms'])}, and {why}",
        " ".join([*steps, cure]),
    )


def _has_other_records(origin: Origin) -> bool:
    return any(count for table, count in origin.rows.items() if table != "costs")


def _moment(at_ms: int) -> str:
    return f"{from_ms(at_ms):%Y-%m-%d %H:%M} UTC"


class _Changes:
    """What an import does to the machines' costs, over the months that it touches."""

    def __init__(self, number: int) -> None:
        self._number = number
        self._left_out = 0.0
        self._shared: Counter[str] = Counter()
        self._lowered: Counter[str] = Counter()
        self._short: tuple[int, float] | None = None  # where it ends, and the change in cost

    def add_month(self, db: Database, rows: pa.Table, old_rows: pa.Table | None) -> None:
        """`old_rows` are the month's before the import, if it had any."""
        drop_restated(db, rows)
        (own,) = db.rows(_OWN, {"number": self._number})
        self._left_out += own["given"] - own["kept"]
        if own["shared"] > max(_USUAL_SHARED * own["kept"], _HALF_A_CENT):
            self._shared[own["shared_by"]] += own["shared"]
        if old_rows is None:
            return
        db.view("old", standing_charges(db.cursor(), old_rows))
        (old,) = db.rows(_CHANGED, {"number": self._number})
        change, replaced = old["now"] - old["was"], old["was"] - old["kept"]
        ends_early = old["end_ms"] and own["end_ms"] and own["end_ms"] < old["end_ms"]
        if ends_early and min(abs(change), abs(replaced)) >= _HALF_A_CENT:
            self._short = own["end_ms"], change
        else:
            self._lowered.update({row["resource"]: row["fall"] for row in db.rows(_LOWERED)})

    def warnings(self, currency: str) -> list[str]:
        found = []
        if self._left_out >= _HALF_A_CENT:
            found.append(
                "Some of these files are versions of one cost export, so "
                f"{money(self._left_out, currency)} of their charges for machines is left out. The "
                "version that covers the latest time counts, or else the one that is named last."
            )
        if self._shared:
            found.append(
                "Two files of the cost export give different amounts for the same SKU and time of "
                f"a machine, such as {self._shared.most_common(1)[0][0]}. They have little else in "
                "common, so they count as parts. If they are not, "
                f"{money(self._shared.total(), currency)} is counted twice."
            )
        if self._short:
            end_ms, change = self._short
            found.append(
                f"This cost export ends at {_moment(end_ms)}, before the stored one, and "
                f"{'raises' if change > 0 else 'lowers'} the machines' cost by "
                f"{money(abs(change), currency)}. If it is an older version, run `gpuledger store "
                f"undo {self._number}`. If it has more files, import them before you bill."
            )
        if self._lowered:
            found.append(
                "This restates the stored cost export, and takes "
                f"{money(self._lowered.total(), currency)} off the cost of "
                f"{counted(len(self._lowered), 'machine')}, such as "
                f"{self._lowered.most_common(1)[0][0]}. If the export has more files, import them "
                "before you bill."
            )
        return found
