"""Recording this machine's GPUs while a command runs, or until a signal says to stop.

Readings go to a table of samples as they are taken, so that a kill loses none.
"""

import csv
import os
import signal
import socket
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from gpuledger.errors import InputError
from gpuledger.records.times import Window
from gpuledger.sources import local_gpus
from gpuledger.sources.local_gpus import COLUMNS, Card, Reading, find_cards, visible_cards

INTERVAL_S = 1.0
PATIENCE_S = 10.0  # a call to a failing GPU may never return

Listener = Callable[[Sequence[Card], Sequence[Reading]], None]

_POLL_S = 0.02
_SI_KERNEL = 0x80  # the origin of a signal that was typed at the terminal


class StartError(InputError):
    def __init__(self, program: str, error: OSError) -> None:
        self.exit_code = 127 if isinstance(error, FileNotFoundError) else 126  # as a shell's
        cure = "Give the program and its arguments unquoted: gpuledger watch -- python train.py"
        super().__init__(f"{program!r} cannot be run: {error.strerror}", cure)


class Signals:
    """Holds the signals that would otherwise end this process before it has reported."""

    def __init__(self) -> None:
        self.stops = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT}
        # One that is ignored, as under nohup, stays so for the command too.
        self.numbers = [
            number
            for number in (*self.stops, signal.SIGUSR1, signal.SIGUSR2)
            if signal.getsignal(number) != signal.SIG_IGN
        ]
        self.held: list[int] = []

    def next(self) -> tuple[int | None, bool]:
        """A signal, if one comes soon, and whether it was typed."""
        if self.held:
            return self.held.pop(0), False
        if info := signal.sigtimedwait(self.numbers, _POLL_S):
            keyed = info.si_signo in (signal.SIGINT, signal.SIGQUIT)
            return info.si_signo, keyed and info.si_code == _SI_KERNEL
        return None, False


@contextmanager
def holding_signals() -> Iterator[Signals]:
    if not hasattr(signal, "sigtimedwait"):
        cure = "Elsewhere, give a log of `nvidia-smi` to `gpuledger report`."
        raise InputError("watch runs on Linux only", cure)
    signals = Signals()
    before = {
        number: signal.signal(number, lambda caught, _: signals.held.append(caught))
        for number in signals.numbers
    }
    try:
        yield signals
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def run_command(command: Sequence[str], signals: Signals) -> int:
    """Its exit code, or 128 plus the signal that ended it."""
    try:
        child = subprocess.Popen(command, close_fds=False)
    except OSError as error:
        raise StartError(command[0], error) from error
    while (code := child.poll()) is None:
        number, typed = signals.next()
        # The terminal sent Ctrl-C to the command too, and trainers take a second as "don't save".
        if number and not typed:
            child.send_signal(number)
    return code if code >= 0 else 128 - code


def wait_for_stop(signals: Signals) -> None:
    while signals.next()[0] not in signals.stops:
        pass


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


@dataclass(frozen=True)
class Run:
    samples: Path
    window: Window
    node: str
    cards: Sequence[Card]
    command: Sequence[str]  # empty: it recorded until stopped
    job_id: str
    exit_code: int
    warnings: list[str]


def record(
    command: Sequence[str], samples: Path, listener: Listener, on_waiting: Callable[[], None]
) -> Run:
    node, exit_code = socket.gethostname(), 0
    job_id = f"watch-{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}" if command else ""
    cards = visible_cards(find_cards(), os.environ)
    for card in cards if command else ():
        card.leave_out_present_programs()
    with holding_signals() as signals:
        recorder = Recorder(cards, samples, node, job_id, listener)
        start_ms = recorder.start()
        try:
            if command:
                exit_code = run_command(command, signals)
            else:
                on_waiting()
                wait_for_stop(signals)
        except StartError:
            samples.unlink()
            raise
        finally:
            end_ms = max(round(time.time() * 1000), start_ms + 1)
            recorder.stop()
    warnings = list(_of_cards(cards))
    if recorder.fault:
        warnings.append(f"The recording ended early: {recorder.fault}. The rest is unmeasured.")
    window = Window(start_ms, end_ms)
    return Run(samples, window, node, cards, command, job_id, exit_code, warnings)


def _of_cards(cards: Sequence[Card]) -> Iterator[str]:
    faults: dict[str, list[str]] = {}
    for card in cards:
        if card.fault:
            text = f"utilization could not be read ({card.fault}). That time is unmeasured."
        elif card.others and card.others.seen_working:
            text = (
                "a program that was there before the command did work too, and that time is "
                "unmeasured. CUDA_VISIBLE_DEVICES chooses the GPUs."
            )
        elif card.counters and card.counters.fault:
            text = f"{card.counters.fault}. Without them, real math is unknown."
        else:
            continue
        faults.setdefault(text, []).append(str(card.index))
    return (f"GPU {', '.join(numbers)}: {text}" for text, numbers in faults.items())
