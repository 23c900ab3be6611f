"""`bill`, `budgets` and `energy`."""

from __future__ import annotations

from functools import partial
from typing import Literal

import pyarrow as pa

from gpuledger.api import values
from gpuledger.api.call import Call
from gpuledger.api.tables import Columns, dates, decimals, flags, floats, texts, times
from gpuledger.api.values import (
    Files,
    Money,
    Names,
    Period,
    Where,
)
from gpuledger.billing import command
from gpuledger.billing.budgets import command as of_budgets
from gpuledger.billing.energy import document as energy_document
from gpuledger.billing.energy import measure_energy
from gpuledger.billing.money import Currency
from gpuledger.billing.results import Bill
from gpuledger.config.settings import PathLike
from gpuledger.ingest.files import open_inputs
from gpuledger.parsing.times import Moment

_WINDOW = times("window_start", "window_end")
_REOPENED = texts("period", "share") | times("closed_at", "was_closed_at") | decimals(4, "invoice")
_DRAWN = ("kwh", "facility_kwh", "cost", "co2_kg")


def bill(
    files: Files | None = None,
    *,
    by: Names | None = None,
    where: Where | None = None,
    start: Moment | None = None,
    end: Moment | None = None,
    month: str | None = None,
    share: Literal["none", "use", "quota"] | None = None,
    invoice: Money | None = None,
    items: bool = False,
    focus: bool = False,
    statements: PathLike | None = None,
    close: bool = False,
    reopen: bool = False,
    rate: Money | None = None,
    timezone: str | None = None,
    config: PathLike | None = None,
    store: PathLike | None = None,
    cluster: str | None = None,
    node: str | None = None,
    covers: Period | None = None,
) -> pa.Table:
    """A period's cost, charged back: a row for each team, or for each group of `by`.

    Amounts are exact decimals. With `items`, each charge, credit and adjustment is a row. With
    `focus`, the rows are those of `--format focus`. `close` and `reopen` change the store, and
    `reopen` returns one row that says what was opened.
    """
    with Call(locals()) as call:
        given, settings = call.options(command.Options), call.settings()
        focus = values.switch(focus, "focus")
        records = call.inputs(), settings, call.question(settings, whole_month=True)
        found = command.answer(given, *records, call.repeated(), for_page=not reopen, focus=focus)
        leftovers = found.write_statements()
        columns = _bill_columns(found.bill, items, focus) if found.bill else _REOPENED
        notices = filter(None, [None if close else found.closed_notice, *leftovers])
        return call.result(found.document, columns, notice=" ".join(notices))


def _bill_columns(found: Bill, items: bool, focus: bool) -> Columns:
    money = partial(decimals, Currency(found.heading.currency).digits)
    if focus:
        return (
            texts("BillingAccountId", "BillingAccountName", "BillingCurrency")
            | times("BillingPeriodStart", "BillingPeriodEnd")
            | times("ChargePeriodStart", "ChargePeriodEnd")
            | texts("ChargeCategory", "ChargeClass", "ChargeDescription")
            | money("BilledCost", "EffectiveCost", "ContractedCost", "ListCost")
            | decimals(6, "PricingQuantity")
            | texts("PricingUnit")
            | decimals(6, "ConsumedQuantity")
            | texts("ConsumedUnit", "InvoiceIssuerName", "ProviderName", "PublisherName")
            | texts("ServiceCategory", "ServiceName", "Tags")
        )
    if items:
        own = (
            texts("description", "item", "detail")
            | flags("shared")
            | texts("adjusts", "reason")
            | floats("quantity")
            | texts("unit")
            | floats("unit_price")
            | money("amount")
            | texts("currency")
            | _WINDOW
        )
    else:
        own = (
            money("amount")
            | texts("currency")
            | floats("gpu_hours", "measured_gpu_hours", "idle_gpu_hours", "unpriced_gpu_hours")
            | money("idle_amount")
            | _WINDOW
            | money("adjustments")
        )
    of_job = texts("job_cluster", "job_user") | times("job_start") if "job" in found.by else {}
    return texts(*found.by) | own | of_job


def budgets(
    files: Files | None = None,
    *,
    month: str | None = None,
    end: Moment | None = None,
    rate: Money | None = None,
    timezone: str | None = None,
    config: PathLike | None = None,
    store: PathLike | None = None,
    cluster: str | None = None,
    node: str | None = None,
    covers: Period | None = None,
) -> pa.Table:
    """What each budget has spent, and when it runs out: a row for each budget.

    `amount`, `spent` and `projected` are exact decimals, in the row's `unit`.
    """
    with Call(locals()) as call:
        settings = call.settings()
        month, end = call.read("month", values.text), call.read("end", values.moment)
        found = of_budgets.answer(call.inputs(), settings, month, end, call.repeated())
        digits = max(Currency(settings.currency).digits, 2)  # GPU-hours have two
        columns = (
            texts("team", "project")
            | times("start", "end")
            | decimals(digits, "amount", "spent", "projected")
            | dates("runs_out")
            | flags("complete")
            | times("as_of")
            | texts("currency", "department", "user", "unit")
        )
        return call.result(found, columns)


def energy(
    files: Files | None = None,
    *,
    by: Names | None = None,
    where: Where | None = None,
    start: Moment | None = None,
    end: Moment | None = None,
    month: str | None = None,
    timezone: str | None = None,
    config: PathLike | None = None,
    store: PathLike | None = None,
    cluster: str | None = None,
    node: str | None = None,
    covers: Period | None = None,
) -> pa.Table:
    """The GPUs' energy, its cost and its CO2: a row for each team, or for each group of `by`."""
    with Call(locals()) as call:
        settings = call.settings()
        question = call.question(settings)
        with open_inputs(call.inputs(), settings) as book:
            found = measure_energy(book, question)
        figures = floats(*_DRAWN, *(f"idle_{name}" for name in _DRAWN), "coverage")
        return call.result(energy_document(found), texts(*found.by) | figures)
