"""Postings that are not in the ledger: commitments, other usage, credits and the invoice."""

from decimal import Decimal

import pyarrow as pa

from gpuledger.billing.money import to_nanos
from gpuledger.billing.prices import PriceList
from gpuledger.config.dated import moment_ms
from gpuledger.ledger.book import Book
from gpuledger.ledger.prices import rates_of
from gpuledger.records.times import Window
from gpuledger.records.usage import USAGE

_NAMES = ("team", "project", "user", "job")
_CREDITS = pa.schema(
    {
        **dict.fromkeys((*_NAMES, "reason"), pa.string()),
        "time_ms": pa.int64(),
        "amount": pa.decimal128(38, 0),
    }
)
# As in the ledger, null is kept for what no job held.
_OWNER = ", ".join(
    [
        *(f"""coalesce("{key}", 'unknown') AS "{key}\"""" for key in _NAMES),
        *(f"'unknown' AS {key}" for key in ("queue", "kind", "gpu_model", "state", "node")),
        "day, week, time_ms",
    ]
)
# A commitment is lost hour by hour: a busy hour does not make up for a quiet one.
_UNUSED = """
    INSERT INTO postings BY NAME
    WITH committed AS (
        SELECT hour, greatest(hour, $start) AS time_ms,
            $gpus * (least(hour + hour_ms(), $end) - time_ms) / 1000 AS committed_s
        FROM range(floor_to($start, hour_ms()), $end, hour_ms()) hours (hour)
    ), seen AS (
        SELECT floor_to(time_ms, hour_ms()) AS hour, sum(capacity_s) AS seen_s
        FROM entries WHERE pool_id = $rate_id GROUP BY hour
    )
    SELECT 'unused_commitment' AS item, $model AS detail, $model AS gpu_model, $cluster AS cluster,
        day, week, min(time_ms) AS time_ms, 'GPU-Hours' AS unit, $price AS unit_price,
        sum(committed_s - coalesce(seen_s, 0)) / 3600 AS quantity,
        nanos(quantity * $price) AS cost, cost AS amount
    FROM committed LEFT JOIN seen USING (hour) ASOF JOIN calendar ON time_ms >= from_ms
    WHERE committed_s > coalesce(seen_s, 0) + 1e-3 GROUP BY day, week"""
_USAGE = """
    INSERT INTO postings BY NAME
    WITH priced AS (
        SELECT u.*, job_id AS job, price, coalesce(quantity * price, u.amount) AS charge
        FROM (SELECT *, {chosen} AS price_id FROM usage_rows WHERE time_ms >= ? AND time_ms < ?) u
        LEFT JOIN prices USING (price_id)
    )
    SELECT {owner}, coalesce(cluster, 'unknown') AS cluster, 'usage' AS item, item AS detail,
        coalesce(unit, 'Units') AS unit, quantity, price AS unit_price,
        nanos(coalesce(priced.amount, charge)) AS cost, nanos(charge) AS amount,
        if(charge IS NULL, 'the item ' || priced.item || ' has no price', NULL) AS unpriced
    FROM priced ASOF JOIN calendar ON time_ms >= from_ms"""


def post_unused_commitments(book: Book, window: Window) -> None:
    for rate_id, rate in enumerate(rates_of(book.config)):
        span = rate.span(book.zone)
        start_ms, end_ms = max(span.start_ms, window.start_ms), min(span.end_ms, window.end_ms)
        if rate.committed_gpus and start_ms < end_ms:
            terms = {"gpus": rate.committed_gpus, "price": rate.reserved, "rate_id": rate_id}
            scope = {"model": rate.gpu_model or "unknown", "cluster": rate.cluster or "unknown"}
            book.db.run(_UNUSED, {"start": start_ms, "end": end_ms, **terms, **scope})


def post_usage(book: Book, window: Window, prices: PriceList) -> None:
    if book.store.files("usage"):
        book.db.view("usage_rows", book.store.read_all("usage", USAGE))
        sql = _USAGE.format(chosen=prices.of_usage(), owner=_OWNER)
        book.db.run(sql, [window.start_ms, window.end_ms])


def post_credits(book: Book, window: Window) -> None:
    credits = [
        credit.model_dump() | {"time_ms": time_ms, "amount": -to_nanos(credit.amount)}
        for credit in book.config.billing.credits
        if window.start_ms <= (time_ms := moment_ms(credit.date, book.zone)) < window.end_ms
    ]
    if credits:
        book.db.view_rows("credits", credits, _CREDITS)
        book.db.run(f"""
            INSERT INTO postings BY NAME
            SELECT {_OWNER}, 'unknown' AS cluster, 'credit' AS item, reason AS detail, amount,
                0 AS cost
            FROM credits ASOF JOIN calendar ON time_ms >= from_ms""")


def post_invoice(book: Book, window: Window, invoice: Decimal) -> None:
    """What the provider charged beyond, or short of, all that is costed here."""
    book.db.run(
        """INSERT INTO postings BY NAME
        SELECT 'invoice' AS item, ? AS time_ms, gap AS cost, gap AS amount
        FROM (SELECT ?::DECIMAL(38, 6) - coalesce(sum(cost), 0) AS gap FROM postings)""",
        [window.start_ms, to_nanos(invoice)],
    )
