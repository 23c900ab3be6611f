"""Holding frozen rollups beside records that can still change."""

from collections.abc import Collection
from itertools import product

from gpuledger.ledger.engine.activity import ACTIVITY_COLUMNS
from gpuledger.records.times import Window
from gpuledger.store.database import Database
from gpuledger.store.expired import Expired
from gpuledger.store.snapshot import Snapshot, conform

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
