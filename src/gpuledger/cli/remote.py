"""Commands that the service answers, and gpuledger login"""

import json
import os
import re
import sys
from pathlib import Path
from typing import Annotated, Any

from gpuledger.cli import options
from gpuledger.cli.commands import Option, command
from gpuledger.errors import InputError
from gpuledger.render.text import printable

ServerUrl = Annotated[
    str | None,
    Option(
        "--server",
        metavar="URL",
        help="Ask the gpuledger service at this address. `none` asks no service. Default: "
        "`server` in the configuration.",
    ),
]
# A service may colour its text and break its lines. It may do nothing else to a terminal.
_HARMLESS = re.compile(r"(\x1b\[[0-9;]*m|\r?\n)")


def answered(
    name: str,
    server: str | None,
    site: options.Stored,
    source: options.Source | options.Live,
    format: str,
    output: Path | None,
    **asked: Any,
) -> bool:
    """Show the service's answer to a command. False if no service is to be asked.

    `asked` are the command's options, under the names of `service.commands.Asked`.
    """
    if site.store or any(vars(source).values()):
        if server and server != "none":
            cause = "the service answers from its own records, not from those that you name"
            raise InputError(cause, "Leave out either --server, or your files, store or sources.")
        return False
    if os.environ.get("GPULEDGER_STORE") and not server:
        return False
    from gpuledger.cli.output import save, show_warnings
    from gpuledger.client.requests import find_server, post

    if (found := find_server(server, site.config)) is None:
        return False
    asked |= {key: getattr(site, key, None) for key in ("timezone", "rate")} | {"format": format}
    asked["terminal"] = _terminal() if format == "table" and output is None else None
    given = json.dumps({key: value for key, value in asked.items() if value is not None})
    query = {"name": name, "options": given}
    answer = post(found, "api/v1/command", query, {"text", "warnings", "notes"})
    text = answer["text"]
    try:
        if output:
            save(output, text.encode(), "--output")
        elif format == "table":
            sys.stdout.write(_harmless(text))
        else:
            sys.stdout.buffer.write((_harmless(text) if sys.stdout.isatty() else text).encode())
        sys.stdout.flush()
    finally:
        show_warnings(answer["warnings"], answer["notes"])
    return True


def _terminal() -> dict[str, object]:
    from rich.console import Console

    console = Console()
    return {
        "width": console.width,
        "encoding": console.encoding,
        "styled": console.color_system is not None,
        "coloured": not console.no_color,
    }


def _harmless(text: str) -> str:
    parts = _HARMLESS.split(text)
    parts[::2] = map(printable, parts[::2])
    return "".join(parts)


def login(*, server: ServerUrl = None, config: options.ConfigFile = None) -> None:
    """Print a link that signs you in to the dashboard.

    \b
    Example:
      gpuledger login --server http://head:8650
    """
    from gpuledger.cli.output import tell
    from gpuledger.client.requests import find_server, post

    if (found := find_server(server, config)) is None:
        cure = "Give --server URL, or set `server` in gpuledger.yaml."
        raise InputError("no service is named", cure)
    link = post(found, "api/v1/link", {}, {"url", "path", "life_s"})
    print(printable(f"{link['url'] or found.url}{link['path']}"))
    tell(f"Open it within {link['life_s'] // 60} minutes. It works once: share it with nobody.")


COMMANDS = [command(login)]
