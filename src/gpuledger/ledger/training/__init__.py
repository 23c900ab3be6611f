"""Training logs: each job's time split, and the FLOPs that it logged."""

from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import WeakKeyDictionary

from gpuledger.ledger.book import Book
from gpuledger.ledger.names import Names
from gpuledger.records.times import Window

if TYPE_CHECKING:
    from gpuledger.ledger.training.trainings import Training


class Trainings(NamedTuple):
    of_jobs: "list[Training]"
    unmatched: list[tuple[str, dict[str, Any]]]  # logs of no one job, each after its cause's code


# By a book's names, which all its branches share.
_LATEST: WeakKeyDictionary[Names, tuple[Window | None, Trainings]] = WeakKeyDictionary()


def trainings_in(book: Book, window: Window | None) -> Trainings:
    """Of the jobs that ran in the window. With no logs, the code that reads them is not loaded."""
    if not book.store.files("logs"):
        return Trainings([], [])
    from gpuledger.ledger.training.trainings import read_trainings

    if book.names not in _LATEST or _LATEST[book.names][0] != window:
        _LATEST[book.names] = window, read_trainings(book, window)
    return _LATEST[book.names][1]
