"""Keeping a store's derived files current: the resolved tables, and the rollups of each UTC day.

A day's rollup records a digest of all that it depends on, and is rebuilt when that changes. So
late data of any kind rebuilds just the days that it touches. A day whose samples have expired is
frozen: it changes only with its own records, and is then restated.
"""

import gc
import hashlib
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cache, partial
from itertools import accumulate, product
from pathlib import Path
from zoneinfo import ZoneInfo

import duckdb
import pyarrow as pa

from gpuledger import progress
from gpuledger.config import Config
from gpuledger.ledger import frozen
from gpuledger.ledger.engine.activity import ACTIVITY_COLUMNS
from gpuledger.ledger.engine.parts import sample_window
from gpuledger.ledger.engine.run import check_size, run_engine
from gpuledger.ledger.resolve.incremental import update_resolved
from gpuledger.ledger.resolve.jobs import find_vacancies
from gpuledger.ledger.resolve.tables import (
    OPEN,
    SITE_TABLES,
    Tables,
    day_of,
    digest,
    edges_by_day,
    split_days,
    view_resolved,
)
from gpuledger.records import times
from gpuledger.records.metrics import METRICS
from gpuledger.records.times import DAWN_MS, DAY_MS, DUSK_MS, Window
from gpuledger.store.damage import naming_damage
from gpuledger.store.database import Database
from gpuledger.store.expired import Expired
from gpuledger.store.samples import SHARDS, read_series, sample_files
from gpuledger.store.snapshot import Snapshot
from gpuledger.store.threads import in_threads
from gpuledger.store.transaction import Transaction

MAX_DAYS_AT_ONCE = 32
MAX_SAMPLES_AT_ONCE = 100_000_000
MAX_HOLDINGS_AT_ONCE = 500_000
MAX_NODE_DAYS_AT_ONCE = 100_000

# Each daily rollup: its rows after a run, and the order of its rows.
_DAILY = {
    "hours": ("FROM rolled", "day, node_id, holder, time_ms"),
    **{kind: (f"FROM new_{kind}", "ALL") for kind in ACTIVITY_COLUMNS},
}

# The engine's inputs, each with the time in which a row bears on the ledger.
_JOB_INPUTS = ("holdings", "waits")
_SITE_INPUTS = {
    "capacity": "FROM capacity",
    "downtime": "FROM downtime",
    "no_jobs": "SELECT subject, start_ms, end_ms FROM doubts WHERE code = 'no_jobs'",
}
_SAMPLE_INPUTS = {
    "lanes": "FROM lanes JOIN lane_series USING (lane)",
    "lane_models": "FROM lane_models",
    "numbering": "SELECT * EXCLUDE (basis) FROM numbering",
    "lane_days": """SELECT lane, usual_ms, day_ms - 4 * usual_ms AS start_ms,
        day_ms + day_ms() + 4 * usual_ms AS end_ms FROM lane_days""",
    "labels": """SELECT lane, label, recorded, first_ms - 3 * usual_ms AS start_ms,
            last_ms AS end_ms
        FROM label_spans JOIN (SELECT lane, max(usual_ms) AS usual_ms FROM lane_days GROUP BY lane)
        USING (lane)""",
}
_VACANCY_INPUTS = ("holdings", "capacity", "downtime")
_HASHED = "SELECT hash(*COLUMNS(* EXCLUDE (start_ms, end_ms))) AS fact, start_ms, end_ms FROM ({})"
# 40 bits of each hash, so that the sum for millions of rows fits in 64.
_EDGE_SUMS = """sum(sign * (fact >> 24)::BIGINT)::BIGINT AS step,
    sum(sign * (hash(fact, time_ms) >> 24)::BIGINT)::BIGINT AS own"""
_VACANCIES_BY_DAY = """
    SELECT * REPLACE (greatest(start_ms, day * day_ms()) AS start_ms,
        least(end_ms, (day + 1) * day_ms()) AS end_ms)
    FROM (SELECT *, unnest(range(floor_to(start_ms, day_ms()) // day_ms(),
        floor_to(end_ms - 1, day_ms()) // day_ms() + 1)) AS day FROM new_vacancies)
    ORDER BY day, node_id, start_ms"""

# For each UTC day and input: a sum of the rows that span its first midnight, and one of the starts
# and ends within it. They change if and only if what the input says of that day does.
Facts = dict[int, dict[str, tuple[int, int]]]


def is_current(store: Snapshot, config: Config) -> bool:
    """Whether the derived files follow today's rules and this configuration."""
    file = store.file("resolved", "extent")
    return file is not None and file.made_from == _rules_digest(config)


def extent(db: Database) -> Window | None:
    """The default window; None where no record has a time."""
    row = db.rows("SELECT start_ms, end_ms FROM extent")[0]
    return None if None in row.values() else Window(**row)


def refresh(transaction: Transaction, config: Config, zone: ZoneInfo) -> None:
    """Call after adding records, in the same transaction."""
    rules, former = _rules_digest(config), Snapshot(transaction.folder, transaction.manifest.copy())
    expired = Expired.of(transaction.manifest)
    with progress.task("Matching jobs to GPUs"), naming_damage(transaction), Database() as db:
        tables = update_resolved(db, transaction, config, zone, rules)
        changed = frozen.changed_days(db, transaction, tables)
        frozen.set_aside(db, former, transaction, changed)
        frozen.keep_names(db, former, transaction, tables, changed)
        for table in SITE_TABLES:
            transaction.put("resolved", table, db.arrow(f"FROM {table} ORDER BY ALL"), rules)

        whole = extent(db) or Window(0, 0)
        stored = {int(file.part): file.made_from for file in transaction.files("hours")}
        if len(_days(whole)) > len(stored) + 1:
            for span in expired.outside(whole):
                check_size(db, span)
        facts = _facts(db, transaction, tables, [*_days(whole), *changed])
        _update_vacancies(db, transaction, _days(whole), facts, rules)
        for day, unsampled in changed.items():
            if (made_from := digest(rules, facts.get(day), unsampled)) != stored.get(day):
                frozen.restate(db, transaction, config, day, made_from, unsampled=unsampled)
        digests = {
            day: digest(rules, facts[day], _within([day], whole), _samples(db, transaction, day))
            for day in _days(whole)
            if day in facts and day not in expired.days
        }
    for day, kind in product(stored.keys() - digests.keys() - set(expired.days), _DAILY):
        transaction.drop(kind, str(day))
    stale = [day for day in digests if digests[day] != stored.get(day)]
    windows = [_within(days, whole) for days in _stretches(transaction, stale)]
    build = partial(_build, config=config, digests=digests)
    if transaction.workers:
        built = transaction.workers.run(transaction, build, windows)
        list(zip(progress.each(windows, _rolling_up), built, strict=True))
    else:
        for window in progress.each(windows, _rolling_up):
            build(transaction, window)
            if len(windows) > 1:  # else freed memory piles up over a long import
                gc.collect()
                pa.default_memory_pool().release_unused()


def _rolling_up(window: Window) -> str:
    return f"Adding up days from {times.from_ms(window.start_ms):%Y-%m-%d}"


def jobs_digest(db: Database, store: Snapshot, end_ms: int) -> str:
    """Changes with any job that was submitted before a moment. The rollups must be current."""
    day = end_ms // DAY_MS
    later = db.value(
        """SELECT sum(hash(h)) FROM holders h
        WHERE (last_day >= ? OR last_day IS NULL) AND coalesce(submit_ms, start_ms, 0) < ?""",
        [day, end_ms],
    )
    return digest([file.path for file in store.files("holders") if day_of(file) < day], later)


def drop_all(transaction: Transaction) -> None:
    """For a store with no record left."""
    transaction.manifest.files.clear()
    frozen.drop_marks(transaction.manifest)


def _build(
    transaction: Transaction, window: Window, config: Config, digests: Mapping[int, str]
) -> None:
    """Replace the rollups of the days that the window touches."""
    with Database() as db:
        view_resolved(db, transaction, window.start_ms)
        db.view("rolled", run_engine(db, transaction, config, window, activity=True))
        for kind, (rows, order) in _DAILY.items():
            ordered = db.arrow(f"""
                SELECT floor_to(time_ms, day_ms()) // day_ms() AS day, * FROM ({rows})
                ORDER BY {order}""")
            found = {part: rows.drop_columns("day") for part, rows in split_days(ordered, "day")}
            for day in _days(window):
                if kind == "hours":  # its digest shows the day to be current
                    found.setdefault(str(day), ordered[:0].drop_columns("day"))
                transaction.drop(kind, str(day))
                if str(day) in found:
                    transaction.put(kind, str(day), found[str(day)], digests[day])


def _facts(db: Database, store: Snapshot, tables: Tables, days: Collection[int]) -> Facts:
    """For the days from the first to the last of these; one that nothing bears on is left out."""
    queries = {}
    for table in _JOB_INPUTS:
        rows = _HASHED.format("SELECT * EXCLUDE (id_key, last_day) FROM {rows}")
        tables.summarise(f"{table}_edges", table, edges_by_day(rows, _EDGE_SUMS))
        queries[table] = f"FROM {table}_edges"
    inputs = _SITE_INPUTS | (_SAMPLE_INPUTS if store.files("series") else {})
    for name, rows in inputs.items():
        queries[name] = edges_by_day(_HASHED.format(rows), _EDGE_SUMS)
    span = range(min(days, default=0), max(days, default=-1) + 1)
    steps, own = (defaultdict[str, Counter[int]](Counter) for _ in range(2))
    named = (f"SELECT '{name}' AS input, * FROM ({query})" for name, query in queries.items())
    for row in db.rows(" UNION ALL ".join(named)):
        steps[row["input"]][max(row["day"], span.start - 1)] += row["step"]
        own[row["input"]][row["day"]] += row["own"]
    facts: Facts = defaultdict(dict)
    variants = store.file("resolved", "model_variants")
    for name in sorted(steps):
        for day, level in zip(span, accumulate(steps[name][d - 1] for d in span), strict=True):
            if level or own[name][day]:
                facts[day][name] = level, own[name][day]
                if variants and name == "holdings":  # the summary is of the names before them
                    facts[day][variants.path] = 0, 0
    return dict(facts)


def _samples(db: Database, store: Snapshot, day: int) -> list[str]:
    """What stands for the samples that bear on a day: their files' names, as a rule.

    The newest day's files change in each round of a collector, and only their first minutes bear on
    the day before. So those minutes are read, which spares working out that day again.
    """
    if not (sampled := store.files("sample_days")):
        return []
    near = sample_window(db, Window(day * DAY_MS, (day + 1) * DAY_MS))
    files = list(sample_files(store, near, range(SHARDS)))
    if day + 1 != max(int(file.part) for file in sampled):
        return [file.path for file in files]
    head = Window((day + 1) * DAY_MS, near.end_ms)
    newest = set(sample_files(store, head, range(SHARDS)))
    heads = in_threads(partial(_digest_of_samples, store, head), range(SHARDS))
    return [*(file.path for file in files if file not in newest), *heads]


def _digest_of_samples(store: Snapshot, window: Window, shard: int) -> str:
    found = hashlib.sha256()
    for series, pieces in sorted(read_series(store, window, [shard], list(METRICS)).items()):
        for rows in pieces:
            labels = [rows.labels[code] for code in rows.label] if len(rows.labels) > 1 else []
            found.update(repr((series, len(rows), any(labels) and labels, *rows.metrics)).encode())
            for values in (rows.time_ms, *rows.metrics.values()):
                found.update(values.tobytes())
    return found.hexdigest()


def _update_vacancies(
    db: Database, store: Transaction, days: range, facts: Facts, rules: str
) -> None:
    """Each of these days has a part, and the time before and after them is the open one."""
    digests = {
        str(day): digest(rules, [facts[day].get(name) for name in _VACANCY_INPUTS])
        for day in days
        if "capacity" in facts.get(day, ())
    }
    current = {f.part for f in store.files("vacancies") if f.made_from == digests.get(f.part)}
    for file in store.files("vacancies"):
        if file.part not in current:
            store.drop("vacancies", file.part)
    outside = []
    for from_ms, until_ms in ((DAWN_MS, days.start * DAY_MS), (days.stop * DAY_MS, DUSK_MS)):
        find_vacancies(db, from_ms=from_ms, until_ms=until_ms)
        outside.append(db.arrow("FROM new_vacancies ORDER BY node_id, start_ms"))
    store.put("vacancies", OPEN, pa.concat_tables(outside), rules)
    for stale in _stretches(store, [int(part) for part in digests if part not in current]):
        find_vacancies(db, from_ms=stale[0] * DAY_MS, until_ms=(stale[-1] + 1) * DAY_MS)
        found = dict(split_days(rows := db.arrow(_VACANCIES_BY_DAY), "day"))
        for part in map(str, stale):
            of_day = found.get(part, rows[:0]).drop_columns("day")
            store.put("vacancies", part, of_day, digests[part])


def _days(window: Window) -> range:
    return range(window.start_ms // DAY_MS, -(-window.end_ms // DAY_MS))


def _within(days: Sequence[int], whole: Window) -> Window:
    return Window(max(days[0] * DAY_MS, whole.start_ms), min((days[-1] + 1) * DAY_MS, whole.end_ms))


def _stretches(store: Transaction, days: list[int]) -> Iterator[list[int]]:
    """Days in a row that are built together: on other machines, each by itself."""
    most_days = 1 if store.workers else MAX_DAYS_AT_ONCE
    stretch: list[int] = []
    load = 0.0
    for day in days:
        files = sample_files(store, Window(day * DAY_MS, day * DAY_MS), range(SHARDS))
        of_day = sum(file.row_count for file in files) / MAX_SAMPLES_AT_ONCE
        if holdings := store.file("holdings", str(day)):
            of_day += holdings.row_count / MAX_HOLDINGS_AT_ONCE
        if nodes := store.file("resolved", "node_names"):
            of_day = max(of_day, nodes.row_count / MAX_NODE_DAYS_AT_ONCE)
        load += of_day
        if stretch and (day != stretch[-1] + 1 or len(stretch) == most_days or load > 1):
            yield stretch
            stretch, load = [], of_day
        stretch.append(day)
    if stretch:
        yield stretch


def _rules_digest(config: Config) -> str:
    settings = config.model_dump(include={"gpus", "hosts", "trust_gpu_indices", "power"})
    return digest(
        _code_digest(), duckdb.__version__, settings, config.findings.samples.model_dump()
    )


@cache
def _code_digest() -> str:
    """A release that corrects a rule must not serve rollups made by the old one."""
    here = Path(__file__).parent
    folders = here / "resolve", here / "engine", here.parent / "catalog"
    files = [file for folder in folders for file in sorted(folder.glob("*.*")) if file.is_file()]
    return digest(*(file.read_bytes() for file in files))
