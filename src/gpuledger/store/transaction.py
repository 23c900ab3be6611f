"""Writing to a store: files are synced first, then one commit makes them all visible."""

import hashlib
import os
import re
import secrets
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Protocol

import pyarrow as pa

from gpuledger.errors import InputError
from gpuledger.store import manifest, permissions
from gpuledger.store.manifest import Manifest, StoredFile
from gpuledger.store.migration import upgraded
from gpuledger.store.origins import split_kind
from gpuledger.store.readings import Readings, bytes_of, to_arrow
from gpuledger.store.snapshot import Snapshot
from gpuledger.store.threads import Item, Result, in_threads

MAX_HELD_BYTES = 2**30  # of a scratch store's samples
LOCK_WAIT_S = 1800
# A reader may still hold the list that named a replaced file.
REPLACED_FILE_GRACE_S = 1800

_LOCK_NAME = "write.lock"
_OUR_FILE = re.compile(r".*\.[0-9a-f]{20}\.(parquet|partial)")
_FEW_ROWS = 20_000  # are written sooner than threads start
_FEWEST_COMPRESSED_ROWS = 50  # fewer get no smaller, and starting zstd for each column is slow
# A dictionary helps with neither of these, and takes long to try.
_RISING_COLUMNS = (
    *("time_ms", "energy_j", "id_key", "raw_key", "position"),
    *("submit_ms", "eligible_ms", "start_ms", "end_ms"),
)
_UNIQUE_COLUMNS = ("job_id", "raw_id", "job_key", "digest")


class Workers(Protocol):
    """Other machines that see the store's folder."""

    def run(
        self,
        transaction: "Transaction",
        work: Callable[["Transaction", Item], Result],
        items: Sequence[Item],
    ) -> Iterator[Result]:
        """Results in order. What `work` writes to its own transaction is added to this one."""


class Transaction(Snapshot):
    """A snapshot that sees its own writes."""

    durable = True

    def __init__(self, folder: Path, listed: Manifest, workers: Workers | None = None) -> None:
        super().__init__(folder, listed)
        self.workers = workers
        self.created: set[str] = set()
        self.erases = False  # what it replaces must not linger, even for those who still read it

    def put(self, kind: str, part: str, rows: pa.Table, made_from: str = "") -> None:
        """Replace one part. A file is named by its content, so the same rows change nothing."""
        self.keep(self.write(kind, part, rows, made_from))

    def put_all(self, kind: str, parts: Mapping[str, pa.Table], made_from: str = "") -> None:
        """As `put` for each part, on several cores."""
        run = in_threads if sum(map(len, parts.values())) > _FEW_ROWS else map
        for file in run(lambda part: self.write(kind, part, parts[part], made_from), parts):
            self.keep(file)

    def write(self, kind: str, part: str, rows: pa.Table, made_from: str = "") -> StoredFile:
        """Write a file that is removed at the end, unless it is given to `keep`."""
        content = self._encode(rows)
        stem = f"data/{split_kind(kind)[0]}/{part or 'all'}"
        name = f"{stem}.{hashlib.sha256(content).hexdigest()[:20]}.parquet"
        path = self.folder / name
        if not path.exists():
            self.created.add(name)
        if not path.exists() or path.stat().st_size != len(content):
            permissions.make_subfolder(self.folder, path.parent)
            # Two workers may write the same rows at once.
            self.created.add(partial := f"{stem}.{secrets.token_hex(10)}.partial")
            (self.folder / partial).write_bytes(content)
            permissions.give_rights(self.folder, self.folder / partial)
            self._sync(self.folder / partial)
            (self.folder / partial).replace(path)
        return StoredFile(kind, part, name, len(rows), len(content), made_from)

    def write_samples(self, part: str, of_series: dict[int, Readings]) -> StoredFile:
        """As `write`, for samples that are in order of series and time."""
        return self.write("samples", part, to_arrow(of_series))

    def keep(self, file: StoredFile) -> None:
        self.manifest.files[file.kind, file.part] = file

    def drop(self, kind: str, part: str) -> None:
        self.manifest.files.pop((kind, part), None)

    def sync_folders(self) -> None:
        folders = {(self.folder / name).parent for name in self.created}
        for folder in [*folders, *{folder.parent for folder in folders}, self.folder]:
            self._sync(folder)

    def _encode(self, rows: pa.Table) -> pa.Buffer:
        import pyarrow.parquet as pq  # slow to import, and a report on small files needs none

        rising = [name for name in _RISING_COLUMNS if name in rows.column_names]
        rising = [name for name in rising if pa.types.is_integer(rows[name].type)]
        plain = {*rising, *_UNIQUE_COLUMNS, *["holder"] * ("id_key" in rows.column_names)}
        sink, compress = pa.BufferOutputStream(), len(rows) >= _FEWEST_COMPRESSED_ROWS
        pq.write_table(
            rows.combine_chunks(),
            sink,
            compression="zstd" if self.durable and compress else "none",
            use_dictionary=[name for name in rows.column_names if name not in plain],
            column_encoding=dict.fromkeys(rising, "DELTA_BINARY_PACKED"),
            write_page_checksum=self.durable,
        )
        return sink.getvalue()

    def _sync(self, path: Path) -> None:
        if self.durable:
            sync(path)


def sync(path: Path) -> None:
    """Wait until a file, or a folder's list of names, is on the disk."""
    if os.name == "posix":
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@contextmanager
def writing(folder: Path, workers: Workers | None = None) -> Iterator[Transaction]:
    """Commit on leaving the block. After an error, or a kill, the store is as it was."""
    try:
        with permissions.locked(folder, _LOCK_NAME, LOCK_WAIT_S):
            before = manifest.load(folder)
            if not manifest.is_made(folder):
                permissions.make_file(folder, folder / manifest.FILE_NAME)
                manifest.commit(folder, before, before)
            if before.version == 1:
                permissions.remove_others_rights(folder)
            transaction = Transaction(folder, upgraded(before), workers)
            try:
                yield transaction
                if transaction.manifest != before:
                    transaction.sync_folders()
                    manifest.commit(folder, before, transaction.manifest)
                if transaction.erases:
                    _erase_unlisted(transaction)
            finally:
                _remove_unlisted(folder, before, transaction.created)
    except permissions.LockBusyError as error:
        raise InputError(
            f"another gpuledger has been writing to the store for over {LOCK_WAIT_S} s",
            "Run this again when it has finished.",
            file=folder,
        ) from error
    except OSError as error:
        raise permissions.unwritable(folder, error, "The store is as it was.") from error


def _erase_unlisted(transaction: Transaction) -> None:
    listed = {transaction.folder / file.path for file in transaction.manifest.files.values()}
    for path in set(transaction.folder.glob("data/*/*")) - listed:
        if _OUR_FILE.fullmatch(path.name):
            path.unlink()
    manifest.vacuum(transaction.folder)


def _remove_unlisted(folder: Path, before: Manifest, created: set[str]) -> None:
    # Read back, not assumed: an interrupt may fall on either side of the commit.
    listed = {file.path for file in manifest.load(folder).files.values()}
    just_replaced = {file.path for file in before.files.values()} - listed
    for path in folder.glob("data/*/*"):
        name = path.relative_to(folder).as_posix()
        if name in listed or not _OUR_FILE.fullmatch(path.name):
            continue
        with suppress(OSError):  # the next writer tries again
            if name in just_replaced:
                path.touch()
            elif name in created or time.time() - path.stat().st_mtime > REPLACED_FILE_GRACE_S:
                path.unlink()


class Scratch(Transaction):
    """Samples stay in memory while all of them fit, which spares encoding and decoding them."""

    durable = False

    def __init__(self, folder: Path) -> None:
        super().__init__(folder, Manifest())
        self._held: dict[str, dict[int, Readings]] = {}
        self._on_disk: dict[str, StoredFile] = {}
        self._samples_bytes = 0
        self._lock = threading.Lock()
        self._tables: dict[str, pa.Table] = {}

    def write(self, kind: str, part: str, rows: pa.Table, made_from: str = "") -> StoredFile:
        """Job records and their spans are only ever read whole, and stay in memory too."""
        if kind not in ("attempts", "covers"):
            return super().write(kind, part, rows, made_from)
        self._tables[name := secrets.token_hex(10)] = rows
        return StoredFile(kind, part, name, len(rows), rows.nbytes, made_from)

    def write_samples(self, part: str, of_series: dict[int, Readings]) -> StoredFile:
        size_bytes = bytes_of(of_series.values())
        with self._lock:
            self._samples_bytes += size_bytes
            if self._samples_bytes <= MAX_HELD_BYTES:
                self._held[name := secrets.token_hex(10)] = of_series
                return StoredFile(
                    "samples", part, name, sum(map(len, of_series.values())), size_bytes, ""
                )
            # An input this large needs the memory for its results.
            for name in list(self._held):
                self._move_to_disk(name)
        return super().write_samples(part, of_series)

    def path(self, file: StoredFile) -> Path:
        with self._lock:
            if file.path in self._held:
                self._move_to_disk(file.path)
        return super().path(self._on_disk.get(file.path, file))

    def read(self, file: StoredFile, columns: Sequence[str] | None = None) -> pa.Table:
        if (of_series := self._held.get(file.path)) is not None:
            rows = to_arrow(of_series, columns or ())
        elif (rows := self._tables.get(file.path)) is None:
            return super().read(file, columns)
        return rows.select([name for name in rows.column_names if not columns or name in columns])

    def read_samples(self, file: StoredFile, metrics: Sequence[str] = ()) -> dict[int, Readings]:
        return self._held.get(file.path) or super().read_samples(file, metrics)

    def _move_to_disk(self, name: str) -> None:
        self._on_disk[name] = super().write_samples(name, self._held[name])
        del self._held[name]


@contextmanager
def scratch() -> Iterator[Transaction]:
    """A store that is never committed, so that files take the same path as stored records."""
    with tempfile.TemporaryDirectory(prefix="gpuledger-") as folder:
        yield Scratch(Path(folder))
