"""What every part of the configuration has in common: checked values, and dates.

The parts are plain dataclasses, and pydantic is imported only to check what a user gave. Its
import costs a third of DuckDB's, Arrow's and NumPy's together, and building models as much again.
"""

import copy
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import MISSING, asdict, dataclass, field, fields
from datetime import UTC, datetime, tzinfo
from functools import cache, partial
from typing import Annotated, Any, ClassVar, Self, dataclass_transform

from gpuledger.errors import InputError
from gpuledger.parsing import durations, quantities
from gpuledger.parsing.times import moment_ms, to_datetime
from gpuledger.records.times import DAWN_MS, DUSK_MS, Window, overlap

Keys = tuple[str | int, ...]  # the way to a value in the file, such as ("rates", 0, "spot")


def problem(cause: str, cure: str, *keys: str | int) -> ValueError:
    """An error for a check to raise. `keys` lead from the checked value to the fault."""
    from pydantic_core import PydanticCustomError

    return PydanticCustomError("problem", "{cause}", {"cause": cause, "cure": cure, "keys": keys})


def suggest(word: str, choices: Iterable[str]) -> str:
    """The cure for an unknown word: the closest of the choices, or else all of them."""
    from difflib import get_close_matches

    known = list(choices)
    by_case = {choice.lower(): choice for choice in known}
    close = get_close_matches(word.lower(), by_case, n=1, cutoff=0.65)
    return f"Did you mean {by_case[close[0]]!r}?" if close else f"Use one of: {', '.join(known)}."


def refuse_unknown_keys(given: Iterable[str], known: Collection[str]) -> None:
    for key in given:
        if key not in known:
            cure = f"{suggest(str(key), known)} Or remove it."
            raise problem("there is no such key", cure, key)


class Limits:
    """In `Annotated`: pydantic's `ge`, `gt`, `le`, `lt`, `min_length` or `pattern`."""

    def __init__(self, **limits: float | str) -> None:
        self.limits = limits

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> Any:
        return {**handler(source), **self.limits}


class Convert:
    """In `Annotated`: functions that get the value before, and after, its type is checked."""

    def __init__(
        self,
        *,
        before: Callable[[Any], Any] = lambda given: given,
        after: Callable[[Any], Any] = lambda value: value,
    ) -> None:
        self._before, self._after = before, after

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> Any:
        from pydantic_core import core_schema

        typed = core_schema.no_info_before_validator_function(self._before, handler(source))
        return core_schema.no_info_after_validator_function(self._after, typed)


def _typed(read: Callable[[str, str], float], unit: float = 1) -> Convert:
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

    return Convert(before=validate)


_short_s = partial(durations.duration_s, short=True)
# Each goes last in an `Annotated` number. In a time that is never months, `m` is minutes.
SECONDS = _typed(_short_s)
MINUTES = _typed(_short_s, 60)
LONG_SECONDS = _typed(durations.duration_s)
DAYS = _typed(durations.duration_s, durations.DAY_S)
YEARS = _typed(durations.duration_s, durations.YEAR_S)
SHARE = _typed(quantities.share)
AMOUNT = _typed(quantities.amount)
ONE_OR_MANY = Convert(before=lambda given: given if isinstance(given, list) else [given])
Name = Annotated[str, Limits(min_length=1)]
Names = Annotated[list[str], ONE_OR_MANY]
Share = Annotated[float, Limits(ge=0, le=1), SHARE]


@dataclass_transform(frozen_default=True, kw_only_default=True, field_specifiers=(field,))
class Section:
    """A frozen part of the configuration. A key with no value counts as left out.

    The `model_` methods do what those of a pydantic model do.
    """

    __dataclass_fields__: ClassVar[dict[str, Any]]
    __pydantic_config__: ClassVar = {"allow_inf_nan": False}

    def __init_subclass__(cls) -> None:
        # The methods below serve all sections: generating each class's own is ten times slower.
        cls.__doc__ = cls.__doc__ or cls.__name__
        dataclass(cls, init=False, repr=False, eq=False, kw_only=True)

    def __init__(self, **given: Any) -> None:
        if given:
            vars(self).update(vars(self.model_validate(given)))
            return
        for one in fields(self):
            made = one.default if one.default_factory is MISSING else one.default_factory()
            vars(self)[one.name] = made

    @classmethod
    def prepare(cls, given: Any) -> Any:
        """Override to accept other spellings of the section, or to refuse some."""
        return given

    def check(self) -> None:
        """Override to raise a `problem` where the values, each of the right type, do not fit."""

    @classmethod
    def model_validate(cls, given: Any) -> Self:
        section: Self = cls._adapter().validate_python(given)
        return section

    def model_copy(self, *, update: Mapping[str, Any]) -> Self:
        section = copy.copy(self)
        vars(section).update(update)
        return section

    def model_dump(self, *, include: set[str] | None = None, **options: Any) -> dict[str, Any]:
        if options:
            return dict(self._adapter().dump_python(self, include=include, **options))
        return {key: value for key, value in asdict(self).items() if not include or key in include}

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> Any:
        def keys_checked(given: Any) -> Any:
            if isinstance(given, cls) or not isinstance(given := cls.prepare(given), dict):
                return given
            refuse_unknown_keys(given, [one.metadata.get("alias", one.name) for one in fields(cls)])
            return {key: value for key, value in given.items() if value is not None}

        def checked(section: Section) -> Section:
            section.check()
            return section

        # A section's second use is a reference to its `ref`, which so must name the checked form.
        plain = dict(handler.resolve_ref_schema(handler(source)))
        ref, both = plain.pop("ref"), Convert(before=keys_checked, after=checked)
        return {**both.__get_pydantic_core_schema__(source, lambda _: plain), "ref": ref}

    @classmethod
    @cache
    def _adapter(cls) -> Any:
        from pydantic import TypeAdapter

        return TypeAdapter(cls)

    def _items(self) -> tuple[tuple[str, Any], ...]:
        return tuple((one.name, getattr(self, one.name)) for one in fields(self))

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and self._items() == other._items()

    def __hash__(self) -> int:
        return hash(self._items())

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{k}={v!r}' for k, v in self._items())})"

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"{type(self).__name__} is frozen")


def _moment(given: Any) -> datetime:
    try:
        moment = to_datetime(str(given))
        if 1970 <= moment.year < 2200:
            return moment
    except ValueError:
        pass
    cure = "Write it as 2026-03-01, 2026-03-01T14:30 or 2026-03-01T14:30Z."
    raise problem(f"{str(given)[:60]!r} is not a date from 1970 to 2199", cure)


Moment = Annotated[datetime, Convert(before=_moment)]


class Dated(Section):
    """An entry that holds between two dates.

    A date means its first moment in the local zone, and `until` is exclusive.
    """

    start: Moment | None = field(default=None, metadata={"alias": "from"})
    """When the entry begins to apply. By default it always has."""
    until: Moment | None = None
    """The first moment at which the entry no longer applies. By default it has no end."""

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
        """None if the two never hold at once."""
        return overlap(self.span(zone), other.span(zone))

    def check(self) -> None:
        span = self.span(UTC)
        if span.start_ms >= span.end_ms:
            cure = "`until` is exclusive: give the first day on which this no longer holds."
            raise problem("it is not after `from`", cure, "until")
