"""Which week a digest is of."""

from dataclasses import dataclass
from datetime import datetime, time, timedelta

from gpuledger.errors import InputError
from gpuledger.ledger.book import Book
from gpuledger.ledger.question import Question
from gpuledger.ledger.report import window_of
from gpuledger.records.times import HOUR_MS, Window, from_ms, to_ms
from gpuledger.render import dates

_WEEK = timedelta(days=7)  # on the wall clock, so a change of clocks makes it 167 or 169 hours


@dataclass(frozen=True)
class Period:
    key: str  # the same in every rerun
    window: Window  # the part of the week that the records cover
    before: Window | None  # None unless they cover both weeks
    notes: list[str]


def choose_week(book: Book, end_ms: int | None, now_ms: int) -> Period:
    """By default the last that ended, Monday to Monday; failing that, the latest with records."""
    records = window_of(book, Question())

    def monday(time_ms: int) -> datetime:
        day = from_ms(time_ms).astimezone(book.zone).date()
        return datetime.combine(day - timedelta(days=day.weekday()), time(), book.zone)

    def covered(end: datetime) -> Window:
        return Window(max(to_ms(end - _WEEK), records.start_ms), min(to_ms(end), records.end_ms))

    def is_whole(end: datetime) -> bool:
        part = covered(end)
        known_ms = part.end_ms - part.start_ms - sum(g.length_ms for g in book.recorded.gaps(part))
        return known_ms >= to_ms(end) - to_ms(end - _WEEK) - HOUR_MS

    def is_empty(end: datetime) -> bool:
        part = covered(end)
        return part.start_ms >= part.end_ms or not book.recorded.touches(part)

    end = monday(now_ms) if end_ms is None else from_ms(end_ms).astimezone(book.zone)
    span = dates.period(from_ms(records.start_ms), from_ms(records.end_ms), str(book.zone))
    notes = []
    if is_empty(end):
        if end_ms is not None:
            cure = f"Choose another --end: the records run from {span}."
            raise InputError("there are no records of that week", cure)
        end = monday(records.end_ms - 1) + _WEEK
        notes.append("Last week has no records, so this is the latest week that has.")
    if not is_whole(end):
        gaps = book.recorded.gaps(covered(end))
        how = f"they lack {book.recorded.describe(gaps)}" if gaps else f"they run from {span}"
        notes.append(f"The records cover only part of the week: {how}.")
    compares = is_whole(end) and is_whole(end - _WEEK)
    if is_whole(end) and not compares:
        notes.append("There is no trend: the records do not cover the week before.")
    # A week still under way must not use up the turn of the finished one.
    key = f"{to_ms(end)}{'-so-far' if to_ms(end) > now_ms else ''}"
    return Period(key, covered(end), covered(end - _WEEK) if compares else None, notes)
