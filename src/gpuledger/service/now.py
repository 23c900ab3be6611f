"""The page and the API route of `now`. They need no store."""

from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import HTMLResponse, JSONResponse

from gpuledger.config import Config
from gpuledger.errors import InputError
from gpuledger.now.document import now_document
from gpuledger.now.results import Now
from gpuledger.render.document import Document, Headline
from gpuledger.review.asking import plain_id
from gpuledger.service import api, schemas
from gpuledger.service.errors import Refusal
from gpuledger.service.live import Live, no_answer
from gpuledger.service.middleware import SignedIn
from gpuledger.service.pages import frame_of
from gpuledger.service.viewer import Viewer

router = APIRouter()

_NO_SCHEDULER = (
    "this server is not connected to a scheduler",
    "Its operator can list Slurm or Kubernetes under `collect` in gpuledger.yaml.",
)


@router.get("/now", include_in_schema=False)
def page(request: Request, viewer: SignedIn) -> Response:
    """The cluster now, straight from the scheduler."""
    frame = frame_of(request)
    try:
        found = seen_now(request.app.state.live, viewer)
    except Refusal as refusal:  # as a page that goes on refreshing
        problem = Headline(f"{refusal.cause[:1].upper()}{refusal.cause[1:]}", [refusal.cure])
        return HTMLResponse(frame.page(Document("Now", lambda _: [problem]), "Now"))
    document = now_document(found, lambda job: frame.links.job(plain_id(job.job_id), job.cluster))
    return HTMLResponse(frame.page(document, "Now"))


@router.get(
    "/api/v1/now",
    response_model=schemas.Now,
    responses={"default": {"model": schemas.Problem, "description": "Refused"}},
)
def now(
    request: Request,
    viewer: SignedIn,
    format: Annotated[Literal["json", "csv"], Query(description="CSV has the nodes.")] = "json",
) -> Response:
    """The cluster now, straight from the scheduler. Jobs that you may not see are only counted."""
    document = now_document(seen_now(request.app.state.live, viewer))
    if format == "csv":
        return api.download("now", document.rows())
    return JSONResponse(document.as_json())


def seen_now(live: Live, viewer: Viewer, config: Config | None = None) -> Now:
    """`config` may have another zone or rate than the service's."""
    if not live.has_scheduler:
        raise Refusal(503, *_NO_SCHEDULER)
    try:
        found = live.now(config)
    except InputError as error:
        raise no_answer(viewer, error) from error
    if viewer.is_admin:
        return found
    return found.seen_by(lambda job: viewer.may_see(job.user, job.team))
