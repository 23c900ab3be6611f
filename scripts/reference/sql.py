"""Every view and column of `gpuledger sql`, as a query finds them in DuckDB's catalog."""

from itertools import groupby

from gpuledger.config import Config
from gpuledger.ingest.files import Inputs
from gpuledger.ledger.question import Question
from gpuledger.query.answer import ask
from gpuledger.query.meanings import OF_COLUMNS
from gpuledger.query.views import COLUMNS

_INTRODUCTION = """\
# SQL views

This page lists the views and columns that [`gpuledger sql`](../sql.md) can read. Null means
unknown unless a column says otherwise. Costs are in the configuration's currency, and ratios run
from 0 to 1. A query can look up the same descriptions:

```sql
SELECT column_name, comment FROM duckdb_columns WHERE table_name = 'jobs'
```
"""
_NOTES = {
    "ledger": """\
The text columns are [the keys of `--by`](../commands.md#keys). In a job's keys, null is time that
no job held, and `'unknown'` is a job that lacks the value. The figures are the lines and ratios of
[the ledger](../ledger.md), and are also the columns of `report --format csv`.""",
    "jobs": """\
Its figures are those of the whole job, so join `ledger` for the hours and costs inside the window.
Its name, owner, state, labels and limit are those of its latest attempt. A time is null until it
has happened.""",
    "samples": """\
The window takes the samples after `--start`, up to and including `--end`. Days that have
[expired](../store.md) have none. A GPU that several jobs share has a row for each job's label.""",
    "findings": "These are also the columns of `findings --format csv`.",
}
_CATALOG = """
    SELECT view_name, v.comment AS about, column_name, data_type, c.comment
    FROM duckdb_views v JOIN duckdb_columns c ON view_name = table_name
    ORDER BY view_oid, column_index"""


def page() -> str:
    for view, columns in COLUMNS.items():
        assert OF_COLUMNS[view].keys() == columns.keys(), f"{view} has no column for a meaning"
    rows = ask(_CATALOG, Inputs(), Config(), Question()).rows.to_pylist()
    parts = [_INTRODUCTION]
    for (view, about), columns in groupby(rows, lambda row: (row["view_name"], row["about"])):
        parts += [f"## {view}\n", f"{about}\n{_NOTES[view]}\n", "".join(map(_bullet, columns))]
    return "\n".join(parts)


def _bullet(column: dict[str, str]) -> str:
    kind = column["data_type"].replace("TIMESTAMP WITH TIME ZONE", "TIMESTAMPTZ")
    return f"- `{column['column_name']}` ({kind.lower()}): {column['comment']}\n"
