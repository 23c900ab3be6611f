"""Latencies, small prices and request rates, as `plan serve` and `plan ladder` spell them."""

import math

from gpuledger.parsing.durations import DAY_S
from gpuledger.render import numbers


def latency(seconds: float) -> str:
    if seconds >= 1:
        return numbers.quantity(round(seconds, 1), "s")
    return numbers.quantity(round(1000 * seconds, 0 if seconds >= 0.01 else 1), "ms")


def two_digits(value: float) -> str:
    """At least two significant digits, however small."""
    return f"{value:,.{max(1 - math.floor(math.log10(value)), 0) if value else 0}f}"


def small_money(value: float | None, currency: str) -> str:
    if not value or value >= 0.1:
        return numbers.money(value, currency)
    return numbers.money(0, currency).removesuffix("0.00") + two_digits(value)


def request_rate(per_s: float) -> str:
    for unit, seconds in (("second", 1), ("minute", 60), ("hour", 3600)):
        if per_s * seconds >= 1:
            return f"{numbers.quantity(round(per_s * seconds, 1))} requests {_an(unit)}"
    return f"{numbers.quantity(per_s * DAY_S)} requests a day"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _an(unit: str) -> str:
    return f"{'an' if unit == 'hour' else 'a'} {unit}"
