"""Which node each series of samples belongs to. Host labels are unreliable; UUIDs are not."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import pyarrow as pa

from gpuledger.config.globs import closest, is_glob
from gpuledger.parsing.hosts import NodeNames, is_address, plain_name, short_name, without_port
from gpuledger.store.database import Database
from gpuledger.store.stages import stage

Node = tuple[str, str]  # cluster, name

_NOT_A_NODE = re.compile(r"|localhost(\..*)?|.*(dcgm|metrics)-exporter.*")

_SERIES = """
    SELECT series, coalesce(cluster, '') AS cluster, coalesce(host, '') AS host,
        coalesce(host_guessed, false) AS guessed, uuid, first_ms, last_ms
    FROM stored_series JOIN (
        SELECT series, min(first_ms) AS first_ms, max(last_ms) AS last_ms
        FROM stored_sample_days GROUP BY series) USING (series)"""
_KNOWN_NODES = """
    SELECT cluster, node, bool_or(has_gpus) AS has_gpus FROM (
        SELECT cluster, node, has_gpus FROM job_nodes WHERE node IS NOT NULL
        UNION ALL SELECT cluster, node, gpus > 0 FROM node_records)
    GROUP BY ALL"""
_LABELLED_JOBS = """
    SELECT DISTINCT series, job.cluster, job.nodes
    FROM stored_sample_days day JOIN attempt_names job USING (label)
    WHERE series IN (SELECT unnest(?))
        AND job.start_ms < day.first_ms AND day.first_ms <= job.end_ms"""
_SCHEMA = pa.schema([("series", pa.int64()), ("cluster", pa.string()), ("node", pa.string())])


@dataclass
class _Series:
    series: int
    cluster: str
    host: str
    guessed: bool
    uuid: str | None
    first_ms: int
    last_ms: int
    node: Node | None = None

    @property
    def well_named(self) -> bool:
        name = plain_name(self.host)
        return not (self.guessed or is_address(name) or _NOT_A_NODE.fullmatch(name))


@stage(
    reads="stored_series stored_sample_days job_nodes node_records attempt_names",
    makes="series_nodes",
)
def match_hosts(db: Database, aliases: Mapping[str, str]) -> None:
    """Make `series_nodes`: the cluster and node of each series, null where none matches."""
    all_series = [_Series(**row) for row in db.rows(_SERIES)]
    patterns = list(filter(is_glob, aliases))
    for series in all_series:
        alias = series.host if series.host in aliases else closest(patterns, series.host)
        if alias is not None:
            series.host, series.guessed = aliases[alias], False
    known = {(row["cluster"], row["node"]): row["has_gpus"] for row in db.rows(_KNOWN_NODES)}
    if known:
        _match_by_name(all_series, known)
        _match_by_uuid(all_series)
        _match_by_label(db, all_series)
        _match_to_only_node(all_series, [node for node, has_gpus in known.items() if has_gpus])
    else:
        clusters = db.arrow("SELECT DISTINCT cluster FROM job_nodes")["cluster"].to_pylist()
        _name_after_hosts(all_series, clusters[0] if len(clusters) == 1 else None)
    rows = [
        dict(zip(_SCHEMA.names, (series.series, *(series.node or (None, None))), strict=True))
        for series in all_series
    ]
    db.view_rows("series_nodes", rows, _SCHEMA)


def _match_by_name(all_series: Iterable[_Series], known: Iterable[Node]) -> None:
    by_name: dict[str, set[Node]] = defaultdict(set)
    for node in known:
        by_name[node[1]].add(node)
    clusters, nodes = {cluster for cluster, _ in known}, NodeNames(by_name)
    for series in all_series:
        names = nodes.of_host(series.host)
        if not names and series.guessed:
            parts = _word_runs(plain_name(series.host))
            names = {name for part in parts for name in nodes.with_short_name(part)}
        found = {node for name in names for node in by_name[name]}
        if series.cluster and series.cluster in clusters:
            found = {node for node in found if node[0] in (series.cluster, "")}
        if len(found) > 1:
            found = {node for node in found if node[1] == series.host} or found
        series.node = next(iter(found)) if len(found) == 1 else None


def _match_by_uuid(all_series: list[_Series]) -> None:
    placed = defaultdict(list)
    for series in all_series:
        if series.node and series.uuid:
            placed[series.uuid].append(series)
    for series in all_series:
        twins = placed.get(series.uuid or "", [])
        if series.node or len({twin.node for twin in twins}) != 1:
            continue
        # Two real hosts that report one UUID at once have a placeholder for it.
        at_once = any(t.first_ms < series.last_ms and series.first_ms < t.last_ms for t in twins)
        if not (series.well_named and at_once):
            series.node = twins[0].node


def _match_by_label(db: Database, all_series: list[_Series]) -> None:
    """A host is the one node that all the jobs named on its samples have in common."""
    unmatched = {series.series: series for series in all_series if not series.node}
    if not unmatched:
        return
    common: dict[tuple[str, str], set[Node]] = {}
    for row in db.rows(_LABELLED_JOBS, [list(unmatched)]):
        series = unmatched[row["series"]]
        nodes = {(row["cluster"], name) for name in row["nodes"] or [series.host]}
        key = series.cluster, series.host
        common[key] = common.get(key, nodes) & nodes
    taken = {series.node for series in all_series if series.well_named}
    for series in unmatched.values():
        nodes = common.get((series.cluster, series.host), set())
        if len(nodes) == 1 and not (series.well_named and nodes & taken):
            series.node = next(iter(nodes))


def _match_to_only_node(all_series: list[_Series], gpu_nodes: list[Node]) -> None:
    if len(gpu_nodes) == 1 and not any(series.node for series in all_series):
        for series in all_series:
            if series.guessed:
                series.node = gpu_nodes[0]


def _name_after_hosts(all_series: list[_Series], cluster: str | None) -> None:
    """With no nodes to match, each host is one, under the best name that its GPUs ever had."""
    names = {host.lower(): host for host in sorted({series.host for series in all_series})}

    def own_node(series: _Series) -> Node:
        name = names.get(short_name(series.host)) or without_port(series.host) or "unknown"
        return (series.cluster if cluster is None else cluster), name

    for series in all_series:
        if series.well_named:
            series.node = own_node(series)
    _match_by_uuid(all_series)
    first_names: dict[str | int, Node] = {}
    for series in sorted(all_series, key=lambda one: (one.guessed, one.first_ms, one.host)):
        if not series.node:
            series.node = first_names.setdefault(series.uuid or series.series, own_node(series))


def _word_runs(name: str) -> set[str]:
    """smi-gpu-01 -> smi, smi-gpu, gpu-01 and so on: what in a file's name may be a node's."""
    words = list(re.finditer(r"[a-z0-9]+", name))
    return {name[a.start() : b.end()] for i, a in enumerate(words) for b in words[i:]}
