"""Checks of the telemetry: its readings, its host names, and how it numbers each node's GPUs."""

import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from typing import Any, Literal, NamedTuple

import pyarrow.parquet as pq

from gpuledger.ledger.book import Book
from gpuledger.ledger.results import Report
from gpuledger.ledger.wording import MOST_NAMES, listing
from gpuledger.records.hostlist import fold_hosts
from gpuledger.records.metrics import METRICS
from gpuledger.records.times import Window, to_ms
from gpuledger.sources.live import WANTED_READINGS, Check
from gpuledger.store.samples import SHARDS, sample_files

_MOST_PAIRS = 20
_UNMATCHED = "SELECT DISTINCT subject FROM doubts WHERE code = 'host_unmatched' ORDER BY ALL"
_SILENT_NODES = """
    SELECT node FROM (
        SELECT node FROM capacity WHERE gpus > 0 UNION SELECT node FROM holdings WHERE gpus > 0)
    WHERE node IS NOT NULL EXCEPT SELECT node FROM lanes ORDER BY ALL"""
_TO_NAME = (
    "Run `gpuledger collect --slurm --every 1m`, which records GPU indices, or have the exporter "
    "label its samples with the job or pod."
)
_TO_TRUST = "Remove `trust_gpu_indices: false`, so that indices count once they are confirmed."


def metrics(book: Book, report: Report) -> Iterator[Check]:
    """Which readings there are, and what is unknown without the others."""
    if not (present := _present(book, Window(to_ms(report.start), to_ms(report.end)))):
        return  # the check of coverage says so
    yield Check("metrics", "ok", f"Found {', '.join(present)}.")
    for name, (field, loss) in WANTED_READINGS.items():
        if name in present or (name == "utilization" and "engine_active" in present):
            continue
        status: Literal["problem", "warning"] = "problem" if name == "utilization" else "warning"
        cure = f"Export it: dcgm-exporter calls it {field}."
        yield Check("metrics", status, f"There is no {name}, so {loss}.", cure)


def _present(book: Book, window: Window) -> list[str]:
    """From the files' own statistics, so that no sample is read. A blank is below zero."""
    paths = [book.store.path(file) for file in sample_files(book.store, window, range(SHARDS))]
    found: set[str] = set()
    for footer in map(pq.read_metadata, paths):
        for group in map(footer.row_group, range(footer.num_row_groups)):
            for column in map(group.column, range(group.num_columns)):
                known = column.path_in_schema in METRICS and column.statistics
                if known and known.has_min_max and known.max >= 0:
                    found.add(column.path_in_schema)
    return [name for name in METRICS if name in found]


def host_names(book: Book, report: Report) -> Iterator[Check]:
    """Hosts that match no node, with the mapping that would likely mend that."""
    hosts = [row["subject"] for row in book.db.rows(_UNMATCHED)]
    if not hosts:
        if book.db.value("SELECT count(*) FROM lanes WHERE NOT infers"):
            yield Check("host names", "ok", "Every host in the telemetry matches a node.")
        return
    nodes = [row["node"] for row in book.db.rows(_SILENT_NODES)]
    finding = f"The telemetry of {listing(hosts)} matches no node, and is left out."
    cure = "Map each to its node under `hosts:` in gpuledger.yaml, or list the missing nodes."
    if pairs := likely_nodes(hosts, nodes):
        shown = json.dumps(dict(list(pairs.items())[:_MOST_PAIRS]), ensure_ascii=False)
        more = len(pairs) - _MOST_PAIRS
        likewise = f", and {more:,} more like it" if more > 0 else ""
        cure = f"If this guess is right, add it to gpuledger.yaml{likewise}:\nhosts: {shown}"
    elif nodes:
        cure += f" Nodes without telemetry: {listing(nodes)}."
    yield Check("host names", "problem", finding, cure)


def likely_nodes(hosts: Collection[str], nodes: Collection[str]) -> dict[str, str]:
    """Pairs that alone share their last number: 10.0.0.7:9400 and gpu07."""
    if len(hosts) == len(nodes) == 1:
        return dict(zip(hosts, nodes, strict=True))
    of_nodes = _by_number(nodes)
    return {
        names[0]: of_nodes[number][0]
        for number, names in _by_number(hosts).items()
        if len(names) == len(of_nodes.get(number, ())) == 1
    }


def _by_number(names: Iterable[str]) -> dict[str, list[str]]:
    found = defaultdict(list)
    for name in names:
        without_port_or_domain = re.sub(r"(\.[A-Za-z].*)?(:[0-9]+)?$", "", name)
        if numbers := re.findall("[0-9]+", without_port_or_domain):
            found[numbers[-1].lstrip("0")].append(name)
    return found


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
    "trusted": "according to `trust_gpu_indices: true`",
    "autodetect": "according to AutoDetect=nvml",
    "minor_numbers": "according to the GPUs' minor numbers",
    "jobs": "according to earlier jobs",
}
_TO_SETTLE = (
    "It is learnt from jobs that hold part of a node, soonest with memory readings. To settle it "
    "now, set AutoDetect=nvml in gres.conf, or export minor numbers as a label; or, if you have "
    "checked that the numbers agree, set `trust_gpu_indices: true`."
)


class _State(NamedTuple):
    """Its words go round the names of the nodes. Only a state with no cure is in order."""

    before: str
    after: str
    cure: str = ""
    is_routine: bool = False  # nobody needs to know every node that is in it


def numbering(book: Book, report: Report) -> Iterator[Check]:
    """One check for each state, which names the nodes that are in it."""
    names = defaultdict(list)
    for row in book.db.rows(_NODES, {"start": to_ms(report.start), "end": to_ms(report.end)}):
        names[_state(row, book.config.trust_gpu_indices)].append(row["name"])
    for state in sorted(names, key=lambda state: (not state.cure, state)):
        folded = fold_hosts(names[state])
        # Cloud nodes' names do not fold, and would fill the screen.
        counted = state.is_routine and len(folded) > MOST_NAMES
        nodes = f"{len(names[state]):,} nodes" if counted else ", ".join(folded)
        finding = f"{state.before} {nodes}{state.after}"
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
        return _State("The scheduler and the driver agree on", f", {ground}.", is_routine=True)
    if row["labelled"] and row["scheme"] != "label":
        return _State(
            "It is not needed on", ", where labels name each GPU's holder.", is_routine=True
        )
    nobody = row["smallest_job"] is None and not row["scheme"]
    if nobody or row["node_gpus"] <= (row["smallest_job"] or 1):
        return _State(
            "It is not needed on", ", where no job held only part of the node.", is_routine=True
        )
    if known:
        return _State(
            f"Known for {len(known)} of {row['gpus']} GPUs on", "; the rest are pooled.", _TO_SETTLE
        )
    pooled = ", so jobs that share a node there are pooled."
    if row["scheme"]:
        return _State("Unknown on", pooled, _TO_SETTLE)
    return _State("No job's GPUs are named on", pooled, _TO_TRUST if trust is False else _TO_NAME)
