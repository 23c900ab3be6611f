"""What a URL may ask. A name that is not here is refused, since a typo would widen the answer."""

import time
from dataclasses import replace
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, create_model, field_validator, model_validator

from gpuledger.findings import Finding, Findings
from gpuledger.findings.rules import CAUSE_OF
from gpuledger.ledger.keys import KEYS
from gpuledger.ledger.periods import parse_month
from gpuledger.ledger.question import Question
from gpuledger.records.times import DAY_MS, HOUR_MS
from gpuledger.service.errors import Refusal
from gpuledger.service.scope import Scope

FILTER_KEYS = tuple(key for key in KEYS if key != "month")  # `month` sets the window
MOST_PER_PAGE = 1000
Values = Annotated[list[str], Field(default_factory=list, max_length=200)]
Offset = Annotated[int, Field(ge=0, le=10**9)]
JobOrder = Literal["cost", "gpu_hours", "idle", "activity", "coverage", "mfu"]


class _Window(BaseModel):
    model_config = ConfigDict(extra="forbid", str_max_length=2000)

    start: str | None = Field(None, description="ISO 8601 or epoch seconds.")
    end: str | None = Field(None, description="Exclusive.")
    last: str | None = Field(
        None,
        pattern=r"^[1-9][0-9]{0,3}[hd]$",
        description="Such as 24h or 7d: that long, up to `end` or the end of the records.",
    )
    month: list[str] = Field([], max_length=200, description="One, such as 2026-03 or `last`.")

    @model_validator(mode="before")
    @classmethod
    def _drop_blanks(cls, given: dict[str, Any]) -> dict[str, Any]:
        """A form sends its empty fields too."""
        return {
            name: [part for part in value if part] if isinstance(value, list) else value
            for name, value in given.items()
            if value != ""
        }

    def question(self, scope: Scope) -> Question:
        where = {key: values for key in FILTER_KEYS if (values := getattr(self, key))}
        question = Question.parse(scope.zone, self.start, self.end, getattr(self, "by", ()), where)
        if len(set(self.month)) > 1:
            raise Refusal(400, "`month` is given twice", "For several, give `start` and `end`.")
        month = self.month[0] if self.month else None
        if (self.last and self.start) or (month and (self.last or self.start or self.end)):
            raise Refusal(400, "the window is given in two ways", "Keep one.")
        if month:
            window = parse_month(month, scope.zone, time.time_ns() // 1_000_000)
            return replace(question, start_ms=window.start_ms, end_ms=window.end_ms)
        if self.last:
            length_ms = int(self.last[:-1]) * (HOUR_MS if self.last[-1] == "h" else DAY_MS)
            end_ms = scope.extent.end_ms if question.end_ms is None else question.end_ms
            question = replace(question, start_ms=max(end_ms - length_ms, scope.extent.start_ms))
        question.window(scope.extent)
        return question


_FILTERS: dict[str, Any] = dict.fromkeys(FILTER_KEYS, Values)
_Filters = create_model("_Filters", __base__=_Window, **_FILTERS)


class Parameters(_Filters):  # type: ignore[valid-type, misc]
    """A window, and the values to keep of any key."""


class Grouped(Parameters):
    by: Values


class Sorted(Parameters):
    sort: JobOrder = Field("cost", description="Amounts sort downwards, and ratios upwards.")
    offset: Offset = 0


class OfKind(Parameters):
    finding: str | None = Field(None, description="List only this kind, such as idle_holder.")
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
    show: Literal["activity", "mfu"] = "activity"
    offset: Offset = 0
    count: int | None = Field(None, ge=1, le=10**9)

    def rows(self) -> slice:
        return slice(self.offset, self.count and self.offset + self.count)


class Listed(BaseModel):
    format: Literal["json", "csv"] = Field("json", description="CSV has every row, unpaged.")
    offset: Offset = 0
    limit: int = Field(100, ge=1, le=MOST_PER_PAGE)
