"""A bill on a terminal."""

from rich.console import Console

from gpuledger.billing.results import Bill
from gpuledger.billing.show import tables, words
from gpuledger.ledger.show.selection import titled
from gpuledger.render.caveats import IN_BILL, Caveats
from gpuledger.render.screen import Screen

_MOST_LINES = 60


def draw(bill: Bill, console: Console, *, items: bool = False) -> None:
    """A bill of one line shows its items anyway."""
    screen = Screen(console)
    screen.say(titled(f"Bill for {words.period(bill)}", bill.where), "bold")
    covers = " It covers allocated time only." if bill.heading.covers == "allocated" else ""
    screen.say(f"{words.status(bill)}.{covers}", "dim")
    screen.line(screen.text(words.settings(bill), "dim"))  # a path is never wrapped
    screen.table(tables.line_table(bill, _MOST_LINES))
    screen.footnotes(Caveats(bill.warnings, IN_BILL))
    if len(bill.lines) == 1:
        screen.table(tables.item_table(bill, bill.lines[0]))
    elif items:
        for line in bill.lines[:_MOST_LINES]:
            screen.line()
            screen.say(words.statement_title(bill, line), "bold")
            screen.table(tables.item_table(bill, line))
    steps = tables.reconciliation_table(bill)
    if len(steps.rows) > 2 or steps.notes:
        screen.table(steps)
    elif bill.reconciliation["ledger_cost"] == bill.total:
        screen.line()
        screen.say("The total equals the cost in the ledger.", "dim")
