"""gpuledger reclaim"""

from typing import Annotated

from gpuledger.cli import options
from gpuledger.cli.commands import Option, command
from gpuledger.errors import InputError


def run(
    *,
    source: options.Source,
    asked: options.Filter,
    backtest: Annotated[
        bool,
        Option(
            "--backtest",
            help="Show what reclaiming would have done in the past, at several thresholds. "
            "Nothing is sent or changed.",
        ),
    ] = False,
    idle: Annotated[
        str | None,
        Option(
            metavar="TIME",
            help="Count a job as idle after this long, in a list or a back-test. Default: "
            "`reclaim.idle_s` in the configuration.",
        ),
    ] = None,
    warn_only: Annotated[
        bool, Option("--warn-only", help="Warn the owners of idle jobs, and free nothing.")
    ] = False,
    enforce: Annotated[
        bool,
        Option(
            "--enforce",
            help="Warn the owners of idle jobs, and then free the GPUs in the queues and "
            "namespaces that the configuration lists.",
        ),
    ] = False,
    log: Annotated[
        bool, Option("--log", help="Print the audit log of what earlier runs did.")
    ] = False,
    format: options.AnyDataFormat = options.DataFormat.table,
    output: options.Output = None,
    site: options.PricedSite,
) -> None:
    """List idle jobs, and if asked, free their GPUs.

    It sends and changes nothing, unless you give --warn-only or --enforce.

    \b
    Examples:
      gpuledger reclaim --backtest
      gpuledger reclaim --warn-only
    """
    from gpuledger.cli.output import show_document
    from gpuledger.parsing.durations import duration_s
    from gpuledger.reclaim import document
    from gpuledger.reclaim import run as reclaim

    modes = {"--backtest": backtest, "--warn-only": warn_only, "--enforce": enforce, "--log": log}
    given = {"FILE": source.files, "--cluster": source.cluster, "--node": source.node}
    window = {"--start": asked.start, "--end": asked.end}
    _check(modes, given | window | {"--where": asked.where, "--idle": idle})
    settings = site.settings()
    if idle is not None:
        idle_s = duration_s(idle, "--idle", within=("1s", "31d"), short=True)
        rules = settings.reclaim.model_copy(update={"idle_s": idle_s})
        settings = settings.model_copy(update={"reclaim": rules})
    question = asked.question(settings)
    inputs = source.inputs()
    needs_attention = False
    if log:
        shown = document.of_log(reclaim.audit_log(settings, question))
    elif backtest:
        shown = document.of_backtest(*reclaim.backtest(inputs, settings, question))
    elif warn_only or enforce:
        result = reclaim.act(settings, enforce=enforce)
        shown, needs_attention = document.of_round(result, []), result.needs_attention
    else:
        shown = document.of_round(*reclaim.report(inputs, settings, question))
    show_document(shown, format, output)
    if needs_attention:
        raise SystemExit(1)


def _check(modes: dict[str, bool], given: dict[str, object]) -> None:
    chosen = [flag for flag, on in modes.items() if on]
    if len(chosen) > 1:
        raise InputError(f"{' and '.join(chosen)} exclude each other", "Give one of them.")
    mode = chosen[0] if chosen else "a report"
    allowed = {
        "--backtest": set(given),
        "--log": {"--start", "--end"},
        "a report": {"FILE", "--cluster", "--node", "--where", "--end", "--idle"},
    }.get(mode, set())
    for name, value in given.items():
        if value and name not in allowed:
            cure = "Leave it out, or use --backtest, which sends and changes nothing."
            raise InputError(f"{name} does not go with {mode}", cure)


COMMANDS = [command(run, "reclaim")]
