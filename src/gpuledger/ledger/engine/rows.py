"""Giving each share its part of what was measured, and summing the shares to a rollup's rows."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpuledger.config import Config
from gpuledger.ledger.engine.arrays import NONE, Groups, at, greatest, nullable, texts, totals
from gpuledger.ledger.engine.segments import publish_segments
from gpuledger.ledger.engine.shares import Shares, publish_shares
from gpuledger.ledger.engine.sums import SampleSums
from gpuledger.store.database import Database
from gpuledger.store.readings import Array, encode

# An average with no GPU is of all the job's.
_AVERAGES = """
    WITH averages AS (
        SELECT a.* REPLACE (coalesce(n.slot, gpu) AS gpu),
            coalesce(held_gpus >= listed_gpus, false) AS whole_node
        FROM (SELECT segment, holder, gpus AS held_gpus, unnest(averages, recursive := true)
            FROM held) a
        JOIN segments s USING (segment)
        LEFT JOIN part_numbers n ON n.node_id = s.node_id AND scheme = 'index' AND number = gpu
            AND n.start_ms <= s.start_ms AND s.start_ms < n.end_ms
    )
    SELECT share, avg(utilization) / 100 AS busy, max(peak_memory_mib)::DOUBLE AS peak_memory_mib,
        if(slot IS NULL AND count(gpu) > 0, least(1, count(*) / any_value(held_gpus)), 1)
            AS covered,
        -- Jobstats goes by Slurm's numbers, so on part of a node it may have read another's GPU.
        count(gpu) > 0 AND NOT $numbers_trusted AND NOT bool_and(whole_node) AS unproven
    FROM shares JOIN averages USING (segment, holder)
    WHERE utilization BETWEEN 0 AND 100
        AND (slot IS NULL OR lane IS NOT NULL OR coalesce(slot = gpu, true))
    GROUP BY share, slot"""


def measure_shares(db: Database, shares: Shares, sums: SampleSums) -> dict[str, Array]:
    """What the samples give each share. A sum that is left out is zero."""
    parts, count = shares.parts, len(shares)
    found = {
        name: totals(parts.share, of_cells[parts.cell] * parts.fraction, count)
        for name, of_cells in sums.of_cells.items()
    }
    pool = np.flatnonzero(shares.in_pool & (shares.gpus > 0))
    segment = shares.segment[pool]
    for name, of_pools in sums.of_pools.items():
        amounts = of_pools[segment] * (shares.gpus[pool] / sums.pool_gpus[segment])
        found.setdefault(name, np.zeros(count))[pool] = amounts
    for name, change in sums.pod_changes(db).items():
        found[name] = np.maximum(found.get(name, 0) + change, 0)
    allocated_s = shares.gpus * shares.segments.seconds[shares.segment]
    for name in found.keys() & {"measured_s", "active_s"}:
        found[name] = np.minimum(found[name], allocated_s)
    return found


def held_rows(
    db: Database,
    shares: Shares,
    sums: SampleSums,
    measured: Mapping[str, Array],
    config: Config,
    *,
    by_gpu: bool,
) -> dict[str, Any]:
    """The columns of the rows that have a holder. `measured` is from `measure_shares`."""
    segments, part, owners = shares.segments, shares.segments.part, shares.owners
    seconds, found = segments.seconds[shares.segment], dict(measured)
    allocated_s = found["allocated_s"] = shares.gpus * seconds
    found["overclaimed_s"] = (shares.claimed_gpus - shares.gpus) * seconds
    found["unlisted_s"] = allocated_s * (segments.listing[shares.segment] == NONE)
    mixed_s = found.get("measured_s", 0) - found.pop("told_apart_s", 0)
    found["pooled_s"] = np.maximum(mixed_s, 0) * shares.pooled
    parts = shares.parts
    peak_memory_mib = greatest(parts.share, sums.peak_memory_mib[parts.cell], len(shares))
    if len(pc.list_flatten(part.holdings["averages"])):
        _add_averages(db, shares, config, found, peak_memory_mib)

    # A holder of an unknown count of GPUs has no share, but its time is marked.
    uncounted = np.flatnonzero(np.isnan(owners.gpus) & ~shares.has_claim)
    owner = np.append(shares.owner, uncounted)
    segment, holder = owners.segment[owner], owners.holder[owner]
    team, teams = segments.listed("team")
    model, models = _models(shares, segment)
    gpu, gpus = np.full(len(owner), NONE), [*shares.slots, *(d.name for d in part.devices)]
    if by_gpu:
        instance = at(segments.cells.of_devices("instance", object) != "", shares.device, False)
        gpu[: len(shares)] = np.where(instance, len(shares.slots) + shares.device, shares.slot)
    # The positions of holdings are in order, and so quicker to group by than holders.
    who, unrecorded = owners.holding.copy(), owners.holding == NONE
    nodes = segments.node[owners.segment[unrecorded]]
    who[unrecorded] = len(part.holdings) + Groups(owners.holder[unrecorded], nodes).number
    rows = Groups(who[owner], segments.time_ms[segment], team[segment], model, gpu)
    first, (of_share, of_uncounted) = rows.first, np.split(rows.number, [len(shares)])
    columns = {
        "time_ms": segments.time_ms[segment[first]],
        "node_id": part.node_ids[segments.node[segment[first]]],
        "node_team": texts(team[segment[first]], teams),
        "gpu_model": texts(model[first], models),
        "holder": holder[first],
        **{name: totals(of_share, s, len(rows)) for name, s in found.items() if s.any()},
    }
    if len(uncounted):
        unknown_s = segments.seconds[owners.segment[uncounted]]
        columns["unknown_s"] = totals(of_uncounted, unknown_s, len(rows))
    if by_gpu:
        columns["gpu"] = texts(gpu[first], gpus)
        columns["peak_memory_mib"] = nullable(greatest(of_share, peak_memory_mib, len(rows)))
    return columns


def _add_averages(
    db: Database, shares: Shares, config: Config, found: dict[str, Array], peak_memory_mib: Array
) -> None:
    """A job's recorded averages stand in for the time that samples leave unmeasured."""
    publish_segments(db, shares.segments)
    publish_shares(db, shares)
    rows = db.arrow(_AVERAGES, {"numbers_trusted": bool(config.trust_gpu_indices)})
    share, busy, peak_mib, covered, unproven = (column.to_numpy() for column in rows.columns)
    unmeasured_s = found["allocated_s"] - found.get("measured_s", 0)
    averaged_s = unmeasured_s[share] * covered
    for name, part in (("measured_s", 1), ("active_s", busy), ("pooled_s", unproven)):
        found[name] = found.get(name, 0) + totals(share, averaged_s * part, len(shares))
    known_mib = peak_memory_mib[share]
    peak_memory_mib[share] = np.where(np.isnan(known_mib), peak_mib, known_mib)


def _models(shares: Shares, segment: Array) -> tuple[Array, list[str | None]]:
    """The GPU model of each row, as a position among the words. The first rows are the shares."""
    segments, part = shares.segments, shares.segments.part
    eras = [(number, era) for number, device in enumerate(part.devices) for era in device.eras]
    of_eras = pa.array([era["gpu_model"] for _, era in eras], pa.string())
    columns = *part.capacity["gpu_model"].chunks, *part.holdings["gpu_model"].chunks, of_eras
    codes, words = encode(pa.chunked_array(columns))
    of_capacity, of_holdings, of_era = np.split(
        codes, np.cumsum([len(part.capacity), len(part.holdings)])
    )
    none = len(words) - 1
    model = at(of_capacity, segments.listing[segment], none)
    of_node, own = model[: len(shares)], at(of_holdings, shares.owners.holding[shares.owner], none)
    # On a node of several models, the device or the job knows which it had.
    mixed = np.array([" + " in (word or "") for word in words])[of_node]
    labelled = np.flatnonzero(mixed & (shares.device != NONE))
    device, start_ms = shares.device[labelled], segments.start_ms[shares.segment[labelled]]
    for (number, era), code in zip(eras, of_era.tolist(), strict=True) if len(labelled) else ():
        if code != none:
            during = (era["start_ms"] <= start_ms) & (start_ms < era["end_ms"])
            own[labelled[(device == number) & during]] = code
    model[: len(shares)] = np.where((mixed | (of_node == none)) & (own != none), own, of_node)
    return model, words
