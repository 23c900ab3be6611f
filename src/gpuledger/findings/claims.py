"""Running the rules in order. Each claims only what those before it left of a job's lines."""

from collections.abc import Sequence
from functools import cache

from gpuledger.findings.facts import Facts
from gpuledger.findings.results import NotChecked
from gpuledger.findings.rule import Rule, Table
from gpuledger.findings.rules import RULES
from gpuledger.store.database import Database
from gpuledger.store.stages import stage

ONE_STRETCH = "a filter that keeps one stretch of days"
_WHOLE_POOLS = "the GPUs that no job held, which a filter on jobs leaves out"

_OPTIONAL = """
    SELECT NULL::BIGINT AS job_key, NULL::VARCHAR AS subject, NULL::VARCHAR AS cluster,
        NULL::VARCHAR AS node, NULL::VARCHAR AS gpu_model, NULL::BOOLEAN AS commitment,
        NULL::DOUBLE AS idle_s, NULL::DOUBLE AS busy_s, NULL::DOUBLE AS effective_s,
        NULL::DOUBLE AS any_s, NULL::DOUBLE AS free_s, NULL::DOUBLE AS rate
    WHERE false"""
# A claim keeps its job's whole lines, so that --where can take its share.
_BEGIN = f"""
    CREATE OR REPLACE TEMP TABLE claims_made (
        kind VARCHAR, subject VARCHAR, found_row BIGINT, job_key BIGINT, cluster VARCHAR,
        node VARCHAR, gpu_model VARCHAR, idle_rate DOUBLE, rest_rate DOUBLE, commitment BOOLEAN,
        idle_s DOUBLE DEFAULT 0, busy_s DOUBLE DEFAULT 0, effective_s DOUBLE DEFAULT 0,
        unmeasured_s DOUBLE DEFAULT 0, free_s DOUBLE, idle_line_s DOUBLE, busy_line_s DOUBLE,
        effective_line_s DOUBLE, unmeasured_line_s DOUBLE);
    CREATE OR REPLACE TEMP MACRO has(bits, kind) AS
        bits & (1::BIGINT << list_position({[rule.kind for rule in RULES]}, kind)) > 0;
    CREATE OR REPLACE TEMP MACRO within(wanted, room) AS greatest(least(
        coalesce(wanted, 0), coalesce(room, 0)), 0)"""
_CLAIM_WITHOUT_JOBS = """
    INSERT INTO claims_made BY NAME
    SELECT '{kind}' AS kind, subject, rowid AS found_row, cluster, node, gpu_model, commitment,
        rate AS idle_rate, rate AS rest_rate, greatest(free_s, 0) AS free_s
    FROM found_{kind}"""
_CLAIM = """
    INSERT INTO claims_made BY NAME
    WITH own_lines AS (
        SELECT f.rowid AS found_row, f.subject, job_key, f.cluster, f.node, f.free_s, f.any_s,
            coalesce(f.gpu_model, j.gpu_model) AS gpu_model,
            coalesce(f.rate, idle_rate) AS idle_rate, coalesce(f.rate, rest_rate) AS rest_rate,
            coalesce(f.commitment, j.commitment) AS commitment,
            idle_left_s, busy_left_s, unmeasured_left_s, idle_line_s, j.other_s AS busy_line_s,
            j.effective_s AS effective_line_s, j.unmeasured_s AS unmeasured_line_s,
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
        idle_line_s, busy_line_s, effective_line_s, unmeasured_line_s,
        greatest(free_s, 0) AS free_s, own_idle_s + more_idle_s AS idle_s,
        own_busy_s + within(any_s - more_idle_s - unmeasured_s, busy_left_s - own_busy_s) AS busy_s
    FROM unmeasured;
    UPDATE job_facts j SET idle_left_s = idle_left_s - c.idle_s,
        busy_left_s = busy_left_s - c.busy_s,
        effective_left_s = effective_left_s - c.effective_s,
        unmeasured_left_s = unmeasured_left_s - c.unmeasured_s, claimed_by = claimed_by | {bit},
        working_share = working_share - if(c.kind = 'partly_idle', c.idle_s / allocated_s, 0)
    FROM claims_made c WHERE c.kind = '{kind}' AND c.job_key = j.job_key"""


def run_rules(
    db: Database, facts: Facts, rules: Sequence[Rule]
) -> tuple[list[Rule], list[NotChecked]]:
    """The rules that found something, and those that lack their data.

    Each of the first leaves its rows in the table found_<kind>, and its claims in `claims_made`.
    """
    facts.test_together("measured_jobs")
    found, unchecked, begun = [], [], False
    for rule in rules:
        if not facts.holds(rule.needs.rows, rule):
            is_filtered_out = facts.chooses_jobs and "pools" in rule.reads.split()
            needs = _WHOLE_POOLS if is_filtered_out else rule.needs.words
            unchecked.append(NotChecked(rule.kind, needs))
            continue
        if rule.whole_window and facts.skips_days:
            unchecked.append(NotChecked(rule.kind, ONE_STRETCH))
            continue
        if not begun:
            _begin(db)
            begun = True
        if rule.suspects and not facts.holds(rule.suspects, rule):
            continue
        facts.create(_results_of(rule), rule)
        rows, jobs = db.value(f"SELECT [count(*), count(job_key)] FROM found_{rule.kind}")
        if rows:
            facts.make("job_facts" if jobs else "")
            _claim(db, rule, _CLAIM if jobs else _CLAIM_WITHOUT_JOBS)
            found.append(rule)
    return found, unchecked


@cache
def _results_of(rule: Rule) -> Table:
    query = f"FROM ({rule.query}) UNION ALL BY NAME {_OPTIONAL}"
    return Table(f"found_{rule.kind}", query, rule.reads)


@stage(reads="", makes="claims_made")
def _begin(db: Database) -> None:
    db.run(_BEGIN)


def _claim(db: Database, rule: Rule, statements: str) -> None:
    db.run(statements.format(kind=rule.kind, bit=2 << RULES.index(rule)))
