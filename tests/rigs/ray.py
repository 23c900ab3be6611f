"""A real Ray cluster of two nodes, on loopback."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.rigs.rig import require

# Each node is a raylet with its own object store and workers.
_START = """
import sys
from ray.cluster_utils import Cluster

node = {"num_cpus": 1, "object_store_memory": 10**8, "node_ip_address": "127.0.0.1"}
cluster = Cluster()
cluster.add_node(**node, include_dashboard=False)
cluster.add_node(**node)
print(cluster.address, flush=True)
sys.stdin.read()
"""


@dataclass(frozen=True)
class RayCluster:
    address: str
    environment: dict[str, str]
    session_id: int  # of its raylets


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.fixture(scope="module")
def ray_cluster():
    require(find_spec("ray"), "Ray is not installed")
    # A short path, as Ray's sockets live in it.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:
        # Without this file, Ray asks the clouds' metadata addresses where it is running.
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        environment = os.environ | {
            "HOME": home,
            "RAY_TMPDIR": home,
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system: listen on loopback alone
            "no_proxy": "127.0.0.1",
        }
        options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "start_new_session": True}
        command = [sys.executable, "-c", _START]
        with subprocess.Popen(command, env=environment, text=True, **options) as process:
            try:
                address = process.stdout.readline().strip()
                assert address.startswith("127.0.0.1:")
                yield RayCluster(address, environment, process.pid)
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
