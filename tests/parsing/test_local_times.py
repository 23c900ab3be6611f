"""Every reader settles a wall clock's times in one way. Expected values are from `date`."""

from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pytest

from gpuledger.parsing.local_times import LogClock, in_zone, parse_dates, settle
from gpuledger.parsing.times import parse_moment

BERLIN = ZoneInfo("Europe/Berlin")
FIRST_PASS_MS = 1_792_888_200_000  # 2026-10-25 02:30 +02:00
HOUR_MS = 3_600_000


def read(*texts):
    return in_zone(*parse_dates(pa.array(texts)), lambda: BERLIN)


@pytest.mark.parametrize(
    "text",
    [
        "2026-10-25T02:30:00",
        "2026/10/25 02:30:00.000",
        "20261025 02:30:00",
        "25.10.2026 2:30",
        "Oct 25, 2026 2:30 AM",
    ],
)
def test_a_repeated_hour_has_two_passes_in_any_form(text):
    times, changing = read(text)
    assert (times.ms[0], times.second_pass_ms[0]) == (FIRST_PASS_MS, FIRST_PASS_MS + HOUR_MS)
    assert changing.all()


def test_a_skipped_hour_is_read_as_if_clocks_had_not_changed():
    times, changing = read("2026-03-29 02:30:00", "2026-03-29T01:30:00Z")
    assert [*times.ms, *times.second_pass_ms] == [1_774_747_800_000] * 4
    assert changing.tolist() == [True, False]
    assert parse_moment("2026-03-29T02:30", BERLIN) == 1_774_747_800_000


def test_an_order_or_a_length_settles_the_pass():
    times, _ = read("2026-10-25 02:30:00")
    assert times.after(np.array([FIRST_PASS_MS + 1.0]))[0] == FIRST_PASS_MS + HOUR_MS
    start_ms, end_ms = settle(times, times, np.array([float(HOUR_MS)]))
    assert (start_ms[0], end_ms[0]) == (FIRST_PASS_MS, FIRST_PASS_MS + HOUR_MS)


def test_one_date_of_a_log_shows_the_order_of_day_and_month_for_the_rest():
    clock = LogClock(lambda: BERLIN)
    assert np.isnan(clock.to_ms(pa.array(["12/03/2026 01:00:00"]))).all()
    stamps = pa.array(["12/03/2026 01:00:00", "13/03/2026 01:00:00"])
    assert clock.to_ms(stamps).tolist() == [1_773_273_600_000, 1_773_360_000_000]
