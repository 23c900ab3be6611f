"""Budgets of which a set share is spent."""

import json
from collections.abc import Iterator
from decimal import Decimal

from gpuledger.billing.budgets import check_budgets
from gpuledger.ledger.book import Book
from gpuledger.notify import Message, Owner, addresses_of
from gpuledger.notify.alerts import words
from gpuledger.notify.alerts.alert import Alert
from gpuledger.records.times import DAY_MS, to_ms


def spent_budgets(book: Book, now_ms: int) -> Iterator[Alert]:
    """One alert for the highest share passed. A new period or amount starts afresh.

    A budget that matches nothing would never pass one, so the operator is told of that.
    """
    config = book.config
    if not config.alerts.budget:
        return
    for one in check_budgets(book, now_ms).standings:
        passed = [
            float(percent)
            for percent in config.alerts.budget.percent
            if one.spent and 100 * one.spent >= Decimal(str(percent)) * one.amount
        ]
        unmatched = one.spent is None and one.has_records
        if (passed or unmatched) and to_ms(one.period.end) > now_ms - DAY_MS:
            share = max(passed, default=None)
            which = [one.team, one.project, one.period.name, str(one.amount), share]
            team = one.team if passed and not one.pooled else None
            addresses = [*addresses_of(config, Owner(team=team)), *config.notify.operator]
            message = Message(*words.budget(one, config.currency))
            yield Alert("budget", json.dumps(which), addresses, message)
