"""Serving the application on a port."""

import contextlib
import socket
from collections.abc import Callable

import uvicorn
from fastapi import FastAPI

from gpuledger.errors import InputError


def web_server(app: FastAPI) -> uvicorn.Server:
    # With proxy headers on, a client could pose as the trusted proxy's address.
    settings = uvicorn.Config(
        app, proxy_headers=False, access_log=False, log_level="warning", server_header=False
    )
    return uvicorn.Server(settings)


def listen(app: FastAPI, host: str, port: int, announce: Callable[[str], None]) -> None:
    """Until interrupted. `announce` is given the URL once the port is open."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        cause = f"the dashboard cannot listen on {host} port {port}: {error.strerror}"
        raise InputError(cause, "Choose another --port or --host.") from error
    with listener, contextlib.suppress(KeyboardInterrupt):
        announce(f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}/")
        web_server(app).run([listener])
