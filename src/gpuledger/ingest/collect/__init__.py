"""From live sources to the store."""

from gpuledger.ingest.collect.choice import collectors
from gpuledger.ingest.collect.rounds import Collected, parse_every_s, parse_past_ms, rounds
from gpuledger.ingest.collect.state import Health, health_by_source

__all__ = [
    "Collected",
    "Health",
    "collectors",
    "health_by_source",
    "parse_every_s",
    "parse_past_ms",
    "rounds",
]
