"""`gpuledger plan serve`, from its options to its document."""

from dataclasses import dataclass
from pathlib import Path

from gpuledger.config import Config
from gpuledger.errors import InputError
from gpuledger.ingest.files import Inputs
from gpuledger.ledger.question import Question
from gpuledger.parsing import quantities
from gpuledger.parsing.durations import duration_s
from gpuledger.plan.names import read_model
from gpuledger.plan.options import changed, flag, refuse, refuse_beside_cases, typed_prices
from gpuledger.plan.serve.autoscale import read_delays
from gpuledger.plan.serve.cases import predict_cases
from gpuledger.plan.serve.document import document
from gpuledger.plan.serve.fleet import Workload, read_offers
from gpuledger.plan.serve.launch import context_tokens, read_namespace
from gpuledger.plan.serve.plan import make_plan
from gpuledger.plan.serve.replica import named_precision, published_precision
from gpuledger.plan.serve.traffic import USUAL_TARGETS, Targets, read_traffic
from gpuledger.render.document import Document

_NOT_MEASURED = (
    *("requests", "input_tokens", "output_tokens", "longest", "trace", "gpu", "spot"),
    *("prefix_reuse", "cold_start", "cooldown"),
)


@dataclass(frozen=True, kw_only=True)
class Options:
    """Those of `gpuledger plan serve`, as they are typed."""

    model: str | None = None
    requests: str | None = None
    input_tokens: str | None = None
    output_tokens: str | None = None
    longest: str | None = None
    trace: Path | None = None
    ttft: str | None = None
    itl: str | None = None
    gpu: list[str] | None = None
    rate: str | None = None
    spot: str | None = None
    precision: str | None = None
    prefix_reuse: str = "0%"
    cold_start: str = "3min"
    cooldown: str = "5min"
    service: str | None = None
    namespace: str | None = None
    cases: Path | None = None


def answer(given: Options, inputs: Inputs, config: Config, question: Question) -> Document:
    """The plan of a new fleet or of a running service, or a prediction for each row of --cases."""
    if given.cases:
        refuse_beside_cases(given, inputs, question)
        return predict_cases(given.cases, config.catalog())
    ttft_s, itl_s = _target_s(given.ttft, "--ttft"), _target_s(given.itl, "--itl")
    weights = named_precision(given.precision or "", "--precision")
    if given.service:
        from gpuledger.plan.serve.measured import Asked
        from gpuledger.plan.serve.measured_document import service_document

        flags = [flag(name) for name in changed(given) if name in _NOT_MEASURED]
        refuse(flags, "--service reads the traffic and the GPUs from the records")
        asked = Asked(given.model, weights or None, ttft_s, itl_s)
        return service_document(given.service, given.namespace, asked, inputs, config, question)
    if question != Question() or inputs != Inputs():
        cause = "files, --where, --start and --end are for --service"
        raise InputError(cause, "Add it, or drop them. Recorded requests go after --trace.")
    if (model := given.model) is None:
        cure = "Give --model, as in llama-3-70b; or --service NAME, or --cases FILE."
        raise InputError("no model is named", cure)
    shape, _ = read_model(model)
    targets = Targets(ttft_s or USUAL_TARGETS.ttft_s, itl_s or USUAL_TARGETS.itl_s)
    delays = read_delays(given.cold_start, given.cooldown)
    names = [name for text in given.gpu or () for name in text.split(",") if name.strip()]
    offers, notes = read_offers(names, config)
    spot_hourly = typed_prices(config, spot=given.spot).get("spot")
    reused = quantities.share(given.prefix_reuse, "--prefix-reuse")
    lengths = given.input_tokens, given.output_tokens, given.longest
    context = context_tokens(model, shape)
    traffic, warnings = read_traffic(given.requests, *lengths, given.trace, reused, context)
    work = Workload(shape, weights or published_precision(model, shape), traffic, targets)
    namespace = read_namespace(given.namespace or "default")
    plan = make_plan(model, work, offers, delays, spot_hourly, namespace)
    return document(plan, config.currency, warnings + notes)


def _target_s(text: str | None, option: str) -> float | None:
    if text is None:
        return None
    if not (seconds := duration_s(text, option, short=True)):
        raise InputError("a latency target of 0 cannot be met", "Give --ttft 1s and --itl 50ms.")
    return seconds
