"""The formats that a table is saved in: delimited text, JSON Lines and Parquet."""

import csv
import io
import itertools
import json
import os
import re
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import IO, Any, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from gpuledger.errors import InputError
from gpuledger.parsing.files import PARQUET, BadRows, InputFile
from gpuledger.parsing.limits import MAX_COLUMN_BYTES

BLOCK_CHARS = 32 * 2**20
PADDING = " \t\r\n\u00a0\u202f\u200b\ufeff"

Wanted = Callable[[list[str]], list[str]]  # all the headers -> those to read

_TITLE_LINES = 30
_MAX_HEADER_CHARS = 130_000  # the csv module takes no longer cell
_TOTAL = re.compile(r"(?i)(grand |sub-?)?totals?:?|sum:?")

BATCH_ROWS = 2**18  # a batch of samples then stays in the processor's cache
_TEXTS = pa.string(), pa.large_string()


@dataclass(frozen=True)
class Chunk:
    """Some rows of a table, column by column."""

    cells: dict[str, pa.Array]  # by the file's own headers
    lines: range | np.ndarray  # of each row; in Parquet, its number


class Container(Protocol):
    """A table in one of these formats. `header_line` is None where no line is its header."""

    @property
    def headers(self) -> list[str]: ...

    @property
    def header_line(self) -> int | None: ...

    def chunks(self, wanted: Wanted, bad: BadRows) -> Iterator[Chunk]: ...


def _next_block(text: IO[str]) -> str:
    """Whole lines, the last with its newline; empty at the end of the file."""
    block = text.read(BLOCK_CHARS) + text.readline()
    return block if not block or block.endswith("\n") else block + "\n"


def possible_headers(file: InputFile) -> Iterator["Delimited"]:
    """The table that each early line would head, split at each delimiter that it has."""
    for number, line in enumerate(file.head.split("\n", _TITLE_LINES)[:_TITLE_LINES], start=1):
        for delimiter in (mark for mark in ",;\t|" if mark in line and "\0" not in line):
            row = csv.reader([line[:_MAX_HEADER_CHARS]], delimiter=delimiter, skipinitialspace=True)
            yield Delimited(file, [cell.strip(PADDING) for cell in next(row)], number, delimiter)


@dataclass(frozen=True)
class Delimited:
    """CSV or TSV as people save it: with titles, remarks, totals and repeated headers."""

    file: InputFile
    headers: list[str]
    header_line: int
    delimiter: str
    pads_short_rows: bool = False  # else a row that lacks its last cells is bad

    def chunks(self, wanted: Wanted, bad: BadRows) -> Iterator[Chunk]:
        names = wanted(self.headers)
        label = next(header for header in self.headers if header)  # where "Total" would stand
        first_places = {header: n for n, header in reversed(list(enumerate(self.headers)))}
        places = {name: first_places[name] for name in (label, *names)}
        with self.file.open_text() as text:
            for _ in range(self.header_line):
                text.readline()
            line = self.header_line + 1
            while block := _next_block(text):
                count = block.count("\n")
                cells = self._regular(block, count, places)
                lines = np.arange(line, line + count)
                if cells is None:
                    cells, lines, count = self._irregular(block, text, line, places, bad)
                line += count
                yield _without_filler(cells, lines, label)

    def _regular(
        self, block: str, count: int, places: dict[str, int]
    ) -> dict[str, pa.Array] | None:
        """Arrow reads a block in which every line is one full row."""
        last_line = block[block.rfind("\n", 0, -1) + 1 :]
        if '"' in block and (last_line.count('"') % 2 or f'{self.delimiter} "' in block):
            return None
        read = [str(place) for place in places.values()]
        try:
            rows = arrow_csv.read_csv(
                pa.BufferReader(block.encode()),
                arrow_csv.ReadOptions(column_names=[str(n) for n in range(len(self.headers))]),
                arrow_csv.ParseOptions(delimiter=self.delimiter, ignore_empty_lines=False),
                arrow_csv.ConvertOptions(
                    include_columns=read, column_types=dict.fromkeys(read, pa.string())
                ),
            )
        except pa.ArrowInvalid:
            return None
        columns = (column.combine_chunks() for column in rows.columns)
        return dict(zip(places, columns, strict=True)) if len(rows) == count else None

    def _irregular(
        self, block: str, rest: IO[str], first_line: int, places: dict[str, int], bad: BadRows
    ) -> tuple[dict[str, pa.Array], np.ndarray, int]:
        """Ragged rows, and quoted cells that span lines and may run past the block."""
        count, width = block.count("\n"), len(self.headers)
        named_width = max(place for place, header in enumerate(self.headers) if header) + 1
        # Only a quote that is never closed reads on into the None.
        source = itertools.chain(io.StringIO(block), iter(rest.readline, ""), [None])
        reader = csv.reader(source, delimiter=self.delimiter, skipinitialspace=True)  # type: ignore[arg-type]
        rows, lines = [], []
        while reader.line_num < count:
            line = first_line + reader.line_num
            try:
                row = next(reader)
            except csv.Error:
                cure = 'Close the quote, or write a quote inside a quoted cell as "".'
                raise self.file.error("a quoted cell never ends", cure, line) from None
            if self.pads_short_rows:
                row += [""] * (named_width - len(row))
            if len(row) >= named_width and not "".join(row[width:]).strip(PADDING):
                rows.append(row)
                lines.append(line)
            elif not _is_remark(row):
                bad.add(line, f"{len(row)} cells where the header has {named_width}")
        cells = {
            name: pa.array([row[place] for row in rows], pa.string())
            for name, place in places.items()
        }
        return cells, np.array(lines, dtype=np.int64), reader.line_num


def _is_remark(row: list[str]) -> bool:
    first = next(filter(None, (cell.strip(PADDING) for cell in row)), "")
    return (
        not first or first.startswith(("#", "```", "sep=", "\x1a")) or bool(_TOTAL.fullmatch(first))
    )


def _without_filler(cells: dict[str, pa.Array], lines: np.ndarray, label: str) -> Chunk:
    """Trims cells, and leaves out blank rows, repeated headers and totals."""
    cells = {name: pc.utf8_trim(column, PADDING) for name, column in cells.items()}
    empty = np.array([pc.binary_length(column).to_numpy() == 0 for column in cells.values()])
    filler = empty.all(axis=0)
    labels = pc.dictionary_encode(cells[label])
    row_label = labels.indices.to_numpy()
    totals = pc.match_substring_regex(labels.dictionary, f"^(?:{_TOTAL.pattern})$")
    # A full row under that label is data, such as a user named sum. A node list has no dates.
    sparse = empty.any(axis=0) | (len(cells) < 3)
    filler |= totals.to_numpy(zero_copy_only=False)[row_label] & sparse
    repeated = np.ones(len(lines), dtype=bool)
    for name, column in list(cells.items())[:2]:
        repeated &= pc.equal(column, name).to_numpy(zero_copy_only=False)
    filler |= repeated
    if not filler.any():
        return Chunk(cells, lines)
    return Chunk({name: column.filter(~filler) for name, column in cells.items()}, lines[~filler])


def open_json_lines(file: InputFile) -> "JsonLines | None":
    """With the keys of its first lines as headers; None if they hold no object."""
    rows = [row for line in file.head.split("\n")[:1000] if (row := _object(line))]
    headers = list({key: None for row in rows for key in row})
    texts = {key for row in rows for key, value in row.items() if isinstance(value, str)}
    return JsonLines(file, headers, sorted(texts)) if headers else None


@dataclass
class JsonLines:
    file: InputFile
    headers: list[str]
    text_keys: list[str]
    header_line = None

    def chunks(self, wanted: Wanted, bad: BadRows) -> Iterator[Chunk]:
        line = 1
        with self.file.open_text() as text:
            while block := _next_block(text):
                lines = range(line, line + block.count("\n"))
                yield self._regular(block, lines, wanted) or _irregular(block, line, wanted, bad)
                line = lines.stop

    def _regular(self, block: str, lines: range, wanted: Wanted) -> Chunk | None:
        """Arrow reads a block in which every line is a row and every key keeps its type."""
        if not block.startswith("{"):
            return None
        import pyarrow.json as arrow_json  # most files are CSV

        try:
            schema = pa.schema([(key, pa.string()) for key in self.text_keys])
            rows = arrow_json.read_json(
                pa.BufferReader(block.encode()),
                parse_options=arrow_json.ParseOptions(explicit_schema=schema),
            )
        except (pa.ArrowException, UnicodeError):
            return None
        cells = {name: rows[name].combine_chunks() for name in wanted(rows.column_names)}
        # Where Arrow guesses a timestamp it forgets whether the text had a zone.
        guessed = any(pa.types.is_timestamp(column.type) for column in cells.values())
        return None if guessed or len(rows) != len(lines) else Chunk(cells, lines)


def _irregular(block: str, first_line: int, wanted: Wanted, bad: BadRows) -> Chunk:
    rows, lines = [], []
    for line, text in enumerate(block.split("\n"), start=first_line):
        if (row := _object(text)) is not None:
            rows.append(row)
            lines.append(line)
        elif text.strip(PADDING + "[]"):
            bad.add(line, "it is not one JSON object")
    names = wanted(list({key: None for row in rows for key in row}))
    cells = {name: pa.array([_text(row.get(name)) for row in rows], pa.binary()) for name in names}
    return Chunk(cells, np.array(lines, dtype=np.int64))


def _object(line: str) -> dict[str, Any] | None:
    try:
        row = json.loads(line.strip(PADDING + ","))
    except (ValueError, RecursionError):
        return None
    return row if isinstance(row, dict) else None


def _text(value: Any) -> bytes | None:
    if isinstance(value, dict):
        value = [f"{key}={item}" for key, item in value.items() if item is not None]
    if isinstance(value, list):
        value = ",".join(map(str, value))
    return None if value is None else str(value).encode(errors="replace")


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
        row, parquet = 1, self._open(read_dictionary=texts, pre_buffer=False)
        try:
            groups = map(parquet.metadata.row_group, range(parquet.num_row_groups))
            for column in (group.column(n) for group in groups for n in range(group.num_columns)):
                self._check_size(column.total_uncompressed_size)
            for batch in _one_ahead(parquet.iter_batches(BATCH_ROWS, columns=names)):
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


def _one_ahead(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Decodes the next batch in a thread while the caller checks this one."""
    with ThreadPoolExecutor(1) as decoder:
        decoding = decoder.submit(next, batches, None)
        while (batch := decoding.result()) is not None:
            decoding = decoder.submit(next, batches, None)
            yield batch


def _text_bytes(cells: pa.Array) -> int:
    """What a column of repeated texts would take if each were spelt out, where that may be much."""
    if not pa.types.is_dictionary(cells.type) or cells.type.value_type not in _TEXTS:
        return 0
    lengths = pc.binary_length(cells.dictionary)
    if (pc.max(lengths).as_py() or 0) * len(cells) <= MAX_COLUMN_BYTES:
        return 0
    return int(pc.sum(lengths.take(cells.indices)).as_py() or 0)
