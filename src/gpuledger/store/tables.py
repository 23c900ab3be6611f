"""Merging records into the store's tables, so that order and repeats change nothing."""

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
from gpuledger.store.snapshot import conform
from gpuledger.store.transaction import Transaction


def add_rows(
    transaction: Transaction, db: Database, table: str, by_origin: Mapping[str, pa.Table]
) -> None:
    """Add each origin's rows to its own files, and to the merged ones."""
    written = {
        origin_id: merge_rows(transaction, db, own_kind(table, origin_id), table, rows)
        for origin_id, rows in by_origin.items()
    }
    shares, shared = shares_by_part(transaction.manifest, table), set()
    for origin_id, parts in written.items():
        for part, rows in parts.items():
            if len(shares[part]) > 1:
                shared.add(part)
            elif _has_number(rows.schema, origin_id):
                transaction.put(table, part, _numbered(rows, origin_id))
            else:
                transaction.keep(replace(shares[part][origin_id], kind=table))
    numbered = [
        _numbered(parts[part], origin_id)
        for origin_id, parts in written.items()
        for part in shared.intersection(parts)
    ]
    if numbered:
        merge_rows(transaction, db, table, table, pa.concat_tables(numbered))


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
) -> dict[str, pa.Table]:
    """Merge a table's rows into the files of one kind. Returns the parts that they fall in."""
    layout = TABLES[table]
    if stored := {file.part: file for file in transaction.files(kind)}:
        db.view("arriving", rows)
        parts = db.value(f"SELECT list(DISTINCT {layout.part}) FROM arriving") or [""]
        earlier = (transaction.read(stored[part]) for part in parts if part in stored)
        rows = pa.concat_tables([rows, *(conform(each, layout.schema) for each in earlier)])
    merged = dict(_merged_parts(db, table, rows))
    transaction.put_all(kind, merged)
    return merged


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
    """An origin's own files lack the number, so imports of the same rows share them."""
    if not _has_number(rows.schema, origin_id):
        return rows
    numbers = pa.repeat(pa.scalar(int(origin_id), pa.int32()), len(rows))
    return rows.set_column(rows.schema.get_field_index("import_number"), "import_number", numbers)
