"""The page that lists dismissals, and the forms on it that make one and take one back."""

import hmac
import secrets
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from datetime import date, datetime, timedelta
from typing import Annotated

from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse

from gpuledger.config.findings import KINDS
from gpuledger.errors import InputError
from gpuledger.findings import dismissals
from gpuledger.findings.dismissals import StoredDismissal
from gpuledger.findings.wording import kind_name
from gpuledger.service.dismissing import KEYS_OF, Desk
from gpuledger.service.errors import Refusal
from gpuledger.service.frame import Links
from gpuledger.service.login import read_form
from gpuledger.service.middleware import SignedIn
from gpuledger.service.pages import frame_of
from gpuledger.service.viewer import Viewer
from gpuledger.store import manifest

USUAL_DAYS, MOST_DAYS, LONGEST_REASON, MOST_KEPT = 30, 366, 500, 1000
_AGAIN = "Go back to the findings, and choose Dismiss again."
_NOT_YOURS = "`findings.dismissed_by` in gpuledger.yaml says who may."

router = APIRouter(include_in_schema=False)


async def _checked_form(request: Request, viewer: SignedIn) -> dict[str, str]:
    form = await read_form(request, "Give a shorter reason.")
    expected = request.app.state.desk.form_key(viewer)
    if not hmac.compare_digest(form.get("form_key", "").encode(), expected.encode()):
        cause = "this form is from another site, or from before the server restarted"
        raise Refusal(403, cause, "Load the page again, and send it once more.")
    return form


Form = Annotated[dict[str, str], Depends(_checked_form)]


@router.get("/dismissals")
def page(request: Request, viewer: SignedIn) -> Response:
    """The dismissals in force that you may see, and the form that makes one.

    The **Dismiss…** link beside a finding opens that form, and names the finding in the address.
    """
    desk: Desk = request.app.state.desk
    asked, today = request.query_params, _today(request)
    viewer.narrow({"team": asked.getlist("team")} if "team" in asked else {})
    new = None
    if "of" in asked:
        kind, about = _target(desk, viewer, asked)
        new = {"of": asked["of"], "finding": kind, **about}
    listed = [
        (one, desk.may_change(viewer, one.kind, one.about))
        for one in _in_force(desk, viewer, today)
        if desk.may_see(viewer, one.kind, one.about)
    ]
    configured = [one for one in desk.configured if viewer.is_admin and one.until >= today]
    frame = replace(frame_of(request), links=_links(request))
    return HTMLResponse(
        frame.render(
            "dismissals",
            new=new,
            listed=listed,
            configured=configured,
            describe=describe,
            kind_name=kind_name,
            form_key=desk.form_key(viewer),
            days=[today + timedelta(days) for days in (0, USUAL_DAYS, MOST_DAYS)],
            longest_reason=LONGEST_REASON,
        )
    )


@router.post("/dismiss")
def dismiss(request: Request, viewer: SignedIn, form: Form) -> Response:
    """Dismisses a finding or a habit. `findings.dismissed_by` says who may.

    The form has `reason`, `until`, and a `form_key` that only the page `/dismissals` gives.
    """
    desk: Desk = request.app.state.desk
    today, (kind, about) = _today(request), _target(desk, viewer, request.query_params)
    reason = " ".join(form.get("reason", "").split())
    if not 0 < len(reason) <= LONGEST_REASON:
        cure = f"Go back, and give one of at most {LONGEST_REASON} characters."
        raise Refusal(400, "a dismissal needs a reason", cure)
    try:
        until = date.fromisoformat(form.get("until", ""))
    except ValueError:
        until = date.min
    if not today <= until <= today + timedelta(MOST_DAYS):
        cure = f"Go back, and choose a day such as {today + timedelta(USUAL_DAYS)}."
        raise Refusal(400, "a dismissal ends between today and a year from now", cure)
    if len(_in_force(desk, viewer, today)) >= MOST_KEPT:
        raise Refusal(400, f"the store keeps at most {MOST_KEPT:,} dismissals", "Take one back.")
    now_ms = time.time_ns() // 1_000_000
    one = StoredDismissal(secrets.token_hex(8), kind, about, reason, until, viewer.user, now_ms)
    with _using_store(viewer):
        dismissals.dismiss(desk.store, one, today)
    return RedirectResponse(_links(request).here(), 303)


@router.post("/take-back")
def take_back(request: Request, viewer: SignedIn, form: Form) -> Response:
    """Takes back the dismissal whose `id` is in the form. The same people may."""
    desk: Desk = request.app.state.desk
    for one in _in_force(desk, viewer, _today(request)):
        # Another team's is treated as one that is gone already.
        if one.id == form.get("id") and desk.may_see(viewer, one.kind, one.about):
            if not desk.may_change(viewer, one.kind, one.about):
                raise Refusal(403, "this dismissal is not yours to take back", _NOT_YOURS)
            with _using_store(viewer):
                dismissals.take_back(desk.store, one.id)
    return RedirectResponse(_links(request).here(), 303)


def _links(request: Request) -> Links:
    """With the window and filters of the findings that the reader came from."""
    back = request.query_params.get("back")
    return Links("dismissals", (("back", back),) if back else ())


def describe(about: Mapping[str, str]) -> str:
    """What a dismissal made on the page covers."""
    if "team" not in about:
        pool = " ".join(filter(None, ["pool", about["cluster"], about["gpu_model"]]))
        return f"node {about['node']}" if about["node"] else about["name"] or pool
    team = about["team"] and f"team {about['team']}"
    owner = " in ".join(filter(None, [about["user"], team])) or "no known owner"
    if "job" in about:
        return f"job {about['job']}" + f" ({about['name']})" * bool(about["name"]) + f" of {owner}"
    return f"every job {'named ' + about['name'] if about['name'] else 'without a name'} of {owner}"


def _target(desk: Desk, viewer: Viewer, given: Mapping[str, str]) -> tuple[str, dict[str, str]]:
    """The kind and the keys of what is to be dismissed, if the viewer may."""
    kind, keys = given.get("finding", ""), KEYS_OF.get(given.get("of", ""))
    if kind not in KINDS or keys is None:
        raise Refusal(400, "this names no finding", _AGAIN)
    about = {key: given.get(key, "") for key in keys}
    if not desk.may_change(viewer, kind, about):
        raise Refusal(403, "this finding is not yours to dismiss", _NOT_YOURS)
    return kind, about


def _in_force(desk: Desk, viewer: Viewer, today: date) -> list[StoredDismissal]:
    with _using_store(viewer):
        return [one for one in dismissals.stored(manifest.load(desk.store)) if one.until >= today]


def _today(request: Request) -> date:
    return datetime.now(request.app.state.cache.zone).date()


@contextmanager
def _using_store(viewer: Viewer) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        if viewer.is_admin:
            raise Refusal(503, error.cause, error.cure) from error
        raise Refusal(503, "the store cannot be used now", "An admin is shown why.") from error
