"""Merging records into the store's tables, so that order and repeats change nothing."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpuledger.records.batch import TABLES
from gpuledger.records.times import DAY_MS
from gpuledger.store.database import Database
from gpuledger.store.manifest import StoredFile
from gpuledger.store.origins import FORMAT_1, own_kind, shares_by_part
from gpuledger.store.snapshot import Snapshot, conform
from gpuledger.store.transaction import Transaction


def add_rows(
    transaction: Transaction, db: Database, table: str, by_origin: Mapping[str, pa.Table]
) -> None:
    """Add each origin's rows to its own files, and to the merged ones."""
    stored = shares_by_part(transaction.manifest, table)
    shares = defaultdict(set, {part: set(files) for part, files in stored.items()})
    arriving: dict[str, dict[str, pa.Table]] = defaultdict(dict)
    for origin_id, rows in by_origin.items():
        for part, merged in _with_stored(transaction, db, own_kind(table, origin_id), table, rows):
            arriving[origin_id][part] = merged
            shares[part].add(origin_id)
    shared = []
    for origin_id, parts in arriving.items():
        kind, alone = own_kind(table, origin_id), [p for p in parts if len(shares[p]) == 1]
        shared += [_numbered(rows, origin_id) for part, rows in parts.items() if part not in alone]
        # Where the origin fills a part alone, one file serves as its own and as the merged one.
        transaction.put_all(
            kind, parts | {part: _numbered(parts[part], origin_id) for part in alone}
        )
        for part in alone:
            transaction.keep(replace(transaction.manifest.files[kind, part], kind=table))
    if shared:
        merge_rows(transaction, db, table, table, pa.concat_tables(shared))


def merge_again(transaction: Transaction, db: Database, table: str, parts: Collection[str]) -> None:
    """Make these merged parts anew, from the files of the origins that are left."""
    shares, schema = shares_by_part(transaction.manifest, table), TABLES[table].schema
    for part in parts:
        transaction.drop(table, part)
        files = shares[part]
        if len(files) == 1 and not _has_number(schema, *files):
            transaction.keep(replace(*files.values(), kind=table))
        elif files:
            rows = pa.concat_tables(
                _numbered(conform(transaction.read(file), schema), origin_id)
                for origin_id, file in files.items()
            )
            # An earlier format may have put rows together that now have parts of their own.
            pieces = [piece for _, piece in _merged_parts(db, table, rows)]
            transaction.put(table, part, pa.concat_tables(pieces))


def merge_rows(
    transaction: Transaction, db: Database, kind: str, table: str, rows: pa.Table
) -> None:
    """Merge a table's rows into the files of one kind."""
    transaction.put_all(kind, dict(_with_stored(transaction, db, kind, table, rows)))


def latest_rows(table: str, rows: str, columns: str = "*") -> str:
    """SQL for those of a query's records that no other record replaces."""
    layout = TABLES[table]
    names = ", ".join(f'"{name}"' for name in layout.schema.names)
    return f"""
        SELECT {columns} FROM ({rows}) QUALIFY row_number() OVER (
            PARTITION BY {layout.key or names} ORDER BY {layout.rank} DESC, ({names}) DESC) = 1"""


def reaching(files: Iterable[StoredFile], since_ms: int) -> list[StoredFile]:
    """Those files of job records that may have one which ends at or after a moment, or has no end.

    Formats 1 and 2 kept jobs by their week of submission, which says nothing of their end.
    """
    return [
        file
        for file in files
        if not file.part.startswith("d") or int(file.part[1:]) >= since_ms // DAY_MS
    ]


def _with_stored(
    store: Snapshot, db: Database, kind: str, table: str, rows: pa.Table
) -> Iterator[tuple[str, pa.Table]]:
    """The parts that the rows fall in, merged with what the files of one kind hold of them."""
    layout = TABLES[table]
    if stored := {file.part: file for file in store.files(kind)}:
        db.view("arriving", rows)
        parts = db.value(f"SELECT list(DISTINCT {layout.part}) FROM arriving") or [""]
        earlier = (store.read(stored[part]) for part in parts if part in stored)
        rows = pa.concat_tables([rows, *(conform(each, layout.schema) for each in earlier)])
    return _merged_parts(db, table, rows)


def _merged_parts(db: Database, table: str, rows: pa.Table) -> Iterator[tuple[str, pa.Table]]:
    """The rows that no other replaces, in their order. An empty table is the part ''."""
    if not len(rows):
        yield "", rows
        return
    layout = TABLES[table]
    key = layout.key or ", ".join(f'"{name}"' for name in layout.schema.names)
    # Only positions pass through DuckDB, since copying and ranking whole rows is slow.
    db.view("arriving", rows.append_column("row_index", pa.array(np.arange(len(rows)))))
    keys = db.arrow(f"""
        SELECT row_index, {layout.part} AS part, hash({key}) AS key_hash FROM arriving
        ORDER BY part, {f"{layout.order}, key_hash" if layout.order else key}""")
    hashes = keys["key_hash"].to_numpy()
    in_order = np.sort(hashes)
    if len(repeated := in_order[1:][in_order[1:] == in_order[:-1]]):
        rivals = keys["row_index"].filter(is_rival := np.isin(hashes, repeated))
        db.view("rivals", rows.take(rivals).append_column("row_index", rivals))
        winners = db.arrow(latest_rows(table, "FROM rivals", "row_index"))["row_index"].to_numpy()
        keys = keys.filter(~is_rival | np.isin(keys["row_index"].to_numpy(), winners))
    rows = rows.take(keys["row_index"])
    for part in pc.value_counts(keys["part"]).to_pylist():
        yield part["values"], rows[: part["counts"]]
        rows = rows[part["counts"] :]


def _has_number(schema: pa.Schema, origin_id: str) -> bool:
    return "import_number" in schema.names and origin_id.isdecimal() and origin_id != FORMAT_1


def _numbered(rows: pa.Table, origin_id: str) -> pa.Table:
    """Own files of a shared part lack the number, so that imports of the same rows share them."""
    if not _has_number(rows.schema, origin_id):
        return rows
    numbers = pa.repeat(pa.scalar(int(origin_id), pa.int32()), len(rows))
    return rows.set_column(rows.schema.get_field_index("import_number"), "import_number", numbers)
