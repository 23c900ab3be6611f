from datetime import UTC, datetime

import pytest

from gpuledger.render import dates, numbers


@pytest.mark.parametrize(
    ("value", "largest", "text"),
    [
        (None, None, "unknown"),
        (0, None, "0"),
        (657 / 3600, None, "0.1825"),
        (933.34, None, "933.34"),
        (876_000_000, None, "876,000,000"),
        (0.2, 5_000, "<1"),
        (-1e-13, 50, "0.00"),
    ],
)
def test_hours(value, largest, text):
    assert numbers.hours(value, largest) == text


def test_money():
    assert numbers.money(107_520.4, "USD") == "$107,520"
    assert numbers.money(0.001, "EUR") == "<€0.01"
    assert numbers.money(12.5, "CHF") == "CHF 12.50"


def test_a_share_is_not_rounded_to_none_or_all():
    shares = [numbers.percent(ratio) for ratio in (0, 0.001, 0.999, 1, None)]
    assert shares == ["0%", "<1%", ">99%", "100%", "unknown"]


def test_a_period_across_a_change_of_clocks_has_its_real_length():
    start, end = datetime(2026, 3, 28, 23, tzinfo=UTC), datetime(2026, 3, 29, 22, tzinfo=UTC)
    text = dates.period(start, end, "Europe/Berlin")
    assert text == "2026-03-29 to 2026-03-30 Europe/Berlin (23 h)"
