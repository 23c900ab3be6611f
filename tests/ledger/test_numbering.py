import base64
import gzip
import json
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from gpuledger.config import Config
from gpuledger.config.settings import store_of
from gpuledger.ingest.compaction import merge
from gpuledger.ledger.engine.activity import ACTIVITY_COLUMNS
from gpuledger.ledger.resolve import uses
from gpuledger.records.batch import Batch
from gpuledger.store.snapshot import Snapshot
from gpuledger.store.transaction import writing
from gpuledger.store.writer import RecordWriter
from tests.commands import answer, by_key, ledger, prepared, run, write
from tests.ledger.numbered_nodes import T0_S, Job, Node, pair, take_turns, write_nodes

pytestmark = pytest.mark.xdist_group("numbering")

SWAPPED = (1, 0)
DAY = 1440


def freed(*files):
    actions = answer("reclaim", *files, "--backtest")["actions"]
    return {action["job_id"] for action in actions if action["reclaimed_at"]}


def activities(*files):
    jobs = by_key(ledger(*files, "--by", "job"))
    return {job: round(group["ratios"]["activity"], 2) for job, group in jobs.items() if job}


def accused(*files):
    return {(each["job_id"], each["kind"]) for each in answer("findings", *files)["findings"]}


def states(*files):
    checks = answer("doctor", *files)["checks"]
    return [(c["status"], c["finding"]) for c in checks if c["subject"] == "GPU numbering"]


def renumbered(jobs, number):
    """For the node of that number, whose jobs' ids begin with it."""
    return [replace(job, id=job.id + 1000 * number) for job in jobs]


SITE = []


def on(*nodes):
    """Runs a test for each of these nodes. Those of all tests stand side by side in one store."""
    SITE.extend(nodes)
    return pytest.mark.parametrize("node", nodes, ids=lambda node: node.name, indirect=True)


@prepared
def site():
    write("gpuledger.yaml", "reclaim: {implausible_share: 1, max_actions: 1000}")
    nodes = (replace(node, jobs=renumbered(node.jobs, n)) for n, node in enumerate(SITE, 1))
    answer("import", *write_nodes(*nodes))
    return SimpleNamespace(freed=freed(), accused=accused(), states=states())


@pytest.fixture
def node(request, site):
    """What the commands say of one node, with its jobs under the ids that the test gave them."""
    given = request.param
    ids = {str(job.id + 1000 * (SITE.index(given) + 1)): str(job.id) for job in given.jobs}
    return SimpleNamespace(
        labels=given.labels,
        stored_ids={own: stored for stored, own in ids.items()},
        freed={ids[job] for job in site.freed if job in ids},
        accused={(ids[job], kind) for job, kind in site.accused if job in ids},
        states=[state for state in site.states if given.name in state[1]],
    )


def test_a_node_is_pooled_until_jobs_show_its_numbering():
    jobs = take_turns(2, 1)[:1] + pair(200)
    files = write_nodes(
        Node("n1", SWAPPED, renumbered(jobs, 1)), Node("n2", SWAPPED, renumbered(jobs, 2), "slurm")
    )
    backtest = answer("reclaim", *files, "--backtest")
    assert not any(action["reclaimed_at"] for action in backtest["actions"])
    assert backtest["unjudged_causes"]["pooled"] == pytest.approx(1, abs=0.01)
    assert accused(*files) == set()
    shares = {"001": 0.95, "101": 0.475, "102": 0.475}
    expected = {f"{n}{job}": share for n in (1, 2) for job, share in shares.items()}
    assert activities(*files) == pytest.approx(expected, abs=0.006)
    assert states(*files) == [
        ("warning", "Unknown on n[1-2], so jobs that share a node there are pooled.")
    ]


LEARNT = take_turns(3, 2) + pair(200)


@on(
    Node("unlabelled", (2, 0, 1), LEARNT),
    Node("memoryless", (2, 0, 1), LEARNT, memory=False),
    Node("prolog", (2, 0, 1), LEARNT, "slurm"),
    Node("translated", (2, 0, 1), LEARNT, "driver"),
)
def test_earlier_jobs_give_each_job_its_own_gpu(node):
    assert (node.freed, node.accused) == ({"102"}, {("102", "idle_holder")})
    assert [gpu["gpu"] for gpu in answer("job", node.stored_ids["101"])["gpus"]] == ["2"]
    ((status, finding),) = node.states
    assert (status, "0 is 2, 1 is 0, 2 is 1" in finding) == ("ok", node.labels != "driver")


SHORT = [Job(1 + turn, 20 + 30 * turn, 45 + 30 * turn, (0,)) for turn in range(8)]


@on(Node("busy", SWAPPED, [*SHORT, Job(102, 0, 300, (1,), "idles")]))
def test_a_busy_node_is_learnt_beside_a_job_that_never_lets_go(node):
    assert node.freed == {"102"}


CLIENTS = [Job(1 + n, 20 + 40 * n, 40 + 40 * n, (0,), "untouched") for n in range(8)]


@on(Node("asked", (0, 1), [*CLIENTS, Job(101, 0, 360, (1,), "phases")], memory=False))
def test_a_servers_work_that_follows_its_idle_clients_teaches_nothing(node):
    assert (node.freed, node.states[0][0]) == (set(), "warning")


EARLIER = [Job(1, 10, 30, (0, 1)), Job(2, 40, 60, (0, 1))]
HALVES = [Job(101, 100, 340, (0, 1)), Job(102, 100, 340, (2, 3), "idles")]


@on(Node("halved", (3, 1, 0, 2), EARLIER + HALVES))
def test_jobs_are_told_apart_once_their_sets_of_gpus_are_known(node):
    assert node.freed == {"102"}


BOTH_IDLE = [Job(101, 10, 250, (0,), "idles"), Job(102, 10, 250, (1,), "untouched")]


@on(Node("quiet", (2, 3, 0, 1), BOTH_IDLE))
def test_jobs_that_are_idle_under_every_numbering_are_freed_and_found(node):
    assert node.freed == {"101", "102"}
    assert node.accused == {("101", "idle_holder"), ("102", "idle_holder")}


@on(
    Node("dark", SWAPPED, [Job(101, 10, 250, (0,))], dark=1),
    Node("unindexed", (1, 0, 2), [Job(101, 10, 250, (0,), indexed=False)], dark=1),
)
def test_a_gpu_without_telemetry_may_be_the_jobs(node):
    assert (node.freed, node.accused) == (set(), set())
    assert answer("job", node.stored_ids["101"])["ratios"]["activity"] is None


@pytest.mark.parametrize(
    ("gpus", "first_minute", "is_inside"),
    [("0123", 11, True), ("0123", 1, False), ("4567", 11, False)],
)
def test_only_a_log_from_inside_a_job_shows_just_its_gpus(gpus, first_minute, is_inside):
    rows = (f"{T0_S + 60 * at},n1,{gpu},0" for at in range(first_minute, 251) for gpu in gpus)
    files = (
        write("nodes.csv", "node,gpus", "n1,8"),
        write("jobs.csv", "job_id,gpus,start,end,nodes", f"1,4,{T0_S + 600},{T0_S + 15_000},n1"),
        write("samples.csv", "time,node,gpu,utilization", *rows),
    )
    assert ledger(*files)["gpu_hours"]["unmeasured"] == (0 if is_inside else 16)
    assert (("1", "idle_holder") in accused(*files)) == is_inside


def test_jobstats_averages_that_carry_the_swap_do_not_outrank_the_samples():
    jobs = pair(10)
    for job, utilization in zip(jobs, (0, 95), strict=True):
        stats = {"nodes": {"n1": {"gpu_utilization": {job.indices[0]: utilization}}}}
        job.comment = "JS1:" + base64.b64encode(gzip.compress(json.dumps(stats).encode())).decode()
    assert accused(*write_nodes(Node("n1", SWAPPED, jobs))) == set()


WHOLE = [Job(1 + n, 10 + 30 * n, 30 + 30 * n, (0, 1)) for n in range(4)]


@on(Node("missed", SWAPPED, [*WHOLE, Job(101, 200, 440, (0,))], "slurm", dark=1))
def test_labels_that_miss_a_gpu_without_telemetry_teach_nothing(node):
    assert (node.freed, node.accused) == (set(), set())


@on(Node("booted", (0, 1), take_turns(2, 2) + pair(200), boots={180: SWAPPED}))
def test_a_boot_ends_what_was_learnt(node):
    assert (node.freed, node.accused) == (set(), set())


def test_minor_numbers_and_gres_conf():
    cases = [
        ((0, 1), (0, 1), None, {"102"}),
        # Slurm may count by either number, unless gres.conf says which.
        (SWAPPED, SWAPPED, None, set()),
        ((0, 1), SWAPPED, None, set()),
        (SWAPPED, SWAPPED, "minor", {"102"}),
        ((0, 1), SWAPPED, "driver", {"102"}),
        ((0, 1), (), "driver", {"102"}),
        (SWAPPED, (), "minor", set()),
    ]
    nodes = [
        Node(f"n{n}", order, renumbered(pair(10), n), minors=minors)
        for n, (order, minors, _, _) in enumerate(cases, 1)
    ]
    answer("import", *write_nodes(*nodes))
    state_orders(*(gpu_order for _, _, gpu_order, _ in cases))
    assert freed() == {f"{n}{job}" for n, (*_, jobs) in enumerate(cases, 1) for job in jobs}


def test_jobs_outrank_a_gres_conf_that_is_not_the_nodes_own():
    answer("import", *write_nodes(Node("n1", SWAPPED, take_turns(2, 2) + pair(200))))
    state_orders("driver")
    assert (freed(), activities()["1"]) == ({"102"}, 0.95)


def state_orders(*gpu_orders):
    """Of n1, n2 and so on, as `collect` stores them."""
    config = Config()
    with writing(store_of(config)) as transaction:
        writer = RecordWriter(transaction)
        nodes = [
            {"node": f"n{n}", "gpus": 2, "gpu_order": gpu_order, "seen_ms": T0_S * 1000}
            for n, gpu_order in enumerate(gpu_orders, 1)
        ]
        writer.add([Batch.of("nodes", nodes)])
        writer.flush()
        merge(transaction, config)


def test_the_operators_word_is_taken_either_way():
    write("gpuledger.yaml", "trust_gpu_indices: true")
    files = write_nodes(Node("n1", (0, 1), pair(200)))
    assert (freed(*files), states(*files)[0][0]) == ({"102"}, "ok")
    write("gpuledger.yaml", "trust_gpu_indices: false")
    assert freed(*write_nodes(Node("n1", (0, 1), take_turns(2, 2) + pair(200)))) == set()


def test_without_job_records_labels_need_the_same_proof():
    *_, samples = write_nodes(Node("n1", SWAPPED, pair(200), "slurm"))
    by_job = activities(samples)
    assert (accused(samples), by_job["101"]) == (set(), by_job["102"])
    *_, samples = write_nodes(Node("n1", SWAPPED, take_turns(2, 2) + pair(200), "slurm"))
    assert accused(samples) == {("102", "idle_holder")}
    assert ledger(samples)["gpu_hours"]["allocated"] == pytest.approx(8 + 4 / 3)


def test_a_store_learns_as_files_do_and_reads_only_new_days(monkeypatch):
    node = Node("n1", SWAPPED, take_turns(2, 2, DAY - 85) + pair(3 * DAY))
    jobs, nodes, samples = write_nodes(node)
    answer("import", samples, nodes)
    answer("import", jobs)
    by_job = activities()
    assert by_job == activities(jobs, nodes, samples)
    assert (by_job["101"], freed()) == (0.95, {"102"})

    read, of_file = [], uses._of_file
    monkeypatch.setattr(
        uses, "_of_file", lambda s, file: read.append(file.part) or of_file(s, file)
    )
    last_day = T0_S // 86_400 + 3
    answer(
        "import",
        write("more.csv", "time,node,gpu,utilization", f"{last_day * 86_400 + 15_060},n1,0,0"),
    )
    assert {part.partition("_")[0] for part in read} == {str(last_day)}


def test_what_was_learnt_outlasts_the_samples():
    write("gpuledger.yaml", "keep_samples_days: 1")
    answer("import", *write_nodes(Node("n1", SWAPPED, take_turns(2, 2) + pair(4 * DAY))))
    assert run("compact").code == 0
    assert min(file.part for file in Snapshot.open(store_of(Config())).files("samples")) > str(
        T0_S // 86_400 + 1
    )
    answer(
        "import",
        write(
            "late.csv", "job_id,gpus,start,end", f"7,1,{T0_S + 4 * 86_400},{T0_S + 4 * 86_400 + 60}"
        ),
    )
    assert freed() == {"102"}


def test_doctor_gives_each_nodes_state():
    def unindexed(first_id, *indices):
        return [Job(first_id + n, 10, 99, each, indexed=False) for n, each in enumerate(indices)]

    files = write_nodes(
        Node("n1", (0, 1), take_turns(2, 2)),
        Node("n2", (0, 1), take_turns(2, 2, first_id=11)),
        Node("n3", SWAPPED, take_turns(2, 2, first_id=21)),
        Node("n4", SWAPPED, pair(10, 99)),
        Node("n5", (0, 1, 2), take_turns(1, 2, first_id=31)),
        Node("n6", SWAPPED, [Job(41, 10, 99, (0, 1))]),
        Node("n7", SWAPPED, unindexed(51, (0, 1))),
        Node("n8", SWAPPED, unindexed(61, (0,), (1,))),
    )
    pods = (f"{T0_S + 60 * m},k1,{gpu},50,ml/pod-{gpu}" for m in range(99) for gpu in (0, 1))
    files.append(write("k1.csv", "node,gpus", "k1,2"))
    assert states(*files, write("pods.csv", "time,node,gpu,utilization,job_id", *pods)) == [
        ("warning", "Known for 1 of 3 GPUs on n5; the rest are pooled."),
        ("warning", "No job's GPUs are named on n8, so jobs that share a node there are pooled."),
        ("warning", "Unknown on n4, so jobs that share a node there are pooled."),
        (
            "ok",
            "It differs on n3, according to earlier jobs: the scheduler's 0 is 1, 1 is 0. "
            "That is allowed for.",
        ),
        ("ok", "It is not needed on k1, where labels name each GPU's holder."),
        ("ok", "It is not needed on n[6-7], where no job held only part of the node."),
        ("ok", "The scheduler and the driver agree on n[1-2], according to earlier jobs."),
    ]


def rollups(folder):
    store = Snapshot.open(Path(folder))
    return {
        (kind, file.part): store.read(file).to_pylist()
        for kind in ("hours", *ACTIVITY_COLUMNS)
        for file in store.files(kind)
    }


def test_rollups_follow_what_is_learnt_and_refuted_later():
    """The second day's jobs show the numbering. By the third it has changed, with no boot seen."""
    jobs = [
        *pair(DAY - 60, 120),
        *take_turns(2, 2, DAY + 100),
        *(replace(job, id=job.id + 100) for job in pair(DAY + 300)),
        *take_turns(2, 3, 2 * DAY + 10, first_id=11),
    ]
    change = {"boots": {DAY + 250: (0, 1)}, "boot_minutes": 0}
    plain = Node("n1", SWAPPED, renumbered(jobs, 1), **change)
    labelled = Node("n2", SWAPPED, renumbered(jobs, 2), "slurm", **change)
    seen = []
    for until in (DAY + 90, DAY + 600, 2 * DAY + 200):
        files = write_nodes(plain, labelled, folder=f"until{until}", until=until)
        answer("import", *files, "--store", "grown")
        seen.append(activities("--store", "grown"))
    answer("import", *files, "--store", "fresh")
    assert rollups("grown") == rollups("fresh")
    # 101 is pooled on its first day, and has its own GPU on the second. No guess about 201 is kept.
    for n in (1, 2):
        assert [each[f"{n}101"] for each in seen] == pytest.approx([0.475, 0.71, 0.71], abs=0.006)
        assert seen[-1][f"{n}201"] == pytest.approx(0.475, abs=0.006)
