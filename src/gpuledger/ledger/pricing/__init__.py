"""The price of each row of the ledger."""

from gpuledger.config import Config
from gpuledger.ledger.book import Book
from gpuledger.ledger.owners import date_owners
from gpuledger.ledger.pricing.eras import changes_ms, era_sql, rates_of
from gpuledger.ledger.pricing.owned import OwnedCost, owned_cost
from gpuledger.ledger.pricing.tables import publish_rates
from gpuledger.records.times import Window

_DATED = """(
    SELECT e.* REPLACE (
        if(e.holder IS NULL, e.team, coalesce(d.team, 'unknown')) AS team,
        if(e.holder IS NULL, e.project, coalesce(d.project, 'unknown')) AS project)
    FROM unpriced_entries e LEFT JOIN dated_owners d ON d.holder = e.holder AND d.era_ms = {era})"""
_BARE = """
    SELECT *, getvariable('rate')::DOUBLE AS rate, NULL::BOOLEAN AS commitment,
        NULL::VARCHAR AS terms, NULL::BIGINT AS rate_id, NULL::BIGINT AS pool_id,
        0::DOUBLE AS assumed_power_s, NULL::DOUBLE AS assumed_w,
        NULL::DOUBLE AS price_per_kwh, NULL::DOUBLE AS pue, NULL::DOUBLE AS co2_kg_per_kwh
    FROM {rows}"""
_RATED = """
    SELECT e.*, terms IN ('owned', 'reserved') AS commitment, terms, rate_id, pool_id,
        price_per_kwh, pue, co2_kg_per_kwh,
        if(e.holder IS NULL, unheld_w, held_w) AS assumed_w,
        CASE WHEN terms IS DISTINCT FROM 'owned' OR price_per_kwh = 0 THEN 0
            WHEN e.holder IS NULL
                THEN if(unheld_energy_j > 1e-3, least(unheld_unmetered_s, capacity_s), capacity_s)
            ELSE greatest(allocated_s - metered_s, 0) END AS assumed_power_s,
        CASE WHEN terms IS NULL THEN getvariable('rate')::DOUBLE
            WHEN held_only AND e.holder IS NULL THEN 0
            WHEN terms <> 'owned' THEN base_rate
            ELSE base_rate + pue * price_per_kwh / 1000 * (host_w + if(capacity_s > 0,
                (energy_j + unheld_energy_j
                    + if(assumed_power_s > 1e-6, assumed_power_s * assumed_w, 0)) / capacity_s, 0))
        END AS rate
    FROM {rows} e LEFT JOIN place_rates r
        ON r.node_id = e.node_id AND r.gpu_model = e.gpu_model AND r.era_ms = {era}
        AND r.queue = if(list_contains(getvariable('priced_queues'), e.queue), e.queue, '')"""


def has_rates(config: Config) -> bool:
    return config.rate is not None or bool(config.rates)


def rate_cuts_ms(book: Book, window: Window) -> list[int]:
    """The moments at which a price or an owner changes, so that no row spans one."""
    return changes_ms(book.config, book.zone, window)


def price_entries(book: Book, window: Window) -> None:
    """Make the view `all_entries`: `unpriced_entries` with dated owners, and these columns.

    `rate` is money per GPU-hour, or null. `terms` is on_demand, spot, reserved or owned, and
    `commitment` says whether that is paid for whether used or not; both are null for a bare rate.
    `price_per_kwh`, `pue` and `co2_kg_per_kwh` are the row's tariff.
    """
    config, db = book.config, book.db
    eras_ms = [window.start_ms, *rate_cuts_ms(book, window)]
    era, rows, priced = era_sql(eras_ms), "unpriced_entries", _BARE
    db.run("SET VARIABLE rate = ?", [config.rate])
    if any(rule.start or rule.until for rule in config.rules):
        date_owners(db, config.rules, book.zone, eras_ms)
        rows = _DATED.format(era=era)
    if rates_of(config) or config.electricity:
        publish_rates(book, eras_ms)
        priced = _RATED
    db.run(f"CREATE OR REPLACE TEMP VIEW all_entries AS {priced.format(rows=rows, era=era)}")
