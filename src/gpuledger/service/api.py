"""The read-only JSON API. Its keys are those of the commands' --format json."""

import io
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Query, Response
from fastapi.responses import JSONResponse
from pydantic import Field

from gpuledger.billing import export as bill_data
from gpuledger.billing.budgets import document as budgets_data
from gpuledger.findings import export as findings_data
from gpuledger.ledger import export
from gpuledger.records.times import iso_utc
from gpuledger.render import caveats, csv
from gpuledger.review.document import review_part
from gpuledger.service import schemas
from gpuledger.service.documents import parts
from gpuledger.service.errors import MOST_ROWS
from gpuledger.service.middleware import JobScope, ViewerScope
from gpuledger.service.parameters import Grouped, Listed, OfKind, Parameters, Sorted

router = APIRouter(
    prefix="/api/v1",
    responses={
        200: {"content": {"text/csv": {}}},
        "default": {"model": schemas.Problem, "description": "Refused"},
    },
)


class ReportQuery(Grouped, Listed): ...


class JobsQuery(Sorted, Listed): ...


class JobQuery(Parameters, Listed):
    id: str = Field(description="Such as `4711`, `4711_3` or `namespace/name`.")


class BudgetsQuery(Parameters, Listed): ...


class FindingsQuery(OfKind, Listed): ...


class BillQuery(Grouped, Listed):
    items: bool = Field(False, description="In CSV, a row for each item of each line.")


@router.get("/report", response_model=schemas.Report)
def report(scope: ViewerScope, query: Annotated[ReportQuery, Query()]) -> Response:
    """The ledger, without the findings and the standing figures. `groups` is paged."""
    found = scope.overview(query.question(scope))
    as_json = partial(export.report_json, parts=parts(found))
    return _reply("report", query, found.report, as_json, export.report_rows, "groups")


@router.get("/jobs", response_model=schemas.Jobs)
def jobs(scope: ViewerScope, query: Annotated[JobsQuery, Query()]) -> Response:
    """The jobs that held GPUs in the window. `jobs` is paged, in the order of `sort`."""
    whole = query.format == "csv"
    page = (0, MOST_ROWS + 1) if whole else (query.offset, query.limit)
    found = scope.jobs(query.question(scope), query.sort, *page)
    rows = found.rows(export.flat if whole else export.nested)
    if whole:
        return download("jobs", rows)
    return JSONResponse(
        {
            "window": {"start": iso_utc(found.start), "end": iso_utc(found.end)},
            "currency": found.currency,
            "jobs": rows,
            "page": {"offset": query.offset, "limit": query.limit, "total": found.total},
        }
    )


@router.get("/job", response_model=schemas.Job)
def job(scope: JobScope, query: Annotated[JobQuery, Query()]) -> Response:
    """One job or array. `gpus` is paged.

    If several clusters have a job of this id, add `cluster`.
    """
    found = scope.job(query.id, query.question(scope))
    first = review_part(found.review(scope.config), found.report)
    as_json = partial(export.job_json, parts=[first, *parts(found)])
    return _reply("job", query, found.report, as_json, export.job_rows, "gpus")


@router.get("/findings", response_model=schemas.Findings)
def findings(scope: ViewerScope, query: Annotated[FindingsQuery, Query()]) -> Response:
    """Waste, the costliest first. `findings` and `habits` are both paged."""
    found, warnings = scope.findings(query.question(scope))
    found = replace(found, findings=query.listed(found))
    if query.format == "csv":
        return download("findings", findings_data.as_rows(found))
    habits = [habit for habit in found.habits if query.finding in (None, habit.kind)]
    rows = slice(query.offset, query.offset + query.limit)
    shown = replace(found, findings=found.findings[rows], habits=habits[rows])
    page = {"offset": query.offset, "limit": query.limit, "total": len(found.findings)}
    return JSONResponse(findings_data.as_json(shown) | caveats.as_json(warnings) | {"page": page})


@router.get("/bill", response_model=schemas.Bill)
def bill(scope: ViewerScope, query: Annotated[BillQuery, Query()]) -> Response:
    """The bill. `lines` is paged, and amounts are decimal strings."""
    found = scope.bill(query.question(scope, whole_month=True))
    as_rows = bill_data.as_item_rows if query.items else bill_data.as_rows
    return _reply("bill", query, found, bill_data.as_json, as_rows, "lines")


@router.get("/budgets", response_model=schemas.Budgets)
def budgets(scope: ViewerScope, query: Annotated[BudgetsQuery, Query()]) -> Response:
    """The budgets in force at `end`, or at the end of `month`. `budgets` is paged.

    Of the filters, only `team` applies.
    """
    found = scope.budgets(query.question(scope, whole_month=True))
    return _reply("budgets", query, found, budgets_data.as_json, budgets_data.as_rows, "budgets")


def _reply(
    name: str,
    query: Listed,
    result: Any,
    as_json: Callable[[Any], dict[str, Any]],
    as_rows: Callable[[Any], list[dict[str, Any]]],
    paged: str,
) -> Response:
    if query.format == "csv":
        return download(name, as_rows(result))
    body = as_json(result)
    page = {"offset": query.offset, "limit": query.limit, "total": len(body[paged])}
    return JSONResponse(body | {paged: body[paged][query.offset :][: query.limit], "page": page})


def download(name: str, rows: Sequence[Mapping[str, object]]) -> Response:
    text = io.StringIO()
    csv.write(rows, text)
    saved_as = {"Content-Disposition": f'attachment; filename="gpuledger-{name}.csv"'}
    return Response(text.getvalue(), headers=saved_as, media_type="text/csv")
