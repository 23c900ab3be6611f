"""The command line. Commands import the library as they run, so that --help stays quick."""

import atexit
import gc
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module

import click

from gpuledger.cli import progress_lines
from gpuledger.cli.commands import Group, write_commands
from gpuledger.cli.overview import commands_by_audience
from gpuledger.errors import NO_ROOM, InputError

# The module of this package that holds each command. overview.py says where --help lists it.
_MODULES = {
    "demo": "demo",
    **dict.fromkeys(["report", "job", "findings", "sql"], "ledger"),
    "explain": "explain",
    **dict.fromkeys(["now", "mail"], "now"),
    **dict.fromkeys(["import", "compact", "store"], "store"),
    **dict.fromkeys(["collect", "doctor"], "collect"),
    **dict.fromkeys(["bill", "budgets", "reconcile", "energy", "forecast"], "billing"),
    **{name: name for name in ("watch", "replay", "service", "dashboard", "digest", "reclaim")},
    "login": "remote",
    **{name: name for name in ("plan", "policy", "completion")},
}


class _Commands(Group):
    """Builds only the command that runs."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        modules = [_MODULES[cmd_name]] if cmd_name in _MODULES else _MODULES.values()
        for module in modules:  # all of them, for Click to suggest what was meant
            for command in import_module(f"{__name__}.{module}").COMMANDS:
                self.add_command(command)
        return self.commands.get(cmd_name)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        write_commands(formatter, commands_by_audience(self))


@click.group(
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="`gpuledger COMMAND --help` explains a command's options. To see it all work on made-up "
    "records, run `gpuledger demo`.",
)
@click.version_option(package_name="gpuledger", message="gpuledger %(version)s")
def command_line() -> None:
    """Find out where every GPU-hour and dollar of a cluster went."""


@contextmanager
def _room_to_write() -> Iterator[None]:
    """Turns a full disk, under standard output or any other file, into an InputError."""
    try:
        try:
            yield
        finally:
            if sys.stdout:
                sys.stdout.flush()
    except OSError as error:
        if error.errno not in NO_ROOM:
            raise
        with suppress(OSError):
            sys.stdout.close()  # or Python would try again as it exits, and print the failure
        cause = f"the output cannot be written: {error.strerror}"
        cure = "Make room on that disk, or send the output elsewhere."
        raise InputError(cause, cure, file=error.filename) from error


def run(arguments: list[str]) -> None:
    """Run one command. It always ends in SystemExit, with the code 2 for bad input."""
    if "_GPULEDGER_COMPLETE" in os.environ:  # a shell asks, and Click answers it
        import_module(f"{__name__}.completion")
    try:
        with _room_to_write(), progress_lines.shown():
            command_line(arguments, prog_name="gpuledger")
    except (InputError, MemoryError) as error:
        from gpuledger.cli.output import complain

        cure = "Ask about less time with --start and --end, or allow gpuledger more memory."
        complain(error if isinstance(error, InputError) else InputError("the memory ran out", cure))
        sys.exit(2)


def main() -> None:
    """The program `gpuledger`."""
    # Imports and readers make many small objects that stay; scanning them often only costs time.
    gc.set_threshold(200_000)
    codes: list[int] = []
    atexit.register(_leave, codes)  # first, so that it runs after every other handler
    try:
        run(sys.argv[1:])
    except SystemExit as stop:
        codes += [stop.code] if isinstance(stop.code, int) else []
        raise


def _leave(codes: list[int]) -> None:
    """Skip Python's freeing of every object, which takes a tenth of a short command's time."""
    for code in codes:
        for stream in filter(None, (sys.stdout, sys.stderr)):
            with suppress(OSError, ValueError):
                stream.flush()
        os._exit(code)
