"""Budgets as a document, and as data."""

from functools import partial
from typing import Any

from gpuledger.billing import export, labels
from gpuledger.billing.budgets import Budgets, Standing
from gpuledger.records.times import iso_utc
from gpuledger.render import caveats, dates, numbers
from gpuledger.render.document import (
    Document,
    Headline,
    Row,
    Table,
    Warnings,
)

_MONEY = ("amount", "spent", "projected")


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
            labels.amount(getattr(standing, name), budgets.currency) for name in _MONEY
        )
        spent = numbers.UNKNOWN if standing.spent is None else least + spent
        projected = numbers.UNKNOWN if standing.projected is None else least + projected
        cells = [standing.period.name, amount, spent, projected, _end(standing)]
        rows.append(Row([standing.owner, *cells]))
    notes = ["Projected to the end of the period, at the pace of the last 7 days."]
    notes += [never_matched(one) for one in budgets.standings if one.spent is None]
    return Table(
        ["of", "period", "budget", "spent", "projected", "runs out"],
        rows,
        list(dict.fromkeys(notes)),
        2,
    )


def never_matched(standing: Standing) -> str:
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
            **{name: getattr(standing, name) for name in _MONEY},
            "runs_out": standing.runs_out and standing.runs_out.isoformat(),
            "complete": standing.complete,
            "as_of": iso_utc(budgets.as_of),
            "currency": budgets.currency,
        }
        for standing in budgets.standings
    ]


def as_json(budgets: Budgets) -> dict[str, Any]:
    rows = [row | {name: export.text(row[name]) for name in _MONEY} for row in as_rows(budgets)]
    when = {"as_of": iso_utc(budgets.as_of), "timezone": budgets.timezone}
    return {
        **when,
        "currency": budgets.currency,
        "budgets": rows,
        **caveats.as_json(budgets.warnings),
    }


def _end(standing: Standing) -> str:
    if standing.runs_out:
        return str(standing.runs_out)
    return "no" if standing.complete and standing.projected is not None else numbers.UNKNOWN
