"""The latest readings of all the GPUs, summed up for the live line."""

from collections.abc import Callable, Sequence
from statistics import fmean

from gpuledger.catalog import Catalog
from gpuledger.ingest.watch.document import Moment
from gpuledger.sources.local_gpus import Card, Reading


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
