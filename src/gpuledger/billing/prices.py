"""Choosing the price of each charge."""

from collections.abc import Sequence
from itertools import pairwise

import pyarrow as pa

from gpuledger.config.billing import Price
from gpuledger.ledger.book import Book
from gpuledger.ledger.pricing import era_sql, within
from gpuledger.ledger.serving import tokens_by_job
from gpuledger.records.times import Window

_TEXT, _NUMBER = pa.string(), pa.float64()
_PRICES = pa.schema({"price_id": pa.int64(), "price_unit": _TEXT, "price": _NUMBER})
_MEMORY = pa.schema({"gpu_model": _TEXT, "memory_gb": _NUMBER})


def price_changes_ms(book: Book) -> list[int]:
    """The moments at which a price to teams or tenants begins or ends."""
    prices = *book.config.billing.prices, *book.config.billing.outside_prices
    return [edge_ms for price in prices for edge_ms in price.edges_ms(book.zone)]


class PriceList:
    """Makes the table `prices`, and the SQL that finds a row's `price_id` in it."""

    def __init__(self, book: Book) -> None:
        self._book, billing = book, book.config.billing
        self._inside = len(billing.prices)
        self.prices = [*billing.prices, *billing.outside_prices]
        rows = (
            {"price_id": number, "price_unit": price.unit, "price": getattr(price, price.unit)}
            for number, price in enumerate(self.prices)
        )
        book.db.view_rows("prices", rows, _PRICES)
        outside = [team for one in billing.outside for team in book.names.fitting("team", one)]
        book.db.run("SET VARIABLE outside_teams = ?::VARCHAR[]", [outside])
        book.db.run("""CREATE OR REPLACE TEMP MACRO is_outside(team) AS
            coalesce(list_contains(getvariable('outside_teams'), team), false)""")

    def of_gpus(self, models: Sequence[str]) -> str:
        """Also makes the table `model_memory`."""
        catalog = self._book.config.catalog()
        found = ((model, None if " + " in model else catalog.find(model)) for model in models)
        sizes = ({"gpu_model": model, "memory_gb": gpu and gpu.memory_gb} for model, gpu in found)
        self._book.db.view_rows("model_memory", sizes, _MEMORY)
        return self._choose([price.item is None for price in self.prices], models)

    def of_usage(self) -> str:
        return self._choose([price.item is not None for price in self.prices], ())

    def _choose(self, offered: Sequence[bool], models: Sequence[str]) -> str:
        names, cases = self._book.names, []
        choices: list[list[str]] = []

        def tests(price: Price) -> list[str]:
            span, found = price.span(self._book.zone), []
            for key in ("team", "cluster", "queue", "kind", "item", "gpu_model"):
                if wanted := getattr(price, key):
                    is_model = key == "gpu_model"
                    choices.append(
                        names.models(wanted, models) if is_model else names.fitting(key, wanted)
                    )
                    found.append(f"list_contains(getvariable('choices')[{len(choices)}], {key})")
            if price.per_million_tokens is not None:
                found.append("tokens IS NOT NULL")
            return [*found, f"time_ms >= {span.start_ms}", f"time_ms < {span.end_ms}"]

        for number, price in enumerate(self.prices):
            if offered[number]:
                side = f"is_outside(team) = {number >= self._inside}"
                cases.append(f"WHEN {' AND '.join([side, *tests(price)])} THEN {number}")
        self._book.db.run("SET VARIABLE choices = ?::VARCHAR[][]", [choices])
        return f"CASE {' '.join(cases)} END" if cases else "NULL::BIGINT"


_SERVED = pa.schema({"job_key": pa.int64(), "piece_ms": pa.int64(), "tokens": pa.float64()})
_PACE = """
    CREATE OR REPLACE TEMP TABLE token_pace AS
    SELECT s.job_key, piece_ms, any_value(s.tokens) AS tokens,
        any_value(s.tokens) / sum(allocated_s) AS tokens_per_s
    FROM served s JOIN entries e ON e.job_key = s.job_key AND piece_ms = {era}
    GROUP BY ALL HAVING sum(allocated_s) > 0"""
# Splitting by day moves a job's tokens to the days that served them, and changes no sum.
_DAILY_PACE = """
    CREATE OR REPLACE TEMP TABLE daily_token_pace AS
    WITH held AS (
        SELECT job_key, {era} AS era_ms, {day} AS piece_ms, sum(allocated_s) AS held_s
        FROM entries WHERE allocated_s > 0 GROUP BY ALL
    )
    SELECT h.job_key, h.piece_ms, coalesce(p.tokens * coalesce(s.tokens, 0) / h.held_s
        / nullif(sum(s.tokens) OVER (PARTITION BY h.job_key, era_ms), 0), tokens_per_s)
        AS tokens_per_s
    FROM held h JOIN token_pace p ON p.job_key = h.job_key AND p.piece_ms = era_ms
    LEFT JOIN served_daily s ON s.job_key = h.job_key AND s.piece_ms = h.piece_ms"""


def with_tokens(book: Book, window: Window, cuts_ms: Sequence[int], days_ms: Sequence[int]) -> str:
    """SQL for `entries` with `tokens`, prompt and generated: a job's, spread over its time.

    Prices change at `cuts_ms`. `days_ms` are further cuts, which only the question needs.
    """
    era = piece = _publish_served(book, "served", window, cuts_ms)
    book.db.run(_PACE.format(era=era))
    paces = "token_pace"
    if finer_ms := within(days_ms, window):
        piece = _publish_served(book, "served_daily", window, sorted({*cuts_ms, *finer_ms}))
        book.db.run(_DAILY_PACE.format(era=era, day=piece))
        paces = "daily_token_pace"
    return f"""(
        SELECT e.*, tokens_per_s * allocated_s AS tokens
        FROM entries e LEFT JOIN {paces} p ON p.job_key = e.job_key AND piece_ms = {piece})"""


def _publish_served(book: Book, name: str, window: Window, cuts_ms: Sequence[int]) -> str:
    """Make a view of each job's tokens in each piece, and return SQL for a row's piece."""
    starts_ms = [window.start_ms, *cuts_ms]
    served = [
        {"job_key": job_key, "piece_ms": start_ms, "tokens": sum(counts)}
        for start_ms, end_ms in pairwise([*starts_ms, window.end_ms])
        for job_key, found in tokens_by_job(book, Window(start_ms, end_ms)).items()
        if (counts := [n for n in (found.prompt, found.generated) if n is not None])
    ]
    book.db.view_rows(name, served, _SERVED)
    return era_sql(starts_ms)


def token_warnings(book: Book) -> list[str]:
    if not book.config.billing.by_tokens:
        return []
    texts = []
    if lost := book.db.value("""
            SELECT sum(tokens) FROM served ANTI JOIN token_pace USING (job_key, piece_ms)"""):
        texts.append(f"{lost:,.0f} tokens were served by no known job, and are charged to no one.")
    (row,) = book.db.rows("""
        SELECT sum(gpu_hours) FILTER (kind = 'inference' AND item <> 'tokens') AS other_hours,
            count(*) FILTER (item = 'tokens') AS by_tokens FROM postings WHERE adjusts = ''""")
    if row["other_hours"]:
        texts.append(
            f"{row['other_hours']:,.2f} GPU-hours of inference are charged by time: they have no "
            "token counts, or no token price fits them."
        )
    elif not row["by_tokens"]:
        texts.append("Nothing is charged by the token: no job that such a price fits has counts.")
    return texts
