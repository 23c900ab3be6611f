"""Listing where a store's records came from, and taking an origin out again."""

import time
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from gpuledger.config import Config
from gpuledger.config.settings import store_of, zone_of
from gpuledger.errors import InputError
from gpuledger.ingest import source_state
from gpuledger.ledger import rollups
from gpuledger.records.batch import TABLES
from gpuledger.records.times import DAWN_MS, DAY_MS, DUSK_MS, Window
from gpuledger.store import claims, format_1_spans, inbox, manifest
from gpuledger.store.database import Database
from gpuledger.store.expired import Expired
from gpuledger.store.origins import (
    FILES,
    FORMAT_1,
    Event,
    Origin,
    events,
    log_event,
    origins,
    own_kind,
    split_kind,
    standing_notices,
)
from gpuledger.store.sample_writer import SampleWriter
from gpuledger.store.snapshot import Snapshot
from gpuledger.store.tables import merge_again
from gpuledger.store.transaction import Transaction, writing

_COUNTED = (TABLES.keys() - {"covers", "open_jobs"}) | {"samples"}


@dataclass(frozen=True)
class Entry:
    """One origin in the log."""

    origin: Origin
    rows: dict[str, int]  # by table: as an import read them; of other origins, as they are kept
    waiting_rows: int = 0
    files: list[dict[str, Any]] = field(default_factory=list)  # rows of FILES


@dataclass(frozen=True)
class StoreLog:
    store: Path
    imports: list[Entry]
    collected: list[Entry]  # by source and day
    events: list[Event]


@dataclass(frozen=True)
class Undone:
    entry: Entry
    closed_periods: list[str]  # they stand, and the next bill adjusts them


def store_log(config: Config) -> StoreLog:
    """The store's imports, collected days and events."""
    store = _open(config)
    entries = _entries(store)
    collected = [entry for entry in entries if entry.origin.is_collected]
    collected.sort(key=lambda entry: (entry.origin.source or "", entry.origin.day or 0))
    imports = [entry for entry in entries if not entry.origin.is_collected]
    # A migration that only this reader has made is no event yet.
    return StoreLog(store.folder, imports, collected, events(manifest.load(store.folder)))


def undo(config: Config, origin_id: str) -> Undone:
    """Take an import or a collected day out, so that every answer is as if it had never come."""
    with writing(_open(config).folder) as transaction:
        entry = _find(transaction, origin_id.strip().lower().removeprefix("#"))
        if (origin := entry.origin).is_collected and not origin.source:
            # Now, while it still shows which of the time that was read has been merged.
            format_1_spans.settle(transaction, zone_of(config))
        remove_origin(transaction, origin)
        if origin.is_collected:
            _read_again(transaction, origin)
        log_event(transaction.manifest, "undo", f"{origin.id}: {origin.title}")
        if _has_records(transaction):
            rollups.refresh(transaction, config, zone_of(config))
        else:
            rollups.drop_all(transaction)
        return Undone(entry, list(transaction.closed_periods()))


def remove_origin(transaction: Transaction, origin: Origin) -> None:
    """The merged records become those of the other origins. Rollups are the caller's to refresh."""
    listed, parts = transaction.manifest, defaultdict(set)
    inbox.discard(transaction, origin.id)
    for file in list(listed.files.values()):
        kind, origin_id = split_kind(file.kind)
        if origin_id == origin.id:
            parts[kind].add(file.part)
            transaction.drop(file.kind, file.part)
    with Database() as db:
        for table in parts.keys() & TABLES.keys():
            merge_again(transaction, db, table, parts[table])
    if days := sorted(map(int, parts["sample_days"])):
        SampleWriter(transaction).merge_again(days)
        _shorten_expired(transaction)
    standing = standing_notices(listed)
    replace(origin, notices=[], mends=[], undone_ms=time.time_ns() // 1_000_000).save(listed)
    listed.notices = listed.notices - standing | standing_notices(listed)
    claims.judge_again(transaction, origin)


def _shorten_expired(transaction: Transaction) -> None:
    """Days at either end that now never had samples can take them again."""
    old = Expired.of(transaction.manifest)
    days = [day for file in transaction.files("sample_days") if (day := int(file.part)) in old.days]
    if not old.days:
        return
    # A day's first samples may stand for the end of the day before.
    start_ms = max(old.start_ms, (min(days) - 1) * DAY_MS) if days else 0
    end_ms = (max(days) + 1) * DAY_MS if days else 0
    cuts_ms = [ms for ms in old.cuts_ms if start_ms < ms < end_ms]
    Expired(start_ms, end_ms, cuts_ms).save(transaction.manifest)


def _open(config: Config) -> Snapshot:
    store = Snapshot.open(store_of(config))
    if not origins(store.manifest):
        cure = "Fill it with `gpuledger import` or `gpuledger collect`, or choose another --store."
        raise InputError("nothing was ever added to this store", cure, file=store.folder)
    return store


def _entries(store: Snapshot) -> list[Entry]:
    kept: dict[str, Counter[str]] = defaultdict(Counter)
    for file in store.manifest.files.values():
        table, origin_id = split_kind(file.kind)
        if table in _COUNTED and file.row_count:
            kept[origin_id][table] += file.row_count
    waiting = inbox.waiting_files(store)
    return [
        Entry(
            origin,
            origin.rows or dict(sorted(kept[origin.id].items())),
            sum(f.row_count for f in waiting.get(origin.id, ()) if inbox.table_of(f) in _COUNTED),
            store.read_all(own_kind("files", origin.id), FILES).to_pylist()
            if origin.file_count
            else [],
        )
        for origin in origins(store.manifest).values()
    ]


def _find(store: Snapshot, origin_id: str) -> Entry:
    entry = next((each for each in _entries(store) if each.origin.id == origin_id), None)
    if entry is None:
        cure = "`gpuledger store log` lists imports, such as 3, and collected days, such as c12."
        raise InputError(f"the store has no origin {origin_id!r}", cure)
    if entry.origin.undone_ms:
        raise InputError(f"{entry.origin.title} is undone already", "Nothing was changed.")
    if origin_id == FORMAT_1:
        raise InputError(
            "format 1 did not keep which import gave which record, so they cannot be told apart",
            "Import a job's right record to correct it, or import the sources into a new store.",
        )
    return entry


def _read_again(transaction: Transaction, origin: Origin) -> None:
    listed = transaction.manifest
    span = Window(DAWN_MS, DUSK_MS)
    if origin.day is not None:
        span = Window(origin.day * DAY_MS, (origin.day + 1) * DAY_MS)
    for source in [origin.source] if origin.source else source_state.sources(listed):
        source_state.read_again(listed, source, span)


def _has_records(store: Snapshot) -> bool:
    return any(
        split_kind(file.kind)[1] or file.kind == "bills" for file in store.manifest.files.values()
    )
