"""What each holder has in each segment: a share of one GPU, or of its node's pool.

A holder is on the GPUs that labels or indices give it (claims.sql). The rest of what it holds is
in the pool: the node's GPUs that nobody claims.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from gpuledger.ledger.engine.arrays import NONE, Groups, at, expand, greatest, marked, texts, totals
from gpuledger.ledger.engine.segments import Held, Segments, publish_segments
from gpuledger.store.database import Database
from gpuledger.store.readings import Array, encode
from gpuledger.store.stages import sql_stage, stage

_NOTHING = 1e-9  # GPUs

_settle_claims = sql_stage(
    __package__,
    "claims.sql",
    reads="segments held labelled part_lanes part_numbers label_spans",
    makes="claims",
)
_CLAIMS = pa.schema(
    {
        **dict.fromkeys(("segment", "holder", "held_row", "board", "device"), pa.int64()),
        **dict.fromkeys(("claimed_gpus", "gpus"), pa.float64()),
        **dict.fromkeys(("named", "numbered", "unproven", "pooled"), pa.bool_()),
        "slot": pa.string(),
    }
)


class _Rows(NamedTuple):
    owner: Array  # a row of `Shares.owners`
    slot: Array  # a position in `Shares.slots`, or NONE for a share of the pool
    board: Array  # the GPU's first device, or NONE if it has none
    device: Array  # the one device that a label names, or NONE for all of the GPU's
    claimed_gpus: Array
    gpus: Array  # what is left of that where more is claimed than exists
    estimated: Array
    pooled: Array  # its readings cannot be told from another holder's
    named: Array  # by a recorded job's label or index


class Shares:
    """The shares of a part. Those attributes that `_Rows` describes have a value for each."""

    def __init__(self, db: Database, segments: Segments) -> None:
        self.segments, cells = segments, segments.cells
        rows = _claims(db, segments)
        claims = {name: rows[name].to_numpy() for name in _CLAIMS.names if name != "slot"}
        device_slots = pa.array(cells.of_devices("slot", object), pa.string())
        codes, self.slots = encode(pa.chunked_array([*rows["slot"].chunks, device_slots]))
        claims["slot"], self._device_slot = np.split(codes, [len(rows)])

        # A row for each holder and segment: those of `held`, then those that only labels show.
        self.owners, owner = _with_unrecorded(segments.held, claims)
        count, unproven = len(self.owners.holder), claims["unproven"]
        self.has_claim = marked(owner, count)  # these three have a value for each owner
        self.numbered = marked(owner[claims["numbered"] | unproven], count)
        self.unproven = marked(owner[unproven], count)
        claims |= {"owner": owner, "estimated": np.zeros(len(owner), bool)}
        direct = _Rows(*(claims[name][~unproven] for name in _Rows._fields))

        # An unproven claim says how many GPUs its holder has, and not which: they are loose too.
        claimed_gpus, gpus = claims["claimed_gpus"], claims["gpus"]
        unclaimed_gpus = self.owners.gpus - totals(owner, claimed_gpus, count)
        unclaimed = unclaimed_gpus > _NOTHING
        loose_gpus = np.where(unclaimed, unclaimed_gpus, 0) + totals(owner, gpus * unproven, count)
        overclaimed_gpus = totals(owner, (claimed_gpus - gpus) * unproven, count)
        doubted = (claims[name][unproven] for name in ("segment", "slot", "board"))
        self.unseen_gpus = self._unseen_gpus(unclaimed, *doubted)  # a value for each segment

        whole = self._fill(direct, unclaimed | self.unproven, loose_gpus)
        direct = _joined(direct, whole)
        rest_gpus = loose_gpus - totals(whole.owner, whole.gpus, count)
        found = _joined(direct, self._pool(direct, rest_gpus, overclaimed_gpus, unclaimed))

        self.owner, self.slot, self.board, self.device, self.claimed_gpus = found[:5]
        self.gpus, self.estimated, self.pooled, self.named = found[5:]
        self.segment, self.holder = self.owners.segment[self.owner], self.owners.holder[self.owner]
        self.in_pool = self.slot == NONE
        self.parts = self._parts_of_cells()

    def __len__(self) -> int:
        return len(self.owner)

    def _unseen_gpus(self, unclaimed: Array, segment: Array, slot: Array, board: Array) -> Array:
        """The GPUs without any telemetry that a job in the pool may have.

        The last three arguments are of the unproven claims. A log written inside a job shows just
        that job's GPUs, so none is counted for a lone job that could have all that are seen, on a
        node where no job's GPUs have numbers.
        """
        segments, cells, held = self.segments, self.segments.cells, self.segments.held
        count = len(segments)

        def on_all_devices(true: Array) -> Array:
            return ~marked(cells.segment[~true[cells.device]], count)

        seen_gpus = totals(cells.segment, cells.is_board, count)
        logged_inside = (
            on_all_devices(cells.of_devices("logged_inside", bool))
            & (np.bincount(held.segment, minlength=count) == 1)
            & (totals(held.segment, held.gpus, count) >= seen_gpus)
            & ~marked(segments.of_spans(segments.part.numbering)[1], count)
        )
        doubted = marked(self.owners.segment[unclaimed], count) & ~logged_inside
        doubted |= marked(segment, count)
        # Where only telemetry lists the GPUs, a number that it lacks is one more GPU.
        segment, slot = segment[board == NONE], slot[board == NONE]
        unlisted_gpus = np.bincount(segment[Groups(segment, slot).first], minlength=count)
        numerals = np.array([device.slot.isdigit() for device in segments.part.devices], bool)
        unlisted_gpus *= segments.by_telemetry & on_all_devices(numerals)
        unseen_gpus = np.fmax(segments.listed_gpus - seen_gpus, unlisted_gpus)
        return np.where(doubted & (seen_gpus > 0), unseen_gpus, 0)

    def _fill(self, direct: _Rows, loose: Array, loose_gpus: Array) -> _Rows:
        """A job alone in a pool that it fills has each of its GPUs, so is shown GPU by GPU."""
        cells, count, owners = self.segments.cells, len(self.segments), np.flatnonzero(loose)
        segment, seen = self.owners.segment[owners], direct.board != NONE
        taken = cells.find(direct.board[seen], self.owners.segment[direct.owner[seen]])
        free = cells.is_board & ~cells.absent & ~marked(taken, len(cells))
        of_one_gpu = (cells.of_devices("instance", object) != "mean")[cells.device]
        fills = marked(cells.segment[of_one_gpu], count)
        fills &= np.bincount(segment, minlength=count) == 1
        pool_gpus = totals(cells.segment, free, count) + self.unseen_gpus
        fills &= pool_gpus <= totals(segment, loose_gpus[owners], count) + _NOTHING
        owner_of = np.zeros(count, np.int64)
        owner_of[segment] = owners
        cell = np.flatnonzero(free & fills[cells.segment])
        board, one, no = cells.device[cell], np.ones(len(cell)), np.zeros(len(cell), bool)
        place = self._device_slot[board], board, np.full(len(cell), NONE)
        return _Rows(owner_of[cells.segment[cell]], *place, one, one, no, no, no)

    def _pool(self, direct: _Rows, gpus: Array, overclaimed_gpus: Array, unclaimed: Array) -> _Rows:
        """The rest is pooled, and scales down to the node.

        An estimated part of a job does not: its GPUs are real, and `free` finds them on other
        nodes. Nor does one job that is larger than the node is listed: the listing is then wrong.
        """
        segments, held, count = self.segments, self.segments.held, len(self.segments)
        owner = np.flatnonzero(gpus > _NOTHING)
        segment, gpus = self.owners.segment[owner], gpus[owner]
        estimated = (self.owners.estimated & unclaimed)[owner]
        largest_gpus = greatest(held.segment, held.gpus * ~held.estimated, count)
        node_gpus = np.fmax(segments.listed_gpus, largest_gpus)
        node_gpus[segments.by_telemetry | (segments.listing == NONE)] = np.inf
        direct_gpus = totals(self.owners.segment[direct.owner], direct.gpus, count)
        room_gpus = np.maximum(node_gpus - direct_gpus, 0)[segment]
        exact_gpus = totals(segment, gpus * ~estimated, count)[segment]
        over, fitted_gpus = ~estimated & (exact_gpus > room_gpus), gpus.copy()
        fitted_gpus[over] = gpus[over] * room_gpus[over] / exact_gpus[over]
        pooled = estimated | (np.bincount(segment, minlength=count) > 1)[segment]
        none, no = np.full(len(owner), NONE), np.zeros(len(owner), bool)
        amounts = gpus + overclaimed_gpus[owner], fitted_gpus
        return _Rows(owner, none, none, none, *amounts, estimated, pooled, no)

    def _parts_of_cells(self) -> "CellParts":
        cells, whole = self.segments.cells, self.device == NONE
        board_end = at(
            cells.device_board.searchsorted(cells.device_board, "right"), self.board, NONE
        )
        share, device = expand(
            np.where(whole, self.board, self.device), np.where(whole, board_end, self.device + 1)
        )
        weight = np.where(whole[share], 1, cells.of_devices("weight", float)[device])
        return CellParts(share, cells.find(device, self.segment[share]), self.gpus[share] / weight)


class CellParts(NamedTuple):
    """The fraction of a cell's readings that goes to a share of its GPU."""

    share: Array
    cell: Array
    fraction: Array


def _claims(db: Database, segments: Segments) -> pa.Table:
    slots = segments.part.holdings["slots"]
    if not len(segments.labels) and slots.null_count == len(slots):
        return _CLAIMS.empty_table()
    publish_segments(db, segments)
    _settle_claims(db)
    return db.arrow("FROM claims")


def _with_unrecorded(held: Held, claims: dict[str, Array]) -> tuple[Held, Array]:
    """`held` with rows for the holders that only labels show, and each claim's row."""
    row = claims["held_row"].copy()
    unrecorded = np.flatnonzero(row == NONE)
    groups = Groups(claims["holder"][unrecorded], claims["segment"][unrecorded])
    row[unrecorded] = len(held.holder) + groups.number
    first, count = unrecorded[groups.first], len(groups)
    who = np.full(count, NONE), claims["segment"][first], claims["holder"][first]
    more = *who, np.zeros(count), np.zeros(count, bool)
    return Held(*map(np.append, held, more)), row


def _joined(one: _Rows, other: _Rows) -> _Rows:
    return _Rows(*map(np.append, one, other))


@stage(reads="", makes="shares lane_shares absent_lanes unseen_gpus")
def publish_shares(db: Database, shares: Shares) -> None:
    """Show them to SQL, beside the tables of `publish_segments`.

    `unproven` and `numbered` say that some claim of that holder in that segment is so.
    """
    cells, parts = shares.segments.cells, shares.parts
    lane = cells.of_devices("id")
    given = ("segment", "holder", "claimed_gpus", "gpus", "estimated", "pooled", "named")
    columns = {
        "share": np.arange(len(shares)),
        **{name: getattr(shares, name) for name in given},
        "slot": texts(shares.slot, shares.slots),
        "lane": pa.array(at(lane, shares.device, 0), mask=shares.device == NONE),
        "unproven": shares.unproven[shares.owner],
        "numbered": shares.numbered[shares.owner],
    }
    db.view("shares", pa.table(columns))

    def of_cells(cell: Array) -> dict[str, Array]:
        return {"segment": cells.segment[cell], "lane": lane[cells.device[cell]]}

    db.view("lane_shares", pa.table(of_cells(parts.cell) | parts._asdict()))
    db.view("absent_lanes", pa.table(of_cells(cells.absent)))
    db.view("unseen_gpus", pa.table({"segment": np.flatnonzero(shares.unseen_gpus)}))
