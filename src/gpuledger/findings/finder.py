"""From a window's entries to its findings."""

import re
from collections.abc import Iterator
from dataclasses import fields
from datetime import date, datetime
from typing import Any

import pyarrow as pa

from gpuledger.config import Config
from gpuledger.findings.facts import publish_facts
from gpuledger.findings.results import CAUSES, Amount, Evidence, Finding, Findings, NotChecked
from gpuledger.findings.rule import Rule
from gpuledger.findings.rules import CAUSE_OF, RULES
from gpuledger.ledger import data_issues, warnings
from gpuledger.ledger.book import Book
from gpuledger.ledger.question import Question
from gpuledger.ledger.report import window_of
from gpuledger.ledger.selection import Selection
from gpuledger.ledger.warnings import price_warnings
from gpuledger.records.caveats import CAPACITY, without
from gpuledger.records.times import from_ms
from gpuledger.store.database import Database

_OPTIONAL = """
    SELECT NULL::BIGINT AS job_key, NULL::VARCHAR AS subject, NULL::VARCHAR AS cluster,
        NULL::VARCHAR AS node, NULL::VARCHAR AS gpu_model, NULL::BOOLEAN AS commitment,
        NULL::DOUBLE AS idle_s, NULL::DOUBLE AS busy_s, NULL::DOUBLE AS effective_s,
        NULL::DOUBLE AS any_s, NULL::DOUBLE AS free_s, NULL::DOUBLE AS rate
    WHERE false"""
_CLAIM = """
    CREATE OR REPLACE TEMP MACRO within(wanted, room) AS
        least(greatest(coalesce(wanted, 0), 0), greatest(coalesce(room, 0), 0));
    CREATE OR REPLACE TEMP TABLE new_claims AS
    WITH own_lines AS (
        SELECT f.rowid AS found_row, f.subject, job_key, f.cluster, f.node, f.free_s, f.any_s,
            coalesce(f.gpu_model, j.gpu_model) AS gpu_model,
            coalesce(f.rate, idle_rate) AS idle_rate, coalesce(f.rate, rest_rate) AS rest_rate,
            coalesce(f.commitment, j.commitment) AS commitment,
            idle_left_s, busy_left_s, unmeasured_left_s,
            within(f.idle_s, idle_left_s) AS own_idle_s,
            within(f.busy_s, busy_left_s) AS own_busy_s,
            within(f.effective_s, effective_left_s) AS effective_s
        FROM found_{kind} f LEFT JOIN job_facts j USING (job_key)
    ), spilled AS (
        SELECT *, within(any_s, idle_left_s - own_idle_s) AS more_idle_s FROM own_lines
    ), unmeasured AS (
        SELECT *, within(any_s - more_idle_s, unmeasured_left_s) AS unmeasured_s FROM spilled
    )
    SELECT '{kind}' AS kind, coalesce(subject, job_key::VARCHAR) AS subject, found_row, job_key,
        cluster, node, gpu_model, idle_rate, rest_rate, commitment, effective_s, unmeasured_s,
        greatest(free_s, 0) AS free_s, own_idle_s + more_idle_s AS idle_s,
        own_busy_s + within(any_s - more_idle_s - unmeasured_s, busy_left_s - own_busy_s) AS busy_s
    FROM unmeasured;
    INSERT INTO claims_made BY NAME FROM new_claims;
    UPDATE job_facts j SET idle_left_s = idle_left_s - c.idle_s,
        busy_left_s = busy_left_s - c.busy_s,
        effective_left_s = effective_left_s - c.effective_s,
        unmeasured_left_s = unmeasured_left_s - c.unmeasured_s, claimed_by = claimed_by | {bit},
        working_share = working_share - if(c.kind = 'partly_idle', c.idle_s / allocated_s, 0)
    FROM new_claims c WHERE c.job_key = j.job_key"""


def limits_of(rule: Rule, config: Config) -> dict[str, Any]:
    thresholds = config.findings
    shared = {"coverage": thresholds.coverage, "target_mfu": thresholds.low_mfu.target}
    shared |= config.power.model_dump()
    own: dict[str, Any] = getattr(thresholds, rule.kind).model_dump()
    return shared | thresholds.samples.model_dump() | own


def run_rules(db: Database, rules: tuple[Rule, ...], config: Config) -> list[Rule]:
    """Fill `claims_made` and a table found_<kind> for each rule. Returns those without evidence.

    A rule's query may ask `has(claimed_by, 'kind')` of a job, about the rules before it.
    """
    kinds = [rule.kind for rule in rules]
    db.run(f"""CREATE OR REPLACE TEMP MACRO has(bits, kind) AS
        bits & (1::BIGINT << list_position({kinds}, kind)) > 0""")
    unchecked = []
    for position, rule in enumerate(rules, 1):
        limits, needs = limits_of(rule, config), rule.needs.query
        if not db.rows(f"SELECT 1 FROM ({needs}) LIMIT 1", _named_in(needs, limits)):
            unchecked.append(rule)
            continue
        db.run(
            f"CREATE OR REPLACE TEMP TABLE found_{rule.kind} AS "
            f"FROM ({rule.query}) UNION ALL BY NAME {_OPTIONAL}",
            _named_in(rule.query, limits),
        )
        if db.rows(f"SELECT 1 FROM found_{rule.kind} LIMIT 1"):
            db.run(_CLAIM.format(kind=rule.kind, bit=1 << position))
    return unchecked


def _named_in(query: str, limits: dict[str, Any]) -> dict[str, Any]:
    return {name: limits[name] for name in re.findall(r"\$(\w+)", query)}


_NAMED = ("job", "node", "user", "team")
_DISMISSALS = pa.schema(
    [
        ("until", pa.date32()),
        *((name, pa.string()) for name in ("reason", "kind")),
        *((name, pa.list_(pa.string())) for name in _NAMED),
    ]
)
_AMOUNTS = """
    SELECT kind, coalesce(gain, 'unknown') AS gain, count(*) AS findings,
        sum(gpu_hours) AS gpu_hours,
        if(bool_and(cost IS NOT NULL), sum(cost), NULL) AS cost
    FROM ranked WHERE dismissed_until IS NULL GROUP BY ALL ORDER BY gpu_hours DESC, kind, gain"""
_UNJUDGED = """
    SELECT coalesce(sum(allocated_s), 0) / 3600 AS allocated_gpu_hours,
        coalesce(sum(allocated_s * (1 - least(coalesce(judged_share, 0), 1))), 0) / 3600
            AS unjudged_gpu_hours
    FROM kept_jobs"""
_KEEP_ALL = """
    CREATE OR REPLACE TEMP VIEW kept_claims AS FROM claims_made;
    CREATE OR REPLACE TEMP VIEW kept_jobs AS
    SELECT allocated_s, judged_s / nullif(allocated_s, 0) AS judged_share FROM job_facts"""
_FROM_RULE = {"cause", "summary", "evidence", "action"}
_FROM_RANKING = [field.name for field in fields(Finding) if field.name not in _FROM_RULE]


def find(entries: Selection, limit: int | None = None, today: date | None = None) -> Findings:
    """`limit` keeps only the costliest, which is much faster where there are very many."""
    book, db = entries.book, entries.book.db
    thresholds = book.config.findings
    publish_facts(entries)
    unchecked = run_rules(db, RULES, book.config)

    if entries.where or entries.one_job:
        db.script(__package__, "kept.sql")
    else:
        db.run(_KEEP_ALL)

    today = today or datetime.now(book.zone).date()
    standing = [one.model_dump() for one in thresholds.dismissed if one.until >= today]
    for one in standing:
        one |= {key: book.names.fitting(key, one[key]) if one[key] else None for key in _NAMED}
    db.view_rows("dismissals", standing, _DISMISSALS)
    priced = entries.knowledge.rates
    operators = [rule.kind for rule in RULES if rule.operators]
    db.script(__package__, "ranking.sql", operators_kinds=operators, priced=priced)

    shown = "true" if limit is None else f"ranked.place <= {limit:d}"
    kinds = db.arrow(f"SELECT DISTINCT kind FROM ranked WHERE {shown}")["kind"].to_pylist()
    placed = [pair for rule in RULES if rule.kind in kinds for pair in _read(book, rule, shown)]
    found = [finding for _, finding in sorted(placed, key=lambda pair: pair[0])]
    amounts = db.rows(_AMOUNTS)
    for row in amounts:
        row["cause"] = CAUSE_OF[row["kind"]]

    def total(key: str = "", value: str | None = None) -> Amount:
        rows = [row for row in amounts if row.get(key) == value]
        costs = [row["cost"] for row in rows]
        return Amount(
            sum(row["findings"] for row in rows),
            sum((row["gpu_hours"] for row in rows), 0.0),
            sum(costs, 0.0) if priced and None not in costs else None,
        )

    return Findings(
        start=from_ms(entries.window.start_ms),
        end=from_ms(entries.window.end_ms),
        timezone=str(book.zone),
        currency=book.config.currency,
        findings=[finding for finding in found if not finding.dismissed_until],
        dismissed=[finding for finding in found if finding.dismissed_until],
        total=total(),
        causes={cause: total("cause", cause) for cause in CAUSES},
        kinds={row["kind"]: total("kind", row["kind"]) for row in amounts},
        gains={gain: total("gain", gain) for gain in ("capacity", "cash", "unknown")},
        not_checked=[NotChecked(rule.kind, rule.needs.words) for rule in unchecked],
        **db.rows(_UNJUDGED)[0],
    )


def _read(book: Book, rule: Rule, shown: str) -> Iterator[tuple[int, Finding]]:
    limits = limits_of(rule, book.config)
    rows = book.db.arrow(f"""
        SELECT ranked, found FROM ranked JOIN found_{rule.kind} found ON found.rowid = found_row
        WHERE ranked.kind = '{rule.kind}' AND {shown}""")
    for row in rows.to_pylist():
        ranked, values = row["ranked"], row["found"]
        evidence = [
            Evidence(f.name, f.label, values[f.name], f.unit, f.test, limits.get(f.threshold or ""))
            for f in rule.facts
            if values[f.name] is not None
        ]
        yield (
            ranked["place"],
            Finding(
                cause=rule.cause,
                summary=rule.summary,
                evidence=evidence,
                action=rule.action(limits | values),
                **{name: ranked[name] for name in _FROM_RANKING},
            ),
        )


def ask(book: Book, question: Question, limit: int | None = None) -> tuple[Findings, list[str]]:
    """The findings, and warnings about the data that they rest on."""
    window = window_of(book, question)
    entries = Selection.load(book, question, window, with_activity=True)
    found = find(entries, limit)
    texts = [
        *data_issues.of_entries(entries),
        *price_warnings(entries),
        *warnings.of_sources(book, window),
    ]
    texts = without(CAPACITY, texts) if warnings.holds_only(entries) else texts
    if question.where and not entries.db.rows("FROM kept LIMIT 1"):
        texts.insert(
            0, "Nothing in this window matches --where; `report --by` shows a key's values."
        )
    return found, texts
