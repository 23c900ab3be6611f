"""A bill as JSON, as rows, and in the FinOps Open Cost and Usage Specification (FOCUS) 1.2.

Amounts are decimal strings in JSON, and decimals in rows.
"""

import json
from dataclasses import asdict
from decimal import Decimal
from typing import Any

from gpuledger.billing import cloud, labels
from gpuledger.billing.lines import department_totals
from gpuledger.billing.results import Attainment, Bill, Item, Job, Line
from gpuledger.errors import InputError
from gpuledger.records.times import iso_utc
from gpuledger.render import caveats
from gpuledger.render.csv import GroupRow

_CATEGORIES = {"invoice": "Adjustment"} | dict.fromkeys(
    ("credit", "missed_promise", "lent"), "Credit"
)
_TIME = "%Y-%m-%dT%H:%M:%SZ"


def as_json(bill: Bill) -> dict[str, Any]:
    heading = bill.heading
    return {
        "period": heading.period.name,
        "window": {"start": iso_utc(heading.period.start), "end": iso_utc(heading.period.end)},
        "timezone": heading.timezone,
        "currency": heading.currency,
        "closed_at": heading.closed_at and iso_utc(heading.closed_at),
        "covers": heading.covers,
        "under_way": heading.under_way,
        "wholly_recorded": heading.wholly_recorded,
        "share": heading.share,
        "charge_suspended": heading.charge_suspended,
        "config_file": heading.config_file,
        "where": bill.where,
        "total": text(bill.total),
        "lines": [
            {
                "key": line.key,
                **_job(bill, line),
                "amount": text(line.amount),
                "adjustments": text(line.adjustments),
                **_hours(line),
                "idle_amount": text(line.idle_amount),
                "items": list(map(_item, line.items)),
            }
            for line in bill.lines
        ],
        "departments": [
            {"department": path, "amount": text(amount), "gpu_hours": gpu_hours}
            for path, amount, gpu_hours in department_totals(bill)
        ],
        "contracts": list(map(_contract, heading.contracts)),
        "invoice": text(heading.invoice),
        "reconciliation": {name: text(value) for name, value in bill.reconciliation.items()},
        "cloud": bill.cloud and cloud.as_json(bill.cloud),
        "unpriced": heading.unpriced,
        **caveats.as_json(bill.warnings),
    }


def as_rows(bill: Bill) -> list[dict[str, Any]]:
    """A row for each line."""
    period = bill.heading.period
    return [
        GroupRow(
            line.key,
            {
                "amount": line.amount,
                "currency": bill.heading.currency,
                **_hours(line),
                "idle_amount": line.idle_amount,
                "window_start": iso_utc(period.start),
                "window_end": iso_utc(period.end),
                "adjustments": line.adjustments,
                **_job(bill, line),
            },
        )
        for line in bill.lines
    ]


def as_item_rows(bill: Bill) -> list[dict[str, Any]]:
    """A statement as rows: each line's charges, shares, credits and adjustments."""
    heading = bill.heading
    return [
        GroupRow(
            line.key,
            {
                "description": labels.item_name(item, heading.share),
                # `kind` is also a key of lines.
                **{"item" if name == "kind" else name: cell for name, cell in _item(item).items()},
                "amount": item.amount,
                "currency": heading.currency,
                "window_start": iso_utc(heading.period.start),
                "window_end": iso_utc(heading.period.end),
                **_job(bill, line),
            },
        )
        for line in bill.lines
        for item in line.items
    ]


def text(amount: Decimal | None) -> str | None:
    """An amount as JSON has it: exact, as a string."""
    return None if amount is None else f"{amount:f}"


def _hours(line: Line) -> dict[str, float | None]:
    names = ("gpu_hours", "measured_gpu_hours", "idle_gpu_hours", "unpriced_gpu_hours")
    return {name: getattr(line, name) for name in names}


def _job(bill: Bill, line: Line) -> dict[str, str | None]:
    """In a bill by job: what tells jobs of one id apart."""
    if "job" not in bill.by:
        return {}
    job = line.job or Job("", None, None, None, False)
    start = iso_utc(job.start) if job.start else None
    return {"job_cluster": job.cluster, "job_user": job.user, "job_start": start}


def _contract(one: Attainment) -> dict[str, Any]:
    return {
        "team": one.team,
        "gpus": one.gpus,
        "gpu_model": one.gpu_model,
        "start": iso_utc(one.period.start),
        "end": iso_utc(one.period.end),
        "promises": [asdict(promise) | {"met": promise.met} for promise in one.promises],
        "credit_share": one.credit_share if one.is_missed else 0,
    }


def _item(item: Item) -> dict[str, Any]:
    return {
        "kind": item.kind,
        "detail": item.detail or None,
        "shared": item.shared,
        "adjusts": item.adjusts and item.adjusts.name,
        "reason": labels.reason(item),
        "quantity": item.quantity,
        "unit": item.unit,
        "unit_price": item.unit_price,
        "amount": text(item.amount),
    }


def as_focus_rows(bill: Bill) -> list[dict[str, Any]]:
    """A row for each item. Raises InputError if one is unpriced."""
    if any(item.amount is None for line in bill.lines for item in line.items):
        raise InputError(
            f"FOCUS cannot say that a cost is unknown: {'; '.join(bill.heading.unpriced[:8])}",
            "Add the missing rates or prices to gpuledger.yaml.",
        )
    return [_focus_row(bill, line, item) for line in bill.lines for item in line.items]


def _focus_row(bill: Bill, line: Line, item: Item) -> dict[str, Any]:
    heading, account = bill.heading, labels.line_name(line, bill.heading.timezone)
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
        "ChargeDescription": labels.item_name(item, heading.share),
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
