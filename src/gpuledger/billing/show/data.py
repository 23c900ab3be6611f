"""A bill as JSON and as rows. Amounts are decimal strings in JSON, and decimals in rows."""

from decimal import Decimal
from typing import Any

from gpuledger.billing.results import Bill, Item, Job, Line
from gpuledger.billing.show import words
from gpuledger.records.times import iso_utc
from gpuledger.render import caveats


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
        "invoice": text(heading.invoice),
        "reconciliation": {name: text(value) for name, value in bill.reconciliation.items()},
        "unpriced": heading.unpriced,
        **caveats.as_json(bill.warnings),
    }


def as_rows(bill: Bill) -> list[dict[str, Any]]:
    period = bill.heading.period
    return [
        {
            **line.key,
            "amount": line.amount,
            "currency": bill.heading.currency,
            **_hours(line),
            "idle_amount": line.idle_amount,
            "window_start": iso_utc(period.start),
            "window_end": iso_utc(period.end),
            "adjustments": line.adjustments,
            **_job(bill, line),
        }
        for line in bill.lines
    ]


def as_item_rows(bill: Bill) -> list[dict[str, Any]]:
    """A statement as rows: each line's charges, shares, credits and adjustments."""
    heading = bill.heading
    return [
        {
            **line.key,
            "description": words.item_name(item, heading.share),
            # `kind` is also a key of lines.
            **{"item" if name == "kind" else name: cell for name, cell in _item(item).items()},
            "amount": item.amount,
            "currency": heading.currency,
            "window_start": iso_utc(heading.period.start),
            "window_end": iso_utc(heading.period.end),
            **_job(bill, line),
        }
        for line in bill.lines
        for item in line.items
    ]


def text(amount: Decimal | None) -> str | None:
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


def _item(item: Item) -> dict[str, Any]:
    return {
        "kind": item.kind,
        "detail": item.detail or None,
        "shared": item.shared,
        "adjusts": item.adjusts and item.adjusts.name,
        "reason": words.reason(item),
        "quantity": item.quantity,
        "unit": item.unit,
        "unit_price": item.unit_price,
        "amount": text(item.amount),
    }
