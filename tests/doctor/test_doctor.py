import json
import re
from pathlib import Path

import pynvml
import pytest

from gpuledger.config import load_config
from gpuledger.doctor.setup import check_machine, history
from gpuledger.doctor.telemetry import likely_nodes
from gpuledger.ingest.source_state import Health
from gpuledger.records.hostlist import expand_hosts, fold_hosts
from gpuledger.service.parts import PARTS, Site
from gpuledger.sources.live import Check
from tests.commands import ledger, run, write
from tests.sources.nvml.stand_in import Gpu, install, recorded

START, DAY_MS = 1_772_409_600, 86_400_000

REPOSITORY = Path(__file__).parents[2]


def doctor(*arguments):
    outcome = run("doctor", *arguments, "--format", "json")
    result = json.loads(outcome.out)
    return outcome.code, {check["subject"]: check for check in result["checks"]}, result


def cluster(hosts, model="H100", first_minute=1):
    rows = [f"{START + 60 * m},{host},0,80,0.5," for m in range(first_minute, 61) for host in hosts]
    return [
        write("jobs.csv", "job_id,gpus,start,end,nodes", f"1,2,{START},{START + 3600},gpu[07-08]"),
        write("nodes.csv", "node,gpus,gpu_model", f"gpu[07-08],1,{model}"),
        write("samples.csv", "time,node,gpu,utilization,tensor_active,power_w", *rows),
    ]


def test_the_mapping_that_it_offers_cures_unmatched_hosts():
    files = cluster(["10.0.0.7:9400", "10.0.0.8:9400"])
    code, checks, _ = doctor(*files)
    assert code == 1
    assert checks["coverage"]["finding"] == "0.0% of allocated time has telemetry."
    assert checks["rates"]["status"] == "warning"
    mapping = checks["host names"]["cure"].splitlines()[-1]
    assert mapping == 'hosts: {"10.0.0.7:9400": "gpu07", "10.0.0.8:9400": "gpu08"}'
    write("gpuledger.yaml", mapping, "rate: 2")
    code, checks, result = doctor(*files)
    assert code == 0
    assert checks["coverage"]["finding"] == "100.0% of allocated time has telemetry."
    assert checks["rates"]["status"] == checks["host names"]["status"] == "ok"
    found = [check["finding"] for check in result["checks"] if check["subject"] == "metrics"]
    assert found[0] == "Found utilization, tensor_active."  # power is blank


def test_the_store_shows_late_telemetry_an_unknown_model_and_a_missing_rate():
    run("import", *cluster(["gpu07", "gpu08"], "Zeta 9", first_minute=31))
    write("gpuledger.yaml", "rates: [{gpu_model: A100, on_demand: 1}]")
    code, checks, result = doctor()
    assert code == 1
    assert checks["coverage"]["finding"] == "50.0% of allocated time has telemetry."
    assert "begins 30 min into the window" in checks["retention"]["finding"]
    assert "Zeta 9" in checks["GPU models"]["finding"]
    assert checks["rates"]["status"] == "problem"
    assert all(check["cure"] for check in result["checks"] if check["status"] != "ok")


def test_no_mapping_is_guessed_from_a_number_that_several_share():
    hosts = ["10.0.0.7", "10.0.1.7", "node-08.dc2.example:9400"]
    assert likely_nodes(hosts, ["gpu07", "gpu08"]) == {"node-08.dc2.example:9400": "gpu08"}


@pytest.mark.parametrize(("slurm", "kubernetes"), [(1, 1), (1, 0), (0, 1), (0, 0)])
def test_with_no_configuration_it_prints_a_starter_that_loads(monkeypatch, slurm, kubernetes):
    equipped = slurm or kubernetes
    install([Gpu(recorded("gemm"))] * 2 * equipped, monkeypatch.setattr)
    monkeypatch.setenv("PATH", str(Path("bin").absolute()))
    monkeypatch.setenv("KUBECONFIG", "kubeconfig")
    monkeypatch.setenv("SLURM_CONF", "/opt/our slurm/slurm.conf")
    monkeypatch.setattr("gpuledger.doctor.setup._UNIT_PATH", "/none")
    if slurm:
        write("bin/sacct", "#!/bin/sh").chmod(0o755)
    if kubernetes:
        write("kubeconfig", "")
    code, checks, result = doctor()
    assert code == (0 if equipped else 1)
    assert checks["GPUs"]["finding"].startswith("2 × NVIDIA H200" if equipped else "The NVIDIA")
    starter, steps = result["starter_config"], "\n".join(result["install_steps"])
    shown = run("doctor").out
    assert (starter in shown, steps in shown) == (True, True)
    assert ("helm install" in steps, "systemctl" not in steps) == (kubernetes and not slurm,) * 2
    assert all((REPOSITORY / path).exists() for path in re.findall(r"deploy/\S+", steps))
    for line in "'SLURM_CONF=/opt/our slurm/slurm.conf'", f"PATH={Path('bin').absolute()}:/none":
        assert (line in steps) == slurm
    config = load_config(write("starter.yaml", starter))
    assert (len(config.collect.slurm), len(config.collect.kubernetes)) == (slurm, kubernetes)
    assert not config.collect.prometheus
    assert bool(config.dashboard.munge) == slurm
    assert [part.name for make in PARTS for part in make(Site(config, []))] == ["compact"]
    appended = re.findall(r"echo '(.*)' .* /etc/gpuledger/gpuledger.yaml", steps)
    whole = load_config(write("all.yaml", re.sub(r"(?m)^( *)# ", r"\1", starter), *appended))
    assert len(whole.collect.prometheus) == 1
    opted_in = {part.name for make in PARTS for part in make(Site(whole, []))}
    assert {"alerts", "digest", "habits", "job mail"} < opted_in


@pytest.mark.parametrize(
    ("has_sacct", "statuses"), [(True, ["ok"] * 3), (False, [*["warning"] * 3, "problem"])]
)
def test_a_login_node_is_not_warned_of_what_it_does_not_need(monkeypatch, has_sacct, statuses):
    def without_a_driver():
        raise pynvml.NVMLError(pynvml.NVML_ERROR_LIBRARY_NOT_FOUND)

    monkeypatch.setattr(pynvml, "nvmlInit", without_a_driver)
    monkeypatch.setenv("PATH", str(Path("bin").absolute()))
    monkeypatch.setenv("KUBECONFIG", "none")
    if has_sacct:
        write("bin/sacct", "#!/bin/sh").chmod(0o755)
    assert [check.status for check in check_machine()] == statuses


def test_many_nodes_in_good_order_are_counted_and_not_named():
    hosts = [f"ip-10-0-{n}-7.ec2.internal" for n in range(40)]
    rows = [f"{START + 60 * m},{host},0,80" for m in range(3) for host in hosts]
    checks = doctor(write("samples.csv", "time,node,gpu,utilization", *rows))[1]
    assert checks["GPU numbering"]["finding"].startswith("It is not needed on 40 nodes, where")


def test_the_starter_has_the_sources_that_were_named(monkeypatch):
    monkeypatch.setattr("gpuledger.doctor.setup.check_source", lambda *_: [])
    named = "--kubernetes", "--prometheus", "http://127.0.0.1:1/graph"
    sources = load_config(write("gpuledger.yaml", doctor(*named)[2]["starter_config"])).collect
    assert (len(sources.slurm), len(sources.kubernetes)) == (0, 1)
    assert [source.url for source in sources.prometheus] == ["http://127.0.0.1:1"]
    assert doctor(*named)[2]["starter_config"] is None


def test_a_source_that_is_down_is_a_problem_with_its_cure(monkeypatch):
    class Down:
        name = "slurm east"

        def check(self):
            yield Check("accounting", "problem", "It is down.", "Start it.")

    monkeypatch.setattr("gpuledger.ingest.collecting.collectors", lambda *_, **__: [Down()])
    outcome = run("doctor", "--format", "csv")
    assert outcome.code == 1
    assert outcome.out.splitlines() == [
        "source,subject,status,finding,cure",
        "slurm east,accounting,problem,It is down.,Start it.",
        "slurm east,collection,warning,It was never collected.,Run `gpuledger collect`.",
    ]
    shown = run("doctor").out
    assert ("cure: Start it." in shown, "timezone:" in shown) == (True, False)


def test_empty_exports_get_one_warning_between_them():
    empty = '{"status":"success","data":{"resultType":"matrix","result":[]}}'
    files = [write(f"day{n}.json", empty) for n in range(5)]
    warnings = ledger(*cluster(["gpu07", "gpu08"]), *files)["warnings"]
    assert [text for text in warnings if "no samples" in text] == [
        "5 files hold no samples: day0.json, day1.json, day2.json and 2 more. Check their periods."
    ]


@pytest.mark.parametrize(
    ("health", "status", "words"),
    [
        (Health(9 * DAY_MS, 8 * DAY_MS, "Down.", 9 * DAY_MS), "ok", "1 day ago"),
        (Health(8 * DAY_MS, 9 * DAY_MS, "Down.", 8 * DAY_MS), "problem", "failed: Down."),
        (Health(5 * DAY_MS, None, None, 5 * DAY_MS), "problem", "5 days ago"),
        (Health(9 * DAY_MS), "warning", "never gave records"),
    ],
)
def test_failing_stale_and_empty_collection(health, status, words):
    check = history(health, True, 10 * DAY_MS)
    assert check.status == status
    assert words in check.finding


def test_folded_names_expand_to_the_same_nodes():
    names = ["gpu09", "gpu10", "gpu12", "gpu7", "login", "r1n1", "r1n2", "r2n1"]
    assert fold_hosts(names) == ["gpu[09-10,12]", "gpu7", "login", "r1n[1-2]", "r2n1"]
    assert sorted(expand_hosts(",".join(fold_hosts(names)))) == names
