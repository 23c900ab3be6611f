"""The page of bills and budgets."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import timedelta
from zoneinfo import ZoneInfo

from gpuledger.billing import document, labels
from gpuledger.billing.budgets import Budgets, Standing, never_matched
from gpuledger.billing.results import Bill, Job, Line, Period
from gpuledger.ledger.wording import keys_name, titled
from gpuledger.records.times import iso_utc
from gpuledger.render import dates
from gpuledger.render.caveats import IN_BILL
from gpuledger.render.document import (
    Controls,
    Document,
    Headline,
    Meter,
    Meters,
    Section,
    Segment,
    Span,
    Table,
    Text,
    Warnings,
)
from gpuledger.service.controls import choices, download, linked
from gpuledger.service.frame import Frame

_MOST_LINES, _MOST_MONTHS = 200, 13
_GROUPINGS = ("team", "project", "user", "gpu_model")
_NO_WINDOW = dict.fromkeys(("start", "end", "last", "month"))


def jobs_shown(bill: Bill) -> list[Job]:
    """The jobs that the page links to."""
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
    links, heading, currency = frame.links, bill.heading, bill.heading.currency

    def job_address(job: Job | None) -> str | None:
        return links.job(job.job_id, **job_filters[job]) if job and job in job_filters else None

    def address(line: Line) -> str | None:
        if line.job:
            return job_address(line.job)
        return None if None in line.key.values() else links.here(by=None, **line.key)

    is_statement = frame.one_team() and bill.by == ("team",) and len(bill.lines) == 1
    line = bill.lines[0] if is_statement else None
    groupings = {keys_name([key]): links.here(by=key) for key in _GROUPINGS}
    controls = [
        choices("Group by", groupings, keys_name(bill.by)),
        download(links.download("bill", by=bill.by, items="true" if line else None)),
    ]
    if line:
        charges = [
            document.item_table(bill, line),
            Text(document.idle_sentence(bill, line), "note"),
        ]
        first = Section("Charges", charges, name="lines", controls=controls)
    else:
        table = linked(_line_table(bill), list(map(address, bill.lines[:_MOST_LINES])))
        first = Section(f"By {keys_name(bill.by)}", [table], name="lines", controls=controls)
    title = labels.statement_title(bill, line) if line else titled("Bill", bill.where)
    priced = any(one.amount is not None for one in bill.lines) or not bill.lines
    total = labels.amount(bill.total, currency) if priced else labels.UNPRICED
    lead = f"From {heading.issuer}. {labels.status(bill)}. {labels.settings(bill)}"
    blocks = [Headline(f"{title}: {total}", [lead]), _periods(frame, heading.period, closed)]
    if heading.covers == "allocated":
        blocks.append(
            Text("No capacity is known, so this bill covers allocated time only.", "warning")
        )
    if heading.unpriced and frame.teams:
        blocks.append(Text(f"Incomplete: {'; '.join(heading.unpriced[:8])}.", "warning"))
    blocks += [Warnings(), first, _budgets(frame, bill, budgets)]
    if line and any(charge.job for charge in line.jobs):
        jobs = linked(document.job_table(bill, line), [job_address(one.job) for one in line.jobs])
        by_job = download(links.download("bill", by="job"))
        blocks.append(Section("By job", [jobs], name="jobs", controls=[by_job]))
    if bill.reconciliation and not bill.where:
        blocks.append(Section("How it adds up", [document.reconciliation_table(bill)]))
    title, period = f"{title}, {heading.period.name}", labels.period(bill)
    shown = Document(
        title, lambda _: blocks, warnings=bill.warnings, subtitle=period, labels=IN_BILL
    )
    return frame.page(shown, title)


def _line_table(bill: Bill) -> Table:
    """Beside each line: its amount against the largest, and in it what was paid for idle time."""
    table, shown = document.line_table(bill, _MOST_LINES), bill.lines[:_MOST_LINES]
    most = max((line.amount or 0 for line in shown), default=0)
    rest = "the rest" if any(line.idle_amount for line in shown) else ""
    rows = list(table.rows)
    for place, line in enumerate(shown):
        if line.amount and line.amount > 0:
            idle = min(line.idle_amount or 0, line.amount)
            bar = [
                Segment("paid for idle", float(idle / most), "idle"),
                Segment(rest, float((line.amount - idle) / most), "allocated"),
            ]
            rows[place] = replace(rows[place], bar=bar)
    return replace(table, rows=rows)


def _periods(frame: Frame, shown: Period, closed: list[Period]) -> Controls:
    """A choice of the latest months and closed periods."""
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
    names = {name: name for name in sorted(addresses)[-_MOST_MONTHS:]}
    names |= {one.name: f"{one.name} (closed)" for one in closed if one.name in names}
    current = names.get(frame.links.value("month") or shown.name)
    return choices("Billing periods", {names[name]: addresses[name] for name in names}, current)


def _budgets(frame: Frame, bill: Bill, budgets: Budgets) -> Section:
    if not budgets.standings:
        how = "" if frame.teams else " Set them under `budgets` in gpuledger.yaml."
        return Section("Budgets", [Text(f"None is in force.{how}", "note")])
    when = f"{dates.moment(budgets.as_of, budgets.timezone)[:16]} {budgets.timezone}"
    anyway = ", whatever the filters" if bill.where.keys() - {"team"} else ""
    pace = "Projected to the end of the budget’s period, at the pace of the last 7 days."
    blocks = [
        Text(f"At {when}. Each counts all that its owner was billed{anyway}.", "note"),
        Meters([_meter(standing, budgets.currency) for standing in budgets.standings]),
        Warnings([text for text in budgets.warnings if text not in bill.warnings]),
        Text(f"{pace} The mark is the budget.", "note"),
    ]
    return Section("Budgets", blocks, controls=[download(frame.links.download("budgets"))])


def _meter(standing: Standing, currency: str) -> Meter:
    if standing.runs_out:
        verdict = Span(
            f"{'Ran' if standing.has_run_out else 'Runs'} out {standing.runs_out}", "bad"
        )
    elif standing.complete and standing.projected is not None:
        verdict = Span("On course", "good")
    else:
        verdict = Span("Unknown")
    least = "" if standing.complete else "over "
    facts = {
        name: "unknown" if amount is None else least + labels.amount(amount, currency)
        for name, amount in (("spent", standing.spent), ("projected", standing.projected))
    }
    amounts = [max(one or 0, 0) for one in (standing.spent, standing.projected, standing.amount)]
    spent, projected, limit = (float(amount / (max(amounts) or 1)) for amount in amounts)
    return Meter(
        " / ".join(filter(None, (standing.team, standing.project))),
        standing.period.name,
        verdict,
        spent,
        projected,
        limit,
        facts | {"budget": labels.amount(standing.amount, currency)},
        never_matched(standing) if standing.spent is None else "",
    )
