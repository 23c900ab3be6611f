"""Doing a transaction's work on a Ray cluster. Workers write files, and only the driver commits."""

import logging
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pyarrow as pa

from gpuledger.errors import InputError, how_to_install
from gpuledger.store.manifest import Manifest
from gpuledger.store.threads import Item, Result
from gpuledger.store.transaction import Transaction, Workers

RETRIES = 5  # of a task whose worker died

_ADDRESS_CURE = "Run this on a node of the Ray cluster, and give its head's HOST:PORT, or `auto`."
_SAME_EVERYWHERE = (
    "Every Ray node needs this version of gpuledger, and the store and the files at the same paths."
)


@dataclass(frozen=True)
class _Start:
    folder: Path
    manifest: Manifest
    release: str


@contextmanager
def on_ray(address: str | None) -> Iterator[Workers | None]:
    if address is None:
        yield None
        return
    if address != "auto" and ":" not in address:  # for some such, Ray would start a cluster
        raise InputError(f"--ray {address!r} is not an address", _ADDRESS_CURE)
    # Else, under `uv run`, Ray uploads the working folder and builds an environment from it.
    os.environ.setdefault("RAY_ENABLE_UV_RUN_RUNTIME_ENV", "0")
    # Else Ray tries an address where nothing listens for many minutes.
    os.environ.setdefault("RAY_NUM_REDIS_GET_RETRIES", "1")
    os.environ.setdefault("RAY_py_gcs_connect_timeout_s", "5")
    try:
        import ray
    except ImportError:
        raise InputError("--ray needs Ray", how_to_install("ray")) from None
    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (ConnectionError, RuntimeError, ValueError) as error:
        raise InputError(f"no Ray cluster answers at {address}", _ADDRESS_CURE) from error
    try:
        yield _RayWorkers(ray)
    finally:
        ray.shutdown()


class _RayWorkers:
    def __init__(self, ray: Any) -> None:
        self._ray = ray
        self._task = ray.remote(max_retries=RETRIES, scheduling_strategy="SPREAD")(_work_apart)

    def run(
        self,
        transaction: Transaction,
        work: Callable[[Transaction, Item], Result],
        items: Sequence[Item],
    ) -> Iterator[Result]:
        ray, listed, before = self._ray, transaction.manifest, transaction.manifest.copy()
        start = ray.put(_Start(transaction.folder.absolute(), before, version("gpuledger")))
        shared_work = ray.put(work)
        for task in [self._task.remote(start, shared_work, item) for item in items]:
            result, changed, dropped, created = self._result_of(task)
            transaction.created |= created
            listed.files |= changed.files
            listed.notices |= changed.notices
            for kind, part in dropped:
                transaction.drop(kind, part)
            yield result

    def _result_of(self, task: Any) -> Any:
        try:
            outcome = self._ray.get(task)
        except self._ray.exceptions.RayError as error:
            cause = f"a task failed on Ray: {str(error).strip().splitlines()[-1]}"
            raise InputError(cause, f"{_SAME_EVERYWHERE} The store is as it was.") from error
        if isinstance(outcome, Exception):
            raise outcome
        return outcome


def _work_apart(start: _Start, work: Callable[[Transaction, Any], Any], item: Any) -> Any:
    """The result and what was written, or the error that the driver is to raise."""
    if (release := version("gpuledger")) != start.release:
        return InputError(f"a Ray node has gpuledger {release}", _SAME_EVERYWHERE)
    if not start.folder.is_dir():
        return InputError("a Ray node does not see the store", _SAME_EVERYWHERE, file=start.folder)
    pa.set_cpu_count(1)  # Ray runs a task for each core
    own, before = Transaction(start.folder, start.manifest.copy()), start.manifest
    try:
        result = work(own, item)
        own.sync_folders()
    except (InputError, OSError) as error:
        return error
    files = {key: file for key, file in own.manifest.files.items() if before.files.get(key) != file}
    changed = Manifest(files, notices=own.manifest.notices - before.notices)
    return result, changed, before.files.keys() - own.manifest.files.keys(), own.created
