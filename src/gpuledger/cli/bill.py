"""gpuledger bill, budgets and energy"""

import time
from dataclasses import replace
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Option, Typer

from gpuledger.cli import options
from gpuledger.errors import InputError

STATEMENT_JOBS = 10  # so that a statement prints on one page


class BillFormat(StrEnum):
    table = "table"
    json = "json"
    csv = "csv"
    html = "html"
    focus = "focus"


class Sharing(StrEnum):
    none = "none"
    use = "use"
    quota = "quota"


Month = Annotated[
    str | None, Option(metavar="YYYY-MM", help="A month of the local zone, or `last`.")
]
Share = Annotated[
    Sharing | None, Option(help="How to share out the cost of time that no job held.")
]
Invoice = Annotated[
    str | None, Option(metavar="MONEY", help="Reconcile to this total of a provider's invoice.")
]
Close = Annotated[bool, Option("--close", help="Freeze the period in the store.")]
Reopen = Annotated[bool, Option("--reopen", help="Open the last closed period again.")]
Statements = Annotated[
    Path | None, Option(metavar="DIR", help="Also write each line's statement to this folder.")
]
Items = Annotated[
    bool, Option("--items", help="List each line's charges, credits and adjustments, as in CSV.")
]
Format = Annotated[BillFormat, Option("--format", help="focus is FinOps FOCUS 1.2, as CSV.")]


def register(app: Typer) -> None:
    app.command("bill")(bill)
    app.command("budgets")(budgets)
    app.command("energy")(energy)


def bill(
    files: options.Files = None,
    month: Month = None,
    by: options.By = None,
    where: options.Where = None,
    start: options.Start = None,
    end: options.End = None,
    rate: options.Rate = None,
    share: Share = None,
    invoice: Invoice = None,
    close: Close = False,
    reopen: Reopen = False,
    statements: Statements = None,
    items: Items = False,
    format: Format = BillFormat.table,
    output: options.Output = None,
    timezone: options.Timezone = None,
    cluster: options.Cluster = None,
    node: options.Node = None,
    covers: options.Covers = None,
    config: options.ConfigFile = None,
    store: options.Store = None,
) -> None:
    """Charge a period's cost back to teams, projects or users.

    \b
    Example:
      gpuledger bill --month 2026-03 --by team --share use
    """
    from gpuledger.billing import bill as workflow
    from gpuledger.billing import document, export
    from gpuledger.billing import export as focus
    from gpuledger.billing.bill import Order
    from gpuledger.billing.period import parse_month
    from gpuledger.cli.output import Views, show, tell
    from gpuledger.config.settings import settle, zone_of
    from gpuledger.ingest.files import Inputs
    from gpuledger.ledger.question import Question

    settings, now_ms = settle(config, store, timezone, rate), round(time.time() * 1000)
    if share:
        billing = settings.billing.model_copy(update={"share": share.value})
        settings = settings.model_copy(update={"billing": billing})
    zone = zone_of(settings)
    question = Question.parse(zone, start, end, by, options.parse_where(where))
    if month is not None:
        if start or end:
            raise InputError("--month and --start or --end both set the period", "Give only one.")
        window = parse_month(month, zone, now_ms)
        question = replace(question, start_ms=window.start_ms, end_ms=window.end_ms)
    if reopen:
        if close or statements or invoice or share or format in ("html", "focus"):
            raise InputError("--reopen only opens the period", "Reopen it first, then bill it.")
        was = workflow.reopen(
            Inputs(files or None, cluster, node, covers=covers), settings, question
        )
        show(
            was,
            Views(document.draw_reopened, document.reopened_json, document.reopened_rows),
            format,
            output,
            [],
        )
        return
    jobs = STATEMENT_JOBS if statements or format == "html" else 0
    order = Order(
        question, workflow.parse_invoice(invoice), jobs, now_ms, options.repeated(config, store)
    )
    result = workflow.bill(
        Inputs(files or None, cluster, node, covers=covers), settings, order, close=close
    )
    if result.heading.closed_at:
        name = result.heading.period.name
        tell(f"{name} is closed: it keeps the rates and sharing that it was closed with.")
    rows = (
        focus.as_focus_rows
        if format == "focus"
        else export.as_item_rows
        if items
        else export.as_rows
    )
    form, draw = "csv" if format == "focus" else format, partial(document.draw, items=items)
    views = Views(draw, export.as_json, rows, document.render, footnotes=True)
    show(result, views, form, output, result.warnings)
    if statements:
        workflow.write_statements(statements, document.statements(result, with_csv=items))
        tell(f"Wrote a statement for each line to {statements}")


def budgets(
    files: options.Files = None,
    month: Month = None,
    end: options.End = None,
    rate: options.Rate = None,
    format: options.AnyDataFormat = options.DataFormat.table,
    output: options.Output = None,
    timezone: options.Timezone = None,
    cluster: options.Cluster = None,
    node: options.Node = None,
    covers: options.Covers = None,
    config: options.ConfigFile = None,
    store: options.Store = None,
) -> None:
    """Show what each budget has spent, and when it runs out.

    \b
    Example:
      gpuledger budgets --end 2026-03-15
    """
    from gpuledger.billing import budget_document as view
    from gpuledger.billing.budgets import check_budgets
    from gpuledger.billing.checks import require_records
    from gpuledger.billing.period import parse_month
    from gpuledger.cli.output import Views, show
    from gpuledger.config.settings import settle, zone_of
    from gpuledger.ingest.files import Inputs, open_inputs
    from gpuledger.ledger.question import Question

    settings = settle(config, store, timezone, rate)
    if not settings.budgets:
        cure = "Add to gpuledger.yaml: `budgets: [{team: nlp, amount: 50000, per: month}]`."
        raise InputError("no budget is set", cure)
    as_of_ms = Question.parse(zone_of(settings), end=end).end_ms
    if month is not None and end:
        raise InputError("--month and --end both set the time", "Give only one.")
    now_ms = round(time.time() * 1000)
    window = None if month is None else parse_month(month, zone_of(settings), now_ms)
    with open_inputs(Inputs(files or None, cluster, node, covers=covers), settings) as book:
        if window:
            require_records(book, window, options.repeated(config, store))
        result = check_budgets(book, window.end_ms if window else as_of_ms)
    views = Views(view.draw, view.as_json, view.as_rows, footnotes=True)
    show(result, views, format, output, result.warnings)


def energy(
    files: options.Files = None,
    by: options.By = None,
    where: options.Where = None,
    start: options.Start = None,
    end: options.End = None,
    format: options.AnyDataFormat = options.DataFormat.table,
    output: options.Output = None,
    timezone: options.Timezone = None,
    cluster: options.Cluster = None,
    node: options.Node = None,
    covers: options.Covers = None,
    config: options.ConfigFile = None,
    store: options.Store = None,
) -> None:
    """Show the GPUs' energy, its cost and CO2, and the idle part.

    \b
    Example:
      gpuledger energy --by job --where team=nlp
    """
    from gpuledger.billing import energy as view
    from gpuledger.billing.energy import measure_energy
    from gpuledger.cli.output import Views, show
    from gpuledger.config.settings import settle, zone_of
    from gpuledger.ingest.files import Inputs, open_inputs
    from gpuledger.ledger.question import Question

    settings = settle(config, store, timezone)
    question = Question.parse(zone_of(settings), start, end, by, options.parse_where(where))
    with open_inputs(Inputs(files or None, cluster, node, covers=covers), settings) as book:
        result = measure_energy(book, question)
    views = Views(view.draw, view.as_json, view.as_rows, footnotes=True)
    show(result, views, format, output, result.warnings)
