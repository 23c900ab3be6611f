"""One recording, from opening the driver to the last reading."""

import os
import socket
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from gpuledger.ingest.watch.command import StartError, holding_signals, run_command, wait_for_stop
from gpuledger.ingest.watch.recorder import Listener, Recorder
from gpuledger.records.times import Window
from gpuledger.sources.local_gpus import Card, find_cards, visible_cards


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
