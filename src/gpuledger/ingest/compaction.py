"""Bringing a store up to date: merging what waits, rebuilding rollups and expiring samples."""

import time
from dataclasses import dataclass
from pathlib import Path

from gpuledger.billing.closed import closed_bills
from gpuledger.billing.prices import price_changes_ms
from gpuledger.config import Config
from gpuledger.config.settings import store_of, zone_of
from gpuledger.errors import InputError
from gpuledger.ledger import expiry, periods, pricing, rollups
from gpuledger.ledger.book import Book, open_book
from gpuledger.records.times import Window
from gpuledger.store import damage, format_1_spans, inbox
from gpuledger.store.expired import Expired
from gpuledger.store.snapshot import Snapshot
from gpuledger.store.transaction import Transaction, Workers, writing


@dataclass(frozen=True)
class Compacted:
    store: Path
    merged_rows: int
    rebuilt_files: int
    expired: Expired


def filled_store(config: Config) -> Path:
    """The store's folder, for a command that must not make one."""
    store = Snapshot.open(store_of(config))
    if not store.manifest.files:
        cure = "Fill it with `gpuledger import` or `gpuledger collect`, or choose another --store."
        raise InputError("the store is empty", cure, file=store.folder)
    return store.folder


def compact(config: Config, workers: Workers | None = None) -> Compacted:
    """Also reads every file, to find damage."""
    with writing(filled_store(config), workers) as transaction:
        rebuilt_files = damage.drop_damaged_rollups(transaction)
        merged_rows = sum(file.row_count for file in transaction.files(inbox.KIND))
        merge(transaction, config)
        _expire(transaction, config)
    return Compacted(
        transaction.folder, merged_rows, rebuilt_files, Expired.of(transaction.manifest)
    )


def compact_if_due(config: Config, *, may_expire: bool) -> None:
    def is_due(store: Snapshot) -> bool:
        if (since_ms := inbox.waiting_since_ms(store.manifest)) is not None:
            # A clock that was set back must not put it off.
            return not 0 <= time.time() - since_ms / 1000 < config.compact_after_s
        return may_expire and expiry.is_due(store, config)

    if is_due(Snapshot.open(store_of(config))):
        with writing(store_of(config)) as transaction:
            if is_due(transaction):  # unless the writer before us did it
                merge(transaction, config)
                if may_expire:
                    _expire(transaction, config)


def merge(transaction: Transaction, config: Config) -> None:
    """Take in what waits, and make the rollups current."""
    waiting = list(inbox.waiting_files(transaction))
    try:
        inbox.drain(transaction)
        format_1_spans.settle(transaction, zone_of(config))
        rollups.refresh(transaction, config, zone_of(config))
    except InputError as error:
        if not waiting:
            raise
        cure = (
            f"{error.cure} If the waiting records are the cause ({', '.join(waiting[:8])}), "
            "`gpuledger store log` lists them and `gpuledger store undo ID` clears them."
        )
        raise InputError(error.cause, cure, file=error.file, line=error.line) from error


def merge_waiting(transaction: Transaction, config: Config) -> None:
    if transaction.files(inbox.KIND):
        merge(transaction, config)


def _expire(transaction: Transaction, config: Config) -> None:
    if expiry.is_due(transaction, config):
        with open_book(transaction, config, zone_of(config)) as book:
            expiry.expire(transaction, book, lambda window: _billing_cuts_ms(book, window))


def _billing_cuts_ms(book: Book, window: Window) -> list[int]:
    """Local midnights and the like, which in some zones fall inside an hour."""
    closed = [bill.window for bill in closed_bills(book.store)]
    return [
        *(start_ms for start_ms, _ in periods.days(window, book.zone)),
        *(edge_ms for period in closed for edge_ms in (period.start_ms, period.end_ms)),
        *book.recorded.edges_ms(window),
        *pricing.rate_cuts_ms(book, window),
        *price_changes_ms(book),
    ]
