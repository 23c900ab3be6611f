"""Statements: a page for each line of a bill."""

import hashlib
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from gpuledger.billing.heading import shown_to
from gpuledger.billing.results import Bill, Line
from gpuledger.billing.show import data, tables, words
from gpuledger.ledger.show.selection import titled
from gpuledger.render import csv
from gpuledger.render.caveats import Caveats
from gpuledger.render.pages import render_page

MOST_STATEMENTS = 500  # in one page


def render(bill: Bill) -> str:
    """With --where, only statements: they are handed on, and the summary shows costs."""
    return _page(bill, bill.lines[:MOST_STATEMENTS], summary=not bill.where)


def statements(bill: Bill, *, with_csv: bool = False) -> Iterator[tuple[str, str]]:
    """The file name and text of each line's page, and perhaps of its items as CSV."""
    for line in bill.lines:
        name = words.line_name(line)
        stem = "_".join(re.findall(r"[a-z0-9-]+", name.lower()))[:80]
        if stem != name:  # names that differ must not share a file, on any file system
            which = repr(line.key) + (repr(line.job) if line.job and line.job.shares_id else "")
            stem += "." + hashlib.sha256(which.encode()).hexdigest()[:8]
        yield f"statement-{stem}.html", _page(bill, [line], summary=False)
        if with_csv:
            text = io.StringIO()
            csv.write(data.as_item_rows(replace(bill, lines=[line])), text)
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
        title=words.statement_title(bill, lines[0])
        if len(lines) == 1 and not summary
        else titled("Bill", bill.where),
        suspension=words.suspension(bill),
        period=words.period(bill),
        status=words.status(bill),
        total=words.amount(bill.total, currency),
        summary=[tables.line_table(bill, MOST_STATEMENTS), tables.reconciliation_table(bill)]
        if summary
        else [],
        left_out=len(bill.lines) - len(lines) if len(lines) > 1 else 0,
        statements=[
            {
                "title": words.statement_title(bill, line),
                "amount": words.amount(line.amount, currency),
                "incomplete": any(i.amount is None for i in line.items) or line.unpriced_gpu_hours,
                "caveats": Caveats(shown_to(_team_of(bill, line), bill.warnings)),
                "charges": tables.item_table(bill, line),
                "idle": tables.idle_sentence(bill, line),
                "jobs": tables.job_table(bill, line) if any(j.job for j in line.jobs) else None,
            }
            for line in lines
        ],
    )
