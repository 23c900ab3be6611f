"""Budgets as a table, as meters on a page, and as JSON and rows."""

from decimal import Decimal
from functools import partial
from typing import Any

from gpuledger.billing import export, labels
from gpuledger.billing.budgets.model import Budgets, Standing
from gpuledger.records.times import iso_utc
from gpuledger.render import caveats, dates, numbers
from gpuledger.render.document import Document, Headline, Meter, Meters, Row, Span, Table, Warnings

_FIGURES = ("amount", "spent", "projected")


def spelled(standing: Standing, value: Decimal | None, currency: str) -> str:
    """One of the budget's figures, with its unit."""
    if standing.in_hours and value is not None:
        return f"{value:,f} GPU-h"
    return labels.amount(value, currency)


def document(budgets: Budgets) -> Document:
    title = f"Budgets at {dates.moment(budgets.as_of, budgets.timezone)[:16]} {budgets.timezone}"
    body = (
        [budget_table(budgets), Warnings()]
        if budgets.standings
        else ["None is in force at that time."]
    )
    return Document(
        title,
        lambda page: [Headline(title), *body],
        json=partial(as_json, budgets),
        rows=partial(as_rows, budgets),
        warnings=budgets.warnings,
    )


def budget_table(budgets: Budgets) -> Table:
    """A row for each budget. `>` marks a figure that is only the least that was spent."""
    rows = []
    for standing in budgets.standings:
        least = "" if standing.complete else ">"
        amount, spent, projected = (
            spelled(standing, getattr(standing, name), budgets.currency) for name in _FIGURES
        )
        spent = numbers.UNKNOWN if standing.spent is None else least + spent
        projected = numbers.UNKNOWN if standing.projected is None else least + projected
        cells = [standing.period.name, amount, spent, projected, _end(standing)]
        rows.append(Row([standing.owner, *cells]))
    notes = ["Projected to the end of the period, at the pace of the last 7 days."]
    if any(not one.complete and one.spent is not None for one in budgets.standings):
        notes.append("> marks a lower bound: some time is unrecorded or has no price.")
    if weighted := [one.owner for one in budgets.standings if one.weighted]:
        notes.append(f"Hours are weighted by GPU model for {', '.join(weighted)}.")
    notes += [_never_matched(one) for one in budgets.standings if one.spent is None]
    header = ["owner", "period", "budget", "spent", "projected", "runs out"]
    return Table(header, rows, list(dict.fromkeys(notes)), text_columns=2)


def meters(budgets: Budgets) -> Meters:
    """For a page: what each budget has spent, and is projected to, against its amount."""
    return Meters([_meter(standing, budgets.currency) for standing in budgets.standings])


def _meter(standing: Standing, currency: str) -> Meter:
    if standing.runs_out:
        verb = "Ran" if standing.has_run_out else "Runs"
        verdict = Span(f"{verb} out {standing.runs_out}", "bad")
    elif standing.complete and standing.projected is not None:
        verdict = Span("On course", "good")
    else:
        verdict = Span("Unknown")
    least = "" if standing.complete else "over "
    facts = {
        name: "unknown" if amount is None else least + spelled(standing, amount, currency)
        for name, amount in (("spent", standing.spent), ("projected", standing.projected))
    }
    amounts = [max(one or 0, 0) for one in (standing.spent, standing.projected, standing.amount)]
    spent, projected, limit = (float(amount / (max(amounts) or 1)) for amount in amounts)
    return Meter(
        standing.owner,
        standing.period.name,
        verdict,
        spent,
        projected,
        limit,
        facts | {"budget": spelled(standing, standing.amount, currency)},
        _never_matched(standing) if standing.spent is None else "",
    )


def _never_matched(standing: Standing) -> str:
    """Why it is unknown what this budget has spent."""
    if not standing.has_records:
        return f"No record lies in {standing.period.name}, so what was spent in it is unknown."
    return f"Nothing in the records has ever been of {standing.owner}, so its budget is unknown."


def as_rows(budgets: Budgets) -> list[dict[str, Any]]:
    """Amounts are decimals, and None is unknown."""
    return [
        {
            "team": standing.team,
            "project": standing.project,
            "start": iso_utc(standing.period.start),
            "end": iso_utc(standing.period.end),
            **{name: getattr(standing, name) for name in _FIGURES},
            "runs_out": standing.runs_out and standing.runs_out.isoformat(),
            "complete": standing.complete,
            "as_of": iso_utc(budgets.as_of),
            "currency": budgets.currency,
            "department": standing.department,
            "user": standing.user,
            "unit": "gpu_hours" if standing.in_hours else "money",
        }
        for standing in budgets.standings
    ]


def as_json(budgets: Budgets) -> dict[str, Any]:
    rows = [row | {name: export.text(row[name]) for name in _FIGURES} for row in as_rows(budgets)]
    return {
        "as_of": iso_utc(budgets.as_of),
        "timezone": budgets.timezone,
        "currency": budgets.currency,
        "budgets": rows,
        **caveats.as_json(budgets.warnings),
    }


def _end(standing: Standing) -> str:
    if standing.runs_out:
        return str(standing.runs_out)
    return "no" if standing.complete and standing.projected is not None else numbers.UNKNOWN
