"""The time that files vouch for: what `--covers` states, or else what each file shows."""

import time
from collections.abc import Iterable, Iterator, Sequence
from zoneinfo import ZoneInfo

import pyarrow as pa

from gpuledger.errors import InputError
from gpuledger.ledger.periods import period_text
from gpuledger.parsing.times import parse_moment
from gpuledger.records.batch import Batch, Record
from gpuledger.records.covers import (
    COVERS,
    JOB_TIMES,
    cover,
    inferred_covers,
    of_other_time,
    open_jobs,
    stated_covers,
    table_jobs,
)
from gpuledger.records.times import Window
from gpuledger.store import claims
from gpuledger.store.manifest import StoredFile
from gpuledger.store.snapshot import Snapshot, conform
from gpuledger.store.transaction import Transaction
from gpuledger.store.writer import FileRead, RecordWriter


def parse_covers(text: str, zone: ZoneInfo) -> Window:
    """START..END, up to now at the most."""
    first, _, last = (part.strip() for part in text.partition(".."))
    cure = "Write it as --covers 2026-03-01..2026-04-01. The end is not included."
    if not (first and last):
        raise InputError(f"--covers {text!r} is not a period", cure)
    start_ms, end_ms = parse_moment(first, zone), parse_moment(last, zone)
    if start_ms >= end_ms:
        raise InputError(f"--covers {text!r} does not end after it starts", cure)
    if start_ms >= (now_ms := _now_ms()):
        raise InputError(f"--covers {text!r} is in the future", "Give time that has passed.")
    return Window(start_ms, min(end_ms, now_ms))


def add_covers(
    transaction: Transaction,
    writer: RecordWriter,
    read: Sequence[FileRead],
    earlier: Sequence[StoredFile],
    origin_id: str | None,
    cluster: str | None,
    stated: Window | None,
    zone: ZoneInfo,
) -> pa.Table:
    """Add and return the spans that the files vouch for. `earlier`: the job records before them."""
    jobs = pa.concat_tables([JOB_TIMES.empty_table(), *(file.jobs for file in read)])
    if stated:
        _refuse_other_time(jobs, stated, zone)
        jobless = cover(cluster, stated, "stated") | {"jobless": True}
        covers = stated_covers(jobs, stated) or pa.Table.from_pylist([jobless], COVERS)
        claimed = covers
    else:
        now_ms = _now_ms()
        covers = claimed = claims.among_files([(f.covers, f.jobs) for f in read], zone, now_ms)
        if origin_id and len(claimed):
            claims.keep(transaction, origin_id, claimed, zone)
            known = claims.known_jobs(transaction, earlier, claimed)
            covers = claims.standing(claimed, jobs, known, zone, now_ms)
    tables = {"covers": covers, "open_jobs": open_jobs(jobs, claimed)}
    writer.add(Batch(table, rows) for table, rows in tables.items() if len(rows))
    return covers


def _refuse_other_time(jobs: pa.Table, stated: Window, zone: ZoneInfo) -> None:
    """Last month's file would else vouch that nothing ran in this one."""
    for cluster, found in of_other_time(jobs, stated):
        whose, span = f" of {cluster}" if cluster else "", period_text(stated, zone)
        raise InputError(
            f"the files are no export of --covers {span}: "
            f"their jobs{whose} are of {period_text(found, zone)}",
            "Give the files of that time, or correct --covers. If nothing else ran then, import "
            f"the files without it, and run `gpuledger import --covers {span}` with no file.",
        )


def check_cluster(store: Snapshot, cluster: str | None) -> None:
    """A span that is stated with no file must be of a cluster that the store has."""
    file = store.file("resolved", "node_names")
    known = sorted(set(store.read(file, ["cluster"])["cluster"].to_pylist())) if file else []
    if known and (cluster or "") not in known and (cluster or len(known) > 1):
        cause = f"the store has no cluster {cluster!r}" if cluster else "--covers names no cluster"
        names = ", ".join(filter(None, known))
        raise InputError(cause, f"Give --cluster one of {names}." if names else "Leave it out.")


class FileCovers:
    """Watches one file's records go by, and then tells what they claim."""

    def __init__(self, cluster: str | None, zone: ZoneInfo) -> None:
        self._cluster, self._zone = cluster, zone
        self._attempts, self._own = [JOB_TIMES.empty_table()], [COVERS.empty_table()]

    def watch(self, records: Iterable[Record]) -> Iterator[Record]:
        """All the records but the reader's own covers."""
        for record in records:
            if isinstance(record, Batch) and record.table == "covers":
                self._own.append(self._named(conform(record.rows, COVERS)))
                continue
            if isinstance(record, Batch) and record.table == "attempts":
                self._attempts.append(self._named(conform(record.rows, JOB_TIMES)))
            yield record

    def jobs(self) -> pa.Table:
        return pa.concat_tables(self._attempts)

    def rows(self) -> pa.Table:
        jobs, now_ms = table_jobs(self.jobs()), _now_ms()
        own = [
            row | {"end_ms": min(row["end_ms"], now_ms)}
            for row in pa.concat_tables(self._own).to_pylist()
            if row["start_ms"] < now_ms
        ]
        inferred = inferred_covers(jobs, self._zone, now_ms)
        return pa.concat_tables([inferred, pa.Table.from_pylist(own, COVERS)])

    def _named(self, rows: pa.Table) -> pa.Table:
        if not self._cluster:
            return rows
        position = rows.schema.get_field_index("cluster")
        return rows.set_column(position, "cluster", pa.repeat(self._cluster, len(rows)))


def _now_ms() -> int:
    return int(time.time()) * 1000
