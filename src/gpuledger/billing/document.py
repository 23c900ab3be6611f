"""A bill on a terminal, as data, and as statements."""

import hashlib
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from decimal import Decimal
from typing import Any

from rich.console import Console

from gpuledger.billing import export, labels
from gpuledger.billing.checks import shown_to
from gpuledger.billing.results import Bill, Heading, Line
from gpuledger.ledger.wording import keys_name, titled
from gpuledger.records.times import iso_utc
from gpuledger.render import csv, numbers
from gpuledger.render.caveats import IN_BILL, Caveats
from gpuledger.render.document import Document, Row, Section, Table
from gpuledger.render.pages import render_page
from gpuledger.render.screen import Screen


def line_table(bill: Bill, most: int) -> Table:
    currency, shown = bill.heading.currency, bill.lines[:most]
    rows = [
        [
            labels.line_name(line, bill.heading.timezone)
            + (" *" if line.unpriced_gpu_hours else ""),
            labels.hours(line.gpu_hours),
            labels.hours(line.idle_gpu_hours),
            numbers.DASH if line.idle_amount is None else labels.amount(line.idle_amount, currency),
            numbers.DASH if line.adjustments is None else labels.amount(line.adjustments, currency),
            labels.amount(line.amount, currency),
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
                labels.amount(left, currency),
            ]
        )
        notes.append("--format csv lists them all.")
    rows.append(
        ["Total", "", "", "", _adjustments(bill, bill.lines), labels.amount(bill.total, currency)]
    )
    if any(line.unpriced_gpu_hours for line in shown):
        notes.append("* Some of its time has no price, and is not in the amount.")
    items = (item for line in bill.lines for item in line.items if not item.adjusts)
    if unrecorded := [item.amount for item in items if item.kind == "unrecorded" and item.amount]:
        size = labels.amount(sum(unrecorded, Decimal()), currency)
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
    return labels.amount(sum(amounts, Decimal()), bill.heading.currency) if amounts else ""


def item_table(bill: Bill, line: Line) -> Table:
    currency = bill.heading.currency
    rows = [
        [
            labels.item_name(item, bill.heading.share),
            labels.quantity(item),
            labels.unit_price(item, currency),
            labels.amount(item.amount, currency),
        ]
        for item in line.items
    ]
    rows.append(["Total", "", "", labels.amount(line.amount, currency)])
    return Table(["item", "quantity", "price", "amount"], list(map(Row, rows)))


def job_table(bill: Bill, line: Line) -> Table:
    rows = [
        [
            labels.job_name(one.job, bill.heading.timezone) if one.job else "Everything else",
            (one.job.user or "unknown") if one.job else "",
            labels.hours(one.gpu_hours),
            labels.hours(one.idle_gpu_hours),
            labels.amount(one.amount, bill.heading.currency),
        ]
        for one in line.jobs
    ]
    rows.append(["Total", "", "", "", labels.amount(line.amount, bill.heading.currency)])
    header = ["job", "user", "GPU-hours", "idle hours", "amount"]
    shares = any(item.shared for item in line.items)
    notes = ["Each job's amount includes its part of the shares."] if shares else []
    return Table(header, list(map(Row, rows)), notes, text_columns=2)


def reconciliation_table(bill: Bill) -> Table:
    currency, adjusted = bill.heading.currency, _adjustments(bill, bill.lines)
    rows = [
        [labels.STEPS[name], numbers.UNKNOWN if value is None else labels.amount(value, currency)]
        for name, value in bill.reconciliation.items()
        if value or name == "ledger_cost" or (name == "adjustments" and adjusted)
    ]
    rows.append(["Total", labels.amount(bill.total, currency)])
    invoice = bill.heading.invoice
    notes = (
        []
        if invoice is None
        else [f"The provider's invoice is {labels.amount(invoice, currency)}."]
    )
    return Table(["from the ledger to the total", "amount"], list(map(Row, rows)), notes)


def idle_sentence(bill: Bill, line: Line) -> str:
    if not line.gpu_hours or None in line.key.values():
        return ""
    if line.idle_gpu_hours is None:
        return "No telemetry covers this time, so how much of it was idle is unknown."
    paid = ""
    if line.idle_amount is not None:
        paid = f", which is {labels.amount(line.idle_amount, bill.heading.currency)} of the total"
    measured = numbers.percent(min(line.measured_gpu_hours / line.gpu_hours, 1))
    return (
        f"Held but idle: {labels.hours(line.idle_gpu_hours)} GPU-hours{paid}. "
        f"Telemetry covers {measured} of the time held."
    )


_MOST_LINES = 60


def draw(bill: Bill, console: Console, *, items: bool = False) -> None:
    """A bill of one line shows its items anyway."""
    screen = Screen(console)
    screen.say(titled(f"Bill for {labels.period(bill)}", bill.where), "bold")
    covers = " It covers allocated time only." if bill.heading.covers == "allocated" else ""
    screen.say(f"{labels.status(bill)}.{covers}", "dim")
    screen.line(screen.text(labels.settings(bill), "dim"))  # a path is never wrapped
    screen.table(line_table(bill, _MOST_LINES))
    screen.footnotes(Caveats(bill.warnings, IN_BILL))
    if len(bill.lines) == 1:
        screen.table(item_table(bill, bill.lines[0]))
    elif items:
        for line in bill.lines[:_MOST_LINES]:
            screen.line()
            screen.say(labels.statement_title(bill, line), "bold")
            screen.table(item_table(bill, line))
    steps = reconciliation_table(bill)
    if len(steps.rows) > 2 or steps.notes:
        screen.table(steps)
    elif bill.reconciliation["ledger_cost"] == bill.total:
        screen.line()
        screen.say("The total equals the cost in the ledger.", "dim")


MOST_STATEMENTS = 500  # in one page


def render(bill: Bill) -> str:
    """With --where, only statements: they are handed on, and the summary shows costs."""
    return _page(bill, bill.lines[:MOST_STATEMENTS], summary=not bill.where)


def statements(bill: Bill, *, with_csv: bool = False) -> Iterator[tuple[str, str]]:
    """The file name and text of each line's page, and perhaps of its items as CSV."""
    for line in bill.lines:
        name = labels.line_name(line)
        stem = "_".join(re.findall(r"[a-z0-9-]+", name.lower()))[:80]
        if stem != name:  # names that differ must not share a file, on any file system
            which = repr(line.key) + (repr(line.job) if line.job and line.job.shares_id else "")
            stem += "." + hashlib.sha256(which.encode()).hexdigest()[:8]
        yield f"statement-{stem}.html", _page(bill, [line], summary=False)
        if with_csv:
            text = io.StringIO()
            csv.write(export.as_item_rows(replace(bill, lines=[line])), text)
            yield f"statement-{stem}.csv", text.getvalue()


def _team_of(bill: Bill, line: Line) -> list[str]:
    """The team whose whole statement this is. A part of it is not told of the team's other jobs."""
    team = line.key.get("team")
    return [team] if team and {*line.key, *bill.where} == {"team"} else []


def _page(bill: Bill, lines: Sequence[Line], *, summary: bool) -> str:
    currency = bill.heading.currency
    return render_page(
        "bill.html",
        bill=bill,
        title=labels.statement_title(bill, lines[0])
        if len(lines) == 1 and not summary
        else titled("Bill", bill.where),
        suspension=labels.suspension(bill),
        period=labels.period(bill),
        status=labels.status(bill),
        total=labels.amount(bill.total, currency),
        summary=[line_table(bill, MOST_STATEMENTS), reconciliation_table(bill)] if summary else [],
        left_out=len(bill.lines) - len(lines) if len(lines) > 1 else 0,
        statements=[
            {
                "title": labels.statement_title(bill, line),
                "amount": labels.amount(line.amount, currency),
                "incomplete": any(i.amount is None for i in line.items) or line.unpriced_gpu_hours,
                "caveats": Caveats(shown_to(_team_of(bill, line), bill.warnings)),
                "charges": item_table(bill, line),
                "idle": idle_sentence(bill, line),
                "jobs": job_table(bill, line) if any(j.job for j in line.jobs) else None,
            }
            for line in lines
        ],
    )


_MOST_NAMED, _MOST_LINES_IN_REPORT = 2, 20


def bill_section(bill: Bill) -> Document:
    currency = bill.heading.currency
    parts = [
        f"{labels.line_name(line)} {labels.amount(line.amount, currency)}"
        for line in bill.lines[:_MOST_NAMED]
    ]
    if rest := bill.lines[_MOST_NAMED:]:
        parts.append(f"{len(rest)} more lines" if len(rest) > 1 else "1 more line")
    sentence = f"{labels.amount(bill.total, currency)} in all: {', '.join(parts)}"
    steps = [
        f"{labels.STEPS[name].lower()} {labels.amount(value, currency)}"
        for name, value in bill.reconciliation.items()
        if value and name != "ledger_cost"
    ]
    summary = [sentence, *([f"against the ledger: {', '.join(steps)}"] if steps else [])]
    tables = [line_table(bill, _MOST_LINES_IN_REPORT), reconciliation_table(bill)]
    section = Section("Bill", tables, summary)
    return Document("Bill", lambda _: [section], lambda: {"bill": export.as_json(bill)})


def draw_reopened(was: Heading, console: Console) -> None:
    screen = Screen(console)
    screen.say(f"{was.period.name} is open again.", "bold")
    invoice = "" if was.invoice is None else f" --invoice {export.text(was.invoice)}"
    screen.say(
        "Its bill now follows today's records and rates, and any adjustments that it carried are "
        f"due again. It had been closed with --share {was.share}{invoice}."
    )


def reopened_json(was: Heading) -> dict[str, Any]:
    return {
        "period": was.period.name,
        "closed_at": None,
        "was_closed_at": was.closed_at and iso_utc(was.closed_at),
        "share": was.share,
        "invoice": export.text(was.invoice),
    }


def reopened_rows(was: Heading) -> list[dict[str, Any]]:
    return [reopened_json(was)]
