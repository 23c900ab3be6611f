"""What `watch` shows: a live line on the terminal's last row, then the ledger with its energy."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from statistics import fmean
from typing import TextIO

from gpuledger.catalog import Catalog
from gpuledger.ledger.report_document import report_document
from gpuledger.ledger.results import Report
from gpuledger.render import numbers
from gpuledger.render.document import Document
from gpuledger.sources.local_gpus import Card, Reading

_SAVE, _RESTORE, _ERASE = "\x1b7", "\x1b8", "\x1b[2K"


@dataclass(frozen=True)
class Moment:
    gpus: int
    measured: int
    utilization: float | None  # 0-1
    math: float | None  # share of the peak FLOP/s
    power_w: float | None
    memory_mib: float | None


def words(moment: Moment) -> str:
    gpus = "1 GPU" if moment.gpus == 1 else f"{moment.gpus} GPUs"
    parts = [
        gpus if moment.measured == moment.gpus else f"{moment.measured} of {gpus}",
        f"utilization {numbers.percent(moment.utilization)}",
        f"real math {numbers.percent(moment.math)}",
    ]
    if moment.power_w is not None:
        parts.append(f"{moment.power_w:,.0f} W")
    if moment.memory_mib is not None:
        parts.append(f"{moment.memory_mib / 1024:,.1f} GiB")
    return " | ".join(parts)


def watch_document(report: Report) -> Document:
    """The report, with the energy that the GPUs used."""
    return report_document(report, [Document("Energy", lambda _: [_energy(report)])])


def _energy(report: Report) -> str:
    if (kwh := report.total.energy_kwh) is None:
        return "Energy is unknown: the driver gave no power readings."
    amount = numbers.quantity(kwh, "kWh") if kwh >= 1 else numbers.quantity(1000 * kwh, "Wh")
    return f"The GPUs used {amount}."


class LiveLine:
    """Writes nothing unless the stream is a terminal that this process has in the foreground."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._rows = 0  # the terminal's height when its last row was set aside

    def draw(self, moment: Moment) -> None:
        with suppress(OSError):  # no terminal, or one that has gone
            descriptor = self._stream.fileno()
            columns, rows = os.get_terminal_size(descriptor)
            in_front = os.tcgetpgrp(descriptor) == os.getpgrp()
            if rows < 3 or not in_front or os.environ.get("TERM") == "dumb":
                return
            # Down and up again makes room, and keeps the column of a half-written line.
            room = "\x1bD\x1b[A" if rows != self._rows else ""
            self._rows, text = rows, words(moment)[: columns - 1]
            scroll_above = f"\x1b[1;{rows - 1}r"
            line = f"\x1b[{rows};1H{_ERASE}\x1b[0;7m{text}"
            os.write(descriptor, f"{room}{_SAVE}{scroll_above}{line}{_RESTORE}".encode())

    def close(self) -> None:
        if self._rows:
            with suppress(OSError):
                text = f"{_SAVE}\x1b[r\x1b[{self._rows};1H{_ERASE}{_RESTORE}"
                os.write(self._stream.fileno(), text.encode())


def moment_of(cards: Sequence[Card], readings: Sequence[Reading], catalog: Catalog) -> Moment:
    """Shares are means over the GPUs that give them; a sum needs them all."""

    def given(name: str) -> list[float]:
        return [reading[name] for reading in readings if name in reading]

    def total(name: str) -> float | None:
        return sum(values) if len(values := given(name)) == len(cards) else None

    def mean(share: Callable[[Card, Reading], float | None]) -> float | None:
        known = [value for value in map(share, cards, readings) if value is not None]
        return fmean(known) if known else None

    return Moment(
        gpus=len(cards),
        measured=len(given("utilization")),
        utilization=mean(lambda _, reading: _busy(reading)),
        math=mean(lambda card, reading: _math(card, reading, catalog)),
        power_w=total("power_w"),
        memory_mib=total("memory_used_mib"),
    )


def _busy(reading: Reading) -> float | None:
    return reading["utilization"] / 100 if "utilization" in reading else None


def _math(card: Card, reading: Reading, catalog: Catalog) -> float | None:
    """The ledger's `counters` evidence, for one reading."""
    if (busy := _busy(reading)) is None or "tensor_active" not in reading:
        return None
    gpu, share = catalog.find(card.model), reading["tensor_active"]
    if gpu and gpu.tensor_clock_mhz and "sm_clock_mhz" in reading:
        share *= reading["sm_clock_mhz"] / gpu.tensor_clock_mhz
    return min(share, busy)
