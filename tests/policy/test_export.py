import subprocess
from datetime import datetime
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest
import yaml

from gpuledger.parsing.kubernetes import quantity
from gpuledger.policy.kueue import translate as kueue
from gpuledger.policy.slurm import translate as slurm
from gpuledger.policy.translation import quota_at
from gpuledger.replay.policy import Policy, Queue
from tests.commands import run, write

TARGETS = [["--slurm"], ["--kueue", "--gpus", "32"]]


def export(policy, *target):
    return run("policy", "export", write("p.yaml", yaml.safe_dump(policy)), *target)


def listed(policy):
    plans = slurm.translate(policy, None), kueue.translate(policy, kueue.Site(32, "gpu"), None)
    return [[omission.setting for omission in plan.omissions] for plan in plans]


def test_keys_that_no_target_knows_are_listed():
    class LaterQueue(Queue):
        colour: str = "red"

    class LaterPolicy(Policy):
        weather: str = "dry"
        unused: int = 0

    policy = LaterPolicy(weather="wet", queues=[LaterQueue(name="a", teams=["x"], colour="blue")])
    assert listed(policy) == [["queues[a].colour", "weather"]] * 2


def test_each_target_lists_what_it_cannot_express():
    tide = {"start": "22:00", "end": "06:00", "guaranteed": 1}
    queue = {"name": "a", "teams": ["x"], "guaranteed": 2, "max": 4.5, "max_per_user": 2}
    keys = {"order": "sjf", "backfill": "easy", "pooling": False, "reclaim_idle": {}}
    keys |= {"extra_nodes": [{"count": 2}], "queues": [queue | {"timetable": [tide]}]}
    on_slurm, on_kueue = map(set, listed(Policy.model_validate(keys)))
    both = {"order", "pooling", "reclaim_idle", "extra_nodes[0].count"}
    both |= {"queues[a]", "queues[a].timetable"}
    assert on_slurm == both | {"queues[a].guaranteed", "queues[a].timetable[0].guaranteed"}
    assert on_kueue == both | {"backfill", "queues[a].max_per_user"}


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", ["a b", "a'b", 'a"b', "a=b", "a,b", "-a", "a\n", "", "$(a)", "é"])
def test_names_that_would_not_stay_text_are_refused(target, name):
    for queue in ({"name": name}, {"name": "a", "teams": [name]}):
        outcome = export({"queues": [queue]}, *target)
        assert (outcome.code, outcome.out) == (2, "")
        assert f"{name!r} cannot be" in outcome.err


@pytest.mark.parametrize(
    ("queues", "target", "cause"),
    [
        ([{"name": "a"}, {"name": "A"}], ["--slurm"], "differ only in case"),
        ([{"name": "12"}], ["--slurm"], "cannot be named"),
        ([{"name": "a", "teams": ["root"]}], ["--slurm"], "parent of all accounts"),
        ([{"name": "a", "teams": ["kube-system"]}], TARGETS[1], "system namespace"),
        ([{"name": "a"}, {"name": "b", "teams": ["a"]}], TARGETS[1], "two queues take"),
        ([{"name": "a"}], ["--kueue"], "--gpus"),
        ([{"name": "a"}], [], "--slurm or --kueue"),
    ],
)
def test_refusals_name_the_cause(queues, target, cause):
    outcome = export({"queues": queues}, *target)
    assert outcome.code == 2
    assert cause in outcome.err


def test_the_name_of_a_policy_stays_in_its_comment():
    policy = {"name": "a\ntouch made\n---\nkind: x", "queues": [{"name": "a"}]}
    heading = export(policy, "--slurm").out.partition("set -eu")[0]
    subprocess.run(["sh", "-c", heading], check=True)
    assert not Path("made").exists()
    assert next(yaml.safe_load_all(export(policy, *TARGETS[1]).out))["kind"] == "ResourceFlavor"


def test_slurm_conf_lines():
    policy = {"order": "fair_share", "fair_share_half_life_s": 90000, "default_time_limit_s": 61}
    policy |= {"backfill": "none", "placement_policy": {"whole_node": True}}
    lines = export(policy, "--slurm").out.split("\n")
    assert {
        "#   SchedulerType=sched/builtin",
        "#   PriorityType=priority/multifactor",
        "#   PriorityDecayHalfLife=1-01:00:00",
        "#   PartitionName=DEFAULT OverSubscribe=EXCLUSIVE",
        "#   PartitionName=DEFAULT DefaultTime=00:02:00",
    } <= set(lines)


def test_a_quota_alone_does_not_turn_off_backfill_or_fair_share():
    script = export({"queues": [{"name": "a", "teams": ["a"], "max": 8}]}, "--slurm").out
    assert "#   AccountingStorageTRES=gres/gpu\n" in script
    assert "#   SchedulerType" not in script
    assert "#   PriorityType" not in script


@pytest.mark.parametrize(
    ("clock", "quota"),
    [
        ("2026-03-06 21:59", (2, 4)),  # a Friday
        ("2026-03-06 22:00", (2, 16)),
        ("2026-03-07 05:59", (2, 16)),
        ("2026-03-07 06:00", (2, 4)),
        ("2026-03-07 23:00", (2, 4)),
        ("2026-03-06 01:00", (2, 4)),
    ],
)
def test_a_tide_past_midnight(clock, quota):
    tide = {"start": "22:00", "end": "06:00", "days": ["fri"], "max": 16}
    queue = Queue(name="a", guaranteed=2, max=4, timetable=[tide])
    now = datetime.fromisoformat(clock).replace(tzinfo=ZoneInfo("Asia/Tokyo"))
    assert quota_at(queue, now) == quota


def test_each_tenant_gets_its_objects():
    policy = {"queues": [{"name": "a", "teams": ["x"], "max": 6, "share_mode": "mig"}]}
    found = {item["kind"]: item for item in yaml.safe_load_all(export(policy, *TARGETS[1]).out)}
    assert found["Namespace"]["metadata"] == {"name": "x"}
    assert found["LocalQueue"]["spec"] == {"clusterQueue": "a"}
    assert found["ResourceQuota"]["spec"] == {"hard": {"requests.nvidia.com/gpu": "6"}}
    assert found["NetworkPolicy"]["spec"]["ingress"][0]["from"][0] == {"podSelector": {}}
    assert found["ConfigMap"]["data"]["mig"] == "version: v1\nflags:\n  migStrategy: mixed\n"


def test_a_contracts_block_is_guaranteed_and_its_tenant_reaches_dns_but_no_other_tenant():
    terms = "per_gpu_hour: 1, from: 2020-01-01"
    write(
        "gpuledger.yaml",
        "billing:",
        "  contracts:",
        f"  - {{team: acme, gpus: 8, {terms}, until: 2199-01-01}}",
        f"  - {{team: gone, gpus: 8, {terms}, until: 2021-01-01}}",
    )
    items = list(yaml.safe_load_all(export({"queues": [{"name": "a"}]}, *TARGETS[1]).out))
    found = {
        (one["kind"], one["metadata"].get("namespace") or one["metadata"]["name"]): one
        for one in items
    }
    assert ("ClusterQueue", "gone") not in found
    queue = found["ClusterQueue", "acme"]["spec"]
    assert queue["resourceGroups"][0]["flavors"][0]["resources"][-1]["nominalQuota"] == "8"
    assert queue["preemption"]["reclaimWithinCohort"] == "Any"
    network = found["NetworkPolicy", "acme"]["spec"]
    assert network["policyTypes"] == ["Ingress", "Egress"]
    on_any_port, dns, _ = network["egress"]
    assert dns == {"ports": [{"protocol": "UDP", "port": 53}, {"protocol": "TCP", "port": 53}]}
    assert {"10.0.0.0/8", "169.254.0.0/16"} < set(on_any_port["to"][-1]["ipBlock"]["except"])
    for queue in ({"name": "acme", "max": 4}, {"name": "a", "teams": ["acme", "nlp"]}):
        assert "acme has a contract" in export({"queues": [queue]}, *TARGETS[1]).err


def test_budgets_that_slurm_cannot_hold_are_listed():
    write(
        "gpuledger.yaml",
        "budgets:",
        "- {team: nlp, gpu_hours: 10, weights: {H100: 2, T4: 0.25}, per: month}",
        "- {team: cv, gpu_hours: 10, per: year}",
        "- {team: ops, amount: 10, per: month}",
        "- {user: ann, gpu_hours: 10, per: month}",
        "- {team: 'x; reboot', gpu_hours: 10, per: month}",
    )
    lines = export({"queues": []}, "--slurm", "--budgets").out.splitlines()
    assert [line for line in lines if "set GrpTRESMins=gres/gpu=" in line] == [
        'sacctmgr -i modify account where name=nlp cluster="$cluster" set GrpTRESMins=gres/gpu=2400'
    ]
    assert sum(line.startswith("#   the budget of") for line in lines) == 5
    assert [line for line in lines if "PriorityType" in line] == [
        "#   PriorityType=priority/multifactor"
    ]
    assert "#   PriorityUsageResetPeriod=MONTHLY" in lines


def test_an_undo_file_is_not_taken_for_a_policy():
    undo = write("u.json", '{"gpuledger_undo": 1, "scheduler": "slurm", "cluster": "c"}')
    outcome = run("policy", "apply", undo, "--slurm")
    assert (outcome.code, "Add --undo." in outcome.err) == (2, True)


def test_slurm_is_told_of_the_file_that_its_topology_plugin_needs():
    policy = write("racks.yaml", "placement_policy: {topology_aware: true}")
    text = run("policy", "export", policy, "--slurm").out
    assert text.index("topology.conf") < text.index("TopologyPlugin=topology/tree")


def test_the_quotas_of_many_queues_add_up_within_64_bits():
    policy = {"queues": [{"name": f"q{number}"} for number in range(9)]}
    documents = yaml.safe_load_all(export(policy, *TARGETS[1]).out)
    queue = next(item for item in documents if item["kind"] == "ClusterQueue")
    for entry in queue["spec"]["resourceGroups"][0]["flavors"][0]["resources"]:
        unit = 1000 if entry["name"] == "cpu" else 1  # Kueue counts thousandths of a CPU
        assert 8000 * quantity(entry["nominalQuota"]) * unit < 2**63
