"""The page on which a person turns the mail at a job's end off or on, for themselves."""

from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse

from gpuledger.config import Config
from gpuledger.config.settings import store_of
from gpuledger.errors import InputError
from gpuledger.notify import job_mail
from gpuledger.service.errors import Refusal
from gpuledger.service.middleware import SignedIn
from gpuledger.service.pages import frame_of
from gpuledger.service.viewer import Viewer

router = APIRouter(include_in_schema=False)

Switch = Literal["on", "off"]
_NOBODY = "this sign-in is no person's, so it gets no mail"
_AS_A_PERSON = "Run `gpuledger mail off` on a login node, or sign in with `gpuledger login`."


@router.get("/mail")
def page(request: Request, viewer: SignedIn) -> Response:
    """Shows whether you get a mail when a job of yours ends."""
    config: Config = request.app.state.cache.config
    words, turn = f"{_NOBODY.capitalize()}.", None
    if viewer.user is not None:
        words = switch(config, viewer, None)
        turn = "on" if job_mail.has_opted_out(store_of(config), viewer.user) else "off"
    return HTMLResponse(frame_of(request).render("job_mail", words=words, turn=turn))


@router.post("/mail")
def change(
    request: Request,
    viewer: SignedIn,
    turn: Annotated[Switch, Query(description="The new setting.")],
) -> Response:
    """Turns that mail on or off. It is for a person, so a token gets 403."""
    switch(request.app.state.cache.config, viewer, turn)
    return RedirectResponse("./mail", 303)


def switch(config: Config, viewer: Viewer, turn: Switch | None) -> str:
    """Says which mails the viewer gets from now on. None changes nothing."""
    if viewer.user is None:
        raise Refusal(403, _NOBODY, _AS_A_PERSON)
    try:
        if turn:
            job_mail.set_opted_out(store_of(config), viewer.user, turn == "off")
        return job_mail.setting_in_words(config, viewer.user)
    except InputError as error:  # its words name the store's files
        raise Refusal(503, "the setting cannot be kept now", "Tell the operator.") from error
