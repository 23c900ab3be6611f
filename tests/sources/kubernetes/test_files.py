"""What kubectl saves."""

import json

import pytest
import yaml
from pytest import approx

from gpuledger.parsing.files import InputFile, ReadOptions
from gpuledger.sources import files
from tests.commands import run, write
from tests.sources.kubernetes.objects import GPU, allocated, at, listing, node, pod, report, rows

ITEMS = [node({GPU: 8}), pod("a", {GPU: 2}), pod("b", {GPU: 4}, end=0.5)]
EVENTS = [{"type": "ADDED", "object": item} for item in ITEMS]


def read(path, table):
    file = InputFile(path, ReadOptions(None))
    records = files.read(file, files.recognise(file))
    return [row for r in records if getattr(r, "table", "") == table for row in r.rows.to_pylist()]


@pytest.mark.parametrize(
    "text",
    [
        yaml.safe_dump({"apiVersion": "v1", "items": ITEMS, "kind": "List"}),
        "# saved\n---\n" + yaml.safe_dump_all(ITEMS).replace("'", ""),
        "\n".join(json.dumps(item, indent=4) for item in ITEMS),
        "\n".join(map(json.dumps, EVENTS)),
        "\ufeff" + json.dumps(ITEMS, indent=2).replace("\n", "\r\n"),
    ],
    ids=["yaml", "unquoted documents", "get --watch", "events", "jq .items on Windows"],
)
def test_every_form_gives_the_same_records(text):
    for table, count in ("attempts", 2), ("nodes", 1):
        clean = read(listing(*ITEMS), table)
        assert (read(write("saved", text), table), len(clean)) == (clean, count)


def test_a_real_listing_and_a_real_watch(captured):
    held = {"running": 8, "succeeds": 8, "fails": 8, "idle": 2, "guarded": 1, "waits": 8}
    held |= {"too-big": 16, "serve": 1, "train": 1}
    for name in "pods_nodes.json", "watch.jsonl":
        attempts = read(captured / "kubernetes" / name, "attempts")
        assert {each["name"]: each["gpus"] for each in attempts} == held
    states = {each["name"]: each["state"] for each in attempts}
    assert [states[n] for n in ("succeeds", "fails", "idle", "too-big")] == [
        "COMPLETED",
        "FAILED",
        "EVICTED",
        "PENDING",
    ]
    assert [n["gpus"] for n in read(captured / "kubernetes/pods_nodes.json", "nodes")] == [8] * 4


def test_real_nodes_and_a_real_claim(public_data):
    folder = public_data / "samples" / "k8s"
    nodes = [read(folder / f"runai_node_{name}.yaml", "nodes")[0] for name in ("mig_mixed", "t4")]
    assert [(n["gpus"], n["gpu_model"]) for n in nodes] == [
        (1, "NVIDIA-A100-SXM4-40GB"),
        (2, "Tesla-T4"),
    ]
    (claim,) = yaml.safe_load((folder / "dra_resourceclaim.yaml").read_text())["items"]
    uses = {"resourceClaims": [{"name": "g", "resourceClaimName": claim["metadata"]["name"]}]}
    assert rows(claim, pod("p", spec=uses, namespace="gpu-test1"))["attempts"][0]["gpus"] == 1


def test_a_later_listing_ends_an_outage():
    down = node({GPU: 8}, heartbeat=0.5) | {"spec": {"unschedulable": True}}
    saved = listing(down, pod("a", {GPU: 2}, end=0.5)), listing(node({GPU: 8}), name="later.json")
    stated = "--covers", f"{at(0)}..{at(2)}"  # a list of pods vouches for no time itself
    assert report(*saved, *stated, hours=2)["gpu_hours"]["unavailable"] == approx(4)


def test_objects_that_are_left_out_are_named():
    odd = pod("c", {GPU: 1}) | {"kind": "pod"}, pod("d", {GPU: 1}, namespace=None)
    told = json.dumps(report(listing(*ITEMS, *odd))["warnings"])
    assert "objects of kind 'pod' were left out" in told
    assert "Pod d cannot be read (it has no namespace)" in told


def test_a_cut_stream_keeps_its_whole_events():
    result = report(write("cut.jsonl", *map(json.dumps, EVENTS), '{"type": "ADDED", "obj'))
    assert allocated(result) == {"ml/a": 2, "ml/b": 2}
    assert "line 4: the JSON is cut" in json.dumps(result["warnings"])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("NAME  READY  STATUS  RESTARTS  AGE", "neither GPUs nor exact times"),
        ("apiVersion: apps/v1\nkind: Deployment", "it holds Deployment, and no pods"),
        ("apiVersion: v1\nkind: Pod\nmetadata: [", "cut or damaged"),
        (json.dumps(pod("p", {GPU: 1}, creationTimestamp=None)), "a manifest and not a record"),
        (json.dumps(pod("p", {GPU: "many"})), "'many' is not a quantity"),
        (json.dumps({"apiVersion": "v1", "items": ITEMS})[:-40], "cut or damaged"),
    ],
    ids=range(6),
)
def test_near_misses_are_refused_with_the_cause(text, cause):
    outcome = run("report", write("saved", text))
    assert outcome.code == 2
    assert cause in " ".join(outcome.err.split())
