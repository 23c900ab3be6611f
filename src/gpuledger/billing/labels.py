"""What a bill's parts are called."""

import math
from collections.abc import Mapping, Sequence
from decimal import Decimal

from gpuledger.billing.results import Bill, Heading, Item, Job, Line
from gpuledger.config.billing import SYMBOLS
from gpuledger.ledger.wording import titled
from gpuledger.render import dates, numbers

UNPRICED = "unpriced"
STEPS = {
    "ledger_cost": "Cost in the ledger",
    "prices": "Prices above or below cost",
    "unused_commitment": "Committed GPUs that were not there",
    "usage": "Other metered use",
    "invoice": "Difference to the provider's invoice",
    "credits": "Credits",
    "unused_blocks": "Unused blocks, above or below cost",
    "missed_promises": "Credits for missed promises",
    "owners_credits": "Credits to the owners of nodes",
    "adjustments": "Adjustments to closed periods",
    "rounding": "Rounding",
}
_KINDS = {
    "gpu_time": "{} held",
    "gpu_memory": "Memory of {} held",
    "tokens": "Tokens served on {}",
    "input_tokens": "Input tokens on {}",
    "output_tokens": "Output tokens on {}",
    "reserved": "{} reserved and not used",
    "in_block": "{} within the contract's block",
    "beyond_block": "{} beyond the contract's block",
    "maybe_in_block": "{} held, perhaps within the contract's block",
    "unused_block": "{} in the contract's block and not used",
    "missed_promise": "Credit for a missed promise on the block of {}",
    "lent": "Credit for own {} that others used",
    "unallocated": "{} unallocated",
    "leased": "{} unallocated, paid for in tenants' blocks",
    "unavailable": "{} unavailable",
    "unattributed": "{} of unknown holder",
    "suspended": "{} held by suspended jobs",
    "unrecorded": "{} in unrecorded time",
    "unused_commitment": "{} committed and not there",
    "invoice": STEPS["invoice"],
    "usage": "{}",
    "credit": "Credit: {}",
}
_SHARES = {
    "unallocated": "unallocated time",
    "unavailable": "unavailable time",
    "suspended": "suspended jobs' time",
    "unused_commitment": "unused commitments",
    "invoice": "the difference to the provider's invoice",
}
_UNITS = {"GPU-Hours": "GPU-hours", "GB-Hours": "GB-hours", "1000000 Tokens": "million tokens"}


def amount(value: Decimal | None, currency: str) -> str:
    """In full: a bill is never shortened."""
    if value is None:
        return UNPRICED
    return f"{'-' if value < 0 else ''}{SYMBOLS.get(currency, f'{currency} ')}{abs(value):,f}"


def unit_price(item: Item, currency: str) -> str:
    """The item's price; where that varies, its mean."""
    if item.unit_price is None:
        if item.amount is None or item.adjusts or (item.quantity or 0) < 0.01:
            return numbers.DASH
        mean = float(item.amount) / (item.quantity or 1)
        return f"mean {amount(Decimal(f'{mean:.2f}'), currency)}"
    whole, _, fraction = f"{item.unit_price:.8f}".rstrip("0").partition(".")
    return amount(Decimal(f"{whole}.{fraction:0<2}"), currency)


def hours(value: float | None) -> str:
    return numbers.DASH if value is None else numbers.hours(value, 1)


def attainment(share: float | None) -> str:
    """Rounded down, so that a miss never reads as what was promised."""
    return numbers.UNKNOWN if share is None else f"{math.floor(share * 1e5 + 1e-7) / 1e3:g}%"


def quantity(item: Item) -> str:
    """With its unit, such as `12.50 GPU-hours`."""
    if item.quantity is None:
        return numbers.DASH
    return f"{hours(item.quantity)} {_UNITS.get(item.unit or '', item.unit)}"


def group_name(key: Mapping[str, str | None]) -> str:
    """Its values, such as `nlp / ann`, with `(no job)` for those that are None."""
    parts = [value for value in key.values() if value is not None]
    return " / ".join([*parts, "(no job)"] if len(parts) < len(key) else parts)


def line_name(line: Line, timezone: str = "UTC") -> str:
    return group_name(line.key | ({"job": job_name(line.job, timezone)} if line.job else {}))


def job_name(job: Job, timezone: str) -> str:
    """Its id, and for one of several jobs of that id, what tells it from the others."""
    start = f"from {dates.moment(job.start, timezone)[:16]}" if job.start else None
    facts = ", ".join(filter(None, (job.cluster, job.user, start)))
    return f"{job.job_id} ({facts})" if job.shares_id and facts else job.job_id


def statement_title(bill: Bill, line: Line) -> str:
    """A filter on one of the line's own keys takes nothing from it, and so is not named."""
    narrowing = {key: values for key, values in bill.where.items() if key not in line.key}
    return titled(f"Statement for {line_name(line, bill.heading.timezone)}", narrowing)


def reason(item: Item) -> str | None:
    """Why a credit or an adjustment is on the bill."""
    if item.kind == "credit":
        return f"Withdrawn: {item.detail}" if (item.amount or 0) > 0 else item.detail
    if item.adjusts:
        return f"The records of {item.adjusts.name} changed after it was closed"
    return None


def suspension(bill: Bill) -> str:
    return "Charged" if bill.heading.charge_suspended else "Not charged"


def settings(bill: Bill) -> str:
    """Whether suspended time is charged, and the configuration that the bill was made with."""
    text, file = f"Suspended time is {suspension(bill).lower()}.", bill.heading.config_file
    return text if file is None else f"{text} Configuration: {file}"


def shared_out(shares: Sequence[Item], heading: Heading) -> str:
    """How much of a bill's amounts is these shares, which all have an amount, and of what."""
    size = amount(sum(filter(None, (item.amount for item in shares)), Decimal()), heading.currency)
    kinds = {item.kind for item in shares}
    *others, last = (name for kind, name in _SHARES.items() if kind in kinds)
    what = f"{', '.join(others)} and {last}" if others else last
    return f"The amounts include {size} for {what}, shared by {heading.share}."


def item_name(item: Item, share: str) -> str:
    """`share` is the rule of sharing of the bill that holds the item."""
    if item.shared:
        name = f"Share of {_SHARES[item.kind]}, by {item.adjusted_share or share}"
    else:
        unnamed = item.detail == "unknown" and item.kind not in ("usage", "credit")
        name = _KINDS[item.kind].format("GPUs" if unnamed else item.detail)
    return f"Adjustment to {item.adjusts.name}: {name}" if item.adjusts else name


def period(bill: Bill) -> str:
    heading = bill.heading
    return dates.period(heading.period.start, heading.period.end, heading.timezone)


def status(bill: Bill) -> str:
    """Closed, open or under way, and whether anything is missing."""
    heading = bill.heading
    if heading.closed_at:
        return f"Closed on {dates.moment(heading.closed_at, heading.timezone)[:10]}"
    state = "Under way, up to the end of the records" if heading.under_way else "Open"
    if not heading.wholly_recorded:
        return f"{state}, and incomplete: part of the period is unrecorded"
    if heading.unpriced:
        return f"{state}, and incomplete"
    return state if heading.under_way else "Open: late data may still change it"
