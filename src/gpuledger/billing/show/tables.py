"""A bill's tables."""

from collections.abc import Sequence
from decimal import Decimal

from gpuledger.billing.results import Bill, Line
from gpuledger.billing.show import words
from gpuledger.ledger.show.report.groups import keys_name
from gpuledger.render import numbers
from gpuledger.render.caveats import IN_BILL, Caveats
from gpuledger.render.tables import Row, Table


def line_table(bill: Bill, most: int) -> Table:
    currency, shown = bill.heading.currency, bill.lines[:most]
    rows = [
        [
            words.line_name(line, bill.heading.timezone)
            + (" *" if line.unpriced_gpu_hours else ""),
            words.hours(line.gpu_hours),
            words.hours(line.idle_gpu_hours),
            numbers.DASH if line.idle_amount is None else words.amount(line.idle_amount, currency),
            numbers.DASH if line.adjustments is None else words.amount(line.adjustments, currency),
            words.amount(line.amount, currency),
        ]
        for line in shown
    ]
    notes = []
    if rest := bill.lines[most:]:
        left = bill.total - sum(line.amount or 0 for line in shown)
        rows.append(
            [
                f"{len(rest):,} more",
                "",
                "",
                "",
                _adjustments(bill, rest),
                words.amount(left, currency),
            ]
        )
        notes.append("--format csv lists them all.")
    rows.append(
        ["Total", "", "", "", _adjustments(bill, bill.lines), words.amount(bill.total, currency)]
    )
    if any(line.unpriced_gpu_hours for line in shown):
        notes.append("* Some of its time has no price, and is not in the amount.")
    items = (item for line in bill.lines for item in line.items if not item.adjusts)
    if unrecorded := [item.amount for item in items if item.kind == "unrecorded" and item.amount]:
        size = words.amount(sum(unrecorded, Decimal()), currency)
        notes.append(f"(no job) includes {size} of unrecorded time, which is never shared out.")
    held = [line for line in bill.lines if None not in line.key.values() and line.gpu_hours]
    if measured_hours := sum(line.measured_gpu_hours for line in held):
        coverage = measured_hours / sum(line.gpu_hours for line in held)
        if coverage < 0.995:
            share = numbers.percent(coverage)
            notes.append(f"Idle time is known only for the {share} of held time with telemetry.")
    caveats = Caveats(bill.warnings, IN_BILL)
    header = [
        keys_name(bill.by),
        "GPU-hours",
        caveats.marked("idle hours", "idle"),
        "paid for idle",
        "adjustments",
        caveats.marked("amount", "amount"),
    ]
    idle = (2, 3) if any(line.measured_gpu_hours for line in shown) else ()
    kept = (0, 1, *idle, *([4] if _adjustments(bill, bill.lines) else []), 5)
    if periods := sorted({i.adjusts.name for line in bill.lines for i in line.items if i.adjusts}):
        notes.append(f"Each amount includes its adjustments, which are to {', '.join(periods)}.")
    return Table([header[n] for n in kept], [Row([row[n] for n in kept]) for row in rows], notes)


def _adjustments(bill: Bill, lines: Sequence[Line]) -> str:
    """Their sum, even if it is zero; empty if these lines have none."""
    amounts = [line.adjustments for line in lines if line.adjustments is not None]
    return words.amount(sum(amounts, Decimal()), bill.heading.currency) if amounts else ""


def item_table(bill: Bill, line: Line) -> Table:
    currency = bill.heading.currency
    rows = [
        [
            words.item_name(item, bill.heading.share),
            words.quantity(item),
            words.unit_price(item, currency),
            words.amount(item.amount, currency),
        ]
        for item in line.items
    ]
    rows.append(["Total", "", "", words.amount(line.amount, currency)])
    return Table(["item", "quantity", "price", "amount"], list(map(Row, rows)))


def job_table(bill: Bill, line: Line) -> Table:
    rows = [
        [
            words.job_name(one.job, bill.heading.timezone) if one.job else "Everything else",
            (one.job.user or "unknown") if one.job else "",
            words.hours(one.gpu_hours),
            words.hours(one.idle_gpu_hours),
            words.amount(one.amount, bill.heading.currency),
        ]
        for one in line.jobs
    ]
    rows.append(["Total", "", "", "", words.amount(line.amount, bill.heading.currency)])
    header = ["job", "user", "GPU-hours", "idle hours", "amount"]
    shares = any(item.shared for item in line.items)
    notes = ["Each job's amount includes its part of the shares."] if shares else []
    return Table(header, list(map(Row, rows)), notes, text_columns=2)


def reconciliation_table(bill: Bill) -> Table:
    currency, adjusted = bill.heading.currency, _adjustments(bill, bill.lines)
    rows = [
        [words.STEPS[name], numbers.UNKNOWN if value is None else words.amount(value, currency)]
        for name, value in bill.reconciliation.items()
        if value or name == "ledger_cost" or (name == "adjustments" and adjusted)
    ]
    rows.append(["Total", words.amount(bill.total, currency)])
    invoice = bill.heading.invoice
    notes = (
        [] if invoice is None else [f"The provider's invoice is {words.amount(invoice, currency)}."]
    )
    return Table(["from the ledger to the total", "amount"], list(map(Row, rows)), notes)


def idle_sentence(bill: Bill, line: Line) -> str:
    if not line.gpu_hours or None in line.key.values():
        return ""
    if line.idle_gpu_hours is None:
        return "No telemetry covers this time, so how much of it was idle is unknown."
    paid = ""
    if line.idle_amount is not None:
        paid = f", which is {words.amount(line.idle_amount, bill.heading.currency)} of the total"
    measured = numbers.percent(min(line.measured_gpu_hours / line.gpu_hours, 1))
    return (
        f"Held but idle: {words.hours(line.idle_gpu_hours)} GPU-hours{paid}. "
        f"Telemetry covers {measured} of the time held."
    )
