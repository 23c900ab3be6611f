"""Which readings the telemetry has."""

from collections.abc import Iterator
from typing import Literal

import pyarrow.parquet as pq

from gpuledger.ledger.book import Book
from gpuledger.ledger.results import Report
from gpuledger.records.metrics import METRICS
from gpuledger.records.times import Window, to_ms
from gpuledger.sources.live import Check
from gpuledger.store.samples import SHARDS, sample_files

_WANTED = {  # dcgm-exporter's name, and the loss without it
    "utilization": ("DCGM_FI_DEV_GPU_UTIL", "idle time cannot be told from busy"),
    "tensor_active": ("DCGM_FI_PROF_PIPE_TENSOR_ACTIVE", "MFU needs training logs"),
    "sm_clock_mhz": ("DCGM_FI_DEV_SM_CLOCK", "MFU reads too high on a throttled GPU"),
    "power_w": ("DCGM_FI_DEV_POWER_USAGE", "utilization cannot be checked against power"),
    "memory_used_mib": ("DCGM_FI_DEV_FB_USED", "memory use is unknown"),
}


def metrics(book: Book, report: Report) -> Iterator[Check]:
    if not (present := _present(book, Window(to_ms(report.start), to_ms(report.end)))):
        return  # the check of coverage says so
    yield Check("metrics", "ok", f"Found {', '.join(present)}.")
    for name, (field, loss) in _WANTED.items():
        if name in present or (name == "utilization" and "engine_active" in present):
            continue
        status: Literal["problem", "warning"] = "problem" if name == "utilization" else "warning"
        cure = f"Export it: dcgm-exporter calls it {field}."
        yield Check("metrics", status, f"There is no {name}, so {loss}.", cure)


def _present(book: Book, window: Window) -> list[str]:
    """From the files' own statistics, so that no sample is read. A blank is below zero."""
    paths = [book.store.path(file) for file in sample_files(book.store, window, range(SHARDS))]
    found: set[str] = set()
    for footer in map(pq.read_metadata, paths):
        for group in map(footer.row_group, range(footer.num_row_groups)):
            for column in map(group.column, range(group.num_columns)):
                known = column.path_in_schema in METRICS and column.statistics
                if known and known.has_min_max and known.max >= 0:
                    found.add(column.path_in_schema)
    return [name for name in METRICS if name in found]
