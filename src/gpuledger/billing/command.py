"""`gpuledger bill`, from its options to its document."""

import time
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from gpuledger.billing import bill as workflow
from gpuledger.billing import document
from gpuledger.billing.results import Bill
from gpuledger.config import Config
from gpuledger.errors import InputError
from gpuledger.ingest.files import Inputs
from gpuledger.ledger.question import Question
from gpuledger.render.document import Document

STATEMENT_JOBS = 10  # so that a statement prints on one page


@dataclass(frozen=True, kw_only=True)
class Options:
    """Those of `gpuledger bill`, as they are typed."""

    share: Literal["none", "use", "quota"] | None
    invoice: str | None
    close: bool
    reopen: bool
    statements: Path | None
    items: bool


@dataclass(frozen=True)
class Answer:
    options: Options
    document: Document
    bill: Bill | None = None  # None: the period was reopened

    @property
    def closed_notice(self) -> str | None:
        """What to say of a closed period, which --rate and --share no longer change."""
        if not (self.bill and self.bill.heading.closed_at):
            return None
        name = self.bill.heading.period.name
        cure = "Corrections go on the next bill; new rates or sharing need --reopen."
        return f"{name} is closed. {cure}"

    def write_statements(self) -> list[str]:
        """Write each line's statement, if the options name a folder. Returns warnings."""
        if not (self.bill and (folder := self.options.statements)):
            return []
        pages = document.statements(self.bill, with_csv=self.options.items)
        if not (others := workflow.write_statements(folder, pages)):
            return []
        which = others[0] + (f" and {len(others) - 1:,} more" if others[1:] else "")
        return [f"{folder} also has {which}, from another bill. Check before you send them all."]


def answer(
    options: Options,
    inputs: Inputs,
    config: Config,
    question: Question,
    repeated: str,
    *,
    for_page: bool,
    focus: bool,
) -> Answer:
    """Bill a period, close it or reopen it.

    `repeated` are the options that a printed cure needs to find the store. A page needs each
    line's costliest jobs. With `focus`, the document's rows are FOCUS.
    """
    if options.reopen:
        billed = options.close or options.statements or options.invoice or options.share
        if billed or for_page or focus:
            raise InputError("--reopen only opens the period", "Reopen it first, then bill it.")
        was = workflow.reopen(inputs, config, question)
        return Answer(options, document.reopened_document(was))
    if options.share:
        billing = config.billing.model_copy(update={"share": options.share})
        config = config.model_copy(update={"billing": billing})
    jobs = STATEMENT_JOBS if options.statements or for_page else 0
    invoice, now_ms = workflow.parse_invoice(options.invoice), round(time.time() * 1000)
    order = workflow.Order(question, invoice, jobs, now_ms, repeated)
    bill = workflow.bill(inputs, config, order, close=options.close)
    shown = document.bill_document(bill, items=options.items, focus=focus)
    return Answer(options, shown, bill)
