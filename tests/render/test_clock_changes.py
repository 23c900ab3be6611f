"""Steps and ticks keep to local days, also where the clocks change."""

from datetime import datetime
from itertools import pairwise
from zoneinfo import ZoneInfo

import pytest

from gpuledger.ledger.blocks import over_time
from gpuledger.ledger.periods import timeline_starts
from gpuledger.ledger.results import Period
from gpuledger.records.times import Window, from_ms, to_ms
from gpuledger.render import vega
from gpuledger.service import heat_map


def edges(timezone, month):
    """Of two months, in steps of half a day."""
    zone = ZoneInfo(timezone)
    window = Window(*(to_ms(datetime(2026, n, 1, tzinfo=zone)) for n in (month, month + 2)))
    return [from_ms(ms) for ms in (*timeline_starts(window, zone, 130), window.end_ms)]


@pytest.mark.parametrize("month", [3, 10])
def test_steps_begin_at_the_same_local_hours(month):
    zone = ZoneInfo("Europe/Berlin")
    assert [edge.astimezone(zone).hour for edge in edges(zone.key, month)[:-1]] == [0, 12] * 61


@pytest.mark.parametrize("timezone", ["Europe/Berlin", "Australia/Lord_Howe", "Asia/Kolkata"])
def test_ticks_run_to_the_end(timezone, figures):
    moments = edges(timezone, 3)
    assert list(heat_map.ticks(moments, timezone).values())[-2:] == ["18 Apr", "26 Apr"]
    periods = [Period(start, end, figures()) for start, end in pairwise(moments)]
    (chart,) = over_time(periods, timezone).blocks
    assert ">Sun 26 Apr</text>" in vega.svg(chart, narrow=False)
