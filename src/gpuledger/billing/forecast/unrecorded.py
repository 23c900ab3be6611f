"""Keeping time that has no records out of a history, where it would read as no demand."""

import numpy as np
from numpy.typing import NDArray

from gpuledger.billing.forecast.methods import DAY, WEEK, Series
from gpuledger.billing.forecast.window import LEAST_HOURS
from gpuledger.errors import InputError
from gpuledger.ledger.book import Book
from gpuledger.ledger.periods import period_text
from gpuledger.ledger.recorded import Gap
from gpuledger.records.times import HOUR_MS, Window

Mask = NDArray[np.bool_]
LONGEST_FILLED = DAY  # hours in a row
_NEGLIGIBLE_MS = HOUR_MS // 12


def recorded_part(
    book: Book, window: Window, clusters: list[str]
) -> tuple[Window, Mask, list[str]]:
    """The latest stretch of the history with no long hole, its unrecorded hours, and notes.

    In: the table `dark_hours`.
    """
    # A trace of durations has no times to vouch for, and is taken whole.
    traces = book.db.value(
        "SELECT list(DISTINCT cluster) FROM holders WHERE start_ms IS NULL AND duration_s > 0"
    )
    gaps = [
        gap for gap in book.recorded.gaps(window, clusters) if gap.cluster not in (traces or ())
    ]
    unknown = _unknown_hours(book, window, gaps)
    if not unknown.any():
        return window, unknown, []
    known = np.flatnonzero(~unknown)
    stretches = np.split(known, np.flatnonzero(np.diff(known) > LONGEST_FILLED + 1) + 1)
    if not (usable := [hours for hours in stretches if len(hours) >= LEAST_HOURS]):
        raise InputError(
            f"the history is too short to tell demand: no {LEAST_HOURS} hours on end are recorded",
            book.recorded.cure(gaps) if gaps else "Add the samples that are missing.",
        )
    first, last = int(usable[-1][0]), int(usable[-1][-1]) + 1
    kept = Window(window.start_ms + first * HOUR_MS, window.start_ms + last * HOUR_MS)
    notes = []
    if len(unknown) - (last - first) > DAY:
        span = period_text(kept, book.zone)
        notes.append(f"The history is {span}, the latest stretch that the records cover.")
    if filled := int(unknown[first:last].sum()):
        notes.append(f"Unrecorded hours ({filled:,}) take the demand of like hours that are known.")
    return kept, unknown[first:last], notes


def stand_in_hours(unknown: Mask) -> NDArray[np.intp]:
    """For each hour, itself; or else the nearest known one, best at that time of the week."""
    chosen, known = np.arange(len(unknown)), np.flatnonzero(~unknown)
    for hour in np.flatnonzero(unknown):
        apart = known - hour
        chosen[hour] = known[np.lexsort((abs(apart), apart % DAY > 0, apart % WEEK > 0))[0]]
    return chosen


def with_stand_ins(gpus: Series, stand_ins: NDArray[np.intp]) -> Series:
    """What is known to have been held in an unrecorded hour still counts."""
    whole: Series = np.maximum(gpus, gpus[stand_ins])
    return whole


def _unknown_hours(book: Book, window: Window, gaps: list[Gap]) -> Mask:
    starts_ms = np.arange(window.start_ms, window.end_ms, HOUR_MS)
    unknown = np.isin(starts_ms, book.db.arrow("FROM dark_hours")["hour_ms"].to_numpy())
    for gap in gaps:
        ends_ms = np.minimum(starts_ms + HOUR_MS, gap.span.end_ms)
        unknown |= ends_ms - np.maximum(starts_ms, gap.span.start_ms) > _NEGLIGIBLE_MS
    return unknown
