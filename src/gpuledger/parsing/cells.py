"""A table's cells as text, numbers, lengths of time and times, however they were saved.

Work is done once for each distinct value. `read_rows` gives a small table row by row.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import UTC
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpuledger.parsing.arrays import is_null, matching, spread, to_mask, to_numbers
from gpuledger.parsing.files import BadRows, InputFile, ReadOptions, rereadable
from gpuledger.parsing.local_times import LATEST_MS, Times, in_zone, is_day_first, parse_dates
from gpuledger.parsing.table import Rows, Shape, Table, containers, simplified
from gpuledger.parsing.table_formats import PADDING, Delimited
from gpuledger.parsing.times import EITHER_ORDER

_NAME_COLUMNS = ("team", "user", "project", "queue", "qos", "cluster", "item")  # sums go by these
_NO_TEXT = ("", "N/A", "n/a", "#N/A", "NULL", "null", "(null)", "\\N", "-", "NaN")

_BLANK = r"(?i)^(|na|nan|nat|none|undefined|unknown|unlimited|[-–—]+|\[.*\])$"
_PLAIN = r"^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]{1,3})?$"
_CLOCK = (
    r"^(?:(?P<d>[0-9]{1,5})(?:-| days?,? ))?(?P<h>[0-9]{1,6}):(?P<m>[0-5][0-9]):(?P<s>[0-5][0-9])$"
)
_UNITS = {"power_w": "W", "sm_clock_mhz": "MHz", "memory_used_mib": "MiB", "temperature_c": "°?C"}
_MARKS = {".": ",", ",": "."}  # the decimal mark -> the grouping mark that goes with it

_TIME_COLUMNS = ("time", "submit", "start", "end", "from", "until")
_ISO_CURE = "Save times as ISO 8601, such as 2025-03-01 14:30:00."


def text(
    rows: Rows,
    column: str,
    tidy: Callable[[pa.Array], pa.Array] | None = None,
    blanks: tuple[str, ...] = _NO_TEXT,
) -> pa.Array:
    """The column's cells, trimmed and dictionary encoded. A blank is null."""
    cells = rows[column]
    if cells.null_count == len(cells):
        return pa.nulls(len(cells), pa.dictionary(pa.int32(), pa.string()))
    try:
        encoded = pc.dictionary_encode(_flattened(cells))
        values = encoded.dictionary.cast(pa.string())
    except pa.ArrowException:
        cause = f"the column {rows.headers[column]!r} holds {cells.type}, which cannot be read"
        raise rows.table.file.error(cause, "Export it as text or numbers.") from None
    values = pc.utf8_trim(values, PADDING)
    if column in _NAME_COLUMNS:
        _refuse_two_encodings(rows, column, values, encoded)
    if not pc.all(pc.string_is_ascii(values)).as_py():  # macOS stores é as two characters
        spaced = pc.replace_substring(values, "\xa0", " ")  # pasted from a web page
        composed = (v and unicodedata.normalize("NFC", v) for v in spaced.to_pylist())
        values = pa.array(composed, pa.string())
    values = tidy(values) if tidy else values
    indices = encoded.indices.cast(pa.int32())
    blank = pc.or_(pc.is_in(values, pa.array(blanks)), values.is_null())
    if pc.any(blank).as_py():
        indices = pc.if_else(blank.take(indices), None, indices)
    return pa.DictionaryArray.from_arrays(indices, values.fill_null(""), safe=False)


def _refuse_two_encodings(rows: Rows, column: str, names: pa.Array, encoded: pa.Array) -> None:
    """In a file that is part UTF-8 and part Windows-1252, one name would count as two."""
    for index in np.flatnonzero(matching(names, r"[^ -~]|\\x[89a-f][0-9a-f]")).tolist():
        name = names[index].as_py()
        rows.table.accented_names.add(name)
        if meant := _meant(name, rows.table.accented_names):
            raise rows.error(
                pc.index(encoded.indices, index).as_py(),
                column,
                f"is {meant!r} in the wrong encoding, as the file mixes UTF-8 and Windows-1252",
                "Give the parts that were joined as separate files, or correct the name and save "
                "the file as UTF-8.",
            )


def _meant(name: str, known: Collection[str]) -> str | None:
    """What a garbled name stands for; None for one that is not garbled."""
    with suppress(UnicodeError):
        if "\\x" not in name:  # Müller as MÃ¼ller
            return meant if (meant := name.encode("cp1252").decode()) != name else None
        # Müller as M\xfcller. A Windows user's name has a backslash too, so its twin must show.
        meant = re.sub(
            r"\\x([0-9a-f]{2})", lambda byte: bytes.fromhex(byte[1]).decode("cp1252"), name
        )
        return meant if meant != name and meant in known else None
    return None


def _flattened(cells: pa.Array) -> pa.Array:
    if pa.types.is_floating(cells.type):  # as text, a long id would be 1.2345678901e+10
        with suppress(pa.ArrowInvalid):
            return pc.if_else(pc.is_nan(cells), None, cells).cast(pa.int64())
    if pa.types.is_struct(cells.type) or pa.types.is_map(cells.type):
        pairs = (dict(cell or {}).items() for cell in cells.to_pylist())
        return pa.array([",".join(f"{k}={v}" for k, v in p if v is not None) for p in pairs])
    if pa.types.is_list(cells.type) or pa.types.is_large_list(cells.type):
        return pc.binary_join(cells.cast(pa.list_(pa.string())), ",")
    return cells


def whole_ids(ids: pa.Array) -> pa.Array:
    """Turns 7.0 into 7, since pandas writes a column of whole numbers with gaps so."""
    return pc.replace_substring_regex(ids, r"^([0-9]+)[.,]0+$", r"\1")


def required_text(
    rows: Rows, column: str, tidy: Callable[[pa.Array], pa.Array] | None = None
) -> pa.Array:
    """As `text`; a row whose cell is blank is bad."""
    cells = text(rows, column, tidy)
    rows.reject(is_null(cells), column, "is blank")
    return cells


def numbers(
    rows: Rows, column: str, *, percent: float | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The values, NaN where blank or unreadable, and which cells are unreadable.

    `percent` is the value that 100% stands for, in a column that may have percent signs.
    """
    cells = rows[column]
    if pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type):
        return to_numbers(cells), np.zeros(len(rows), dtype=bool)
    encoded = text(rows, column)
    values = parse_numbers(rows, column, encoded, percent)
    unreadable = np.isnan(values) & ~matching(encoded.dictionary, _BLANK)
    return spread(values, encoded, np.nan), spread(unreadable, encoded, False)


def seconds(rows: Rows, column: str) -> tuple[np.ndarray, np.ndarray]:
    """As `numbers`, for lengths of time, which may also be [days-]hours:minutes:seconds."""
    cells = rows[column]
    if pa.types.is_duration(cells.type):
        length_ms = cells.cast(pa.duration("ms"), safe=False).cast(pa.int64())
        return length_ms.to_numpy(zero_copy_only=False) / 1000, np.zeros(len(rows), dtype=bool)
    values, unreadable = numbers(rows, column)
    if not unreadable.any():
        return values, unreadable
    clock = pc.extract_regex(text(rows, column).dictionary_decode(), _CLOCK)
    total = sum(
        pc.utf8_lpad(clock.field(part), 1, "0").cast(pa.float64()).fill_null(0).to_numpy() * unit_s
        for part, unit_s in (("d", 86_400), ("h", 3600), ("m", 60), ("s", 1))
    )
    is_clock = to_mask(clock.is_valid())
    return np.where(is_clock, total, values), unreadable & ~is_clock


def parse_numbers(
    rows: Rows, column: str, encoded: pa.Array, percent: float | None = None
) -> np.ndarray:
    """The number of each distinct value, or NaN."""
    values = encoded.dictionary
    if not pc.all(pc.string_is_ascii(values)).as_py():
        values = pc.utf8_normalize(values, "NFKC")  # full-width digits, no-break spaces
    if unit := _UNITS.get(column):
        values = pc.replace_substring_regex(values, f"(?i)([0-9]) ?{unit}$", r"\1")
    scale = np.ones(len(values))
    if percent is not None:
        scale[to_mask(pc.ends_with(values, "%"))] = percent / 100
        values = pc.utf8_rtrim(values, "% ")
    if matching(values, "[ '’]").any():
        spaced = pc.match_substring_regex(values, "^[0-9]{1,3}([ '’][0-9]{3})+([.,][0-9]+)?$")
        values = pc.if_else(spaced, pc.replace_substring_regex(values, "[^0-9.,]", ""), values)
    by_point = _read(values, ".")
    commas = bool(to_mask(pc.match_substring(values, ",")).any())
    semicolons = getattr(rows.table.container, "delimiter", "") == ";"
    if not commas and not semicolons and rows.table.decimal_mark != ",":
        if (by_point % 1 > 0).any():
            rows.table.decimal_mark = "."
        return np.asarray(by_point * scale)
    by_comma = _read(values, ",")
    only_point = (np.isnan(by_comma) & ~np.isnan(by_point)).any()
    only_comma = (np.isnan(by_point) & ~np.isnan(by_comma)).any()
    if only_point or only_comma:
        rows.table.decimal_mark = None if only_point and only_comma else "." if only_point else ","
    ambiguous = spread(np.abs(by_point - by_comma) > 0, encoded, False)
    if rows.table.decimal_mark is None and ambiguous.any():
        raise rows.error(
            int(ambiguous.argmax()),
            column,
            "is ambiguous: the mark may be a decimal one or may group thousands",
            "Save the numbers without thousands separators and with a decimal point, "
            "in a comma-separated file.",
        )
    first, second = (by_comma, by_point) if rows.table.decimal_mark == "," else (by_point, by_comma)
    return np.asarray(np.where(np.isnan(first), second, first) * scale)


def _read(values: pa.Array, decimal_mark: str) -> np.ndarray:
    group = _MARKS[decimal_mark]
    if pc.any(pc.match_substring(values, group)).as_py():
        pattern = f"^[+-]?[1-9][0-9]{{0,2}}([{group}][0-9]{{3}})+([{decimal_mark}][0-9]+)?$"
        grouped = pc.match_substring_regex(values, pattern)
        ungrouped = pc.replace_substring(values, group, "")
        values = pc.if_else(grouped, ungrouped, pc.replace_substring(values, group, "?"))
    if decimal_mark == ",":
        values = pc.replace_substring(values, ",", ".")
    plain = pc.if_else(pc.match_substring_regex(values, _PLAIN), pc.utf8_ltrim(values, "+"), None)
    read: np.ndarray = plain.cast(pa.float64()).to_numpy(zero_copy_only=False)
    return np.where(np.isinf(read), np.nan, read)


def to_arrow_ms(time_ms: np.ndarray) -> pa.Array:
    """Whole milliseconds, with null for NaN."""
    return pa.array(time_ms, from_pandas=bool(np.isnan(time_ms).any())).cast(pa.int64(), safe=False)


def times(rows: Rows, column: str, *, open_ended: bool = False) -> Times:
    """Epoch milliseconds. A cell that is no time is bad; if `open_ended`, 9999-12-31 is blank."""
    cells = rows[column]
    local = np.zeros(len(rows), dtype=bool)
    if pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type):
        zone = getattr(cells.type, "tz", None)
        time_ms = to_numbers(cells.cast(pa.timestamp("ms", zone), safe=False).cast(pa.int64()))
        local = local if zone else ~np.isnan(time_ms)
    elif pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type):
        time_ms = _from_epoch(rows, column, to_numbers(cells))
    else:
        time_ms, local = _from_text(rows, column)
    if (outside := (time_ms < 0) | (time_ms > LATEST_MS)).any():
        faulty = time_ms < 0 if open_ended else outside
        rows.reject(faulty, column, "is not between the years 1970 and 2128")
        time_ms, local = np.where(outside, np.nan, time_ms), local & ~outside
    if not local.any():
        return Times(time_ms, time_ms)
    in_utc = simplified(rows.headers[column]).endswith("utc")
    zone = UTC if in_utc else rows.table.file.zone()
    found, changing = in_zone(time_ms, local, lambda: zone)
    fault = (
        f"falls in the hour that clocks in {zone} repeat or skip, so such times may be an hour "
        "off. Export times with their offset, or as epoch seconds."
    )
    rows.note(changing, column, fault, "clock_change")
    return found


def _from_epoch(rows: Rows, column: str, values: np.ndarray) -> np.ndarray:
    low, high = np.fmin.reduce(values), np.fmax.reduce(values)
    # A spreadsheet's day number has a fraction, except in dates of service or of usage.
    step = 60 if column in ("from", "until") or rows.table.shape.name == "usage" else 1
    serial = low > 40_000 and high < 55_000 and (values % step > 0).any()
    compact = low > 20_000_100 and high < 20_500_000 and not (values % 10_000 > 1231).any()
    if serial or compact:
        fault = (
            f"may be epoch seconds in 1970 or {'a spreadsheet’s' if serial else 'a compact'} date"
        )
        raise rows.error(int(np.nanargmin(values)), column, fault, _ISO_CURE)
    if low >= -1e11 and not high >= 1e11:
        return np.asarray(np.rint(values * 1000))
    # No date before the year 5000 takes 12 digits of seconds, so these are finer units.
    unit_ms = np.select([values >= 1e17, values >= 1e14, values >= 1e11], [1e-6, 1e-3, 1], 1000)
    return np.asarray(np.rint(np.maximum(values, -1) * unit_ms))


def _from_text(rows: Rows, column: str) -> tuple[np.ndarray, np.ndarray]:
    encoded = text(rows, column)
    values = encoded.dictionary
    time_ms, local = np.full(len(values), np.nan), np.zeros(len(values), dtype=bool)
    dated = matching(
        values, "[0-9][-/:T ][0-9A-Za-z]+[-/:T ,Z]|^[0-9]{1,4}[.][0-9]{1,2}[.]|^[A-Za-z]+.? [0-9]"
    )
    dated &= ~matching(values, "^[0-9]{1,3}( [0-9]{3})+([.,][0-9]+)?$")
    if dated.any():
        day_first = _day_first(rows, column, encoded)
        time_ms[dated], local[dated] = parse_dates(values.filter(dated), day_first)
    row_ms = spread(time_ms, encoded, np.nan)
    if not dated.all():
        rounded = spread(
            matching(values, r"^[0-9]([.,][0-9]{1,5})?[eE]\+?(09|9|12)$"), encoded, False
        )
        if rounded.any():
            fault = "has lost its last digits, as in a spreadsheet"
            raise rows.error(int(rounded.argmax()), column, fault, _ISO_CURE)
        epoch = spread(parse_numbers(rows, column, encoded), encoded, np.nan)
        row_ms = np.where(np.isnan(epoch), row_ms, _from_epoch(rows, column, epoch))
    if np.isnan(row_ms).any():
        filled = spread(~matching(values, _BLANK), encoded, False)
        rows.reject(np.isnan(row_ms) & filled, column, "is not an ISO 8601 time or epoch seconds")
    return row_ms, spread(local, encoded, False)


def _day_first(rows: Rows, column: str, encoded: pa.Array) -> bool | None:
    """The order of 01/02/2025, from a date in any of the time columns that fits only one."""
    table = rows.table
    if table.day_first is None and matching(encoded.dictionary, EITHER_ORDER).any():
        values = pa.concat_arrays([text(rows, name).dictionary for name in _TIME_COLUMNS])
        table.day_first = is_day_first(values)
        parts = pc.extract_regex(values, EITHER_ORDER).drop_null()
        first, second = (parts.field(place).cast(pa.int8()).to_numpy() for place in (0, 1))
        if table.day_first is None and (first != second).any():
            row = int(spread(matching(encoded.dictionary, EITHER_ORDER), encoded, False).argmax())
            raise rows.error(row, column, "may give the day or the month first", _ISO_CURE)
    return table.day_first


def read_rows(
    path: Path, required: Collection[str], cure: str, synonyms: Mapping[str, str] | None = None
) -> Iterator[tuple[int, dict[str, str]]]:
    """Each row of a small table: its line, and its cells as text by their lower-case headers.

    The header is the first that has the `required` names. A row may leave its last cells out.
    `synonyms` maps other headers to the names that they stand for.
    """

    def key_of(header: str) -> str:
        return (synonyms or {}).get(_key(header), _key(header))

    file = InputFile(rereadable(path), ReadOptions())
    with file.reading():
        fitting = (c for c in containers(file) if set(required) <= set(map(key_of, c.headers)))
        if not (container := next(fitting, None)):
            raise file.error("no header names the columns needed", cure)
        if isinstance(container, Delimited):
            container = replace(container, pads_short_rows=True)
        keys = Counter(filter(None, map(key_of, container.headers)))
        if twice := [key for key, count in keys.items() if count > 1]:
            first, second, *_ = (one for one in container.headers if key_of(one) == twice[0])
            if _key(first) == _key(second):
                raise file.error(f"two columns are named {_key(first)!r}", "Keep one.")
            cause = f"both {first!r} and {second!r} could be the column {twice[0]}"
            raise file.error(cause, "Remove the one that is not, or give it another name.")
        table = Table(file, container, Shape("rows", (), (), {}), BadRows(file))
        for chunk in container.chunks(lambda headers: list(filter(_key, headers)), table.bad):
            for line, cause in table.bad.examples[:1]:
                raise file.error(
                    cause, "Correct the row. Quote a cell that holds the delimiter.", line
                )
            rows = Rows(table, chunk, {key_of(header): header for header in chunk.cells})
            columns = [text(rows, key, blanks=("",)).to_pylist() for key in rows.headers]
            for line, *cells in zip(rows.lines, *columns, strict=True):
                filled = list(filter(None, cells))
                if len(filled) > 1 or (filled and not filled[0].startswith(("#", "```", "\x1a"))):
                    texts = (cell or "" for cell in cells)
                    yield int(line), dict(zip(rows.headers, texts, strict=True))


def _key(header: str) -> str:
    return re.sub(r"[\s-]+", "_", header.strip(PADDING).lower())
