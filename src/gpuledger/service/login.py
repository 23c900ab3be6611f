"""Signing in and out; and the style and script, which need no signing in."""

from collections.abc import Awaitable, Callable
from typing import Annotated
from urllib.parse import parse_qsl

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import HTMLResponse, JSONResponse, RedirectResponse

from gpuledger.service import frame
from gpuledger.service.access import LINK_S, VISIT_S
from gpuledger.service.errors import Refusal
from gpuledger.service.middleware import SignedIn
from gpuledger.service.pages import frame_of

MOST_FORM_BYTES = 16_384
_KEPT = {"Cache-Control": "max-age=86400"}  # their URLs change with their content

router = APIRouter(include_in_schema=False)


async def token_in_address(
    request: Request, proceed: Callable[[Request], Awaitable[Response]]
) -> Response:
    """Let in whoever follows the printed address. Proxies log addresses, so no other token may."""
    gate, pairs = request.app.state.gate, request.scope["query_string"].split(b"&")
    given = [pair for pair in pairs if pair.startswith(b"token=")]
    if not given or not gate.own_token:
        return await proceed(request)
    # Taken out, so that no link, page or error repeats it.
    request.scope["query_string"] = b"&".join(pair for pair in pairs if pair not in given)
    request.state.token = token = given[0].removeprefix(b"token=").decode(errors="replace")
    response = await proceed(request)
    if is_page(request) and response.status_code != 503 and (cookie := gate.sign_in(token)):
        _remember(request, response, cookie)
    return response


def is_page(request: Request) -> bool:
    """Whether a browser is to be answered, and not a program."""
    path: str = request.scope["path"]
    return path != "/metrics" and path.count("/") <= 1


def sign_in_page(request: Request, then: str, *, failed: bool = False) -> str:
    gate = request.app.state.gate
    ways = {"printed": gate.own_token, "tokens": gate.takes_tokens, "munge": gate.takes_munge}
    return frame.sign_in(frame_of(request), then, [way for way in ways if ways[way]], failed=failed)


def _remember(request: Request, response: Response, cookie: str) -> None:
    # A followed link sends no origin, and the proxy that ends TLS speaks plain HTTP to us.
    public = request.app.state.cache.config.dashboard.url or ""
    origin = request.headers.get("origin")
    over_tls = (
        origin.startswith("https:")
        if origin
        else request.headers.get("x-forwarded-proto") == "https"
        or public.startswith(f"https://{request.headers.get('host')}/")
    )
    name = request.app.state.gate.cookie_name(request)
    response.set_cookie(name, cookie, VISIT_S, path=None, secure=over_tls, httponly=True)


async def read_form(request: Request, cure: str) -> dict[str, str]:
    """The fields of a posted form. `cure` is for one that is too long."""
    body = b""
    async for chunk in request.stream():
        if len(body := body + chunk) > MOST_FORM_BYTES:
            raise Refusal(413, "the form is too long", cure)
    return dict(parse_qsl(body.decode(errors="replace")))


@router.post("/sign-in")
async def sign_in(request: Request) -> Response:
    """Signs a browser in with the form's `token`, and sends it on to the page in `then`."""
    form = await read_form(request, "Send just the token.")
    # Whatever follows ./ is a path on this server.
    then = "./" + form.get("then", "").lstrip("./\\")
    if (cookie := request.app.state.gate.sign_in(form.get("token", ""))) is None:
        return HTMLResponse(sign_in_page(request, then, failed=True), 401)
    response = RedirectResponse(then, 303)
    _remember(request, response, cookie)
    return response


@router.post("/api/v1/link")
def link(request: Request, _: SignedIn) -> Response:
    """Makes the link that `gpuledger login` prints. The answer has `url`, `path` and `life_s`."""
    code, public = (
        request.app.state.gate.link(request),
        request.app.state.cache.config.dashboard.url,
    )
    return JSONResponse(
        {"url": public, "path": f"enter?code={code}" if code else "", "life_s": LINK_S}
    )


@router.get("/enter")
def enter(
    request: Request, code: Annotated[str, Query(description="From that link.")] = ""
) -> Response:
    """Signs a browser in with the link of `gpuledger login`, which works once."""
    if (cookie := request.app.state.gate.enter(code)) is None:
        cause = "this link was used already, or is too old"
        raise Refusal(403, cause, "Run `gpuledger login` for a new one.")
    response = RedirectResponse("./", 303)
    _remember(request, response, cookie)
    return response


@router.post("/sign-out")
async def sign_out(request: Request) -> Response:
    """Signs this browser out."""
    request.app.state.gate.sign_out(request)
    response = RedirectResponse("./", 303)
    response.set_cookie(request.app.state.gate.cookie_name(request), max_age=0, path=None)
    return response


@router.get("/dashboard.css")
def style() -> Response:
    """The pages' style sheet."""
    return Response(frame.style(), headers=_KEPT, media_type="text/css")


@router.get("/dashboard.js")
def script() -> Response:
    """The pages' script."""
    return Response(frame.script(), headers=_KEPT, media_type="text/javascript")
