"""The samples table."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from gpuledger.parsing.arrays import is_null, repeated_text
from gpuledger.parsing.cells import numbers, required_text, text, times, to_arrow_ms, whole_ids
from gpuledger.parsing.files import COMPRESSED, BadRows
from gpuledger.parsing.table import Rows, Table
from gpuledger.records.batch import Samples
from gpuledger.records.metrics import METRICS
from gpuledger.sources.utilization_scale import to_percent

_EPOCH_S = range(10**9, 4 * 10**9)  # from 2001 to 2096
_GPU_NUMBERS = range(64)


def read_samples(table: Table) -> Iterator[Samples]:
    factor = None
    for rows in table.rows():
        columns = {"time_ms": _times_ms(rows), **_series(rows)}
        utilization = _utilization(rows)
        if factor is None:
            factor = _percent_factor(table, utilization)
        columns["utilization"] = pa.array(utilization if factor == 1 else utilization * factor)
        columns |= {
            name: _metric(rows, name) for name in METRICS if name in rows and name not in columns
        }
        if "energy_mj" in rows and "energy_j" not in rows:
            columns["energy_j"] = pa.array(numbers(rows, "energy_mj")[0] / 1000, from_pandas=True)
        samples = rows.keep_good(columns)
        if "uuid" not in rows and not ("gpu" in rows and "node" in rows):
            _refuse_several_gpus(rows, samples)
        if len(samples):
            yield Samples(samples)


def _times_ms(rows: Rows) -> pa.Array:
    if (seconds := _whole_numbers(rows["time"], _EPOCH_S)) is not None:
        return pa.array(np.multiply(seconds, 1000, dtype=np.int64))
    time_ms = times(rows, "time").ms
    rows.reject(np.isnan(time_ms), "time", "is blank")
    return to_arrow_ms(time_ms)


def _gpu_numbers(rows: Rows) -> pa.Array:
    if (found := _whole_numbers(rows["gpu"], _GPU_NUMBERS)) is not None:
        names = list(map(str, range(found.max() + 1)))
        return pa.DictionaryArray.from_arrays(found.astype(np.int32, copy=False), names, safe=False)
    return required_text(rows, "gpu", whole_ids)


def _whole_numbers(cells: pa.Array, usual: range) -> np.ndarray | None:
    """The cells if all are integers in the usual range, as they then need no other check."""
    if not pa.types.is_signed_integer(cells.type) or cells.null_count:
        return None
    values: np.ndarray = cells.to_numpy()
    return values if int(values.min()) in usual and int(values.max()) in usual else None


def _series(rows: Rows) -> dict[str, pa.Array]:
    file = rows.table.file
    columns = {name: text(rows, name) for name in ("cluster", "gpu_model", "uuid") if name in rows}
    if "job_id" in rows:
        columns["label"] = text(rows, "job_id", whole_ids)
    if "node" in rows:
        columns["host"] = required_text(rows, "node")
    else:
        name = COMPRESSED.sub("", file.path.name).rsplit(".", 1)[0]
        columns["host"] = repeated_text(file.options.node or name, len(rows))
        columns["host_guessed"] = pa.repeat(file.options.node is None, len(rows))
    if "gpu" in rows:
        columns["gpu"] = _gpu_numbers(rows)
    elif "uuid" in rows:
        rows.reject(is_null(columns["uuid"]), "uuid", "is blank")
    else:
        columns["gpu"] = repeated_text("0", len(rows))
    return columns


def _refuse_several_gpus(rows: Rows, samples: pa.Table) -> None:
    """Two readings of what seems one GPU, at one time, are of two."""
    keys = [name for name in ("time_ms", "gpu", "cluster") if name in samples.column_names]
    readings = samples.select([*keys, "utilization"]).group_by(keys, use_threads=False)
    extremes = readings.aggregate([("utilization", "min"), ("utilization", "max")])
    if not (extremes["utilization_max"].to_numpy() > extremes["utilization_min"].to_numpy()).any():
        return
    table = rows.table
    which, lacking = ("host", "node") if "gpu" in rows else ("GPU", "gpu")
    spare = [h for h in table.container.headers if h and h not in rows.headers.values()]
    cure = "Add the column `node`." if "gpu" in rows else "Add the columns `node` and `gpu`."
    if spare:
        cure += (
            f" If one of {', '.join(map(repr, spare[:8]))} tells, name it in gpuledger.yaml: "
            f"`columns: {{{spare[0]}: {lacking}}}`."
        )
    cause = f"several samples share a time, and no column says which {which} each is from"
    raise table.file.error(cause, cure, table.container.header_line)


def _utilization(rows: Rows) -> np.ndarray:
    full = rows.table.file.options.utilization_scale or 100
    values, unreadable = numbers(rows, "utilization", percent=full)
    rows.reject(unreadable, "utilization", "is not a number")
    return values


def _percent_factor(table: Table, first: np.ndarray) -> float:
    """Judges the scale by the whole file, which is read twice only while it stays in doubt."""
    options = table.file.options
    if options.utilization_scale is not None or ((first > 1) & (first <= 100)).any():
        return 100 / (options.utilization_scale or 100)
    distinct = np.empty(0)
    for rows in replace(table, bad=BadRows(table.file), notices={}).rows():
        values = _utilization(rows)
        if ((values > 1) & (values <= 100)).any():
            return 1
        # One value strictly between 0 and 1 stands for them all.
        distinct = np.append(distinct, values[(values > 0) & (values < 1)][:1])
    if notice := to_percent(distinct, options, table.file.path.name)[1]:
        table.notices[notice.code] = notice
        return float("nan")
    return 1


def _metric(rows: Rows, name: str) -> pa.Array:
    share = METRICS[name].maximum == 1
    values, unreadable = numbers(rows, name, percent=1 if share else None)
    rows.note(
        unreadable, name, "is not a number; such cells were left unknown.", "unreadable_metric"
    )
    if (
        share
        and np.fmax.reduce(values) > 1.5
        and np.count_nonzero((values > 1.5) & (values <= 100)) > np.count_nonzero(values > 0) / 10
    ):
        fault = "is above 1, so the column was left unknown. Give it from 0 to 1, or with % signs."
        rows.note(values > 1.5, name, fault, f"{name}_scale")
        values = np.full(len(rows), np.nan)
    return pa.array(values, from_pandas=bool(np.isnan(values.min(initial=0))))
