"""gpuledger bill, budgets, reconcile, energy and forecast"""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from gpuledger.cli import buying, options, remote
from gpuledger.cli.commands import Option, command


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


Share = Annotated[
    Sharing | None,
    Option(
        help="How to share out the cost of time that no job held: not at all, by each "
        "line's use, or by quota. Default: `billing.share` in the configuration."
    ),
]
Invoice = Annotated[
    str | None,
    Option(
        metavar="MONEY",
        help="Make the bill add up to this total of a provider's invoice. Its difference "
        "from the cost of the GPUs and other usage is shared out like unallocated "
        "time.",
    ),
]
Close = Annotated[
    bool,
    Option(
        "--close",
        help="Close the period, so that its bill never changes. Later corrections go on "
        "the next bill.",
    ),
]
Reopen = Annotated[bool, Option("--reopen", help="Open the last closed period again.")]
Statements = Annotated[
    Path | None,
    Option(
        metavar="DIR",
        help="Also write a statement for each line of the bill into this folder. Each file "
        "shows nothing of the other lines.",
    ),
]
Items = Annotated[
    bool,
    Option(
        "--items",
        help="List each line's charges, shares, credits and adjustments, with their "
        "reasons. In CSV they become the rows, and --statements writes a CSV beside "
        "each statement.",
    ),
]
Format = Annotated[
    BillFormat,
    Option(
        "--format",
        help="The format of the bill. `html` is a summary, then a printable page for each "
        "line; with --where it has only those pages. `focus` is FinOps FOCUS 1.2 as "
        "CSV, with its mandatory columns and a row for each item.",
    ),
]


def bill(
    *,
    source: options.Source,
    asked: options.Grouping,
    share: Share = None,
    invoice: Invoice = None,
    close: Close = False,
    reopen: Reopen = False,
    statements: Statements = None,
    items: Items = False,
    format: Format = BillFormat.table,
    output: options.Output = None,
    site: options.PricedSite,
) -> None:
    """Charge a period's cost back to teams or users.

    The bill has a line for each team, unless --by says otherwise. A period that is under way stops
    at the end of the records, and the bill says so. A period with no record at all is refused.

    \b
    Examples:
      gpuledger bill --month last
      gpuledger bill --month 2026-03 --by department --share use --close
    """
    from gpuledger.billing.command import Options, answer
    from gpuledger.cli.output import show_document, tell, warn

    given, settings = options.taken(Options, locals()), site.settings()
    records = source.inputs(), settings, asked.question(settings, whole_month=True)
    focus = format == "focus"
    billed = answer(given, *records, site.repeated(), for_page=format == "html", focus=focus)
    if billed.closed_notice:
        tell(billed.closed_notice)
    show_document(billed.document, "csv" if focus else format, output)
    if statements:
        warnings = billed.write_statements()
        tell(f"Wrote a statement for each line to the folder {statements}")
        warn(warnings)


def budgets(
    *,
    source: options.Source,
    month: options.Month = None,
    end: options.End = None,
    format: options.AnyDataFormat = options.DataFormat.table,
    output: options.Output = None,
    server: remote.ServerUrl = None,
    site: options.PricedSite,
) -> None:
    """Show what each budget has spent, and when it runs out.

    \b
    Examples:
      gpuledger budgets
      gpuledger budgets --end 2026-03-15
    """
    if remote.answered("budgets", server, site, source, format, output, month=month, end=end):
        return
    from gpuledger.billing.budgets.command import answer
    from gpuledger.cli.output import show_document

    found = answer(source.inputs(), site.settings(), month, end, site.repeated())
    show_document(found, format, output)


def reconcile(
    *,
    source: options.Source,
    asked: options.MonthlySpan,
    format: options.AnyDataFormat = options.DataFormat.table,
    output: options.Output = None,
    site: options.Site,
) -> None:
    """Compare a cloud's FOCUS cost export with the ledger.

    \b
    Example:
      gpuledger reconcile --month 2026-03
    """
    from gpuledger.billing.cloud import reconciliation_document
    from gpuledger.cli.output import show_document
    from gpuledger.ingest.files import open_inputs

    settings = site.settings()
    question = asked.question(settings)
    with open_inputs(source.inputs(), settings) as book:
        document = reconciliation_document(book, question)
    show_document(document, format, output)


def energy(
    *,
    source: options.Source,
    asked: options.Grouping,
    format: options.AnyDataFormat = options.DataFormat.table,
    output: options.Output = None,
    site: options.Site,
) -> None:
    """Show the GPUs' energy use, with its cost and CO2.

    It has a row for each team, unless --by says otherwise, and shows how much of the energy went to
    idle GPUs.

    \b
    Example:
      gpuledger energy --by job --where team=nlp
    """
    from gpuledger.billing.energy import document, measure_energy
    from gpuledger.cli.output import show_document
    from gpuledger.ingest.files import open_inputs

    settings = site.settings()
    question = asked.question(settings)
    with open_inputs(source.inputs(), settings) as book:
        result = measure_energy(book, question)
    show_document(document(result), format, output)


Horizon = Annotated[
    str, Option(metavar="TIME", help="How long to plan for, counted from the delivery of new GPUs.")
]
Recoverable = Annotated[
    str, Option(metavar="PERCENT", help="The share of measured idle time that could be won back.")
]
Buffer = Annotated[
    str,
    Option(
        metavar="PERCENT", help="The margin to keep above peak demand before any GPU is leased out."
    ),
]
Leased = Annotated[
    str, Option(metavar="PERCENT", help="The share of a spare GPU's hours that tenants pay for.")
]


def forecast(
    *,
    source: options.Source,
    asked: options.Filter,
    horizon: Horizon = "1y",
    growth: buying.Growth = "0%",
    delivery: buying.Delivery = "3mo",
    recoverable: Recoverable = "50%",
    reserved: buying.Reserved = None,
    on_demand: buying.OnDemand = None,
    buffer: Buffer = "10%",
    leased: Leased = "100%",
    waiting: buying.Waiting,
    format: options.AnyFormat = options.Format.table,
    output: options.Output = None,
    site: buying.OwnedSite,
) -> None:
    """Forecast demand, and how many GPUs to own or rent.

    It also says how many spare GPUs could be leased out.

    \b
    Examples:
      gpuledger forecast --on-demand 4 --growth 30%
      gpuledger forecast sacct.txt nodes.txt --rate 2.50 --on-demand 4
    """
    from gpuledger import purchasing
    from gpuledger.cli.output import show_document

    given = options.taken(purchasing.ForecastOptions, locals() | vars(waiting))
    settings = site.settings()
    found = purchasing.forecast(given, source.inputs(), settings, asked.question(settings))
    show_document(found, format, output)


COMMANDS = [command(one) for one in (bill, budgets, reconcile, energy, forecast)]
