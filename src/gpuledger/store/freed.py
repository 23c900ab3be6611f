"""The attempts that `reclaim` has freed. It lists them in its audit log, for reports."""

import sqlite3
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from gpuledger.errors import InputError
from gpuledger.records.times import Window

FILE_NAME = "reclaim.sqlite"
SCHEMA = """CREATE TABLE IF NOT EXISTS freed (
    cluster TEXT, job_id TEXT, start_ms INTEGER, still_from_ms INTEGER, freed_ms INTEGER,
    PRIMARY KEY (cluster, job_id, start_ms))"""


class Freed(NamedTuple):
    cluster: str
    job_id: str
    start_ms: int
    still_from_ms: int  # it was idle or hung from then on
    freed_ms: int


def add(log: sqlite3.Connection, attempts: Iterable[Freed]) -> None:
    log.executemany("INSERT OR IGNORE INTO freed VALUES (?, ?, ?, ?, ?)", attempts)


def freed_in(store: Path, window: Window) -> list[Freed]:
    """Those freed after the window's start, and by its end."""
    if not (path := store / FILE_NAME).exists():
        return []
    try:
        with closing(sqlite3.connect(path, timeout=60)) as log:
            if not log.execute("SELECT 1 FROM sqlite_master WHERE name = 'freed'").fetchone():
                return []
            query = "SELECT * FROM freed WHERE freed_ms > ? AND freed_ms <= ?"
            return [Freed(*row) for row in log.execute(query, [window.start_ms, window.end_ms])]
    except sqlite3.Error as error:
        cure = "Check the disk and the permissions, or restore the store from a backup."
        raise InputError(f"the audit log cannot be read: {error}", cure, file=path) from error
