"""What holds under any policy, for any jobs, nodes and outages."""

import random
from collections import Counter, defaultdict

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuledger.replay.policy import Policy
from gpuledger.replay.simulator import simulate
from gpuledger.replay.simulator.model import Job, Node, NodeChange


def make_case(seed):
    rng = random.Random(seed)
    pick, cpus = rng.choice, rng.choice([None, None, 16])
    nodes = [
        Node(f"n{n}", pick([2, 4, 4, 8]), pick("xxy"), pick("rs"), pick("aab"), cpus)
        for n in range(rng.randint(1, 7))
    ]
    jobs = [
        Job(
            rng.randint(0, 300),
            duration_s := rng.randint(0, 200),
            pick([0.25, 0.6, 1, 1, 2, 3, 4, 8, 10, 16]),
            team=pick("abc"),
            user=pick("uv"),
            model=pick([None, None, "x"]),
            node_count=pick([0, 0, 0, 2]),
            time_limit_s=pick([duration_s + 10, 400, float("inf")]),
            cpus=rng.randint(0, 9),
        )
        for _ in range(rng.randint(1, 40))
    ]
    queues = [
        {
            "name": name,
            "priority": pick(["low", "normal", "high"]),
            "guaranteed": pick([0, 2, 6]),
            "max": pick([None, 6, 16]),
            "max_per_user": pick([None, 8]),
            "allow_preempt": pick([True, False]),
            "preemptible": pick([True, True, False]),
        }
        for name in rng.sample("abc", rng.randint(0, 3))
    ]
    switches = ("gang_scheduling", "bin_pack", "topology_aware")
    policy = Policy(
        order=pick(["fifo", "sjf", "priority", "fair_share"]),
        backfill=pick(["none", "skip", "easy"]),
        pooling=pick([True, True, False]),
        queues=queues,
        share_mode=pick(["exclusive", "gpu_slice", "mig"]),
        placement_policy={name: pick([True, False]) for name in switches}
        | {"whole_node": rng.random() < 0.1, "random": rng.random() < 0.1},
        checkpoint_interval_s=pick([0, 25]),
        restart_s=pick([0, 7]),
    )
    changes = []
    for _ in range(rng.randint(0, 4)):
        node, time_s = rng.randrange(len(nodes)), rng.randint(0, 500)
        changes.append(NodeChange(time_s, node, what := pick(["drain", "fail", "fail", "retire"])))
        if what != "retire":
            changes.append(NodeChange(time_s + rng.randint(1, 200), node, "up"))
    return jobs, nodes, policy, sorted(changes)


@settings(max_examples=400)
@given(st.integers(0, 2**32))
def test_any_schedule_is_possible_and_complete(seed):
    jobs, nodes, policy, _ = case = make_case(seed)
    outcome = simulate(*case)
    assert simulate(*case) == outcome

    maxima = {queue.name: queue.max for queue in policy.queues if queue.max is not None}
    for moment in {run.start_s for run in outcome.runs}:
        on_gpu, in_queue = Counter(), Counter()
        for run in (run for run in outcome.runs if run.start_s <= moment < run.end_s):
            in_queue[outcome.queue_of[run.job]] += run.gpus
            for node, bits in run.places:
                assert bits < 1 << nodes[node].gpus
                for gpu in (gpu for gpu in range(8) if bits >> gpu & 1):
                    on_gpu[node, gpu] += min(run.gpus, 1)
        assert max(on_gpu.values(), default=0) <= 1 + 1e-9
        assert all(in_queue[name] <= most + 1e-9 for name, most in maxima.items())

    work_s = defaultdict(float)
    for run in outcome.runs:
        job = jobs[run.job]
        assert run.start_s >= job.submit_s
        assert run.end_s > run.start_s or run.ending == "finished"
        assert policy.pooling or {nodes[node].team for node, _ in run.places} == {job.team}
        if run.ending != "waiting":
            assert run.gpus >= job.gpus
            assert sum(bits.bit_count() for _, bits in run.places) == max(run.gpus, 1)
            work_s[run.job] += run.end_s - run.start_s - run.lost_s
    finished = [run.job for run in outcome.runs if run.ending == "finished"]
    assert sorted([*finished, *outcome.unfinished]) == list(range(len(jobs)))
    assert "it never got its turn" not in outcome.unfinished.values()
    assert {job: work_s[job] for job in finished} == pytest.approx(
        {job: jobs[job].duration_s for job in finished}
    )


@settings(max_examples=150)
@given(st.integers(0, 2**32))
def test_easy_backfill_never_delays_the_first_job_that_waits(seed):
    """With limits that are exact, it starts no later than under plain FIFO."""
    rng = random.Random(seed)
    nodes = [Node(f"n{n}", 8) for n in range(rng.randint(1, 4))]
    sizes = [size for size in (1, 2, 3, 4, 6, 8, 12, 16) if size <= 8 * len(nodes)]
    durations_s = [rng.randint(1, 100) for _ in range(25)]
    jobs = [Job(n, s, rng.choice(sizes), time_limit_s=s) for n, s in enumerate(durations_s)]

    plain = simulate(jobs, nodes, Policy()).first_start_s
    easy = simulate(jobs, nodes, Policy(backfill="easy")).first_start_s
    first = next((n for n, job in enumerate(jobs) if plain[n] > job.submit_s), 0)
    assert easy[: first + 1] == plain[: first + 1]
