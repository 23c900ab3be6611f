"""The page of bills and budgets."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import timedelta
from typing import Any
from zoneinfo import ZoneInfo

from markupsafe import Markup

from gpuledger.billing import document, labels
from gpuledger.billing.budget_document import never_matched
from gpuledger.billing.budgets import Budgets, Standing
from gpuledger.billing.results import Bill, Job, Line, Period
from gpuledger.ledger.wording import titled
from gpuledger.records.times import iso_utc
from gpuledger.render import dates
from gpuledger.render.document import Table
from gpuledger.service.frame import Frame, linked

_MOST_LINES, _MOST_MONTHS = 200, 13
_BAR = Markup('<span class="stack owed" style="width: {:.1%}"><i style="width: {:.1%}"></i></span>')
_NO_WINDOW = dict.fromkeys(("start", "end", "last", "month"))


def jobs_shown(bill: Bill) -> list[Job]:
    of_lines = [line.job for line in bill.lines[:_MOST_LINES]]
    listed = [charge.job for charge in bill.lines[0].jobs] if len(bill.lines) == 1 else []
    return [job for job in (*of_lines, *listed) if job]


def bills(
    frame: Frame,
    bill: Bill,
    budgets: Budgets,
    closed: list[Period],
    job_filters: Mapping[Job, dict[str, str]],
) -> str:
    """`job_filters` pick each of `jobs_shown` among the jobs of its id."""
    links, currency = frame.links, bill.heading.currency

    def job_address(job: Job | None) -> str | None:
        return links.job(job.job_id, **job_filters[job]) if job and job in job_filters else None

    def address(line: Line) -> str | None:
        if line.job:
            return job_address(line.job)
        return None if None in line.key.values() else links.here(by=None, **line.key)

    addresses = list(map(address, bill.lines[:_MOST_LINES]))
    is_statement = frame.one_team() and bill.by == ("team",) and len(bill.lines) == 1
    line = bill.lines[0] if is_statement else None
    with_jobs = line and any(charge.job for charge in line.jobs)
    return frame.render(
        "bills",
        bill=bill,
        title=labels.statement_title(bill, line) if line else titled("Bill", bill.where),
        settings=labels.settings(bill),
        budgets_at=f"{dates.moment(budgets.as_of, budgets.timezone)[:16]} {budgets.timezone}",
        period=labels.period(bill),
        status=labels.status(bill),
        total=labels.amount(bill.total, currency)
        if any(one.amount is not None for one in bill.lines) or not bill.lines
        else labels.UNPRICED,
        periods=_periods(frame, closed),
        lines=_with_bars(linked(document.line_table(bill, _MOST_LINES), addresses), bill),
        charges=line and document.item_table(bill, line),
        idle=line and document.idle_sentence(bill, line),
        jobs=linked(
            document.job_table(bill, line),
            [job_address(charge.job) for charge in line.jobs],
        )
        if line and with_jobs
        else None,
        reconciliation=document.reconciliation_table(bill)
        if bill.reconciliation and not bill.where
        else None,
        budgets=[_budget(standing, budgets.currency) for standing in budgets.standings],
        budget_warnings=[text for text in budgets.warnings if text not in bill.warnings],
    )


def _with_bars(table: Table, bill: Bill) -> Table:
    """Beside each line: its amount against the largest, and in it what was paid for idle time."""
    shown = bill.lines[:_MOST_LINES]
    most = max((line.amount or 0 for line in shown), default=0)
    bars = [
        _BAR.format(line.amount / most, min((line.idle_amount or 0) / line.amount, 1))
        if line.amount and line.amount > 0
        else ""
        for line in shown
    ]
    bars += [""] * (len(table.rows) - len(bars))
    rows = [
        replace(row, cells=[row.cells[0], bar, *row.cells[1:]])
        for row, bar in zip(table.rows, bars, strict=True)
    ]
    return replace(table, header=[table.header[0], "", *table.header[1:]], rows=rows)


def _periods(frame: Frame, closed: list[Period]) -> list[tuple[str, str, bool]]:
    """The name and address of each month and closed period, and whether it is closed."""
    addresses = {}
    if frame.records:
        first, last = (when.astimezone(ZoneInfo(frame.timezone)) for when in frame.records)
        last -= timedelta(milliseconds=1)
        for count in range(first.year * 12 + first.month - 1, last.year * 12 + last.month):
            name = f"{count // 12}-{count % 12 + 1:02}"
            addresses[name] = frame.links.here(**_NO_WINDOW | {"month": name})
    for period in closed:
        edges = {"start": iso_utc(period.start), "end": iso_utc(period.end)}
        addresses.setdefault(period.name, frame.links.here(**_NO_WINDOW | edges))
    names = {period.name for period in closed}
    return [(name, addresses[name], name in names) for name in sorted(addresses)[-_MOST_MONTHS:]]


def _budget(standing: Standing, currency: str) -> dict[str, Any]:
    whole = max(standing.amount, standing.spent or 0, standing.projected or 0) or 1
    least = "" if standing.complete else "over "
    if standing.runs_out:
        verdict = f"{'Ran' if standing.has_run_out else 'Runs'} out {standing.runs_out}"
    else:
        verdict = "On course" if standing.complete and standing.projected is not None else "Unknown"
    return {
        "owner": " / ".join(filter(None, (standing.team, standing.project))),
        "period": standing.period.name,
        "amount": labels.amount(standing.amount, currency),
        "spent": "unknown"
        if standing.spent is None
        else least + labels.amount(standing.spent, currency),
        "doubt": never_matched(standing) if standing.spent is None else "",
        "projected": "unknown"
        if standing.projected is None
        else least + labels.amount(standing.projected, currency),
        "verdict": verdict,
        "tone": "bad" if standing.runs_out else "good" if verdict == "On course" else "",
        "shares": [
            float(max(part or 0, 0) / whole)
            for part in (standing.spent, standing.projected, standing.amount)
        ],
    }
