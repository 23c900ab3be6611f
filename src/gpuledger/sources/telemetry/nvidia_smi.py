"""nvidia-smi's logs, --query-gpu and dmon: repeated headers, cells with units, and no host."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpuledger.errors import Notice
from gpuledger.parsing.arrays import matching, repeated_text
from gpuledger.parsing.files import BadRows, InputFile
from gpuledger.parsing.local_times import LogClock
from gpuledger.records.batch import Record, Samples
from gpuledger.sources.formats import Format
from gpuledger.sources.telemetry.exporter_labels import default_host
from gpuledger.sources.telemetry.exporter_metrics import Reading
from gpuledger.sources.telemetry.series import CUT_SHORT, blocks, to_floats
from gpuledger.sources.utilization_scale import settle_scale

_BLANK = r"(?i)^(\[.*\]|n/a|-|not supported|)$"

_DMON_HEADER = (
    r"(?i)^#\s*(date\s+)?(time\s+)?gpu\s+(pwr|sm|mclk|fb|pviol|sbecc|rxpci|gract|smutil)\b"
)
_DMON_CURE = "Record with: nvidia-smi dmon -s pucm -o DT"
_DMON_READINGS = {
    "sm": Reading("utilization"),  # despite its name, the share of time with a kernel running
    "gract": Reading("engine_active", 100),
    "smutil": Reading("sm_active", 100),
    "mmaact": Reading("tensor_active", 100),
    "dram": Reading("dram_active", 100),
    "pclk": Reading("sm_clock_mhz"),
    "pwr": Reading("power_w"),
    "fb": Reading("memory_used_mib"),
    "gtemp": Reading("temperature_c"),
    "temp": Reading("temperature_c"),
    "dbecc": Reading("ecc_errors"),
    "pci": Reading("pcie_replays"),
}

_CURE = (
    "Record with: nvidia-smi --query-gpu=timestamp,index,uuid,name,utilization.gpu,"
    "memory.used,power.draw,clocks.sm --format=csv -l 10"
)
_HEADER = (
    r'(?i)(^|[,;\t])[ "]*(utilization\.gpu|power\.draw(\.[a-z]+)?|memory\.used|temperature\.gpu)'
    r'( ?\[[^\]]*\])?[ "]*([,;\t]|$)'
)
_FIRST_ROW = re.compile(r"\d{4}/\d\d/\d\d \d\d:\d\d:\d\d\.\d{3}, ")
_ONE_ROUND_MS = 50  # rows of one round of GPUs are stamped closer together than this

# Of several fields, the first that is present counts.
_NAMES = {
    "host": "hostname host node",
    "gpu": "index pci.bus_id gpu_bus_id",
    "uuid": "uuid gpu_uuid",
    "gpu_model": "name gpu_name",
    "driver_version": "driver_version",
}
_READINGS = {
    "utilization": "utilization.gpu",
    "sm_clock_mhz": "clocks.current.sm clocks.sm",
    "power_w": "power.draw power.draw.average power.draw.instant",
    "memory_used_mib": "memory.used",
    "temperature_c": "temperature.gpu",
    "throttle_reasons": "clocks_event_reasons.active clocks_throttle_reasons.active",
    "ecc_errors": "ecc.errors.uncorrected.volatile.total ecc.errors.uncorrected.aggregate.total",
}
_FIELD_OF_CELL = {
    r"[0-9.]+ %": "utilization.gpu",
    r"[0-9.]+ W": "power.draw",
    r"GPU-[0-9a-f-]+": "uuid",
    r"(NVIDIA|Tesla|Quadro) .*": "name",
    r"[0-9]|1[0-5]": "index",
}


@dataclass(frozen=True)
class _Layout:
    """What a header says of the rows below it. The numbers are column positions."""

    width: int
    split: Callable[[pa.Array], pa.Array]
    time: tuple[int, ...]  # one column, or the date's and the time's
    names: Mapping[str, int]  # columns of SERIES
    readings: Mapping[Reading, int]


@dataclass(frozen=True)
class _Dialect:
    header: str  # patterns of lines
    filler: str
    parse_header: Callable[[str, int], _Layout]
    cure: str


def _read_rows(
    file: InputFile, dialect: _Dialect, layout: _Layout | None = None
) -> Iterator[Record]:
    """`layout` serves the rows before the first header."""
    bad, good, clock, header = BadRows(file), 0, LogClock(file.zone), ""
    for block in blocks(file):
        lines = pc.ascii_trim_whitespace(
            pc.replace_substring(block.lines.cast(pa.string()), "\xa0", " ")
        )
        is_header = matching(lines, dialect.header)
        is_row = ~is_header & ~matching(lines, dialect.filler)
        # A header that repeats the one before it starts no new table.
        changes: dict[int, str] = {}
        positions = np.flatnonzero(is_header)
        for position, text in zip(positions, lines.take(positions).to_pylist(), strict=True):
            if text != header:
                changes[int(position)] = header = text
        for start, end in pairwise(sorted({0, *changes, len(lines)})):
            if start in changes:
                layout = dialect.parse_header(changes[start], block.first_line + start)
            positions = start + np.flatnonzero(is_row[start:end])
            rows, numbers = lines.take(positions), positions + block.first_line
            if not layout:  # a title, unless it reads like a sample
                timed = matching(rows, r"^\W*\d.*\d:\d\d:\d\d")
                bad.add_all(numbers[timed], "the row comes before any header")
            elif len(rows):
                may_be_cut = block.unterminated and positions[-1] == len(lines) - 1
                table = _table(layout, rows, numbers, may_be_cut, clock, bad)
                good += len(table)
                if len(table):
                    yield Samples(_with_host(table, file))
    yield from bad.finish(good, dialect.cure)
    if not good:
        raise file.error("there are no samples below the header", dialect.cure)


def _table(
    layout: _Layout,
    rows: pa.Array,
    line_numbers: np.ndarray,
    may_be_cut: bool,
    clock: LogClock,
    bad: BadRows,
) -> pa.Table:
    cells = layout.split(rows)
    offsets = cells.offsets.to_numpy()
    whole = np.diff(offsets) == layout.width
    bad.add_all(line_numbers[~whole], f"the row does not have {layout.width} columns")
    if may_be_cut and whole[-1] and _last_cell_is_cut(cells, layout):
        bad.add(int(line_numbers[-1]), CUT_SHORT)
        whole[-1] = False
    starts, line_numbers = offsets[:-1][whole], line_numbers[whole]

    def column(position: int) -> pa.Array:
        return pc.ascii_trim(cells.values.take(starts + position), ' \t"')

    stamps = pc.binary_join_element_wise(*map(column, layout.time), " ")
    # A spreadsheet may have dropped the seconds, or all but them.
    times_ms = clock.to_ms(pc.if_else(matching(stamps, r"\d[ T]+\d\d?:\d\d:\d\d"), stamps, ""))
    keep = ~np.isnan(times_ms)
    if not keep.all():
        stamp = stamps[int(keep.argmin())].as_py()[:40]
        cause = f"the time {stamp!r} is not of the form YYYY/MM/DD HH:MM:SS"
        bad.add_all(line_numbers[~keep], cause)
    columns = {"time_ms": np.nan_to_num(times_ms).astype(np.int64)}
    for name, position in layout.names.items():
        text = column(position)
        known = pc.if_else(pc.match_substring_regex(text, _BLANK), None, text)
        columns[name] = known.dictionary_encode()
    for reading, position in layout.readings.items():
        values, readable = _readings(column(position))
        bad.add_all(line_numbers[keep & ~readable], f"{reading.metric} is not a number")
        keep &= readable
        columns[reading.metric] = values / reading.divisor
    return pa.table(columns).filter(keep)


def _last_cell_is_cut(cells: pa.Array, layout: _Layout) -> bool:
    """A cell that ends the file is in doubt if it is shorter than the one above it."""
    last = layout.width - 1
    if len(cells) < 2 or last not in (*layout.readings.values(), *layout.names.values()):
        return False
    above, cell = (str(cells[row].as_py()[-1]) for row in (-2, -1))
    return len(cell) < len(above) and not cell.endswith(("%", "W", "MiB", "MHz", "]"))


def _readings(cells: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """The values, NaN for a blank, and which cells are either. Each distinct cell is read once."""
    encoded = cells.dictionary_encode()
    distinct, rows = encoded.dictionary, encoded.indices.to_numpy()
    bare = pc.replace_substring_regex(distinct, r"\s*(%|W|MiB|MHz|C)$", "")
    values, readable = to_floats(pc.replace_substring_regex(bare, r",(\d\d?)$", r".\1"))
    values = values.copy()
    masks = matching(distinct, r"^0x[0-9a-fA-F]{1,16}$")
    values[masks] = [int(text, 16) for text in distinct.filter(masks).to_pylist()]
    readable = readable | masks | matching(distinct, _BLANK)
    return values[rows], readable[rows]


def _with_host(table: pa.Table, file: InputFile) -> pa.Table:
    default = default_host(file)
    hosts, guessed = repeated_text(default.name, len(table)), pa.repeat(default.guessed, len(table))
    if "host" in table.column_names:  # nvidia-smi's own hostname field is usually N/A
        named = table["host"].cast(pa.string())
        hosts = named.fill_null(default.name).dictionary_encode()
        guessed = pc.and_(named.is_null(), default.guessed)
        table = table.drop_columns("host")
    return table.append_column("host", hosts).append_column("host_guessed", guessed)


def _is_dmon(file: InputFile) -> bool:
    return any(re.match(_DMON_HEADER, line.strip()) for line in file.head.split("\n", 100)[:100])


def _read_dmon(file: InputFile) -> Iterator[Record]:
    return _read_rows(
        file, _Dialect(_DMON_HEADER, r"^(#|$)", partial(_dmon_layout, file), _DMON_CURE)
    )


def _dmon_layout(file: InputFile, header: str, line: int) -> _Layout:
    names = header.lstrip("#").lower().split()
    if names[:3] != ["date", "time", "gpu"]:
        lacking = "date" if "time" in names else "time"
        raise file.error(f"this nvidia-smi dmon output has no {lacking} column", _DMON_CURE, line)
    readings = {_DMON_READINGS[name]: at for at, name in enumerate(names) if name in _DMON_READINGS}
    return _Layout(len(names), pc.ascii_split_whitespace, (0, 1), {"gpu": 2}, readings)


def _is_dcgmi(file: InputFile) -> bool:
    return bool(re.match(r"\s*#\s*Entity\s+[A-Z]", file.head))


def _refuse_dcgmi(file: InputFile) -> Iterator[Record]:
    raise file.error(
        "dcgmi dmon prints no times and no host, so its rows cannot be counted in GPU-hours",
        "Export dcgm-exporter's metrics from Prometheus, or record with: "
        "nvidia-smi dmon -s pucm -o DT",
    )


def _is_csv(file: InputFile) -> bool:
    lines = file.head.lstrip().split("\n", 20)[:20]
    if _FIRST_ROW.match(lines[0]):
        return True
    return not lines[0].startswith("{") and any(re.search(_HEADER, line) for line in lines)


def _read_csv(file: InputFile) -> Iterator[Record]:
    first_line, layout = file.head.lstrip().partition("\n")[0], None
    if _FIRST_ROW.match(first_line):
        header = _guess_header(file, first_line)
        layout = _layout(file, header, 1)
        yield Notice(
            "header_assumed",
            f"{file.path.name} has no header, so going by its cells it was read as: {header}. "
            "If that is wrong, put the --query-gpu list on its first line.",
        )
    dialect = _Dialect(_HEADER, r'^[,;\s"]*$|^sep=|^```', partial(_layout, file), _CURE)
    records = _with_gpu(_read_rows(file, dialect, layout), file)
    yield from settle_scale(records, file.options, file.path.name, always_percent=True)


def _layout(file: InputFile, header: str, line: int) -> _Layout:
    delimiter = max(",;\t", key=header.count)
    fields = [cell.partition("[")[0].strip(' "#').lower() for cell in header.split(delimiter)]
    if "timestamp" not in fields:
        raise file.error("this nvidia-smi output has no timestamp column", _CURE, line)

    def positions(choices: dict[str, str]) -> Iterator[tuple[str, int]]:
        for ours, theirs in choices.items():
            if present := [field for field in theirs.split() if field in fields]:
                yield ours, fields.index(present[0])

    return _Layout(
        width=len(fields),
        split=partial(_split, delimiter),
        time=(fields.index("timestamp"),),
        names=dict(positions(_NAMES)),
        readings={Reading(metric): position for metric, position in positions(_READINGS)},
    )


def _split(delimiter: str, rows: pa.Array) -> pa.Array:
    if delimiter == ",":  # a spreadsheet quotes a cell that has a decimal comma
        rows = pc.replace_substring_regex(rows, r'"( *\d+),(\d\d?( ?[%W])?)"', r"\1.\2")
    return pc.split_pattern(rows, delimiter)


def _guess_header(file: InputFile, row: str) -> str:
    cells = [cell.strip() for cell in row.split(",")[1:]]
    fields = [
        next((name for form, name in _FIELD_OF_CELL.items() if re.fullmatch(form, cell)), "?")
        for cell in cells
    ]
    if (count := fields.count("utilization.gpu")) != 1:
        raise file.error(
            f"this nvidia-smi output has no header, and {count or 'no'} columns are marked %, "
            "so the one that holds utilization.gpu cannot be told",
            "Put the --query-gpu list that it was recorded with on the first line, such as: "
            "timestamp, utilization.gpu, utilization.memory, memory.used, ...",
            1,
        )
    return ", ".join(["timestamp", *(name if fields.count(name) == 1 else "?" for name in fields)])


def _with_gpu(records: Iterable[Record], file: InputFile) -> Iterator[Record]:
    """A log that names no GPU is usable only if it is of one."""
    assumed = False
    for record in records:
        if not isinstance(record, Samples) or {"gpu", "uuid"} & set(record.rows.column_names):
            yield record
            continue
        steps_ms = np.abs(np.diff(record.rows["time_ms"].to_numpy()))
        if (steps_ms < _ONE_ROUND_MS).sum() > len(steps_ms) / 4:
            raise file.error("the rows are of several GPUs, with no index or uuid column", _CURE)
        assumed = True
        yield Samples(record.rows.append_column("gpu", repeated_text("0", len(record.rows))))
    if assumed:
        yield Notice("gpu_assumed", f"{file.path.name} names no GPU, so it was read as GPU 0.")


FORMATS = (
    Format("nvidia-smi dmon", _is_dmon, _read_dmon),
    Format("dcgmi dmon", _is_dcgmi, _refuse_dcgmi),
    Format("nvidia-smi CSV", _is_csv, _read_csv),
)
