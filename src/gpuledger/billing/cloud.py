"""A cloud's cost export against the ledger: where its money went, and what matches nothing."""

import math
from decimal import Decimal
from typing import Any

from gpuledger.billing import labels
from gpuledger.billing.money import Currency
from gpuledger.billing.results import CloudCosts, StrayInstance, UncostedNode, period_of
from gpuledger.errors import InputError
from gpuledger.ledger import cloud_costs
from gpuledger.ledger.book import Book
from gpuledger.ledger.question import Question
from gpuledger.ledger.selection import Selection
from gpuledger.ledger.warnings import of_sources
from gpuledger.records.caveats import COST, bearing_on, of_figure
from gpuledger.records.times import DAWN_MS, DUSK_MS, Window
from gpuledger.render.document import Blocks, Document, Headline, Row, Table, Text, Warnings
from gpuledger.render.numbers import counted

# From the export's total down to its part of the ledger. Each is taken off.
STEPS = {
    "other": "Not for GPU nodes",
    "unused_commitments": "Commitments that were not used",
    "unmatched_instances": "GPU instances that match no node",
    "outside_cluster": "Hours before a node joined or after it left",
    "priced_otherwise": "Nodes' time that the ledger prices otherwise",
}
_MOST_NAMED, _MOST_LISTED = 3, 20

_INSIDE = "greatest(least({1}, $end) - greatest({0}, $start), 0) / ({1} - {0})"
# A charge that reaches past the window counts by its nodes' GPU time in it, or else by time.
_PARTS = f"""
    CREATE OR REPLACE TEMP TABLE export_parts AS
    WITH unshared AS (
        SELECT *, {_INSIDE.format("start_ms", "end_ms")} AS part,
            max(machine) OVER (PARTITION BY resource) AS gpu_machine
        FROM cloud_charges c WHERE start_ms < $end AND end_ms > $start AND NOT EXISTS (
            FROM charge_shares s WHERE s.resource = c.resource
                AND charged_from_ms = c.start_ms AND charged_until_ms = c.end_ms)
    )
    SELECT CASE WHEN kind = 'unused' THEN 'unused_commitments' WHEN kind = 'other' THEN 'other'
            WHEN resource IN (SELECT resource FROM node_machines SEMI JOIN (
                FROM capacity WHERE gpus > 0) USING (node_id)) THEN 'outside_cluster'
            WHEN gpu_machine IS NOT NULL THEN 'unmatched_instances' ELSE 'other' END AS step,
        resource, gpu_machine, fsum(effective * part) AS money, fsum(billed * part) AS billed
    FROM unshared GROUP BY ALL
    UNION ALL
    SELECT 'nodes', NULL, NULL, fsum(money * part), fsum(billed * part)
    FROM (SELECT *, {_INSIDE.format("from_ms", "until_ms")} AS part FROM charge_shares)
    WHERE part > 0 HAVING count(*) > 0"""
_LEDGER = """
    SELECT coalesce(fsum(capacity_s * rate) FILTER (from_export), 0) / 3600 AS exported,
        coalesce(fsum(capacity_s * rate) FILTER (NOT from_export), 0) / 3600 AS rated,
        count(*) FILTER (rate IS NULL) AS unpriced
    FROM all_amounts WHERE capacity_s > 0"""
# A node with a rate and no provider id is the site's own, of which no cloud knows.
_UNCOSTED = """
    SELECT nullif(cluster, 'unknown') AS cluster, node, sum(capacity_s) / 3600 AS gpu_hours,
        if(count(rate) = count(*), fsum(capacity_s * rate) / 3600, NULL) AS cost
    FROM all_amounts WHERE capacity_s > 0 AND NOT from_export
        AND (rate IS NULL OR node_id IN (SELECT node_id FROM node_machines))
    GROUP BY ALL ORDER BY gpu_hours DESC, node, cluster"""


def reconcile_export(entries: Selection) -> CloudCosts | None:
    """Of the whole window, whatever its filter; None if no export has a charge in it."""
    db, window, currency = entries.db, entries.window, Currency(entries.book.config.currency)
    if not cloud_costs.has_export(entries.book):
        return None
    db.run(_PARTS, {"start": window.start_ms, "end": window.end_ms})
    sums = db.rows("""
        SELECT step, fsum(money) AS money, fsum(billed) AS billed FROM export_parts GROUP BY ALL""")
    if not sums:
        return None

    def rounded(money: float) -> Decimal:
        return currency.nearest(round(money * 1e9))

    def if_known(money: float) -> Decimal | None:
        return None if math.isnan(money) else rounded(money)

    (ledger,) = db.rows(_LEDGER)
    parts = dict.fromkeys(STEPS, 0.0) | {row["step"]: row["money"] for row in sums}
    total, in_ledger = rounded(sum(parts.values())), rounded(ledger["exported"])
    parts["priced_otherwise"] = parts.get("nodes", 0) - ledger["exported"]
    steps = {name: rounded(parts[name]) for name in STEPS}
    # The largest step takes what rounding leaves, so that they add up as they are shown.
    largest = max(steps, key=lambda name: abs(parts[name]))
    steps[largest] += total - in_ledger - sum(steps.values())
    strays = db.rows("""
        FROM export_parts WHERE step = 'unmatched_instances' ORDER BY money DESC, resource""")
    billed = {row["step"]: row["billed"] for row in sums}
    return CloudCosts(
        total=total,
        billed=if_known(sum(billed.values())),
        steps=steps,
        in_ledger=in_ledger,
        at_rates=None if ledger["unpriced"] else rounded(ledger["rated"]),
        unmatched_instances=[
            StrayInstance(
                row["resource"],
                row["gpu_machine"],
                rounded(row["money"]),
                if_known(row["billed"]),
            )
            for row in strays
        ],
        unmatched_billed=if_known(billed.get("unmatched_instances", 0)),
        nodes_without_cost=[
            UncostedNode(cost=None if (cost := row.pop("cost")) is None else rounded(cost), **row)
            for row in db.rows(_UNCOSTED)
        ],
    )


def cloud_warnings(costs: CloudCosts | None, currency: str) -> list[str]:
    """Of GPU instances that match no node, and of nodes that the export has no cost for."""
    texts: list[str] = []
    if costs and (strays := costs.unmatched_instances):
        money = costs.steps["unmatched_instances"]
        text = (
            f"The cost export has {counted(len(strays), 'GPU instance')} that no node has the "
            f"provider id of, so {labels.amount(money, currency)} is not in the ledger: "
            f"{_some([one.resource for one in strays])}. If they are this site's, add their nodes."
        )
        texts.append(of_figure("cost", text, cost=float(money)))
    if costs and (nodes := costs.nodes_without_cost):
        gpu_hours = sum(one.gpu_hours for one in nodes)
        text = (
            f"The cost export has no cost for {labels.hours(gpu_hours)} GPU-hours of "
            f"{_some([one.node for one in nodes])}, so only a configured rate can price them. "
            "Import an export that covers them."
        )
        texts.append(of_figure("cost", text, gpu_hours))
    return texts


def as_json(costs: CloudCosts) -> dict[str, Any]:
    """Amounts are decimal strings, as in a bill."""

    def plain(value: Any) -> Any:
        if isinstance(value, Decimal):
            return f"{value:f}"
        if isinstance(value, list):
            return [plain(vars(each)) for each in value]
        return {k: plain(v) for k, v in value.items()} if isinstance(value, dict) else value

    found: dict[str, Any] = plain(vars(costs))
    return found


def cloud_tables(costs: CloudCosts | None, currency: str) -> Blocks:
    """The steps from the export to the ledger, then what matches nothing."""
    if not costs:
        return

    def amount(value: Decimal | None) -> str:
        return labels.amount(value, currency)

    rows = [
        ["Amortized cost in the export", amount(costs.total)],
        *([STEPS[name], amount(-value)] for name, value in costs.steps.items() if value),
    ]
    if costs.at_rates != 0:
        rows.append(["GPUs at configured rates", amount(costs.at_rates)])
    in_all = None if costs.at_rates is None else costs.in_ledger + costs.at_rates
    rows.append(["Cost in the ledger", amount(in_all)])
    notes = [] if costs.billed is None else [f"Before amortizing, it bills {amount(costs.billed)}."]
    header = ["from the cloud's export to the ledger", "amount"]
    yield Table(header, list(map(Row, rows)), notes, total=True)
    if strays := costs.unmatched_instances:
        rows = [[s.resource, s.machine, amount(s.billed), amount(s.cost)] for s in strays]
        last = [
            "Total",
            "",
            amount(costs.unmatched_billed),
            amount(costs.steps["unmatched_instances"]),
        ]
        header = ["GPU instance that matches no node", "type", "billed", "amortized"]
        shown = [*map(Row, rows[:_MOST_LISTED]), Row(last)]
        yield Table(header, shown, _left_out(rows), text_columns=2, total=True)
    if nodes := costs.nodes_without_cost:
        rows = [[one.node, labels.hours(one.gpu_hours), amount(one.cost)] for one in nodes]
        header = ["node with no cost in the export", "GPU-hours", "at configured rates"]
        yield Table(header, list(map(Row, rows[:_MOST_LISTED])), _left_out(rows))


def reconciliation_document(book: Book, question: Question) -> Document:
    """The export against today's records. With no window, it is all the time of the export."""
    if not cloud_costs.has_export(book):
        raise InputError(
            "there is no cost export here", "Give or import your cloud's FOCUS export."
        )
    cloud_costs.view_charges(book, Window(DAWN_MS, DUSK_MS))
    (span,) = book.db.rows(
        "SELECT min(start_ms) AS start_ms, max(end_ms) AS end_ms FROM cloud_charges"
    )
    window = question.window(Window(**span)) if span["end_ms"] else None
    costs = None
    if window and window.start_ms < window.end_ms:
        window = book.expired.snap(window)
        costs = reconcile_export(Selection.load(book, question, window))
    if not (costs and window):
        raise InputError("the cost export has no charge in that time", "Leave out the dates.")
    period, currency = period_of(window, book.zone).name, book.config.currency
    title, data = f"The cloud's costs for {period}", as_json(costs)
    texts = cloud_warnings(costs, currency)
    matched = Text("Each of its GPU instances is a node, and each node has its cost.", "note")
    notes = [] if texts else [matched]
    steps = {"total": costs.total, **costs.steps, "in_ledger": costs.in_ledger}
    return Document(
        title,
        lambda _: [Headline(title), *cloud_tables(costs, currency), *notes, Warnings()],
        lambda: {"period": period, "currency": currency, **data},
        lambda: [{"step": name, "amount": value} for name, value in steps.items()],
        warnings=[*texts, *bearing_on(COST, of_sources(book, window))],
    )


def _some(names: list[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED:,} more" if names[_MOST_NAMED:] else ""
    return ", ".join(names[:_MOST_NAMED]) + more


def _left_out(rows: list[list[str]]) -> list[str]:
    return [f"--format json lists all {len(rows):,}."] if rows[_MOST_LISTED:] else []
