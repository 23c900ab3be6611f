"""gpuledger findings"""

from functools import partial
from typing import Annotated

import typer

from gpuledger.cli import options

Top = Annotated[
    int | None,
    typer.Option(
        metavar="N",
        min=1,
        help="List the N costliest. Default: 10, 100 in html, all in json and csv.",
    ),
]


def run(
    files: options.Files = None,
    where: options.Where = None,
    start: options.Start = None,
    end: options.End = None,
    top: Top = None,
    rate: options.Rate = None,
    format: options.AnyFormat = options.Format.table,
    output: options.Output = None,
    timezone: options.Timezone = None,
    cluster: options.Cluster = None,
    node: options.Node = None,
    covers: options.Covers = None,
    config: options.ConfigFile = None,
    store: options.Store = None,
) -> None:
    """Rank waste by money, each finding with its fix.

    \b
    Example:
      gpuledger findings sacct.txt nodes.txt dcgm/ --rate 2.50 --where team=nlp
    """
    from gpuledger.cli.output import Views, show
    from gpuledger.config.settings import settle, zone_of
    from gpuledger.findings import Findings
    from gpuledger.findings.finder import ask
    from gpuledger.findings.show import data, page, terminal
    from gpuledger.ingest.files import Inputs, open_inputs
    from gpuledger.ledger.question import Question
    from gpuledger.render import caveats

    def as_json(found: Findings) -> dict[str, object]:
        return data.as_json(found) | caveats.as_json(warnings)

    settings = settle(config, store, timezone, rate)
    question = Question.parse(zone_of(settings), start, end, where=options.parse_where(where))
    limit = top or {"table": terminal.MOST_SHOWN, "html": page.MOST_SHOWN}.get(format)
    with open_inputs(Inputs(files or None, cluster, node, covers=covers), settings) as book:
        found, warnings = ask(book, question, limit)
    draw = partial(terminal.draw, warnings=warnings)
    render = partial(page.render, where=question.where, warnings=warnings)
    show(
        found, Views(draw, as_json, data.as_rows, render, footnotes=True), format, output, warnings
    )


def register(app: typer.Typer) -> None:
    app.command("findings")(run)
