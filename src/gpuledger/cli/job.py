"""gpuledger job"""

from functools import partial
from typing import Annotated

from typer import Argument

from gpuledger.cli import options


def run(
    job_id: Annotated[str, Argument(metavar="ID", help="Such as 4711, 4711_3 or namespace/pod.")],
    files: options.Files = None,
    where: options.Where = None,
    start: options.Start = None,
    end: options.End = None,
    rate: options.Rate = None,
    format: options.AnyFormat = options.Format.table,
    output: options.Output = None,
    timezone: options.Timezone = None,
    cluster: options.Cluster = None,
    node: options.Node = None,
    covers: options.Covers = None,
    job: options.LogJob = None,
    model: options.LogModel = None,
    config: options.ConfigFile = None,
    store: options.Store = None,
) -> None:
    """Show one job, GPU by GPU.

    \b
    Example:
      gpuledger job 4711 sacct.txt dcgm/ --rate 2.50
    """
    from gpuledger.cli.output import Views, show
    from gpuledger.config.settings import settle, zone_of
    from gpuledger.findings.reports import full_job
    from gpuledger.ingest.files import Inputs, open_inputs
    from gpuledger.ledger.question import Question
    from gpuledger.ledger.results import JobReport
    from gpuledger.ledger.show.job import data, terminal

    def render(report: JobReport) -> str:
        from gpuledger.ledger.show.job import page  # the chart library is slow to load

        return page.render(report, sections)

    settings = settle(config, store, timezone, rate)
    question = Question.parse(zone_of(settings), start, end, where=options.parse_where(where))
    with open_inputs(
        Inputs(files or None, cluster, node, job, model, covers=covers), settings
    ) as book:
        report, sections = full_job(book, job_id, question)
    draw = partial(terminal.draw, sections=sections)
    as_json = partial(data.as_json, sections=sections)
    views = Views(draw, as_json, data.as_rows, render, footnotes=True)
    show(report, views, format, output, report.warnings)
