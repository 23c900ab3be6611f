"""What every part of a configuration or policy file has in common."""

import difflib
import re
from collections.abc import Callable, Iterable
from datetime import UTC, date, datetime, time, tzinfo
from functools import partial
from types import NoneType
from typing import Annotated, Any, Self, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator
from pydantic_core import PydanticCustomError

from gpuledger.errors import InputError
from gpuledger.parsing import durations, quantities
from gpuledger.records.times import DAWN_MS, DUSK_MS, Window, to_ms


def problem(cause: str, cure: str, *keys: str | int) -> PydanticCustomError:
    """An error for a validator to raise. `keys` lead from the validated value to the fault."""
    return PydanticCustomError("problem", "{cause}", {"cause": cause, "cure": cure, "keys": keys})


def suggest(word: str, choices: Iterable[str]) -> str:
    known = list(choices)
    by_case = {choice.lower(): choice for choice in known}
    close = difflib.get_close_matches(word.lower(), by_case, n=1, cutoff=0.65)
    return f"Did you mean {by_case[close[0]]!r}?" if close else f"Use one of: {', '.join(known)}."


def _typed(read: Callable[[str, str], float], unit: float = 1) -> BeforeValidator:
    """Lets a number also be written as on the command line: 2h, 60%, 500k.

    A plain number stays as it is. What `read` makes of any other text is divided by `unit`.
    """

    def validate(given: Any) -> Any:
        if not isinstance(given, str) or not re.search(r"\d *(?![eE][-+\d])[A-Za-z%]", given):
            return given
        try:
            if "," in given:
                raise InputError(f"{given[:80]!r} has a comma", "Decimals take a point.")
            return read(given, "") / unit
        except InputError as error:
            raise problem(error.cause, error.cure) from None

    return BeforeValidator(validate)


_short_s = partial(durations.duration_s, short=True)
# Each goes last in an `Annotated` number. In a time that is never months, `m` is minutes.
SECONDS = _typed(_short_s)
MINUTES = _typed(_short_s, 60)
LONG_SECONDS = _typed(durations.duration_s)
DAYS = _typed(durations.duration_s, durations.DAY_S)
YEARS = _typed(durations.duration_s, durations.YEAR_S)
SHARE = _typed(quantities.share)
AMOUNT = _typed(quantities.amount)


class Section(BaseModel):
    """Frozen, and unknown keys are errors. A key with no value counts as left out."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        fields = {field.alias or name: field for name, field in cls.model_fields.items()}
        for key in given:
            if key not in fields:
                raise problem("there is no such key", suggest(str(key), fields), key)
        return {
            key: value
            for key, value in given.items()
            if value is not None or NoneType in get_args(fields[key].annotation)
        }


def _moment(given: Any) -> datetime:
    if isinstance(given, date) and not isinstance(given, datetime):
        return datetime.combine(given, time())
    try:
        moment = datetime.fromisoformat(str(given).strip())
        if 1970 <= moment.year < 2200:
            return moment
    except ValueError:
        pass
    cure = "Write it as 2026-03-01, 2026-03-01T14:30 or 2026-03-01T14:30Z."
    raise problem(f"{str(given)[:60]!r} is not a date from 1970 to 2199", cure)


Moment = Annotated[datetime, BeforeValidator(_moment)]


def moment_ms(moment: datetime, zone: tzinfo) -> int:
    return to_ms(moment if moment.tzinfo else moment.replace(tzinfo=zone))


class Dated(Section):
    """A date means its first moment in the local zone, and `until` is exclusive."""

    start: Moment | None = Field(default=None, alias="from")
    until: Moment | None = None

    def span(self, zone: tzinfo) -> Window:
        return Window(
            DAWN_MS if self.start is None else moment_ms(self.start, zone),
            DUSK_MS if self.until is None else moment_ms(self.until, zone),
        )

    def holds_at(self, time_ms: int, zone: tzinfo) -> bool:
        span = self.span(zone)
        return span.start_ms <= time_ms < span.end_ms

    def holds_in(self, window: Window, zone: tzinfo) -> bool:
        span = self.span(zone)
        return span.start_ms < window.end_ms and window.start_ms < span.end_ms

    def edges_ms(self, zone: tzinfo) -> list[int]:
        return [moment_ms(moment, zone) for moment in (self.start, self.until) if moment]

    def shared_span(self, other: "Dated", zone: tzinfo) -> Window | None:
        one, two = self.span(zone), other.span(zone)
        shared = Window(max(one.start_ms, two.start_ms), min(one.end_ms, two.end_ms))
        return shared if shared.start_ms < shared.end_ms else None

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        span = self.span(UTC)
        if span.start_ms >= span.end_ms:
            cure = "`until` is exclusive: give the first day on which this no longer holds."
            raise problem("it is not after `from`", cure, "until")
        return self
