"""The CSV of `nvidia-smi --query-gpu`."""

from gpuledger.sources.telemetry.dmon import _is_dmon, _read_dmon, _is_dcgmi, _refuse_dcgmi

from gpuledger.sources.base import Format

import re
from collections.abc import Iterable, Iterator
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpuledger.records.batch import Notice, Record, Samples
from gpuledger.sources.base import InputFile
from gpuledger.sources.telemetry.exporter_metrics import Reading
from gpuledger.sources.telemetry.scale import settle_scale
from gpuledger.sources.telemetry.smi_rows import Dialect, Layout, read_rows, repeated_text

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
    dialect = Dialect(_HEADER, r'^[,;\s"]*$|^sep=', partial(_layout, file), _CURE)
    records = _with_gpu(read_rows(file, dialect, layout), file)
    yield from settle_scale(records, file.options, file.path.name, only_if_doubtful=True)


def _layout(file: InputFile, header: str, line: int) -> Layout:
    delimiter = max(",;\t", key=header.count)
    fields = [cell.partition("[")[0].strip(' "#').lower() for cell in header.split(delimiter)]
    if "timestamp" not in fields:
        raise file.error("this nvidia-smi output has no timestamp column", _CURE, line)

    def positions(choices: dict[str, str]) -> Iterator[tuple[str, int]]:
        for ours, theirs in choices.items():
            if present := [field for field in theirs.split() if field in fields]:
                yield ours, fields.index(present[0])

    return Layout(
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


FORMATS = (Format("nvidia-smi dmon", _is_dmon, _read_dmon),Format("dcgmi dmon", _is_dcgmi, _refuse_dcgmi),Format("nvidia-smi CSV", _is_csv, _read_csv),)
