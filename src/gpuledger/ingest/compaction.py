"""Bringing a store up to date: checking it, making its rollups current and expiring samples."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from gpuledger.config import Config
from gpuledger.config.settings import store_of, zone_of
from gpuledger.errors import InputError
from gpuledger.ledger import expiry, rollups
from gpuledger.progress import task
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
    """Check every file, rebuild what is damaged or out of date, and expire old samples."""
    with task("Checking the store"), writing(filled_store(config), workers) as transaction:
        rebuilt_files = damage.drop_damaged_rollups(transaction)
        merged_rows = sum(file.row_count for file in transaction.files(inbox.KIND))
        merge(transaction, config)
        expiry.expire(transaction, config)
    return Compacted(
        transaction.folder, merged_rows, rebuilt_files, Expired.of(transaction.manifest)
    )


def mend(config: Config, progress: Callable[[], None]) -> int:
    """As `compact`, but nothing expires. Returns how many damaged rollups were rebuilt.

    Reading every file takes long, so it is done under the lock only once damage has been seen.
    """
    is_damaged = damage.is_damaged(Snapshot.open(store_of(config)), progress)
    with writing(store_of(config)) as transaction:
        rebuilt_files = damage.drop_damaged_rollups(transaction) if is_damaged else 0
        merge(transaction, config)
    return rebuilt_files


def expire_if_due(config: Config) -> None:
    """Let old samples go, if `keep_samples_days` says so. Takes the store's lock only then."""
    if expiry.is_due(Snapshot.open(store_of(config)), config):
        with writing(store_of(config)) as transaction:
            merge(transaction, config)
            expiry.expire(transaction, config)


def merge(transaction: Transaction, config: Config) -> None:
    """Make the rollups current, after taking in what an earlier format left waiting."""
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
    """As `merge`, but only if an earlier format left records waiting."""
    if transaction.files(inbox.KIND):
        merge(transaction, config)
