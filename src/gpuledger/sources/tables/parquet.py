"""Parquet tables."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from gpuledger.errors import InputError
from gpuledger.sources.base import PARQUET, BadRows, InputFile
from gpuledger.sources.limits import MAX_COLUMN_BYTES
from gpuledger.sources.tables.container import Chunk, Wanted

BATCH_ROWS = 2**20
_TEXTS = pa.string(), pa.large_string()


@dataclass
class Parquet:
    file: InputFile
    header_line = None

    @property
    def headers(self) -> list[str]:
        return list(self._open().schema_arrow.names)

    def chunks(self, wanted: Wanted, bad: BadRows) -> Iterator[Chunk]:
        schema = self._open().schema_arrow
        names = wanted(schema.names)
        texts = [n for n in names if schema.field(n).type in _TEXTS]
        row, parquet = 1, self._open(read_dictionary=texts)
        try:
            groups = map(parquet.metadata.row_group, range(parquet.num_row_groups))
            for column in (group.column(n) for group in groups for n in range(group.num_columns)):
                self._check_size(column.total_uncompressed_size)
            for batch in parquet.iter_batches(BATCH_ROWS, columns=names):
                for cells in batch.columns:
                    self._check_size(_text_bytes(cells))
                yield Chunk({name: batch[name] for name in names}, range(row, row + len(batch)))
                row += len(batch)
        except (pa.ArrowException, OSError) as error:
            raise self._damaged(error) from None

    def _check_size(self, size_bytes: int) -> None:
        if size_bytes > MAX_COLUMN_BYTES:
            cause = f"a block of one column unpacks to over {MAX_COLUMN_BYTES // 2**30} GiB"
            raise self.file.error(cause, "Check its cells, or write it in smaller row groups.")

    def _open(self, **options: Any) -> Any:
        import pyarrow.parquet as pq  # slow to import, and most files are text

        with self.file.path.open("rb") as raw:
            plain = raw.read(4) == PARQUET
        try:
            if plain:
                return pq.ParquetFile(os.fspath(self.file.path), **options)
            with self.file.open_binary() as unpacked:
                return pq.ParquetFile(pa.BufferReader(unpacked.read()), **options)
        except (pa.ArrowException, OSError, EOFError, ValueError) as error:
            raise self._damaged(error) from None

    def _damaged(self, error: Exception) -> InputError:
        cause = f"the Parquet file is damaged or cut short ({str(error).strip()[:120]})"
        return self.file.error(cause, "Copy or export it again.")


def _text_bytes(cells: pa.Array) -> int:
    """What a column of repeated texts would take if each were spelt out, where that may be much."""
    if not pa.types.is_dictionary(cells.type) or cells.type.value_type not in _TEXTS:
        return 0
    lengths = pc.binary_length(cells.dictionary)
    if (pc.max(lengths).as_py() or 0) * len(cells) <= MAX_COLUMN_BYTES:
        return 0
    return int(pc.sum(lengths.take(cells.indices)).as_py() or 0)
