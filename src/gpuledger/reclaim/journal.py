"""The audit log, and where each job stands. A step is on disk before the next is taken."""

import json
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

from gpuledger.errors import InputError
from gpuledger.reclaim.results import Entry
from gpuledger.reclaim.rules import Notice
from gpuledger.reclaim.workloads import Attempt, Workload
from gpuledger.records.times import DAY_MS
from gpuledger.store import freed, manifest, permissions

_KEPT_MS = 31 * DAY_MS
_SCHEMA = f"""
    CREATE TABLE IF NOT EXISTS log (
        time_ms INTEGER, cluster TEXT, job_id TEXT, attempt TEXT, step TEXT, detail TEXT);
    CREATE INDEX IF NOT EXISTS log_by_attempt ON log (attempt);
    CREATE TABLE IF NOT EXISTS cases (attempt TEXT PRIMARY KEY, saved_ms INTEGER, state TEXT);
    CREATE TABLE IF NOT EXISTS intents (attempt TEXT PRIMARY KEY, subject TEXT, confirmed INTEGER);
    {freed.SCHEMA};
"""


@dataclass
class Case:
    """Where one workload stands between runs. It is stored as JSON, under these field names."""

    notice: Notice | None = None
    borne_out_ms: int = 0  # when it was last found idle or hung
    fate: str | None = None  # what the notice said would be done
    requests: list[str] = field(default_factory=list)  # those that stand, and were answered
    reply: str | None = None  # not yet delivered
    extended_until_ms: int = 0
    extended_ms: int = 0  # in all
    forgiven: bool = False  # a malformed request has restarted the grace period
    comment: str = ""  # the owner's own, as last seen


def now_ms() -> int:
    return time.time_ns() // 1_000_000


class Journal:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def cases(self) -> dict[str, Case]:
        def read(text: str) -> Case:
            state = json.loads(text)
            return Case(**state | {"notice": state["notice"] and Notice(**state["notice"])})

        return {
            key: read(text) for key, text in self._db.execute("SELECT attempt, state FROM cases")
        }

    def save(self, workload: Workload, case: Case, step: str = "", detail: str = "") -> None:
        with self._db:
            row = workload.key, now_ms(), json.dumps(asdict(case))
            self._db.execute("REPLACE INTO cases VALUES (?, ?, ?)", row)
            self._db.execute("DELETE FROM cases WHERE saved_ms < ?", [now_ms() - _KEPT_MS])
            if step:
                self._log(workload, step, detail)

    def note(self, workload: Workload, step: str, detail: str) -> None:
        """Log a step, unless it is the workload's last entry, as it would be in every run."""
        query = "SELECT step, detail FROM log WHERE attempt = ? ORDER BY rowid DESC LIMIT 1"
        if self._db.execute(query, [workload.key]).fetchone() != (step, detail):
            with self._db:
                self._log(workload, step, detail)

    def claim(self, workload: Workload, detail: str) -> bool:
        """Record the intent to act. True for one caller only, whatever becomes of that one."""
        with self._db:
            row = workload.key, json.dumps([asdict(attempt) for attempt in workload.attempts])
            new = self._db.execute("INSERT OR IGNORE INTO intents VALUES (?, ?, 0)", row).rowcount
            if new:
                self._log(workload, "intent", detail)
        return bool(new)

    def is_claimed(self, workload: Workload) -> bool:
        query = "SELECT 1 FROM intents WHERE attempt = ?"
        return self._db.execute(query, [workload.key]).fetchone() is not None

    def withdraw(self, workload: Workload, step: str, detail: str) -> None:
        """Take back an intent that certainly had no effect, so that a later run may try again."""
        with self._db:
            self._db.execute("DELETE FROM intents WHERE attempt = ?", [workload.key])
            self._log(workload, step, detail)

    def confirm(self, workload: Workload) -> None:
        """It has let go. If that was our doing, reports count it among the savings."""
        acted_ms, notice = self.acted_ms(workload), self.cases().get(workload.key, Case()).notice
        with self._db:
            if acted_ms and notice:
                freed.add(
                    self._db,
                    (
                        freed.Freed(a.cluster, a.job_id, a.start_ms, notice.still_from_ms, acted_ms)
                        for a in workload.attempts
                    ),
                )
            self._db.execute("UPDATE intents SET confirmed = 1 WHERE attempt = ?", [workload.key])
            self._log(workload, "confirmed", "It no longer holds its GPUs.")

    def unconfirmed(self) -> list[Workload]:
        """The workloads with an intent to free them, which have not yet been seen to let go."""
        rows = self._db.execute("SELECT subject FROM intents WHERE NOT confirmed")
        return [Workload([Attempt(**each) for each in json.loads(text)]) for (text,) in rows]

    def acted_ms(self, workload: Workload) -> int | None:
        """When the scheduler accepted the order to free it; None if it has not."""
        query = "SELECT max(time_ms) FROM log WHERE attempt = ? AND step = 'acted'"
        found: int | None = self._db.execute(query, [workload.key]).fetchone()[0]
        return found

    def entries(self) -> list[Entry]:
        return [Entry(*row) for row in self._db.execute("SELECT * FROM log ORDER BY rowid")]

    def rewrite(self, edit: Callable[[str | None, str], str]) -> None:
        """Pass every text through `edit`, with its job's id, and leave no old one on the disk."""
        self._db.create_function("edit", 2, lambda job_id, text: text and edit(job_id, text))
        job_of = "(SELECT job_id FROM log WHERE log.attempt = {}.attempt)"
        with self._db:
            self._db.execute(f"UPDATE cases SET state = edit({job_of.format('cases')}, state)")
            self._db.execute("UPDATE freed SET job_id = edit(job_id, job_id)")
            self._db.execute("UPDATE intents SET subject = edit(NULL, subject)")
            self._db.execute(
                "UPDATE log SET job_id = edit(job_id, job_id), detail = edit(job_id, detail)"
            )
        self._db.execute("VACUUM")

    def _log(self, workload: Workload, step: str, detail: str) -> None:
        row = now_ms(), workload.lead.cluster, workload.lead.job_id, workload.key, step, detail
        self._db.execute("INSERT INTO log VALUES (?, ?, ?, ?, ?, ?)", row)


@contextmanager
def open_journal(store: Path, *, create: bool) -> Iterator[Journal]:
    """Open a store's journal. Without `create`, a missing one reads as empty."""
    manifest.check_format(store)
    path = store / freed.FILE_NAME
    if create:
        with suppress(OSError):  # SQLite then fails too, and says why
            permissions.make_folder(store)
            permissions.make_file(store, path)
    try:
        place = path if create or path.exists() else ":memory:"
        with closing(sqlite3.connect(place, timeout=60)) as db:
            db.executescript(_SCHEMA)
            yield Journal(db)
    except sqlite3.Error as error:
        cure = "Check the disk and the permissions. Nothing is freed that cannot be logged."
        raise InputError(f"the audit log cannot be used: {error}", cure, file=path) from error
