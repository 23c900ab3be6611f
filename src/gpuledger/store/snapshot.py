"""One consistent state of a store, for reading."""

import json
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

import pyarrow as pa

from gpuledger.errors import InputError
from gpuledger.records.times import Window, to_ms
from gpuledger.store import manifest
from gpuledger.store.expired import Expired
from gpuledger.store.manifest import Manifest, StoredFile
from gpuledger.store.migration import upgraded
from gpuledger.store.origins import split_kind
from gpuledger.store.readings import Readings, by_series

# Derived files of a day that need none of its samples.
_OF_RECORDS_ALONE = ("holdings", "waits", "doubts", "vacancies", "job_runs", "job_digests")


class Snapshot:
    def __init__(self, folder: Path, listed: Manifest) -> None:
        self.folder = folder
        self.manifest = listed

    @staticmethod
    def open(folder: Path) -> "Snapshot":
        return Snapshot(folder, upgraded(manifest.load(folder)))

    def file(self, kind: str, part: str = "") -> StoredFile | None:
        return self.manifest.files.get((kind, part))

    def files(self, kind: str) -> list[StoredFile]:
        found = (file for file in self.manifest.files.values() if file.kind == kind)
        return sorted(found, key=lambda file: file.part)

    def path(self, file: StoredFile) -> Path:
        """Where a listed file is, once it is seen to be whole."""
        path = self.folder / file.path
        if not path.is_file():
            listed = Snapshot.open(self.folder).manifest.files
            if listed and listed.get((file.kind, file.part)) != file:
                cause = "the store has moved on since this began to read it"
                raise InputError(cause, "Run this again.", file=self.folder)
            raise self.damaged(file, "is missing")
        if path.stat().st_size != file.size_bytes:
            raise self.damaged(file, f"has {path.stat().st_size} of {file.size_bytes} bytes")
        return path

    def read(self, file: StoredFile, columns: Sequence[str] | None = None) -> pa.Table:
        import pyarrow.parquet as pq  # slow to import, and a report on small files needs none

        try:
            with pq.ParquetFile(self.path(file), page_checksum_verification=True) as parquet:
                return parquet.read(columns)
        except (OSError, pa.ArrowException) as error:
            raise self.damaged(file, f"cannot be read ({error})") from error

    def read_samples(self, file: StoredFile, metrics: Sequence[str] = ()) -> dict[int, Readings]:
        """A file of samples by series, with at least these metrics, or else with all."""
        rows = self.read(file, ["series", "time_ms", "label", *metrics] if metrics else None)
        return by_series(rows["series"].to_numpy(), Readings.from_arrow(rows))

    def read_all(self, kind: str, schema: pa.Schema) -> pa.Table:
        tables = [conform(self.read(file, schema.names), schema) for file in self.files(kind)]
        return pa.concat_tables([schema.empty_table(), *tables])

    def closed_periods(self) -> dict[str, Window]:
        """The periods of the closed bills, by name and in order."""
        bills = (text for key, text in self.manifest.state.items() if key.startswith("bills/"))
        found = {
            period["name"]: Window(
                *(to_ms(datetime.fromisoformat(period[edge])) for edge in ("start", "end"))
            )
            for period in (json.loads(text)["heading"]["period"] for text in bills)
        }
        return dict(sorted(found.items(), key=lambda item: item[1]))

    def can_rebuild(self, file: StoredFile) -> bool:
        """Frozen rollups cannot be, nor the names that they use."""
        days = Expired.of(self.manifest).days
        if days and not {"holders", "node_names"}.isdisjoint((file.kind, file.part)):
            return False
        is_frozen = file.part in set(map(str, days)) and file.kind not in _OF_RECORDS_ALONE
        return bool(file.made_from) and file.kind != "bills" and not is_frozen

    def damaged(self, file: StoredFile, how: str) -> InputError:
        cure = "Restore it from a backup, or import the sources into a new store."
        return InputError(
            f"the store is damaged: this file of {split_kind(file.kind)[0]} {how}",
            "`gpuledger compact` rebuilds it." if self.can_rebuild(file) else cure,
            file=self.folder / file.path,
        )


def conform(rows: pa.Table, schema: pa.Schema) -> pa.Table:
    """Rows in exactly this schema, so that files written before a column existed still read."""
    if rows.schema.equals(schema, check_metadata=True):  # also of the names of lists' items
        return rows
    present = set(rows.column_names)
    return pa.table(
        [
            rows[field.name].cast(field.type)
            if field.name in present
            else pa.nulls(len(rows), field.type)
            for field in schema
        ],
        schema=schema,
    )
