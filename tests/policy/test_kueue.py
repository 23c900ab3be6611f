"""On a real API server with Kueue's schemas. Kueue's controller does not run."""

import json
from datetime import UTC, datetime
from pathlib import Path

import pytest
import yaml

from gpuledger.config import Config
from gpuledger.policy.run import Where, apply_policy
from gpuledger.replay.policy import load_policy
from tests.commands import answer, run, write
from tests.rigs.kubernetes import manifest, pod_spec, until

pytestmark = pytest.mark.xdist_group("own_kubernetes")

KUEUE = "clusterqueues,localqueues,cohorts,resourceflavors,workloadpriorityclasses"
ALL = f"{KUEUE},resourcequotas,networkpolicies"
QUEUES = [
    {"name": "dev", "teams": ["1e3", "n"], "priority": -10, "max": 4, "share_mode": "gpu_slice"},
    {"name": "train", "teams": ["nlp"], "guaranteed": 8, "max": 1000, "allow_preempt": True},
]


@pytest.fixture
def server(own_kubernetes, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(own_kubernetes.kubeconfig))
    return own_kubernetes


@pytest.fixture
def cluster(server, public_data):
    if not server.kubectl("get", "crd", "-o", "name"):
        server.kubectl("create", "-f", public_data / "kueue")
        server.kubectl("wait", "--for=condition=Established", "crd", "--all")
        server.kubectl("create", "namespace", "gpu-operator")
    yield server
    server.kubectl("delete", ALL, "--all", "-A")


def policy_file(queues=QUEUES):
    return write("p.yaml", yaml.safe_dump({"order": "priority", "queues": queues}))


def everything(cluster):
    items = json.loads(cluster.kubectl("get", ALL, "-A", "-o", "json"))["items"]
    names = [(i["kind"], i["metadata"].get("namespace"), i["metadata"]["name"]) for i in items]
    return {name: item.get("spec") for name, item in zip(names, items, strict=True)}


def quotas(cluster, *what):
    (group,) = cluster.get(*what)["spec"]["resourceGroups"]
    return {entry.pop("name"): entry for entry in group["flavors"][0]["resources"]}


def test_a_cluster_without_kueue_is_refused(server):
    if server.kubectl("get", "crd", "-o", "name"):
        server.kubectl("delete", "crd", "--all")
    assert "has no Kueue" in run("policy", "import", "--kueue").err
    assert "does not serve" in run("policy", "apply", policy_file(), "--kueue", "--yes").err


def test_the_server_accepts_the_manifests_and_they_import_back(cluster):
    run("policy", "export", policy_file(), "--kueue", "--gpus", 32, "--output", "k.yaml")
    cluster.kubectl("apply", "--validate=strict", "-f", Path("k.yaml").absolute())
    train = quotas(cluster, "clusterqueue", "train")["nvidia.com/gpu"]
    assert train == {"nominalQuota": "8", "borrowingLimit": "992"}
    assert quotas(cluster, "cohort", "gpuledger") == {"nvidia.com/gpu": {"nominalQuota": "24"}}
    plugin = cluster.get("configmap", "gpuledger-device-plugin", namespace="gpu-operator")
    slicing = yaml.safe_load(plugin["data"]["gpu_slice"])["sharing"]["timeSlicing"]
    assert slicing["resources"] == [{"name": "nvidia.com/gpu", "replicas": 4}]
    until(lambda: cluster.get("resourcequota", "gpuledger", namespace="n")["status"].get("used"))
    pod = manifest("Pod", "large", pod_spec(5), namespace="n")
    assert "exceeded quota" in cluster.kubectl("create", "-f", "-", body=pod, check=False)

    assert answer("policy", "apply", policy_file(), "--kueue")["changes"] == []
    run("policy", "import", "--kueue", "--output", "today.yaml")
    today = load_policy(Path("today.yaml"))
    assert (today.order, today.backfill) == ("priority", "none")
    assert [queue.model_dump(exclude_defaults=True) for queue in today.queues] == QUEUES


def test_apply_keeps_what_it_does_not_name_repeats_and_undoes(cluster):
    resources = [
        {"name": "cpu", "nominalQuota": 90},
        {"name": "nvidia.com/gpu", "nominalQuota": 2, "lendingLimit": 1},
    ]
    group = {"coveredResources": ["cpu", "nvidia.com/gpu"]}
    group["flavors"] = [{"name": "h100", "resources": resources}]
    spec = {"cohortName": "site", "resourceGroups": [group], "stopPolicy": "Hold"}
    api = "kueue.x-k8s.io/v1beta2"
    cluster.create(*(manifest("ClusterQueue", name, spec, api=api) for name in ("train", "other")))
    before = everything(cluster)
    drafted = run("policy", "import", "--kueue").out
    for setting in ("stopPolicy=Hold", "lendingLimit", "cpu"):
        assert f"ClusterQueue train {setting}: " in drafted

    command = "policy", "apply", policy_file(), "--kueue"
    assert "nvidia.com/gpu].nominalQuota: 2 -> 8" in run(*command).out
    assert everything(cluster) == before
    undo = answer(*command, "--yes")["undo_file"]
    assert quotas(cluster, "clusterqueue", "train") == {
        "cpu": {"nominalQuota": 90},
        "nvidia.com/gpu": {"nominalQuota": "8", "borrowingLimit": "992", "lendingLimit": 1},
    }
    after = everything(cluster)
    assert after["ClusterQueue", None, "other"] == before["ClusterQueue", None, "other"]
    assert after["ClusterQueue", None, "dev"]["cohortName"] == "site"
    assert answer(*command, "--yes")["changes"] == []

    redo = answer("policy", "apply", "--undo", undo, "--yes")["undo_file"]
    assert everything(cluster) == before
    answer("policy", "apply", "--undo", redo, "--yes")
    assert everything(cluster) == after


def test_a_tide_moves_quota_and_undo_keeps_namespaces(cluster):
    tide = {"start": "22:00", "end": "06:00", "guaranteed": 20}
    file = policy_file([{"name": "night", "guaranteed": 4, "timetable": [tide]}])
    day, night = (
        apply_policy(file, Where("kueue"), Config(timezone="Asia/Tokyo"), Path(), now)
        for now in (datetime(2026, 3, 2, hour, tzinfo=UTC) for hour in (12, 13))
    )
    assert [c.after.label for c in night.changes] == ["Cohort gpuledger", "ClusterQueue night"]
    assert quotas(cluster, "clusterqueue", "night")["nvidia.com/gpu"] == {"nominalQuota": "20"}
    assert quotas(cluster, "cohort", "gpuledger")["nvidia.com/gpu"] == {"nominalQuota": "12"}
    assert "night stays" in run("policy", "apply", "--undo", day.undo_file, "--yes").err
    assert everything(cluster) == {}
    assert cluster.get("namespace", "night")["status"]["phase"] == "Active"


def test_apply_shuts_nobody_out_and_mends_quotas_that_overflow(cluster):
    resources = [{"name": "memory", "nominalQuota": "1Ei"}]
    resources.append({"name": "nvidia.com/gpu", "nominalQuota": 2})
    group = {"coveredResources": ["memory", "nvidia.com/gpu"]}
    group["flavors"] = [{"name": "gpuledger", "resources": resources}]
    spec = {"resourceGroups": [group], "namespaceSelector": {"matchLabels": {"gpus": "yes"}}}
    api = "kueue.x-k8s.io/v1beta2"
    cluster.create(manifest("ClusterQueue", "train", spec, api=api))
    for space in ("guests", "barred", "busy"):
        cluster.kubectl("create", "namespace", space)
        cluster.create(manifest("LocalQueue", "q", {"clusterQueue": "train"}, space, api=api))
    cluster.kubectl("label", "namespace", "guests", "gpus=yes")
    cluster.create(manifest("Service", "web", {"ports": [{"port": 80}]}, "busy"))

    command = "policy", "apply", policy_file([{"name": "train", "teams": ["busy", "new"]}])
    applied = answer(*command, "--kueue", "--yes")
    after = everything(cluster)
    [term] = after["ClusterQueue", None, "train"]["namespaceSelector"]["matchExpressions"]
    assert term["values"] == ["busy", "guests", "new"]
    assert [space for kind, space, _ in after if kind == "NetworkPolicy"] == ["new"]
    assert "NetworkPolicy busy/gpuledger" in [one["setting"] for one in applied["not_expressed"]]
    assert quotas(cluster, "clusterqueue", "train")["memory"] == {"nominalQuota": "1Pi"}
    assert answer(*command, "--kueue", "--yes")["changes"] == []


def test_a_missing_right_stops_it_midway(cluster, monkeypatch):
    cluster.kubectl("create", "serviceaccount", "cron")
    for role, verbs, kinds in (("look", "get,list", "*.*"), ("make", "create", "resourceflavors")):
        cluster.kubectl("create", "clusterrole", role, f"--verb={verbs}", f"--resource={kinds}")
        subject = "--serviceaccount=default:cron"
        cluster.kubectl("create", "clusterrolebinding", role, f"--clusterrole={role}", subject)
    config = cluster.kubeconfig_of("cron", "default", Path("cron.yaml").absolute())
    monkeypatch.setenv("KUBECONFIG", str(config))
    outcome = run("policy", "apply", policy_file(), "--kueue", "--yes")
    assert outcome.code == 1
    assert "ResourceFlavor gpuledger (done)" in outcome.out
    assert "Cohort gpuledger: The API server answered 403" in outcome.err
