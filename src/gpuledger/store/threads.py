"""Spreading work over this machine's cores. NumPy, Arrow and DuckDB let go of Python's lock."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import numpy as np
import pyarrow as pa

Item = TypeVar("Item")
Result = TypeVar("Result")

MAX_THREADS = 6  # each holds a part's samples in memory

# glibc hands freed memory back to the system once twice the largest block that it has freed lies
# unused. Freeing a large one first spares each NumPy temporary the cost of being mapped anew.
np.empty(31 * 2**20, np.uint8)


def in_threads(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Results in order. Items are taken only as threads come free, which bounds memory."""
    threads = min(pa.cpu_count(), MAX_THREADS)
    running: deque[Future[Result]] = deque()
    pool = ThreadPoolExecutor(threads)
    try:
        for item in items:
            running.append(pool.submit(work, item))
            if len(running) > threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
