"""What a URL may ask. A name that is not here is refused, since a typo would widen the answer."""

from collections.abc import Iterable
from dataclasses import replace
from datetime import date, datetime, time, timedelta
from typing import Annotated, Any, Literal

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    ValidationError,
    create_model,
    field_validator,
    model_validator,
)

from gpuledger.errors import InputError
from gpuledger.findings import Finding, Findings
from gpuledger.findings.rules import CAUSE_OF
from gpuledger.ledger.keys import KEYS, TIME_KEYS
from gpuledger.ledger.periods import kept_spans
from gpuledger.ledger.question import Question
from gpuledger.records.times import DAY_MS, HOUR_MS, Window
from gpuledger.service.errors import Refusal
from gpuledger.service.scope import Scope

FILTER_KEYS = tuple(key for key in KEYS if key != "month")  # `month` sets the window
MOST_PER_PAGE = 1000
Values = Annotated[list[str], Field(default_factory=list, max_length=200)]
Offset = Annotated[int, Field(ge=0, le=10**9, description="The number of rows to skip.")]
JobOrder = Literal["cost", "gpu_hours", "idle", "latest", "activity", "coverage", "mfu"]


class _Window(BaseModel):
    model_config = ConfigDict(extra="forbid", str_max_length=2000)

    start: str | None = Field(
        None, description="ISO 8601 or epoch seconds. The default is the start of the records."
    )
    end: str | None = Field(
        None, description="The same for the end, which is not part of the window."
    )
    through: date | None = Field(
        None,
        lt=date(2200, 1, 1),
        description="The last local day, such as `2026-03-07`, in place of `end`.",
    )
    last: str | None = Field(
        None,
        pattern=r"^[1-9][0-9]{0,3}[hd]$",
        description="A length such as `24h` or `7d`, up to `end` or the end of the records.",
    )
    month: list[str] = Field(
        [],
        max_length=200,
        description="One local month, such as `2026-03` or `last`, in place of `start` and `end`. "
        "A month that is under way ends now, except for bills and budgets.",
    )

    @model_validator(mode="before")
    @classmethod
    def _drop_blanks(cls, given: dict[str, Any]) -> dict[str, Any]:
        """A form sends its empty fields too."""
        return {
            name: [part for part in value if part] if isinstance(value, list) else value
            for name, value in given.items()
            if value != ""
        }

    def question(self, scope: Scope, *, whole_month: bool = False) -> Question:
        """A month that is under way ends now, unless it is wanted whole, as a bill wants it."""
        where = {key: values for key in FILTER_KEYS if (values := getattr(self, key))}
        if len(set(self.month)) > 1:
            raise Refusal(400, "`month` is given twice", "For several, give `start` and `end`.")
        month = self.month[0] if self.month else None
        starts, ends = (month, self.last, self.start), (month, self.through, self.end)
        if sum(map(bool, starts)) > 1 or sum(map(bool, ends)) > 1:
            raise Refusal(400, "the window is given in two ways", "Keep one.")
        end: str | datetime | None = self.end
        if self.through:
            end = datetime.combine(self.through + timedelta(days=1), time(), scope.zone)
        by = getattr(self, "by", None)
        question = Question.parse(
            scope.zone, self.start, end, by, where, month, whole_month=whole_month
        )
        if self.last:
            length_ms = int(self.last[:-1]) * (HOUR_MS if self.last[-1] == "h" else DAY_MS)
            end_ms = scope.extent.end_ms if question.end_ms is None else question.end_ms
            question = replace(question, start_ms=max(end_ms - length_ms, scope.extent.start_ms))
        question.window(scope.extent)
        return question

    def page_question(self, scope: Scope) -> Question:
        """With a filter that keeps one stretch of days as its window, which the page then names."""
        question = self.question(scope)
        where = {key: values for key, values in question.where.items() if key not in TIME_KEYS}
        if where != question.where and (window := question.window(scope.extent)):
            match kept_spans(window, scope.zone, question.where):
                case [span]:
                    return Question(span.start_ms, span.end_ms, question.by, where)
        return question


_FILTERS: dict[str, Any] = dict.fromkeys(FILTER_KEYS, Values)
_Filters = create_model("_Filters", __base__=_Window, **_FILTERS)


class Parameters(_Filters):  # type: ignore[valid-type, misc]
    """A window, and the values to keep of any key."""


def window_asked(pairs: Iterable[tuple[str, str]], scope: Scope) -> Window | None:
    """The window of a page with these parameters; None if they are at fault."""
    given: dict[str, Any] = {}
    for name, value in pairs:
        if name in ("start", "end", "through", "last", *TIME_KEYS):
            given[name] = [*given.get(name, ()), value] if name in TIME_KEYS else value
    try:
        window: Window | None = Parameters(**given).page_question(scope).window(scope.extent)
    except (ValidationError, InputError, Refusal):
        return None
    return window


class Grouped(Parameters):
    by: Annotated[Values, Field(description="A key to group by. Repeat it for several.")]


class Sorted(Parameters):
    sort: JobOrder = Field(
        "cost", description="Amounts and times sort from the highest, ratios from the lowest."
    )
    offset: Offset = 0


class OfKind(Parameters):
    finding: str | None = Field(
        None, description="List only this kind, such as `idle_holder`. The totals stay whole."
    )
    offset: Offset = 0

    @field_validator("finding")
    @classmethod
    def _known(cls, kind: str) -> str:
        if kind not in CAUSE_OF:
            raise ValueError(f"the kinds are {', '.join(CAUSE_OF)}")
        return kind

    def listed(self, found: Findings) -> list[Finding]:
        return [one for one in found.findings if self.finding in (None, one.kind)]


class Zoomed(Parameters):
    show: Literal["activity", "mfu"] = Field("activity", description="What the heat map shows.")
    offset: Offset = 0
    count: int | None = Field(None, ge=1, le=10**9, description="The number of rows to show.")

    def rows(self) -> slice:
        return slice(self.offset, self.count and self.offset + self.count)


class Listed(BaseModel):
    format: Literal["json", "csv"] = Field("json", description="CSV has every row, unpaged.")
    offset: Offset = 0
    limit: int = Field(
        100, ge=1, le=MOST_PER_PAGE, description=f"The rows in a page, at most {MOST_PER_PAGE:,}."
    )
