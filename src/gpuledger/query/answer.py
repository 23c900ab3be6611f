"""Running a user's query in a DuckDB of its own, which holds only what it is handed.

Each view is worked out only when the query first reads it.
"""

import re
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass

import duckdb
import pyarrow as pa

from gpuledger.config import Config
from gpuledger.config.settings import zone_of
from gpuledger.errors import InputError
from gpuledger.ingest.files import Inputs, open_inputs
from gpuledger.ledger import data_issues, unmatched, warnings
from gpuledger.ledger.question import Question
from gpuledger.ledger.training.warnings import of_logged_jobs
from gpuledger.ledger.warnings import price_warnings
from gpuledger.query import meanings
from gpuledger.query.sums import Tokens, with_strict_sums
from gpuledger.query.views import COLUMNS, View, Views
from gpuledger.records.caveats import CAPACITY, COST, HELD, IDLE, WORK, bearing_on
from gpuledger.records.times import Window

Connection = duckdb.DuckDBPyConnection

_ONE_SELECT = (
    'Give one SELECT, such as "SELECT team, sum(allocated_gpu_hours) FROM ledger GROUP BY 1".'
)
_WANTED = "gpuledger has yet to work out the view "
_WHOLE_ROWS = re.compile(r"(?<!\()\*|columns\s*\(|^\s*(from|summarize)", re.IGNORECASE)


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
        # In Jupyter without ipywidgets the bar is off already, and DuckDB refuses to set it.
        with suppress(duckdb.InvalidInputException):
            connection.execute("SET enable_progress_bar = false")
        connection.execute("SET enable_external_access = false; SET lock_configuration = true")
        yield connection


def _only_select(connection: Connection, query: str) -> None:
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


def _explained(error: duckdb.Error, views: list[str]) -> InputError:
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


# By the stems of the ledger's columns.
_RESTS_ON = {
    "allocated|suspended": HELD,
    "capacity|unrecorded|unavailable|unallocated|queued|reserved|occupancy|compute": CAPACITY,
    "unmeasured|idle|coverage|pooled|energy": IDLE,
    "activ|unrated|overhead|effective|lost|mfu|evidence": IDLE | WORK,
    "cost": COST,
}


@dataclass(frozen=True)
class Answer:
    rows: pa.Table
    timezone: str
    warnings: list[str]


def ask(query: str, inputs: Inputs, config: Config, question: Question) -> Answer:
    """The files or the store are opened only once a valid query reads a view."""
    made: dict[str, View] = {}
    views, timezone = None, str(zone_of(config))
    with ExitStack() as stack, sealed(timezone) as connection:
        for name in COLUMNS:
            _stand_in(connection, name)
        while isinstance(found := _run(connection, query, made), str):
            if views is None:
                book = stack.enter_context(open_inputs(inputs, config))
                views = Views(book, question, with_findings="findings" in Tokens(query).words)
            made[found] = view = getattr(views, found)()
            for table, rows in view.tables.items():
                connection.register(table, rows)
            typed = ", ".join(f'"{n}"::{kind} AS "{n}"' for n, kind in COLUMNS[found].items())
            connection.execute(
                f"CREATE OR REPLACE VIEW {found} AS SELECT {typed} FROM ({view.select})"
            )
            _comment(connection, found)
        return Answer(found, timezone, _warnings(views, query, made) if views else [])


def _stand_in(connection: Connection, name: str) -> None:
    """A view with the right columns, which fails when it is read. DuckDB so tells what it needs."""
    fields = ", ".join(f'"{column}" {kind}' for column, kind in COLUMNS[name].items())
    connection.execute(f"""
        CREATE VIEW {name} AS
        SELECT unnest(error('{_WANTED}{name}')::STRUCT({fields})[], max_depth := 2)""")
    _comment(connection, name)


def _comment(connection: Connection, view: str) -> None:
    """So that a query can look up what a column means, in `duckdb_columns`."""
    comments = {f"VIEW {view}": meanings.VIEWS[view]} | {
        f'COLUMN {view}."{column}"': meanings.OF_COLUMNS[view][column] for column in COLUMNS[view]
    }
    connection.execute(";".join(f"COMMENT ON {of} IS $${text}$$" for of, text in comments.items()))


def _run(connection: Connection, query: str, made: dict[str, View]) -> pa.Table | str:
    """The result, or the name of a view that it still needs."""
    try:
        query.encode()
        _only_select(connection, query)
        names = _distinct(connection.sql(query).columns)
        strict = with_strict_sums(query, [c for view in made.values() for c in view.partly_unknown])
        return connection.sql(strict).to_arrow_table().rename_columns(names)
    except UnicodeError:
        raise InputError("the query is not valid text", "Write it in UTF-8.") from None
    except duckdb.OutOfMemoryException as error:
        raise MemoryError from error
    except duckdb.Error as error:
        for name in COLUMNS.keys() - made.keys():
            if _WANTED + name in str(error):
                return name
        raise _explained(error, list(COLUMNS)) from None


def _distinct(names: list[str]) -> list[str]:
    """A join may give two columns one name, and a JSON object would keep only the last."""
    distinct: list[str] = []
    for name in names:
        spellings = (name, *(f"{name}_{number}" for number in range(1, len(names) + 1)))
        distinct.append(next(one for one in spellings if one not in distinct))
    return distinct


def _warnings(views: Views, query: str, made: dict[str, View]) -> list[str]:
    """Those of the figures that the query names, or of all if it takes whole rows."""
    book, words = views.book, " ".join(Tokens(query).words)
    if not {"ledger", "findings"} & made.keys():
        span = Window(*views.bounds().values())
        texts = [*data_issues.of_records(book, span), *warnings.of_sources(book, span)]
        return bearing_on(
            {*(HELD if "jobs" in made else ()), *(IDLE if "samples" in made else ())}, texts
        )
    texts = [
        *warnings.of_rows(views.entries),
        *unmatched.warnings(list(unmatched.rates(book, views.window))),
        *price_warnings(views.entries),
        *of_logged_jobs(views.entries),
    ]
    named = [figures for stems, figures in _RESTS_ON.items() if re.search(stems, words)]
    if "findings" in made or not named or _WHOLE_ROWS.search(query):
        return texts
    return bearing_on(HELD.union(*named), texts)
