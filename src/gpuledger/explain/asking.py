"""Finding the traces that were named, or those of a job in the store, and the job's records."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from gpuledger import progress
from gpuledger.config import Config
from gpuledger.config.settings import store_of
from gpuledger.errors import InputError
from gpuledger.explain.captures import Trace, one_capture
from gpuledger.explain.explanation import Explanation, Stated, explain
from gpuledger.ledger.question import Question
from gpuledger.parsing.files import InputFile, ReadOptions
from gpuledger.sources import refusals
from gpuledger.sources.files import list_files, recognise
from gpuledger.sources.traces import NoGpuEvents, is_trace, read_ranks

if TYPE_CHECKING:
    from gpuledger.ledger.results import JobReport

_HOW = "Give the .json or .json.gz that torch.profiler exports; Meter(profile=True) records one."


@dataclass
class _Given:
    traces: list[Trace] = field(default_factory=list)
    named: list[Path] = field(default_factory=list)  # files that are no traces
    beside: list[Path] = field(default_factory=list)  # and those that lie in a folder
    warnings: list[str] = field(default_factory=list)


def ask(
    paths: Sequence[Path], job_id: str | None, question: Question, config: Config, stated: Stated
) -> Explanation:
    """Files that are no traces are the records of the job. Given no trace, the store has it."""
    if not (paths or job_id):
        raise InputError("no trace is given", f"{_HOW} For an imported trace, give --job ID.")
    given, job = _read(paths), None
    for path in [] if job_id else given.named:
        # A pattern such as gpuledger-meter-* takes the log in too.
        if not (given.traces and recognise(InputFile(path, ReadOptions()))):
            cure = f"{_HOW} Other files are read only as the records of --job ID."
            raise InputError("this is not a PyTorch profiler trace", cure, file=path)
        given.warnings.append(f"{path.name} is no trace, and is read only with --job ID.")
    if job_id:
        job, stored = _job(given, job_id, question, config)
        given.traces = given.traces or stored
    if not given.traces:
        cause = f"job {job_id} has no trace" if job_id else "the folder holds no profiler trace"
        raise InputError(cause, _HOW, file=None if job_id else paths[0])
    capture, warnings = one_capture(given.traces)
    with progress.task("Finding the causes"):
        return explain(capture, config, stated, job, [*given.warnings, *warnings])


def _read(paths: Sequence[Path]) -> _Given:
    given, without_gpu, listed = _Given(), [], list(list_files(paths))
    for path, is_named in progress.each(listed, lambda one: f"Reading {one[0].name}"):
        file = InputFile(path, ReadOptions())
        with file.reading():
            if file.is_parquet or refusals.binary(file) or not is_trace(file):
                if is_named and (error := refusals.binary(file)):
                    raise error
                if ".trace.json" in path.name and not (is_named and file.head.strip()):
                    raise file.error("the trace is empty, cut or damaged", "Copy it again.")
                (given.named if is_named else given.beside).append(path)
                continue
            try:
                ranks, notices = read_ranks(file)
            except NoGpuEvents as error:
                without_gpu.append(error)
                given.warnings.append(f"{path.name} has no GPU events, and is left out.")
                continue
        given.traces += [Trace(str(path), rank) for rank in ranks]
        given.warnings += [notice.text for notice in notices]
    if without_gpu and not given.traces:
        raise without_gpu[0]
    return given


def _job(
    given: _Given, job_id: str, question: Question, config: Config
) -> tuple[JobReport, list[Trace]]:
    """From the files that were named; else from the store; else from what lies in the folders."""
    from gpuledger.explain.stored import traced_jobs  # only a job needs the ledger
    from gpuledger.ingest.files import Inputs, open_inputs
    from gpuledger.ledger.job import job_and_entries
    from gpuledger.store.snapshot import Snapshot

    def among(paths: list[Path] | None) -> tuple[JobReport, list[Trace]]:
        with open_inputs(Inputs(paths, logs_alone=True), config) as book:
            report, entries = job_and_entries(book, job_id, question)
            keys = entries.db.rows("SELECT DISTINCT job_key FROM entries")
            stored = (traced_jobs(book).capture(row["job_key"]) for row in keys)
            return report, [] if given.traces else next(filter(None, stored), [])

    beside = [path for path in given.beside if recognise(InputFile(path, ReadOptions()))]
    if not given.named and Snapshot.open(store_of(config)).manifest.files:
        try:
            return among(None)
        except InputError:
            if not beside:
                raise
    if not (given.named or beside):
        cure = (
            "Name its records beside the trace, such as sacct.txt, or import them; or drop --job."
        )
        raise InputError(f"there are no records of job {job_id}", cure)
    return among([*given.named, *beside])
