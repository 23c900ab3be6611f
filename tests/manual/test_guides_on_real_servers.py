"""The guides' commands for a reader's own cluster, run as they are written."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from tests.commands import by_key, ledger, run
from tests.rigs.kubernetes import TOOLS, until

GUIDES = Path(__file__).parents[2] / "docs" / "guides"


def block(guide, words):
    """The guide's one `sh` block that has these words."""
    blocks = re.findall(r"^```sh\n(.*?)^```$", (GUIDES / guide).read_text("utf-8"), re.M | re.S)
    [found] = [text for text in blocks if words in text]
    return found


@pytest.mark.xdist_group("slurm")
def test_the_exports_of_a_real_slurm_make_a_report(on_slurm):
    job = on_slurm.submit("--gres=gpu:2", script="sleep 1")
    on_slurm.await_state(job, "COMPLETED")
    # Accounting can learn of a short job's end first, and lists it by time only with the rest.
    listed = "sacct", "-anXP", "-S", "now-1hour", "-E", "now", "-o", "JobID"
    on_slurm.until(lambda: job in on_slurm.run(*listed).split(), "the job's whole record")
    subprocess.run(["bash", "-ec", block("slurm.md", "> sacct.txt")], check=True)

    report = ledger("sacct.txt", "nodes.txt", "events.txt", "--by", "job")
    assert by_key(report)[job]["gpu_hours"]["allocated"] > 0
    assert report["gpu_hours"]["capacity"] > 0


@pytest.mark.xdist_group("kubernetes")
def test_the_rights_are_enough_for_doctor_and_for_the_export(kubernetes, monkeypatch):
    def shell(script, kubeconfig):
        path = os.pathsep.join([str(TOOLS / "bin"), os.defpath])
        env = kubernetes.env | {"PATH": path, "KUBECONFIG": str(kubeconfig)}
        subprocess.run(["bash", "-ec", script], env=env, check=True)

    reader = kubernetes.kubeconfig.with_name("kubeconfig-tester")
    monkeypatch.setenv("KUBECONFIG", str(reader))
    grant = block("kubernetes.md", "create clusterrole").replace("YOUR_USER", "tester")
    shell(grant, kubernetes.kubeconfig)
    try:
        until(lambda: "lets pods and nodes be listed" in run("doctor", "--kubernetes").said)
        shell(block("kubernetes.md", "> cluster.json").splitlines()[0], reader)
    finally:
        kubernetes.kubectl("delete", "clusterrolebinding,clusterrole", "gpuledger-reader")
    assert "node records" in run("import", "cluster.json").said
