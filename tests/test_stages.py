"""Holds each stage's declaration to the SQL that it really runs, on the demo's week."""

import os
import re
import sys
import threading
from unittest import mock

import duckdb
import pytest

from gpuledger.store.database import Database
from gpuledger.store.stages import Stage, stage
from tests.commands import answer, run

_CREATED = re.compile(r"CREATE (?:OR REPLACE )?(?:TEMP )?(?:TABLE|VIEW) (?:IF NOT EXISTS )?(\w+)")
_NAMED = re.compile(r"\b(?:FROM|JOIN|INTO|UPDATE|USING)\s+(\w+(?:(?: AS)?(?: \w+)?,\s*\w+)*)")
_OWN = re.compile(r"\b(\w+)(?: ?\([\w, ]*\))? AS (?:NOT )?(?:MATERIALIZED )?\(")  # of WITH


def name_of(step):
    return f"{step.work.__module__}.{step.work.__name__}"


def columns(db, query):
    return {row["column_name"]: row["column_type"] for row in db.rows(f"DESCRIBE {query}")}


class Watcher:
    """Notes who makes each table, and every use of one that a declaration does not allow."""

    def __init__(self, monkeypatch):
        self.faults, self.ran, self._makers = set(), set(), {}
        self._local = threading.local()
        for method in ("run", "arrow", "rows", "value", "view", "view_files"):
            monkeypatch.setattr(Database, method, self._watched(method))
        call = Stage.__call__
        monkeypatch.setattr(Stage, "__call__", lambda *a, **k: self._in_stage(call, *a, **k))

    @property
    def _stack(self):
        return vars(self._local).setdefault("stack", [])

    def _in_stage(self, call, step, db, /, *arguments, **named):
        self._stack.append(step)
        try:
            call(step, db, *arguments, **named)
            if step not in self.ran:
                self._check_results(step, db)
        finally:
            self._stack.pop()

    def _check_results(self, step, db):
        if any(map(db.is_empty, step.needs)):
            return
        for name, declared in step.makes.items():
            found = columns(db, name)
            if declared:
                db.run(f"CREATE OR REPLACE TEMP TABLE as_declared ({declared})")
                if differ := found.items() ^ columns(db, "as_declared").items():
                    self.faults.add(f"{name_of(step)}: skipped, {name} differs in {sorted(differ)}")
        self.ran.add(step)

    def _watched(self, method):
        real = getattr(Database, method)

        def watched(db, text, *arguments, **named):
            frame = sys._getframe(1)
            while frame.f_globals["__name__"] in (Database.__module__, Stage.__module__):
                frame = frame.f_back
            user = self._stack[-1] if self._stack else frame.f_globals["__name__"]
            if method.startswith("view"):
                self._makers[text] = user
            else:
                for statement in re.sub(r"--.*", "", text).split(";"):
                    self._note(statement, user)
            return real(db, text, *arguments, **named)

        return watched

    def _note(self, statement, user):
        lists = (part.split()[0] for one in _NAMED.findall(statement) for part in one.split(","))
        for name in set(lists) - set(_OWN.findall(statement)):
            if (maker := self._makers.get(name, user)) == user:
                continue
            who = name_of(user) if isinstance(user, Stage) else user
            if isinstance(maker, Stage) and name not in maker.makes and maker not in self._stack:
                self.faults.add(f"{who} reads {name}, which is private to {name_of(maker)}")
            elif isinstance(user, Stage) and name not in {*user.reads, *user.makes}:
                self.faults.add(f"{who} reads {name}, and does not declare it")
        self._makers |= dict.fromkeys(_CREATED.findall(statement), user)


@pytest.fixture
def watcher(monkeypatch):
    return Watcher(monkeypatch)


def for_80_columns(*command):
    with mock.patch.dict(os.environ, COLUMNS="80"):
        return run(*command).out


def test_stages_read_and_make_what_they_declare(watcher):
    habits = answer("demo", "--dir", ".")["habits"]
    assert (habits[0]["name"], habits[0]["runs"] > 5) == ("vit-train", True)
    assert [one["name"] for one in habits if one["state"] == "fixed" and one["saved"]] == [
        "policy-rl"
    ]
    screen = for_80_columns("report", "--store", "store")
    assert len(screen.splitlines()) <= 22 and max(map(len, screen.splitlines())) <= 80
    assert "Waiting for data: vit-train" in screen and "[1] Suspected stall" in screen
    assert "data_stall" not in screen and "Serving" not in screen
    assert "Serving   chat-70b" in for_80_columns("report", "--store", "store", "--full")
    files = "sacct.txt", "nodes.txt", "events.txt", "dcgm", "vllm.jsonl", "logs"
    week = "--start", "2026-03-02", "--end", "2026-03-09"
    for command in [
        ("import", *files),
        ("report", "--start", "2026-03-03T07:30", "--where", "team=nlp"),
        ("job", "48100"),
        ("bill", *week),
        ("forecast", "--on-demand", "4"),
        ("replay",),
        ("reclaim", "--end", "2026-03-06"),
    ]:
        outcome = run(*command, "--format", "json")
        assert outcome.code == 0, outcome.err
    assert sorted(watcher.faults) == []
    assert len(watcher.ran) > 20


def test_a_false_declaration_is_noticed(watcher):
    @stage(reads="", makes={"shown": "n BIGINT"})
    def first(db):
        db.run("CREATE TABLE hidden AS SELECT 1 AS n; CREATE TABLE shown AS FROM hidden")

    @stage(reads="hidden", makes="")
    def second(db):
        db.rows("FROM shown, hidden")

    with Database() as db:
        first(db)
        second(db)
    assert sorted(fault.replace(f"{__name__}.", "") for fault in watcher.faults) == [
        "first: skipped, shown differs in [('n', 'BIGINT'), ('n', 'INTEGER')]",
        "second reads hidden, which is private to first",
        "second reads shown, and does not declare it",
    ]


def test_a_stage_with_no_input_is_skipped_and_leaves_empty_results():
    @stage(reads="given", needs="given", makes={"doubled": "n INTEGER"})
    def double(db):
        db.run("CREATE OR REPLACE TEMP TABLE doubled AS SELECT 2 * sum(n)::INT AS n FROM given")

    with Database() as db:
        db.run("CREATE TABLE given (n INTEGER)")
        double(db)
        assert db.rows("FROM doubled") == []  # the work would have left one row, of null
        db.run("INSERT INTO given VALUES (3)")
        double(db)
        assert db.rows("FROM doubled") == [{"n": 6}]


def test_a_database_sees_nothing_of_the_one_before():
    with Database() as first:
        first.run("CREATE TABLE a (n INT); CREATE TEMP TABLE b (n INT); SET VARIABLE c = 1")
        stale = first.cursor()
    with Database() as second:
        assert second.value("SELECT count(*) FROM duckdb_tables()") == 0
        assert second.value("SELECT getvariable('c')") is None
        with pytest.raises(duckdb.Error):
            stale.run("CREATE TABLE d (n INT)")
