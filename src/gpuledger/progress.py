"""How long work says what it is doing. It costs nothing unless the command line is watching."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TypeVar

Item = TypeVar("Item")


@dataclass(eq=False)
class Task:
    """The work may change any of these as it goes."""

    what: str  # such as "Reading sacct.txt"
    total: int | None = None
    done: int = 0


@dataclass
class Watcher:
    """Whoever draws the tasks. While it holds the lock, nothing else writes to the terminal."""

    wipe: Callable[[], None]
    tasks: list[Task] = field(default_factory=list)  # the outermost first
    lock: threading.RLock = field(default_factory=threading.RLock)


# For each thread, so that a server's requests and rounds show nothing on its terminal.
_local = threading.local()


def watch(watcher: Watcher | None) -> None:
    _local.watcher = watcher


def watcher() -> Watcher | None:
    return getattr(_local, "watcher", None)


@contextmanager
def task(what: str, total: int | None = None) -> Iterator[Task]:
    one, watching = Task(what, total), watcher()
    if watching:
        watching.tasks.append(one)
    try:
        yield one
    finally:
        if watching:
            with watching.lock:
                watching.tasks.remove(one)
                if not watching.tasks:
                    watching.wipe()


def each(items: Sequence[Item], what: str | Callable[[Item], str]) -> Iterator[Item]:
    """The items, as a task that counts those that are done."""
    with task("" if callable(what) else what, len(items)) as one:
        for one.done, item in enumerate(items):
            if callable(what):
                one.what = what(item)
            yield item


@contextmanager
def paused() -> Iterator[None]:
    """For writing to the terminal while a task may be under way."""
    if (watching := watcher()) is None:
        yield
        return
    with watching.lock:
        watching.wipe()
        yield
