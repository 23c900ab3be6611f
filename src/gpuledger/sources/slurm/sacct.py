"""sacct's text output, parsable or in fixed columns."""

import itertools
import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpuledger.parsing.arrays import to_mask
from gpuledger.parsing.files import InputFile
from gpuledger.parsing.text import UNICODE
from gpuledger.records.batch import Batch, Record
from gpuledger.sources.formats import Format
from gpuledger.sources.slurm import EXPORT_CURE
from gpuledger.sources.slurm.attempts import Attempts
from gpuledger.sources.slurm.sacct_forgery import check_forgeable, is_forgeable, is_forged_header
from gpuledger.sources.slurm.sacct_layout import ESSENTIAL, UNIT_SEPARATOR, Layout, parse_header
from gpuledger.sources.slurm.sacct_rows import MAX_ROW_LINES, Lines, SealedLines
from gpuledger.sources.slurm.values import FixedWidth, top_lines

CHUNK_BYTES = 16 * 1024 * 1024
_CUT_STATES = {"OUT_OF_ME+": "OUT_OF_MEMORY"}
# Still of use when cut short: CANCELLED+, or the id of a step.
_KEPT_CUT = ("state", "jobid", "jobidraw")


def _is_parsable(file: InputFile) -> bool:
    layout = next(filter(None, map(parse_header, top_lines(file))), None)
    # With --columns, the user says that a file without TRES is a plain table.
    return layout is not None and not (file.options.columns and "AllocTRES" in layout.lacking())


def _is_fixed_width(file: InputFile) -> bool:
    table = FixedWidth.find(top_lines(file))
    return table is not None and bool({"jobid", "jobidraw", "alloctres"} & set(table.names))


def read_parsable(file: InputFile) -> Iterator[Record]:
    attempts = Attempts(file, "sacct", EXPORT_CURE)
    file.encodings = UNICODE  # a name cut in mid-character must not garble the others
    layout: Layout | None = None
    forgeable = False
    left, line = pa.array([], pa.string()), 1  # lines not yet settled, and the number of the first
    for fresh in _chunks(file):
        start = 0
        headers = [*_headers(fresh), (len(fresh), None)]
        for place, (index, header) in enumerate(headers):
            if (
                layout
                and header
                and _is_text(fresh, headers[place : place + MAX_ROW_LINES], layout)
            ):
                continue
            if layout:
                left = pa.concat_arrays([left, layout.with_one_delimiter(fresh[start:index])])
                ends = header == layout or (header is not None and not layout.is_sealed)
                used = _reader(layout)(left, line, layout, attempts).read(more_to_come=not ends)
                left, line, start = left[used:], line + used, index
            else:
                line += index - start
            if header and not len(left):  # else it is the text of a row that has not ended
                _require_columns(file, header, line)
                attempts.next_export()
                forgeable |= is_forgeable(header)
                layout, start, line = header, index + 1, line + 1
    if layout:
        _reader(layout)(left, line, layout, attempts).read(more_to_come=False)
    for record in attempts.finish():
        if forgeable and isinstance(record, Batch):
            yield from check_forgeable(file, record.rows)
        yield record


def _read_fixed_width(file: InputFile) -> Iterator[Record]:
    table = FixedWidth.find(top_lines(file))
    assert table is not None
    layout = Layout(table.names, UNIT_SEPARATOR)
    _require_columns(file, layout, table.rule_index)
    attempts = Attempts(file, "sacct", EXPORT_CURE)
    needed = {n: p for n, p in layout.positions.items() if n in (*ESSENTIAL, "reqtres", "wckey")}
    rows, first = [], table.rule_index + 2
    with file.open_text() as text:
        for number, line in enumerate(itertools.islice(text, first - 1, None), first):
            cells = table.cells(line) if table.is_data(line.rstrip("\n")) else []
            step = bool(cells) and "." in cells[needed.get("jobid", needed.get("jobidraw", 0))]
            for name, position in needed.items() if cells else ():
                value = cells[position]
                if value.endswith("+") and name != "state" and not step:
                    cause = f"sacct cut values short to fit its columns, such as {value!r}"
                    raise file.error(cause, EXPORT_CURE, number)
                if value.endswith("+"):
                    cells[position] = _CUT_STATES.get(value, value) if name in _KEPT_CUT else ""
            rows.append(UNIT_SEPARATOR.join(cells))
    Lines(pa.array(rows, pa.string()), first, layout, attempts).read(more_to_come=False)
    yield from attempts.finish()


def _chunks(file: InputFile) -> Iterator[pa.Array]:
    """The lines, without their endings. They stay bytes, since each copy of them is slow."""
    with file.open_lines() as stream:
        while data := stream.read(CHUNK_BYTES) + stream.readline():
            if b"\r" in data:
                data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
            ends = np.array([0, len(data) - data.endswith(b"\n")], np.int32)
            text = pa.StringArray.from_buffers(1, pa.py_buffer(ends), pa.py_buffer(data))
            yield pc.split_pattern(text, "\n").values


def _headers(lines: pa.Array) -> Iterator[tuple[int, Layout]]:
    wordy = pc.match_substring_regex(lines, r"^\D+$|^[A-Za-z]+(\|\d+\|[A-Za-z]*){2,} *$")
    for index in np.flatnonzero(to_mask(wordy)).tolist():
        if layout := parse_header(lines[index].as_py()):
            yield index, layout


def _reader(layout: Layout) -> type[Lines | SealedLines]:
    return SealedLines if layout.is_sealed else Lines


def _is_text(lines: pa.Array, headers: list[tuple[int, Layout | None]], layout: Layout) -> bool:
    """Whether the first of these headers is part of a name, since the export above it goes on."""
    (index, header), (stop, _) = headers[:2]
    if header is None or layout.is_sealed:
        return False
    if layout.is_secret:  # no other export has this delimiter, unless under a header with it
        delimiter = layout.written_delimiter
        same = (n for n, each in headers if each and each.written_delimiter == delimiter)
        stop = next(same, len(lines))
        return bool(pc.any(pc.match_substring(lines[index:stop], delimiter)).as_py())
    return is_forged_header(header, layout, lines[index + 1 : stop])


def _require_columns(file: InputFile, layout: Layout, line: int) -> None:
    if lacking := layout.lacking():
        columns = re.sub(r", (\w+)$", r" or \1", ", ".join(lacking))
        cause = f"this sacct output has no {columns} column, so GPU-hours cannot be told"
        raise file.error(cause, EXPORT_CURE, line)


FORMATS = (
    Format("sacct", _is_parsable, read_parsable),
    Format("sacct table", _is_fixed_width, _read_fixed_width),
)
