"""Metered use other than GPUs."""

from gpuledger.records.schemas import _TEXT

import pyarrow as pa




# Metered use other than GPUs.
USAGE = pa.schema(
    [
        ("cluster", _TEXT),
        ("time_ms", pa.int64()),
        ("item", _TEXT),
        ("quantity", pa.float64()),
        ("unit", _TEXT),
        ("amount", pa.float64()),  # money, where the table has its own
        ("team", _TEXT),
        ("project", _TEXT),
        ("user", _TEXT),
        ("job_id", _TEXT),
        # Equal rows in one file all count; the same file imported again adds nothing.
        ("repeat", pa.int64()),
    ]
)

