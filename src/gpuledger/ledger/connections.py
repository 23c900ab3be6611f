"""The kinds of record that a store has none of, whatever the window."""

from typing import NamedTuple

from gpuledger.ledger import pricing
from gpuledger.ledger.book import Book
from gpuledger.ledger.wording import NODE_LISTS

_PRESENT = """
    SELECT EXISTS (FROM holders WHERE NOT inferred) AS jobs,
        EXISTS (FROM capacity WHERE basis <> 'telemetry') AS nodes,
        EXISTS (FROM lanes) OR EXISTS (FROM holdings WHERE len(averages) > 0) AS telemetry"""


class Unconnected(NamedTuple):
    name: str
    gain: str  # what it would tell
    how: str


_SOURCES = {
    "jobs": Unconnected(
        "job records",
        "who held each GPU",
        "Run `gpuledger collect --slurm` or `--kubernetes`, or import a sacct export.",
    ),
    "nodes": Unconnected(
        "a node listing",
        "what was free or down",
        f"Collect from the scheduler, or import {NODE_LISTS}.",
    ),
    "telemetry": Unconnected(
        "GPU telemetry",
        "what sat idle",
        "Run `gpuledger collect --prometheus URL`, or import dcgm-exporter or nvidia-smi data.",
    ),
    "flops": Unconnected(
        "evidence of FLOPs",
        "what did model math",
        "Export `DCGM_FI_PROF_PIPE_TENSOR_ACTIVE` and `DCGM_FI_DEV_SM_CLOCK`, or import training "
        "logs.",
    ),
    "prices": Unconnected(
        "prices", "what it cost", "Set `rate` or `rates` in gpuledger.yaml, or give `--rate`."
    ),
}


def unconnected(book: Book) -> tuple[Unconnected, ...]:
    """The most basic first."""
    (has,) = book.db.rows(_PRESENT)
    has["prices"] = pricing.is_priced(book)
    has["flops"] = bool(book.store.files("logs")) or (has["telemetry"] and _may_be_rated(book))
    return tuple(source for name, source in _SOURCES.items() if not has[name])


def _may_be_rated(book: Book) -> bool:
    """Only rollups tell quickly that no counter ever gave a FLOP."""
    rows = book.stored_hours([book.extent]) if book.has_rollups and book.extent else None
    return not rows or bool(book.db.value(f"SELECT 1 FROM ({rows}) WHERE rated_s > 0 LIMIT 1"))
