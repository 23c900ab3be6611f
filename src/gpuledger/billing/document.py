"""A bill as a document: in a terminal, as a page of statements, and within a report."""

import hashlib
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from decimal import Decimal
from functools import partial
from itertools import zip_longest

from gpuledger.billing import export, labels
from gpuledger.billing.checks import shown_to
from gpuledger.billing.cloud import cloud_tables
from gpuledger.billing.lines import department_totals
from gpuledger.billing.postings import FURTHER_KEYS, KEPT_KEYS, OF_GPU_TIME
from gpuledger.billing.results import AGREED, UNHELD, Bill, Heading, Item, Line
from gpuledger.ledger.wording import keys_name, titled
from gpuledger.records.times import iso_utc
from gpuledger.render import csv, dates, numbers
from gpuledger.render.caveats import IN_BILL
from gpuledger.render.document import (
    Blocks,
    Document,
    Facts,
    Headline,
    Row,
    Section,
    Segment,
    Sheet,
    Span,
    Table,
    Text,
    Warnings,
)

_MOST_LINES_IN_REPORT, _MOST_LINES_IN_TERMINAL, _MOST_LINES_ON_PAGE = 20, 60, 500
_VERDICTS: dict[bool | None, Span | str] = {
    True: Span("met", "good"),
    False: Span("missed", "bad"),
    None: "",
}
_MOST_NAMED = 2  # lines, in a report's one sentence


def bill_document(bill: Bill, *, items: bool = False, focus: bool = False) -> Document:
    """With `items`, a terminal and CSV list each line's items. With `focus`, its rows are FOCUS.

    Its page has a statement for each line. With --where it has nothing else: such a page is
    handed on, and the summary shows what the GPUs cost.
    """
    rows = export.as_focus_rows if focus else export.as_item_rows if items else export.as_rows
    title = titled("Bill", bill.where)
    if bill.where and len(bill.lines) == 1:
        title = labels.statement_title(bill, bill.lines[0])
    return Document(
        f"{title}, {bill.heading.period.name}",
        lambda page: _on_page(bill) if page else _in_terminal(bill, items),
        json=partial(export.as_json, bill),
        rows=partial(rows, bill),
        warnings=bill.warnings,
        subtitle=bill.heading.issuer,
        labels=IN_BILL,
    )


def bill_section(bill: Bill) -> Document:
    """A bill in brief, as a part of a report."""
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


def reopened_document(was: Heading) -> Document:
    """What is said of a period that has been reopened, given the heading that it had."""
    invoice = "" if was.invoice is None else f" --invoice {export.text(was.invoice)}"
    lead = (
        "Its bill now follows today's records and rates, and any adjustments that it carried are "
        f"due again. It had been closed with --share {was.share}{invoice}. When it is right, "
        "close it again with --close."
    )
    row = {
        "period": was.period.name,
        "closed_at": None,
        "was_closed_at": was.closed_at and iso_utc(was.closed_at),
        "share": was.share,
        "invoice": export.text(was.invoice),
    }
    headline = Headline(f"{was.period.name} is open again.", [lead])
    return Document(headline.text, lambda page: [headline], lambda: row, lambda: [row])


def statements(bill: Bill, *, with_csv: bool = False) -> Iterator[tuple[str, str]]:
    """The file name and text of each line's page, and perhaps of its items as CSV."""
    from gpuledger.render import html  # slow to import

    for line in _only_above(bill):
        yield f"statement-{_file_stem(line)}.html", html.page(_statement_page(bill, line))
    for line in bill.lines:
        stem = _file_stem(line)
        yield f"statement-{stem}.html", html.page(_statement_page(bill, line))
        if with_csv:
            text = io.StringIO()
            csv.write(export.as_item_rows(replace(bill, lines=[line])), text)
            yield f"statement-{stem}.csv", text.getvalue()


def _file_stem(line: Line) -> str:
    name = labels.line_name(line)
    stem = "_".join(re.findall(r"[a-z0-9-]+", name.lower()))[:80]
    if stem != name:  # names that differ must not share a file, on any file system
        which = repr(line.key) + (repr(line.job) if line.job and line.job.shares_id else "")
        stem += "." + hashlib.sha256(which.encode()).hexdigest()[:8]
    return stem


def _only_above(bill: Bill) -> Iterator[Line]:
    """A line without items for each department that has only the charges of those beneath it."""
    if bill.by == ("department",):
        billed = {line.key["department"] for line in bill.lines}
        for path, amount, gpu_hours in department_totals(bill):
            if path not in billed:
                unpriced = sum(line.unpriced_gpu_hours for line in _lines_beneath(bill, path))
                yield Line({"department": path}, amount, gpu_hours, 0, None, None, unpriced, [])


def _lines_beneath(bill: Bill, path: str) -> list[Line]:
    return [one for one in bill.lines if (one.key["department"] or "").startswith(f"{path}/")]


def _in_terminal(bill: Bill, items: bool) -> Blocks:
    covers = " It covers allocated time only." if bill.heading.covers == "allocated" else ""
    yield Headline(titled(f"Bill for {labels.period(bill)}", bill.where))
    yield Text(f"{labels.status(bill)}.{covers}", "note")
    yield Text(labels.settings(bill), "note", wrap=False)
    yield line_table(bill, _MOST_LINES_IN_TERMINAL)
    yield from (Warnings(), department_table(bill), promise_table(bill.heading))
    if len(bill.lines) == 1:
        yield item_table(bill, bill.lines[0])
    elif items:
        for line in bill.lines[:_MOST_LINES_IN_TERMINAL]:
            yield Section(labels.statement_title(bill, line), [item_table(bill, line)])
    yield from cloud_tables(bill.cloud, bill.heading.currency)
    steps = reconciliation_table(bill)
    if len(steps.rows) > 2 or steps.notes:
        yield steps
    elif bill.reconciliation["ledger_cost"] == bill.total and not _is_beyond_ledger(bill):
        yield Section("", [Text("The total equals the cost in the ledger.", "note")])


def _on_page(bill: Bill) -> Blocks:
    heading, shown = bill.heading, bill.lines[:_MOST_LINES_ON_PAGE]
    if not bill.where:
        yield Headline(f"Bill: {labels.amount(bill.total, heading.currency)}")
        yield _facts(bill, bill.total)
        if heading.config_file:
            yield Text(f"Configuration: {heading.config_file}", "note")
        yield coverage_banner(bill)
        yield from (Warnings(), line_table(bill, _MOST_LINES_ON_PAGE), department_table(bill))
        yield promise_table(heading)
        yield from (*cloud_tables(bill.cloud, heading.currency), reconciliation_table(bill))
    elif not shown:
        yield Headline(titled("Bill", bill.where), ["Nothing in this bill matches that."])
        yield Warnings([])
    yield from (_statement(bill, line) for line in shown)
    if left_out := len(bill.lines) - len(shown):
        yield Text(
            f"{left_out} more statements are left out; --statements writes them all.", "note"
        )


def _statement_page(bill: Bill, line: Line) -> Document:
    title = f"{labels.statement_title(bill, line)}, {bill.heading.period.name}"
    return Document(title, lambda page: [_statement(bill, line)], subtitle=bill.heading.issuer)


def _statement(bill: Bill, line: Line) -> Sheet:
    unpriced = line.unpriced_gpu_hours or any(item.amount is None for item in line.items)
    warning = Text("Some of this use has no price yet, and is not in the total.", "warning")
    has_jobs = any(one.job for one in line.jobs)
    teams = _team_of(bill, line)
    promises = promise_table(bill.heading, teams)
    charges = item_table(bill, line), idle_sentence(bill, line)
    return Sheet(
        [
            Headline(labels.statement_title(bill, line), [f"From {bill.heading.issuer}"]),
            _facts(bill, line.amount),
            warning if unpriced else None,
            *(Text(note, "note") for note in bill.notes),
            Warnings(shown_to(teams, bill.warnings)),
            Section("Charges", charges) if line.items else None,
            _beneath(bill, line),
            Section("Contract", [promises]) if promises else None,
            Section("By job", [job_table(bill, line)]) if has_jobs else None,
        ]
    )


def _beneath(bill: Bill, line: Line) -> Section | None:
    """For a department's statement: what each of the departments beneath it owes."""
    own = line.key["department"] if bill.by == ("department",) else None
    totals = {path: amount for path, amount, _ in department_totals(bill)} if own else {}
    if not own or own not in totals or not (lines := _lines_beneath(bill, own)):
        return None
    currency = bill.heading.currency
    rows = [
        Row(
            [
                labels.line_name(one),
                labels.hours(one.gpu_hours),
                labels.amount(one.amount, currency),
            ]
        )
        for one in lines
    ]
    note = f"Each has its own statement. With them it owes {labels.amount(totals[own], currency)}."
    return Section(
        "Departments beneath it", [Table(["department", "GPU-hours", "amount"], rows, [note])]
    )


def _facts(bill: Bill, total: Decimal | None) -> Facts:
    currency = bill.heading.currency
    return Facts(
        {
            "Period": labels.period(bill),
            "Status": labels.status(bill),
            "Suspended time": labels.suspension(bill),
            f"Total in {currency}": Span(labels.amount(total, currency), "strong"),
        }
    )


def _team_of(bill: Bill, line: Line) -> list[str]:
    """The team whose whole statement this is. A part of it is not told of the team's other jobs."""
    team = line.key.get("team")
    return [team] if team and {*line.key, *bill.where} == {"team"} else []


def coverage_banner(bill: Bill) -> Text | None:
    """None unless the bill leaves out the time that no job held."""
    text = "No capacity is known, so this bill covers allocated time only."
    return Text(text, "warning") if bill.heading.covers == "allocated" else None


def line_table(bill: Bill, most: int) -> Table:
    """The `most` first lines, the rest together, and the total."""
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
        amounts = _adjustments(bill, rest), labels.amount(left, currency)
        rows.append([f"{len(rest):,} more", "", "", "", *amounts])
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
    if shares := _shares(bill):
        notes.append(labels.shared_out(shares, bill.heading))
    notes += [*_unknown_charges(bill), *_teams_charges(bill), *bill.notes]
    held = [line for line in bill.lines if None not in line.key.values() and line.gpu_hours]
    if measured_hours := sum(line.measured_gpu_hours for line in held):
        coverage = measured_hours / sum(line.gpu_hours for line in held)
        if coverage < 0.995:
            share = numbers.percent(coverage)
            notes.append(f"Idle time is known only for the {share} of held time with telemetry.")
    header = [
        keys_name(bill.by),
        "GPU-hours",
        Span("idle hours", figure="idle"),
        "paid for idle",
        "adjustments",
        Span("amount", figure="amount"),
    ]
    idle = (2, 3) if any(line.measured_gpu_hours for line in shown) else ()
    kept = (0, 1, *idle, *([4] if _adjustments(bill, bill.lines) else []), 5)
    if periods := sorted({i.adjusts.name for line in bill.lines for i in line.items if i.adjusts}):
        if lacking := [key for key in bill.by if key not in (*KEPT_KEYS, "month")]:
            placed = f"Adjustments have no {lacking[0]}, so they are under (no job). They"
        else:
            placed = "Each amount includes its adjustments, which"
        notes.append(f"{placed} are to {', '.join(periods)}.")
    barred = zip_longest(rows, _amount_bars(shown), fillvalue=())
    body = [Row([row[n] for n in kept], bar) for row, bar in barred]
    return Table([header[n] for n in kept], body, notes, total=True)


def department_table(bill: Bill) -> Table | None:
    """Each department with all that are beneath it; None unless the bill is by some that nest."""
    totals, currency = department_totals(bill), bill.heading.currency
    if not any("/" in path for path, _, _ in totals):
        return None
    rows = [
        Row([path, labels.hours(gpu_hours), labels.amount(amount, currency)])
        for path, amount, gpu_hours in totals[:_MOST_LINES_ON_PAGE]
    ]
    return Table(["department, with those beneath it", "GPU-hours", "amount"], rows)


def promise_table(heading: Heading, teams: Sequence[str] | None = None) -> Table | None:
    """What each contract, or each of these teams', promised and attained; None if nothing."""
    rows, notes = [], []
    for one in (one for one in heading.contracts if teams is None or one.team in teams):
        block = f"{one.team}, {one.gpus:g} {one.gpu_model or 'GPUs'}"
        for promise in one.promises:
            what = "availability"
            if promise.wait_s is not None:
                what = f"start within {dates.duration(promise.wait_s)}"
            shares = map(labels.attainment, (promise.promised, promise.attained))
            rows.append(Row([block, one.period.name, what, *shares, _VERDICTS[promise.met]]))
            if promise.why_unknown:
                notes.append(f"{promise.why_unknown}, so no credit is given for that promise.")
        if one.is_missed and one.credit_share:
            share = labels.attainment(one.credit_share)
            span = dates.period(one.period.start, one.period.end, heading.timezone)
            notes.append(f"{one.team} is credited {share} of its block for {span}.")
    header = ["contract", "month", "promise", "promised", "attained", ""]
    return Table(header, rows, list(dict.fromkeys(notes)), text_columns=3) if rows else None


def _shares(bill: Bill) -> list[Item]:
    """The lines' shares of this period's cost that no job accounts for."""
    items = (item for line in bill.lines for item in line.items)
    return [item for item in items if item.shared and item.amount and not item.adjusts]


def _is_beyond_ledger(bill: Bill) -> bool:
    """Whether its ledger cost has shares that a report with the same filter leaves out."""
    return bool(bill.where) and any(item.kind in UNHELD for item in _shares(bill))


def _unknown_charges(bill: Bill) -> list[str]:
    """Says so where credits or other use stand under `unknown` for want of one of the keys."""
    keys = [key for key in bill.by if key in OF_GPU_TIME and key not in FURTHER_KEYS]
    items = (item for line in bill.lines for item in line.items)
    amounts = [item.amount for item in items if item.kind in ("credit", "usage") and item.amount]
    if not (keys and amounts):
        return []
    size = labels.amount(sum(amounts, Decimal()), bill.heading.currency)
    return [f"Credits and other use have no {keys[0]}, so their {size} is under unknown."]


def _teams_charges(bill: Bill) -> Iterator[str]:
    """Says so where a team's charges that are no job's stand under `unknown`."""
    kinds = "reserved", *AGREED
    for key in (key for key in bill.by if key != "department"):
        items = (item for line in bill.lines if line.key[key] == "unknown" for item in line.items)
        if amounts := [item.amount for item in items if item.kind in kinds and item.amount]:
            size = labels.amount(sum(amounts, Decimal()), bill.heading.currency)
            yield (
                f"Under unknown is {size} that teams owe or are credited with no "
                f"{keys_name([key])}, for reservations, contracts or own nodes. "
                "The bill by team lists it."
            )
            return


def _amount_bars(lines: Sequence[Line]) -> Iterator[Sequence[Segment]]:
    """Each line's amount against the largest, and in it what was paid for idle time."""
    most = max([Decimal(), *(line.amount or Decimal() for line in lines)]) or 1
    rest = "the rest" if any(line.idle_amount for line in lines) else ""
    for line in lines:
        amount = max(line.amount or Decimal(), Decimal())
        idle = min(line.idle_amount or Decimal(), amount)
        yield [
            Segment("paid for idle", float(idle / most), "idle"),
            Segment(rest, float((amount - idle) / most), "allocated"),
        ]


def _adjustments(bill: Bill, lines: Sequence[Line]) -> str:
    """Their sum, even if it is zero; empty if these lines have none."""
    amounts = [line.adjustments for line in lines if line.adjustments is not None]
    return labels.amount(sum(amounts, Decimal()), bill.heading.currency) if amounts else ""


def item_table(bill: Bill, line: Line) -> Table:
    """A line's charges, shares, credits and adjustments."""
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
    return Table(["item", "quantity", "price", "amount"], list(map(Row, rows)), total=True)


def job_table(bill: Bill, line: Line) -> Table:
    """A line's costliest jobs."""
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
    return Table(header, list(map(Row, rows)), notes, text_columns=2, total=True)


def reconciliation_table(bill: Bill) -> Table:
    """The steps from the ledger's cost to the total."""
    currency, adjusted = bill.heading.currency, _adjustments(bill, bill.lines)
    rows = [
        [labels.STEPS[name], numbers.UNKNOWN if value is None else labels.amount(value, currency)]
        for name, value in bill.reconciliation.items()
        if value or name == "ledger_cost" or (name == "adjustments" and adjusted)
    ]
    if _is_beyond_ledger(bill):
        rows[0][0] += ", with shares"
    rows.append(["Total", labels.amount(bill.total, currency)])
    notes = []
    if (invoice := bill.heading.invoice) is not None:
        notes.append(f"The provider's invoice is {labels.amount(invoice, currency)}.")
    header = ["from the ledger to the total", "amount"]
    return Table(header, list(map(Row, rows)), notes, total=True)


def idle_sentence(bill: Bill, line: Line) -> str:
    """How much of a line's time was idle; empty for a line that held none."""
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
