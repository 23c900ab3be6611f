"""Fixtures for a real Slurm. Its tests carry `pytest.mark.xdist_group("slurm")`."""

import os
import re
import shutil
import subprocess
import time
from pathlib import Path

import pytest

from tests.rigs.rig import require, running


class Slurm:
    """The cluster `rig`: gpu01 to gpu04, with 8 H100 each. Tests leave it empty and up."""

    def __init__(self, variables):
        self.conf, self.folder = Path(variables["SLURM_CONF"]), Path(variables["SLURM_RIG_JOBS"])

    def run(self, *command, user=None):
        env = os.environ | {"SLURM_CONF": str(self.conf), "SLURM_TIME_FORMAT": "%s"}
        done = subprocess.run(
            command, env=env, cwd=self.folder, user=user, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr or done.stdout
        return done.stdout

    def submit(self, *options, script="sleep 600", account="nlp", user=None):
        command = "sbatch", "--parsable", "-A", account, *options, "--wrap", script
        return self.run(*command, user=user).strip()

    def sql(self, statement):
        """On slurmdbd's own database, since no job can be run in the past."""
        socket = self.conf.parents[1] / "run" / "db"
        return self.run("mariadb", "--no-defaults", "-S", socket, "slurm_acct_db", "-e", statement)

    def show(self, job_id, key):
        """A field of the job, as the controller has it. A name comes before any of them."""
        return re.findall(rf"\s{key}=(\S*)", self.run("scontrol", "-d", "show", "job", job_id))[-1]

    def until(self, condition, what):
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline, f"gave up on {what}:\n{self.run('squeue', '-l')}"
            time.sleep(0.1)

    def await_state(self, job_id, state):
        """In the controller, and then in accounting, which lags."""
        self.until(lambda: self.show(job_id, "JobState") == state, f"{job_id} to be {state}")
        recorded = "sacct", "-nXP", "-j", job_id, "-o", "State"
        self.until(lambda: self.run(*recorded).startswith(state), f"sacct's {state} of {job_id}")


@pytest.fixture(scope="session")
def slurm():
    for program in ("slurmctld", "slurmdbd", "slurmd", "sacct", "munged", "mariadbd", "cc"):
        require(shutil.which(program), f"{program} is not installed")
    require(os.geteuid() == 0, "Slurm's daemons need root")
    with running("slurm") as variables:
        yield Slurm(variables)


@pytest.fixture
def on_slurm(slurm, monkeypatch):
    """The same cluster, as the one that Slurm's commands reach from this process."""
    monkeypatch.setenv("SLURM_CONF", str(slurm.conf))
    return slurm
