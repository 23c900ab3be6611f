"""Sharing out the cost that no job accounts for."""

import pyarrow as pa

from gpuledger.billing.results import HELD
from gpuledger.config.globs import closeness
from gpuledger.errors import InputError
from gpuledger.ledger.book import Book
from gpuledger.ledger.keys import KEYS, TIME_KEYS
from gpuledger.ledger.recorded import is_notable
from gpuledger.records.times import Window
from gpuledger.store.database import Database
from gpuledger.store.stages import stage

# Time that may have been held by someone is never put on the others.
_OF_RECORDED_TIME = ("unallocated", "unavailable", "suspended")
# These are for the whole period, which the teams of its recorded part must not pay for alone.
_OF_THE_PERIOD = ("unused_commitment", "invoice")
_SHAREABLE = "list_contains({items}, item) AND amount IS NOT NULL AND NOT shared"
_OWNERS = [f'"{key}"' for key in KEYS if key not in ("team", *TIME_KEYS)]
_WHEN = (*TIME_KEYS, "time_ms", "job_start_ms")
_USE = f"""
    SELECT team, {", ".join((*_OWNERS, *_WHEN))}, cost::DOUBLE AS weight FROM postings
    WHERE item IN {HELD} AND cost > 0 AND NOT is_outside(team)"""
# Among the teams of one quota, and within each, its share follows use. A quota of which nothing
# was used is paid all the same, under its own name.
_QUOTA = f"""
    SELECT coalesce(team, entry) AS team,
        {", ".join(f"coalesce({key}, 'unknown') AS {key}" for key in _OWNERS)},
        {", ".join(_WHEN)},
        quota * coalesce(used.weight / fsum(used.weight) OVER (PARTITION BY entry), 1) AS weight
    FROM quotas LEFT JOIN (FROM ({_USE}) JOIN quota_teams USING (team)) used USING (entry)
    WHERE quota > 0"""
_SHARE = f"""
    INSERT INTO postings BY NAME
    WITH pools AS (
        SELECT item, unit, sum(quantity)::DOUBLE AS pool_quantity, sum(amount)::DOUBLE AS pool
        FROM postings WHERE {_SHAREABLE} GROUP BY ALL
    ), parts AS (
        SELECT * EXCLUDE (weight), weight / (SELECT fsum(weight) FROM weights) AS part FROM weights
    )
    SELECT parts.* EXCLUDE (part), item, unit, true AS shared, pool_quantity * part AS quantity,
        pool * part AS cost, cost AS amount
    FROM parts, pools;
    DELETE FROM postings WHERE {_SHAREABLE}"""


def share_out(book: Book, window: Window) -> None:
    """Move that cost to the teams, by the configured rule. With no one to share it, it stays."""
    rule = book.config.billing.share
    if rule == "quota":
        quotas = book.config.billing.quotas
        closest_first = sorted(quotas, key=closeness, reverse=True)
        teams = [(team, one) for one in closest_first for team in book.names.fitting("team", one)]
        _list_quotas(book.db, quotas, teams)
    if rule != "none":
        partial = is_notable(book.recorded.gaps(window), window)
        items = _OF_RECORDED_TIME + (() if partial else _OF_THE_PERIOD)
        _share(book.db, _QUOTA if rule == "quota" else _USE, list(items))


@stage(reads="postings quotas quota_teams", makes="postings")
def _share(db: Database, weights_sql: str, items: list[str]) -> None:
    db.run(f"CREATE OR REPLACE TEMP TABLE weights AS {weights_sql}")
    if not db.is_empty("weights"):
        db.run(_SHARE.format(items=items))


def share_warnings(book: Book) -> list[str]:
    """Names the teams that pay no share because they have no quota."""
    if book.config.billing.share != "quota":
        return []
    teams = book.db.value(f"""
        SELECT list(DISTINCT team ORDER BY team) FROM ({_USE})
        WHERE team NOT IN (SELECT team FROM quota_teams)""")
    return (
        [f"These teams have no quota, and so no share: {', '.join(teams[:20])}."] if teams else []
    )


@stage(reads="hours", makes="quotas quota_teams")
def _list_quotas(db: Database, quotas: dict[str, float], teams: list[tuple[str, str]]) -> None:
    """Without `quotas`, the teams' own nodes count. `teams` has each name with an entry for it."""
    if quotas:
        rows = pa.table({"entry": list(quotas), "quota": pa.array(quotas.values(), pa.float64())})
    else:
        rows = db.arrow("""
            SELECT node_team AS entry, sum(listed_s) AS quota FROM hours
            WHERE node_team IS NOT NULL AND NOT is_outside(node_team) GROUP BY ALL""")
    if not len(rows):
        raise InputError(
            "the cost is to be shared by quota, but no team has one",
            "Add `quotas: {nlp: 64}` under `billing`, or a `team` column to the nodes table.",
        )
    db.view("quotas", rows)
    entries = {team: team for team in rows["entry"].to_pylist()}
    for team, entry in teams:
        entries.setdefault(team, entry)
    db.view("quota_teams", pa.table({"team": list(entries), "entry": list(entries.values())}))
