"""`gpuledger budgets`, from its options to its document."""

from gpuledger.billing.budgets.document import document
from gpuledger.billing.budgets.model import asked_time, recorded_budgets, require_budgets
from gpuledger.config import Config
from gpuledger.config.settings import zone_of
from gpuledger.ingest.files import Inputs, open_inputs
from gpuledger.parsing.times import Moment
from gpuledger.render.document import Document


def answer(
    inputs: Inputs, config: Config, month: str | None, end: Moment | None, repeated: str
) -> Document:
    """`repeated` are the options that a printed cure needs to find the store."""
    require_budgets(config)
    as_of_ms, window = asked_time(zone_of(config), month, end)
    with open_inputs(inputs, config) as book:
        return document(recorded_budgets(book, as_of_ms, window, options=repeated))
