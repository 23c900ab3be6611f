"""The four plain tables (jobs, samples, nodes, outages) as CSV, Parquet or JSON Lines."""

from collections.abc import Iterator

from gpuledger.parsing.files import InputFile
from gpuledger.parsing.table import containers
from gpuledger.records.batch import Record
from gpuledger.sources.formats import Format
from gpuledger.sources.tables.shapes import (
    JOBS,
    NODES,
    SAMPLES,
    check_renamed,
    may_be_wide,
    open_table,
)

# Each reader is imported when it is needed, as in `sources.formats`.


def _is_wide(file: InputFile) -> bool:
    if not any(may_be_wide(each.headers, file.options.columns) for each in containers(file)):
        return False
    from gpuledger.sources.tables import wide

    return wide.is_wide(file)


def _read_wide(file: InputFile) -> Iterator[Record]:
    from gpuledger.sources.tables import wide
    from gpuledger.sources.telemetry.consumers import series_reader

    return series_reader(wide.read_series)(file)


def _read(file: InputFile) -> Iterator[Record]:
    table = open_table(file)
    if table is None:
        raise file.error("no header of a plain table was found", "See docs/tables.md for columns.")
    check_renamed(table)
    table.require_columns()
    if table.shape is JOBS:
        from gpuledger.sources.tables.jobs import read_jobs

        yield from read_jobs(table)
    elif table.shape is SAMPLES:
        from gpuledger.sources.tables.samples import read_samples

        yield from read_samples(table)
    else:
        from gpuledger.sources.tables.nodes import read_nodes, read_outages

        yield from read_nodes(table) if table.shape is NODES else read_outages(table)
    yield from table.finish()


FORMATS = (
    Format("wide table", _is_wide, _read_wide),
    Format("plain table", lambda file: open_table(file) is not None, _read),
)
