"""Records from all sources -> one account of who held what, where and when.

jobs.py works on any set of jobs by itself. site.py works on what all jobs have in common, from
small summaries of them. So a store resolves only the jobs that changed (incremental.py), and
`resolve` takes the same steps with all of them at once.
"""

from zoneinfo import ZoneInfo

import pyarrow as pa

from gpuledger.config import Config
from gpuledger.ledger.resolve import jobs
from gpuledger.ledger.resolve.site import Site
from gpuledger.ledger.resolve.tables import InMemory
from gpuledger.records.schemas import ATTEMPTS
from gpuledger.records.times import DAWN_MS, DUSK_MS
from gpuledger.store.database import Database
from gpuledger.store.snapshot import Snapshot


def resolve(db: Database, store: Snapshot, config: Config, zone: ZoneInfo) -> None:
    """Make the tables of `JOB_TABLES` and `SITE_TABLES`, and `vacancies`, in memory."""
    db.view("stored_attempts", records := store.read_all("attempts", ATTEMPTS))
    site = Site(db, store, config, zone, InMemory(db))
    keys = db.arrow(f"SELECT {jobs.KEYS} FROM stored_attempts")
    jobs.merge_records(db, pa.table([*records.columns, *keys.columns], jobs.KEYED_RECORDS.names))
    db.run(f"CREATE TEMP VIEW job_runs AS {jobs.RUNS}")
    site.find_nodes()
    jobs.place_attempts(db, config.trust_gpu_indices)
    db.run(";".join(f"ALTER TABLE new_{table} RENAME TO {table}" for table in jobs.JOB_TABLES))
    site.finish()
    jobs.find_vacancies(db, from_ms=DAWN_MS, until_ms=DUSK_MS)
    db.run("ALTER TABLE new_vacancies RENAME TO vacancies")
