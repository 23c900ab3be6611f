"""Collecting from live sources into the store, once or at an interval."""

import hashlib
import math
import time
import traceback
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from pathlib import Path

from gpuledger.config import Config
from gpuledger.config.collect import KubernetesSource, PrometheusSource, SlurmSource, Sources
from gpuledger.config.settings import store_of, zone_of
from gpuledger.errors import InputError, Notice
from gpuledger.ingest import source_state
from gpuledger.ingest.compaction import expire_if_due, merge
from gpuledger.ingest.source_state import Notices
from gpuledger.ledger import rollups
from gpuledger.parsing.durations import DURATION, YEAR_S, duration_s
from gpuledger.parsing.times import parse_moment
from gpuledger.progress import task
from gpuledger.records.batch import Batch
from gpuledger.records.caveats import as_caveat
from gpuledger.records.times import DAY_MS
from gpuledger.render.numbers import counted
from gpuledger.sources.kubernetes.collector import KubernetesCollector
from gpuledger.sources.live import Collector, Piece, SourceError
from gpuledger.sources.logs.live import log_collectors
from gpuledger.sources.prometheus import PrometheusCollector
from gpuledger.sources.slurm.live.collector import SlurmCollector
from gpuledger.store import inbox, manifest
from gpuledger.store.origins import of_collector, origins
from gpuledger.store.permissions import try_lock
from gpuledger.store.transaction import Transaction, writing
from gpuledger.store.writer import RecordWriter

MAX_WAITING_ROWS = 4_000_000
MAX_WAIT_S = 20.0
LOCK_WAIT_S = 60
MIN_BACKFILL_S = 30
_NOUNS = {
    "accounts": "account",
    "attempts": "job record",
    "log_events": "logged event",
    "logs": "log",
    "nodes": "node change",
    "outages": "outage",
    "samples": "sample",
}


def collectors(
    config: Config, *, slurm: bool = False, kubernetes: bool = False, prometheus: Sequence[str] = ()
) -> list[Collector]:
    """The sources that are named, with their configured settings; given none, all configured.

    Nothing is contacted yet. Schedulers come first, as they forget soonest.
    """
    sources = chosen_sources(config, slurm, kubernetes, prometheus)
    chosen: list[Collector] = [
        *map(SlurmCollector, sources.slurm),
        *map(KubernetesCollector, sources.kubernetes),
        *(
            PrometheusCollector(
                one, config.utilization_scale, label_keys=config.collect.label_keys(one.cluster)
            )
            for one in sources.prometheus
        ),
    ]
    if not (slurm or kubernetes or prometheus):
        chosen += log_collectors(config, zone_of(config))
    for name, count in Counter(collector.name for collector in chosen).items():
        if count > 1:
            raise InputError(
                f"{count} sources are called {name!r}", "Give each its own `cluster`, or keep one."
            )
    return chosen


def chosen_sources(
    config: Config, slurm: bool, kubernetes: bool, prometheus: Sequence[str]
) -> Sources:
    """The `collect` section as the flags of those names change it."""
    configured = config.collect
    if not (slurm or kubernetes or prometheus):
        return configured
    servers: list[PrometheusSource] = []
    for url in dict.fromkeys(map(_checked_url, prometheus)):
        known = [source for source in configured.prometheus if source.url == url]
        servers += known or [PrometheusSource(url=url)]
    named = {
        "slurm": (configured.slurm or [SlurmSource()]) if slurm else [],
        "kubernetes": (configured.kubernetes or [KubernetesSource()]) if kubernetes else [],
        "prometheus": servers,
    }
    return configured.model_copy(update=named)


def _checked_url(url: str) -> str:
    from pydantic import ValidationError  # slow to import

    try:
        return PrometheusSource(url=url).url
    except ValidationError as invalid:
        complaint = invalid.errors()[0]["ctx"]
        raise InputError(f"--prometheus: {complaint['cause']}", complaint["cure"]) from None


class _Backlog:
    """Pieces that wait in memory, since a commit takes a while and holds the store's lock."""

    def __init__(self, collector: Collector, config: Config, taken_keys: list[str]) -> None:
        """`taken_keys`: the requests to read again that this run's cursor has taken in."""
        self._taken_keys = taken_keys
        self._collector, self._config = collector, config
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

    def commit(self, health: source_state.Health | None = None) -> None:
        """The records and the cursor that follows them are kept together, or not at all."""
        pieces, self._pieces, self._rows = self._pieces, [], 0
        with writing(store_of(self._config)) as transaction:
            manifest, files = transaction.manifest, dict(transaction.manifest.files)
            self._write(pieces, transaction)
            is_behind = files and not rollups.is_current(transaction, self._config)
            if manifest.files != files or is_behind or transaction.files(inbox.KIND):
                merge(transaction, self._config)
            if cursors := [piece.cursor for piece in pieces if piece.cursor is not None]:
                source_state.save_cursor(manifest, self._collector.name, cursors[-1])
                for key in self._taken_keys:
                    manifest.state.pop(key, None)
            if health:
                source_state.save_health(manifest, self._collector.name, health)
        self._since_s = time.monotonic()

    def _write(self, pieces: list[Piece], transaction: Transaction) -> None:
        manifest = transaction.manifest
        origin_of = of_collector(manifest, self._collector.name)
        writer = RecordWriter(transaction, origin_of)
        by_source = source_state.notices_by_source(manifest)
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
        source_state.save_notices(manifest, self._collector.name, ours)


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

    def summary(self) -> str:
        """What was read, for a log."""
        if self.never_any and not self.more_to_come:
            return "nothing found; `gpuledger doctor` tells why"
        counts = [
            counted(count, _NOUNS.get(table, table.replace("_", " ") + " row"))
            for table, count in self.rows.items()
        ]
        read = f"read {', '.join(counts)}" if counts else "nothing new"
        return read + "; older data follows in the next round" * self.more_to_come


def collect_source(
    collector: Collector,
    config: Config,
    start_ms: int | None,
    budget_s: float,
    progress: Progress,
    end_ms: int | None = None,
    should_stop: Callable[[], bool] = lambda: False,
) -> Collected:
    """Back-filling stops after `budget_s` or at `should_stop`, and goes on in the next round."""
    result, store = Collected(collector.name), store_of(config)
    # Two runs that overlap would ask twice, and the slower would set the cursor back.
    lock_name = hashlib.sha256(collector.name.encode()).hexdigest()[:16]
    with try_lock(store, lock_name, LOCK_WAIT_S) as ours:
        if not ours:
            result.error = "Another gpuledger is collecting from it. Let that one finish."
            return result
        listed = manifest.load(store)
        health = source_state.health_by_source(listed).get(collector.name, source_state.Health())
        cursor = source_state.cursor_of(listed, collector.name)
        again = source_state.spans_to_read_again(listed, collector.name)
        for span in again.values():
            cursor = collector.rewound(cursor, span)
        backlog = _Backlog(collector, config, list(again))
        now_ms, stop_s = time.time_ns() // 1_000_000, time.monotonic() + budget_s
        try:
            for lazy in collector.collect(cursor, start_ms, now_ms, end_ms):
                result.count(piece := backlog.add(lazy))
                progress(collector.name, piece.what)
                is_past = piece.span is not None and piece.span.end_ms < now_ms - 1000
                if is_past and (time.monotonic() > stop_s or should_stop()):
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


def _updated(health: source_state.Health, result: Collected, now_ms: int) -> source_state.Health:
    health = replace(health, last_records_ms=now_ms) if result.rows else health
    if result.error:
        return replace(health, last_error_ms=now_ms, last_error=result.error)
    return replace(health, last_success_ms=now_ms)


def explained(error: BaseException) -> str:
    if isinstance(error, SourceError | InputError):
        return str(error).replace("\n", ". ")
    # A library's own message may quote a header, so only the place is told.
    place = traceback.extract_tb(error.__traceback__)[-1]
    where = f"{Path(place.filename).name}, line {place.lineno}"
    return f"An unforeseen {type(error).__name__} arose in {where}. Please report it."


def rounds(
    sources: Sequence[Collector],
    config: Config,
    start_ms: int | None = None,
    every_s: float | None = None,
    progress: Progress = lambda source, what: None,
    done: Callable[[Collected], None] = lambda result: None,
    end_ms: int | None = None,
) -> Iterator[list[Collected]]:
    """Each round's results, once they are committed. With `every_s` there is no last round."""
    if not sources:
        raise InputError(
            "no source is named",
            "Give --slurm, --kubernetes or --prometheus URL, or list sources under `collect` in "
            "gpuledger.yaml. `gpuledger doctor` prints a starter.",
        )
    if end_ms is not None and every_s is not None:
        raise InputError("--end leaves nothing new for --every to read", "Give only one of them.")
    if end_ms is not None and start_ms is not None and end_ms <= start_ms:
        raise InputError("--end is not after --start", "Give the earlier time as --start.")
    budget_s = math.inf if every_s is None else max(every_s / len(sources), MIN_BACKFILL_S)
    while True:
        began_s, results = time.monotonic(), []
        for source in sources:
            with task(f"Collecting from {source.name}"):
                result = collect_source(source, config, start_ms, budget_s, progress, end_ms)
            results.append(result)
            done(results[-1])
        # A day must not expire while a source still owes records of it.
        try:
            if not any(result.error or result.more_to_come for result in results):
                expire_if_due(config)
        except InputError as error:  # the next round tries again
            results.append(Collected("compaction", error=explained(error)))
            done(results[-1])
        # No lock is held: the place for whatever reacts to the store.
        yield results
        if every_s is None:
            return
        time.sleep(max(0.0, began_s + every_s - time.monotonic()))


def parse_every_s(text: str) -> float:
    return duration_s(text, "--every", within=("1s", "31d"), short=True)


def parse_past_ms(text: str, option: str, config: Config) -> int:
    """A time, or how long ago."""
    now_s = time.time()
    ago_s = duration_s(text, option) if DURATION.fullmatch(text.strip()) else None
    moment_ms = parse_moment(text if ago_s is None else now_s - ago_s, zone_of(config))
    if not 0 <= now_s - moment_ms / 1000 <= 20.1 * YEAR_S:
        raise InputError(
            f"{option} {text!r} is not in the last 20 years",
            "Give a date such as 2026-03-01, or how long ago, such as 90d.",
        )
    return moment_ms
