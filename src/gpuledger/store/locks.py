"""One process at a time for each kind of action. The store's own lock stays free."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import Timeout

from gpuledger.errors import InputError
from gpuledger.store import manifest, permissions


@contextmanager
def turn(store: Path, topic: str) -> Iterator[bool]:
    """False, at once, while another process has the turn."""
    manifest.check_format(store)
    try:
        lock = permissions.make_lock(store, f"locks/{topic}.lock")
        lock.acquire(timeout=0)
    except Timeout:
        pass
    except OSError as error:
        cause = f"the store cannot be written: {error.strerror}"
        cure = "Mend the permissions: the store remembers what was sent and done."
        raise InputError(cause, cure, file=store) from error
    try:
        yield lock.is_locked
    finally:
        lock.release()
