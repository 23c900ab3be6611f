"""The made-up cluster's hardware and outages. Times are seconds since the week began."""

from dataclasses import dataclass
from datetime import UTC, datetime

NAME = "demo"
WEEK_START = datetime(2026, 3, 2, tzinfo=UTC)  # a Monday
HOUR_S = 3600
WEEK_S = 168 * HOUR_S
GPUS_PER_NODE = 8


@dataclass(frozen=True)
class Model:
    gres: str
    driver_name: str
    queues: tuple[str, ...]
    idle_w: float
    limit_w: float
    boost_mhz: float
    loaded_mhz: float  # what the power limit leaves under heavy tensor work


H100 = Model("h100", "NVIDIA H100 80GB HBM3", ("train",), 72, 700, 1980, 1755)
A100 = Model("a100", "NVIDIA A100-SXM4-80GB", ("dev", "inference", "hpc"), 58, 400, 1410, 1380)


@dataclass(frozen=True)
class Node:
    name: str
    model: Model
    has_exporter: bool
    has_profiling: bool


NODES = tuple(
    Node(
        f"gpu{number:02}",
        H100 if number <= 24 else A100,
        has_exporter=number not in (14, 30),
        has_profiling=number not in (19, 20, 32),
    )
    for number in range(1, 33)
)


@dataclass(frozen=True)
class Outage:
    """No job is placed across a planned outage; an unplanned one kills the jobs on its node."""

    node: str
    start_s: int
    end_s: int
    planned: bool
    reason: str


OUTAGES = (
    Outage("gpu07", 33 * HOUR_S + 740, 81 * HOUR_S, False, "Xid 79: GPU fell off the bus"),
    Outage("gpu11", 110 * HOUR_S + 2100, 119 * HOUR_S, False, "Not responding"),
    Outage("gpu22", 131 * HOUR_S + 420, WEEK_S + HOUR_S, False, "Uncorrectable ECC errors"),
    *(
        Outage(f"gpu{number}", 56 * HOUR_S, 66 * HOUR_S, True, "Firmware update")
        for number in (21, 22, 23, 24, 31, 32)
    ),
)
