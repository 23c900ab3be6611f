"""Whether the names in the configuration are those of the records."""

from collections.abc import Iterator

from gpuledger.billing.closed import closed_bills
from gpuledger.billing.unmatched import unpaid_credits
from gpuledger.ledger import unmatched
from gpuledger.ledger.book import Book
from gpuledger.ledger.results import Report
from gpuledger.records.times import DAWN_MS, Window, to_ms
from gpuledger.sources.live import Check

_EFFECTS = {
    "budget": "so what it has spent is unknown",
    "quota": "and any share of it goes to a line of that name",
    "credit": "and it is paid to that name all the same",
    "outside tenant": "so no one is charged as that tenant",
}


def matched(book: Book, report: Report) -> Iterator[Check]:
    """Entries that are dated outside the window are passed over."""
    config, window = book.config, Window(to_ms(report.start), to_ms(report.end))
    credits = unpaid_credits(book, Window(DAWN_MS, window.end_ms), closed_bills(book.store))
    budgets = [budget for budget in config.budgets if budget.holds_in(window, book.zone)]
    found = [
        *unmatched.rates(book, window),
        *unmatched.prices(book, window),
        *unmatched.budgets(book, budgets),
        *unmatched.quotas(book),
        *unmatched.credits(book, credits),
    ]
    for one in found:
        place = f"{one.file}, line {one.line}: " if one.file else ""
        effect = "so bills cannot be closed" if one.blocks_closing else _EFFECTS[one.kind]
        dating = ", or date it with `from` or `until`" * (
            one.blocks_closing or one.kind == "budget"
        )
        yield Check(
            "configuration",
            "problem" if one.blocks_closing else "warning",
            f"{place}Nothing in the records has ever matched {one.name}, {effect}.",
            f"Correct the name, or remove the entry{dating}. `report --by KEY` lists the names.",
        )
    if config.location.file and not found:
        finding = f"No rate, price, budget, quota or credit of {config.location.file} is unmatched."
        yield Check("configuration", "ok", finding)
