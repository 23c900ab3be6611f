"""A bill in the FinOps Open Cost and Usage Specification, version 1.2: a row for each item."""

import json
from decimal import Decimal
from typing import Any

from gpuledger.billing.results import Bill, Item, Line
from gpuledger.billing.show import words
from gpuledger.errors import InputError

_CATEGORIES = {"credit": "Credit", "invoice": "Adjustment"}
_TIME = "%Y-%m-%dT%H:%M:%SZ"


def as_focus_rows(bill: Bill) -> list[dict[str, Any]]:
    if any(item.amount is None for line in bill.lines for item in line.items):
        raise InputError(
            f"FOCUS cannot say that a cost is unknown: {'; '.join(bill.heading.unpriced[:8])}",
            "Add the missing rates or prices to gpuledger.yaml.",
        )
    return [_focus_row(bill, line, item) for line in bill.lines for item in line.items]


def _focus_row(bill: Bill, line: Line, item: Item) -> dict[str, Any]:
    heading, account = bill.heading, words.line_name(line, bill.heading.timezone)
    charged = item.adjusts or heading.period
    quantity = None if item.quantity is None else Decimal(f"{item.quantity:.6f}")
    other = item.kind == "usage"
    # Without unit prices or discounts, the four costs are one.
    costs = dict.fromkeys(
        ("BilledCost", "EffectiveCost", "ContractedCost", "ListCost"), item.amount
    )
    return {
        "BillingAccountId": account,
        "BillingAccountName": account,
        "BillingCurrency": heading.currency,
        "BillingPeriodStart": f"{heading.period.start:{_TIME}}",
        "BillingPeriodEnd": f"{heading.period.end:{_TIME}}",
        "ChargePeriodStart": f"{charged.start:{_TIME}}",
        "ChargePeriodEnd": f"{charged.end:{_TIME}}",
        "ChargeCategory": _CATEGORIES.get(item.kind, "Usage"),
        "ChargeClass": "Correction" if item.adjusts else None,
        "ChargeDescription": words.item_name(item, heading.share),
        **costs,
        "PricingQuantity": quantity,
        "PricingUnit": item.unit,
        "ConsumedQuantity": quantity,
        "ConsumedUnit": item.unit,
        **dict.fromkeys(("InvoiceIssuerName", "ProviderName", "PublisherName"), heading.issuer),
        "ServiceCategory": "Other" if other else "Compute",
        "ServiceName": item.detail if other else "GPUs",
        "Tags": json.dumps({key: value for key, value in line.key.items() if value is not None}),
    }
