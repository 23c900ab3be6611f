"""Collected batches that formats 1 and 2 left waiting, and that the next writer merges."""

from collections import defaultdict

from gpuledger.records.batch import Batch, Samples
from gpuledger.store.manifest import Manifest, StoredFile
from gpuledger.store.origins import of_collector, only, origins, split_kind
from gpuledger.store.snapshot import Snapshot
from gpuledger.store.transaction import Transaction
from gpuledger.store.writer import RecordWriter

KIND = "inbox"
_SINCE = "inbox/since_ms"


def waiting_since_ms(manifest: Manifest) -> int | None:
    """All that was collected until then is merged. None: nothing waits."""
    return int(manifest.state[_SINCE]) if _SINCE in manifest.state else None


def waiting_files(store: Snapshot) -> dict[str, list[StoredFile]]:
    """By origin."""
    found = defaultdict(list)
    for file in store.files(KIND):
        found[split_kind(file.part)[1]].append(file)
    return found


def table_of(file: StoredFile) -> str:
    return split_kind(file.part)[0].partition("-")[2]


def drain(transaction: Transaction) -> None:
    """Merge every waiting batch into the store's tables."""
    if not transaction.manifest.state.pop(_SINCE, None):
        return
    known, writers = origins(transaction.manifest), {}
    for origin_id, files in waiting_files(transaction).items():
        source, day = known[origin_id].source, known[origin_id].day
        if source not in writers:
            owner_of = of_collector(transaction.manifest, source) if source else only(origin_id)
            writers[source] = RecordWriter(transaction, owner_of)
        for file in files:
            table, rows = table_of(file), transaction.read(file)
            writers[source].add(
                [Samples(rows) if table == "samples" else Batch(table, rows)], day=day
            )
            transaction.drop(KIND, file.part)
    for writer in writers.values():
        writer.flush()


def discard(transaction: Transaction, origin_id: str) -> None:
    """Drop an origin's waiting batches unread."""
    for file in waiting_files(transaction).get(origin_id, ()):
        transaction.drop(KIND, file.part)
    if not transaction.files(KIND):
        transaction.manifest.state.pop(_SINCE, None)
