"""A training plan, with what the ledger knows: rates, how often nodes fail, and a measured job."""

from dataclasses import replace
from typing import Any

from gpuledger.config import Config
from gpuledger.config.settings import store_of
from gpuledger.errors import InputError
from gpuledger.ingest.files import Inputs, open_inputs
from gpuledger.ledger.job import make_job_report
from gpuledger.ledger.question import Question
from gpuledger.ledger.results import JobReport
from gpuledger.plan.rates_today import rates_today
from gpuledger.plan.train.failures import Failures
from gpuledger.plan.train.hardware import find_gpu
from gpuledger.plan.train.measured import MeasuredJob
from gpuledger.plan.train.request import Answered, Asked, answer
from gpuledger.records.caveats import HELD, WORK, bearing_on
from gpuledger.store.snapshot import Snapshot

# It is nodes that fail, so a job's exposure is its nodes, however few of their GPUs it holds.
_FAILURES = """
    SELECT count(*) FILTER (state = 'NODE_FAIL') AS failures,
        coalesce(sum(coalesce(nullif(len(nodes), 0), ceil(gpus / 8)) * (end_ms - start_ms)), 0)
            ::DOUBLE / 1000 AS node_s
    FROM owners WHERE gpus > 0 AND finished AND end_ms > start_ms AND NOT runaway"""
_LOGGED_PRECISIONS = {"fp8": "fp8", "fp4": "nvfp4", "fp16": "fp16"}


def plan_training(
    asked: Asked, inputs: Inputs, config: Config, job_id: str | None, question: Question
) -> Answered:
    warnings: list[str] = []
    stored = not asked.between_failures_s and Snapshot.open(store_of(config)).manifest.files
    if job_id or inputs.paths or stored:
        with open_inputs(inputs, config) as book:
            # Other failed jobs are left out: most are bugs, which do not grow with the GPUs.
            asked = replace(asked, failures=Failures(**book.db.rows(_FAILURES)[0]))
            if job_id:
                report = make_job_report(book, job_id, question)
                asked = _with_job(asked, report, config)
                warnings = bearing_on(HELD | WORK, report.warnings)
    if asked.gpu:
        gpu, _ = find_gpu(config.catalog(), asked.gpu)
        rates, sources, notes = rates_today(config, gpu.name, inputs.cluster)
        if asked.rate is None and asked.on_demand_rate is not None:
            del rates["rate"]
        for name, rate in rates.items():
            asked = _filled(asked, sources[name], **{name: rate})
        warnings = warnings + notes
    return answer(asked, config.catalog(), config.currency, warnings)


def _filled(asked: Asked, source: str, **values: Any) -> Asked:
    new = {k: v for k, v in values.items() if v is not None and getattr(asked, k) is None}
    return replace(asked, **new, sources={**asked.sources, **dict.fromkeys(new, source)})


def _with_job(asked: Asked, report: JobReport, config: Config) -> Asked:
    figures, log = report.job.figures, report.training
    models = {use.gpu_model for use in report.gpus} - {None, "unknown"}
    model = (log and log.gpu_model) or (models.pop() if len(models) == 1 else None)
    if model and asked.gpu and not _same_gpu(model, asked.gpu, config):
        cause = f"job {report.job.job_id} ran on {model}, not on {asked.gpu}"
        raise InputError(cause, "Drop --gpu, or plan for that GPU without --job.")
    hours, cost = figures.gpu_hours["allocated"], figures.cost["allocated"]
    asked = _filled(
        asked,
        "the job's",
        job=_measured(report, model or asked.gpu, config),
        gpus=round(report.job.gpus or 0) or None,
        rate=cost / hours if hours and cost is not None else None,
        gpu=model,
    )
    if log is None:
        return asked
    if log.precision in _LOGGED_PRECISIONS:
        asked = replace(
            asked, fixed={"precision": _LOGGED_PRECISIONS[log.precision], **asked.fixed}
        )
    return _filled(
        asked,
        "the job's",
        shape=log.shape,
        seq=round(log.seq_len or 0) or None,
        tokens_per_step=log.tokens / log.steps if log.tokens and log.steps else None,
    )


def _same_gpu(first: str, second: str, config: Config) -> bool:
    """A name that gives only the family may be narrowed down."""
    return len({find_gpu(config.catalog(), name)[0].family for name in (first, second)}) == 1


def _measured(report: JobReport, model: str | None, config: Config) -> MeasuredJob:
    job, log = report.job, report.training
    if log and (hours := log.gpu_hours["steps"] + log.gpu_hours["redone"]):
        flops = (log.step_mfu or 0) * (log.peak_tflops or 0) * 1e12
        if log.tokens or flops:
            narrow = _LOGGED_PRECISIONS.get(log.precision or "") if log.peak_tflops else None
            return MeasuredJob(
                job.job_id, hours, "logged", log.tokens, flops, log.convention, narrow
            )
    figures, gpu = job.figures, config.catalog().find(model or "")
    mfu = figures.ratios["mfu_active"] or figures.ratios["mfu"]
    hours = (figures.gpu_hours["effective"] or 0) / mfu if mfu else 0
    peak = gpu and (gpu.peak_tflops.get("bf16") or gpu.peak_tflops.get("fp16"))
    if not (mfu and peak and hours):
        cause = f"the speed of job {job.job_id} is not known"
        raise InputError(cause, "Add its training log, or telemetry with tensor activity.")
    convention = log.convention if log else None
    evidence = figures.evidence or "counters"
    return MeasuredJob(job.job_id, hours, evidence, None, mfu * peak * 1e12, convention)
