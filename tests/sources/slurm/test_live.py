"""What the real Slurm cannot be made to do quickly, with its commands' output written out."""

import os
from pathlib import Path

import pytest

from gpuledger.config.collect import SlurmSource
from gpuledger.errors import Notice
from gpuledger.records.batch import Batch
from gpuledger.sources.live import SourceError
from gpuledger.sources.slurm.live import client
from gpuledger.sources.slurm.live.client import SlurmClient
from gpuledger.sources.slurm.live.collector import SlurmCollector
from gpuledger.sources.slurm.live.nodes import racks_of

T = 1_780_000_000
CONFIG = "ClusterName = c\nAccountingStorageType = accounting_storage/slurmdbd\n"
RUNNING = {
    **{"cluster": "c", "jobid": "7", "jobidraw": "7", "state": "RUNNING", "jobname": "train"},
    **{"submit": T - 60, "start": T - 60, "elapsedraw": 60, "nodelist": "n1"},
    "alloctres": "cpu=1,gres/gpu=1",
}


def node(name, state="IDLE"):
    return f"NodeName={name} CPUTot=8 Gres=gpu:4 State={state} CfgTRES=cpu=8,gres/gpu=4\n"


def listed(index, name="train"):
    return (
        f"JobId=7 JobName={name}\n   UserId=u(1) GroupId=g(1) JobState=RUNNING StartTime={T - 60}"
        f" NodeList=n1 TRES=cpu=1 Nodes=n1 CPU_IDs=0 Mem=1 GRES=gpu:1(IDX:{index}) Command=x\n"
    )


class Cluster:
    def __init__(self):
        self.printed = {
            "scontrol show config": CONFIG + "AccountingStorageTRES = cpu,gres/gpu",
            "show node": node("n1"),
            "Event=Cluster": f"{T - 100}|cpu=8,gres/gpu=4\n{T - 900}|cpu=8\n",
        }
        self.in_window, self.by_id, self.cursor, self.now_s = [], [], {}, T

    def run(self, *command):
        if command[0] != "sacct":
            return next(
                (text for key, text in self.printed.items() if key in " ".join(command)), ""
            )
        end = next(word for word in command if word.startswith("--delimiter=")).split("=")[1]
        names = command[command.index("-o") + 1].split(",")
        jobs = self.by_id if "-j" in command else self.in_window
        return "".join("".join(f"{job.get(n, '')}{end}" for n in names) + "\n" for job in jobs)

    def collect(self, table):
        found, self.now_s = [], self.now_s + 60
        for piece in SlurmCollector(SlurmSource()).collect(
            self.cursor, T * 1000, self.now_s * 1000
        ):
            self.cursor = piece.cursor
            for record in piece.records:
                if isinstance(record, Batch) and record.table == table:
                    found += record.rows.to_pylist()
                elif isinstance(record, Notice) and table == "notices":
                    found.append(record.text)
        return found


@pytest.fixture
def cluster(monkeypatch):
    made = Cluster()
    monkeypatch.setattr(SlurmClient, "run", lambda _, *command: made.run(*command))
    return made


def test_nodes_come_go_and_drain(cluster):
    cluster.collect("nodes")
    cluster.printed["show node"] = node("n2")
    assert [(row["node"], row["gpus"]) for row in cluster.collect("nodes")] == [
        ("n2", 4),
        ("n1", 0),
    ]
    cluster.printed["show node"] = node("n2", "MIXED")
    assert cluster.collect("nodes") == []
    cluster.printed["show node"] = node("n2", "IDLE+DRAIN")
    assert [row["start_ms"] for row in cluster.collect("outages")] == [(T + 240) * 1000]


def test_a_job_that_reaches_accounting_late_is_found_with_its_indices(cluster):
    cluster.printed |= {"show job": listed(2), "squeue": "7 RUNNING\n"}
    assert cluster.collect("attempts") == []
    cluster.printed |= {"show job": "", "squeue": ""}
    cluster.by_id = [RUNNING | {"state": "COMPLETED", "end": T}]
    (job,) = cluster.collect("attempts")
    assert job["placement"] == [{"node": "n1", "gpus": 1, "indices": ["2"]}]
    assert cluster.collect("attempts") == []


def test_a_name_cannot_choose_its_jobs_gpus(cluster):
    name = listed(3, "x").removeprefix("JobId=7 JobName=") + "JobId=8 JobName=y"
    cluster.printed["show job"], cluster.in_window = listed(2, name), [RUNNING | {"jobname": name}]
    assert [(job["job_id"], job["placement"]) for job in cluster.collect("attempts")] == [
        ("7", None)
    ]


def test_no_gpu_means_none_only_since_gpus_were_accounted(cluster):
    plain = RUNNING | {"alloctres": "cpu=1"}
    cluster.in_window = [plain, plain | {"jobid": "6", "submit": T - 500, "start": T - 500}]
    assert {job["job_id"]: job["gpus"] for job in cluster.collect("attempts")} == {
        "7": 0,
        "6": None,
    }


def test_a_reservation_that_vanishes_ends_when_it_was_last_seen(cluster):
    cluster.printed["show reservation"] = (
        f"{T}|{T + 900}|n1|MAINT|cpu=8|a\n{T + 800}|{T + 900}|n1|||b"
    )
    assert [row["end_ms"] for row in cluster.collect("outages")] == [None]
    del cluster.printed["show reservation"]
    assert [row["end_ms"] for row in cluster.collect("outages")] == [(T + 60) * 1000]


def test_what_hides_data_is_told(cluster, monkeypatch):
    monkeypatch.setattr(client, "_user", lambda: "ann")
    cluster.printed["scontrol show config"] = CONFIG
    cluster.printed["sacctmgr show config"] = "PrivateData = jobs,users"
    gpus, private = cluster.collect("notices")
    assert "AccountingStorageTRES lacks gres/gpu" in gpus
    assert "PrivateData hides jobs from ann" in private
    cluster.printed["show user"] = "Operator\n"
    assert cluster.collect("notices") == [gpus]


def test_racks_are_leaf_switches_or_blocks():
    text = (
        "SwitchName=top Level=1 Nodes=n[1-2]\nSwitchName=s Level=0 Nodes=n1\nBlockName=b Nodes=n2"
    )
    assert racks_of(text) == {"n1": "s", "n2": "b"}


@pytest.mark.parametrize(
    ("script", "told"),
    [
        ("exec sleep 9", "sacct gave no answer in 1 s"),
        ("echo 'sacct: error: Connection refused' >&2", "Connection refused. Check that slurmdbd"),
        ("exit 3", "exit code 3"),
    ],
)
def test_a_command_that_fails_or_hangs(script, told, monkeypatch):
    Path("sacct").write_text(f"#!/bin/sh\n{script}\n")
    Path("sacct").chmod(0o755)
    monkeypatch.setenv("PATH", f"{Path.cwd()}:{os.environ['PATH']}")
    with pytest.raises(SourceError, match=told):
        SlurmClient(SlurmSource(timeout_s=1)).run("sacct")


def test_check_names_missing_commands(monkeypatch):
    monkeypatch.setenv("PATH", str(Path.cwd()))
    (check,) = SlurmCollector(SlurmSource()).check()
    assert check.finding == "Not on the PATH: sacct, sacctmgr, scontrol, squeue."


@pytest.mark.parametrize(
    ("printed", "name", "indices"),
    [
        ("train\n   SLUID=s8FJXZKN0C2W00", "train", ["2"]),
        ("train\n   SLUID=s8FJXZKN0C2W00\n   HetJobIdSet=7-8\n   Next=a b", "train", ["2"]),
        # The listing is the start of a name, which goes on to imitate a whole record.
        ("train\n   SLUID=s1", listed(2, "train\n   SLUID=s1").partition("JobName=")[2], None),
    ],
)
def test_keys_after_the_name_lose_no_index_and_forge_none(cluster, printed, name, indices):
    cluster.printed["show job"] = listed(2, printed)
    cluster.in_window = [RUNNING | {"jobname": name}]
    (job,) = cluster.collect("attempts")
    assert (job["placement"] and job["placement"][0]["indices"]) == indices


def test_racks_may_be_in_topology_yaml_alone(cluster, monkeypatch):
    def run(_, *command):
        if command[-1] == "topology":
            raise SourceError("scontrol failed: No topology information available.", "")
        return cluster.run(*command)

    monkeypatch.setattr(SlurmClient, "run", run)
    cluster.printed["scontrol show config"] += (
        "\nSLURM_VERSION = 25.11.2\nTopologyPlugin = topology/flat"
    )
    cluster.printed["show partition"] = "PartitionName=cpu\nPartitionName=gpu Topology=nvl\n"
    cluster.printed["show topology nvl"] = "BlockName=b1 BlockIndex=0 Nodes=n[1-2] BlockSize=2\n"
    assert [node["rack"] for node in cluster.collect("nodes")] == ["b1"]
