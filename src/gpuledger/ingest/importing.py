"""Adding files to the store, as one numbered import that can be undone."""

import hashlib
from collections import Counter
from dataclasses import astuple, dataclass, replace
from pathlib import Path

import pyarrow as pa

from gpuledger import progress
from gpuledger.config import Config
from gpuledger.config.settings import store_of, zone_of
from gpuledger.ingest.compaction import merge
from gpuledger.ingest.corrections import Corrections, corrections
from gpuledger.ingest.cost_exports import check_export
from gpuledger.ingest.files import Inputs, read_into
from gpuledger.ledger.resolve.incremental import BOOKKEEPING
from gpuledger.records.caveats import as_caveat
from gpuledger.records.covers import spans_ms
from gpuledger.store.forgotten import Forgotten, forgotten_people, without_names
from gpuledger.store.manifest import DatedNotice
from gpuledger.store.origins import FILES, Origin, new_origin, only, origins, own_kind, split_kind
from gpuledger.store.repeats import check_cluster_name, refuse_repeats
from gpuledger.store.snapshot import Snapshot
from gpuledger.store.transaction import Workers, writing
from gpuledger.store.writer import FileRead

MOST_PATHS = 20  # as they were named; the kind `files` has every one
# Their rows carry an import's number or basis. The resolved tables show whether that matters.
_RESOLVED_KINDS = ("attempts", "covers", "open_jobs", *BOOKKEEPING)


@dataclass(frozen=True)
class Imported:
    """The outcome of one import."""

    store: Path
    files: list[FileRead]
    changed: bool
    covers: pa.Table  # of all the files
    number: int
    corrections: Corrections | None  # None: it gave no jobs
    own_warnings: list[str]  # of the import as a whole

    @property
    def warnings(self) -> list[str]:
        notices = (notice for file in self.files for notice in file.intake.notices)
        of_files = dict.fromkeys(as_caveat(notice.code, notice.text) for notice in notices)
        return [*self.own_warnings, *of_files]


def import_files(
    inputs: Inputs, config: Config, workers: Workers | None = None, *, new_cluster: bool = False
) -> Imported:
    """Add all the files to the store, or none. `covers` may also be stated without any file."""
    with progress.task("Importing"), writing(store_of(config), workers) as transaction:
        listed = transaction.manifest
        before, origin = Snapshot(transaction.folder, listed.copy()), new_origin(listed)
        read, covers = read_into(transaction, inputs, config, only(origin.id))
        people = forgotten_people(listed)
        origin = _described(origin, inputs, config, read, covers)
        paths = [without_names(path, people) for path in origin.paths]
        mended = _mended_notices(before, read, people)
        origin = replace(origin, paths=paths, mends=[list(astuple(each)) for each in mended])
        origin.save(listed)
        listed.notices -= set(mended) - origin.dated_notices
        files = pa.Table.from_pylist([_file_row(file, people) for file in read], FILES)
        transaction.put(own_kind("files", origin.id), "", files)
        refuse_repeats(transaction, origin)
        merge(transaction, config)
        warnings = [] if new_cluster else check_cluster_name(before, transaction, origin)
        if origin.rows.get("costs"):
            warnings += check_export(transaction, config.currency, before, int(origin.id))
        corrected = corrections(before, transaction) if origin.rows.get("attempts") else None
        if corrected and corrected.run_again:
            warnings.append(_run_again(corrected.run_again))
        if corrected and corrected.same_id:
            warnings.append(_same_id(corrected.same_id, origin.id))
        return Imported(
            transaction.folder,
            read,
            _answering_files(transaction) != _answering_files(before),
            covers,
            int(origin.id),
            corrected,
            warnings,
        )


def _described(
    origin: Origin, inputs: Inputs, config: Config, read: list[FileRead], covers: pa.Table
) -> Origin:
    options = {
        name: getattr(inputs, name) for name in ("cluster", "node", "job", "model", "covers")
    }
    if any(file.zoneless for file in read):
        options["timezone"] = zone_of(config).key
    rows = sum((file.intake.rows for file in read), Counter[str]())
    return replace(
        origin.with_notices(notice for file in read for notice in file.intake.dated_notices),
        paths=[str(path) for path in (inputs.paths or ())[: MOST_PATHS + 1]],
        file_count=len(read),
        options={name: value for name, value in options.items() if value},
        rows={table: count for table, count in rows.items() if table != "covers"},
        spans_ms=spans_ms(covers),
    )


def _mended_notices(
    store: Snapshot, read: list[FileRead], people: list[Forgotten]
) -> list[DatedNotice]:
    """Of bad rows in earlier files that have now come again, under that name and for that time."""
    spans_ms = {without_names(file.path.name, people): file.intake.span_ms for file in read}
    earlier = {n for origin in origins(store.manifest).values() for n in origin.dated_notices}
    return sorted(
        notice
        for notice in earlier
        if notice.code == "bad_rows"
        and (span_ms := spans_ms.get(notice.text.partition(": ")[0]))
        and span_ms[0] <= notice.start_ms
        and notice.end_ms <= span_ms[1]
    )


def _run_again(job_ids: list[str]) -> str:
    which = f"{len(job_ids):,} finished jobs, such as {job_ids[0]}," if job_ids[1:] else None
    return (
        f"{which or f'The finished job {job_ids[0]}'} got a further attempt, since the stored one "
        "ran at another time. Both count. If either is wrong, undo its import, which "
        "`gpuledger store log` lists, and import the mended file."
    )


def _same_id(job_ids: list[str], number: str) -> str:
    which = f"{len(job_ids):,} jobs, such as {job_ids[0]}, have the ids of stored jobs"
    return (
        f"{which if job_ids[1:] else f'Job {job_ids[0]} has the id of a stored job'}, but too "
        "little else in common to be a correction. Both count. If you meant to correct, run "
        f"`gpuledger store undo {number}`, check the id and the start, and import again with "
        "--cluster."
    )


def _file_row(file: FileRead, people: list[Forgotten]) -> dict[str, object]:
    digest = None
    if file.format:
        with file.path.open("rb") as content:
            digest = hashlib.file_digest(content, "sha256").hexdigest()
    return {
        "path": without_names(str(file.path), people),
        "format": file.format,
        "sha256": digest,
        "records": file.intake.rows.total(),
        "tables": sorted(+file.intake.rows),
        "zoneless": file.zoneless,
    }


def _answering_files(store: Snapshot) -> set[str]:
    return {
        file.path
        for file in store.manifest.files.values()
        if not split_kind(file.kind)[1] and file.kind not in _RESOLVED_KINDS
    }
