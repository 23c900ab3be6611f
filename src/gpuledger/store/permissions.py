"""Who may use a store: its owner, and its folder's group as far as the folder lets that group.

The umask plays no part, so what one member of the group writes, the others can use,
locks included.
"""

import os
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from gpuledger.errors import InputError
from gpuledger.store import manifest

# What a store keeps at the top of its folder.
_OWN_NAMES = ("data", "locks", "write.lock", "gpuledger.sqlite*", "reclaim.sqlite*")


class LockBusyError(Exception):
    """Another process held the lock all the time that was waited."""


def make_folder(folder: Path) -> None:
    """Make a store's folder for its owner alone. An empty one keeps the rights of its group."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not any(folder.iterdir()):
        _close_folder(folder)


def make_subfolder(store: Path, subfolder: Path) -> None:
    """Make a folder inside the store, and those between, with the store's rights."""
    if subfolder != store and not subfolder.is_dir():
        make_subfolder(store, subfolder.parent)
        subfolder.mkdir(mode=0o700, exist_ok=True)
        give_rights(store, subfolder)


def make_file(store: Path, path: Path) -> None:
    """Make an empty file inside the store, with the store's rights, unless it is there."""
    make_subfolder(store, path.parent)
    with suppress(FileExistsError):
        path.touch(mode=0o600, exist_ok=False)
        give_rights(store, path)


@contextmanager
def locked(store: Path, name: str, wait_s: float) -> Iterator[None]:
    """Hold a lock that all who may write to the store can take. The store's folder is made too."""
    from filelock import FileLock, Timeout  # slow to import, and readers take no lock

    manifest.check_format(store)
    make_folder(store)
    make_file(store, store / name)
    lock = FileLock(store / name, mode=stat.S_IMODE((store / name).stat().st_mode))
    try:
        held = lock.acquire(timeout=wait_s)
    except Timeout as error:
        raise LockBusyError from error
    with held:
        yield


@contextmanager
def try_lock(store: Path, topic: str, wait_s: float = 0) -> Iterator[bool]:
    """Hold a topic's lock, not the store's. Gives False if it is still taken after `wait_s`."""
    with ExitStack() as stack:
        is_ours = True
        try:
            stack.enter_context(locked(store, f"locks/{topic}.lock", wait_s))
        except LockBusyError:
            is_ours = False
        except OSError as error:
            raise unwritable(store, error) from error
        yield is_ours


def unwritable(store: Path, error: OSError, after: str = "") -> InputError:
    """The error for a store that could not be written. `after` follows its cure."""
    cure = "Free some space or mend the permissions, or choose another folder with --store."
    if isinstance(error, PermissionError):
        cure = "Run this as the store's owner with `sudo -u`, or choose another with --store."
    cause = f"the store cannot be written: {error.strerror or error}"
    return InputError(cause, f"{cure} {after}".rstrip(), file=store)


def give_rights(store: Path, path: Path) -> None:
    """Give a new file or folder the group of the store's folder, and that group's rights."""
    if os.name != "posix":
        return
    folder = store.stat()
    group_rights = folder.st_mode & stat.S_IRWXG
    if group_rights and path.stat().st_gid != folder.st_gid:
        try:
            os.chown(path, -1, folder.st_gid)
        except OSError:  # we are not in that group, and ours must not get its rights
            group_rights = 0
    if path.is_dir():
        _set_mode(path, stat.S_IRWXU | group_rights | (stat.S_ISGID if group_rights else 0))
    else:
        _set_mode(path, (stat.S_IRWXU | group_rights) & 0o660)


def remove_others_rights(folder: Path) -> None:
    """Close a store to all but its owner and its group. Files that are not the store's stay."""
    own = {path for name in _OWN_NAMES for path in folder.glob(name)}
    if own == set(folder.iterdir()):
        _close_folder(folder)
    for path in [*own, *folder.glob("data/*"), *folder.glob("data/*/*.parquet")]:
        with suppress(FileNotFoundError):  # a journal, or a replaced file, may just have gone
            _set_mode(path, stat.S_IMODE(path.stat().st_mode) & ~stat.S_IRWXO)


def _close_folder(folder: Path) -> None:
    mode = stat.S_IMODE(folder.stat().st_mode)
    if mode & stat.S_ISVTX and mode & stat.S_IWOTH:  # everybody's, like /tmp
        return
    # SQLite makes its journals itself, and only this bit gives them the folder's group.
    _set_mode(folder, mode & ~stat.S_IRWXO | (stat.S_ISGID if mode & stat.S_IWGRP else 0))


def _set_mode(path: Path, mode: int) -> None:
    # Another member of the group may own it, and some file systems keep no rights.
    with suppress(OSError):
        path.chmod(mode)
