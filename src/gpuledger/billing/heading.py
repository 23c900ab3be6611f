"""What a bill says about itself: what it covers, and what it could not price."""

from collections.abc import Collection, Iterable, Sequence
from decimal import Decimal

from gpuledger.billing.closed import ClosedBill
from gpuledger.billing.money import Currency, to_nanos
from gpuledger.billing.period import period_of
from gpuledger.billing.results import Heading
from gpuledger.billing.sharing import share_warnings
from gpuledger.billing.tokens import token_warnings
from gpuledger.billing.unrecorded import gaps_of
from gpuledger.ledger import unmatched, warnings
from gpuledger.ledger.book import Book
from gpuledger.ledger.recorded import is_notable
from gpuledger.ledger.selection import Selection
from gpuledger.ledger.unmatched import Unmatched
from gpuledger.ledger.warnings import price_warnings
from gpuledger.records.caveats import (
    IDLE,
    WORK,
    Caveat,
    bearing_of,
    of_figure,
    routine,
    without,
)
from gpuledger.records.times import Window, iso_utc

ALLOCATED_ONLY = routine(
    "With no node listing, only allocated time is billed",
    "No capacity is known, so this bill covers allocated time only. Add a node listing to bill "
    "unallocated and unavailable time too.",
)
# The warnings of a bill that name nothing of any team's.
_GENERAL = (
    *("The period is not over", "No capacity is known"),
    *("This window overlaps what is closed", "Adjustments to closed periods"),
)


def shown_to(teams: Collection[str], texts: Iterable[str]) -> list[str]:
    """Those that name no one, or only these teams' jobs."""
    return [
        text
        for text in texts
        if text.startswith(_GENERAL) or ((of := bearing_of(text).teams) and set(of) <= set(teams))
    ]


def make_heading(
    entries: Selection,
    invoice: Decimal | None,
    strays: Sequence[Unmatched],
    where: dict[str, list[str]],
) -> Heading:
    """Call once `postings` is complete."""
    book, window = entries.book, entries.window
    unpriced = book.db.arrow("""
        SELECT DISTINCT unpriced || if(adjusts = '', '', ' in ' || adjusts) AS text
        FROM postings WHERE unpriced NOTNULL ORDER BY text""")["text"].to_pylist()
    wholly_recorded = not is_notable(gaps_of(book, window), window)
    if where and book.config.billing.share == "none":  # a share rests on everyone's records
        entries = Selection(book, window, where)
    texts: list[str] = [] if entries.knowledge.capacity else [ALLOCATED_ONLY]
    if unpriced:
        text = f"The bill is incomplete, and cannot be closed: {'; '.join(unpriced[:8])}."
        texts.append(of_figure("cost", text))
    texts += [
        *unmatched.warnings(strays),
        *price_warnings(book),
        *(of_figure("cost", text) for text in (*share_warnings(book), *token_warnings(book))),
        *without(WORK if entries.total["measured_s"] else WORK | IDLE, warnings.of_rows(entries)),
    ]
    currency, file = Currency(book.config.currency), book.config.location.file
    return Heading(
        period=period_of(window, book.zone),
        timezone=str(book.zone),
        currency=book.config.currency,
        issuer=book.config.billing.issuer,
        share=book.config.billing.share,
        covers="capacity" if entries.knowledge.capacity else "allocated",
        invoice=None if invoice is None else currency.nearest(to_nanos(invoice)),
        unpriced=unpriced,
        warnings=texts,
        bearings=list(map(bearing_of, texts)),
        config_file=None if file is None else str(file),
        charge_suspended=book.config.billing.charge_suspended,
        wholly_recorded=wholly_recorded,
    )


def heading_warnings(book: Book, heading: Heading, where: dict[str, list[str]]) -> list[str]:
    """A closed bill has those of the whole; a filter leaves out those of other teams' jobs."""
    texts: list[str] = [*map(Caveat, heading.warnings, heading.bearings)] or [*heading.warnings]
    if not heading.closed_at or "team" not in where or heading.share != "none":
        return texts
    named = [team for text in texts for team in bearing_of(text).teams]
    asked = set(book.names.wanted("team", where["team"], named))
    return [
        text for text in texts if not (teams := bearing_of(text).teams) or asked.intersection(teams)
    ]


def placement_warnings(window: Window, closed: list[ClosedBill]) -> list[str]:
    """Of a window that is not itself a closed period."""
    if not closed or window.start_ms == closed[-1].window.end_ms:
        return []
    names = [
        bill.name
        for bill in closed
        if bill.window.start_ms < window.end_ms and window.start_ms < bill.window.end_ms
    ]
    if names:
        text = (
            f"This window overlaps what is closed ({', '.join(names)}). It is worked out from "
            "today's records and rates, and is not what was billed."
        )
        return [of_figure("cost", text)]
    start = iso_utc(closed[-1].heading.period.end)
    brief = f"Adjustments to closed periods are only in the bill that starts at {start}"
    return [routine(brief, f"{brief}.")]
