"""What a reader must know before trusting a result, and what to connect to know more."""

from collections.abc import Iterator
from typing import Any

from gpuledger.ledger import data_issues
from gpuledger.ledger.book import Book
from gpuledger.ledger.cloud_costs import has_export
from gpuledger.ledger.pricing import rates_vary
from gpuledger.ledger.recorded import is_notable
from gpuledger.ledger.results import NextStep
from gpuledger.ledger.selection import Row, Selection
from gpuledger.ledger.wording import NODE_LISTS, listing, money, size
from gpuledger.records.caveats import (
    CAPACITY,
    Bearing,
    Caveat,
    as_caveat,
    of_figure,
    routine,
    without,
)
from gpuledger.records.times import Window, from_ms, iso_utc
from gpuledger.store.inbox import waiting_since_ms

_MOST_NOTICES_OF_A_KIND = 10

# A sum, the least of it that is worth a word (in GPU-seconds, and as a share of another), the word.
_AMOUNTS = (
    (
        "overclaimed_s",
        (0, 0, "allocated_s"),
        "Claims of jobs overlap on {nodes}, and were scaled down to the GPUs that exist: {hours} "
        "are not counted twice.",
    ),
    (
        "unheld_active_s",
        (60, 0.02, "active_s"),
        "GPUs that no job held were active for {hours} on {nodes}. Jobs may be missing from "
        "the export, or spread unevenly over their nodes, or `trust_gpu_indices: true` may be "
        "wrong there.",
    ),
    (
        "frozen_s",
        (0, 0, "allocated_s"),
        "The exporter on {nodes} was frozen, with unmoving power or energy readings: {hours} are "
        "unmeasured. Restart it.",
    ),
    (
        "disputed_s",
        (0, 0, "allocated_s"),
        "For {hours} on {nodes}, samples give one GPU two different readings at one instant. The "
        "larger counts where they are within a tenth, and neither otherwise. Tell hosts of one "
        "name apart with --node or --cluster, or leave out the export that is wrong.",
    ),
    (
        "borrowed_s",
        (60, 0.01, "active_s"),
        "Pods on shared GPUs of {nodes} were active for {hours} beyond the shares that they held. "
        "That work is left out of `active`, as it ran in shares that were idle or free.",
    ),
    (
        "stalled_s",
        (1800, 0.001, "active_s"),
        "Suspected stall: {hours} on {nodes} read as fully busy at near-idle power, with no sign "
        "of math, as hung jobs do. That time is active, but not known to be productive.",
    ),
    (
        "idle_at_power_s",
        (600, 0.05, "idle_s"),
        "Utilization reads as idle at working power for {hours} on {nodes}. One of the two "
        "readings is wrong: check the exporter before acting on that idle time.",
    ),
    (
        "unclocked_s",
        (1, 0.01, "rated_s"),
        "For {hours} on {nodes}, tensor activity could not be scaled by the SM clock, which is "
        "missing or has no reference for this GPU model. MFU reads high if they were throttled.",
    ),
    (
        "pooled_s",
        (0, 0.001, "allocated_s"),
        "For {hours} on {nodes}, nothing says which GPUs were whose, so activity is "
        "pooled and ambiguous for each owner. Job labels or GPU indices settle it, once the node's "
        "GPU numbering is known: see `gpuledger doctor`.",
    ),
    (
        "dark_s",
        (60, 0.01, "capacity_s"),
        "{hours} on {nodes} have no samples to show a holder, and are unrecorded.",
    ),
)
# The line that each of those sums puts in doubt.
_FIGURES = {
    "overclaimed_s": "allocated",
    "unheld_active_s": "unallocated",
    "frozen_s": "unmeasured",
    "disputed_s": "unmeasured",
    "stalled_s": "active",
    "unclocked_s": "effective",
    "dark_s": "unrecorded",
    "unlisted_s": "capacity",
}
_UNLISTED = (
    "Jobs held {hours} on {nodes}, which no listing covers at that time. Only the held time counts "
    "as their capacity, and they are left out of occupancy. Add them to the listing."
)

# When an autoscaler removes a node, Kubernetes takes a while to remove the pods that were on it.
_POD_OUTLIVES_NODE_S = 300
_REMOVED_NODES = """
    SELECT node, max(gpus) AS gpus FROM capacity GROUP BY node HAVING max(end_ms) < dusk_ms()"""

_MOST_NAMED = 8
_ROUTINE_SHARE = 0.01  # of the cost, that may rest on an assumed draw
_UNPRICED_OR_ASSUMED = """
    SELECT gpu_model, cluster, coalesce(terms = 'owned', false) AS owned,
        rate IS NULL AS unpriced, bool_and(holder IS NULL) AS unheld,
        bool_or(price_per_kwh IS NULL) AS no_tariff, min(node) AS node,
        min(time_ms) AS first_ms, max(time_ms) AS last_ms,
        sum(if(rate IS NULL, capacity_s, assumed_power_s)) / 3600 AS gpu_hours,
        sum(assumed_power_s * assumed_w) / sum(assumed_power_s) AS mean_w,
        sum(assumed_power_s * assumed_w * pue * price_per_kwh) / 3.6e6 AS assumed_cost
    FROM amounts WHERE capacity_s > 0 AND (rate IS NULL OR assumed_power_s > 1e-3)
    GROUP BY gpu_model, cluster, owned, rate IS NULL
    ORDER BY gpu_hours DESC, gpu_model, cluster"""

_LEAST_UNKNOWN_SHARE = 0.002  # of allocated time; the edges of any export leave about this much


def of_rows(entries: Selection) -> list[str]:
    """All that bears on the ledger's rows in the view `entries`, but for their logs and prices."""
    found = [
        *data_issues.of_entries(entries),
        *of_sums(entries, entries.total),
        *of_window(entries),
        *of_sources(entries.book, entries.window),
    ]
    return without(CAPACITY, found) if holds_only(entries) else found


def of_sums(entries: Selection, total: Row) -> Iterator[str]:
    """About the amounts in these sums that point at a fault, each with its nodes."""
    due = {
        name: text
        for name, (least_s, least_share, whole), text in _AMOUNTS
        if total[name] > max(least_s, least_share * total[whole], 1e-6)
    }
    if entries.knowledge.capacity and total["unlisted_s"]:
        due["unlisted_s"] = _UNLISTED
    excess_s = total["capacity_s"] - total["listed_s"]
    if total["listed_s"] and excess_s > total["listed_s"] * 1e-6:
        named_s = entries.db.value("SELECT sum(unlisted_s) FROM amounts WHERE node <> 'unknown'")
        if not entries.chooses_jobs and (excess_s := excess_s - (named_s or 0)) >= 1:
            yield of_figure(
                "allocated",
                f"Jobs held {size(excess_s)} more than the listed nodes have, and capacity is "
                "raised to match. The listing is incomplete, or jobs are counted twice.",
                excess_s / 3600,
            )
    if not due:
        return
    sums = ", ".join(
        f"sum({name}) AS {name}, sum({name} * rate) / 3600 AS {name}_cost, "
        f"bool_or({name} > 0 AND rate IS NULL) AS {name}_unpriced"
        for name in due
    )
    by_node = entries.db.rows(f"SELECT node, {sums} FROM amounts GROUP BY node")
    for name, text in due.items():
        rows = [row for row in by_node if row[name] > total[name] * 1e-6]
        if name == "unlisted_s":  # jobs of unknown place are taken out of the listed nodes' time
            rows = [row for row in rows if row["node"] != "unknown"]
            removed = entries.db.rows(_REMOVED_NODES) if entries.book.has_pods else []
            usual_s = {row["node"]: row["gpus"] * _POD_OUTLIVES_NODE_S for row in removed}
            rows = [row for row in rows if row[name] > usual_s.get(row["node"], 0)]
        nodes = [row["node"] for row in sorted(rows, key=lambda row: (-row[name], row["node"]))]
        if nodes:
            gpu_s, priced = sum(row[name] for row in rows), entries.knowledge.rates
            priced = priced and not any(row[f"{name}_unpriced"] for row in rows)
            cost = sum(row[f"{name}_cost"] for row in rows) if priced else None
            hours = size(gpu_s, cost, entries.book.config.currency)
            words = text.format(hours=hours, nodes=listing(nodes))
            yield of_figure(_FIGURES.get(name, "idle"), words, gpu_s / 3600, cost)


def of_window(entries: Selection) -> Iterator[str]:
    """About unrecorded time and stale rollups. They name no job or team."""
    yield from _of_gaps(entries)
    if entries.book.store.files("resolved") and not entries.book.has_rollups:
        yield routine(
            "The store's rollups are out of date: `gpuledger compact` makes this faster",
            "The store's rollups were made with other settings or another release, so this was "
            "worked out from raw records. `gpuledger compact` rebuilds them.",
        )


def of_sources(book: Book, window: Window | None) -> list[str]:
    """What the readers said of the records that bear on the window, and `of_store`."""
    by_code: dict[str, dict[str, None]] = {}
    for notice in sorted(book.store.manifest.notices):
        if window is None or (
            notice.start_ms <= window.end_ms and notice.end_ms >= window.start_ms
        ):
            by_code.setdefault(notice.code, {})[notice.text] = None
    texts = list(of_store(book, window))
    # A month's daily exports often reach past what Prometheus keeps.
    if len(empty := by_code.get("no_samples", {})) > 1:
        names = listing([text.partition(" holds no samples")[0] for text in empty], 3)
        text = f"{len(empty):,} files hold no samples: {names}. Check their periods."
        by_code["no_samples"] = {text: None}
    for code, found in by_code.items():
        texts += [as_caveat(code, text) for text in list(found)[:_MOST_NOTICES_OF_A_KIND]]
        if (more := len(found) - _MOST_NOTICES_OF_A_KIND) > 0:
            texts.append(
                as_caveat(code, f"There are {more:,} more warnings of that kind ({code}).")
            )
    return texts


def of_store(book: Book, window: Window | None) -> Iterator[str]:
    """What the store does not show yet, or no longer."""
    if (since_ms := waiting_since_ms(book.store.manifest)) is not None:
        waiting = f"Records collected after {iso_utc(from_ms(since_ms // 1000 * 1000))} are waiting"
        yield routine(
            f"{waiting} for `gpuledger compact`",
            f"{waiting}, and are not counted yet. `gpuledger compact` adds them now.",
        )
    if window and book.expired.inside(window):
        expired = f"Samples before {from_ms(book.expired.end_ms):%Y-%m-%d} (UTC) have expired"
        yield routine(
            f"{expired}, so that time is in whole hours",
            f"{expired}, and that time stands as it was rolled up. In it, times are rounded up to "
            "whole hours, a job's GPUs are not told apart, and findings skip jobs that the window "
            "cuts in mid-day.",
        )


def price_warnings(entries: Selection) -> list[str]:
    """What the rates leave unpriced in these rows, and what they assume."""
    book = entries.book
    if not rates_vary(book):
        return []
    gaps = book.db.rows(_UNPRICED_OR_ASSUMED)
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


def next_steps(entries: Selection, total: Row) -> Iterator[NextStep]:
    """What to connect, to learn what these sums leave unknown."""
    least_s = total["allocated_s"] * _LEAST_UNKNOWN_SHARE
    if not entries.knowledge.capacity and not entries.book.of_logs_alone:
        yield NextStep("capacity", None, f"Add {NODE_LISTS}.")
    if total["unmeasured_s"] > least_s:
        action = (
            f"Check the GPU exporter on {_worst_nodes(entries, 'unmeasured_s')}."
            if total["measured_s"]
            else "Add GPU telemetry from dcgm-exporter, AMD's exporter or nvidia-smi."
        )
        if entries.book.of_logs_alone:
            action = "To tell idle time from busy, run it as `gpuledger watch -- COMMAND`."
        yield NextStep("unmeasured", total["unmeasured_s"] / 3600, action)
    ratable = "if(kind = 'hpc', 0, unrated_s)"
    if (
        total["unrated_s"] > least_s
        and (unrated_s := entries.db.value(f"SELECT sum({ratable}) FROM entries")) > least_s
    ):
        where = f" on {_worst_nodes(entries, ratable)}" if total["rated_s"] else ""
        counters = "DCGM_FI_PROF_PIPE_TENSOR_ACTIVE and DCGM_FI_DEV_SM_CLOCK"
        action = f"Export {counters}{where}, or add training logs."
        yield NextStep("unrated", unrated_s / 3600, action)
    if not entries.knowledge.rates:
        yield NextStep("cost", None, "Give the price of a GPU-hour with --rate.")


def holds_only(entries: Selection) -> bool:
    """Whether the filter keeps jobs alone, and no time on nodes that their team owns."""
    return entries.chooses_jobs and entries.total["capacity_s"] - entries.total["allocated_s"] < 1


def _of_gaps(entries: Selection) -> Iterator[str]:
    window, recorded, where = entries.window, entries.book.recorded, entries.where
    gaps = recorded.gaps(window, entries.book.names.wanted("cluster", where.get("cluster", [])))
    if entries.knowledge.jobs and is_notable(gaps, window):
        gpu_s, cost = entries.total["unrecorded_s"], entries.total["unrecorded_cost"]
        amount = size(gpu_s, cost, entries.book.config.currency)
        effect = f"{amount} are unrecorded" if gpu_s else "use may be missing"
        missing, cure = recorded.describe(gaps), recorded.cure(gaps)
        text = f"The records do not cover {missing}, so {effect}. {cure}"
        # Jobs that ran then are missing, so it bears on every team's figures.
        yield of_figure("allocated", text, gpu_s / 3600 or None, cost or None)


def _assumed_draw(book: Book, gaps: list[dict[str, Any]]) -> Caveat:
    each = (f"{_gpu_hours(gap)} of {_place(gap)} at {gap['mean_w']:,.0f} W" for gap in gaps)
    cost = sum(gap["assumed_cost"] or 0 for gap in gaps)
    power = f"{money(cost, book.config.currency)} of electricity"
    whole = book.db.value("SELECT sum(capacity_s * rate) / 3600 FROM amounts")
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
    if gap["owned"] and gap["no_tariff"]:
        cure = "They are owned: give `electricity` a price for that cluster and time."
    elif gap["owned"]:
        cure = "They are owned, and their power is unknown: set `watts` under `owned`."
    elif has_export(book):
        cure = "The cost export has none for them: import a later one, or add one to `rates`."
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


def _worst_nodes(entries: Selection, amount: str) -> str:
    rows = entries.db.rows(f"""
        SELECT node FROM entries GROUP BY node
        QUALIFY sum({amount}) > max(sum({amount})) OVER () / 10
        ORDER BY sum({amount}) DESC, node""")
    return listing([row["node"] for row in rows], 3)
