"""gpuledger reclaim"""

from typing import Annotated

import typer
from typer import Option

from gpuledger.cli import options
from gpuledger.errors import InputError

_NEED_ATTENTION = {"failed", "unconfirmed", "unreachable"}


def run(
    *,
    source: options.Source,
    asked: options.Filter,
    backtest: Annotated[
        bool, Option("--backtest", help="Run the rules over history, for several thresholds.")
    ] = False,
    warn_only: Annotated[
        bool, Option("--warn-only", help="Warn the owners of idle jobs, and free nothing.")
    ] = False,
    enforce: Annotated[
        bool, Option("--enforce", help="Warn, then free, in the listed queues and namespaces.")
    ] = False,
    log: Annotated[bool, Option("--log", help="Print the audit log.")] = False,
    format: options.AnyDataFormat = options.DataFormat.table,
    output: options.Output = None,
    site: options.PricedSite,
) -> None:
    """List idle jobs; if asked, warn their owners and free the GPUs.

    \b
    Example:
      gpuledger reclaim sacct.txt nodes.txt dcgm/ --backtest --rate 2.50
    """
    from gpuledger.cli.output import Views, show
    from gpuledger.reclaim import document, results
    from gpuledger.reclaim import run as reclaim
    from gpuledger.reclaim.results import Backtest, Entry, Round
    from gpuledger.render import caveats

    modes = {"--backtest": backtest, "--warn-only": warn_only, "--enforce": enforce, "--log": log}
    given = {"FILE": source.files, "--cluster": source.cluster, "--node": source.node}
    _check(modes, given | {"--where": asked.where, "--start": asked.start, "--end": asked.end})
    settings = site.settings()
    question = asked.question(settings)
    inputs = source.inputs()
    if log:
        views = Views[list[Entry]](
            document.draw_log, lambda entries: {"log": results.log_rows(entries)}, results.log_rows
        )
        show(reclaim.audit_log(settings, question), views, format, output, [])
        return
    result: Backtest | Round
    if backtest:
        result, warnings = reclaim.backtest(inputs, settings, question)
    elif warn_only or enforce:
        result, warnings = reclaim.act(settings, enforce=enforce), []
    else:
        result, warnings = reclaim.report(inputs, settings, question)

    def as_json(found: Backtest | Round) -> dict[str, object]:
        return results.as_json(found) | caveats.as_json(warnings)

    show(result, Views(document.draw, as_json, results.as_rows), format, output, warnings)
    if isinstance(result, Round) and (warn_only or enforce):
        outcomes = {action.outcome for action in result.actions}
        if result.stopped or outcomes & _NEED_ATTENTION:
            raise typer.Exit(1)


def _check(modes: dict[str, bool], given: dict[str, object]) -> None:
    chosen = [flag for flag, on in modes.items() if on]
    if len(chosen) > 1:
        raise InputError(f"{' and '.join(chosen)} exclude each other", "Give one of them.")
    mode = chosen[0] if chosen else "a report"
    allowed = {
        "--backtest": set(given),
        "--log": {"--start", "--end"},
        "a report": {"FILE", "--cluster", "--node", "--where", "--end"},
    }.get(mode, set())
    for name, value in given.items():
        if value and name not in allowed:
            cure = "Leave it out, or use --backtest, which sends and changes nothing."
            raise InputError(f"{name} does not go with {mode}", cure)


def register(app: typer.Typer) -> None:
    app.command("reclaim")(options.spread(run))
