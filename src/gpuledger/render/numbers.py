"""Numbers and money as people read them. Nothing above zero is ever rounded to zero."""

from collections.abc import Callable

from gpuledger.config.billing import SYMBOLS

UNKNOWN = "unknown"
DASH = "–"  # not measured, or does not apply

_NOISE = 1e-9  # what sums of floats leave behind


def hours(value: float | None, largest: float | None = None) -> str:
    """`largest` is the largest in the column, so that all of it has the same decimals."""
    if value is None:
        return UNKNOWN
    scale = largest or value
    return fixed(value, 0 if scale >= 1000 or not scale else 2 if scale >= 1 else 4)


def money(value: float | None, currency: str, largest: float | None = None) -> str:
    if value is None:
        return UNKNOWN
    decimals = 0 if (largest or value) >= 1000 else 2
    return fixed(value, decimals, SYMBOLS.get(currency, f"{currency} "))


def quantity(value: float | None, unit: str = "") -> str:
    if value is None:
        return UNKNOWN
    text = fixed(value, 0) if value >= 100 else fixed(value, 2)
    if "." in text:
        text = text.rstrip("0").rstrip(".")
    return f"{text} {unit}".rstrip()


def counted(count: int, noun: str) -> str:
    """`1 job`, `1,200 jobs`."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def percent(ratio: float | None, decimals: int = 0) -> str:
    if ratio is None:
        return UNKNOWN
    step = 10.0**-decimals
    if 100 - step < 100 * ratio < 100 - 1e-6 and round(100 * ratio, decimals) == 100:
        return f">{100 - step:.{decimals}f}%"
    return f"{fixed(100 * ratio, decimals)}%"


def points(now: float | None, then: float | None) -> str:
    """The change in a ratio, in percentage points."""
    if now is None or then is None:
        return DASH
    change = round(100 * (now - then), 1)
    return f"{change:+.1f}" if change else "0.0"


def between(low: float, high: float, spell: Callable[[float], str]) -> str:
    """`$2.38–3.33`, `59–83%`; one value where both ends read the same."""
    first, last = spell(low), spell(high)
    if first == last:
        return first
    if low < 0 or not (first[-1].isdigit() or first[-1] == last[-1] == "%"):
        return f"{first} to {last}"
    symbol = first[: next(at for at, sign in enumerate(first) if sign.isdigit())]
    return f"{first.removesuffix('%')}–{last.removeprefix(symbol)}"


def fixed(value: float, decimals: int, symbol: str = "") -> str:
    if value > _NOISE and not round(value, decimals):
        return f"<{symbol}{10.0**-decimals:.{decimals}f}"
    sign = "-" if round(value, decimals) < 0 else ""
    return f"{sign}{symbol}{abs(value):,.{decimals}f}"
