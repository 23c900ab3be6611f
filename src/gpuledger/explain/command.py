"""`gpuledger explain`, from its options to its document."""

from dataclasses import dataclass, replace
from pathlib import Path

from gpuledger.config import Config
from gpuledger.explain.asking import ask
from gpuledger.explain.document import explain_document
from gpuledger.explain.explanation import Stated
from gpuledger.ledger.question import Question
from gpuledger.plan.names import read_model
from gpuledger.plan.options import refuse_filter_without_job
from gpuledger.plan.train.layout import read_network_gbps
from gpuledger.render.document import Document


@dataclass(frozen=True, kw_only=True)
class Options:
    """Those of `gpuledger explain`, as they are typed."""

    traces: list[Path] | None
    job: str | None
    compare: list[Path] | None
    gpu: str | None
    model: str | None
    batch: int | None
    layout: str | None
    network: str | None


def answer(given: Options, config: Config, question: Question) -> Document:
    """Where a run's time goes, beside the earlier traces of --compare if there are any."""
    refuse_filter_without_job(given.job, question)
    shape, seq_len = read_model(given.model) if given.model else (None, None)
    of_both = Stated(gpu=given.gpu, network_gbps=read_network_gbps(given.network))
    stated = replace(of_both, shape=shape, seq_len=seq_len, batch=given.batch)
    if given.layout:
        from gpuledger.plan.train.cases import read_layout

        stated = replace(stated, layout=read_layout(given.layout, None))
    found = ask(given.traces or [], given.job, question, config, stated)
    # The batch and the layout may be just what was changed.
    earlier = ask(given.compare, None, question, config, of_both) if given.compare else None
    return explain_document(found, earlier)
