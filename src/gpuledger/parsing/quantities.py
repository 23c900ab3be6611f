"""Numbers as people type them: 70B, 15T, $500k, 60%.

Every option and configuration value that takes one is read here. `option` names it in errors.
"""

import re
from collections.abc import Callable, Mapping
from decimal import Decimal

from gpuledger.errors import InputError

_LARGEST = 1e30


def spelled(units: Mapping[str, float]) -> dict[str, float]:
    """One entry for each spelling in keys such as `k|thousand`."""
    return {name: size for names, size in units.items() for name in names.split("|")}


_SCALES = spelled(
    {"": 1, "k|thousand": 1e3, "m|million": 1e6, "b|bn|g|billion": 1e9, "t|trillion": 1e12}
)
_SYMBOLS = {"$": "USD", "€": "EUR", "£": "GBP", "¥": "JPY", "₹": "INR"}
_NUMBER = re.compile(
    r"(?P<digits>[-+]?(?:(?:[1-9]\d{0,2}(?:[,_ ]\d{3})+|\d+)(?:\.\d*)?|\.\d+)(?:e[-+]?\d{1,3})?)"
    r" ?(?P<unit>[a-z%]*)",
    re.ASCII,
)


def amount(text: str, option: str) -> float:
    """A number of zero or more: `2.5`, `1e21`, `1.5M`."""
    return with_unit(text, option, _SCALES, "a number", "2.5, 1,024, 70B or 1e21")


def count(text: str, option: str) -> int:
    """A whole number of one or more: `1,024`, `70B`, `15T`."""
    value = with_unit(text, option, _SCALES, "a count", "1,024, 70B or 15T")
    if value < 1 or not value.is_integer():
        raise InputError(f"{named(text, option)} is not a whole number", "Give 1 or more.")
    return int(Decimal(repr(value)))


def money(text: str, option: str, currency: str = "USD") -> float:
    """`2.50`, `$500k`, `1.2M EUR`. Another currency is refused, never converted."""
    bare = _without_currency(text, option, currency)
    if re.fullmatch(r"[1-9]\d{0,2}\.000", bare):
        cause = f"{named(text, option)} could have a decimal point or a thousands mark"
        raise InputError(cause, "Write it as 500 or 500k.")
    return with_unit(bare, option, _SCALES, "a price", "2.50, 500k or 500,000", typed=text)


def hourly_price(text: str, option: str, currency: str = "USD") -> float:
    """The money for an hour. It seldom runs to thousands, so `1,125` is refused as a decimal."""
    bare = _without_currency(text, option, currency)
    if "," in bare:
        cure = "Decimals take a point, and thousands no mark. Write it as 2.50."
        raise InputError(f"{named(text, option)} is not a price", cure)
    return with_unit(bare, option, _SCALES, "a price", "2.50", typed=text)


def share(text: str, option: str) -> float:
    """From 0 to 1: `60%` or `0.6`."""
    value = with_unit(text, option, {"": 1, "%": 0.01}, "a share", "60% or 0.6")
    if value > 1:
        raise InputError(f"{named(text, option)} is over 100%", "Write it as 60% or 0.6.")
    return value


def change(text: str, option: str) -> float:
    """Growth or decline: `150%`, `-10%`, `0.3`."""
    value = with_unit(text, option, {"": 1, "%": 0.01}, "a change", "30% or -10%", signed=True)
    if abs(value) >= 1 and "%" not in text:
        raise InputError(f"{named(text, option)} has no % sign", "Write it as 30% or -10%.")
    if value <= -1:
        raise InputError(f"{named(text, option)} leaves nothing", "Give more than -100%.")
    return value


def span(text: str, option: str, read: Callable[[str, str], float]) -> tuple[float, float]:
    """One value, or the two ends of a range: `500k-700k`, `3..5y`, `$500–700k`."""
    ends = re.split(r"(?<=[^eE\s])\s*(?:\.\.|–|—|-| to )\s*", text.strip())
    if len(ends) != 2:
        return (read(text, option),) * 2
    first, last = ends
    high = read(last, option)
    # In 500-700k the unit belongs to both ends; in 500,000-1M it does not.
    pattern = r"[^\d.]*([\d,.]*\d)(\D*)"
    left, right = re.fullmatch(pattern, first), re.fullmatch(pattern, last)
    if left and right and not left[2] and right[2]:
        sizes = [amount(end[1], option) for end in (left, right)]
        if sizes[0] <= sizes[1]:
            first += right[2]
        elif sizes[0] < 1000:
            raise InputError(
                f"{named(text, option)} is unclear", "Give both ends a unit: 800k-1.2M."
            )
    if (low := read(first, option)) > high:
        raise InputError(f"{named(text, option)} runs backwards", "Put the lower end first.")
    return low, high


def named(text: str, option: str) -> str:
    """How an error begins. A configuration's value has no `option`: its key is added later."""
    return f"{option} {text[:80]!r}".lstrip()


def with_unit(
    text: str,
    option: str,
    units: Mapping[str, float],
    what: str,
    examples: str,
    *,
    signed: bool = False,
    typed: str | None = None,
) -> float:
    """A number times the size of its unit. Errors quote `typed`, if `text` is only a part of it."""
    given, cure = named(typed or text, option), f"Write it as {examples}."
    match = _NUMBER.fullmatch(" ".join(text.lower().replace("−", "-").split()))
    if not match or match["unit"] not in units:
        if not match and re.search(r"\d,\d", text):
            cure = f"Decimals take a point, and commas group thousands. {cure}"
        raise InputError(f"{given} is not {what}", cure)
    # In decimals, so that 4.1B is a whole number and 7% is 0.07.
    digits = Decimal(re.sub("[,_ ]", "", match["digits"]))
    value = float(digits * Decimal(repr(units[match["unit"]])))
    if value < 0 and not signed:
        raise InputError(f"{given} is negative", cure)
    if abs(value) > _LARGEST:
        raise InputError(f"{given} is too large", cure)
    return value


def _without_currency(text: str, option: str, currency: str) -> str:
    bare = text.strip()
    if re.match(r"$|0\d|\.|,", bare):  # what a shell leaves of $4, $500k, $2.50 or $1,200
        cure = "A shell eats a $ and the digit after it: write 500k or 0.50, or quote '$500k'."
        raise InputError(f"{named(text, option)} is not a price", cure)
    if not (sign := re.search(r"[$€£¥₹]|(?<![A-Za-z])[A-Z]{3}(?![A-Za-z])", bare)):
        return bare
    dollars = sign[0] == "$" and currency in ("CAD", "AUD", "NZD", "SGD", "HKD")
    if _SYMBOLS.get(sign[0], sign[0]) != currency and not dollars:
        cure = f"Give it in {currency}, or set `currency` in the configuration."
        raise InputError(f"{named(text, option)} is not in {currency}", cure)
    return bare.replace(sign[0], "", 1).strip()
