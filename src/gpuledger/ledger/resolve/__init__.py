"""Records from all sources -> one account of who held what, where and when."""

from zoneinfo import ZoneInfo

import pyarrow as pa

from gpuledger.config import Config
from gpuledger.ledger.resolve.capacity import resolve_capacity
from gpuledger.ledger.resolve.devices import resolve_lanes
from gpuledger.ledger.resolve.hosts import match_hosts
from gpuledger.ledger.resolve.models import Models
from gpuledger.ledger.resolve.node_models import name_variants
from gpuledger.ledger.resolve.numbering import resolve_numbering
from gpuledger.records.covers import COVERS, OPEN_JOBS
from gpuledger.records.schemas import ATTEMPTS, NODES, OUTAGES
from gpuledger.store.database import Database
from gpuledger.store.format_1_spans import owed_covers
from gpuledger.store.samples import SAMPLE_DAYS, STORED_SERIES
from gpuledger.store.snapshot import Snapshot

# What `resolve` leaves in the database. Each is described where it is made.
RESOLVED_TABLES = (
    "holders",
    "holdings",
    "waits",
    "node_names",
    "capacity",
    "downtime",
    "vacancies",
    "models",
    "lane_series",
    "lanes",
    "lane_days",
    "lane_models",
    "label_spans",
    "recorded",
    "numbering",
    "extent",
    "doubts",
)
_STORED = {
    "attempts": ATTEMPTS,
    "covers": COVERS,
    "open_jobs": OPEN_JOBS,
    "nodes": NODES,
    "outages": OUTAGES,
    "series": STORED_SERIES,
    "sample_days": SAMPLE_DAYS,
}


def resolve(db: Database, store: Snapshot, config: Config, zone: ZoneInfo) -> None:
    for table, schema in _STORED.items():
        db.view(f"stored_{table}", store.read_all(table, schema))
    if len(owed := owed_covers(store, zone)):
        db.view("stored_covers", pa.concat_tables([store.read_all("covers", COVERS), owed]))
    models = Models(config.catalog())
    db.script(__package__, "clusters.sql")
    if db.value("SELECT count(*) > count(DISTINCT replace(job_id, '.0', '')) FROM attempt_records"):
        db.script(__package__, "copies.sql")
    if db.value("SELECT bool_or(job_id LIKE 'row-%') FROM attempt_records"):
        db.script(__package__, "unnamed_jobs.sql")
    db.script(__package__, "table_rows.sql")
    db.script(__package__, "attempts.sql")
    match_hosts(db, config.hosts)
    resolve_lanes(db, models)
    db.script(__package__, "lanes.sql")
    db.script(__package__, "shared_cards.sql")
    nodes = resolve_capacity(db, models)
    nodes.publish()
    db.script(__package__, "downtime.sql")
    models.publish(db)
    db.script(__package__, "recorded.sql")
    db.script(__package__, "open_jobs.sql")
    db.script(__package__, "holdings.sql", trust_gpu_indices=config.trust_gpu_indices)
    name_variants(db, models, nodes)
    resolve_numbering(db, store, config.trust_gpu_indices)
    db.script(__package__, "vacancies.sql")
    db.script(__package__, "doubts.sql", jobs_given=bool(store.files("attempts")))
