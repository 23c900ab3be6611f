"""Draws the tasks under way on standard error, if that is a terminal and they take a while."""

import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from gpuledger import progress
from gpuledger.render.text import printable

if TYPE_CHECKING:
    from rich.live import Live

DELAY_S = 1.0
_TICK_S = 0.1
_CLOCK_WIDTH, _BAR_WIDTH, _COUNT_WIDTH = 11, 15, 18  # the gaps count with the clock


@contextmanager
def shown() -> Iterator[None]:
    if not (sys.stderr and sys.stderr.isatty()) or os.environ.get("TERM") in ("dumb", "unknown"):
        yield
        return
    lines = _Lines()
    progress.watch(lines.watcher)
    threading.Thread(target=lines.run, daemon=True).start()
    try:
        yield
    finally:
        with progress.paused():
            lines.stopped.set()
        progress.watch(None)


class _Lines:
    def __init__(self) -> None:
        self.watcher, self.stopped = progress.Watcher(self._wipe), threading.Event()
        self._live: Live | None = None

    def run(self) -> None:
        began_s = busy_s = time.monotonic()
        while not self.stopped.wait(_TICK_S):
            with self.watcher.lock, suppress(OSError):  # the terminal may have gone
                now_s, tasks = time.monotonic(), list(self.watcher.tasks)
                if not tasks:
                    # After a rest, as between rounds of collecting, the delay begins again.
                    began_s = now_s if now_s - busy_s > DELAY_S else began_s
                    continue
                busy_s = now_s
                if now_s - began_s >= DELAY_S and not self.stopped.is_set() and _in_foreground():
                    self._draw(tasks, now_s - began_s)

    def _draw(self, tasks: list[progress.Task], elapsed_s: float) -> None:
        from rich.console import Console
        from rich.live import Live
        from rich.progress_bar import ProgressBar
        from rich.table import Column, Table
        from rich.text import Text

        if self._live is None:
            self._live = Live(
                console=Console(stderr=True),
                auto_refresh=False,
                transient=True,
                redirect_stdout=False,
                redirect_stderr=False,
            )
            self._live.start()
            self._live.console.show_cursor()  # or a kill would leave it hidden
        has_bars = any((task.total or 0) > 1 for task in tasks)
        width = self._live.console.width
        room = max(width - _CLOCK_WIDTH - (_BAR_WIDTH + _COUNT_WIDTH) * has_bars, 20)
        rows = Table.grid(*(Column(no_wrap=True) for _ in range(4)), padding=(0, 2))
        for task in tasks:
            what = Text(printable(task.what))
            what.truncate(room)
            clock = f"{int(elapsed_s) // 60}:{int(elapsed_s) % 60:02}" * (task is tasks[0])
            if (total := task.total) and total > 1:
                bar = ProgressBar(total, task.done, _BAR_WIDTH)
                rows.add_row(Text(clock, "dim"), what, bar, f"{task.done:,} of {total:,}")
            else:
                rows.add_row(Text(clock, "dim"), what)
        self._live.update(rows, refresh=True)

    def _wipe(self) -> None:
        live, self._live = self._live, None
        if live:
            with suppress(OSError):
                live.stop()


def _in_foreground() -> bool:
    """A command that was sent to the background must not draw over the prompt."""
    try:
        return os.tcgetpgrp(sys.stderr.fileno()) == os.getpgrp()
    except (OSError, AttributeError):  # not this process's terminal, or not POSIX
        return True
