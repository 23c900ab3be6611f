"""What is known of how each node's GPUs are numbered."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from gpuledger.ledger.book import Book
from gpuledger.ledger.results import Report
from gpuledger.records.hostlist import fold_hosts
from gpuledger.records.times import to_ms
from gpuledger.sources.live import Check

# Each node with telemetry, as at the window's end. A job's label outranks its indices, so the
# state of labels is the node's.
_NODES = """
    WITH seen AS (
        SELECT node_id, count(DISTINCT slot) AS seen_gpus FROM lanes
        WHERE start_ms < $end AND end_ms > $start GROUP BY node_id
    ), listed AS (
        SELECT node_id, max(gpus) AS listed_gpus FROM capacity
        WHERE start_ms < $end AND end_ms > $start GROUP BY node_id
    ), held AS (
        SELECT node_id, min(gpus) AS smallest_job FROM holdings
        WHERE start_ms < $end AND end_ms > $start GROUP BY node_id
    ), latest AS (
        FROM numbering WHERE start_ms < $end AND $end <= end_ms
        QUALIFY row_number() OVER (PARTITION BY node_id ORDER BY scheme DESC) = 1
    )
    SELECT if(count(DISTINCT cluster) OVER () > 1, cluster || '/' || node, node) AS name,
        greatest(seen_gpus, listed_gpus) AS node_gpus, smallest_job, latest.*,
        node_id IN (SELECT node_id FROM label_spans) AS labelled
    FROM seen JOIN node_names USING (node_id) LEFT JOIN listed USING (node_id)
    LEFT JOIN held USING (node_id) LEFT JOIN latest USING (node_id)"""
_GROUNDS = {
    "trusted": "by `trust_gpu_indices: true`",
    "autodetect": "by AutoDetect=nvml",
    "minor_numbers": "by the GPUs' minor numbers",
    "jobs": "by earlier jobs",
}
_TO_SETTLE = (
    "It is learnt from jobs that hold part of a node, soonest with memory readings. To settle it "
    "now, set AutoDetect=nvml in gres.conf, or export minor numbers as a label; or, if you have "
    "checked that the numbers agree, set `trust_gpu_indices: true`."
)
_TO_NAME = (
    "Run `gpuledger collect --slurm --every 1m`, which records GPU indices, or have the exporter "
    "label its samples with the job or pod."
)
_TO_TRUST = "Remove `trust_gpu_indices: false`, so that indices count once evidence bears them out."


class _State(NamedTuple):
    """Its words go round the names of the nodes. Only a state with no cure is in order."""

    before: str
    after: str
    cure: str = ""


def numbering(book: Book, report: Report) -> Iterator[Check]:
    """One check for each state, which names all the nodes that are in it."""
    names = defaultdict(list)
    for row in book.db.rows(_NODES, {"start": to_ms(report.start), "end": to_ms(report.end)}):
        names[_state(row, book.config.trust_gpu_indices)].append(row["name"])
    for state in sorted(names, key=lambda state: (not state.cure, state)):
        finding = f"{state.before} {', '.join(fold_hosts(names[state]))}{state.after}"
        yield Check("GPU numbering", "warning" if state.cure else "ok", finding, state.cure)


def _state(row: dict[str, Any], trust: bool | None) -> _State:
    triples = zip(*(row[name] or [] for name in ("numbers", "slots", "cells")), strict=True)
    known = {number: slot for number, slot, cell in triples if row["cells"].count(cell) == 1}
    if row["node_gpus"] > 1 and known and len(known) >= row["gpus"]:
        ground = _GROUNDS[row["basis"]]
        pairs = ", ".join(f"{number} is {slot}" for number, slot in known.items() if number != slot)
        if pairs:
            differs = f", {ground}: the scheduler's {pairs}. That is allowed for."
            return _State("It differs on", differs)
        return _State("The scheduler and the driver agree on", f", {ground}.")
    if row["labelled"] and row["scheme"] != "label":
        return _State("It is not needed on", ", where labels name each GPU's holder.")
    nobody = row["smallest_job"] is None and not row["scheme"]
    if nobody or row["node_gpus"] <= (row["smallest_job"] or 1):
        return _State("It is not needed on", ", where no job held only part of the node.")
    if known:
        return _State(
            f"Known for {len(known)} of {row['gpus']} GPUs on", "; the rest are pooled.", _TO_SETTLE
        )
    pooled = ", so jobs that share a node there are pooled."
    if row["scheme"]:
        return _State("Unknown on", pooled, _TO_SETTLE)
    return _State("No job's GPUs are named on", pooled, _TO_TRUST if trust is False else _TO_NAME)
