"""These tests change what schedulers allow, so they get servers of their own."""

import os
import shutil

import pytest

from tests.rigs.kubernetes import TOOLS, Kubernetes
from tests.rigs.rig import require, running
from tests.rigs.slurm import Slurm


@pytest.fixture(scope="module")
def own_slurm():
    for program in ("slurmctld", "slurmdbd", "slurmd", "sacctmgr", "munged", "mariadbd", "cc"):
        require(shutil.which(program), f"{program} is not installed")
    require(os.geteuid() == 0, "Slurm's daemons need root")
    with running("slurm", NODES=2) as variables:
        yield Slurm(variables)


@pytest.fixture(scope="module")
def own_kubernetes():
    require((TOOLS / "bin" / "kube-apiserver").exists(), "Kubernetes is not installed")
    with running("kubernetes") as env:
        yield Kubernetes(env)
