"""Rounds over all sources: one, or one at each interval."""

import math
import time
from collections.abc import Callable, Iterator, Sequence

from gpuledger.config import Config
from gpuledger.config.settings import zone_of
from gpuledger.errors import InputError
from gpuledger.ingest.collect.one_source import Collected, Progress, collect_source, explained
from gpuledger.ingest.compaction import compact_if_due
from gpuledger.ledger.question import parse_moment
from gpuledger.parsing.durations import DURATION, YEAR_S, duration_s
from gpuledger.sources.live import Collector

MIN_BACKFILL_S = 30


def rounds(
    sources: Sequence[Collector],
    config: Config,
    start_ms: int | None = None,
    every_s: float | None = None,
    progress: Progress = lambda source, what: None,
    done: Callable[[Collected], None] = lambda result: None,
    end_ms: int | None = None,
) -> Iterator[list[Collected]]:
    """Each round's results, once they are committed. With `every_s` there is no last round."""
    if not sources:
        raise InputError(
            "no source is named",
            "Give --slurm, --kubernetes or --prometheus URL, or list sources under `collect` in "
            "gpuledger.yaml. `gpuledger doctor` prints a starter.",
        )
    if end_ms is not None and every_s is not None:
        raise InputError("--end leaves nothing new for --every to read", "Give only one of them.")
    if end_ms is not None and start_ms is not None and end_ms <= start_ms:
        raise InputError("--end is not after --start", "Give the earlier time as --start.")
    budget_s = math.inf if every_s is None else max(every_s / len(sources), MIN_BACKFILL_S)
    while True:
        began_s, results = time.monotonic(), []
        for source in sources:
            results.append(collect_source(source, config, start_ms, budget_s, progress, end_ms))
            done(results[-1])
        # A day must not expire while a source still owes records of it.
        complete = not any(result.error or result.more_to_come for result in results)
        try:
            compact_if_due(config, may_expire=complete)
        except InputError as error:  # what waits is kept, and the next round tries again
            results.append(Collected("compaction", error=explained(error)))
            done(results[-1])
        # No lock is held: the place for whatever reacts to the store.
        yield results
        if every_s is None:
            return
        time.sleep(max(0.0, began_s + every_s - time.monotonic()))


def parse_every_s(text: str) -> float:
    return duration_s(text, "--every", within=("1s", "31d"), short=True)


def parse_past_ms(text: str, option: str, config: Config) -> int:
    """A time, or how long ago."""
    now_s = time.time()
    ago_s = duration_s(text, option) if DURATION.fullmatch(text.strip()) else None
    moment_ms = parse_moment(text if ago_s is None else now_s - ago_s, zone_of(config))
    if not 0 <= now_s - moment_ms / 1000 <= 20.1 * YEAR_S:
        raise InputError(
            f"{option} {text!r} is not in the last 20 years",
            "Give a date such as 2026-03-01, or how long ago, such as 90d.",
        )
    return moment_ms
