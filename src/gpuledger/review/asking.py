"""One job from files, the store or the scheduler, with its review."""

import getpass
import os
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import chain
from typing import Self

from gpuledger.config import Config
from gpuledger.config.settings import store_of
from gpuledger.errors import InputError
from gpuledger.findings import Finding, Findings
from gpuledger.findings.reports import WHOLE, View, full_job
from gpuledger.findings.results import OPERATOR
from gpuledger.ingest.asking import open_answers, schedulers, telemetry
from gpuledger.ingest.files import Inputs, open_inputs
from gpuledger.ledger.book import Book
from gpuledger.ledger.job import jobs_of_id
from gpuledger.ledger.job_document import job_document
from gpuledger.ledger.question import Question
from gpuledger.ledger.results import GpuUse, JobReport
from gpuledger.records.caveats import Caveat, bearing_of, of_figure
from gpuledger.records.times import (
    DAWN_MS,
    DUSK_MS,
    HOUR_MS,
    Window,
    clipped,
    from_ms,
    joined,
    overlap,
)
from gpuledger.render import dates
from gpuledger.render.document import Document
from gpuledger.review import latest
from gpuledger.review.document import review_part
from gpuledger.review.runs import Run, changes, read_runs, runs_of, with_later_tasks, with_usage
from gpuledger.review.verdict import Review, review
from gpuledger.sources.live import SourceError
from gpuledger.sources.present import Found, Waiting
from gpuledger.store import manifest

MOST_NODE_HOURS = 5_000  # of telemetry, for one answer without a store
_GLANCE_S = 5  # a stored answer does not wait long for a scheduler that is down
_MOST_BEHIND_S = 300  # of a run, that a stored answer may lack
_MARGIN_MS = 120_000  # the samples on either side of a job show how long its own stand for
# A warning's cause comes first. These are the sentences after it that tell an operator what to do.
_CHORE = re.compile(
    r"(?<=\.) ((Add|Check|Connect|Export|Give|Import|Install|List|Run|Set)\b"
    r"|[^.]*`gpuledger (collect|doctor|import|store)).*"
)
_OF_IT = re.compile(
    r"This is one part|The job is|\d+ jobs have had"
)  # not of the records as a whole
_SHARED = "Other jobs on its nodes cannot be seen from here, so its activity may include theirs."


@dataclass(frozen=True, kw_only=True)
class Reviewed:
    """What a review is made of."""

    report: JobReport
    runs: Sequence[Run]
    findings: Findings | None
    waiting: Sequence[Waiting] | None = None  # None: no scheduler was asked
    most_time_s: float | None = None

    def review(self, config: Config) -> Review:
        findings = owners_findings(self.findings)
        return review(self.report, self.runs, findings, self.waiting, config, self.most_time_s)

    def updated(self, found: Found | None) -> Self:
        """A stored job, with what its scheduler adds."""
        if found is None:
            return self
        fresh = runs_of(found)
        runs = with_later_tasks(self.runs, fresh) if self.report.is_array else self.runs
        return replace(
            self, runs=with_usage(runs, fresh), waiting=found.waiting, most_time_s=found.most_time_s
        )

    def is_outdated(self, found: Found | None) -> bool:
        """Whether this stored job lacks so much that only its scheduler's answer is true."""
        if found is None:
            return False
        if all(run.start_ms is None for run in self.runs):
            # A store keeps no request of a Slurm job that may not start yet.
            return bool(found.runs) or not any(run.is_pod for run in self.runs)
        fresh = runs_of(found)
        goes_on = self.report.is_array and not all(run.finished for run in fresh)
        return any(
            (run.ran_s or 0) - ((before and before.ran_s) or 0) > _MOST_BEHIND_S
            or ((before is None or run.finished) and not goes_on)
            for before, run in changes(self.runs, fresh)
        )

    def unconfirmed(self) -> Self:
        """A stored job of which its scheduler gave no word, and which may have ended since."""
        unended = [r for r in self.runs if not (r.finished or r.runaway) and r.source != "table"]
        if not (seen_ms := max((run.end_ms or 0 for run in unended), default=0)):
            return self
        at = dates.moment(from_ms(seen_ms), self.report.timezone)
        text = f"The scheduler gave no word of this job, so it is shown as it was at {at}."
        return replace(self, report=replace(self.report, warnings=[text, *self.report.warnings]))

    def without_chores(self) -> Self:
        """For someone who cannot mend the cluster's records."""
        texts = [Caveat(_CHORE.sub("", text), bearing_of(text)) for text in self.report.warnings]
        return replace(self, report=replace(self.report, warnings=list(texts)))

    def as_live(self, found: Found, warnings: Sequence[str]) -> Self:
        """Of a book that `open_found` made."""
        report = _as_live(self.report, found, warnings)
        live = replace(self, report=report, waiting=found.waiting, most_time_s=found.most_time_s)
        return live.without_chores()


@dataclass(frozen=True, kw_only=True)
class Answer(Reviewed):
    parts: Sequence[Document]  # what other subjects add

    def document(self, config: Config) -> Document:
        first = review_part(self.review(config), self.report)
        return job_document(self.report, [first, *self.parts])


def plain_id(typed: str) -> str:
    """The waiting tasks that squeue prints as 100_[4-99] go by their array."""
    return re.sub(r"^([0-9]+)_\[.*", r"\1", typed.strip())


def owners_findings(found: Findings | None) -> list[Finding]:
    """Without those that only an operator can act on."""
    return [one for one in found.findings if one.owner != OPERATOR] if found else []


def ask(inputs: Inputs, config: Config, job_id: str, question: Question) -> Answer:
    """From the files; or else from the store, and from the schedulers what it does not have."""
    has_scheduler = bool(config.collect.slurm or config.collect.kubernetes)
    if replace(inputs, logs_alone=False) != Inputs() or not has_scheduler:
        with open_inputs(inputs, config) as book:
            answer = from_book(book, job_id, question)
        return answer if inputs.paths else answer.without_chores()
    stored = None
    if has_store := _has_store(config):
        with open_inputs(inputs, config) as book:
            if jobs_of_id(book, job_id, question):
                stored = from_book(book, job_id, question)
    if stored:
        if (found := glance(config, stored)) is None:
            return stored.unconfirmed().without_chores()
        if not stored.is_outdated(found):
            return stored.updated(found).without_chores()
    if (found := find_live(config, job_id, question)) is None:
        names = " or ".join(scheduler.name for scheduler in schedulers(config))
        stored_or = "in the store, or " * has_store
        raise InputError(
            f"there is no job {job_id!r} {stored_or}that {names} shows to you",
            "Check the id, such as 4711, 4711_3 or namespace/name.",
        )
    with open_found(config, found, question) as (book, warnings):
        return from_book(book, job_id, question).as_live(found, warnings)


def ask_latest(inputs: Inputs, config: Config, question: Question, format: str) -> Document:
    """The latest jobs in the store: those of this account, unless the question says whose."""
    if not _has_store(config):
        raise InputError(
            "no job is named, and there is no store or service that could list yours",
            "Give its id, as in `gpuledger job 4711`. `sacct` or `kubectl get pods` lists your "
            "jobs, and `gpuledger now` those that run or wait.",
        )
    question = latest.of_user(question, getpass.getuser())
    with open_inputs(inputs, config) as book:
        found = latest.latest_jobs(book, question, latest.most_listed(format))
    return latest.latest_document(found, question.where)


def from_book(book: Book, job_id: str, question: Question, view: View = WHOLE) -> Answer:
    report, entries = view.job(book, job_id, question)
    found = view.findings(entries)
    report, parts = full_job(report, entries, found, view)
    return Answer(report=report, runs=read_runs(report, entries), findings=found, parts=parts)


def glance(config: Config, job: Reviewed) -> Found | None:
    """What its scheduler can add to a stored job. None if there is nothing, or no answer."""
    report, runs = job.report, job.runs
    lacks = (
        not run.finished or (not run.is_pod and (not run.used_cpu_s or run.state == "TIMEOUT"))
        for run in runs
    )
    if not (report.is_array or any(lacks)) or any(run.source == "table" for run in runs):
        return None
    for scheduler in schedulers(config, _GLANCE_S):
        with suppress(SourceError, InputError):
            found = scheduler.find(report.job.job_id, _now_ms(), alone=True)
            if found and report.job.cluster in (None, found.cluster) and _is_same(runs, found):
                return found
    return None


def _is_same(runs: Sequence[Run], found: Found) -> bool:
    """Ids come round again, so a stored job is the scheduler's only if they share a moment."""
    theirs = {ms for run in runs_of(found) for ms in (run.submit_ms, run.start_ms)} - {None}
    return any(run.submit_ms in theirs or run.start_ms in theirs for run in runs)


def find_live(config: Config, job_id: str, question: Question) -> Found | None:
    """Raises InputError if no scheduler has it and one did not answer, or if several have it."""
    answers, failure = [], None
    for scheduler in schedulers(config):
        try:
            answers.append(scheduler.find(job_id, _now_ms()))
        except SourceError as error:
            failure = InputError(f"{scheduler.name} did not answer. {error.cause}", error.cure)
    wanted = question.where.get("cluster")
    found = [one for one in answers if one and (not wanted or one.cluster in wanted)]
    if failure and not found:
        raise failure
    if len(found) > 1:
        clusters = ", ".join(str(one.cluster) for one in found)
        cure = "Choose one with --where cluster=NAME."
        raise InputError(f"there is a job {job_id!r} on each of {clusters}", cure)
    return found[0] if found else None


@contextmanager
def open_found(
    config: Config, found: Found, question: Question
) -> Iterator[tuple[Book, list[str]]]:
    """A book of just this job's time and nodes, and warnings."""
    warnings: list[str] = []
    asked = Window(question.start_ms or DAWN_MS, question.end_ms or DUSK_MS)
    runs = [(part, nodes) for span, nodes in found.runs for part in clipped([span], asked)]
    wide = (Window(s.start_ms - _MARGIN_MS, min(s.end_ms + _MARGIN_MS, _now_ms())) for s, _ in runs)
    places = [
        (whole, {node for span, nodes in runs if overlap(span, whole) for node in nodes})
        for whole in joined(wide)
    ]
    node_hours = sum((s.end_ms - s.start_ms) * len(nodes) for s, nodes in places) / HOUR_MS
    if node_hours > MOST_NODE_HOURS and config.collect.prometheus:
        places = []
        warnings.append(
            f"Its GPU use was not read, as that would take over {MOST_NODE_HOURS:,} node-hours of "
            "telemetry. Ask about one task, or about less time with --start and --end."
        )
    samples = (telemetry(config, span, warnings, nodes, found.pods) for span, nodes in places)
    answers = chain([(found.cluster, found.records)], chain.from_iterable(samples))
    with open_answers(config, answers) as book:
        yield book, list(dict.fromkeys(warnings))


def _as_live(report: JobReport, found: Found, warnings: Sequence[str]) -> JobReport:
    """With the warnings that bear on its figures, and minding neighbours that cannot be seen."""
    texts = [text for text in report.warnings if bearing_of(text).figure or _OF_IT.match(text)]
    gpus, job = report.gpus, report.job
    unsure = [use for use in gpus if use.gpu is None and use.figures.ratios.get("activity")]
    if found.hides_neighbours and unsure:
        gpus = [
            replace(use, figures=replace(use.figures, pooled_gpu_hours=_measured_hours(use)))
            if use in unsure
            else use
            for use in gpus
        ]
        pooled_hours = sum(use.figures.pooled_gpu_hours for use in gpus)
        job = replace(job, figures=replace(job.figures, pooled_gpu_hours=pooled_hours))
        texts.append(of_figure("active", _SHARED))
    return replace(report, job=job, gpus=gpus, next_steps=[], warnings=[*warnings, *texts])


def _measured_hours(use: GpuUse) -> float:
    figures = use.figures
    return (figures.gpu_hours.get("allocated") or 0) * (figures.ratios.get("coverage") or 0)


def _has_store(config: Config) -> bool:
    """A site's configuration may name a store that only its service may read."""
    folder = store_of(config)
    return os.access(folder, os.R_OK | os.X_OK) and bool(manifest.load(folder).files)


def _now_ms() -> int:
    return time.time_ns() // 1_000_000
