"""A query over the given files, or the store."""

from contextlib import ExitStack

from gpuledger.config import Config
from gpuledger.config.settings import zone_of
from gpuledger.ingest.files import Inputs, open_inputs
from gpuledger.ledger.question import Question
from gpuledger.sql.answer import Answer, answer


def ask(query: str, inputs: Inputs, config: Config, question: Question) -> Answer:
    with ExitStack() as stack:
        zone = str(zone_of(config))
        return answer(
            query, question, zone, lambda: stack.enter_context(open_inputs(inputs, config))
        )
