"""Steps and ticks keep to local days, also where the clocks change."""

from datetime import datetime
from itertools import pairwise
from zoneinfo import ZoneInfo

import pytest

from gpuledger.ledger.periods import timeline_starts
from gpuledger.ledger.results import Period
from gpuledger.records.times import Window, from_ms, to_ms
from gpuledger.render.charts import heat, timeline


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
    assert [label for _, label in heat.ticks(moments, timezone)][-2:] == ["18 Apr", "26 Apr"]
    periods = [Period(start, end, figures()) for start, end in pairwise(moments)]
    assert ">Sun 26 Apr</text>" in str(timeline.timeline(periods, timezone))
