"""Running the engine over a window. Its results add up across any split of that window."""

from collections.abc import Collection, Iterable, Mapping

import pyarrow as pa

from gpuledger.config import Config
from gpuledger.errors import InputError
from gpuledger.ledger.engine.activity import PART_ACTIVITY, PartActivity
from gpuledger.ledger.engine.demand import spread_demands
from gpuledger.ledger.engine.measures import MEASURES, SUMS
from gpuledger.ledger.engine.parts import Part, PartSamples, plan_parts
from gpuledger.ledger.engine.states import STATE_METRICS
from gpuledger.ledger.engine.sums import publish_sums
from gpuledger.records.times import Window, from_ms
from gpuledger.store.database import Database
from gpuledger.store.snapshot import Snapshot
from gpuledger.store.threads import in_threads

MAX_NODE_HOURS = 200_000_000

_KEYS = "time_ms BIGINT, node_id BIGINT, node_team VARCHAR, gpu_model VARCHAR"
_SUMS = ", ".join(f"{name} DOUBLE" for name in (*SUMS, *MEASURES))
# A row is one hour, or what lies between cuts in it. `holder` is null for time that no job held.
ROLLUP_COLUMNS = f"{_KEYS}, holder BIGINT, {_SUMS}"
ROLL_UP = f"""
    SELECT time_ms, node_id, node_team, gpu_model, holder,
        {", ".join(f"coalesce(sum({name}), 0) AS {name}" for name in (*SUMS, *MEASURES))}
    FROM gpu_rows GROUP BY ALL"""

_ROWS = {
    "gpu_rows": f"{ROLLUP_COLUMNS}, gpu VARCHAR, peak_memory_mib DOUBLE",
    "free_segments": f"""{_KEYS}, cluster VARCHAR, start_ms BIGINT, end_ms BIGINT, down BOOLEAN,
        reserved BOOLEAN, free_gpus DOUBLE, stray_gpus DOUBLE, listed_s DOUBLE, dark_s DOUBLE,
        unheld_active_s DOUBLE, unheld_energy_j DOUBLE, unheld_metered_s DOUBLE,
        unhealthy_s DOUBLE""",
}


def run_engine(
    db: Database,
    store: Snapshot,
    config: Config,
    window: Window,
    cuts_ms: Iterable[int] = (),
    node_ids: Collection[int] | None = None,
    *,
    evidence: bool = False,
) -> None:
    """Make `gpu_rows`: the rollup's columns, cut at each hour and at `cuts_ms`.

    With `node_ids`, only those nodes' held time is worked out, and GPU by GPU. With `evidence`, the
    same pass does the work of `run_activity`.
    """
    tables = _ROWS | (PART_ACTIVITY if evidence else {})
    _run_parts(db, store, config, window, cuts_ms, node_ids, tables)
    if node_ids is None:
        spread_demands(db, window)
        db.script(__package__, "free.sql")


def run_activity(
    db: Database, store: Snapshot, config: Config, window: Window, node_ids: Collection[int] | None
) -> None:
    """Make the tables of `ACTIVITY_COLUMNS`, and leave `gpu_rows` as it is."""
    _run_parts(db, store, config, window, (), node_ids, PART_ACTIVITY)


def _run_parts(
    db: Database,
    store: Snapshot,
    config: Config,
    window: Window,
    cuts_ms: Iterable[int],
    node_ids: Collection[int] | None,
    tables: Mapping[str, str],
) -> None:
    with_evidence, by_gpu = "state_steps" in tables, node_ids is not None
    cuts = pa.table({"time_ms": sorted({window.start_ms, *cuts_ms})})
    create = ";".join(f"CREATE OR REPLACE TEMP TABLE {t} ({of})" for t, of in tables.items())

    def settle(part: Part) -> dict[str, pa.Table]:
        samples = PartSamples(store, part, config, STATE_METRICS if with_evidence else ())
        evidence = PartActivity(part.window, config) if with_evidence else None
        with db.branch() as own:
            own.run(create)
            own.view("extra_cuts", cuts)
            samples.settle_claims(own)
            publish_sums(own, samples, evidence)
            del samples
            if evidence:
                evidence.publish(own)
            if "gpu_rows" in tables:
                own.script(
                    __package__,
                    "rows.sql",
                    by_gpu=by_gpu,
                    numbers_trusted=bool(config.trust_gpu_indices),
                )
            return {table: own.arrow(f"FROM {table}") for table in tables}

    db.run(create)
    if node_ids is None:
        node_ids = set(db.arrow("SELECT node_id FROM node_names")["node_id"].to_pylist())
    found = list(in_threads(settle, list(plan_parts(db, store, window, node_ids))))
    for table in tables if found else ():
        db.view("part_rows", pa.concat_tables(of_part.pop(table) for of_part in found))
        db.run(f"INSERT INTO {table} FROM part_rows")
    if with_evidence:
        db.script(__package__, "spans.sql")
        db.script(__package__, "holder_days.sql")


def check_size(db: Database, window: Window) -> None:
    node_hours = db.value(
        """SELECT sum(greatest(least(end_ms, $end) - greatest(start_ms, $start), 0) / hour_ms())
        FROM (SELECT start_ms, end_ms FROM capacity WHERE gpus > 0
            UNION ALL SELECT start_ms, end_ms FROM holdings)""",
        {"start": window.start_ms, "end": window.end_ms},
    )
    if (node_hours or 0) > MAX_NODE_HOURS:
        raise InputError(
            f"{from_ms(window.start_ms):%Y-%m-%d} to {from_ms(window.end_ms):%Y-%m-%d} holds over "
            f"{MAX_NODE_HOURS:,} node-hours",
            "Narrow it with --start and --end, or look for a wrong date in the input.",
        )
