"""How much stands of the spans that files claim, given the jobs that were known before.

Rows that only repeat or correct known jobs vouch for no time. What an import claimed is kept, so
that it can be judged again when an earlier origin is undone.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpuledger.parsing.arrays import to_numbers
from gpuledger.records.covers import COVERS, JOB_TIMES, inferred_covers, spans_ms, table_jobs
from gpuledger.store.database import Database
from gpuledger.store.manifest import StoredFile
from gpuledger.store.origins import Origin, origins, own_kind
from gpuledger.store.snapshot import Snapshot, conform
from gpuledger.store.tables import add_rows, merge_again, reaching
from gpuledger.store.transaction import Transaction

_CLAIMS = COVERS.append(pa.field("timezone", pa.string()))
_RUNS = """
    CREATE OR REPLACE TEMP TABLE {name}_runs AS
    SELECT *, row_number() OVER () AS run, regexp_replace(job_id, '\\.0$', '') AS id,
        coalesce(start_ms, submit_ms, end_ms) AS first_ms, greatest(first_ms, end_ms) AS last_ms,
        coalesce(finished, end_ms IS NOT NULL) AS is_over
    FROM {name} WHERE first_ms < $end_ms AND last_ms >= $start_ms AND {cluster}"""
_PAIRS = """
    CREATE OR REPLACE TEMP TABLE pairs AS
    SELECT o.run, k.run AS known_run, k.is_over OR NOT o.is_over AS is_no_news
    FROM own_runs o JOIN known_runs k USING (id)
    WHERE (o.start_ms IS NULL) = (k.start_ms IS NULL) AND (abs(o.first_ms - k.first_ms) < 60000
        OR o.first_ms < k.last_ms AND k.first_ms < o.last_ms)"""
# A later or fuller export has something new, and every known job that began in its span.
_STANDS = """
    SELECT NOT EXISTS (FROM pairs)
        OR EXISTS (FROM own_runs ANTI JOIN (FROM pairs WHERE is_no_news) USING (run))
        AND NOT EXISTS (FROM known_runs k ANTI JOIN pairs p ON p.known_run = k.run
            WHERE k.start_ms >= ? AND gpus IS DISTINCT FROM 0)"""


def standing(
    claims: pa.Table, jobs: pa.Table, known: pa.Table, zone: ZoneInfo, now_ms: int
) -> pa.Table:
    """The `COVERS` that are left of those which `jobs` claim. Both lists are of `JOB_TIMES`."""
    if not (len(claims) and len(jobs) and len(known)):
        return claims
    with Database() as db:
        db.view("own", table_jobs(jobs))
        db.view("known", known)
        rows = [row for claim in claims.to_pylist() for row in _judged(db, claim, zone, now_ms)]
    return pa.Table.from_pylist(rows, COVERS)


def known_jobs(store: Snapshot, files: Iterable[StoredFile], claims: pa.Table) -> pa.Table:
    """The `JOB_TIMES` in these files of job records that may bear on some claim."""
    first_ms, last_ms = pc.min(claims["start_ms"]).as_py(), pc.max(claims["end_ms"]).as_py()
    began = (pc.field("start_ms") < last_ms) | pc.field("start_ms").is_null()
    near = (
        conform(store.read(file, JOB_TIMES.names), JOB_TIMES).filter(began)
        for file in reaching(files, first_ms)
    )
    return pa.concat_tables([JOB_TIMES.empty_table(), *near])


def among_files(
    files: Sequence[tuple[pa.Table, pa.Table]], zone: ZoneInfo, now_ms: int
) -> pa.Table:
    """What stands of each file's claims and jobs, where those with more jobs count as earlier."""
    ordered = sorted(files, key=lambda file: (-len(file[1]), spans_ms(file[0])))
    covers, known = [COVERS.empty_table()], JOB_TIMES.empty_table()
    for claims, jobs in ordered:
        if len(jobs) and (spans := spans_ms(claims)):
            start_ms, end_ms = to_numbers(known["start_ms"]), to_numbers(known["end_ms"])
            apart = (start_ms >= spans[-1][1]) | (end_ms < spans[0][0])
            near = known.filter(~apart | np.isnan(start_ms))
            if pc.any(pc.is_in(near["job_id"], jobs["job_id"].combine_chunks())).as_py():
                claims = standing(claims, jobs, near, zone, now_ms)
            known = pa.concat_tables([known, jobs])
        covers.append(claims)
    return pa.concat_tables(covers)


def keep(transaction: Transaction, origin_id: str, claims: pa.Table, zone: ZoneInfo) -> None:
    if "inferred" in claims["basis"].to_pylist():
        rows = claims.append_column("timezone", pa.repeat(zone.key, len(claims)))
        transaction.put(own_kind("claims", origin_id), "", rows)


def judge_again(transaction: Transaction, undone: Origin) -> None:
    """Give the imports that came after it the spans that they would have had without it."""
    left = [origin for origin in origins(transaction.manifest).values() if not origin.undone_ms]
    later = [
        origin
        for origin in left
        if transaction.files(own_kind("claims", origin.id)) and _is_before(undone, origin)
    ]
    for origin in later:
        claims = transaction.read_all(own_kind("claims", origin.id), _CLAIMS)
        earlier = (
            file
            for other in left
            if _is_before(other, origin)
            for file in transaction.files(own_kind("attempts", other.id))
        )
        jobs = transaction.read_all(own_kind("attempts", origin.id), JOB_TIMES)
        known = known_jobs(transaction, earlier, claims)
        zone = ZoneInfo(claims["timezone"][0].as_py())
        covers = standing(conform(claims, COVERS), jobs, known, zone, origin.time_ms)
        _replace_covers(transaction, origin, covers)


def _is_before(other: Origin, an_import: Origin) -> bool:
    if other.is_collected:
        return other.time_ms <= an_import.time_ms
    return int(other.id) < int(an_import.id)


def _replace_covers(transaction: Transaction, origin: Origin, covers: pa.Table) -> None:
    old = transaction.files(own_kind("covers", origin.id))
    for file in old:
        transaction.drop(file.kind, file.part)
    with Database() as db:
        merge_again(transaction, db, "covers", [file.part for file in old])
        if len(covers):
            add_rows(transaction, db, "covers", {origin.id: covers})
    replace(origin, spans_ms=spans_ms(covers)).save(transaction.manifest)


def _judged(
    db: Database, claim: dict[str, Any], zone: ZoneInfo, now_ms: int
) -> Iterator[dict[str, Any]]:
    """All the claim, or else as much of it as the new jobs alone would claim."""
    if claim["basis"] != "inferred":
        yield claim
        return
    values = {name: claim[name] for name in ("cluster", "start_ms", "end_ms")}
    db.run(_RUNS.format(name="own", cluster="cluster IS NOT DISTINCT FROM $cluster"), values)
    db.run(_RUNS.format(name="known", cluster="coalesce(cluster = $cluster, true)"), values)
    db.run(_PAIRS)
    if db.value(_STANDS, [claim["start_ms"]]):
        yield claim
        return
    new = conform(db.arrow("FROM own_runs ANTI JOIN pairs USING (run)"), JOB_TIMES)
    for row in inferred_covers(new, zone, now_ms).to_pylist():
        start_ms, end_ms = (
            max(row["start_ms"], claim["start_ms"]),
            min(row["end_ms"], claim["end_ms"]),
        )
        if start_ms < end_ms:
            yield claim | {"start_ms": start_ms, "end_ms": end_ms}
