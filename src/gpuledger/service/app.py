"""The web application."""

import contextlib
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from importlib.metadata import version
from urllib.parse import unquote, urlsplit

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, JSONResponse, RedirectResponse
from starlette.exceptions import HTTPException
from starlette.middleware.gzip import GZipMiddleware

from gpuledger.config import Config
from gpuledger.errors import InputError
from gpuledger.service import (
    api,
    commands,
    dismissal_pages,
    frame,
    health,
    login,
    mail,
    metrics,
    middleware,
    now,
    pages,
    problems,
)
from gpuledger.service.access import Gate
from gpuledger.service.cache import Cache
from gpuledger.service.dismissing import Desk
from gpuledger.service.errors import NoPrices, NoRecords, Refusal
from gpuledger.service.live import Live
from gpuledger.service.prefix import StripPrefix
from gpuledger.service.proofs import is_loopback

ROUTERS = (
    pages.router,
    login.router,
    commands.router,
    api.router,
    metrics.router,
    now.router,
    dismissal_pages.router,
    mail.router,
)


def make_app(config: Config, host: str = "127.0.0.1", *, generated: bool = False) -> FastAPI:
    """`host` is the address that it will listen on."""
    gate, local = Gate(config, generated=generated), is_loopback(host)
    url = urlsplit(config.dashboard.url or "")
    names = {name.lower() for name in config.dashboard.host_names}
    if url.hostname and not is_loopback(url.hostname):
        names.add(url.hostname)
    if not gate.is_configured and (names or not local):
        exposed = "dashboard.host_names" if config.dashboard.host_names else "dashboard.url"
        exposed = exposed if local else f"--host {host}"
        raise InputError(
            f"{exposed} would show the dashboard to other machines, and nothing says who may see "
            "which team's jobs and bills",
            "Add dashboard.munge, dashboard.tokens or dashboard.proxy to gpuledger.yaml, or keep "
            "to 127.0.0.1 and use an SSH tunnel.",
        )
    app = FastAPI(
        title="gpuledger",
        version=version("gpuledger"),
        description="Read-only. Numbers are unrounded, ratios 0–1, and null is unknown.",
        openapi_url=None,  # with it go the documentation pages, which load from a CDN
        redirect_slashes=False,
        lifespan=_lifespan,
    )
    app.state.gate, app.state.cache, app.state.generated = gate, Cache(config), generated
    app.state.live, app.state.desk = Live(config), Desk(config)
    app.state.host_names = names if local or config.dashboard.host_names else None
    for router in ROUTERS:
        app.include_router(router)

    @app.get("/api/v1/openapi.json", include_in_schema=False)
    def openapi(_: middleware.SignedIn) -> Response:
        """The OpenAPI description of the JSON API."""
        return JSONResponse(app.openapi())

    for kind in (Refusal, InputError, RequestValidationError, HTTPException, Exception):
        app.add_exception_handler(kind, _refuse)
    app.add_middleware(GZipMiddleware, compresslevel=3)
    app.middleware("http")(login.token_in_address)
    app.middleware("http")(middleware.guard)
    app.add_middleware(StripPrefix, prefix=unquote(url.path))
    return app


@asynccontextmanager
async def _lifespan(app: FastAPI) -> AsyncIterator[None]:
    yield
    app.state.cache.close()


def _refuse(request: Request, error: Exception) -> Response:
    refusal, path = _as_refusal(error), request.scope["path"]
    status, empty = refusal.status, isinstance(refusal, NoRecords)
    headers = {"WWW-Authenticate": "Bearer"} if status == 401 else None
    if path == "/metrics" and (empty or status == 503):
        # The service's own health matters most when the ledger has nothing to show.
        own = health.exposition(request, ledger_readable=False)
        if own or empty:
            return Response(own, media_type=metrics.CONTENT_TYPE)
    if status == 404 and _is_lost_browser(request):
        return RedirectResponse(problems.from_below(path), 303)
    if not login.is_page(request):
        return JSONResponse({"cause": refusal.cause, "cure": refusal.cure}, status, headers)
    if isinstance(error, HTTPException):  # no route has asked who this is
        with contextlib.suppress(Refusal):
            request.state.viewer = request.app.state.gate.viewer(request)
    around = pages.frame_of(
        request, getattr(request.state, "scope", None) if status < 500 else None
    )
    if empty:
        return HTMLResponse(frame.empty(around))
    gate = request.app.state.gate
    if status == 401 and (gate.takes_tokens or gate.takes_munge):
        failed = hasattr(request.state, "token")
        page = login.sign_in_page(request, around.links.here(), failed=failed)
        return HTMLResponse(page, status, headers)
    status = 200 if isinstance(refusal, NoPrices) else status  # the menu leads here
    return HTMLResponse(problems.page(around, refusal), status, headers)


def _is_lost_browser(request: Request) -> bool:
    path = request.scope["path"]
    below = path.count("/") > 1 and not path.startswith("/api/")
    return below and request.method == "GET" and "text/html" in request.headers.get("accept", "")


def _as_refusal(error: Exception) -> Refusal:
    match error:
        case Refusal():
            return error
        case InputError():  # of the request's own words: `Scope` lets no other through
            return Refusal(400, error.cause, error.cure)
        case RequestValidationError():
            fault = error.errors()[0]
            name = next(iter(fault["loc"][1:]), "the query")
            why = "there is no such parameter" if "extra" in fault["type"] else fault["msg"]
            why = why.removeprefix("Value error, ")
            return Refusal(400, f"{name}: {why}", "Correct the address, or leave that out.", name)
        case HTTPException(status_code=405):
            return Refusal(405, "this address does not take that method", "The API is read-only.")
        case HTTPException():
            return Refusal(404, "there is no such page", "Check the address.")
    return problems.FAULT


def web_server(app: FastAPI) -> uvicorn.Server:
    # With proxy headers on, a client could pose as the trusted proxy's address.
    settings = uvicorn.Config(
        app, proxy_headers=False, access_log=False, log_level="warning", server_header=False
    )
    return uvicorn.Server(settings)


def open_port(host: str, port: int) -> socket.socket:
    """A socket that listens there."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family)
    except OSError as error:
        cause = f"the dashboard cannot listen on {host} port {port}: {error.strerror}"
        raise InputError(cause, "Choose another --port or --host.") from error


def url_of(host: str, listener: socket.socket) -> str:
    return f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}/"


def listen(app: FastAPI, host: str, port: int, announce: Callable[[str], None]) -> None:
    """Until interrupted. `announce` is given the URL once the port is open."""
    with open_port(host, port) as listener, contextlib.suppress(KeyboardInterrupt):
        announce(url_of(host, listener))
        web_server(app).run([listener])
