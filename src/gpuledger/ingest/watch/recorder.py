"""Readings to a samples table, as they are taken, so that a kill loses none."""

import csv
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from gpuledger.errors import InputError
from gpuledger.sources import local_gpus
from gpuledger.sources.local_gpus import COLUMNS, Card, Reading

INTERVAL_S = 1.0
PATIENCE_S = 10.0  # a call to a failing GPU may never return

Listener = Callable[[Sequence[Card], Sequence[Reading]], None]


class Recorder:
    """Reads on a thread of its own: nothing that befalls a GPU or the disk reaches the command."""

    def __init__(
        self, cards: Sequence[Card], path: Path, node: str, job_id: str, listener: Listener
    ) -> None:
        self._cards, self._node, self._job_id, self._listener = cards, node, job_id, listener
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._record, daemon=True)
        self.fault: str | None = None  # why the recording ended early
        try:
            self._file = path.open("x", encoding="utf-8", newline="")
        except OSError as error:
            cause = f"the recording cannot be written: {error.strerror}"
            raise InputError(cause, "Give --save a new file.", file=path) from error
        header = ["time", "node", "gpu", *COLUMNS, "job_id", "gpu_model", "uuid"]
        self._table = csv.DictWriter(self._file, header, lineterminator="\n")
        self._table.writeheader()

    def start(self) -> int:
        """Take the readings from which energy and activity are counted, and give their time."""
        readings = [card.read() for card in self._cards]
        self._first = round(time.time() * 1000), readings
        self._thread.start()
        return self._first[0]

    def stop(self) -> None:
        self._stopping.set()
        self._thread.join(PATIENCE_S)
        if self._thread.is_alive():
            self.fault = "the driver stopped answering"

    def _record(self) -> None:
        try:
            # These tell of the time before the command, which is not its own.
            self._write(*self._first, job_id="")
            last, read_s = False, time.monotonic()
            while not last:
                last = self._stopping.wait(read_s + INTERVAL_S - time.monotonic())
                time.sleep(max(read_s + local_gpus.LEAST_INTERVAL_S - time.monotonic(), 0))
                read_s = time.monotonic()
                readings = [card.read() for card in self._cards]
                self._write(round(time.time() * 1000), readings, self._job_id)
                self._listener(self._cards, readings)
        except OSError as error:
            self.fault = f"it could not be written ({error.strerror})"
        finally:
            with suppress(OSError):
                self._file.close()

    def _write(self, time_ms: int, readings: Sequence[Reading], job_id: str) -> None:
        shared = {"time": f"{time_ms / 1000:.3f}", "node": self._node, "job_id": job_id}
        self._table.writerows(
            {**shared, "gpu": card.index, "gpu_model": card.model, "uuid": card.uuid, **reading}
            for card, reading in zip(self._cards, readings, strict=True)
        )
        self._file.flush()
