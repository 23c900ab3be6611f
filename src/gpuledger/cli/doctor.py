"""gpuledger doctor"""

from typing import Annotated

import typer

from gpuledger.cli import options


def register(app: typer.Typer) -> None:
    app.command("doctor")(run)


def run(
    files: options.Files = None,
    slurm: Annotated[bool, typer.Option("--slurm", help="Check Slurm.")] = False,
    kubernetes: Annotated[bool, typer.Option("--kubernetes", help="Check Kubernetes.")] = False,
    prometheus: Annotated[
        list[str] | None, typer.Option(metavar="URL", help="Check this server. May be repeated.")
    ] = None,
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
    """Say what is connected, what is missing, and the cure.

    \b
    Example:
      gpuledger doctor --slurm --prometheus http://prometheus:9090
    """
    from gpuledger.cli.output import Views, show
    from gpuledger.config.settings import settle
    from gpuledger.doctor import document as view
    from gpuledger.doctor.examine import examine
    from gpuledger.ingest.collect import collectors
    from gpuledger.ingest.files import Inputs

    settings, chosen = settle(config, store, timezone, rate), []
    if slurm or kubernetes or prometheus or not files:
        chosen = collectors(
            settings, slurm=slurm, kubernetes=kubernetes, prometheus=prometheus or ()
        )
    diagnosis = examine(
        Inputs(files or None, cluster, node, covers=covers), settings, chosen, start, end
    )
    show(diagnosis, Views(view.draw, view.as_json, view.as_rows), format, output, [])
    raise typer.Exit(1 if diagnosis.count("problem") else 0)
