"""gpuledger report, job, findings and sql"""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from gpuledger.cli import options, remote
from gpuledger.cli.commands import Argument, Option, command

if TYPE_CHECKING:
    from gpuledger.config import Config
    from gpuledger.ingest.files import Inputs
    from gpuledger.ledger.book import Book
    from gpuledger.ledger.question import Question
    from gpuledger.ledger.results import Report
    from gpuledger.render.document import Document


def report(
    *,
    source: options.SourceWithLogs,
    asked: options.Grouping,
    compare: options.Compare = None,
    full: options.Full = False,
    format: options.AnyFormat = options.Format.table,
    output: options.Output = None,
    server: remote.ServerUrl = None,
    site: options.PricedSite,
) -> None:
    """Show where every GPU-hour and dollar went.

    In a terminal it fits one screen. --full adds the other sections, which JSON and HTML always
    have. HTML is one self-contained page.

    \b
    Examples:
      gpuledger report --month last --by team
      gpuledger report sacct.txt nodes.txt dcgm/ --rate 2.50 --full
      gpuledger report trainer_state.json --gpu h100 --gpus 8
    """
    given = vars(asked) | {"compare": compare, "full": full or None}
    if remote.answered("report", server, site, source, format, output, **given):
        return
    inputs, settings = source.inputs(), site.settings()
    show_report(*report_of(inputs, settings, asked, compare, format, full=full), format, output)


def report_of(
    inputs: "Inputs",
    config: "Config",
    asked: options.Grouping,
    compare: str | None,
    format: options.Format,
    extra: "Callable[[Book, Question], Document] | None" = None,
    *,
    full: bool,
) -> "tuple[Report, list[Document]]":
    from gpuledger.config.settings import zone_of
    from gpuledger.findings.reports import report_as
    from gpuledger.ingest.files import open_inputs

    question = asked.question(config)
    other = None if compare is None else question.compared(compare, zone_of(config))
    with open_inputs(inputs, config) as book:
        report, parts = report_as(book, question, other, format, full=full)
        if extra and format != "csv" and not report.brief:
            parts.append(extra(book, question))
        return report, parts


def show_report(
    report: "Report", parts: "Sequence[Document]", format: options.Format, output: Path | None
) -> None:
    from gpuledger.cli.output import show_document
    from gpuledger.ledger.report_document import report_document

    show_document(report_document(report, parts), format, output)


def job(
    job_id: Annotated[
        str | None,
        Argument(metavar="[ID]", help="The job or array, such as 4711, 4711_3 or namespace/pod."),
    ] = None,
    *,
    source: options.SourceWithLogs,
    live: options.Live,
    asked: options.Filter,
    format: options.AnyFormat = options.Format.table,
    output: options.Output = None,
    server: remote.ServerUrl = None,
    site: options.PricedSite,
) -> None:
    """Show what a job used, and what to ask for next time.

    If you give no files, it asks the service or reads the store. A job that is in neither is looked
    up in Slurm or Kubernetes. Without an id, it lists your latest jobs, or those of the user or
    team that --where names.

    \b
    Examples:
      gpuledger job 4711
      gpuledger job
      gpuledger job 4711 sacct.txt dcgm/ --rate 2.50
    """
    named = live if any(vars(live).values()) else source
    if remote.answered("job", server, site, named, format, output, **vars(asked), job_id=job_id):
        return
    from gpuledger.cli.output import show_document
    from gpuledger.review.asking import ask, ask_latest, plain_id

    settings = live.settle(site.settings())
    inputs, question = source.inputs(), asked.question(settings)
    if job_id is None:
        document = ask_latest(inputs, settings, question, format)
    else:
        document = ask(inputs, settings, plain_id(job_id), question).document(settings)
    show_document(document, format, output)


Top = Annotated[
    int | None,
    Option(
        metavar="N",
        min=1,
        help="List only the N costliest findings. Default: 10 in a table, 100 in HTML, and "
        "all in JSON and CSV.",
    ),
]


def findings(
    *,
    source: options.SourceWithLogs,
    asked: options.MonthlyFilter,
    top: Top = None,
    format: options.AnyFormat = options.Format.table,
    output: options.Output = None,
    server: remote.ServerUrl = None,
    site: options.PricedSite,
) -> None:
    """List wasted GPU time by cost, each with its fix.

    \b
    Examples:
      gpuledger findings --where team=nlp
      gpuledger findings sacct.txt nodes.txt dcgm/ --rate 2.50 --top 30
    """
    if remote.answered("findings", server, site, source, format, output, **vars(asked), top=top):
        return
    from gpuledger.cli.output import show_document
    from gpuledger.findings.reports import findings_as
    from gpuledger.ingest.files import open_inputs

    settings = site.settings()
    question = asked.question(settings)
    with open_inputs(source.inputs(), settings) as book:
        document = findings_as(book, question, top, format)
    show_document(document, format, output)


def sql(
    query: Annotated[str, Argument(help="One SELECT statement, in DuckDB's SQL.")],
    *,
    source: options.SourceWithLogs,
    asked: options.MonthlySpan,
    format: options.AnyDataFormat = options.DataFormat.table,
    output: options.Output = None,
    site: options.PricedSite,
) -> None:
    """Query the ledger, jobs, samples and findings in SQL.

    A query can only read. A table shows the first 1,000 rows, rounded, with times in the zone of
    --timezone. JSON and CSV have all rows, with times in UTC and intervals in seconds, and CSV
    writes a list as JSON.

    \b
    Examples:
      gpuledger sql "DESCRIBE jobs"
      gpuledger sql "SELECT team, sum(idle_cost) FROM ledger GROUP BY team"
    """
    from gpuledger.cli.output import show_document
    from gpuledger.query.answer import ask
    from gpuledger.query.document import document

    settings = site.settings()
    inputs = source.inputs()
    found = ask(query, inputs, settings, asked.question(settings))
    show_document(document(found), format, output)


COMMANDS = [command(one) for one in (report, job, findings, sql)]
