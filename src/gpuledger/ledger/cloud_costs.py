"""What the clouds' cost exports charge, once restated ones are replaced, and each node's part."""

import pyarrow as pa

from gpuledger.errors import InputError
from gpuledger.ledger.book import Book
from gpuledger.parsing.local_times import LATEST_MS
from gpuledger.records.schemas import COSTS, LONGEST_CHARGE_MS
from gpuledger.records.times import HOUR_MS, Window, from_ms
from gpuledger.store.database import Database
from gpuledger.store.manifest import StoredFile
from gpuledger.store.snapshot import conform
from gpuledger.store.stages import sql_stage

# Kubernetes removes a node some minutes after its machine has stopped, and been charged.
LINGERING_MS = 15 * 60_000

_CHARGES = pa.schema(
    COSTS.field(name)
    for name in [
        "kind",
        "resource",
        "start_ms",
        "end_ms",
        "terms",
        "effective",
        "billed",
        "machine",
    ]
)
_replace_restated = sql_stage(
    __package__, "restated_costs.sql", reads="stored_costs", makes="standing_costs"
)
_share_charges = sql_stage(
    __package__,
    "cloud_costs.sql",
    reads="cloud_charges node_machines capacity hours",
    makes="charge_shares export_rates",
)


def has_export(book: Book) -> bool:
    return bool(book.store.files("costs"))


def cost_files(book: Book, window: Window) -> list[StoredFile]:
    """The months whose charges may reach into the window."""
    edges_ms = window.start_ms - LONGEST_CHARGE_MS, window.end_ms + HOUR_MS
    first, last = (f"{from_ms(int(min(max(ms, 0), LATEST_MS))):%Y-%m}" for ms in edges_ms)
    return [file for file in book.store.files("costs") if first <= file.part <= last]


def view_charges(book: Book, window: Window) -> None:
    """Make the view `cloud_charges`, of at least those that touch the window."""
    months = [_standing(book, file) for file in cost_files(book, window)]
    book.db.view("cloud_charges", pa.concat_tables([_CHARGES.empty_table(), *months]))


def price_nodes(db: Database, window: Window) -> None:
    """Make `export_rates` and `charge_shares` for the nodes in `hours`: see cloud_costs.sql."""
    _share_charges(db, from_ms=window.start_ms, until_ms=window.end_ms, lingering_ms=LINGERING_MS)


def drop_restated(db: Database, month: pa.Table) -> None:
    """Make `stored_costs` of a month's rows, and `standing_costs`: see restated_costs.sql."""
    db.view("stored_costs", month)
    _replace_restated(db, longest_ms=LONGEST_CHARGE_MS)


def standing_charges(db: Database, month: pa.Table) -> pa.Table:
    """A month's charges, less those that later exports replace."""
    drop_restated(db, month)
    return db.arrow(f"SELECT {', '.join(_CHARGES.names)} FROM standing_costs").cast(_CHARGES)


def _standing(book: Book, file: StoredFile) -> pa.Table:
    if file not in book.remembered:
        rows = conform(book.store.read(file), COSTS)
        if others := set(rows["currency"].unique().to_pylist()) - {book.config.currency}:
            raise InputError(
                f"the store's cost export is in {min(others)}, and `currency` is "
                f"{book.config.currency}",
                "Set `currency` back, or take the export out with `gpuledger store undo`.",
            )
        book.remembered[file] = standing_charges(book.db.cursor(), rows)
    return book.remembered[file]
