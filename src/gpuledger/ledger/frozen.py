"""Holding frozen rollups beside records that can still change."""

import json
from collections.abc import Collection
from dataclasses import replace
from itertools import product

import pyarrow as pa

from gpuledger.config import Config
from gpuledger.ledger.engine.activity import ACTIVITY_COLUMNS
from gpuledger.ledger.engine.measures import MEASURES
from gpuledger.ledger.engine.run import ROLLUP_COLUMNS, run_engine
from gpuledger.records.times import DAY_MS, Window
from gpuledger.store.database import Database
from gpuledger.store.expired import Expired
from gpuledger.store.manifest import Manifest
from gpuledger.store.snapshot import Snapshot, conform
from gpuledger.store.transaction import Transaction

_NAMED_BY = {"holders": "holder", "node_names": "node_id"}


def keep_names(db: Database, store: Snapshot, restated: Collection[int] = ()) -> None:
    """Add to newly resolved tables the holders and nodes that only frozen rows still name."""
    expired = Expired.of(store.manifest)
    days = set(expired.days).difference(restated)
    if not (frozen := [file for file in store.files("hours") if int(file.part) in days]):
        return
    db.view_files("frozen_hours", map(store.path, frozen))
    for table, key in _NAMED_BY.items():
        if not (file := store.file("resolved", table)):
            continue
        db.view("former_keys", store.read(file, [key]))
        lost = db.arrow(f"SELECT {key} FROM former_keys ANTI JOIN {table} USING ({key})")
        if len(lost):
            db.view("lost_keys", lost)
            db.view("former", conform(store.read(file), db.arrow(f"FROM {table} LIMIT 0").schema))
            # A holder that no record shows any more must not seem to run on.
            ended = f"REPLACE (least(end_ms, {expired.end_ms}) AS end_ms)" * (table == "holders")
            db.run(f"""
                INSERT INTO {table} BY NAME SELECT * {ended} FROM former
                SEMI JOIN lost_keys USING ({key}) SEMI JOIN frozen_hours USING ({key})""")


def add_evidence(db: Database, store: Snapshot, day: int, window: Window) -> None:
    """Add to the tables fresh_<kind> what a frozen day holds of the window.

    Where the window ends between two cuts, holders that span its edge are left out there.
    """
    files = {kind: file for kind in ACTIVITY_COLUMNS if (file := store.file(kind, str(day)))}
    for kind, file in files.items():
        db.view_files(f"frozen_{kind}", [store.path(file)])
    for piece, kind in product(Expired.of(store.manifest).pieces(day), files):
        test = f"time_ms >= {piece.start_ms} AND time_ms < {piece.end_ms}"
        if piece.start_ms < window.start_ms or piece.end_ms > window.end_ms:
            if kind == "health" or "gpu_days" not in files:
                continue
            test += f""" AND holder IN (
                SELECT holder FROM frozen_gpu_days WHERE {test} GROUP BY holder
                HAVING min(time_ms) >= {window.start_ms} AND max(end_ms) <= {window.end_ms})"""
        db.run(f"INSERT INTO fresh_{kind} BY NAME FROM frozen_{kind} WHERE {test}")


_ROLLUPS = ("hours", *ACTIVITY_COLUMNS)
_FORMER_NAMES = "frozen_names"
_RUNS = "start_ms IS NOT NULL AND NOT inferred AND NOT runaway AND gpus IS DISTINCT FROM 0"
# What each day's records say, by state key. Not a rollup's digest, which also changes with the
# configuration and the release.
_FACTS = {
    "expired/records": f"""
        SELECT holder AS id, gpus, start_ms, coalesce(end_ms, dusk_ms()) AS end_ms FROM holders
        WHERE {_RUNS}
        UNION ALL SELECT node_id, gpus, start_ms, end_ms FROM capacity WHERE basis <> 'telemetry'
        UNION ALL SELECT node_id // 2, 1, start_ms, end_ms FROM downtime""",
    "expired/details": f"""
        SELECT stable_id([job_id, gpu_model] || nodes) AS id, 1 AS gpus, start_ms,
            coalesce(end_ms, dusk_ms()) AS end_ms FROM holders WHERE {_RUNS}
        UNION ALL SELECT stable_id([node, gpu_model, team]), 1, start_ms, end_ms FROM capacity
        WHERE basis <> 'telemetry'
        UNION ALL SELECT 0, gpus, start_ms, end_ms FROM waits""",
    "expired/samples": """
        SELECT series AS id, 1 AS gpus, first_ms AS start_ms, last_ms + 1 AS end_ms
        FROM stored_sample_days""",
}
_MARKS = """
    WITH days AS (
        SELECT *, unnest(range(floor_to(greatest(start_ms, $start), day_ms()), least(end_ms, $end),
            day_ms())) AS from_ms
        FROM ({facts}) WHERE start_ms < $end AND end_ms > $start
    )
    SELECT from_ms // day_ms() AS day,
        sum((id % 1000003 + 1) * round(coalesce(gpus, -1) * 1000)::HUGEINT
            * (least(end_ms, from_ms + day_ms()) - greatest(start_ms, from_ms)))::VARCHAR AS mark
    FROM days GROUP BY day"""
_HELD_MEASURES = (*MEASURES, "pooled_s")
_HOURS = f"""
    SELECT n.* REPLACE ({
    ", ".join(
        f"coalesce(k.{name} * n.allocated_s / k.allocated_s, n.{name}) AS {name}"
        for name in _HELD_MEASURES
    )
})
    FROM rolled n LEFT JOIN (FROM kept WHERE allocated_s > 0) k USING (time_ms, node_id, holder)
    WHERE holder IS NOT NULL
    UNION ALL BY NAME FROM inferred_hours UNION ALL BY NAME FROM free_hours
    ORDER BY node_id, holder, time_ms, gpu_model"""


def changed_days(db: Database, transaction: Transaction) -> dict[int, bool]:
    """The frozen days whose records are not as they were, and whether their samples' are not.

    A day that is seen frozen for the first time has its records noted.
    """
    expired, state = Expired.of(transaction.manifest), transaction.manifest.state
    changed: dict[int, bool] = {}
    for key, facts in _FACTS.items():
        known = json.loads(state.pop(key, "{}"))
        if not expired.days:
            continue
        bounds = {"start": expired.start_ms, "end": expired.end_ms}
        rows = db.rows(_MARKS.format(facts=facts), bounds)
        marks = dict.fromkeys(expired.days, "") | {row["day"]: row["mark"] for row in rows}
        first = {day: known.get(str(day), mark) for day, mark in marks.items()}
        changed |= {day: key == "expired/samples" for day in marks if marks[day] != first[day]}
        state[key] = json.dumps(first, sort_keys=True)
    return changed


def drop_marks(manifest: Manifest) -> None:
    for key in _FACTS:
        manifest.state.pop(key, None)


def set_aside(db: Database, transaction: Transaction, changed: dict[int, bool]) -> None:
    """Keep the frozen rollups of newly changed days, and bring back those of the others.

    Call before the resolved tables are replaced: they name what the frozen rows hold.
    """
    listed = transaction.manifest  # format 1 only warned of such changes
    listed.notices = {notice for notice in listed.notices if notice.code != "late_records"}
    frozen_days = Expired.of(transaction.manifest).days
    for day in {int(file.part) for file in transaction.files(_FORMER_NAMES)} - changed.keys():
        for kind in _ROLLUPS:
            original = transaction.file(f"frozen_{kind}", str(day))
            transaction.drop(kind, str(day))
            transaction.drop(f"frozen_{kind}", str(day))
            if original and day in frozen_days:
                transaction.keep(replace(original, kind=kind))
        transaction.drop(_FORMER_NAMES, str(day))
    for day in changed:
        if transaction.file(_FORMER_NAMES, str(day)):
            continue
        for kind in _ROLLUPS:
            if file := transaction.file(kind, str(day)):
                transaction.keep(replace(file, kind=f"frozen_{kind}"))
        transaction.put(_FORMER_NAMES, str(day), _former_names(db, transaction, day))


def restate(
    db: Database,
    transaction: Transaction,
    config: Config,
    day: int,
    digest: str,
    *,
    unsampled: bool,
) -> None:
    """`db` holds the resolved tables. `unsampled`: some of the day's samples were taken out."""
    listed = transaction.manifest.copy()
    listed.files = {key: file for key, file in listed.files.items() if file.kind != "samples"}
    cuts_ms = [piece.start_ms for piece in Expired.of(listed).pieces(day)]
    window = Window(day * DAY_MS, (day + 1) * DAY_MS)
    db.view("rolled", run_engine(db, Snapshot(transaction.folder, listed), config, window, cuts_ms))
    for kind, columns in {"hours": ROLLUP_COLUMNS, **ACTIVITY_COLUMNS}.items():
        _load(db, transaction, f"frozen_{kind}", day, f"former_{kind}", columns)
    _load(
        db,
        transaction,
        _FORMER_NAMES,
        day,
        "former_names",
        "id BIGINT, job_id VARCHAR, node VARCHAR",
    )
    db.script(__package__, "restating.sql", day=day, unsampled=unsampled)
    transaction.put("hours", str(day), db.arrow(_HOURS), digest)
    for kind in ACTIVITY_COLUMNS:
        transaction.drop(kind, str(day))
        if len(rows := db.arrow(_evidence_sql(kind))):
            transaction.put(kind, str(day), rows, digest)


def _evidence_sql(kind: str) -> str:
    """A holder that lost any of its measures has none, and so goes unjudged."""
    maps = {"holder": "judged_holders", "node_id": "sampled_nodes"}
    keys = [key for key in maps if f"{key} BIGINT" in ACTIVITY_COLUMNS[kind]]
    joins = " ".join(f"JOIN {maps[key]} ON {maps[key]}.former = e.{key}" for key in keys)
    replaced = ", ".join(f"{maps[key]}.{key} AS {key}" for key in keys)
    return f"SELECT e.* REPLACE ({replaced}) FROM former_{kind} e {joins} ORDER BY ALL"


def _load(db: Database, store: Snapshot, kind: str, day: int, table: str, columns: str) -> None:
    """A column that an earlier release did not write is null."""
    db.run(f"CREATE OR REPLACE TEMP TABLE {table} ({columns})")
    if file := store.file(kind, str(day)):
        rows, wanted = store.read(file), db.arrow(f"FROM {table}").column_names
        db.view("former_rows", rows.select([name for name in wanted if name in rows.column_names]))
        db.run(f"INSERT INTO {table} BY NAME FROM former_rows")


def _former_names(db: Database, store: Snapshot, day: int) -> pa.Table:
    """Ids change when a cluster gets its name or a job is corrected; names find them again."""
    _load(db, store, "hours", day, "former_hours", ROLLUP_COLUMNS)
    queries = [
        "SELECT NULL::BIGINT AS id, NULL::VARCHAR AS job_id, NULL::VARCHAR AS node WHERE false"
    ]
    for table, key, name in (("holders", "holder", "job_id"), ("node_names", "node_id", "node")):
        if file := store.file("resolved", table):
            db.view(f"earlier_{table}", store.read(file, [key, name]))
            queries.append(f"""
                SELECT {key} AS id, {name} FROM earlier_{table}
                SEMI JOIN former_hours USING ({key})""")
    return db.arrow(" UNION ALL BY NAME ".join(queries) + " ORDER BY ALL")
