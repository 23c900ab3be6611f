"""Cutting each node's time at every hour and wherever anything changes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from gpuledger.ledger.engine.arrays import (
    NONE,
    at,
    distinct,
    expand,
    greatest,
    marked,
    nullable,
    totals,
)
from gpuledger.ledger.engine.parts import Part
from gpuledger.records.times import HOUR_MS
from gpuledger.store.database import Database
from gpuledger.store.readings import Array, encode, run_starts
from gpuledger.store.stages import stage


class Held(NamedTuple):
    """A row for each holding and each of its segments."""

    holding: Array  # a position in the part's holdings
    segment: Array
    holder: Array
    gpus: Array  # NaN where the count is unknown
    estimated: Array  # the job's total is known, but not this node's part


class Segments:
    """A part's segments, in order of node and time. Nothing changes within one.

    Each attribute has a value for each segment, unless it says otherwise.
    """

    def __init__(self, part: Part, labels: pa.Table, cuts_ms: Sequence[int]) -> None:
        """`labels` is from `PartSamples`. `cuts_ms` rise, and the first is not after the part."""
        self.part, window = part, part.window
        position = {node_id: node for node, node_id in enumerate(part.node_ids.tolist())}
        device_node = np.array([position[device.node_id] for device in part.devices], np.int64)
        labels = labels.append_column("node", pa.array(device_node[labels["device"].to_numpy()]))
        # Nodes are laid end to end on one clock, so that one sorted array holds all their cuts.
        self._node_ms = window.end_ms - window.start_ms + 1
        cuts = self._cuts([part.capacity, part.holdings, labels], np.array(cuts_ms, np.int64))
        node, offset_ms = np.divmod(cuts, self._node_ms)
        opens = np.flatnonzero(node[:-1] == node[1:])
        self._starts, self.node = cuts[opens], node[opens]
        self.start_ms, self.end_ms = (offset_ms[opens + n] + window.start_ms for n in (0, 1))
        self.seconds = (self.end_ms - self.start_ms) / 1000
        last_cut_ms = np.take(cuts_ms, np.searchsorted(cuts_ms, self.start_ms, "right") - 1)
        # When the rollup's row that has the segment begins.
        self.time_ms = np.maximum(self.start_ms // HOUR_MS * HOUR_MS, last_cut_ms)

        capacity, (row, segment) = part.capacity, self.of_spans(part.capacity)
        self.listing = np.full(len(self), NONE)  # a position in the part's capacity
        self.listing[segment] = row
        self.listed_gpus = at(capacity["gpus"].to_numpy(), self.listing, np.nan)
        self.by_telemetry = at(capacity["by_telemetry"].to_numpy(), self.listing, False)

        downtime, (row, segment) = part.downtime, self.of_spans(part.downtime)
        self.down = marked(segment[downtime["down"].to_numpy()[row]], len(self))
        self.reserved = marked(segment[downtime["reserved"].to_numpy()[row]], len(self))
        self.unhealthy_gpus = np.fmax(
            greatest(segment, downtime["gpus"].to_numpy()[row], len(self)), 0
        )

        row, segment = self.of_spans(part.holdings)
        self.held = Held(
            row, segment, *(part.holdings[n].to_numpy()[row] for n in Held._fields[2:])
        )
        row, segment = self.of_spans(labels)
        # A row for each labelled span and each of its segments.
        self.labels = labels.take(row).append_column("segment", pa.array(segment))
        self.cells = Cells(self, device_node)

    def __len__(self) -> int:
        return len(self.node)

    def of_spans(self, spans: pa.Table) -> tuple[Array, Array]:
        """A row for each span and each segment that begins in it: their two positions."""
        return expand(*(self._starts.searchsorted(edge) for edge in self._edges(spans)))

    def listed(self, column: str) -> tuple[Array, list[str | None]]:
        """A text of the capacity as words, None last, and each segment's position among them."""
        codes, words = encode(self.part.capacity[column])
        return at(codes, self.listing, len(words) - 1), words

    def _cuts(self, counted: Sequence[pa.Table], extra_ms: Array) -> Array:
        part, window = self.part, self.part.window
        cuts = [*self._edges(part.downtime)]
        for spans in counted:
            start_ms, end_ms = self._clipped(spans)
            row, hour = expand(start_ms // HOUR_MS + 1, -(-end_ms // HOUR_MS))
            cuts += *self._edges(spans), self._clock(spans["node"].to_numpy()[row], hour * HOUR_MS)
        renumbered = self._edges(part.numbering)[0]
        extra_ms = extra_ms[(extra_ms > window.start_ms) & (extra_ms < window.end_ms)]
        extra = self._clock(np.arange(len(part.node_ids))[:, np.newaxis], extra_ms)
        return distinct(*cuts, renumbered[renumbered % self._node_ms > 0], extra.ravel())

    def _clipped(self, spans: pa.Table) -> list[Array]:
        window = self.part.window
        edges_ms = spans["start_ms"].to_numpy(), spans["end_ms"].to_numpy()
        return [np.minimum(np.maximum(ms, window.start_ms), window.end_ms) for ms in edges_ms]

    def _edges(self, spans: pa.Table) -> list[Array]:
        return [self._clock(spans["node"].to_numpy(), ms) for ms in self._clipped(spans)]

    def _clock(self, node: Array, time_ms: Array) -> Array:
        return np.asarray(node * self._node_ms + (time_ms - self.part.window.start_ms))


class Cells:
    """A cell is one device in one segment of its node. They are in order of device, then of time.

    Each attribute has a value for each cell, unless it says otherwise.
    """

    def __init__(self, segments: Segments, device_node: Array) -> None:
        self._devices, self.device_node = segments.part.devices, device_node
        first, end = (segments.node.searchsorted(device_node, side) for side in ("left", "right"))
        self.device, self.segment = expand(first, end)
        self.edges = np.append([0], np.cumsum(end - first))  # of each device's cells
        self._first = first
        # The devices of one GPU follow each other, and the first stands for the whole board.
        boards = run_starts(device_node, self.of_devices("slot", object))
        self.device_board = boards.repeat(np.diff(boards, append=len(device_node)))
        self.board = self.find(self.device_board[self.device], self.segment)  # that device's cell
        self.is_board = self.board == np.arange(len(self))

        # A GPU that the node had only at another time: as many others report as it is listed with.
        meets = self.of_devices("start_ms")[self.device] < segments.end_ms[self.segment]
        meets &= self.of_devices("end_ms")[self.device] > segments.start_ms[self.segment]
        reports = marked(self.board[meets], len(self))
        complete = totals(self.segment, reports, len(segments)) >= segments.listed_gpus
        self.absent = ~reports[self.board] & complete[self.segment]

    def __len__(self) -> int:
        return len(self.device)

    def find(self, device: Array, segment: Array) -> Array:
        """The cell of each device in a segment of its own node."""
        return np.asarray(self.edges[device] + segment - self._first[device])

    def of_devices(self, field: str, kind: type = np.int64) -> Array:
        """A field of `Device`, with a value for each device."""
        return np.array([getattr(device, field) for device in self._devices], kind)


@stage(reads="", makes="segments held labelled part_lanes part_numbers")
def publish_segments(db: Database, segments: Segments) -> None:
    """Show them to SQL, which does the work that goes by names and lists."""
    part, held, cells = segments.part, segments.held, segments.cells
    columns = {
        "segment": np.arange(len(segments)),
        "node_id": part.node_ids[segments.node],
        **{name: getattr(segments, name) for name in ("start_ms", "end_ms", "seconds")},
        "listed_gpus": nullable(segments.listed_gpus),
    }
    db.view("segments", pa.table(columns))
    rows = part.holdings.drop_columns(["start_ms", "end_ms", "node"]).take(held.holding)
    rows = rows.append_column("segment", pa.array(held.segment))
    db.view("held", rows.append_column("held_row", pa.array(np.arange(len(rows)))))
    db.view("labelled", segments.labels.select(["segment", "device", "label"]))
    columns = {
        "device": np.arange(len(part.devices)),
        "board": cells.device_board,
        "lane": cells.of_devices("id"),
        "node_id": cells.of_devices("node_id"),
        "weight": cells.of_devices("weight", float),
    }
    for name in ("cluster", "slot", "instance"):
        columns[name] = pa.array(cells.of_devices(name, object), pa.string())
    db.view("part_lanes", pa.table(columns))
    db.view("part_numbering", part.numbering)
    db.run("""
        CREATE OR REPLACE TEMP VIEW part_numbers AS
        SELECT node_id, scheme, start_ms, end_ms, unnest(numbers) AS number, unnest(slots) AS slot,
            unnest(cells) AS cell
        FROM part_numbering""")
