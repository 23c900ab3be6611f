"""A DuckDB of its own for a user's query. It holds only what it is handed, and reaches no file."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

import duckdb
import pyarrow as pa

from gpuledger.errors import InputError

Connection = duckdb.DuckDBPyConnection

_ONE_SELECT = (
    'Give one SELECT, such as "SELECT team, sum(allocated_gpu_hours) FROM ledger GROUP BY 1".'
)


@contextmanager
def sealed(timezone: str) -> Iterator[Connection]:
    """In memory, with files, extensions and settings out of reach. Times are in this zone."""
    settings: dict[str, str | bool | int | float | list[str]] = {
        "allow_community_extensions": False,
        "allow_persistent_secrets": False,
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
        "python_enable_replacements": False,
        "threads": pa.cpu_count(),
    }
    with (
        tempfile.TemporaryDirectory(prefix="gpuledger-") as spill,
        duckdb.connect(config=settings | {"temp_directory": spill}) as connection,
    ):
        connection.execute("SET TimeZone = ?", [timezone])
        connection.execute("""
            SET enable_progress_bar = false;
            SET enable_external_access = false;
            SET lock_configuration = true""")
        yield connection


def only_select(connection: Connection, query: str) -> None:
    """Refuse anything but one statement that reads."""
    statements = connection.extract_statements(query)
    kinds = [statement.type for statement in statements]
    if kinds == [duckdb.StatementType.SELECT]:
        return
    if not statements:
        raise InputError("the query is empty", _ONE_SELECT)
    if re.search(r"\bpivot\b", query, re.IGNORECASE):
        cure = "List its columns, as in PIVOT ledger ON kind IN ('train', 'dev') USING ..."
        raise InputError("a PIVOT that finds its own columns is not a plain SELECT", cure)
    cause = "there is more than one statement" if kinds[1:] else "this is not a SELECT"
    raise InputError(f"{cause}, and `sql` only reads", _ONE_SELECT)


def explained(error: duckdb.Error, views: list[str]) -> InputError:
    """DuckDB's complaint, with a cure."""
    names = f"{', '.join(views[:-1])} and {views[-1]}"
    if isinstance(error, duckdb.PermissionException):
        cure = f"Give the files after the query, and select from {names}."
        return InputError("a query cannot read or write files, or load extensions", cure)
    text = str(error).strip()
    if isinstance(error, duckdb.CatalogException):  # its guesses are DuckDB's own tables
        text = re.sub(r'\nDid you mean "(pg|duckdb|sqlite|information)_[^\n]*', "", text)
    return InputError(
        f"the query failed: {text}",
        f'The views are {names}. `gpuledger sql "DESCRIBE ledger"` lists the columns of one.',
    )
