"""One process at a time for each kind of action. The store's own lock stays free."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import Timeout

from gpuledger.errors import InputError
from gpuledger.store import manifest, permissions


@contextmanager
def try_lock(store: Path, topic: str, wait_s: float = 0) -> Iterator[bool]:
    """Hold a topic's lock. Gives False if another process still holds it after `wait_s`."""
    manifest.check_format(store)
    try:
        lock = permissions.make_lock(store, f"locks/{topic}.lock")
        lock.acquire(timeout=wait_s)
    except Timeout:
        pass
    except OSError as error:
        cause = f"the store cannot be written: {error.strerror}"
        cure = "Mend the permissions, or choose another folder with --store."
        raise InputError(cause, cure, file=store) from error
    try:
        yield lock.is_locked
    finally:
        lock.release()
