"""Predictions to the three digits that they deserve: 70.6B tokens, $47.2M."""

from gpuledger.render import numbers

_SCALES = (("T", 1e12), ("B", 1e9), ("M", 1e6))


def count(value: float | None) -> str:
    if value is None:
        return numbers.UNKNOWN
    value = float(f"{value:.3g}")
    if value >= 1e18:
        return f"{value:.3g}".replace("e+", "e")
    unit, size = next(((unit, size) for unit, size in _SCALES if value >= size), ("", 1))
    return numbers.quantity(value / size) + unit


def money(value: float | None, currency: str) -> str:
    if value is None or value < 1000:
        return numbers.money(value, currency)
    return numbers.money(0, currency).removesuffix("0.00") + count(value)


def ends(low_and_high: tuple[float, float], currency: str | None = None) -> str:
    """`$1.2M–3.4M`; one value where both ends read the same."""
    low, high = map(count, low_and_high)
    if currency:
        low, high = (money(end, currency) for end in low_and_high)
    return low if low == high else f"{low}–{high.lstrip('$€£')}"
