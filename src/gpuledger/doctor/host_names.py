"""Telemetry whose host matches no node, and the mapping that would likely mend it."""

import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator

from gpuledger.doctor.document import listing
from gpuledger.ledger.book import Book
from gpuledger.ledger.results import Report
from gpuledger.sources.live import Check

_MOST_PAIRS = 20
_UNMATCHED = "SELECT DISTINCT subject FROM doubts WHERE code = 'host_unmatched' ORDER BY ALL"
_SILENT_NODES = """
    SELECT node FROM (
        SELECT node FROM capacity WHERE gpus > 0 UNION SELECT node FROM holdings WHERE gpus > 0)
    WHERE node IS NOT NULL EXCEPT SELECT node FROM lanes ORDER BY ALL"""


def host_names(book: Book, report: Report) -> Iterator[Check]:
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
