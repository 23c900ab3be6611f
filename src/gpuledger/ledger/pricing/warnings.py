"""What the rates leave unpriced, and what they assume."""

from typing import Any

from gpuledger.ledger.book import Book
from gpuledger.ledger.pricing.eras import rates_of
from gpuledger.ledger.sizes import money
from gpuledger.records.caveats import Bearing, Caveat, of_figure
from gpuledger.records.times import from_ms

_MOST_NAMED = 8
_ROUTINE_SHARE = 0.01  # of the cost, that may rest on an assumed draw
_GAPS = """
    SELECT gpu_model, cluster, terms, rate IS NULL AS unpriced, bool_and(holder IS NULL) AS unheld,
        bool_or(price_per_kwh IS NULL) AS no_tariff, min(node) AS node,
        min(time_ms) AS first_ms, max(time_ms) AS last_ms,
        sum(if(rate IS NULL, capacity_s, assumed_power_s)) / 3600 AS gpu_hours,
        sum(assumed_power_s * assumed_w) / sum(assumed_power_s) AS mean_w,
        sum(assumed_power_s * assumed_w * pue * price_per_kwh) / 3.6e6 AS assumed_cost
    FROM entries WHERE capacity_s > 0 AND (rate IS NULL OR assumed_power_s > 1e-3)
    GROUP BY gpu_model, cluster, terms, rate IS NULL
    ORDER BY gpu_hours DESC, gpu_model, cluster"""


def price_warnings(book: Book) -> list[str]:
    """What the view `entries` leaves unpriced."""
    if not rates_of(book.config):
        return []
    gaps = book.db.rows(_GAPS)
    unpriced = [gap for gap in gaps if gap["unpriced"]]
    texts: list[str] = [
        of_figure("cost", _unpriced(book, gap), gap["gpu_hours"]) for gap in unpriced[:_MOST_NAMED]
    ]
    if rest := unpriced[_MOST_NAMED:]:
        text = f"These have no rate either: {', '.join(map(_place, rest))}."
        texts.append(of_figure("cost", text, sum(gap["gpu_hours"] for gap in rest)))
    if assumed := [gap for gap in gaps if not gap["unpriced"]]:
        texts.append(_assumed_draw(book, assumed))
    return texts


def _assumed_draw(book: Book, gaps: list[dict[str, Any]]) -> Caveat:
    each = (f"{_gpu_hours(gap)} of {_place(gap)} at {gap['mean_w']:,.0f} W" for gap in gaps)
    cost = sum(gap["assumed_cost"] or 0 for gap in gaps)
    power = f"{money(cost, book.config.currency)} of electricity"
    whole = book.db.value("SELECT sum(capacity_s * rate) / 3600 FROM entries")
    brief = f"{power} is at an assumed draw" if cost <= _ROUTINE_SHARE * whole else None
    return Caveat(
        f"Owned GPUs without power readings are priced at an assumed draw: {'; '.join(each)}, "
        f"which is {power}. Connect power telemetry, or set `watts` and `idle_watts` under "
        "`owned`.",
        Bearing("cost", sum(gap["gpu_hours"] for gap in gaps), cost, brief),
    )


def _unpriced(book: Book, gap: dict[str, Any]) -> str:
    first, last = (
        f"{from_ms(gap[key]).astimezone(book.zone):%Y-%m-%d}" for key in ("first_ms", "last_ms")
    )
    when = f"on {first}" if first == last else f"from {first} to {last}"
    if gap["terms"] and gap["no_tariff"]:
        cure = "They are owned: give `electricity` a price for that cluster and time."
    elif gap["terms"]:
        cure = "They are owned, and their power is unknown: set `watts` under `owned`."
    elif gap["unheld"]:
        cure = "No job held them, so no queue's rate applies: add one without a queue to `rates`."
    else:
        cure = "Add one to `rates`."
    node = "" if gap["node"] == "unknown" else f" (such as on {gap['node']})"
    return (
        f"{_place(gap)} has no rate for {_gpu_hours(gap)} {when}{node}: the cost is unknown. {cure}"
    )


def _place(gap: dict[str, Any]) -> str:
    model = "A GPU of unknown model" if gap["gpu_model"] == "unknown" else gap["gpu_model"]
    return str(model) if gap["cluster"] == "unknown" else f"{model} in {gap['cluster']}"


def _gpu_hours(gap: dict[str, Any]) -> str:
    hours = gap["gpu_hours"]
    return f"{hours:,.0f} GPU-hours" if hours >= 100 else f"{hours:.3g} GPU-hours"
