"""Waits and changes, short enough to stand side by side."""

from gpuledger.render.numbers import DASH, UNKNOWN

UNITS_S = {"s": 1, "min": 60, "h": 3600, "d": 86400}
CAUSE_LABELS = {
    "quota": "quota",
    "fragmentation": "fragmentation",
    "no_capacity": "no capacity",
    "order": "the order",
}


def unit_of(seconds: float) -> str:
    return next((unit for unit in reversed(UNITS_S) if seconds >= 2 * UNITS_S[unit]), "s")


def wait(seconds: float | None, *, brief: bool = False) -> str:
    if seconds is None:
        return UNKNOWN
    if 0 < seconds < 0.05:
        return "<0.1 s"
    unit = unit_of(seconds)
    count = seconds / UNITS_S[unit]
    digits = f"{count:,.0f}" if brief and count >= 10 else f"{count:,.1f}".removesuffix(".0")
    return f"{digits} {unit}"


def change(share: float | None) -> str:
    if share is None:
        return DASH
    if share >= 9:
        return f"×{share + 1:,.0f}"
    decimals = 1 if abs(share) < 0.1 or -1 < share < -0.99 else 0
    return f"{share:+.{decimals}%}" if round(share, 3) else "0%"
