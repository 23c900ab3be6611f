from dataclasses import astuple
from datetime import datetime

import pytest

from gpuledger.records.times import to_ms
from gpuledger.sources.live import Coverage, Reach

HOUR = 3_600_000
REACH = Reach(overlap_ms=HOUR // 4, second_reading_ms=2 * HOUR)


def hours_read(saved, now_h, start_h=None, most=99, end_h=None):
    """The slices of one run, and what it saves."""
    start_h = start_h or (None if saved else now_h - 30)
    coverage = Coverage(
        saved, REACH, start_h and start_h * HOUR, int(now_h * HOUR), end_h and end_h * HOUR
    )
    spans = []
    while len(spans) < most and (span := coverage.next_slice(24 * HOUR)):
        coverage.add(span)
        spans.append(tuple(ms / HOUR for ms in astuple(span)))
    return spans, coverage.saved()


def test_new_time_comes_first_and_then_the_rest_of_a_back_fill():
    first, saved = hours_read({}, 100, start_h=40, most=1)
    assert first == [(96, 100)]  # a slice lies in one UTC day
    assert hours_read(saved, 100.5)[0] == [(99.75, 100.5), (72, 96), (48, 72), (40, 48)]


def test_an_earlier_start_reads_only_what_is_missing():
    _, saved = hours_read({}, 100)
    assert hours_read(saved, 100, start_h=60)[0] == [(99.75, 100), (60, 70)]


def test_the_time_of_an_outage_is_read_again_once_late_records_have_arrived():
    _, saved = hours_read({}, 100)
    after_outage, saved = hours_read(saved, 120)
    soon_after, saved = hours_read(saved, 120.5)
    an_hour_on, saved = hours_read(saved, 121)
    assert (after_outage, soon_after) == ([(98, 120)], [(120, 120.5), (119.75, 120)])
    assert an_hour_on == [(120.25, 121), (98, 120)]


def test_a_clock_that_was_ahead_leaves_no_hole():
    _, saved = hours_read({}, 110)
    _, saved = hours_read(saved, 100)
    assert hours_read(saved, 100.5)[0] == [(99.75, 100.5)]


def test_a_run_with_an_end_reads_its_own_time_and_leaves_later_runs_theirs():
    _, saved = hours_read({}, 100)
    between, saved = hours_read(saved, 100, start_h=10, end_h=40)
    assert between == [(24, 40), (10, 24)]
    assert hours_read(saved, 100.5)[0] == [(99.75, 100.5)]


@pytest.mark.parametrize(
    ("now", "start"),
    [
        ("2026-12-29T07:00Z", "2026-11-01T00:00+14:00"),
        ("2026-03-31T23:00Z", "2026-02-01T00:00+14:00"),
        ("2027-01-01T03:00Z", "2026-11-01T00:00+14:00"),  # still December in America
    ],
)
def test_a_first_run_goes_back_to_the_start_of_last_month_in_every_zone(now, start):
    now_ms, start_ms = (to_ms(datetime.fromisoformat(text)) for text in (now, start))
    assert Coverage({}, REACH, None, now_ms).start_ms == start_ms
