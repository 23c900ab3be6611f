"""One source's turn: whatever goes wrong in it, what it gave is kept and the others go on."""

import hashlib
import time
import traceback
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from filelock import Timeout

from gpuledger.config import Config
from gpuledger.config.settings import store_of
from gpuledger.errors import InputError, Notice
from gpuledger.ingest.collect import state
from gpuledger.ingest.collect.backlog import Backlog
from gpuledger.records.batch import Batch
from gpuledger.records.caveats import as_caveat
from gpuledger.sources.live import Collector, Piece, SourceError
from gpuledger.store import manifest, permissions

TURN_WAIT_S = 60

Progress = Callable[[str, str], None]  # the source, and what has just been read


@dataclass
class Collected:
    source: str
    rows: Counter[str] = field(default_factory=Counter)  # read, by table; repeats included
    warnings: list[str] = field(default_factory=list)
    error: str | None = None
    more_to_come: bool = False
    never_any: bool = False

    def count(self, piece: Piece) -> None:
        for record in piece.records:
            if not isinstance(record, Notice):
                table = record.table if isinstance(record, Batch) else "samples"
                if table != "covers":  # bookkeeping, which would hide a silent source
                    self.rows += Counter({table: len(record.rows)})
            elif record.text not in self.warnings:
                self.warnings.append(as_caveat(record.code, record.text))


def collect_source(
    collector: Collector,
    config: Config,
    start_ms: int | None,
    budget_s: float,
    progress: Progress,
    end_ms: int | None = None,
) -> Collected:
    """Back-filling stops after `budget_s`, and goes on in the next round."""
    result, store = Collected(collector.name), store_of(config)
    manifest.check_format(store)
    with _turn(store, collector.name) as ours:
        if not ours:
            result.error = "Another gpuledger is collecting from it. Let that one finish."
            return result
        listed = manifest.load(store)
        health = state.health_by_source(listed).get(collector.name, state.Health())
        last_run_ms = max(health.last_success_ms or 0, health.last_error_ms or 0) or None
        cursor = state.cursor_of(listed, collector.name)
        again = state.spans_to_read_again(listed, collector.name)
        for span in again.values():
            cursor = collector.rewound(cursor, span)
        backlog = Backlog(collector, config, last_run_ms, list(again))
        now_ms, stop_s = time.time_ns() // 1_000_000, time.monotonic() + budget_s
        try:
            for lazy in collector.collect(cursor, start_ms, now_ms, end_ms):
                result.count(piece := backlog.add(lazy))
                progress(collector.name, piece.what)
                is_past = piece.span is not None and piece.span.end_ms < now_ms - 1000
                if is_past and time.monotonic() > stop_s:
                    result.more_to_come = True
                    break
                if backlog.is_due():
                    backlog.commit()
        except Exception as error:
            result.error = explained(error)
        try:
            backlog.commit(_updated(health, result, now_ms))
        except InputError as error:  # the ledger refuses these records, or the disk is full
            result.error, result.rows = explained(error), Counter()
            backlog.commit(_updated(health, result, now_ms))
        result.never_any = not result.rows and health.last_records_ms is None
    return result


def _updated(health: state.Health, result: Collected, now_ms: int) -> state.Health:
    health = replace(health, last_records_ms=now_ms) if result.rows else health
    if result.error:
        return replace(health, last_error_ms=now_ms, last_error=result.error)
    return replace(health, last_success_ms=now_ms)


def explained(error: Exception) -> str:
    if isinstance(error, SourceError | InputError):
        return str(error).replace("\n", ". ")
    # A library's own message may quote a header, so only the place is told.
    place = traceback.extract_tb(error.__traceback__)[-1]
    where = f"{Path(place.filename).name}, line {place.lineno}"
    return f"An unforeseen {type(error).__name__} arose in {where}. Please report it."


@contextmanager
def _turn(store: Path, source: str) -> Iterator[bool]:
    """Two runs that overlap would ask twice, and the slower would set the cursor back."""
    name = f"locks/{hashlib.sha256(source.encode()).hexdigest()[:16]}.lock"
    try:
        lock = permissions.make_lock(store, name)
        lock.acquire(timeout=TURN_WAIT_S)
    except Timeout:
        pass
    except OSError as error:
        cure = "Mend the permissions, or choose another folder with --store."
        cause = f"the store cannot be written: {error.strerror}"
        raise InputError(cause, cure, file=store) from error
    try:
        yield lock.is_locked
    finally:
        lock.release()
