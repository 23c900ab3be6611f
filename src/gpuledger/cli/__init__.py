"""The command line. Commands import the library as they run, so that --help stays quick."""

import atexit
import gc
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib import import_module
from typing import Annotated, Any

import typer

from gpuledger.errors import NO_ROOM, InputError

# The module of this package that holds each command, in the order of --help.
_MODULES = {
    "demo": "demo",
    **dict.fromkeys(["report", "job", "findings", "sql"], "ledger"),
    **dict.fromkeys(["import", "compact", "store"], "store"),
    **dict.fromkeys(["collect", "doctor"], "collect"),
    **dict.fromkeys(["bill", "budgets", "energy", "forecast"], "billing"),
    **{name: name for name in ("watch", "replay", "dashboard", "digest", "reclaim")},
    **{name: name for name in ("plan", "policy")},
}


@cache
def command_line(only: str | None = None) -> Any:
    """The parser of all commands, or of `only` this one, which is much quicker to build."""
    app = typer.Typer(
        help="Where every GPU-hour and dollar of a cluster went. Start with: gpuledger demo",
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
        callback=_options,
    )
    for module in [_MODULES[only]] if only else dict.fromkeys(_MODULES.values()):
        import_module(f"{__name__}.{module}").register(app)
    if only:
        app.registered_commands = [one for one in app.registered_commands if one.name == only]
    return typer.main.get_command(app)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"gpuledger {version('gpuledger')}")
        raise typer.Exit


def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None: ...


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
    only = arguments[0] if arguments and arguments[0] in _MODULES else None
    try:
        with _room_to_write():
            command_line(only)(arguments, prog_name="gpuledger")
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
