"""gpuledger watch"""

import os
import sys
import tempfile
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from gpuledger.cli import commands, options
from gpuledger.cli.commands import Argument, Option
from gpuledger.errors import InputError

if TYPE_CHECKING:
    from gpuledger.config import Config
    from gpuledger.ingest.watch.recording import Run


def run(
    *,
    command: Annotated[
        list[str] | None,
        Argument(
            metavar="[-- COMMAND]",
            help="The command to run. If you give none, it records until you press Ctrl-C.",
        ),
    ] = None,
    format: options.AnyFormat = options.Format.table,
    output: options.Output = None,
    save: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            help="Write the readings to this new CSV file as they come, so that a kill loses "
            "none. `report` and `import` can read it.",
        ),
    ] = None,
    keep: Annotated[
        bool,
        Option(
            "--keep",
            help="Add the readings to the store at the end, under a job id that is printed. "
            "--store implies this.",
        ),
    ] = False,
    site: options.PricedSite,
) -> None:
    """Measure this machine's GPUs while a command runs.

    The command shares standard output with the report, so give --output with JSON or CSV.

    \b
    Examples:
      gpuledger watch -- python train.py
      gpuledger watch --rate 2.50 --save run.csv -- python train.py
    """
    from gpuledger.cli.output import complain
    from gpuledger.config.settings import zone_of
    from gpuledger.ingest.watch.recording import StartError

    # Whatever can be refused is refused before the command, not after hours of it.
    settings = site.settings()
    zone_of(settings)
    _check_output(output, save)
    with tempfile.TemporaryDirectory(prefix="gpuledger-") as folder:
        try:
            recording = _record(command or [], save or Path(folder, "samples.csv"), settings)
        except StartError as error:
            complain(error)
            raise SystemExit(error.exit_code) from error
        try:
            _conclude(recording, settings, format, output, keep or site.store is not None)
        except InputError as error:
            complain(error)
            raise SystemExit(recording.exit_code or 2) from error
    raise SystemExit(recording.exit_code)


def _check_output(output: Path | None, save: Path | None) -> None:
    if output is None:
        return
    if save and save.resolve() == output.resolve():
        raise InputError("--save and --output name one file", "Give each its own.", file=output)
    if output.is_dir() or not os.access(output if output.exists() else output.parent, os.W_OK):
        raise InputError("the result cannot be written", "Choose another --output.", file=output)


def _record(command: list[str], samples: Path, config: "Config") -> "Run":
    from gpuledger.cli.output import tell
    from gpuledger.ingest.watch.document import LiveLine, moment_of
    from gpuledger.ingest.watch.recording import record

    catalog = config.catalog()
    with closing(LiveLine(sys.stderr)) as line:
        return record(
            command,
            samples,
            lambda cards, readings: line.draw(moment_of(cards, readings, catalog)),
            on_waiting=lambda: tell("Recording. Stop with Ctrl-C to see the ledger."),
        )


def _conclude(
    recording: "Run", config: "Config", format: options.Format, output: Path | None, keep: bool
) -> None:
    from gpuledger.cli.output import show_document, tell
    from gpuledger.ingest.watch import ledger
    from gpuledger.ingest.watch.document import watch_document

    try:
        report = ledger.report_of(recording, config, for_page=format == "html")
        show_document(watch_document(report), format, output)
    finally:  # after a hang-up the report has no terminal to go to
        store = ledger.keep(recording, config) if keep else None
    if store:
        tell(f"Kept in {store}" + (f" as job {recording.job_id}" if recording.job_id else ""))


# Options after the watched command's first word are its own.
COMMANDS = [commands.command(run, "watch", allow_interspersed_args=False)]
