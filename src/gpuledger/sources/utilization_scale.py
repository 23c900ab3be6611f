"""Tells utilization in percent from utilization as a fraction, without guessing."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from gpuledger.errors import Notice
from gpuledger.parsing.files import ReadOptions
from gpuledger.records.batch import Record, Samples

# The column of utilization whose scale the reader knows, and which no setting may change.
KNOWN_PERCENT = "utilization_percent"


def to_percent(
    values: np.ndarray, options: ReadOptions, where: str
) -> tuple[np.ndarray, Notice | None]:
    """A file's whole utilization metric in percent, or all NaN where its scale is in doubt."""
    if options.utilization_scale is not None:
        return values * (100 / options.utilization_scale), None
    valid = values[(values >= 0) & (values <= 100)]
    if not ((valid <= 1).all() and (valid != np.round(valid)).any()):
        return values, None
    return np.full(len(values), np.nan), Notice(
        "utilization_scale",
        f"{where}: every utilization value lies between 0 and 1, so it may be a fraction or a "
        "percentage, and it was left unknown. In gpuledger.yaml, set `utilization_scale: 1` if "
        "1 means fully busy, or `utilization_scale: 100` if the values are percentages.",
    )


def settle_scale(
    records: Iterable[Record], options: ReadOptions, where: str, *, always_percent: bool = False
) -> Iterator[Record]:
    """Holds utilization back until a value above 1 shows that it is in percent.

    `always_percent` is for tools that always print percent, so that a scale stated for
    another source does not spoil their files.
    """
    stated = options.utilization_scale is not None and not always_percent
    held: list[pa.Table] = []
    in_percent = False
    for record in records:
        if isinstance(record, Samples) and KNOWN_PERCENT in record.rows.column_names:
            others = record.rows.drop_columns(KNOWN_PERCENT)
            known = others.select([name for name in others.column_names if name != "utilization"])
            yield Samples(known.append_column("utilization", record.rows[KNOWN_PERCENT]))
            if "utilization" not in others.column_names:
                continue
            record = Samples(others)
        if in_percent or not isinstance(record, Samples) or not len(values := _judged(record.rows)):
            yield record
        elif stated:
            yield _with_judged(record.rows, to_percent(values, options, where)[0])
        else:
            held.append(record.rows)
            if in_percent := bool(((values > 1) & (values <= 100)).any()):
                yield from map(Samples, held)
                held = []
    if held:
        parts = [_judged(rows) for rows in held]
        whole = np.concatenate(parts)
        values, notice = to_percent(whole, replace(options, utilization_scale=None), where)
        if notice:
            values, notice = to_percent(whole, options, where)
        yield from map(_with_judged, held, np.split(values, np.cumsum([len(p) for p in parts])))
        if notice:
            yield notice


def _judged(rows: pa.Table) -> np.ndarray:
    if "utilization" not in rows.column_names:
        return np.empty(0)
    return np.asarray(rows["utilization"].to_numpy())


def _with_judged(rows: pa.Table, values: np.ndarray) -> Samples:
    position = rows.column_names.index("utilization")
    return Samples(rows.set_column(position, "utilization", pa.array(values)))
