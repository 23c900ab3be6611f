from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

from gpuledger import Meter
from gpuledger.config.settings import settle
from gpuledger.ingest.files import Inputs, open_inputs
from gpuledger.ledger.question import Question
from gpuledger.ledger.selection import Selection
from gpuledger.ledger.standing.document import standing_part
from gpuledger.ledger.standing.figures import standing_figures
from gpuledger.ledger.standing.fragmentation import fragmentation, stranded_seconds
from gpuledger.records.times import Window
from tests.commands import write

T0 = 1_772_323_200  # 2026-03-01T00:00Z


def job(job_id, gpus, submit, start, end, node, state="COMPLETED", team="nlp"):
    times = ",".join(str(T0 + round(3600 * hour)) for hour in (submit, start, end))
    return f"{job_id},{gpus},{times},{node},{state},{team}"


@contextmanager
def opened(*jobs, more=(), nodes=("n1,8", "n2,8"), rate=2, covers=None):
    paths = [write("jobs.csv", "job_id,gpus,submit,start,end,nodes,state,team", *jobs), *more]
    if nodes:
        paths.append(write("nodes.csv", "node,gpus", *nodes))
    with open_inputs(Inputs(paths, covers=covers), settle(None, None, "UTC", rate)) as book:
        yield book


def entries(book, hours=None, **where):
    window = Window(*((T0 + 3600 * hour) * 1000 for hour in hours)) if hours else book.extent
    return Selection.load(book, Question(where={k: [v] for k, v in where.items()}), window)


def test_free_gpus_on_the_wrong_nodes():
    # Each node has 4 free for two hours, and then one is empty; the third job needs 8.
    jobs = job(1, 4, 0, 0, 2, "n1"), job(2, 4, 0, 0, 4, "n2"), job(3, 8, 0, 3, 4, "n1")
    with opened(*jobs) as book:
        whole = fragmentation(entries(book))
        assert (whole.free_gpu_hours, whole.stranded_gpu_hours) == approx((32, 20))
        assert whole.rate == approx(20 / 32)
        assert (whole.scattered_gpu_hours, whole.stranded_cost) == approx((20, 40))
        assert fragmentation(entries(book, (0, 2))).rate == 1
        assert fragmentation(entries(book, node="n1")).rate == 0.5
        assert fragmentation(entries(book, (3, 4))).rate == 0
        assert fragmentation(entries(book, team="nlp")) is None


def test_days_with_no_job_near_them_are_free_and_not_fragmented():
    jobs = job(1, 4, 0, 0, 2, "n1"), job(2, 4, 240, 240, 242, "n1")
    with opened(*jobs, covers="2026-03-01..2026-03-12") as book:
        quiet = fragmentation(entries(book, (100, 110)))
        assert (quiet.free_gpu_hours, quiet.rate) == (approx(16 * 10), 0)


def test_a_rerun_waits_from_the_end_of_an_attempt_long_before_the_window():
    jobs = job(1, 4, 0, 0, 2, "n1", "PREEMPTED"), job(1, 4, 0, 240, 242, "n1")
    with opened(*jobs) as book:
        late = standing_figures(entries(book, (239, 242)))
        assert (late.mean_wait_s, late.rerun_share_of_attempts) == (238 * 3600, 1)


def test_too_few_gpus_are_stranded_but_not_scattered_and_a_down_node_is_not_free():
    outage = write("outages.csv", "node,start,end", f"n2,{T0},{T0 + 7200}")
    with opened(job(1, 6, 0, 0, 2, "n1"), job(2, 8, 0, 2, 3, "n1"), more=[outage]) as book:
        found = fragmentation(entries(book))
    assert (found.free_gpu_hours, found.stranded_gpu_hours, found.scattered_gpu_hours) == (12, 4, 0)
    assert found.rate == 0


def test_where_no_job_waited_nothing_is_fragmented():
    with opened(job(1, 4, 0, 0, 2, "n1")) as book:
        found = fragmentation(entries(book))
    assert (found.free_gpu_hours, found.rate) == (24, 0)


def test_jobs_on_unknown_nodes_leave_fragmentation_unknown():
    with opened(job(1, 4, 0, 0, 2, ""), job(2, 8, 0, 1, 2, "")) as book:
        assert fragmentation(entries(book)) is None


def test_waits_failures_and_reruns():
    jobs = (
        job(1, 8, 0, 1, 3, "n1", "PREEMPTED"),
        job(1, 8, 0, 6, 7, "n1"),  # waited 3 hours, and not 6
        job(2, 8, 0, 0, 1, "n2", "FAILED", "vision"),
        job(3, 8, 20, 24, 28, "n2", "CANCELLED", "vision"),
    )
    rows = [f"{T0 + 600 * i},n2,{gpu},75" for i in range(1, 7) for gpu in range(8)]
    with opened(*jobs, more=[write("samples.csv", "time,node,gpu,utilization", *rows)]) as book:
        whole, nlp = standing_figures(entries(book)), standing_figures(entries(book, team="nlp"))
        late = standing_figures(entries(book, (2, 28)))
        day = standing_figures(entries(book, day="2026-03-02"))
    assert (whole.waits, whole.mean_wait_s, whole.p95_wait_s) == approx((4, 7200, 13860))
    assert (whole.failed_share_of_attempts, whole.failed_share_of_hours) == (0.25, 0.125)
    assert (whole.rerun_share_of_attempts, whole.rerun_share_of_hours) == (0.25, 0.125)
    assert (whole.idle_share_of_hours, whole.idle_share_of_cost) == approx((0.25, 0.25))
    assert whole.unallocated_share_of_cost == approx(1 - 64 / 448)
    assert (nlp.mean_wait_s, nlp.failed_share_of_hours, nlp.idle_share_of_hours) == (7200, 0, None)
    assert (late.waits, late.mean_wait_s, late.preemptions) == (2, 12600, 1)
    assert (day.waits, day.mean_wait_s, day.preemptions) == (1, 14400, 0)
    (section,) = standing_part(whole, "USD").content(page=False)
    assert section.summary == [
        "mean wait 2.0 h, p95 3.8 h · fragmentation 0% · 1 preemption",
        "idle 25% (25% of cost) · failed 12% of hours · rerun 12%",
    ]


def test_what_the_records_cannot_tell_is_null():
    table = write("bare.csv", "job_id,gpus,start,end", f"1,8,{T0},{T0 + 3600}")
    with open_inputs(Inputs([table]), settle(None, None, "UTC", None)) as book:
        shown = standing_part(standing_figures(entries(book)), "USD").json()["standing"]
    known = {key: value for key, value in shown.items() if value is not None}
    assert known == {"waits": 0, "rerun_share_of_attempts": 0, "rerun_share_of_hours": 0}


def test_checkpoints_and_the_cost_of_training_tokens(monkeypatch):
    # 90 steps of 36 s and a million tokens, and three saves of 120 s, fill an hour that costs $16.
    now = [T0]
    clock = SimpleNamespace(time=lambda: now[0], monotonic=lambda: now[0])
    monkeypatch.setattr("gpuledger.meter.time", clock)
    monkeypatch.setattr("gpuledger.meter.recorder.time", clock)
    with Meter("llama-3-8b", seq_len=8192, job=1, path="steps.jsonl") as meter:
        for step in range(1, 91):
            now[0] += 36
            meter.step(1_000_000)
            if step % 30 == 0:
                with meter.checkpoint():
                    now[0] += 120
    jobs = job(1, 8, 0, 0, 1, "n1"), job(2, 8, 0, 0, 1, "n2", team="vision")
    with opened(*jobs, more=[Path("steps.jsonl")]) as book:
        whole, other = (standing_figures(entries(book, **w)) for w in ({}, {"team": "vision"}))
    assert whole.checkpoint_share == approx(0.1)
    assert whole.cost_per_billion_training_tokens == approx(16 / 0.09)
    assert (other.checkpoint_share, other.cost_per_billion_training_tokens) == (None, None)


def spans(*columns):
    row = st.tuples(st.integers(0, 9), st.integers(1, 6), *columns)
    return st.lists(row.map(lambda r: (r[0], r[0] + r[1], *r[2:])), min_size=1, max_size=6)


@settings(max_examples=150, deadline=None)
@given(spans(st.integers(1, 8)), spans(st.integers(1, 3), st.integers(1, 8)))
def test_the_sweep_agrees_with_a_count_second_by_second(free, waits):
    expected = np.zeros((4, len(free)))
    for second in set(range(1, 16)) - {4}:
        nodes = {row: gpus for row, (start, end, gpus) in enumerate(free) if start <= second < end}
        jobs = [(count, size) for start, end, count, size in waits if start <= second < end]
        fitting = [size for count, size in jobs if sum(g >= size for g in nodes.values()) >= count]
        enough = any(count * size <= sum(nodes.values()) for count, size in jobs)
        for row, gpus in nodes.items():
            stranded = bool(jobs) and not any(size <= gpus for size in fitting)
            expected[:, row] += gpus * np.array([1, bool(jobs), stranded, stranded and enough])

    def table(rows, *names):
        rows = [(1000 * start, 1000 * end, *rest) for start, end, *rest in rows]
        return pa.table(list(np.array(rows).T), ["start_ms", "end_ms", *names])

    asked = table([(*row, row[2] * row[3]) for row in waits], "node_count", "per_node", "gpus")
    found = stranded_seconds(table(free, "gpus"), asked, table([(1, 16)]), table([(4, 5)]))
    assert found == approx(expected)
