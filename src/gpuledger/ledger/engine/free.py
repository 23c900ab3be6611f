"""The time that no job held, as rows without a holder.

Some demands on a cluster's free GPUs name no node: jobs of unknown place, and waiting jobs. At
every instant such a demand takes the same share of each free GPU that could serve it. So a part's
free time is finished only once all parts are known.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpuledger.ledger.engine.arrays import NONE, Groups, distinct, marked, texts, totals
from gpuledger.ledger.engine.shares import Shares
from gpuledger.ledger.engine.sums import SampleSums
from gpuledger.records.times import Window
from gpuledger.store.database import Database
from gpuledger.store.readings import Array, encode

_CLUSTERS = """
    SELECT cluster, true AS infers FROM lanes WHERE infers
    UNION SELECT subject, false FROM doubts WHERE code = 'no_jobs'"""
_DEMANDS = """
    SELECT * REPLACE (greatest(start_ms, $start) AS start_ms, least(end_ms, $end) AS end_ms) FROM (
        SELECT cluster, start_ms, end_ms, gpus, family, false AS waiting
        FROM holdings h LEFT JOIN models ON models.spelling = h.gpu_model WHERE node IS NULL
        UNION ALL SELECT cluster, start_ms, end_ms, gpus, family, true FROM waits)
    WHERE gpus > 0 AND start_ms < $end AND end_ms > $start"""
# A model with no GPU free in this window is still not one that no node has.
_FAMILIES = """
    SELECT DISTINCT cluster, capacity.gpu_model, family
    FROM capacity JOIN models ON models.spelling = capacity.gpu_model WHERE family IS NOT NULL"""


class _Open(NamedTuple):
    """The segments in which a node has GPUs left, or its jobs hold more than it has."""

    row: Array  # of the part's free rows
    start_ms: Array
    end_ms: Array
    free_gpus: Array
    stray_gpus: Array  # of estimated shares, which must be on other nodes
    unhealthy_gpus: Array
    down: Array
    reserved: Array
    dark_s: Array
    metered_s: Array


class FreeTime:
    """What the listed nodes of one part had left."""

    def __init__(self, shares: Shares, sums: SampleSums, held: Mapping[str, Array]) -> None:
        """`held` has what samples gave each share."""
        segments, cells = shares.segments, shares.segments.cells
        count, listed = len(segments), np.flatnonzero(segments.listing != NONE)
        codes = {name: segments.listed(name) for name in ("cluster", "team", "gpu_model")}
        keys = segments.node, segments.time_ms, codes["team"][0], codes["gpu_model"][0]
        rows = Groups(*(key[listed] for key in keys))
        first = listed[rows.first]
        self.cluster, team, self.model = (texts(of[first], words) for of, words in codes.values())

        def unheld(
            name: str, of_cells: Array | bool = True, of_shares: Array | bool = True
        ) -> Array:
            if name not in sums.of_cells:
                return np.zeros(count)
            sampled = totals(cells.segment, sums.of_cells[name] * of_cells, count)
            return sampled - totals(shares.segment, held[name] * of_shares, count)

        listed_s = segments.listed_gpus * segments.seconds
        unclaimed = ~marked(shares.parts.cell, len(cells))
        active_s = np.maximum(unheld("active_s", unclaimed, shares.in_pool), 0)
        self.columns = {
            "time_ms": segments.time_ms[first],
            "node_id": segments.part.node_ids[segments.node[first]],
            "node_team": team,
            "gpu_model": self.model,
            "holder": pa.nulls(len(rows), pa.int64()),
            "listed_s": rows.sum(listed_s[listed]),
        }
        if sums.of_cells:
            self.columns["unheld_active_s"] = rows.sum(active_s[listed])
            self.columns["unheld_energy_j"] = rows.sum(unheld("energy_j")[listed])

        left_gpus = segments.listed_gpus - totals(shares.segment, shares.gpus, count)
        estimated_gpus = totals(shares.segment, shares.gpus * shares.estimated, count)
        free_gpus, stray_gpus = np.maximum(left_gpus, 0), np.clip(-left_gpus, 0, estimated_gpus)
        unmeasured_s = np.maximum(listed_s - unheld("measured_s", of_shares=False), 0)
        dark_s = np.minimum(free_gpus * segments.seconds, unmeasured_s)
        spans = segments.start_ms, segments.end_ms, free_gpus, stray_gpus
        states = segments.unhealthy_gpus, segments.down, segments.reserved
        amounts = dark_s, np.maximum(unheld("metered_s"), 0)
        chosen = np.flatnonzero((free_gpus + stray_gpus)[listed] > 0)
        self.open = _Open(
            rows.number[chosen], *(of[listed[chosen]] for of in (*spans, *states, *amounts))
        )
        # Of each open segment: the GPU-seconds that jobs really held, and those waited for.
        self.taken_s, self.wanted_s = np.zeros((2, len(chosen)))

    def finished(self, inferred: Sequence[str], without_jobs: Sequence[str]) -> dict[str, Any]:
        """The columns of its rows. The arguments are the clusters of which each is true."""
        free, count = self.open, len(self.cluster)
        seconds = (free.end_ms - free.start_ms) / 1000
        free_s = np.maximum(free.free_gpus * seconds - self.taken_s, 0)
        usable_s = np.maximum(free_s - free.unhealthy_gpus * seconds, 0) * ~free.down
        sums = {
            "unallocated_s": usable_s,
            "unavailable_s": free_s - usable_s,
            "while_queued_s": np.minimum(self.wanted_s, usable_s),
            "reserved_s": usable_s * free.reserved,
            "dark_s": np.minimum(free.dark_s, usable_s) * self.is_in(inferred),
            "unknown_s": free_s * self.is_in(without_jobs),
            "unheld_unmetered_s": np.maximum(free_s - free.metered_s, 0),
        }
        return self.columns | {n: totals(free.row, s, count) for n, s in sums.items() if s.any()}

    def is_in(self, clusters: Sequence[str]) -> Array:
        """Which open segments are of these clusters."""
        return np.asarray(_positions(self.cluster, clusters)[self.open.row] < len(clusters))


def free_rows(db: Database, window: Window, parts: Sequence[FreeTime]) -> list[dict[str, Any]]:
    """The columns of each part's rows, once the demands are spread over all parts."""
    if not any(len(part.open.row) for part in parts):
        return [part.columns for part in parts]
    demands = db.arrow(_DEMANDS, {"start": window.start_ms, "end": window.end_ms})
    if len(demands) or any(part.open.stray_gpus.any() for part in parts):
        fleet = db.rows(_FAMILIES)
        for cluster in {name for part in parts for name in part.cluster.dictionary.to_pylist()}:
            family_of = {r["gpu_model"]: r["family"] for r in fleet if r["cluster"] == cluster}
            _spread(
                parts, cluster, family_of, demands.filter(pc.equal(demands["cluster"], cluster))
            )
    special = db.rows(_CLUSTERS)
    kinds = [[row["cluster"] for row in special if row["infers"] is kind] for kind in (True, False)]
    return [part.finished(*kinds) for part in parts]


def _spread(
    parts: Sequence[FreeTime], cluster: str, family_of: Mapping[str, str], demands: pa.Table
) -> None:
    """Fill in `taken_s` and `wanted_s` for one cluster."""
    families = sorted(set(family_of.values()))
    any_family = len(families)  # a job that names no model, or one that no node has
    of_model = np.array([*map(families.index, family_of.values()), any_family])
    chosen = [np.flatnonzero(part.is_in([cluster])) for part in parts]
    own = [
        (_Open(*(column[rows] for column in part.open)), _positions(part.model, list(family_of)))
        for part, rows in zip(parts, chosen, strict=True)
    ]
    if not len(demands) and not any(free.stray_gpus.any() for free, _ in own):
        return
    family = np.concatenate([of_model[model[free.row]] for free, model in own])
    free = _Open(*map(np.concatenate, zip(*(free for free, _ in own), strict=True)))
    del own
    edges_ms = free.start_ms, free.end_ms, *(demands[n].to_numpy() for n in ("start_ms", "end_ms"))
    grid_ms = distinct(*edges_ms)
    free_from, free_to, asked_from, asked_to = map(grid_ms.searchsorted, edges_ms)
    down, gpus = free.down.astype(int), np.maximum(free.free_gpus - free.unhealthy_gpus, 0)

    shape = 2, any_family + 1, len(grid_ms)  # [up or down, family, instant]
    supply = _level(shape, (down, family), free_from, free_to, gpus)
    asked = demands["waiting"].to_numpy().astype(int), _positions(demands["family"], families)
    held, waiting = _level(shape, asked, asked_from, asked_to, demands["gpus"].to_numpy())
    stray = np.flatnonzero(free.stray_gpus)
    spans = free_from[stray], free_to[stray]
    held += _level(shape[1:], (family[stray],), *spans, free.stray_gpus[stray])

    left = supply.copy()
    for pool in left:
        held[:any_family] = _take(pool[:any_family, np.newaxis], held[:any_family], axis=1)
    unserved = held.sum(axis=0)
    for pool in left:
        unserved = _take(pool, unserved, axis=0)
    unwanted = left.copy()
    _take(unwanted[0, :any_family, np.newaxis], waiting[:any_family], axis=1)
    _take(unwanted[0], waiting[any_family], axis=0)

    def seconds(amount: Array) -> list[Array]:
        share = np.divide(amount, supply, out=np.zeros_like(amount), where=supply > 0)
        until = np.zeros_like(share)
        np.cumsum(share[..., :-1] * np.diff(grid_ms), axis=-1, out=until[..., 1:])
        found = gpus * (until[down, family, free_to] - until[down, family, free_from]) / 1000
        return np.split(found, np.cumsum([len(rows) for rows in chosen])[:-1])

    amounts = seconds(supply - left), seconds(left - unwanted)
    for part, rows, taken_s, wanted_s in zip(parts, chosen, *amounts, strict=True):
        part.taken_s[rows], part.wanted_s[rows] = taken_s, wanted_s


def _positions(column: pa.Array | pa.ChunkedArray, words: Sequence[str]) -> Array:
    """Each text's position among the words; one that is not there comes after the last."""
    codes, found = encode(pa.chunked_array([column]) if isinstance(column, pa.Array) else column)
    position = {word: number for number, word in enumerate(words)}
    return np.asarray(np.array([position.get(word, len(words)) for word in found])[codes])


def _level(
    shape: tuple[int, ...], groups: tuple[Array, ...], first: Array, last: Array, gpus: Array
) -> Array:
    """The GPUs of each group at each instant."""
    begin, end = (np.ravel_multi_index((*groups, instant), shape) for instant in (first, last))
    size = int(np.prod(shape))
    level = np.cumsum((totals(begin, gpus, size) - totals(end, gpus, size)).reshape(shape), axis=-1)
    return np.where(level > 1e-7, level, 0)


def _take(pool: Array, wanted: Array, axis: int) -> Array:
    """Take what is wanted from the pool, evenly along an axis; return what could not be had."""
    total = pool.sum(axis=axis)
    taken = np.minimum(wanted, total)
    share = np.divide(taken, total, out=np.zeros_like(total), where=total > 0)
    pool *= 1 - np.expand_dims(share, axis)
    return np.asarray(wanted - taken)
