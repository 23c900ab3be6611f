"""From files or the store to a bill, and from a bill to its statements' files."""

import re
from collections.abc import Iterable
from decimal import Decimal
from pathlib import Path

from gpuledger.billing.bill import Order, close_bill, make_bill
from gpuledger.billing.closed import closed_bills
from gpuledger.billing.reopening import reopen_bill
from gpuledger.billing.results import Bill, Heading
from gpuledger.config import Config
from gpuledger.config.settings import store_of, zone_of
from gpuledger.errors import InputError
from gpuledger.ingest.compaction import merge_waiting
from gpuledger.ingest.files import Inputs, open_inputs
from gpuledger.ledger.book import open_book
from gpuledger.ledger.question import Question
from gpuledger.records.times import Window
from gpuledger.store.snapshot import Snapshot
from gpuledger.store.transaction import writing


def bill(inputs: Inputs, config: Config, order: Order, *, close: bool = False) -> Bill:
    if not close:
        with open_inputs(inputs, config) as book:
            return make_bill(book, order)
    folder = store_of(config)
    if inputs != Inputs() or not Snapshot.open(folder).manifest.files:
        raise InputError(
            "--close keeps a bill in the store, and works only on what is there",
            "Run `gpuledger import FILE...`, then close the bill without naming files.",
        )
    with writing(folder) as transaction:
        merge_waiting(transaction, config)
        with open_book(transaction, config, zone_of(config)) as book:
            return close_bill(transaction, book, order)


def reopen(inputs: Inputs, config: Config, question: Question) -> Heading:
    """Open the last closed period again, and return the heading that it had."""
    folder = store_of(config)
    if inputs != Inputs() or question.where:
        raise InputError("--reopen opens a whole bill in the store", "Leave out files and --where.")
    if question.start_ms is None or question.end_ms is None:
        raise InputError("--reopen needs the period", "Give --month, or --start and --end.")
    if not closed_bills(Snapshot.open(folder)):
        raise InputError("the store has no closed period", "Check --store.", file=folder)
    with writing(folder) as transaction:
        window = Window(question.start_ms, question.end_ms)
        return reopen_bill(transaction, window, zone_of(config)).heading


def parse_invoice(text: str | None) -> Decimal | None:
    if text is None:
        return None
    # A comma alone may be either mark.
    if not re.fullmatch(r"[0-9]{1,13}(\.[0-9]{1,4})?|[0-9]{1,3}(,[0-9]{3}){1,3}\.[0-9]{1,4}", text):
        raise InputError(f"--invoice {text!r} is not an amount", "Write it as 12345.67.")
    return Decimal(text.replace(",", ""))


def write_statements(folder: Path, pages: Iterable[tuple[str, str]]) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, page in pages:
            (folder / name).write_text(page, encoding="utf-8")
    except OSError as error:
        cause = f"the statements cannot be written: {error.strerror}"
        raise InputError(cause, "Choose another folder for --statements.", file=folder) from error
