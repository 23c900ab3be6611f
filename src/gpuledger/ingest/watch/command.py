"""Waiting for a command, or for a signal to stop, as a transparent wrapper."""

import signal
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from gpuledger.errors import InputError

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
