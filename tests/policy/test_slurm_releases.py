"""`policy import` on what newer Slurms print, written out."""

import pytest

from gpuledger.policy.slurm.draft import draft
from gpuledger.policy.slurm.state import State
from gpuledger.policy.slurm.translate import translate


class Printing:
    def __init__(self, exclusive):
        self.printed = {
            "show config": "SLURM_VERSION = 26.05.1\nTopologyPlugin = topology/flat\n",
            "show partition": (
                f"PartitionName=gpu Exclusive={exclusive} OverSubscribe=NO TRES=gres/gpu=8\n"
            ),
            "show topology": "SwitchName=rack1 Level=0 LinkSpeed=1 Nodes=n1\n",
        }

    def run(self, *command):
        return next((text for key, text in self.printed.items() if key in " ".join(command)), "")


@pytest.mark.parametrize(
    ("exclusive", "whole_node", "omitted"),
    [("NO", False, False), ("NODE", True, False), ("USER", False, True), ("TOPO", True, True)],
)
def test_exclusive_partitions_and_topology_yaml(exclusive, whole_node, omitted):
    state = State(Printing(exclusive), "c")
    policy, omissions = draft(state)
    assert "topology.conf" not in str(translate(policy, None, state).omissions)  # it has racks
    assert policy.name is None  # or a copy of the file could not be replayed beside it
    assert policy.placement_policy.whole_node == whole_node
    assert policy.placement_policy.topology_aware
    assert (f"Exclusive={exclusive}" in str(omissions)) == omitted
