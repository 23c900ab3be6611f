"""Pieces that wait in memory, since a commit costs about a second and holds the store's lock."""

import time
from copy import deepcopy
from dataclasses import replace

from gpuledger.config import Config
from gpuledger.config.settings import store_of
from gpuledger.errors import Notice
from gpuledger.ingest.collect import state
from gpuledger.ingest.collect.notices import Notices
from gpuledger.ingest.compaction import merge
from gpuledger.ledger import rollups
from gpuledger.records.times import DAY_MS
from gpuledger.sources.live import Collector, Piece
from gpuledger.store import inbox
from gpuledger.store.manifest import Manifest
from gpuledger.store.origins import OriginOf, of_collector, origins
from gpuledger.store.transaction import writing
from gpuledger.store.writer import RecordWriter

MAX_WAITING_ROWS = 4_000_000
MAX_WAIT_S = 20.0


class Backlog:
    def __init__(
        self, collector: Collector, config: Config, last_run_ms: int | None, taken_keys: list[str]
    ) -> None:
        """`taken_keys`: the requests to read again that this run's cursor has taken in."""
        self._taken_keys = taken_keys
        self._collector, self._config, self._last_run_ms = collector, config, last_run_ms
        self._pieces: list[Piece] = []
        self._rows, self._since_s = 0, time.monotonic()

    def add(self, piece: Piece) -> Piece:
        """Records may be lazy, and are read here: no server is waited for under the lock."""
        records = list(piece.records)
        self._rows += sum(len(record.rows) for record in records if not isinstance(record, Notice))
        self._pieces.append(replace(piece, records=records, cursor=deepcopy(piece.cursor)))
        return self._pieces[-1]

    def is_due(self) -> bool:
        return self._rows >= MAX_WAITING_ROWS or time.monotonic() - self._since_s >= MAX_WAIT_S

    def commit(self, health: state.Health | None = None) -> None:
        """The records and the cursor that follows them are kept together, or not at all."""
        pieces, self._pieces, self._rows = self._pieces, [], 0
        with writing(store_of(self._config)) as transaction:
            manifest, files = transaction.manifest, dict(transaction.manifest.files)
            origin_of = of_collector(manifest, self._collector.name)
            if inbox.is_large(transaction):
                writer = inbox.InboxWriter(transaction, origin_of, self._news_since_ms(pieces))
                self._write(pieces, writer, manifest, origin_of)
            else:
                self._write(pieces, RecordWriter(transaction, origin_of), manifest, origin_of)
                if manifest.files != files or (
                    files and not rollups.is_current(transaction, self._config)
                ):
                    merge(transaction, self._config)
            if cursors := [piece.cursor for piece in pieces if piece.cursor is not None]:
                state.save_cursor(manifest, self._collector.name, cursors[-1])
                for key in self._taken_keys:
                    manifest.state.pop(key, None)
            if health:
                state.save_health(manifest, self._collector.name, health)
        self._since_s = time.monotonic()

    def _news_since_ms(self, pieces: list[Piece]) -> int:
        """Not simply now, or a run each night would leave its day waiting for the next."""
        starts_ms = (piece.span.start_ms for piece in pieces if piece.span)
        return self._last_run_ms or min(starts_ms, default=time.time_ns() // 1_000_000)

    def _write(
        self, pieces: list[Piece], writer: RecordWriter, manifest: Manifest, origin_of: OriginOf
    ) -> None:
        by_source = state.notices_by_source(manifest)
        ours = by_source.setdefault(self._collector.name, Notices({}))
        kept = manifest.notices.difference(ours.shown())
        for piece in pieces:
            manifest.notices = set()
            day = (piece.span.end_ms - 1 if piece.span else time.time_ns() // 1_000_000) // DAY_MS
            writer.add(piece.records, self._collector.cluster, day)
            if lasting := set(ours.take(piece, manifest.notices)):
                origin_id = origin_of("", day)
                origins(manifest)[origin_id].with_notices(lasting).save(manifest)
                kept |= lasting
        writer.flush()
        # Two sources may have raised the same notice.
        manifest.notices = kept.union(*(each.shown() for each in by_source.values()))
        state.save_notices(manifest, self._collector.name, ours)
