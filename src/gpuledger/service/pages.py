"""The pages. They all lie at one level and link relatively, so any proxy prefix works."""

from collections.abc import Callable
from dataclasses import replace
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import HTMLResponse, JSONResponse, RedirectResponse
from pydantic import BaseModel, ConfigDict, Field

from gpuledger.ledger.question import Question
from gpuledger.ledger.search import MOST_FOUND, containing
from gpuledger.records.times import from_ms
from gpuledger.service import bills as money
from gpuledger.service import documents, search, trends
from gpuledger.service.errors import NoSuchJob, Refusal, SeveralJobs
from gpuledger.service.frame import FILTERS, Frame, Links
from gpuledger.service.middleware import JobScope, ViewerScope
from gpuledger.service.parameters import Grouped, OfKind, Parameters, Sorted, Zoomed, window_asked
from gpuledger.service.scope import Scope

router = APIRouter(include_in_schema=False)

Back = Annotated[str, Field(description="The window and filters to hand on to the next page.")]


class JobQuery(Zoomed):
    id: str = Field("", description="Such as `4711`, `4711_3` or `namespace/name`.")
    back: Back = ""


class TrendsQuery(Parameters):
    by: Literal["month", "week", "day"] | None = Field(None, description="The periods' length.")


class FindingsQuery(OfKind):
    habits: Literal["open", "fixed"] | None = Field(
        None, description="List all these habits in place of the findings."
    )


class SearchQuery(BaseModel):
    model_config = ConfigDict(extra="forbid", str_max_length=2000, str_strip_whitespace=True)

    q: str = Field("", description="The text to look for, in any case.")
    back: Back = ""


class SuggestQuery(SearchQuery):
    key: str = Field("", description="The filter, such as `team`. Leave it out for the search box.")


@router.get("/")
def overview(request: Request, scope: ViewerScope, query: Annotated[Grouped, Query()]) -> Response:
    """The overview: three answers, the latest months, the costliest habits, and the ledger.

    With `team` it is that team's, by user. A user who leads no team gets their own jobs.
    """
    question = query.page_question(scope)
    one_team = len(question.where.get("team") or scope.teams or ()) == 1
    own = scope.viewer.held_to(question.where).user is not None
    by = "state" if own else "user" if one_team else "team"
    grouped = replace(question, by=question.by or (by,))

    def draw(frame: Frame) -> str:
        order = "latest" if own else "cost"
        jobs = scope.jobs(replace(question, by=()), order, 0, documents.JOBS_ON_OVERVIEW)
        found = scope.overview(grouped, with_timeline=True)
        months = scope.side_by_side(question) if scope.has_quick_trends() else None
        return documents.overview(frame, found, jobs, trends.section(frame, months), own=own)

    return _page(request, scope, draw)


@router.get("/jobs")
def jobs(request: Request, scope: ViewerScope, query: Annotated[Sorted, Query()]) -> Response:
    """Every job that held GPUs in the window."""
    question = query.page_question(scope)
    found = scope.jobs(question, query.sort, query.offset, documents.JOBS_PER_PAGE)

    def draw(frame: Frame) -> str:
        # Of a few nodes, as a cell of the heat map opens them.
        heat = scope.nodes(question, slice(0, None)) if "node" in question.where else None
        warnings = _warnings(scope, question)
        return documents.jobs(frame, found, query.sort, query.offset, warnings, heat)

    return _page(request, scope, draw)


@router.get("/job")
def job(request: Request, scope: JobScope, query: Annotated[JobQuery, Query()]) -> Response:
    """A job's or array's verdict, findings, attempts and timeline, GPU by GPU.

    If several jobs have had the id, the page offers a link to each.
    """
    job_id, question = query.id.strip(), query.question(scope)
    try:
        found = scope.job(job_id, question, query.rows())
    except (NoSuchJob, SeveralJobs):
        if scope.is_empty:
            raise
        frame, near = frame_of(request, scope), scope.search(job_id)
        address = search.only_match(frame.links, near)
        if address and address != frame.links.here():
            return RedirectResponse(address, 303)
        return HTMLResponse(search.page(frame, near, by_id=True), 200 if near.exact_jobs else 404)
    review = found.review(scope.config)
    # The scheduler's part of it changes while the store stays the same.
    return _page(
        request, scope, lambda frame: documents.job(frame, found, review, query.show), repr(review)
    )


@router.get("/search")
def find(request: Request, scope: ViewerScope, query: Annotated[SearchQuery, Query()]) -> Response:
    """Finds jobs by id or name, arrays, users, teams and nodes. An exact match opens at once."""
    frame, found = frame_of(request, scope), scope.search(query.q)
    if address := search.only_match(frame.links, found):
        return RedirectResponse(address, 303)
    return HTMLResponse(search.page(frame, found))


@router.get("/suggest")
def suggest(scope: ViewerScope, query: Annotated[SuggestQuery, Query()]) -> Response:
    """What the search box or a filter offers as you type: a JSON list of objects with `value`."""
    if not query.key:
        return JSONResponse(search.suggestions(scope.search(query.q)))
    if query.key not in FILTERS:
        raise Refusal(400, "key: there is no such filter", f"They are {', '.join(FILTERS)}.", "key")
    values = containing(scope.values_of(query.key), query.q)[:MOST_FOUND]
    return JSONResponse([{"value": value} for value in values])


@router.get("/trends")
def side_by_side(
    request: Request, scope: ViewerScope, query: Annotated[TrendsQuery, Query()]
) -> Response:
    """Six months side by side, or weeks or days, with each team's idle cost."""
    question = query.page_question(scope)
    found = scope.side_by_side(question, query.by)
    shown = Question(found.window.start_ms, found.window.end_ms, (), question.where)
    return _page(request, scope, lambda frame: trends.page(frame, found, _warnings(scope, shown)))


@router.get("/nodes")
def nodes(request: Request, scope: ViewerScope, query: Annotated[Zoomed, Query()]) -> Response:
    """A heat map of nodes by time, and their outages."""
    question = query.page_question(scope)
    heat = scope.nodes(question, query.rows())

    def draw(frame: Frame) -> str:
        return documents.nodes(frame, heat, query.show, _warnings(scope, question))

    return _page(request, scope, draw)


@router.get("/findings")
def findings(
    request: Request, scope: ViewerScope, query: Annotated[FindingsQuery, Query()]
) -> Response:
    """Habits, savings and waste, each with its evidence and its fix."""
    found, warnings = scope.findings(query.page_question(scope))

    def draw(frame: Frame) -> str:
        listed, desk = query.listed(found), request.app.state.desk
        if query.habits:
            fixed = query.habits == "fixed"
            return documents.habits(frame, found, warnings, query.offset, desk, fixed=fixed)
        return documents.findings(frame, found, listed, warnings, query.offset, desk)

    return _page(request, scope, draw)


@router.get("/bills")
def bills(request: Request, scope: ViewerScope, query: Annotated[Grouped, Query()]) -> Response:
    """The bill, a team's statement, closed periods and budgets."""
    question = query.question(scope, whole_month=True)
    one_team = len(question.where.get("team") or scope.teams or ()) == 1
    bill, budgets = scope.bill(question, with_jobs=one_team), scope.budgets(question)
    closed = scope.closed_periods()
    picks = scope.job_filters(bill, money.jobs_shown(bill))
    return _page(request, scope, lambda frame: money.bills(frame, bill, budgets, closed, picks))


def frame_of(request: Request, scope: Scope | None = None) -> Frame:
    viewer = getattr(request.state, "viewer", None)
    scope = None if scope is None or scope.is_empty else scope
    pairs = tuple(pair for pair in request.query_params.multi_items() if pair[1])
    links = Links(request.scope["path"].lstrip("/"), pairs)
    return Frame(
        links=links,
        signed_in=viewer is not None,
        teams=viewer and viewer.teams,
        can_sign_out=viewer is not None
        and request.app.state.gate.cookie_name(request) in request.cookies,
        generated=request.app.state.generated,
        records=(from_ms(scope.extent.start_ms), from_ms(scope.extent.end_ms)) if scope else None,
        timezone=str(request.app.state.cache.zone),
        user=viewer and viewer.user,
        window=window_asked(links.shared(), scope) if scope else None,
        unconnected=scope.unconnected() if scope else (),
    )


def _warnings(scope: Scope, question: Question) -> list[str]:
    """Those of the overview with the same window and filters, as far as the viewer may see them."""
    return scope.overview(question).report.warnings


def _page(request: Request, scope: Scope, draw: Callable[[Frame], str], key: str = "") -> Response:
    frame = frame_of(request, scope)
    if len(frame.links.pairs) < len(request.query_params.multi_items()):  # a form's blank fields
        return RedirectResponse(frame.links.here(), 303)
    return HTMLResponse(scope.keep((frame, key), lambda: draw(frame)))
