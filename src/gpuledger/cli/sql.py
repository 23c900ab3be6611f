"""gpuledger sql"""

from typing import Annotated

import typer

from gpuledger.cli import options


def run(
    query: Annotated[str, typer.Argument(help="One SELECT, in DuckDB's SQL.")],
    files: options.Files = None,
    start: options.Start = None,
    end: options.End = None,
    rate: options.Rate = None,
    format: options.AnyDataFormat = options.DataFormat.table,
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
    """Query the views ledger, jobs, samples and findings. It only reads.

    \b
    Examples:
      gpuledger sql "SELECT team, sum(idle_gpu_hours) FROM ledger GROUP BY team"
      gpuledger sql "DESCRIBE jobs"
    """
    from gpuledger.cli.output import Views, show
    from gpuledger.config.settings import settle, zone_of
    from gpuledger.ingest.files import Inputs
    from gpuledger.ledger.question import Question
    from gpuledger.render import caveats
    from gpuledger.sql import document as view
    from gpuledger.sql.query import ask

    settings = settle(config, store, timezone, rate)
    inputs = Inputs(files or None, cluster, node, job, model, covers=covers)
    found = ask(query, inputs, settings, Question.parse(zone_of(settings), start, end))
    views = Views(
        view.draw,
        lambda rows: view.as_json(rows) | caveats.as_json(found.warnings),
        view.as_rows,
        header=found.rows.column_names,
    )
    show(found.rows, views, format, output, found.warnings)


def register(app: typer.Typer) -> None:
    app.command("sql")(run)
