"""A consistent copy of a store, made while writers go on."""

import shutil
import sqlite3
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from gpuledger import progress
from gpuledger.errors import InputError
from gpuledger.store import damage, manifest, permissions
from gpuledger.store.manifest import Manifest, StoredFile
from gpuledger.store.snapshot import Snapshot
from gpuledger.store.transaction import sync

MOST_PASSES = 5
_AUDIT_LOG = "reclaim.sqlite"


@dataclass(frozen=True)
class Backup:
    folder: Path
    files: int
    size_bytes: int


def back_up(store: Path, folder: Path) -> Backup:
    """Copy one state of the store into a new folder, and check every file of the copy.

    No lock is taken. The list of files comes last, so a copy that was cut short never opens.
    """
    if not manifest.load(store).files:
        raise InputError("the store is empty", "Choose another with --store.", file=store)
    if folder.resolve().is_relative_to(store.resolve() / "data") or (
        folder.exists() and (not folder.is_dir() or any(folder.iterdir()))
    ):
        raise InputError("a backup needs a new or empty folder", "Name another.", file=folder)
    is_new = not folder.exists()
    try:
        permissions.make_folder(folder)
        with progress.task("Copying the store"):
            return _copy(store, folder)
    except BaseException as error:
        shutil.rmtree(folder / "data", ignore_errors=True)
        for path in folder.glob("*.sqlite*"):
            path.unlink()
        if is_new and folder.is_dir():
            folder.rmdir()
        if not isinstance(error, OSError | sqlite3.Error):
            raise
        cause = f"the backup failed: {getattr(error, 'strerror', None) or error}"
        cure = "Free some space or mend the permissions. The store is as it was."
        raise InputError(cause, cure, file=folder) from error


def _copy(store: Path, folder: Path) -> Backup:
    copied: set[str] = set()
    for passes_left in reversed(range(MOST_PASSES)):
        source = Snapshot(store, manifest.load(store))
        files = {file.path: file for file in source.manifest.files.values()}
        try:
            for path in files.keys() - copied:
                _copy_file(source, files[path], folder)
                copied.add(path)
            break
        except (InputError, FileNotFoundError):
            # A writer may have removed a file that this state lists; the next state lacks it.
            if not passes_left or manifest.load(store).files == source.manifest.files:
                raise
    for path in copied - files.keys():
        (folder / path).unlink()
    if (store / _AUDIT_LOG).exists():
        _copy_database(store / _AUDIT_LOG, folder)
    for each in {(folder / path).parent for path in files} | {folder / "data", folder}:
        sync(each)
    permissions.make_file(folder, folder / manifest.FILE_NAME)
    manifest.commit(folder, Manifest(), source.manifest)
    if manifest.load(folder) != source.manifest:
        raise OSError("the copy of the list of files differs")
    return Backup(folder, len(files), sum(file.size_bytes for file in files.values()))


def _copy_file(source: Snapshot, file: StoredFile, folder: Path) -> None:
    origin, copy = source.path(file), folder / file.path
    permissions.make_file(folder, copy)
    shutil.copyfile(origin, copy)
    sync(copy)
    if not damage.matches_name(copy):
        if damage.matches_name(origin):
            raise OSError(f"the copy of {file.path} differs from it")
        raise source.damaged(file, "has changed")


def _copy_database(path: Path, folder: Path) -> None:
    permissions.make_file(folder, folder / path.name)
    with (
        closing(sqlite3.connect(path, timeout=60)) as original,
        closing(sqlite3.connect(folder / path.name)) as copy,
    ):
        original.backup(copy)
        if copy.execute("PRAGMA integrity_check").fetchall() != [("ok",)]:
            raise OSError(f"{path.name} is damaged")
