import pytest

from gpuledger.sources.slurm.live.nodes import gpu_orders, read_gpu_orders
from tests.commands import write


@pytest.mark.parametrize(
    ("text", "orders"),
    [
        ("AutoDetect=nvml\n", "driver driver"),
        ("# AutoDetect=nvml\nName=gpu File=/dev/nvidia[0-3]\n", "minor minor"),
        ("nodename=n[2-3] autodetect=NVML\n", "other driver"),
        (
            "AutoDetect=nvml\nNodeName=n1 AutoDetect=off Name=gpu \\\n File=/dev/nvidia[0-3]\n",
            "minor driver",
        ),
        ("AutoDetect=rsmi\n", "other other"),
        ("NodeName=n1 Name=gpu File=/dev/nvidia0 Links=0,-1\n", "other other"),
        ("Name=gpu File=/dev/dri/renderD[128-129]\n", "other other"),
        ("AutoDetect=nvml\nInclude more.conf\n", "other other"),
    ],
)
def test_a_nodes_own_line_outranks_the_global_one(text, orders):
    assert list(gpu_orders(text, ["n1", "n2"]).values()) == orders.split()


def test_the_file_is_looked_for_beside_slurm_conf():
    assert read_gpu_orders({"SLURM_CONF": "etc/slurm.conf"}, ["n1"]) == {}
    write("etc/gres.conf", "AutoDetect=nvml")
    assert read_gpu_orders({"SLURM_CONF": "etc/slurm.conf"}, ["n1"]) == {"n1": "driver"}
