"""The SQLite file that lists a store's Parquet files and holds its small state."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import astuple, dataclass, field
from pathlib import Path

from gpuledger.errors import InputError

FORMAT_VERSION = 3
FILE_NAME = "gpuledger.sqlite"

_SCHEMA = (
    """CREATE TABLE files (
        kind TEXT NOT NULL, part TEXT NOT NULL, path TEXT NOT NULL, row_count INTEGER NOT NULL,
        size_bytes INTEGER NOT NULL, made_from TEXT NOT NULL, PRIMARY KEY (kind, part))""",
    "CREATE TABLE state (key TEXT PRIMARY KEY, value TEXT NOT NULL)",
    """CREATE TABLE notices (
        code TEXT NOT NULL, text TEXT NOT NULL, start_ms INTEGER NOT NULL, end_ms INTEGER NOT NULL,
        PRIMARY KEY (code, text, start_ms, end_ms))""",
)


@dataclass(frozen=True)
class StoredFile:
    kind: str
    part: str
    path: str  # within the store
    row_count: int
    size_bytes: int
    made_from: str  # of a derived file: a digest of all that it depends on


@dataclass(frozen=True, order=True)
class DatedNotice:
    """A notice for every report whose window touches these times."""

    code: str
    text: str
    start_ms: int
    end_ms: int


@dataclass
class Manifest:
    files: dict[tuple[str, str], StoredFile] = field(default_factory=dict)
    state: dict[str, str] = field(default_factory=dict)
    notices: set[DatedNotice] = field(default_factory=set)
    version: int = FORMAT_VERSION

    def copy(self) -> "Manifest":
        return Manifest(dict(self.files), dict(self.state), set(self.notices), self.version)


def load(folder: Path) -> Manifest:
    """One consistent state of the store; an empty one where nothing was ever committed."""
    # Looked for first: the list is made before any data file.
    has_data = any(folder.glob("data/*/*.parquet"))
    if not is_made(folder):
        if has_data:
            raise InputError(
                "the store is damaged: it has data, but its list of files is missing or empty",
                "Restore this file from a backup, or import the sources into a new store.",
                file=folder / FILE_NAME,
            )
        return Manifest()
    with _transaction(folder, "BEGIN") as (db, version):
        files = [StoredFile(*row) for row in db.execute("SELECT * FROM files")]
        return Manifest(
            {(file.kind, file.part): file for file in files},
            dict(db.execute("SELECT * FROM state")),
            {DatedNotice(*row) for row in db.execute("SELECT * FROM notices")},
            version,
        )


def check_format(folder: Path) -> None:
    """Refuse a newer store, before so much as a lock file is made in it."""
    is_made(folder)


def is_made(folder: Path) -> bool:
    """Whether it has a list of files. One of a newer format is refused."""
    try:
        (folder / FILE_NAME).stat()
    except (FileNotFoundError, NotADirectoryError):
        return False
    except OSError as error:
        cure = "Choose another folder with --store."
        if isinstance(error, PermissionError):
            cure = "Join the group of that folder, or run this as its owner with `sudo -u`."
        cause = f"the store cannot be opened: {error.strerror}"
        raise InputError(cause, cure, file=folder) from error
    with _transaction(folder, "BEGIN") as (_, version):
        return version > 0


def commit(folder: Path, before: Manifest, after: Manifest) -> None:
    with _transaction(folder, "BEGIN IMMEDIATE") as (db, version):
        if not version:
            for statement in _SCHEMA:
                db.execute(statement)
        if version != after.version:
            db.execute(f"PRAGMA user_version = {after.version}")
        db.executemany(
            "DELETE FROM files WHERE kind = ? AND part = ?", before.files.keys() - after.files
        )
        db.executemany(
            "REPLACE INTO files VALUES (?, ?, ?, ?, ?, ?)",
            map(astuple, set(after.files.values()) - set(before.files.values())),
        )
        db.executemany(
            "DELETE FROM state WHERE key = ?", [(key,) for key in before.state.keys() - after.state]
        )
        db.executemany(
            "REPLACE INTO state VALUES (?, ?)", after.state.items() - before.state.items()
        )
        db.executemany(
            "DELETE FROM notices WHERE (code, text, start_ms, end_ms) = (?, ?, ?, ?)",
            map(astuple, before.notices - after.notices),
        )
        db.executemany(
            "INSERT INTO notices VALUES (?, ?, ?, ?)", map(astuple, after.notices - before.notices)
        )


def vacuum(folder: Path) -> None:
    """Write the file anew, so that nothing deleted stays in its free pages."""
    with _transaction(folder, "BEGIN") as (db, _):
        db.executescript("VACUUM; BEGIN")  # a script first commits


@contextmanager
def _transaction(folder: Path, begin: str) -> Iterator[tuple[sqlite3.Connection, int]]:
    # The default rollback journal stays: WAL mode does not work on NFS.
    path = folder / FILE_NAME
    try:
        with closing(sqlite3.connect(path, timeout=60, isolation_level=None)) as db:
            db.execute(begin)
            (version,) = db.execute("PRAGMA user_version").fetchone()
            if version > FORMAT_VERSION:
                raise InputError(
                    f"the store has format {version}; this gpuledger reads up to {FORMAT_VERSION}",
                    "Upgrade gpuledger. The store was not touched.",
                    file=folder,
                )
            yield db, version
            db.execute("COMMIT")
    except sqlite3.Error as error:
        raise InputError(
            f"the store's list of files cannot be used: {error}",
            "Check the disk and the permissions, or restore the store from a backup.",
            file=path,
        ) from error
