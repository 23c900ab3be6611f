"""Which series `job` asks a server for: those that the ledger will put on the job's nodes."""

from types import SimpleNamespace

import pytest

from gpuledger.records.times import Window
from gpuledger.sources.prometheus.samples import _labels_of


@pytest.mark.parametrize(
    ("node", "aliases", "on_server", "asked"),
    [
        ("n1", {}, {"Hostname": ["N1.example.org", "n10"]}, {"Hostname": ["N1.example.org"]}),
        ("n1.east", {}, {"instance": ["n1:9400", "n2:9400"]}, {"instance": ["n1:9400"]}),
        ("10.0.0.7", {}, {"node": ["10.0.0.7", "10.0.0.8"]}, {"node": ["10.0.0.7"]}),
        # Another domain's node of the same name must not end the search.
        ("n1.east", {}, {"node": ["n1.west"], "host": ["n1.east"]}, {"host": ["n1.east"]}),
        # `hosts` names an instance without its port, and any other label as it is.
        ("n1", {"fd00::7": "n1"}, {"instance": ["[fd00::7]:94"]}, {"instance": ["[fd00::7]:94"]}),
        ("n1", {"fd00::7": "n1"}, {"host": ["fd00::7", "fd00::8"]}, {"host": ["fd00::7"]}),
        ("n1", {"gw:9401": "n1"}, {"host": ["gw:9401", "gw:9402"]}, {"host": ["gw:9401"]}),
        ("n1", {"old-*": "n1", "n1": "n2"}, {"node": ["n1", "old-a"]}, {"node": ["old-a"]}),
    ],
)
def test_the_labels_that_name_a_node(node, aliases, on_server, asked):
    paths = {f"/api/v1/label/{label}/values": values for label, values in on_server.items()}
    server = SimpleNamespace(listed=lambda path, *_: paths.get(path, list(on_server)))
    assert dict(_labels_of(server, Window(0, 1), [node], (), aliases)) == asked
