"""gpuledger demo"""

import contextlib
import shlex
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from gpuledger import progress
from gpuledger.cli import options
from gpuledger.cli.commands import Option, command
from gpuledger.cli.dashboard import PORT, Port, serve
from gpuledger.cli.ledger import report_of, show_report
from gpuledger.errors import InputError


def run(
    *,
    asked: options.Grouping,
    kubernetes: Annotated[
        bool,
        Option(
            "--kubernetes",
            help="Make up three days of an autoscaled Kubernetes cluster in a cloud, in place "
            "of a week of 256 GPUs under Slurm.",
        ),
    ] = False,
    folder: Annotated[
        Path | None,
        Option(
            "--dir",
            metavar="DIR",
            help="The folder for the made-up files and their store. Default: gpuledger-demo, "
            "or gpuledger-demo-kubernetes.",
        ),
    ] = None,
    dashboard: Annotated[
        bool,
        Option(
            "--dashboard",
            help="Serve the demo as web pages to this machine, in place of printing a report.",
        ),
    ] = False,
    port: Port = PORT,
    compare: options.Compare = None,
    full: options.Full = False,
    rate: options.Rate = None,
    format: options.AnyFormat = options.Format.table,
    output: options.Output = None,
) -> None:
    """Make up a cluster's records, and report on them.

    \b
    Examples:
      gpuledger demo
      gpuledger demo --format html --output demo.html
      gpuledger demo --kubernetes --by job
    """
    from gpuledger.cli.output import tell
    from gpuledger.config.settings import settle
    from gpuledger.demo import demo_bill, write_demo
    from gpuledger.demo.cloud import write_cloud_demo
    from gpuledger.demo.folder import saved_config, set_aside
    from gpuledger.ingest.files import Inputs
    from gpuledger.ingest.importing import import_files

    is_data = format != "table"
    if dashboard and (asked != options.Grouping() or compare or full or output or is_data):
        cure = "Leave out the report's options, and choose on the pages."
        raise InputError("--dashboard prints no report", cure)
    # The two clusters must not end up in one store.
    folder = folder or Path("gpuledger-demo-kubernetes" if kubernetes else "gpuledger-demo")
    try:
        config_before = saved_config(folder)
        with progress.task("Making up a cluster's records"):
            paths = (write_cloud_demo if kubernetes else write_demo)(folder)
        config = settle(folder / "gpuledger.yaml", folder.absolute() / "store", rate=rate)
        kept = set_aside(folder, config, config_before)
    except OSError as error:
        cause = f"the demo's files cannot be written: {error.strerror}"
        raise InputError(cause, "Choose another folder with --dir.", file=folder) from error
    if kept:
        tell(f"The demo starts afresh. Its changed store and configuration are kept in {kept}")
    if not (folder / "store").exists():
        with contextlib.chdir(folder):  # the store's log then names the files as they are there
            import_files(Inputs([path.relative_to(folder) for path in paths]), config)
    if dashboard:
        serve(config, port=port, generated=True)
        return
    if full or is_data:
        asked = replace(asked, by=asked.by or ["team"])
    report, sections = report_of(Inputs(), config, asked, compare, format, demo_bill, full=full)
    show_report(replace(report, generated=True), sections, format, output)
    tell(f"To explore the made-up data: cd {shlex.quote(str(folder))} && gpuledger findings")


COMMANDS = [command(run, "demo")]
