"""Which GPU each of the scheduler's numbers means, node by node, as far as evidence settles it.

Slurm may number a node's GPUs otherwise than the driver, whose numbers telemetry carries.
In a `Proof`, GPUs are counted from 0, and a set of numbers is a mask of bits.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, NamedTuple

import pyarrow as pa

from gpuledger.ledger.resolve import uses
from gpuledger.records.times import DAY_MS, DUSK_MS
from gpuledger.store.database import Database
from gpuledger.store.snapshot import Snapshot
from gpuledger.store.stages import sql_stage, stage

# A vote weighs 2 against a number that no job held, and 1 against that of another job.
WEIGHT_TO_RULE_OUT = 4
WEIGHT_TO_REFUTE = 2
_MOST_BITS = 62
_MOST_LISTED_GPUS = 1024
_TEXTS = pa.list_(pa.string())
# One row for each node, scheme (see stated_numbers.sql) and time in which nothing more was learnt.
# `numbers[i]` means `slots[i]`, or another slot of the same cell; a number that is left out may
# mean any GPU that is left out.
_SCHEMA = pa.schema(
    {
        "node_id": pa.int64(),
        "scheme": pa.string(),
        "start_ms": pa.int64(),
        "end_ms": pa.int64(),
        "numbers": _TEXTS,
        "slots": _TEXTS,
        "cells": pa.list_(pa.int32()),
        "gpus": pa.int32(),
        "basis": pa.string(),  # trusted, autodetect, minor_numbers, jobs or none
    }
)
_BITS = pa.schema(
    {"node_id": pa.int64(), "scheme": pa.string(), "number": pa.string(), "bit": pa.int64()}
)
_EVENTS = """
    SELECT node_id, scheme, time_ms, slot, possible, held FROM votes
    UNION ALL BY NAME
    FROM boots JOIN (SELECT DISTINCT node_id, scheme FROM number_bits) USING (node_id)
    ORDER BY time_ms, slot, possible, held"""


class Cell(NamedTuple):
    """These numbers mean these GPUs, in an unknown order."""

    numbers: int
    gpus: tuple[int, ...]


class Known(NamedTuple):
    """What holds from a moment until the next such."""

    start_ms: int
    cells: list[Cell]
    basis: str


class Proof:
    """`history` is what is known at each time. What jobs settle holds from that UTC day's start."""

    def __init__(self, gpus: int, numbers: int, start_ms: int) -> None:
        self._all = (1 << numbers) - 1
        self._nothing_known = [self._all] * gpus
        self._stated, self._basis = self._nothing_known, "none"
        self.history: list[Known] = []
        self._first_ms = start_ms
        self.forget(start_ms)

    def state(self, time_ms: int, allowed: Sequence[int] | None, basis: str) -> None:
        """From now on, the configuration allows each GPU these numbers."""
        stated = list(allowed) if allowed else self._nothing_known
        if stated != self._stated:
            self._stated, self._basis = stated, basis
            self.forget(time_ms)

    def forget(self, time_ms: int) -> None:
        """Start again from what is stated."""
        self._since_ms = max(time_ms, self._first_ms)
        self._allowed = list(self._stated)
        self._against: Counter[tuple[int, int]] = Counter()
        self._objections = [0] * len(self._stated)
        self._agreed_ms = [self._since_ms] * len(self._stated)
        self._note(self._since_ms, _cells(self._allowed, self._all) or [], self._basis)

    def hear(self, time_ms: int, gpu: int, possible: int, held: int) -> None:
        """A use of the GPU began and ended with jobs of the `possible` numbers."""
        allowed = self._allowed[gpu]
        if not allowed & possible:
            self._objections[gpu] += 1 if allowed & held else 2
            if self._objections[gpu] >= WEIGHT_TO_REFUTE:
                self._refute(gpu)
            return
        # Jobs that began and ended together fit either order, and bear out neither.
        if not possible & self._all & ~allowed:
            self._objections[gpu], self._agreed_ms[gpu] = 0, time_ms
        doubted = allowed & ~possible
        while doubted:
            number = doubted & -doubted
            doubted ^= number
            self._against[gpu, number] += 1 if number & held else 2
            if self._against[gpu, number] >= WEIGHT_TO_RULE_OUT:
                self._allowed[gpu] ^= number
        if self._allowed[gpu] == allowed:
            return
        if (cells := _cells(self._allowed, self._all)) is None:
            self._stated, self._basis = self._nothing_known, "none"
            self.forget(time_ms // DAY_MS * DAY_MS)
        elif cells != self.history[-1].cells:
            self._note(max(self._since_ms, time_ms // DAY_MS * DAY_MS), cells, "jobs")

    def _refute(self, gpu: int) -> None:
        """Nothing is known since the GPU last bore the numbering out, whatever is stated."""
        self._stated, self._basis = self._nothing_known, "none"
        self.forget(self._agreed_ms[gpu])

    def _note(self, start_ms: int, cells: list[Cell], basis: str) -> None:
        while self.history and self.history[-1].start_ms >= start_ms:
            self.history.pop()
        if not self.history or self.history[-1][1:] != (cells, basis):
            self.history.append(Known(start_ms, cells, basis))


def _cells(allowed: list[int], numbers: int) -> list[Cell] | None:
    """The sets of numbers that as many GPUs must share; None where more GPUs would have to.

    A cell's numbers are taken out of what the other GPUs are allowed.
    """
    cells, left = [], list(range(len(allowed)))
    while left:
        for mask in sorted({numbers, *(allowed[gpu] for gpu in left)}, key=int.bit_count):
            gpus = tuple(gpu for gpu in left if not allowed[gpu] & ~mask)
            if len(gpus) > mask.bit_count():
                return None
            if len(gpus) == mask.bit_count():
                break
        else:
            break
        cells.append(Cell(mask, gpus))
        left, numbers = [gpu for gpu in left if gpu not in gpus], numbers & ~mask
        for gpu in left:
            allowed[gpu] &= numbers
    return sorted(cells)


@dataclass
class _Node:
    """One scheme of numbers on one node, with its `slots` and all its `numbers` in order."""

    node_id: int
    scheme: str
    numbers: list[str]
    slots: list[str]
    smallest_job: int
    has_mig: bool
    listed_gpus: int
    start_ms: int
    facts: list[dict[str, Any]] = field(default_factory=list)  # rows of numbering_facts

    def __post_init__(self) -> None:
        self.slots.sort(key=_naturally)
        count = max(len(self.slots), min(self.listed_gpus, _MOST_LISTED_GPUS))
        if self.scheme == "index":
            self.numbers = sorted({*self.numbers, *map(str, range(count))}, key=_naturally)
        else:  # no label is seen on a GPU without telemetry
            self.numbers = self.slots + [f"unseen {n}" for n in range(len(self.slots), count)]
        self._gpus = {slot: gpu for gpu, slot in enumerate(self.slots)}
        self._proof = Proof(len(self.slots), len(self.numbers), self.start_ms)
        self._gpu_order: str | None = None
        self._by_minor: list[str] = []

    @property
    def can_learn(self) -> bool:
        return self.smallest_job < len(self.numbers) <= _MOST_BITS

    def hear(self, time_ms: int, slot: str | None, possible: int, held: int) -> None:
        """A vote or, without a slot, a boot."""
        if self.facts:
            self._read_facts(time_ms)
        if slot is None:
            self._proof.forget(time_ms)
        else:
            self._proof.hear(time_ms, self._gpus[slot], possible, held)

    def trusted(self) -> Iterator[dict[str, Any]]:
        """A number may then mean a GPU that has no telemetry."""
        if self.scheme == "label" or all(slot.isdecimal() for slot in self.slots):
            numbers = sorted({*self.numbers, *self.slots}, key=_naturally)
            row = self._row(Known(self.start_ms, [], "trusted"), DUSK_MS)
            yield row | {"numbers": numbers, "slots": numbers, "cells": list(range(len(numbers)))}
        else:
            yield from self.rows()

    def rows(self) -> Iterator[dict[str, Any]]:
        self._read_facts(DUSK_MS)
        for known, following in pairwise([*self._proof.history, Known(DUSK_MS, [], "")]):
            yield self._row(known, following.start_ms)

    def _row(self, known: Known, end_ms: int) -> dict[str, Any]:
        return {
            "node_id": self.node_id,
            "scheme": self.scheme,
            "start_ms": known.start_ms,
            "end_ms": end_ms,
            "numbers": [number for cell in known.cells for number in self._numbers_of(cell)],
            "slots": [self.slots[gpu] for cell in known.cells for gpu in cell.gpus],
            "cells": [place for place, cell in enumerate(known.cells) for _ in cell.gpus],
            "gpus": len(self.numbers),
            "basis": known.basis,
        }

    def _numbers_of(self, cell: Cell) -> list[str]:
        return [number for bit, number in enumerate(self.numbers) if cell.numbers >> bit & 1]

    def _read_facts(self, until_ms: int) -> None:
        while self.facts and self.facts[0]["time_ms"] <= until_ms:
            fact = self.facts.pop(0)
            if fact["gpu_order"]:
                self._gpu_order = fact["gpu_order"]
            else:
                self._by_minor = fact["by_minor"]
            basis = "autodetect" if self._gpu_order == "driver" else "minor_numbers"
            self._proof.state(fact["time_ms"], self._allowed(), basis)

    def _allowed(self) -> list[int] | None:
        """The numbers that gres.conf and the minor numbers leave each GPU.

        Slurm counts a node's GPUs in the driver's order or in that of their minor numbers. A label
        may follow either, as a site's prolog may translate.
        """
        counted = [str(number) for number in range(self.listed_gpus)]
        if self.has_mig or len(self.numbers) != len(counted):
            return None
        by_driver = set(self.slots) <= set(counted)
        same = [1 << self.numbers.index(slot) for slot in self.slots] if by_driver else None
        if self._gpu_order == "driver":
            return same
        if len(self._by_minor) != len(counted):
            return None
        minor = [1 << self._by_minor.index(slot) for slot in self.slots]
        if self._gpu_order == "minor" and self.scheme == "index":
            return minor
        return same and [one | other for one, other in zip(same, minor, strict=True)]


_state_numbers = sql_stage(
    __package__,
    "stated_numbers.sql",
    reads="holdings lanes label_spans",
    makes={
        "stated_numbers": """node_id BIGINT, scheme VARCHAR, numbers VARCHAR[], start_ms BIGINT,
            end_ms BIGINT"""
    },
    needs="lanes",
)


def resolve_numbering(db: Database, store: Snapshot, trust: bool | None) -> None:
    """Make `numbering`. `trust` is the setting `trust_gpu_indices`."""
    _state_numbers(db)
    if db.is_empty("stated_numbers"):
        uses.drop_uses(store)
        _number_nodes.skip(db)
    else:
        _number_nodes(db, store, trust)


@stage(
    reads="""stated_numbers lanes capacity node_records stored_sample_days stored_series lane_series
        holdings label_attempts downtime""",
    makes={
        "numbering": """node_id BIGINT, scheme VARCHAR, start_ms BIGINT, end_ms BIGINT,
            numbers VARCHAR[], slots VARCHAR[], cells INT[], gpus INT, basis VARCHAR"""
    },
    shared=True,
)
def _number_nodes(db: Database, store: Snapshot, trust: bool | None) -> None:
    db.script(__package__, "numbering.sql")
    facts = defaultdict(list)
    for fact in db.rows("FROM numbering_facts ORDER BY time_ms, gpu_order"):
        facts[fact["node_id"]].append(fact)
    nodes = [
        _Node(**row, facts=list(facts[row["node_id"]])) for row in db.rows("FROM numbered_nodes")
    ]
    if not trust and (learning := [node for node in nodes if node.can_learn]):
        _count_votes(db, store, learning)
    else:
        uses.drop_uses(store)
    rows = (row for node in nodes for row in (node.trusted() if trust else node.rows()))
    db.view_rows("numbering_rows", rows, _SCHEMA)
    db.run("CREATE TABLE numbering AS FROM numbering_rows")


def _count_votes(db: Database, store: Snapshot, nodes: Sequence[_Node]) -> None:
    bits = (
        {"node_id": node.node_id, "scheme": node.scheme, "number": number, "bit": 1 << place}
        for node in nodes
        for place, number in enumerate(node.numbers)
    )
    db.view_rows("number_bits", bits, _BITS)
    db.view("uses", uses.read_uses(store))
    db.script(__package__, "numbering_votes.sql", reboot_ms=uses.SHORTEST_REBOOT_MS)
    by_key = {(node.node_id, node.scheme): node for node in nodes}
    for batch in db.arrow(_EVENTS).to_batches(100_000):
        for node_id, scheme, *event in zip(*batch.to_pydict().values(), strict=True):
            by_key[node_id, scheme].hear(*event)


def _naturally(text: str) -> tuple[int, str]:
    return len(text), text
