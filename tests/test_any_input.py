"""Damaged input yields records or our own error.

The readers of Slurm's output, telemetry, tables and logs have such a test beside their others.
"""

import base64
import contextlib
import copy
import gzip
import io
import json
from pathlib import Path
from types import SimpleNamespace
from zoneinfo import ZoneInfo

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from gpuledger import Meter
from gpuledger.billing.bill import parse_invoice
from gpuledger.catalog.models import shape_from_hf_config
from gpuledger.config import Config, load_config
from gpuledger.errors import InputError
from gpuledger.ingest.collecting import parse_every_s, parse_past_ms
from gpuledger.ledger.keys import parse_where
from gpuledger.ledger.periods import parse_month
from gpuledger.parsing import durations, quantities
from gpuledger.parsing.files import InputFile, ReadOptions
from gpuledger.parsing.times import parse_moment
from gpuledger.plan.ladder import problem
from gpuledger.plan.serve import cases as serving_cases
from gpuledger.plan.serve.fleet import read_offers
from gpuledger.plan.serve.traffic import read_trace
from gpuledger.plan.train import cases as training_cases
from gpuledger.policy.kueue import draft as kueue
from gpuledger.policy.run import drafted
from gpuledger.policy.slurm import draft as slurm
from gpuledger.policy.slurm.state import State
from gpuledger.records.batch import Batch
from gpuledger.records.hostlist import count_hosts, expand_hosts
from gpuledger.replay.policy import load_policy
from gpuledger.sources import files
from gpuledger.sources.live import SourceError
from gpuledger.sources.slurm.gres import parse_gres, parse_tres
from gpuledger.sources.slurm.job_gpus import jobstats_summary, parse_placement
from tests.commands import run, write
from tests.ledger.serving.test_services import series, steady
from tests.sources.kubernetes.objects import GPU, node, pod
from tests.sources.telemetry.test_kube_state import pod_series

UTC = ZoneInfo("UTC")
FEW = settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
ODD_TEXTS = ["", " ", "-1", "1e999", "nan", "9" * 30, "0001-01-01", "9999-12-31", "\0", "\ud800"]
ODD_VALUES = st.sampled_from(
    [None, True, 0, -1, 0.5, 1e308, 10**400, float("nan"), [], [None], {}, {"a": 1}, *ODD_TEXTS]
)
CHANGES = st.lists(st.tuples(st.integers(0, 999), ODD_VALUES), min_size=1, max_size=2)
PIECES = st.sampled_from([*ODD_TEXTS[:-1], *'[](),;:=-+.$%/\n"²٣']) | st.text(max_size=2)
EDITS = st.lists(st.tuples(st.integers(0, 9999), st.integers(0, 3), PIECES), min_size=1, max_size=3)


def changed(document, changes):
    """Each change replaces one value, at any depth."""

    def places(parent):
        for key in parent if isinstance(parent, dict) else range(len(parent)):
            yield parent, key
            if isinstance(parent[key], dict | list):
                yield from places(parent[key])

    document = json.loads(json.dumps(document))
    for number, value in changes:
        found = list(places(document))
        parent, key = found[number % len(found)]
        parent[key] = copy.deepcopy(value)
    return document


def edited(content, edits):
    for position, cut, piece in edits:
        at = position % (len(content) + 1)
        piece = piece if isinstance(content, str) else piece.encode()
        content = content[:at] + piece + content[at + cut :]
    return content


def saved(content):
    path = Path("input")
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def tables(content):
    file = InputFile(saved(content), ReadOptions(UTC))
    if not (format := files.recognise(file)):
        raise files.unrecognised(file)
    return {record.table for record in files.read(file, format) if isinstance(record, Batch)}


@contextlib.contextmanager
def refusal_allowed():
    try:
        yield
    except InputError as error:
        assert error.cause and error.cure


def json_lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def cluster():
    owner = {"kind": "Job", "name": "train", "uid": "u", "controller": True}
    labels = {"gpu.product": "NVIDIA-H100-80GB-HBM3", "gpu.count": 8, "gpu.memory": 81559}
    items = [
        node({GPU: 7, "nvidia.com/mig-1g.10gb": 7}, labels),
        pod("a", {GPU: 2}, end=1, ownerReferences=[owner], labels={"team": "x"}),
        pod("b", annotations={"gpu-fraction": "0.5"}),
    ]
    return {"apiVersion": "v1", "kind": "List", "items": items}


def kube_state():
    return [
        json.loads(series(name, [value, value], **labels))
        for name, labels, _, _, value in pod_series("a", 2, 0, 1, end=0.5)
    ]


def meter():
    with Meter("llama-3-8b", seq_len=8192, path="steps.jsonl", job=7) as recording:
        for _ in range(3):
            recording.step(8192)
    rows = [json.loads(line) for line in Path("steps.jsonl").read_text().splitlines()]
    Path("steps.jsonl").unlink()
    return rows


def parquet():
    columns = {"job_id": ["1", "2"], "gpus": [1, 2], "start": [1.7e9] * 2, "end": [1.71e9] * 2}
    pq.write_table(pa.table(columns), stream := io.BytesIO())
    return stream.getvalue()


DOCUMENTS = {
    "kubectl's JSON": (cluster, json.dumps),
    "kubectl's YAML": (cluster, yaml.safe_dump),
    "kube-state-metrics": (kube_state, json_lines),
    "serving metrics": (lambda: [json.loads(line) for line in steady()], json_lines),
    "the meter's records": (meter, json_lines),
}
USAGE = b'time,item,quantity,team,amount\n2026-03-02T01:00Z,egress,1.5,ops,"$1,200.50"\n'
SITE = """
timezone: Europe/Berlin
rates:
  - {gpu_model: H100, node: "g[1-2]", reserved: 2, committed_gpus: 8, from: "2026-03-16"}
  - {gpu_model: A100, on_demand: 1.5}
rules: [{match: {user: "a*"}, team: vision, until: "2026-03-16"}]
budgets: [{team: nlp, amount: 50000, per: month}]
billing:
  quotas: {nlp: 64}
  prices: [{item: egress, per_unit: 0.09}]
  credits: [{team: nlp, date: "2026-03-16", amount: 20, reason: Node failure}]
collect: {prometheus: [{url: "http://127.0.0.1:9090", labels: {site: a}}]}
"""
POLICY = """
order: fair_share
queues: [{name: train, teams: [nlp], priority: high, guaranteed: 256, max: 384}]
placement_policy: {bin_pack: true}
"""
TYPED = {
    "2026-03-16T06:00+01:00": lambda text: parse_moment(text, UTC),
    "2026-03": lambda text: parse_month(text, UTC, 1_800_000_000_000),
    "14,932.00": parse_invoice,
    "90s": parse_every_s,
    "1.5T": lambda text: quantities.count(text, "--tokens"),
    "$500k": lambda text: quantities.money(text, "--price"),
    "60%": lambda text: quantities.share(text, "--use"),
    "3 years": lambda text: durations.duration_s(text, "--life"),
    "300 pages": lambda text: problem.read_knowledge(text, "--knowledge"),
    "every 6h": lambda text: problem.read_changes(text, "--changes"),
    "style, private": lambda text: problem.read_needs([text], "--need"),
    "h100=$2.50": lambda text: read_offers([text], Config()),
    "90d": lambda text: parse_past_ms(text, "--start", Config()),
    "team=nlp": lambda text: parse_where([text]),
}
PLANNERS_FILES = {
    "trace": (
        "time,input_tokens,output_tokens\n0,1000,200\n30.5,900,10\n120,50,400\n",
        read_trace,
    ),
    "serving cases": (
        "id,gpu,gpus,tp,model,input_len,output_len,concurrency\na,H100,1,1,llama-3-8b,1000,200,16\n",
        lambda path: serving_cases.read_cases(path, Config().catalog()),
    ),
    "training cases": (
        "id,gpu,gpus,layers,hidden,heads,seq_len,global_batch,tp\na,A100,8,24,2048,16,2048,64,2\n",
        lambda path: training_cases.read_cases(path, Config().catalog()),
    ),
}
SLURM_SETTINGS = {
    "config": "SchedulerType = sched/backfill\nPriorityType = priority/multifactor\n"
    "PriorityWeightFairShare = 100\nPriorityDecayHalfLife = 7-00:00:00\nPreemptType = preempt/qos",
    "partition": "PartitionName=gpu DefaultTime=01:00:00 LLN=NO TRES=cpu=8,gres/gpu=8",
    "qos": [{"Name": "high", "Priority": "10", "GrpTRES": "gres/gpu=1K"}],
    "assoc": [
        {"Account": "root", "Fairshare": "1"},
        {"Account": "nlp", "ParentName": "root", "QOS": "high", "GrpTRES": "gres/gpu=4"},
    ],
}


@pytest.mark.parametrize("name", DOCUMENTS)
def test_documents_with_odd_values(name):
    make, spell = DOCUMENTS[name]
    document = make()
    assert tables(spell(document))

    @FEW
    @given(CHANGES)
    def check(changes):
        with refusal_allowed():
            tables(spell(changed(document, changes)))

    check()


@pytest.mark.parametrize(
    "content", [USAGE, gzip.compress(USAGE, mtime=0), parquet()], ids=["usage", "gzip", "parquet"]
)
def test_files_with_damaged_bytes(content):
    assert tables(content)

    @FEW
    @given(EDITS)
    def check(edits):
        with refusal_allowed():
            tables(edited(content, edits))

    check()


@pytest.mark.parametrize(("text", "load"), [(SITE, load_config), (POLICY, load_policy)], ids="cp")
def test_settings(text, load):
    assert load(saved(text))

    @FEW
    @given(CHANGES, EDITS)
    def check(changes, edits):
        for each in yaml.safe_dump(changed(yaml.safe_load(text), changes)), edited(text, edits):
            with refusal_allowed():
                load(saved(each))

    check()


@FEW
@given(changes=CHANGES)
def test_a_models_config(captured, changes):
    config = json.loads((captured / "h200-throttled/hf-trainer/config.json").read_text())
    with contextlib.suppress(ValueError):  # its callers name the file
        assert shape_from_hf_config(changed(config, changes)).layers > 0


@FEW
@given(EDITS)
def test_typed_values(edits):
    for text, parse in TYPED.items():
        assert parse(text)
        with refusal_allowed():
            parse(edited(text, edits))


@FEW
@given(EDITS, CHANGES)
def test_slurms_small_languages(edits, changes):
    assert parse_tres(edited("cpu=8,gres/gpu:a100=2,gres/gpu=2,mem=4G", edits)).units >= 0
    assert parse_gres(edited("gpu:h100:2(IDX:0-1),shard:8", edits)).units >= 0
    placement = parse_placement(edited("g1=gpu:2(IDX:0-1);g[2-3]=gpu:1(IDX:4)", edits))
    assert all(entry["node"] is not None for entry in placement or ())
    with contextlib.suppress(ValueError):
        hosts = edited("r[1-2]n[08-10,12],g9", edits)
        assert len(expand_hosts(hosts)) <= count_hosts(hosts)
    summary = {"nodes": {"n1": {"gpu_utilization": {"0": 50}, "gpu_used_memory": {"0": 2**30}}}}
    packed = base64.b64encode(gzip.compress(json.dumps(changed(summary, changes)).encode()))
    with contextlib.suppress(ValueError):
        averages = jobstats_summary(f"JS1:{packed.decode()}")["averages"]
        assert all(0 <= each["utilization"] <= 100 for each in averages or ())


@pytest.mark.parametrize("name", PLANNERS_FILES)
def test_planners_files(name):
    text, read = PLANNERS_FILES[name]
    assert read(saved(text))

    @FEW
    @given(EDITS)
    def check(edits):
        for content in text, gzip.compress(text.encode(), mtime=0):
            with refusal_allowed():
                read(saved(edited(content, edits)))

    check()


@pytest.mark.parametrize("name", PLANNERS_FILES)
def test_planners_name_damaged_gzip(name):
    text, read = PLANNERS_FILES[name]
    packed = gzip.compress(text.encode())
    for content in packed[:-12], packed[:10] + b"\xff" + packed[11:]:
        with pytest.raises(InputError, match="compressed data is cut or damaged"):
            read(saved(content))


def test_kueues_settings():
    exported = run("policy", "export", write("p.yaml", POLICY), "--kueue", "--gpus", 512).out
    kinds = "ClusterQueue", "LocalQueue", "WorkloadPriorityClass", "Cohort", "ResourceQuota"
    found = [[o for o in yaml.safe_load_all(exported) if o["kind"] == kind] for kind in kinds]
    assert kueue.draft(kueue.Found(*found))[0].queues[0].max == 384

    @FEW
    @given(CHANGES)
    def check(changes):
        with refusal_allowed():
            drafted(lambda: kueue.draft(kueue.Found(*changed(found, changes))))

    check()


def test_slurms_settings():
    def draft(damaged=None, edits=()):
        def answer(*command):
            shown = SLURM_SETTINGS[topic := command[command.index("show") + 1]]
            if isinstance(shown, list):
                fields = command[-1].removeprefix("format=").split(",")
                shown = "\n".join("|".join(row.get(key, "") for key in fields) for row in shown)
            return edited(shown, edits) if topic == damaged else shown

        return drafted(lambda: slurm.draft(State(SimpleNamespace(run=answer), "c")))[0]

    assert draft().fair_share_half_life_s == 7 * 86_400

    @FEW
    @given(EDITS)
    def check(edits):
        for topic in SLURM_SETTINGS:
            with refusal_allowed(), contextlib.suppress(SourceError):
                draft(topic, edits)

    check()
