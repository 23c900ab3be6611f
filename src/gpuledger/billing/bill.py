"""Making a bill from files or the store, closing and reopening it, and writing its statements."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from pathlib import Path
from zoneinfo import ZoneInfo

from gpuledger.billing import checks
from gpuledger.billing import closed as closing
from gpuledger.billing.checks import heading_warnings, make_heading, placement_warnings
from gpuledger.billing.closed import ClosedBill
from gpuledger.billing.lines import reconcile, sum_lines
from gpuledger.billing.money import Currency
from gpuledger.billing.postings import (
    FURTHER_KEYS,
    KEPT_KEYS,
    OF_GPU_TIME,
    fill_month,
    leaves_out_charges,
    post,
    wanted_sql,
)
from gpuledger.billing.results import Bill, Heading
from gpuledger.config import Config
from gpuledger.config.settings import store_of, zone_of
from gpuledger.errors import InputError
from gpuledger.ingest.compaction import merge_waiting
from gpuledger.ingest.files import Inputs, open_inputs
from gpuledger.ledger.book import Book, open_book
from gpuledger.ledger.question import Question
from gpuledger.ledger.report import window_of
from gpuledger.records.caveats import of_figure
from gpuledger.records.times import Window, from_ms, iso_utc
from gpuledger.store.origins import log_event
from gpuledger.store.snapshot import Snapshot
from gpuledger.store.transaction import Transaction, writing


@dataclass(frozen=True)
class Order:
    """What a bill is asked for with."""

    question: Question  # by team, unless it says otherwise
    invoice: Decimal | None = None  # the provider's total for the window
    jobs: int = 0  # how many of each line's costliest jobs to list
    now_ms: int | None = None  # a bill for a time that is under way stops here at the latest
    options: str | None = None  # of the command line, which a printed cure must repeat


def make_bill(book: Book, order: Order) -> Bill:
    """A closed period comes from the store as it was closed; any other from today's records."""
    window, closed = window_of(book, order.question), closing.closed_bills(book.store)
    if frozen := closing.find(closed, window, book.zone):
        return _as_closed(book, order, frozen, closed)
    checks.require_records(book, window, order.options)
    notes = placement_warnings(window, closed)
    window, cut = checks.so_far(book, window, order.now_ms)
    keys = {*order.question.by, *order.question.where, *(["job"] if order.jobs else [])}
    if "month" in keys:
        checks.refuse_mixed_months(book, window, order.invoice, closed)
    book, heading, _ = _charge(book, window, keys, order, closed)
    return _sum_up(book, order, replace(heading, under_way=bool(cut)), closed, notes + cut)


def _close_bill(transaction: Transaction, book: Book, order: Order) -> Bill:
    """`book` must be open on `transaction`. Closing a closed period changes nothing."""
    question, closed = order.question, closing.closed_bills(transaction)
    if question.where:
        raise InputError("--close closes the whole bill", "Leave out --where.")
    if closed and question.start_ms is None:
        question = replace(question, start_ms=closed[-1].window.end_ms)
    window = window_of(book, question)
    if frozen := closing.find(closed, window, book.zone):
        return _as_closed(book, order, frozen, closed)
    _check_keys(question, KEPT_KEYS, checks.months_of(window, book.zone))
    _check_closable(window, closed, order.now_ms)
    checks.require_records(book, window, order.options)
    book, heading, settled = _charge(book, window, set(KEPT_KEYS), order, closed)
    checks.refuse_unmatched(book, window, heading.unpriced)
    if heading.unpriced:
        raise InputError(
            f"the bill cannot be closed: {'; '.join(heading.unpriced[:8])}",
            "Add the missing rates or prices to gpuledger.yaml. Nothing was closed.",
        )
    checks.refuse_to_close(book, window, order.options)
    heading = replace(heading, closed_at=from_ms((order.now_ms or window.end_ms) // 1000 * 1000))
    settled[heading.period.name] = closing.records_digest(book, window) or ""
    settings = closing.frozen_settings(book.config)
    bill = ClosedBill(heading, settings, settled, closing.FORMAT, KEPT_KEYS)
    closing.keep(transaction, book, bill)
    result = _sum_up(book, order, heading, closed, [])
    log_event(transaction.manifest, "close", f"{bill.name}: {result.total:f} {heading.currency}")
    return result


def _charge(
    book: Book, window: Window, keys: set[str], order: Order, closed: list[ClosedBill]
) -> tuple[Book, Heading, dict[str, str]]:
    """The branch of the book that holds `postings`, their heading, and what they settle."""
    currency = Currency(book.config.currency)
    if order.invoice and currency.decimal(currency.units(order.invoice)) != order.invoice:
        cause = f"the invoice {order.invoice} has more decimals than {currency.code}"
        raise InputError(cause, "Write it with no mark between thousands, such as 12345.")
    entries = post(book, window, keys, order.invoice)
    book = entries.book
    # Only the period that follows the closed ones takes their late data, so none counts twice.
    settled = closing.post_adjustments(book, closed) if closing.is_next(window, closed) else {}
    fill_month(book.db, checks.months_of(window, book.zone)[0])
    strays = checks.unmatched_entries(book, window, closed)
    return book, make_heading(entries, order.invoice, strays, order.question.where), settled


def _as_closed(book: Book, order: Order, bill: ClosedBill, closed: list[ClosedBill]) -> Bill:
    months = checks.months_of(bill.window, ZoneInfo(bill.heading.timezone))
    _check_keys(order.question, bill.keys, months)
    if order.invoice not in (None, bill.heading.invoice):
        cure = "Leave out --invoice, or add the difference to the next bill's invoice."
        raise InputError(f"{bill.name} is closed, and not with this invoice", cure)
    question = replace(order.question, by=order.question.by or ("team",))
    closing.load_postings(book, bill, question)
    result = _sum_up(book, order, bill.heading, closed, [])
    if bill.format > 1 or not order.jobs:
        return result
    # Rounded for each question, its statements must list the jobs as a bill by job has them.
    closing.load_postings(book, bill, replace(question, by=(*question.by, "job")))
    by_job = _sum_up(book, order, bill.heading, closed, []).lines
    jobs = {(*line.key.values(), line.job): line.jobs for line in by_job}
    lines = [replace(one, jobs=jobs.get((*one.key.values(), one.job), [])) for one in result.lines]
    return replace(result, lines=lines)


def _sum_up(
    book: Book, order: Order, heading: Heading, closed: list[ClosedBill], notes: list[str]
) -> Bill:
    question = replace(order.question, by=order.question.by or ("team",))
    currency, headings = Currency(heading.currency), {b.name: b.heading for b in closed}
    lines = sum_lines(book, question, currency, headings, order.jobs)
    total = currency.decimal(sum(currency.units(line.amount) for line in lines if line.amount))
    if question.where and not lines:
        notes = ["Nothing in this bill matches --where; --by shows a key's values.", *notes]
    footnotes = []
    if leaves_out_charges(book, question.where):
        keys = [key for key in question.where if key in OF_GPU_TIME]
        text = (
            f"This filter leaves out charges that have no {' or '.join(keys)}, such as credits, "
            "other metered use or adjustments. The bill by team has them."
        )
        # Teams are billed by their account or namespace, so such a total is read as what is owed.
        if set(keys) & set(FURTHER_KEYS):
            notes = [*notes, of_figure("cost", text)]
        else:
            footnotes = [text]
    if heading.contracts and question.where:
        kept = f"SELECT list(DISTINCT team) FROM postings WHERE {wanted_sql(book, question.where)}"
        teams = book.db.value(kept) or ()
        heading = replace(heading, contracts=[c for c in heading.contracts if c.team in teams])
    steps = reconcile(book, question.where, currency, total)
    texts = notes + heading_warnings(book, heading, question.where)
    return Bill(heading, question.by, question.where, total, lines, steps, texts, footnotes)


def _check_keys(question: Question, kept: Sequence[str], months: Sequence[str]) -> None:
    """Refuse a key that a closed bill of these months does not keep."""
    known = [*kept, *(["month"] if len(months) == 1 else [])]
    for key in (*question.by, *question.where):
        if key not in known:
            why = ": it was closed before bills kept that key" if key in KEPT_KEYS else ""
            cure = f"Its keys are {', '.join(known)}."
            raise InputError(f"this closed bill is not split by {key}{why}", cure)


def _check_closable(window: Window, closed: list[ClosedBill], now_ms: int | None) -> None:
    if now_ms and window.end_ms > now_ms:
        ends = iso_utc(from_ms(window.end_ms))
        raise InputError("the period is not over", f"Close it after {ends}.")
    if closed and not closing.is_next(window, closed):
        last = closed[-1].heading.period
        raise InputError(
            f"bills close in order, with no gap or overlap, and the last was {last.name}",
            f"Close the period that starts at {iso_utc(last.end)}; its time zone was "
            f"{closed[-1].heading.timezone}.",
        )


def bill(inputs: Inputs, config: Config, order: Order, *, close: bool = False) -> Bill:
    """The bill of files or of the store; with `close`, also frozen there."""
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
            return _close_bill(transaction, book, order)


def reopen(inputs: Inputs, config: Config, question: Question) -> Heading:
    """Open the last closed period again, and return the heading that it had."""
    folder = store_of(config)
    if inputs != Inputs() or question.where:
        raise InputError("--reopen opens a whole bill in the store", "Leave out files and --where.")
    if question.start_ms is None or question.end_ms is None:
        raise InputError("--reopen needs the period", "Give --month, or --start and --end.")
    if not closing.closed_bills(Snapshot.open(folder)):
        raise InputError("the store has no closed period", "Check --store.", file=folder)
    with writing(folder) as transaction:
        window = Window(question.start_ms, question.end_ms)
        return closing.reopen_bill(transaction, window, zone_of(config)).heading


def parse_invoice(text: str | None) -> Decimal | None:
    """The amount that --invoice gives; None if it is left out."""
    if text is None:
        return None
    # A comma alone may be either mark.
    if not re.fullmatch(r"[0-9]{1,13}(\.[0-9]{1,4})?|[0-9]{1,3}(,[0-9]{3}){1,3}\.[0-9]{1,4}", text):
        raise InputError(f"--invoice {text!r} is not an amount", "Write it as 12345.67.")
    return Decimal(text.replace(",", ""))


def write_statements(folder: Path, pages: Iterable[tuple[str, str]]) -> list[str]:
    """Write each pair of a file name and its text. Returns the folder's other statements."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        others = {path.name for path in folder.glob("statement-*")}
        for name, page in pages:
            (folder / name).write_text(page, encoding="utf-8")
            others.discard(name)
        return sorted(others)
    except OSError as error:
        cause = f"the statements cannot be written: {error.strerror}"
        raise InputError(cause, "Choose another folder for --statements.", file=folder) from error
