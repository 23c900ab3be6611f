"""Bringing a store's resolved tables up to date, by resolving only the jobs that may have changed.

Those are the jobs whose records changed or that have no end, with all that share an id with them,
and the jobs under which their node's size or their labels changed. A change with a wider effect,
such as a cluster getting its name, makes it all jobs. They are taken in batches that fit in memory.
"""

import json
from collections.abc import Iterator, Sequence
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpuledger.config import Config
from gpuledger.ledger.resolve import jobs
from gpuledger.ledger.resolve.jobs import JOB_TABLES
from gpuledger.ledger.resolve.site import Site
from gpuledger.ledger.resolve.tables import (
    OPEN,
    SITE,
    SUMMARIES,
    InStore,
    day_of,
    digest,
    view_parts,
)
from gpuledger.records.schemas import ATTEMPTS
from gpuledger.store.database import Database
from gpuledger.store.manifest import StoredFile
from gpuledger.store.snapshot import conform
from gpuledger.store.transaction import Transaction

BATCH_RECORDS = 1_200_000  # or as many jobs, with all their records

_INDEX = "record_keys"  # for each file of job records, each row's keys and digest
# A copy of the records of unfinished jobs, which are scattered over the days on which they ran.
_LIVE = "live_records"
_LABELLED = "labelled_jobs"
# Kinds of file that no answer is made from.
BOOKKEEPING = (_INDEX, _LIVE, _LABELLED, SUMMARIES, "job_runs", "job_digests")
_PLACED = ("job_digests", *JOB_TABLES)
_STATE = "resolved_from"
_KEYED = jobs.KEYED_RECORDS.append(pa.field("digest", pa.uint64()))

# What `merge_records` and `place_attempts` depend on, besides a job's own records.
_CLUSTERS = """
    SELECT getvariable('only_cluster'), sum(hash(node, cluster)) FROM node_homes
    WHERE cluster <> getvariable('only_cluster')
        AND node IN (SELECT node FROM record_nodes WHERE cluster IS NULL)"""
_FLEET = "SELECT getvariable('has_devices'), " + ", ".join(
    f"(SELECT sum(hash(t)) FROM {table} t)"
    for table in ("counting_clusters", "only_nodes", "only_models", "shared_cards")
)
# From the first to the last moment at which a node's size is not as it was.
_RESIZED = """
    WITH spans AS (
        SELECT *, 1 AS sign FROM capacity
        UNION ALL BY NAME SELECT *, -1 AS sign FROM former_capacity
    ), steps AS (
        SELECT cluster, time_ms, sum(sign * edge * hash(node, gpus, gpu_units, shards, mps)) AS step
        FROM (SELECT *, unnest([start_ms, end_ms]) AS time_ms, unnest([1, -1]::HUGEINT[]) AS edge
            FROM spans)
        GROUP BY ALL HAVING step <> 0
    )
    SELECT min(time_ms), max(time_ms) FROM steps"""
_LABELS = """
    SELECT id_key, bit_xor(hash(holder, node, lane, weight)) AS digest
    FROM (SELECT DISTINCT id_key, holder, node, lane, weight FROM label_attempts
        WHERE start_ms < last_ms AND first_ms <= end_ms)
    GROUP BY id_key ORDER BY id_key"""
_DIGESTS = (
    "CREATE OR REPLACE TEMP TABLE new_job_digests AS "
    "SELECT id_key, last_day, (sum(digest) % 9223372036854775783)::BIGINT AS digest FROM ("
    + " UNION ALL ".join(
        f"SELECT id_key, last_day, hash(t) AS digest FROM new_{t} t" for t in JOB_TABLES
    )
    + ") GROUP BY ALL"
)
_LINKED = f"""
    INSERT INTO chosen_keys SELECT DISTINCT id_key FROM (
        SELECT raw_key AS id_key FROM {_INDEX} SEMI JOIN chosen_keys USING (id_key)
        WHERE raw_key <> {_INDEX}.id_key
        UNION ALL SELECT r.id_key FROM {_INDEX} r SEMI JOIN chosen_keys c ON c.id_key = r.raw_key
        WHERE raw_key <> r.id_key)
    ANTI JOIN chosen_keys USING (id_key)"""


def update_resolved(
    db: Database, transaction: Transaction, config: Config, zone: ZoneInfo, rules: str
) -> InStore:
    """Write the `JOB_TABLES`, and leave them in `db` with the `SITE_TABLES`.

    The caller writes those. `rules` is a digest of the code and the settings.
    """
    tables = InStore(db, transaction, rules)
    former = json.loads(transaction.manifest.state.get(_STATE, "{}"))
    if former.get("files") != _files_digest(transaction, rules):  # an upgrade, damage or `forget`
        _drop(transaction, *BOOKKEEPING, *JOB_TABLES, "resolved")
    db.view("stored_attempts", ATTEMPTS.empty_table())
    site = Site(db, transaction, config, zone, tables)
    state = {"clusters": digest(db.rows(_CLUSTERS))}
    if state["clusters"] != former.get("clusters"):
        _drop(transaction, _INDEX, _LIVE, "job_runs", *_PLACED)

    work = _Jobs(db, transaction, rules)
    work.add_changed_records()
    for _ in work.merged_batches():
        db.run(f"""
            CREATE OR REPLACE TEMP TABLE new_job_runs AS
            SELECT *, hash(run) AS digest FROM ({jobs.RUNS}) run""")
        tables.replace_jobs(["job_runs"])
        work.keep_live_records()
    view_parts(db, transaction, "job_runs")
    site.find_nodes()

    state["fleet"] = digest(db.rows(_FLEET))
    is_known = state["fleet"] == former.get("fleet") and transaction.file("resolved", "capacity")
    if transaction.files("holders") and not is_known:
        work.add("FROM job_runs")
    work.add_resized()
    work.add_relabelled()
    for _ in work.merged_batches():
        jobs.place_attempts(db, config.trust_gpu_indices)
        db.run(_DIGESTS)
        tables.replace_jobs(_PLACED)
    for table in JOB_TABLES:
        transaction.drop(table, SITE)
        view_parts(db, transaction, table)
    site.finish()
    state["files"] = _files_digest(transaction, rules)
    transaction.manifest.state[_STATE] = json.dumps(state)
    return tables


class _Jobs:
    """The jobs to resolve, in the table `stale_keys`, and the index by which records are found."""

    def __init__(self, db: Database, transaction: Transaction, rules: str) -> None:
        self._db, self._store, self._rules = db, transaction, rules
        self._just_read: dict[str, pa.Table] = {}  # by part, as far as a batch holds
        self._records = _KEYED.empty_table()  # of the latest batch
        self._is_merged = False  # all the stale jobs are in `attempts`
        db.run("CREATE TEMP TABLE stale_keys (id_key BIGINT, last_day BIGINT)")

    def add(self, rows: str) -> None:
        """Add the jobs of a FROM clause that has `id_key` and `last_day`."""
        self._is_merged &= not self._db.value(f"""
            INSERT INTO stale_keys SELECT id_key, max(last_day)
            FROM (SELECT id_key, last_day {rows})
            ANTI JOIN stale_keys USING (id_key) GROUP BY id_key""")

    def add_changed_records(self) -> None:
        """Index the files that changed. Jobs with no end change with any record."""
        db, store = self._db, self._store
        files, index = store.files("attempts"), {file.part: file for file in store.files(_INDEX)}
        current = {file.part for file in files if self._is_indexed(file)}
        former = [file for part, file in index.items() if part not in current]
        changed = sorted((file for file in files if file.part not in current), key=day_of)
        for file in former:
            store.drop(_INDEX, file.part)
        for group in _groups(changed):
            self._index(group)
        rewritten = [new for file in changed if (new := store.file(_INDEX, file.part))]
        if sides := [(name, of) for name, of in (("former", former), ("new", rewritten)) if of]:
            for name, of_side in sides:
                db.view_files(f"{name}_keys", map(store.path, of_side), alike=True)
            rows = " UNION ALL ".join(
                f"SELECT *, '{name}' AS side FROM {name}_keys" for name, _ in sides
            )
            if len(sides) > 1:
                rows = f"""FROM ({rows}) WINDOW same AS (PARTITION BY digest)
                    QUALIFY min(side) OVER same = max(side) OVER same"""
            self.add(f"""FROM (
                SELECT unnest([id_key, nullif(raw_key, id_key)]) AS id_key, last_day FROM ({rows}))
                WHERE id_key IS NOT NULL""")
        if (runs := store.file("job_runs", OPEN)) and runs.row_count:
            db.view_files("open_runs", [store.path(runs)])
            self.add("FROM open_runs")

    def add_resized(self) -> None:
        if not (file := self._store.file("resolved", "capacity")):
            return
        self._db.view_files("former_capacity", [self._store.path(file)])
        start_ms, end_ms = self._db.rows(_RESIZED)[0].values()
        if start_ms is not None:
            self.add(f"FROM job_runs WHERE start_ms >= {start_ms} AND start_ms < {end_ms}")

    def add_relabelled(self) -> None:
        db, file = self._db, self._store.file(_LABELLED)
        if not file and db.is_empty("label_attempts"):
            return
        db.view("new_labels", labels := db.arrow(_LABELS))
        db.view("former_labels", self._store.read(file) if file else labels[:0])
        self.add("""FROM job_runs SEMI JOIN (
            SELECT id_key FROM (FROM new_labels UNION ALL FROM former_labels)
            GROUP BY id_key, digest HAVING count(*) = 1) USING (id_key)""")
        self._store.drop(_LABELLED, "")
        if len(labels):
            self._store.put(_LABELLED, "", labels, self._rules)

    def merged_batches(self) -> Iterator[None]:
        """Make `chosen_keys` and their `attempts`, once at least, until all stale jobs are done."""
        db, store = self._db, self._store
        if self._is_merged:
            yield
            return
        batches = db.value("SELECT count(*) FROM stale_keys") // BATCH_RECORDS + 1
        # In order of time, so that a batch reads and writes few parts.
        number = f"row_number() OVER (ORDER BY last_day, id_key) // {BATCH_RECORDS}"
        db.run(f"""
            CREATE OR REPLACE TEMP TABLE batched_keys AS
            SELECT id_key, {number if batches > 1 else 0} AS batch FROM stale_keys""")
        if index := store.files(_INDEX):
            db.view_files(_INDEX, map(store.path, index), alike=True)
        for batch in range(batches):
            db.run(f"""
                CREATE OR REPLACE TEMP TABLE chosen_keys AS
                SELECT id_key FROM batched_keys WHERE batch = {batch}""")
            while index and db.value(_LINKED):
                pass
            self._records = self._chosen_records() if index else _KEYED.empty_table()
            jobs.merge_records(db, self._records.drop_columns("digest"))
            yield
        self._is_merged = batches == 1

    def keep_live_records(self) -> None:
        """Call with each batch."""
        db, file = self._db, self._store.file(_LIVE)
        if not file and not db.value("SELECT bool_or(NOT finished) FROM attempts"):
            return
        db.view("batch_records", self._records)
        db.view("former_live", self._live())
        rows = db.arrow("""
            WITH unfinished AS (SELECT id_key FROM attempts WHERE NOT finished)
            FROM batch_records
            WHERE id_key IN (FROM unfinished) OR raw_key IN (FROM unfinished)
            UNION ALL FROM former_live WHERE id_key NOT IN (FROM chosen_keys)
            ORDER BY digest""")
        self._store.drop(_LIVE, "")
        if len(rows):
            self._store.put(_LIVE, "", conform(rows, _KEYED), self._rules)

    def _is_indexed(self, file: StoredFile) -> bool:
        index = self._store.file(_INDEX, file.part)
        return index is not None and index.made_from == digest(file.path)

    def _index(self, files: Sequence[StoredFile]) -> None:
        self._just_read = {file.part: conform(self._store.read(file), ATTEMPTS) for file in files}
        self._db.view("indexed", pa.concat_tables(self._just_read.values()))
        keys = self._db.arrow(f"""
            SELECT {jobs.KEYS}, hash(r) AS digest, end_ms // 86400000 AS last_day FROM indexed r""")
        for file in files:
            own, keys = keys[: file.row_count], keys[file.row_count :]
            own = own.append_column("part", pa.repeat(file.part, len(own)))
            own = own.append_column("position", pa.array(np.arange(len(own))))
            self._store.put(_INDEX, file.part, own, digest(file.path))

    def _chosen_records(self) -> pa.Table:
        live = self._live()
        self._db.view("live_digests", live.select(["digest"]))
        found = self._db.arrow(f"""
            SELECT if(digest IN (FROM live_digests), NULL, part) AS source, position, id_key,
                raw_key, digest
            FROM {_INDEX} SEMI JOIN chosen_keys USING (id_key) ORDER BY source, position""")
        tables = [_KEYED.empty_table()]
        for source in pc.value_counts(found["source"]).to_pylist():
            own, found, part = (
                found[: source["counts"]],
                found[source["counts"] :],
                source["values"],
            )
            if part is None:
                tables.append(live.filter(pc.is_in(live["digest"], own["digest"])))
                continue
            if (rows := self._just_read.get(part)) is None:
                file = self._store.manifest.files["attempts", part]
                rows = conform(self._store.read(file), ATTEMPTS)
            rows = rows if len(own) == len(rows) else rows.take(own["position"])
            tables.append(pa.table([*rows.columns, *own.columns[2:]], schema=_KEYED))
        return pa.concat_tables(tables)

    def _live(self) -> pa.Table:
        return self._store.read_all(_LIVE, _KEYED)


def _groups(files: Sequence[StoredFile]) -> Iterator[list[StoredFile]]:
    """The files in order, as many at a time as make a batch."""
    group: list[StoredFile] = []
    for file in files:
        if group and sum(each.row_count for each in (*group, file)) > BATCH_RECORDS:
            yield group
            group = []
        group.append(file)
    if group:
        yield group


def _files_digest(store: Transaction, rules: str) -> str:
    """Of the files that an update builds on."""
    kinds = {*BOOKKEEPING, *JOB_TABLES} - {SUMMARIES}
    files = (
        (key, file.path)
        for key, file in store.manifest.files.items()
        if file.kind in kinds and file.part != SITE
    )
    return digest(rules, sorted(files))


def _drop(store: Transaction, *kinds: str) -> None:
    for kind, part in [key for key in store.manifest.files if key[0] in kinds]:
        store.drop(kind, part)
