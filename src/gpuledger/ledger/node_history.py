"""Each node's labels and cloud machine over time. A name may return as another machine."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, pairwise
from operator import itemgetter
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpuledger.config.rates import Rate
from gpuledger.ledger.book import Book
from gpuledger.parsing.arrays import to_mask
from gpuledger.parsing.node_labels import (
    CAPACITY_TYPE,
    INSTANCE_TYPE,
    bare,
    billed_resource,
    by_bare_key,
)
from gpuledger.records.schemas import NODES
from gpuledger.records.times import DAWN_MS, DUSK_MS, HOUR_MS, Window, joined

# Controllers go on labelling a new node for some minutes. Such labels hold from its start.
SETTLING_MS = 15 * 60_000

_WHOLE, _TEXT = pa.int64(), pa.string()
_SPAN = dict.fromkeys(("node_id", "stint", "start_ms", "end_ms"), _WHOLE)
_STINTS = pa.schema({**_SPAN, "label_set": _WHOLE, CAPACITY_TYPE: _TEXT, INSTANCE_TYPE: _TEXT})
_MACHINES = pa.schema({**_SPAN, "resource": _TEXT})
NO_STINTS, NO_MACHINES = _STINTS.empty_table(), _MACHINES.empty_table()
_READ = pa.schema(
    map(NODES.field, ("cluster", "node", "from_ms", "seen_ms", "labels", "provider_id"))
)
# A record that names no cluster is of the unnamed one if that has the node, and else of any.
_RECORDS = """
    SELECT node_id, node, from_ms, coalesce(seen_ms, from_ms) AS at_ms, labels, provider_id
    FROM labelled_nodes r JOIN (
        SELECT *, bool_or(cluster = '') OVER (PARTITION BY node) AS in_unnamed FROM node_names) n
        USING (node)
    WHERE coalesce(r.cluster = n.cluster, n.cluster = '' OR NOT in_unnamed)
        AND (labels IS NOT NULL OR provider_id IS NOT NULL)
    ORDER BY node_id, coalesce(from_ms, seen_ms) NULLS FIRST, at_ms, len(labels) NULLS FIRST,
        labels, provider_id"""
_IN_SERVICE = "SELECT node_id, start_ms, end_ms FROM capacity WHERE gpus > 0 ORDER BY ALL"

Row = dict[str, Any]


@dataclass(frozen=True)
class _State:
    start_ms: int
    labels: Sequence[str]
    provider_id: str | None


class NodeHistory:
    """A stint is a time in which a node has one capacity type, instance type and label set.

    A label set stands for the rates with `labels` that fit; 0 is none. The stints of a node cover
    all time, and begin on the hour unless a row of the ledger must be cut for them.
    """

    def __init__(self, book: Book, records: pa.Table) -> None:
        self._rates: Sequence[Rate] = book.config.rates
        self._label_sets: dict[tuple[int, ...], int] = {(): 0}
        self.nodes_of_rate: dict[int, set[str]] = defaultdict(set)
        self.cuts_ms: set[int] = set()
        self._stints: list[Row] = []
        self._machines: list[Row] = []
        db, served = book.db.cursor(), defaultdict[int, list[Window]](list)
        db.view("labelled_nodes", _with_needed_labels(records, self._rates))
        for row in db.rows(_IN_SERVICE):
            served[row["node_id"]].append(Window(row["start_ms"], row["end_ms"]))
        for node_id, of_node in groupby(db.rows(_RECORDS), itemgetter("node_id")):
            rows, runs = list(of_node), joined(served[node_id])
            self._add(node_id, rows[0]["node"], _states(rows, runs), runs)
        self.stints = pa.Table.from_pylist(self._stints, _STINTS)
        # When each node was which of the cloud's resources, to the millisecond.
        self.machines = pa.Table.from_pylist(self._machines, _MACHINES)

    def rate_label_sets(self) -> Iterator[dict[str, int]]:
        """Each rate with each label set that it fits."""
        for rate_ids, label_set in self._label_sets.items():
            yield from ({"rate_id": rate_id, "label_set": label_set} for rate_id in rate_ids)

    def until(self, end_ms: int) -> list[tuple[object, ...]]:
        """All that it says of the time before a moment, for telling whether that has changed."""
        return [
            tuple(value for key, value in row.items() if key not in ("end_ms", "stint"))
            for row in (*self._stints, *self._machines)
            if row["start_ms"] < end_ms
        ]

    def _add(self, node_id: int, node: str, states: list[_State], runs: list[Window]) -> None:
        former: Row = {}
        ends_ms = [*(state.start_ms for state in states[1:]), DUSK_MS]
        for state, end_ms in zip(states, ends_ms, strict=True):
            labels = by_bare_key(state.labels)
            rate_ids = tuple(n for n, r in enumerate(self._rates) if r.labels and r.fits(labels))
            for rate_id in rate_ids:
                self.nodes_of_rate[rate_id].add(node)
            facts: Row = {key: labels.get(bare(key)) for key in (CAPACITY_TYPE, INSTANCE_TYPE)}
            facts["label_set"] = self._label_sets.setdefault(rate_ids, len(self._label_sets))
            if facts != former:
                start_ms = self._row_edge_ms(state.start_ms, runs) if former else DAWN_MS
                if former:
                    start_ms = max(start_ms, self._stints[-1]["start_ms"])
                    self._stints[-1]["end_ms"] = start_ms
                span = {"start_ms": start_ms, "end_ms": DUSK_MS}
                self._stints.append({"node_id": node_id, "stint": len(self._stints)} | span | facts)
                former = facts
            if state.provider_id:
                place = {"node_id": node_id, "stint": len(self._stints) - 1}
                span = {"start_ms": state.start_ms, "end_ms": end_ms}
                resource = billed_resource(state.provider_id)
                self._machines.append({**place, **span, "resource": resource})

    def _row_edge_ms(self, change_ms: int, runs: list[Window]) -> int:
        """A row must be cut only if the node is in service on both sides within that hour."""
        hour_ms = change_ms // HOUR_MS * HOUR_MS
        if not _serves(runs, hour_ms, change_ms):
            return hour_ms
        if not _serves(runs, change_ms, hour_ms + HOUR_MS):
            return hour_ms + HOUR_MS
        self.cuts_ms.add(change_ms)
        return change_ms


def node_history(book: Book) -> NodeHistory | None:
    """None where no node has a label or a provider id."""
    if NodeHistory not in book.remembered:
        records = book.store.read_all("nodes", _READ)
        is_told = any(records[name].null_count < len(records) for name in ("labels", "provider_id"))
        book.remembered[NodeHistory] = NodeHistory(book, records) if is_told else None
    history: NodeHistory | None = book.remembered[NodeHistory]
    return history


def _with_needed_labels(records: pa.Table, rates: Sequence[Rate]) -> pa.Table:
    """A node may have a hundred labels, of which few bear on its price."""
    keys = {bare(CAPACITY_TYPE), bare(INSTANCE_TYPE)}.union(*(r.wanted_labels for r in rates))
    lists = records["labels"].combine_chunks()
    labels = lists.flatten()
    needed = [one for one in labels.unique().to_pylist() if bare(one.partition("=")[0]) in keys]
    kept = to_mask(pc.is_in(labels, pa.array(needed, _TEXT)))
    counts = np.bincount(pc.list_parent_indices(lists).to_numpy()[kept], minlength=len(lists))
    offsets = pa.array(np.append([0], counts.cumsum()), pa.int32())
    fewer = pa.ListArray.from_arrays(offsets, labels.filter(kept), mask=lists.is_null())
    return records.drop_columns("labels").append_column("labels", fewer)


def _serves(runs: list[Window], start_ms: int, end_ms: int) -> bool:
    before = bisect_left(runs, end_ms, key=lambda run: run.start_ms)
    return start_ms < end_ms and before > 0 and runs[before - 1].end_ms > start_ms


def _states(rows: list[Row], runs: list[Window]) -> list[_State]:
    """One node's states in order, the first from the dawn. An undated record holds throughout."""
    undated = [row for row in rows if row["at_ms"] is None]
    states: list[_State] = []
    for start_ms, life in _lives([row for row in rows if row["at_ms"] is not None], runs):
        provider_id = next((row["provider_id"] for row in life if row["provider_id"]), None)
        own = [_State(start_ms, (), provider_id)]
        for number, row in enumerate(row for row in life if row["labels"] is not None):
            if not number or row["at_ms"] <= start_ms + SETTLING_MS:
                own[-1] = replace(own[-1], labels=row["labels"])
            elif row["labels"] != own[-1].labels:
                own.append(_State(row["at_ms"], row["labels"], provider_id))
        states = [*(state for state in states if state.start_ms < start_ms), *own]
    first, *later = states or [_State(DAWN_MS, (), None)]
    labels = [label for row in undated for label in row["labels"] or ()]
    given_id = next((row["provider_id"] for row in undated if row["provider_id"]), None)
    return [
        _State(state.start_ms, [*state.labels, *labels], state.provider_id or given_id)
        for state in (replace(first, start_ms=DAWN_MS), *later)
    ]


def _lives(rows: list[Row], runs: list[Window]) -> list[tuple[int, list[Row]]]:
    """The records of each machine that has had the name, with its start."""
    lives = [(rows[0]["from_ms"] or rows[0]["at_ms"], rows[:1])] if rows else []
    provider_id, told_ms = (rows[0]["provider_id"], rows[0]["at_ms"]) if rows else (None, 0)
    for before, row in pairwise(rows):
        if row["from_ms"] not in (None, before["from_ms"]):
            lives.append((row["from_ms"], []))
            provider_id = None
        elif provider_id and row["provider_id"] not in (None, provider_id):
            # Slurm learns a machine's id only once it has booted.
            began = (run.start_ms for run in runs if told_ms < run.start_ms <= row["at_ms"])
            lives.append((max(began, default=row["at_ms"]), []))
        if row["provider_id"]:
            provider_id, told_ms = row["provider_id"], row["at_ms"]
        lives[-1][1].append(row)
    return lives
