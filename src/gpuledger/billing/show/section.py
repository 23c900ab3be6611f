"""A bill in brief, within a report."""

from gpuledger.billing.results import Bill
from gpuledger.billing.show import data, tables, words
from gpuledger.render.sections import Section

_MOST_NAMED, _MOST_LINES_IN_REPORT = 2, 20


def bill_section(bill: Bill) -> Section:
    currency = bill.heading.currency
    parts = [
        f"{words.line_name(line)} {words.amount(line.amount, currency)}"
        for line in bill.lines[:_MOST_NAMED]
    ]
    if rest := bill.lines[_MOST_NAMED:]:
        parts.append(f"{len(rest)} more lines" if len(rest) > 1 else "1 more line")
    sentence = f"{words.amount(bill.total, currency)} in all: {', '.join(parts)}"
    steps = [
        f"{words.STEPS[name].lower()} {words.amount(value, currency)}"
        for name, value in bill.reconciliation.items()
        if value and name != "ledger_cost"
    ]
    return Section(
        "Bill",
        {"bill": data.as_json(bill)},
        summary=[sentence, *([f"against the ledger: {', '.join(steps)}"] if steps else [])],
        tables=[tables.line_table(bill, _MOST_LINES_IN_REPORT), tables.reconciliation_table(bill)],
    )
