"""What a user asks of the ledger, checked."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from zoneinfo import ZoneInfo

from gpuledger.config.globs import Glob
from gpuledger.errors import InputError
from gpuledger.ledger.keys import parse_key
from gpuledger.ledger.periods import parse_month
from gpuledger.parsing.times import Moment, parse_moment
from gpuledger.records.times import Window, from_ms, iso_utc, to_ms


@dataclass(frozen=True)
class Question:
    start_ms: int | None = None
    end_ms: int | None = None
    by: tuple[str, ...] = ()
    where: dict[str, list[str]] = field(default_factory=dict)  # any value, of every key

    @staticmethod
    def parse(
        zone: ZoneInfo,
        start: Moment | None = None,
        end: Moment | None = None,
        by: str | Iterable[str] | None = None,
        where: Mapping[str, str | Iterable[str]] | None = None,
        month: str | None = None,
        *,
        whole_month: bool = False,
    ) -> "Question":
        """`month` sets both ends; one that is under way ends now, unless it is wanted whole.

        The values of `where` may be globs.
        """
        if month is not None:
            if start is not None or end is not None:
                cause = "--month and --start or --end both set the period"
                raise InputError(cause, "Give only one.")
            now_ms = to_ms(datetime.now(zone).replace(microsecond=0))
            window = parse_month(month, zone, now_ms)
            start_ms, end_ms = window.start_ms, window.end_ms
            if start_ms >= now_ms and not whole_month:
                raise InputError(f"--month {month} has not begun", "Give an earlier one.")
            start, end = from_ms(start_ms), from_ms(end_ms if whole_month else min(end_ms, now_ms))
        names = [name for text in _many(by or ()) for name in text.split(",")]
        wanted: dict[str, list[str]] = {}
        for key, values in (where or {}).items():
            wanted.setdefault(parse_key(key, "--where"), []).extend(map(Glob, _many(values)))
        return Question(
            None if start is None else parse_moment(start, zone),
            None if end is None else parse_moment(end, zone),
            tuple(dict.fromkeys(parse_key(name, "--by") for name in names)),
            wanted,
        )

    def compared(self, period: str, zone: ZoneInfo) -> "Question":
        """The same question of the period that --compare gives."""
        first, dots, last = period.partition("..")
        if not dots:
            cure = "Write it as --compare 2026-03-01..2026-03-08."
            raise InputError(f"--compare {period!r} is not a period", cure)
        other = Question.parse(zone, first or None, last or None)
        return replace(self, start_ms=other.start_ms, end_ms=other.end_ms)

    def window(self, extent: Window | None) -> Window | None:
        """The window asked for, with an open end taken from the data; None if there is no data."""
        start_ms, end_ms = self.start_ms, self.end_ms
        if extent:
            start_ms = extent.start_ms if start_ms is None else start_ms
            end_ms = extent.end_ms if end_ms is None else end_ms
        if start_ms is None or end_ms is None:
            return None
        if start_ms >= end_ms and (self.start_ms, self.end_ms) != (None, None):
            raise InputError(
                f"the window is empty: it starts at {iso_utc(from_ms(start_ms))} and ends at "
                f"{iso_utc(from_ms(end_ms))}",
                "Give a start before the end; one that is left out is that of the data.",
            )
        return Window(start_ms, end_ms)


def _many(values: object) -> list[str]:
    if isinstance(values, str) or not isinstance(values, Iterable):
        return [str(values)]
    return [str(value) for value in values]
