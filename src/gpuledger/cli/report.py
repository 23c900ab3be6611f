"""gpuledger report"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from gpuledger.cli import options
from gpuledger.errors import InputError

if TYPE_CHECKING:
    from gpuledger.config import Config
    from gpuledger.ingest.files import Inputs
    from gpuledger.ledger.book import Book
    from gpuledger.ledger.question import Question
    from gpuledger.ledger.results import Report
    from gpuledger.render.sections import Section


def run(
    files: options.Files = None,
    by: options.By = None,
    where: options.Where = None,
    start: options.Start = None,
    end: options.End = None,
    compare: options.Compare = None,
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
    """Show where every GPU-hour went.

    \b
    Example:
      gpuledger report sacct.txt nodes.txt dcgm/ --rate 2.50 --by team
    """
    from gpuledger.config.settings import settle
    from gpuledger.ingest.files import Inputs

    inputs, settings = (
        Inputs(files or None, cluster, node, job, model, covers=covers),
        settle(config, store, timezone, rate),
    )
    show_report(*ask(inputs, settings, by, where, start, end, compare, format), format, output)


def ask(
    inputs: "Inputs",
    config: "Config",
    by: list[str] | None,
    where: list[str] | None,
    start: str | None,
    end: str | None,
    compare: str | None,
    format: options.Format,
    extra: "Callable[[Book, Question], Section] | None" = None,
) -> "tuple[Report, list[Section]]":
    from gpuledger.config.settings import zone_of
    from gpuledger.findings.reports import full_report
    from gpuledger.ingest.files import open_inputs
    from gpuledger.ledger.question import Question
    from gpuledger.ledger.report import make_report

    zone, filters = zone_of(config), options.parse_where(where)
    question, other = Question.parse(zone, start, end, by or (), filters), None
    if compare is not None:
        first, dots, last = compare.partition("..")
        if not dots:
            cure = "Write it as --compare 2026-03-01..2026-03-08."
            raise InputError(f"--compare {compare!r} is not a period", cure)
        other = Question.parse(zone, first or None, last or None, by or (), filters)
    sections: list[Section] = []
    with open_inputs(inputs, config) as book:
        if format == "csv":  # rows have no room for sections
            report = make_report(book, question)
        else:
            report, sections = full_report(book, question, for_page=format == "html")
            sections += [extra(book, question)] if extra else []
        return replace(report, comparison=make_report(book, other) if other else None), sections


def show_report(
    report: "Report", sections: "Sequence[Section]", format: options.Format, output: Path | None
) -> None:
    from gpuledger.cli.output import Views, show
    from gpuledger.ledger.show.report import data, terminal

    def render(report: "Report") -> str:
        from gpuledger.ledger.show.report import page  # the chart library is slow to load

        return page.render(report, sections)

    draw = partial(terminal.draw, sections=sections)
    as_json = partial(data.as_json, sections=sections)
    show(
        report,
        Views(draw, as_json, data.as_rows, render, footnotes=True),
        format,
        output,
        data.all_warnings(report),
    )
