"""Where the resolved tables are kept: in memory, or in a store's files.

In a store, a table that grows with the number of jobs has a part for each UTC day on which attempts
ended, the part `open` for those with no end, and the part `site` for rows of no recorded job.
"""

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Protocol

import numpy as np
import pyarrow as pa

from gpuledger.ledger.resolve.jobs import JOB_TABLES
from gpuledger.records.times import DAWN_MS, DAY_MS
from gpuledger.store.database import Database
from gpuledger.store.manifest import StoredFile
from gpuledger.store.snapshot import Snapshot
from gpuledger.store.transaction import Transaction

# Each is one part of the kind `resolved`, and is described where it is made.
SITE_TABLES = (
    "node_names",
    "capacity",
    "downtime",
    "models",
    "lane_series",
    "lanes",
    "lane_days",
    "lane_models",
    "label_spans",
    "recorded",
    "numbering",
    "extent",
)
OPEN, SITE = "open", "site"
SUMMARIES = "summaries"
# A summary is kept for each block of days, unless it is quickly made again.
BLOCK_DAYS = 16
FEWEST_BLOCK_ROWS = 5_000
_CHANGING_DAYS = 2  # the newest, to which collectors still add

VARIANTS = pa.schema(dict.fromkeys(("cluster", "gpu_model", "variant"), pa.string()))


class Tables(Protocol):
    def summarise(self, name: str, table: str, query: str) -> None:
        """Make a table of a query on `{rows}`, which may be run on any parts of `table` in turn."""

    def add(self, table: str, query: str) -> None:
        """Add rows that belong to no recorded job."""

    def rename_models(self, variants: pa.Table) -> None:
        """Give these `VARIANTS` their names in `holdings`."""


class InMemory:
    def __init__(self, db: Database) -> None:
        self._db = db

    def summarise(self, name: str, table: str, query: str) -> None:
        rows = "stored_attempts" if table == "attempts" else table
        self._db.run(f"CREATE OR REPLACE TEMP TABLE {name} AS {query.format(rows=rows)}")

    def add(self, table: str, query: str) -> None:
        self._db.run(f"INSERT INTO {table} BY NAME {query}")

    def rename_models(self, variants: pa.Table) -> None:
        if len(variants):
            self._db.view("model_variants", variants)
            self._db.run("""
                UPDATE holdings h SET gpu_model = variant FROM model_variants v
                WHERE v.cluster = h.cluster AND v.gpu_model = h.gpu_model""")


class InStore:
    """`rules` is the digest of the code and settings, which each file records."""

    def __init__(self, db: Database, transaction: Transaction, rules: str) -> None:
        self._db, self._store, self._rules = db, transaction, rules

    def summarise(self, name: str, table: str, query: str) -> None:
        db, store = self._db, self._store
        blocks, rest = _blocks(store.files(table))
        found, on_files = [], query.format(rows="summarised")
        for file in store.files(SUMMARIES):
            if (
                file.part.partition("-")[0] == name
                and int(file.part.partition("-")[2]) not in blocks
            ):
                store.drop(SUMMARIES, file.part)
        for block, files in blocks.items():
            part, made_from = f"{name}-{block}", digest(self._rules, query, [f.path for f in files])
            if (kept := store.file(SUMMARIES, part)) and kept.made_from == made_from:
                found.append(store.read(kept))
            else:
                db.view_files("summarised", map(store.path, files))
                found.append(db.arrow(f"FROM ({on_files}) ORDER BY ALL"))
                store.put(SUMMARIES, part, found[-1], made_from)
        if rest:
            db.view_files("summarised", map(store.path, rest))
        else:  # only job records can have no file
            on_files = query.format(rows="stored_attempts")
        if found:
            db.view(
                "kept_summaries", pa.concat_tables(rows.cast(found[0].schema) for rows in found)
            )
            on_files = f"FROM ({on_files}) UNION ALL FROM kept_summaries"
        db.run(f"CREATE OR REPLACE TEMP TABLE {name} AS {on_files}")

    def add(self, table: str, query: str) -> None:
        if self._db.is_empty(f"({query})"):
            return
        files = [file for part in (OPEN, SITE) if (file := self._store.file(table, part))]
        self._db.view_files("site_rows", map(self._store.path, files))
        rows = f"FROM site_rows WHERE id_key IS NULL UNION ALL BY NAME {query}"
        self._store.put(table, SITE, self._db.arrow(f"FROM ({rows}) ORDER BY ALL"), self._rules)
        view_parts(self._db, self._store, table)

    def rename_models(self, variants: pa.Table) -> None:
        if len(variants):
            self._store.put("resolved", "model_variants", variants, self._rules)
        else:
            self._store.drop("resolved", "model_variants")
        view_parts(self._db, self._store, "holdings")

    def replace_jobs(self, tables: Sequence[str]) -> None:
        """Put the rows of `new_<table>` in the place of those whose `id_key` is in `chosen_keys`.

        The first table has a `digest` of the rows, which spares the parts that would not change.
        """
        db, store = self._db, self._store
        digests = f"SELECT last_day, digest::HUGEINT AS digest FROM new_{tables[0]}"
        if store.files(tables[0]):
            view_parts(db, store, tables[0])
            digests += f"""
                UNION ALL SELECT last_day, -digest::HUGEINT FROM {tables[0]}
                SEMI JOIN chosen_keys USING (id_key)"""
        changed = db.rows(f"""
            SELECT coalesce(last_day::VARCHAR, '{OPEN}') AS part FROM ({digests})
            GROUP BY last_day HAVING sum(digest) <> 0""")
        # The open part is kept even if it is empty, so that each table has a file with its columns.
        parts = {row["part"] for row in changed} | (set() if store.files(tables[0]) else {OPEN})
        for table in tables if parts else ():
            query = f"FROM new_{table}"
            if files := [file for part in parts if (file := store.file(table, part))]:
                db.view_files("former_rows", map(store.path, files))
                query += " UNION ALL FROM former_rows ANTI JOIN chosen_keys USING (id_key)"
            rows = db.arrow(f"FROM ({query}) ORDER BY last_day, id_key, {_ORDERS[table]}")
            by_part = dict(split_days(rows, "last_day"))
            by_part.setdefault(OPEN, rows[:0])
            for part in parts:
                store.drop(table, part)
            store.put_all(table, {p: by_part[p] for p in parts & by_part.keys()}, self._rules)


# After `id_key`. The same rows must make the same file.
_ORDERS = {
    "job_runs": "holder",
    "job_digests": "digest",
    "holders": "holder",
    "holdings": "holder, node_id",
    "waits": "start_ms, end_ms, gpus, cluster, family",
    "doubts": "code, start_ms, end_ms, subject",
}


def view_resolved(db: Database, store: Snapshot, since_ms: int = DAWN_MS) -> None:
    """Make views of a store's resolved tables. Jobs that ended before `since_ms` may be missing."""
    for table in SITE_TABLES:
        if file := store.file("resolved", table):
            db.view_files(table, [store.path(file)])
    for table in (*JOB_TABLES, "vacancies"):
        if store.files(table):
            view_parts(db, store, table, since_ms)


def view_parts(db: Database, store: Snapshot, table: str, since_ms: int = DAWN_MS) -> None:
    """Make a view of a table that is kept in parts, from the UTC day of `since_ms` on."""
    files = [file for file in store.files(table) if day_of(file) >= since_ms // DAY_MS]
    variants = store.file("resolved", "model_variants") if table == "holdings" else None
    db.view_files("stored_holdings" if variants else table, map(store.path, files), alike=True)
    if variants:
        db.view_files("model_variants", [store.path(variants)])
        db.run("""
            CREATE OR REPLACE VIEW holdings AS
            SELECT h.* REPLACE (coalesce(variant, h.gpu_model) AS gpu_model)
            FROM stored_holdings h LEFT JOIN model_variants USING (cluster, gpu_model)""")


def day_of(file: StoredFile) -> float:
    """The number of a part, which is its UTC day from 1970; infinite for one that has none."""
    return float("inf") if file.part in (OPEN, SITE, "") else int(file.part.lstrip("do"))


def split_days(rows: pa.Table, column: str) -> Iterator[tuple[str, pa.Table]]:
    """The parts of rows that are in order of this column. Null is the open part."""
    days = rows[column].fill_null(np.iinfo(np.int64).max).to_numpy()
    firsts = [0, *(np.flatnonzero(np.diff(days)) + 1).tolist()] if len(days) else []
    for first, last in pairwise([*firsts, len(days)]):
        day = rows[column][first].as_py()
        yield OPEN if day is None else str(day), rows[first:last]


def edges_by_day(rows: str, sums: str) -> str:
    """SQL that adds up the starts and ends of a query's spans by UTC `day`.

    `sums` may use `time_ms`, and `sign`, which is 1 at a start and -1 at an end. A running total of
    such sums tells what spans each midnight, at a cost that does not grow with the spans' lengths.
    """
    return f"""
        SELECT floor_to(time_ms, day_ms()) // day_ms() AS day, {sums} FROM (
            SELECT *, unnest([start_ms, end_ms]) AS time_ms, unnest([1, -1]) AS sign FROM ({rows})
            WHERE start_ms < end_ms)
        GROUP BY ALL"""


def digest(*things: object) -> str:
    return hashlib.sha256(repr(things).encode()).hexdigest()[:32]


def _blocks(files: Sequence[StoredFile]) -> tuple[dict[int, list[StoredFile]], list[StoredFile]]:
    """The blocks of days whose summary is worth keeping, and the other files."""
    dated = sorted((file for file in files if day_of(file) < float("inf")), key=day_of)
    blocks = defaultdict(list)
    for file in dated[:-_CHANGING_DAYS]:
        blocks[max(int(day_of(file)), 0) // BLOCK_DAYS].append(file)
    large = {
        block: of_block
        for block, of_block in blocks.items()
        if sum(file.row_count for file in of_block) >= FEWEST_BLOCK_ROWS
    }
    kept = {file for of_block in large.values() for file in of_block}
    return large, [file for file in files if file not in kept]
