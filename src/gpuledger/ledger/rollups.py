"""Keeping a store's derived files current: the resolved tables, and the rollups of each UTC day.

A day's rollup records a digest of all that it depends on, and is rebuilt when that changes. So
late data of any kind rebuilds just the days that it touches. A day whose samples have expired is
frozen: it changes only with its own records, and is then restated.
"""

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cache, partial
from itertools import product
from pathlib import Path
from zoneinfo import ZoneInfo

from gpuledger.config import Config
from gpuledger.ledger import frozen
from gpuledger.ledger.engine.activity import ACTIVITY_COLUMNS
from gpuledger.ledger.engine.parts import sample_window
from gpuledger.ledger.engine.run import check_size, run_engine
from gpuledger.ledger.resolve import RESOLVED_TABLES, resolve
from gpuledger.records.times import DAY_MS, Window
from gpuledger.store.database import Database
from gpuledger.store.expired import Expired
from gpuledger.store.samples import SHARDS, sample_files
from gpuledger.store.snapshot import Snapshot
from gpuledger.store.transaction import Transaction

MAX_DAYS_AT_ONCE = 32
MAX_SAMPLES_AT_ONCE = 100_000_000

# Each daily rollup: the table that a run leaves it in, and the order of its rows.
_DAILY = {
    "hours": ("rolled", "node_id, holder, time_ms"),
    **{kind: (f"new_{kind}", "ALL") for kind in ACTIVITY_COLUMNS},
}

# The engine's inputs, each with the time in which a row bears on the ledger.
_INPUTS = (
    "FROM holdings",
    "FROM capacity",
    "FROM downtime",
    "FROM waits",
    "FROM lanes JOIN lane_series USING (lane)",
    "FROM lane_models",
    "SELECT * EXCLUDE (basis) FROM numbering",
    """SELECT lane, usual_ms, day_ms - 4 * usual_ms AS start_ms,
        day_ms + day_ms() + 4 * usual_ms AS end_ms FROM lane_days""",
    """SELECT lane, label, recorded, first_ms - 3 * usual_ms AS start_ms, last_ms AS end_ms
        FROM label_spans JOIN (SELECT lane, max(usual_ms) AS usual_ms FROM lane_days GROUP BY lane)
        USING (lane)""",
    "FROM doubts WHERE code = 'no_jobs'",
)
_DAY_DIGESTS = """
    WITH days AS (
        SELECT *, unnest(range(floor_to(greatest(start_ms, $start), day_ms()), least(end_ms, $end),
            day_ms())) AS day_start_ms
        FROM ({rows}) WHERE start_ms < $end AND end_ms > $start
    ), clipped AS (
        SELECT * REPLACE (greatest(start_ms, day_start_ms, $start) AS start_ms,
            least(end_ms, day_start_ms + day_ms(), $end) AS end_ms)
        FROM days
    )
    SELECT day_start_ms // day_ms() AS day, sum(hash(clipped)) AS digest
    FROM clipped GROUP BY day"""


def is_current(store: Snapshot, config: Config) -> bool:
    """Whether the derived files follow today's rules and this configuration."""
    file = store.file("resolved", "extent")
    return file is not None and file.made_from == _rules_digest(config)


def extent(db: Database) -> Window | None:
    row = db.rows("SELECT start_ms, end_ms FROM extent")[0]
    return None if None in row.values() else Window(**row)


def refresh(transaction: Transaction, config: Config, zone: ZoneInfo) -> None:
    """Call after adding records, in the same transaction."""
    rules = _rules_digest(config)
    with Database() as db:
        resolve(db, transaction, config, zone)
        changed = frozen.changed_days(db, transaction)
        frozen.set_aside(db, transaction, changed)
        frozen.keep_names(db, transaction, changed)
        for table in RESOLVED_TABLES:
            order = "holder" if table == "holders" else "ALL"
            transaction.put("resolved", table, db.arrow(f"FROM {table} ORDER BY {order}"), rules)
        whole = extent(db) or Window(0, 0)
        expired = Expired.of(transaction.manifest)
        digests: dict[int, str] = {}
        for span in expired.outside(whole):
            check_size(db, span)
            digests |= _day_digests(db, transaction, span, rules)
        stored = {int(file.part): file.made_from for file in transaction.files("hours")}
        for day in stored.keys() - digests.keys() - set(expired.days):
            for kind in _DAILY:
                transaction.drop(kind, str(day))
        for day, unsampled in changed.items():
            span = Window(day * DAY_MS, (day + 1) * DAY_MS)
            digest = _digest(_day_digests(db, transaction, span, rules), unsampled)
            if digest != stored.get(day):
                frozen.restate(db, transaction, config, day, digest, unsampled=unsampled)
    stale = sorted(day for day in digests if digests[day] != stored.get(day))
    windows = [
        Window(max(days[0] * DAY_MS, whole.start_ms), min((days[-1] + 1) * DAY_MS, whole.end_ms))
        for days in _stretches(transaction, stale)
    ]
    build = partial(_build, config=config, digests=digests)
    if transaction.workers:
        list(transaction.workers.run(transaction, build, windows))
    else:
        for window in windows:
            build(transaction, window)


def drop_all(transaction: Transaction) -> None:
    """For a store with no record left."""
    transaction.manifest.files.clear()
    frozen.drop_marks(transaction.manifest)


def view_resolved(db: Database, store: Snapshot) -> None:
    for file in store.files("resolved"):
        if file.part in RESOLVED_TABLES:
            db.view_files(file.part, [store.path(file)])


def _build(
    transaction: Transaction, window: Window, config: Config, digests: Mapping[int, str]
) -> None:
    """Replace the rollups of the days that the window touches."""
    with Database() as db:
        view_resolved(db, transaction)
        _put_days(db, transaction, config, window, digests)


def _put_days(
    db: Database,
    transaction: Transaction,
    config: Config,
    window: Window,
    digests: Mapping[int, str],
) -> None:
    db.view("rolled", run_engine(db, transaction, config, window, activity=True))
    days = range(window.start_ms // DAY_MS, -(-window.end_ms // DAY_MS))
    for day, (kind, (table, order)) in product(days, _DAILY.items()):
        rows = db.arrow(
            f"FROM {table} WHERE time_ms >= ? AND time_ms < ? ORDER BY {order}",
            [day * DAY_MS, (day + 1) * DAY_MS],
        )
        if len(rows) or kind == "hours":
            transaction.put(kind, str(day), rows, digests[day])
        else:
            transaction.drop(kind, str(day))


def _day_digests(db: Database, store: Snapshot, whole: Window, rules: str) -> dict[int, str]:
    facts: dict[int, list[object]] = defaultdict(list)
    for number, rows in enumerate(_INPUTS):
        bounds = {"start": whole.start_ms, "end": whole.end_ms}
        for row in db.rows(_DAY_DIGESTS.format(rows=rows), bounds):
            facts[row["day"]].append((number, row["digest"]))
    for day, known in facts.items() if store.files("series") else ():
        near = sample_window(db, Window(day * DAY_MS, (day + 1) * DAY_MS))
        known += [file.path for file in sample_files(store, near, range(SHARDS))]
    return {day: _digest(rules, known) for day, known in facts.items()}


def _stretches(store: Transaction, days: list[int]) -> Iterator[list[int]]:
    """Days in a row that are built together: on other machines, each by itself."""
    most_days = 1 if store.workers else MAX_DAYS_AT_ONCE
    stretch: list[int] = []
    samples = 0
    for day in days:
        files = sample_files(store, Window(day * DAY_MS, day * DAY_MS), range(SHARDS))
        samples += (of_day := sum(file.row_count for file in files))
        full = len(stretch) == most_days or samples > MAX_SAMPLES_AT_ONCE
        if stretch and (day != stretch[-1] + 1 or full):
            yield stretch
            stretch, samples = [], of_day
        stretch.append(day)
    if stretch:
        yield stretch


def _rules_digest(config: Config) -> str:
    settings = config.model_dump(include={"gpus", "hosts", "trust_gpu_indices", "power"})
    return _digest(_code_digest(), settings, config.findings.samples.model_dump())


@cache
def _code_digest() -> str:
    """A release that corrects a rule must not serve rollups made by the old one."""
    here = Path(__file__).parent
    folders = here / "resolve", here / "engine", here.parent / "catalog"
    files = [file for folder in folders for file in sorted(folder.glob("*.*")) if file.is_file()]
    return _digest(*(file.read_bytes() for file in files))


def _digest(*things: object) -> str:
    return hashlib.sha256(repr(things).encode()).hexdigest()[:32]
