"""gpuledger reclaim"""

from typing import Annotated

import typer
from typer import Option

from gpuledger.cli import options
from gpuledger.errors import InputError

_NEED_ATTENTION = {"failed", "unconfirmed", "unreachable"}


def run(
    files: options.Files = None,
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
    where: options.Where = None,
    start: options.Start = None,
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
    """List idle jobs; if asked, warn their owners and free the GPUs.

    \b
    Example:
      gpuledger reclaim sacct.txt nodes.txt dcgm/ --backtest --rate 2.50
    """
    from gpuledger.cli.output import Views, show
    from gpuledger.config.settings import settle, zone_of
    from gpuledger.ingest.files import Inputs
    from gpuledger.ledger.question import Question
    from gpuledger.reclaim import document, results
    from gpuledger.reclaim import run as reclaim
    from gpuledger.reclaim.results import Backtest, Entry, Round
    from gpuledger.render import caveats

    modes = {"--backtest": backtest, "--warn-only": warn_only, "--enforce": enforce, "--log": log}
    given = {"FILE": files, "--cluster": cluster, "--node": node, "--where": where}
    _check(modes, given | {"--start": start, "--end": end})
    settings = settle(config, store, timezone, rate)
    question = Question.parse(zone_of(settings), start, end, where=options.parse_where(where))
    inputs = Inputs(files or None, cluster, node, covers=covers)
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
    app.command("reclaim")(run)
