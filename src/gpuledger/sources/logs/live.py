"""Following the training logs that the configuration's globs name."""

import glob
import os
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from zoneinfo import ZoneInfo

from gpuledger.config import Config
from gpuledger.errors import InputError, Notice
from gpuledger.parsing.files import InputFile, ReadOptions
from gpuledger.records.batch import Record
from gpuledger.records.times import Window
from gpuledger.sources.formats import LOGS, format_among
from gpuledger.sources.live import Check, Collector, Cursor, Piece

FILES_IN_A_CURSOR = 200  # it lists every file, so is not saved after each


def log_collectors(config: Config, zone: ZoneInfo | None = None) -> list[Collector]:
    """`zone` is the likeliest of local stamps; the ledger corrects one that fits no attempt."""
    zone = zone or ZoneInfo(config.timezone or "UTC")
    return [LogFollower(config.training.logs, ReadOptions(zone))] if config.training.logs else []


@dataclass(frozen=True)
class LogFollower:
    """A file is read again, whole, once its size or time has changed."""

    patterns: Sequence[str]
    options: ReadOptions
    name: str = "training logs"
    cluster: str | None = None

    def collect(
        self, cursor: Cursor, start_ms: int | None, now_ms: int, end_ms: int | None = None
    ) -> Iterator[Piece]:
        found = {
            path: state for pattern in self.patterns for path, state in _matches(pattern).items()
        }
        read = {path: state for path, state in cursor.get("files", {}).items() if path in found}
        due = [
            path
            for path, state in found.items()
            if read.get(path) != state and (start_ms is None or state[1] >= start_ms)
        ]
        refused = set(cursor.get("refused", ()))
        removed = refused - found.keys()
        yield from (Piece("removed files", [], None, subject=path) for path in removed)
        refused -= removed

        def progress() -> Cursor:
            return {"files": read, "refused": sorted(refused)}

        for count, path in enumerate(due, 1):
            try:
                records = self._records(Path(path))
                refused.discard(path)
            except InputError as error:  # one bad file must not stop the rest
                records = [Notice("unread_log", f"{path} was passed over: {error.cause}.")]
                refused.add(path)
            except (OSError, EOFError, zlib.error):
                continue  # gone, half compressed, or closed to this user, which `check` tells
            read[path] = found[path]
            saved = None if count % FILES_IN_A_CURSOR else progress()
            yield Piece(f"{count:,} of {len(due):,} changed files", records, saved, subject=path)
        if due or removed:
            yield Piece("changed files", [], progress())

    def rewound(self, cursor: Cursor, span: Window) -> Cursor:
        return {}  # it does not say when each file was read

    def check(self) -> Iterator[Check]:
        for pattern in self.patterns:
            paths = _matches(pattern)
            if closed := [path for path in paths if not os.access(path, os.R_OK)]:
                finding = f"{len(closed):,} of {len(paths):,} files cannot be read: {closed[0]}"
                yield Check(self.name, "warning", finding, "Let this user read them.")
            elif paths:
                yield Check(self.name, "ok", f"{pattern} matches {len(paths):,} files")
            else:
                cure = "Correct training.logs, or let this user read the folder."
                yield Check(self.name, "warning", f"{pattern} matches no file", cure)

    def _records(self, path: Path) -> list[Record]:
        """Most jobs' output is no training log."""
        file = InputFile(path, self.options)
        format = format_among(LOGS, file)
        records = format.read(file) if format else ()
        # A log with no step yet will have one.
        return [r for r in records if not (isinstance(r, Notice) and r.code == "no_steps")]


def _matches(pattern: str) -> dict[str, list[int]]:
    """Each file's size, and its time in milliseconds."""
    states = {}
    for name in sorted(glob.iglob(os.path.expanduser(pattern), recursive=True)):  # noqa: PTH111, PTH207
        try:
            if (path := Path(name)).is_file():
                status = path.stat()
                states[str(path.absolute())] = [status.st_size, status.st_mtime_ns // 1_000_000]
        except OSError:
            continue  # removed since it was listed
    return states
