"""gpuledger dashboard"""

from functools import partial
from typing import TYPE_CHECKING, Annotated

from gpuledger.cli import options
from gpuledger.cli.commands import Option, command

if TYPE_CHECKING:
    from fastapi import FastAPI

    from gpuledger.config import Config

HOST, PORT = "127.0.0.1", 8650
Host = Annotated[
    str,
    Option(
        metavar="ADDRESS",
        help="The address to listen on. Any other than loopback needs a way to sign in: "
        "MUNGE, tokens or a trusted proxy.",
    ),
]
Port = Annotated[
    int,
    Option(
        metavar="N",
        min=0,
        max=65535,
        help="The port that the dashboard listens on. 0 takes a free one.",
    ),
]


def run(
    *,
    host: Host = HOST,
    port: Port = PORT,
    site: options.PricedSite,
) -> None:
    """Serve the store as web pages, a JSON API and metrics.

    \b
    Example:
      gpuledger dashboard --port 8650
    """

    serve(site.settings(), host, port)


def serve(config: "Config", host: str = HOST, port: int = PORT, generated: bool = False) -> None:
    """Serve `config`'s store until interrupted."""
    from gpuledger.service.app import listen, make_app

    app = make_app(config, host, generated=generated)
    listen(app, host, port, partial(announce, host, app))


def announce(host: str, app: "FastAPI", url: str) -> None:
    """Say where the dashboard is, with its token if it made one."""
    from gpuledger.cli.output import tell
    from gpuledger.service.proofs import is_loopback

    if token := app.state.gate.own_token:
        url += f"?token={token}"
    tell(f"The dashboard is at {url} (Ctrl-C stops it)")
    if not is_loopback(host):
        tell("warning: it speaks plain HTTP. Put a proxy with TLS in front of it.")


COMMANDS = [command(run, "dashboard")]
