"""Working out the tables that rules read, each at most once and only when it is asked for."""

import re
from collections import Counter
from collections.abc import Callable
from functools import cache, cached_property
from operator import attrgetter
from typing import Any

import pyarrow as pa

from gpuledger.findings.rule import AnyRow, Rule, Table
from gpuledger.findings.rules import RULES
from gpuledger.findings.rules.crash_loop import CRASHED
from gpuledger.findings.rules.crash_loop import RULE as CRASH_LOOP
from gpuledger.findings.tables import TABLES
from gpuledger.ledger.keys import TIME_KEYS
from gpuledger.ledger.selection import Selection
from gpuledger.ledger.serving.figures import services
from gpuledger.ledger.standing.fragmentation import fragmentation
from gpuledger.ledger.training.runs import TrainingRun, training_runs
from gpuledger.store.database import Database
from gpuledger.store.samples import SAMPLE_DAYS, STORED_SERIES
from gpuledger.store.stages import Stage, stage

_TABLES = {table.name: table for table in (*TABLES, *(t for rule in RULES for t in rule.tables))}
_RULE_OF = {table.name: rule for rule in RULES for table in rule.tables}
_FROM_SAMPLES = ("gpu_days", "holder_days", "health", "attempt_spans")  # of Book.load_activity

_PHASES = ("startup", "steps", "redone", "checkpoints", "stalls")
_OF_RUN = (
    *("checkpoint_s", "checkpoint_interval_s", "checkpoint_share", "checkpoints", "restarts"),
    *("time_between_failures_s", "data_share", "mfu", "hfu"),
)
_RUN_NUMBERS = (*_OF_RUN, "start_s", "logged_gpu_s", *(f"{phase}_gpu_s" for phase in _PHASES))
_RUNS = pa.schema(
    [
        ("job_key", pa.int64()),
        ("recompute", pa.string()),
        ("convention", pa.string()),
        *((name, pa.float64()) for name in _RUN_NUMBERS),
    ]
)
_OF_REPLICA = (
    *("prompt_tokens", "generated_tokens", "prefix_hit_rate", "peak_cache_use", "idle_share"),
    *("batch_size", "gpu_hours"),
)
_REPLICAS = pa.schema(
    [
        ("job_key", pa.int64()),
        ("service", pa.string()),
        ("servers", pa.string()),
        ("namespace", pa.string()),
        ("has_target", pa.bool_()),
        ("near_target", pa.bool_()),
        *((name, pa.float64()) for name in ("replicas", "seconds", *_OF_REPLICA)),
    ]
)
_TRACED = pa.schema(
    {"job_key": pa.int64(), "largest_cause": pa.string(), "cause_share": pa.float64()}
    | dict.fromkeys(("cause_evidence", "cause_action"), pa.string())
)
_GPU_FACTS = pa.schema(
    [("gpu_model", pa.string()), ("memory_mib", pa.float64()), ("mig_slices", pa.int32())]
)


class Facts:
    """The tables about one selection, which are made in its database."""

    def __init__(self, selection: Selection) -> None:
        self._selection, self._db = selection, selection.db
        self.skips_days = not selection.where.keys().isdisjoint(TIME_KEYS)
        self.chooses_jobs = selection.chooses_jobs
        self._made: set[str] = set()
        self._chosen = "true"  # SQL for whether an attempt is judged
        self._rows: dict[str, pa.Table] = {}
        self._answers: dict[tuple[str, str], bool] = {}
        self._values = {
            "from_ms": selection.window.start_ms,
            "until_ms": selection.window.end_ms,
            "one_job": selection.one_job,
            "knows_waits": bool(selection.knowledge.waits),
            "numbers_trusted": bool(selection.book.config.trust_gpu_indices),
        }

    def keep_to(self, scripts: pa.Table) -> None:
        """Judge at least the runs of these hashes of user and name. Say so before all else."""
        self._db.view("chosen_scripts", scripts)
        _choose(self._db, self.filled(CRASHED, CRASH_LOOP))
        # Picking out most of them would cost more than it saves.
        if self._db.value(
            "SELECT 2 * count(*) < (SELECT count(*) FROM owners) FROM chosen_attempts"
        ):
            self._chosen = "holder IN (FROM chosen_attempts)"

    def make(self, names: str) -> None:
        """Make these tables, and those that they read. The ledger's own are passed over."""
        for name in names.split():
            if name in self._made:
                continue
            self._made.add(name)
            if name in _TABLES:
                self.create(_TABLES[name], _RULE_OF.get(name))
            elif name in _FROM_PYTHON:
                self._db.view(name, self._rows_of(name))
            elif name in _FROM_SAMPLES:
                self._made.update(_FROM_SAMPLES)
                self._load_activity()

    def create(self, table: Table, rule: Rule | None) -> None:
        """Make a table, with the thresholds of the rule that it belongs to."""
        kind = "VIEW" if table.is_view else "TABLE"
        if table.columns and self.is_known_empty(table.name):
            body = f"({table.columns})"
        else:
            self.make(table.reads)
            body = f"AS {self.filled(table.query, rule)}"
        _stage_of(table)(self._db, f"CREATE OR REPLACE TEMP {kind} {table.name} {body}")

    def holds(self, rows: AnyRow, rule: Rule | None) -> bool:
        """Whether any of the tables has a row that meets its condition."""
        return any(self._has_row(name, self.filled(test, rule)) for name, test in rows.items())

    def test_together(self, name: str) -> None:
        """Answer in one pass all that the rules will ask of a table before they run."""
        if self.is_known_empty(name):
            return
        self.make(name)
        asked = ((rows, rule) for rule in RULES for rows in (rule.needs.rows, rule.suspects))
        filled = sorted({self.filled(rows[name], rule) for rows, rule in asked if name in rows})
        columns = ", ".join(f"bool_or({test})" for test in filled)
        answers = self._db.value(f"SELECT [{columns}] FROM {name}")
        self._answers |= {(name, t): bool(a) for t, a in zip(filled, answers, strict=True)}

    def is_known_empty(self, name: str) -> bool:
        """Whether a table can be told to have no rows without making it."""
        if name in _FROM_PYTHON:
            return not len(self._rows_of(name))
        if name in _FROM_SAMPLES:
            return not self._has_samples
        signs = _TABLES[name].empty_unless if name in _TABLES else None
        return signs is not None and not self.holds(signs, _RULE_OF.get(name))

    def _has_row(self, name: str, test: str) -> bool:
        if (name, test) not in self._answers:
            if found := not self.is_known_empty(name):
                self.make(name)
                found = not self._db.is_empty(f"{name} WHERE {test}")
            self._answers[name, test] = found
        return self._answers[name, test]

    def filled(self, sql: str, rule: Rule | None) -> str:
        """With each $name as a literal: with parameters DuckDB would plan each query twice."""
        config = self._selection.book.config
        values, thresholds = self._values | (rule.limits(config) if rule else {}), config.findings

        def literal(match: re.Match[str]) -> str:
            if (name := match[1]) == "records_alone":
                return str(self._has_records_alone())
            if name == "chosen":
                return self._chosen
            value = values[name] if name in values else attrgetter(name)(thresholds)
            kind = {bool: "BOOLEAN", float: "DOUBLE", list: "INT[]"}.get(type(value), "BIGINT")
            return f"('{value}'::{kind})"

        return re.sub(r"\$([a-z_.]+)", literal, sql)

    def _has_records_alone(self) -> bool:
        """Whether there is no telemetry, log, serving metric or rack to judge a job by."""
        return self.is_known_empty("measured_jobs") and self.is_known_empty("racked_nodes")

    @cached_property
    def _has_samples(self) -> bool:
        return bool(self._selection.book.expired.days) or self._has_row("lanes", "true")

    def _rows_of(self, name: str) -> pa.Table:
        if name not in self._rows:
            self._rows[name] = _FROM_PYTHON[name](self._selection)
        return self._rows[name]

    def _load_activity(self) -> None:
        node_ids = None
        if self._selection.one_job:  # which needs no other node's samples
            node_ids = set(self._db.value("SELECT list(DISTINCT node_id) FROM hours") or ())
        self._selection.book.load_activity(self._selection.window, node_ids)


def of_owners(selection: Selection) -> str:
    """SQL that holds if a row's `user` and `team`, with 'unknown' for null, pass the filter."""
    return " AND ".join(selection.tests.get(key, "true") for key in ("user", "team"))


@stage(reads="owners whole_attempts chosen_scripts", makes="chosen_attempts")
def _choose(db: Database, crashed: str) -> None:
    """Others' crash loops are judged too, or their failures would be blamed on the nodes."""
    db.run(f"""
        CREATE OR REPLACE TEMP TABLE chosen_attempts AS
        SELECT holder FROM owners SEMI JOIN (
            SELECT job_key FROM owners WHERE hash("user", name) IN (FROM chosen_scripts)
            UNION ALL SELECT job_key FROM whole_attempts WHERE {crashed}) USING (job_key)""")


@cache
def _stage_of(table: Table) -> Stage[[str]]:
    def work(db: Database, statement: str, /) -> None:
        db.run(statement)

    work.__name__ = table.name
    return stage(reads=table.reads, makes=table.name)(work)


def _logged_runs(selection: Selection) -> pa.Table:
    def row(run: TrainingRun) -> dict[str, Any]:
        starts_ms = [span.end_ms - span.start_ms for span in run.spans if span.phase == "startup"]
        return {
            **{key: getattr(run, key) for key in ("job_key", "recompute", "convention", *_OF_RUN)},
            **{f"{phase}_gpu_s": run.gpu_hours[phase] * 3600 for phase in _PHASES},
            "logged_gpu_s": (sum(run.gpu_hours.values()) - run.gpu_hours["unlogged"]) * 3600,
            "start_s": max(starts_ms, default=0) / 1000,
        }

    return pa.Table.from_pylist(list(map(row, training_runs(selection))), _RUNS)


def _traced_jobs(selection: Selection) -> pa.Table:
    """The largest cause in each job's profiler trace."""
    rows = []
    if selection.book.store.files("traces"):
        from gpuledger.explain.stored import traced_jobs  # most stores have none

        traced = traced_jobs(selection.book)
        for job_key in traced.in_window(selection.window):
            first = traced.explained(job_key)[1][0]
            rows.append((job_key, first.cause, first.lost_share, first.evidence, first.action))
    return pa.Table.from_pylist(
        [dict(zip(_TRACED.names, row, strict=True)) for row in rows], _TRACED
    )


def _served_replicas(selection: Selection) -> pa.Table:
    rows = [
        {name: getattr(replica.figures, name) for name in _OF_REPLICA}
        | {"job_key": replica.job_key, "seconds": replica.seconds, "service": service.name}
        | {"servers": ", ".join(replica.servers), "replicas": of_team[replica.team]}
        | {"namespace": service.namespace, "has_target": service.target is not None}
        | {"near_target": service.is_near_target}
        for service in services(selection)
        for of_team in [Counter(replica.team for replica in service.replicas)]
        for replica in service.replicas
    ]
    return pa.Table.from_pylist(rows, _REPLICAS)


def _gpu_facts(selection: Selection) -> pa.Table:
    catalog = selection.book.config.catalog()
    names = selection.db.value("SELECT list(DISTINCT gpu_model) FROM models") or ()
    rows = [
        # Makers count a GPU's memory in binary gigabytes.
        {"gpu_model": name, "memory_mib": gpu.memory_gb * 1024, "mig_slices": gpu.mig_slices}
        for name in names
        if name and " + " not in name and (gpu := catalog.find(name)) and gpu.memory_gb
    ]
    return pa.Table.from_pylist(rows, _GPU_FACTS)


def _free_while_waiting(selection: Selection) -> pa.Table:
    """No rule reads this while it is empty, so it then needs no columns."""
    return selection.db.arrow("FROM fragmented_nodes") if fragmentation(selection) else pa.table({})


_FROM_PYTHON: dict[str, Callable[[Selection], pa.Table]] = {
    "logged_runs": _logged_runs,
    "traced_jobs": _traced_jobs,
    "served_replicas": _served_replicas,
    "gpu_facts": _gpu_facts,
    "free_while_waiting": _free_while_waiting,
    "known_series": lambda selection: selection.book.store.read_all("series", STORED_SERIES),
    "known_sample_days": lambda selection: selection.book.store.read_all(
        "sample_days", SAMPLE_DAYS
    ),
}
