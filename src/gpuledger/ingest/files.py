"""Reading files into a transaction, and opening the files or the store that a question is about."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import pyarrow as pa

from gpuledger import progress
from gpuledger.config import Config
from gpuledger.config.settings import store_of, zone_of
from gpuledger.errors import InputError, Notice
from gpuledger.ingest.cost_exports import check_export
from gpuledger.ingest.covers import FileCovers, add_covers, check_cluster, parse_covers
from gpuledger.ledger.book import Book, open_book
from gpuledger.parsing.files import InputFile, ReadOptions
from gpuledger.sources import files
from gpuledger.store.origins import OriginOf
from gpuledger.store.snapshot import Snapshot
from gpuledger.store.transaction import Transaction, scratch
from gpuledger.store.writer import FileRead, RecordWriter, Staged

# Records beside which a job that is made from a log could count twice, or pass for all the use.
_OF_CLUSTERS = ("attempts", "nodes", "outages", "samples", "serving_samples", "usage")
_ADDING = "Working out the ledger"


@dataclass(frozen=True)
class Inputs:
    paths: Sequence[Path] | None = None  # None: the store
    cluster: str | None = None  # the cluster that all of them describe
    node: str | None = None  # the host of those that name none
    job: str | None = None  # the job of the training logs among them
    model: str | None = None  # the model that those train, as --model gives it
    covers: str | None = None  # START..END: the time in which their job records are complete
    # Whether logs that come with no other record stand for their jobs. Never so for a bill.
    logs_alone: bool = False
    gpu: str | None = None  # the GPU model of such logs, where they do not say
    gpus: int | None = None  # likewise, how many GPUs each run had


@contextmanager
def open_inputs(inputs: Inputs, config: Config) -> Iterator[Book]:
    """The given files alone, of which nothing is kept; given none, the store."""
    if inputs.paths is not None:
        with scratch() as transaction:
            read, _ = read_into(transaction, inputs, config)
            doubts = check_export(transaction, config.currency)
            RecordWriter(transaction).add(Notice("cost_export", doubt) for doubt in doubts)
            _add_jobs_of_lone_logs(transaction, read, inputs, config)
            with progress.task(_ADDING), open_book(transaction, config, zone_of(config)) as book:
                yield book
        return
    if inputs.cluster or inputs.node:
        raise InputError(
            "--cluster and --node say where files come from, and no files are given",
            "To choose from the store, use --where cluster=NAME or --where node=NAME.",
        )
    if inputs.covers:
        raise InputError(
            "--covers says what time files cover, and no files are given",
            f"To state it of the store, run `gpuledger import --covers {inputs.covers}`.",
        )
    if inputs.job or inputs.model:
        raise InputError(
            "--job and --model describe training logs, and no files are given",
            "Import the log with them. To choose a job from the store, use --where job=ID.",
        )
    if inputs.gpu or inputs.gpus:
        raise InputError(
            "--gpu and --gpus describe a training log, and no files are given",
            "Name the log. In the store, a log counts once its job's record is there.",
        )
    store = Snapshot.open(store_of(config))
    if not store.manifest.files:
        raise InputError(
            "no files are given, and the store is empty",
            "Name some files, fill it with `gpuledger import FILE...` or `gpuledger collect`, "
            "or try `gpuledger demo`.",
            file=store.folder,
        )
    with progress.task(_ADDING), open_book(store, config, zone_of(config)) as book:
        yield book


def _add_jobs_of_lone_logs(
    transaction: Transaction, read: Sequence[FileRead], inputs: Inputs, config: Config
) -> None:
    tables = {table for file in read for table in file.intake.rows}
    has_others = inputs.covers or not tables.isdisjoint(_OF_CLUSTERS)
    if inputs.logs_alone and "logs" in tables and not has_others:
        from gpuledger.ingest.lone_logs import add_jobs  # most runs read no log

        add_jobs(transaction, read, config.catalog(), inputs.gpu, inputs.gpus)
    elif (inputs.gpu or inputs.gpus) and has_others:
        raise InputError(
            "--gpu and --gpus are for training logs alone, and other records are given too",
            "Leave them out, as those records tell the GPUs; or give only the logs.",
        )


def read_into(
    transaction: Transaction, inputs: Inputs, config: Config, origin_of: OriginOf | None = None
) -> tuple[list[FileRead], pa.Table]:
    """What each file gave, and the time that they vouch for."""
    stated = None if inputs.covers is None else parse_covers(inputs.covers, zone_of(config))
    if not inputs.paths and not (stated and transaction.manifest.files):
        raise InputError("the list of files is empty", "Name at least one file or folder.")
    if not inputs.paths:
        check_cluster(transaction, inputs.cluster)
    model, seq_len = None, None
    if inputs.model:
        from gpuledger.sources.logs.settings import stated_model  # most runs read no log

        model, seq_len = stated_model(inputs.model)
    options = ReadOptions(
        zone_of(config),
        inputs.node,
        config.columns,
        config.utilization_scale,
        (inputs.job or "").strip() or None,
        model,
        seq_len,
        config.currency,
        config.collect.label_keys(inputs.cluster),
    )
    writer, read, refusals = RecordWriter(transaction, origin_of), [], []
    earlier = transaction.files("attempts")
    store_folder = transaction.folder.resolve()
    listed = [
        p
        for p in files.list_files(inputs.paths or ())
        if store_folder not in p[0].resolve().parents
    ]
    found = _read_all(transaction, writer, [path for path, _ in listed], options, inputs.cluster)
    reading = progress.each(listed, lambda file: f"Reading {file[0].name}")
    for (path, named), outcome in zip(reading, found, strict=True):
        if not isinstance(outcome, InputError):
            read.append(outcome)
        elif named:
            raise outcome
        elif path.name != "config.json":  # a model's, which the log beside it reads
            refusals.append(outcome)
            notice = Notice("passed_over", f"{path.name} was passed over: {outcome.cause}.")
            read.append(FileRead(path, None, writer.add([notice])))
    if refusals and len(refusals) == len(read):
        raise refusals[0]
    described = (file.intake.rows[table] for file in read for table in ("logs", "traces"))
    if (inputs.job or inputs.model) and not any(described):
        raise InputError(
            "--job and --model describe training logs, and none of these files is one",
            "To choose a job, use --where job=ID.",
        )
    origin_id = origin_of("covers", None) if origin_of else None
    covers = add_covers(
        transaction, writer, read, earlier, origin_id, inputs.cluster, stated, zone_of(config)
    )
    writer.flush()
    return read, covers


def _read_all(
    transaction: Transaction,
    writer: RecordWriter,
    paths: Sequence[Path],
    options: ReadOptions,
    cluster: str | None,
) -> Iterator[FileRead | InputError]:
    """What each file gave, or why it is not one of ours."""
    if not transaction.workers:
        for position, path in enumerate(paths):
            yield _read(writer, InputFile(path, options, position=position), cluster)
        return
    work = partial(_stage, options=options, cluster=cluster)
    numbered = list(enumerate(path.absolute() for path in paths))
    results = transaction.workers.run(transaction, work, numbered)
    for path, (outcome, staged) in zip(paths, results, strict=True):
        writer.take_over(staged)
        yield outcome if isinstance(outcome, InputError) else replace(outcome, path=path)


def _stage(
    transaction: Transaction,
    numbered: tuple[int, Path],
    options: ReadOptions,
    cluster: str | None,
) -> tuple[FileRead | InputError, Staged]:
    (position, path), writer = numbered, RecordWriter(transaction)
    return _read(writer, InputFile(path, options, position=position), cluster), writer.hand_over()


def _read(writer: RecordWriter, file: InputFile, cluster: str | None) -> FileRead | InputError:
    if format := files.recognise(file):
        covers = FileCovers(cluster, file.options.timezone)
        intake = writer.add(covers.watch(files.read(file, format)), cluster)
        return FileRead(
            file.path, format.name, intake, covers.rows(), file.used_timezone, covers.jobs()
        )
    return files.unrecognised(file)
