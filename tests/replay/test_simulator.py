"""Small schedules worked out by hand."""

from itertools import count

import pytest

from gpuledger.replay.policy import Policy
from gpuledger.replay.simulator import simulate
from gpuledger.replay.simulator.model import Job, Node, NodeChange, QuotaChange

ONE = [Node("n1", 8)]
TWO = [Node("n1", 8), Node("n2", 8)]


def starts(jobs, nodes, changes=(), **policy):
    return simulate(jobs, nodes, Policy(**policy), changes).first_start_s


def limited(submit_s, duration_s, gpus, limit_s):
    return Job(submit_s, duration_s, gpus, time_limit_s=limit_s)


@pytest.mark.parametrize(
    ("backfill", "expected"),
    [
        ("none", [0, 100, 200, 200]),
        ("skip", [0, 502, 2, 3]),
        # The third would outlast the reservation; the fourth ends before it.
        ("easy", [0, 100, 200, 3]),
    ],
)
def test_backfill(backfill, expected):
    jobs = [
        limited(0, 100, 4, 100),
        limited(1, 100, 8, 100),
        limited(2, 500, 2, 500),
        limited(3, 50, 2, 60),
    ]
    assert starts(jobs, ONE, backfill=backfill) == expected


def test_easy_goes_by_limits_and_never_by_durations():
    jobs = [limited(0, 100, 4, 100), limited(1, 100, 8, 100), limited(2, 5, 2, 500)]
    assert starts(jobs, ONE, backfill="easy") == [0, 100, 200]


def test_easy_gives_a_long_job_only_the_gpus_that_the_reservation_leaves():
    jobs = [limited(0, 100, 4, 100), limited(1, 100, 6, 100), *[limited(2, 900, 2, 900)] * 2]
    assert starts(jobs, ONE, backfill="easy") == [0, 100, 2, 200]


def test_orders():
    jobs = [Job(0, 10, 8, "a"), Job(1, 30, 8, "a"), Job(2, 5, 8, "a"), Job(3, 20, 8, "b")]
    queues = [{"name": "b", "priority": "high"}]
    assert starts(jobs, ONE, order="sjf") == [0, 35, 10, 15]
    assert starts(jobs, ONE, order="priority", queues=queues) == [0, 30, 60, 10]
    assert starts(jobs, ONE, order="fair_share") == [0, 30, 60, 10]


def test_a_queue_at_its_maximum_holds_up_no_other():
    jobs = [Job(0, 10, 4, "a"), Job(1, 10, 4, "a"), Job(2, 10, 4, "b")]
    outcome = simulate(jobs, ONE, Policy(queues=[{"name": "a", "max": 4}]))
    assert outcome.first_start_s == [0, 10, 2]
    assert outcome.wait_s_by_cause == {"quota": 9}


def test_a_user_at_the_limit_holds_up_no_other():
    jobs = [Job(0, 10, 2, "a", "u"), Job(1, 10, 2, "a", "u"), Job(2, 10, 2, "a", "v")]
    assert starts(jobs, ONE, queues=[{"name": "a", "max_per_user": 2}]) == [0, 10, 2]


def test_borrowed_gpus_are_taken_back_at_the_cost_of_work_since_a_checkpoint():
    jobs = [Job(0, 1000, 4, "b"), Job(1, 1000, 4, "b"), Job(251, 100, 4, "a")]
    queues = [{"name": "a", "guaranteed": 4, "allow_preempt": True}, {"name": "b", "guaranteed": 4}]
    outcome = simulate(jobs, ONE, Policy(queues=queues, checkpoint_interval_s=100, restart_s=30))

    assert [(r.job, r.start_s, r.end_s, r.ending, r.lost_s) for r in outcome.runs] == [
        (1, 1, 251, "preempted", 50),
        (2, 251, 351, "finished", 0),
        (0, 0, 1000, "finished", 0),
        (1, 351, 351 + 30 + 800, "finished", 30),
    ]


@pytest.mark.parametrize("backfill", ["none", "skip", "easy"])
def test_a_guarantee_is_taken_back_even_behind_a_job_that_must_wait(backfill):
    jobs = [Job(0, 100, 4), Job(0, 100, 4), Job(10, 10, 2, "b"), Job(20, 500, 4, "a")]
    queues = [{"name": "a", "guaranteed": 4, "allow_preempt": True}, {"name": "b", "guaranteed": 4}]
    assert starts(jobs, ONE, queues=queues, backfill=backfill) == [0, 0, 100, 20]


def test_a_guarantee_without_preemption_can_be_missed():
    jobs = [Job(0, 100, 8, "b"), Job(40, 10, 4, "a")]
    outcome = simulate(jobs, ONE, Policy(queues=[{"name": "a", "guaranteed": 4}]))
    assert outcome.guarantee_missed_gpu_s == {"a": 4 * 60}


def test_spreading_fragments_what_packing_keeps_whole():
    jobs = [Job(0, 100, 1), Job(0, 100, 1), Job(10, 10, 8)]
    assert starts(jobs, TWO) == [0, 0, 10]
    spread = simulate(jobs, TWO, Policy(placement_policy={"bin_pack": False}))
    assert spread.wait_s_by_cause == {"fragmentation": 90}
    assert spread.fragmented_gpu_s == 14 * 90


def test_whole_node_allocation():
    assert starts([Job(0, 10, 1)] * 2, ONE, placement_policy={"whole_node": True}) == [0, 10]


def test_without_gang_scheduling_a_job_holds_its_part():
    jobs = [Job(0, 100, 8), Job(10, 10, 16), Job(20, 5, 1)]
    assert starts(jobs, TWO, backfill="skip") == [0, 100, 20]
    outcome = simulate(
        jobs, TWO, Policy(backfill="skip", placement_policy={"gang_scheduling": False})
    )
    assert outcome.first_start_s == [0, 100, 110]
    assert [(r.start_s, r.end_s, r.gpus) for r in outcome.runs if r.ending == "waiting"] == [
        (10, 100, 8)
    ]


@pytest.mark.parametrize(("aware", "end_s"), [(False, 125), (True, 100)])
def test_crossing_racks_slows_a_job(aware, end_s):
    nodes = [Node("n1", 8, rack="a"), Node("n2", 8, rack="b"), Node("n3", 8, rack="b")]
    policy = Policy(placement_policy={"topology_aware": aware, "cross_rack_slowdown": 0.25})
    assert simulate([Job(0, 100, 16)], nodes, policy).runs[0].end_s == end_s


def test_a_job_keeps_to_one_model():
    nodes = [Node("a", 8, "A100"), Node("h", 8, "H100")]
    jobs = [Job(0, 10, 8, model="H100"), Job(0, 10, 1, model="H100"), Job(0, 10, 16)]
    outcome = simulate(jobs, nodes, Policy())
    assert (outcome.first_start_s, list(outcome.unfinished)) == ([0, 10, None], [2])


@pytest.mark.parametrize(("mode", "at_once"), [("exclusive", 1), ("gpu_slice", 5), ("mig", 3)])
def test_slicing_by_request_or_by_measured_use(mode, at_once):
    for job in (Job(0, 10, 0.2), Job(0, 10, 1, measured_share=0.2)):
        assert starts([job] * 6, [Node("n1", 1)], share_mode=mode).count(0) == at_once


def test_a_drain_lets_a_job_end_and_a_failure_does_not():
    def ends(what):
        changes = [NodeChange(50, 0, what), NodeChange(200, 0, "up")]
        outcome = simulate([Job(0, 100, 4), Job(60, 10, 4)], ONE, Policy(restart_s=5), changes)
        return {run.job: run.end_s for run in outcome.runs}

    assert (ends("drain"), ends("fail")) == ({0: 100, 1: 210}, {0: 305, 1: 210})


def test_a_job_whose_nodes_retire_blocks_no_one():
    jobs = [Job(0, 100, 8), Job(1, 10, 16), Job(2, 10, 1)]
    outcome = simulate(jobs, TWO, Policy(), [NodeChange(50, 0, "retire")])
    assert (outcome.first_start_s, list(outcome.unfinished)) == ([0, None, 50], [1])


def test_a_job_that_is_interrupted_after_its_nodes_retire_blocks_no_one():
    jobs = [Job(0, 1000, 16), Job(1, 10, 1)]
    changes = [NodeChange(50, 0, "retire"), NodeChange(60, 1, "fail"), NodeChange(70, 1, "up")]
    outcome = simulate(jobs, TWO, Policy(), changes)
    assert (outcome.first_start_s, list(outcome.unfinished)) == ([0, 70], [0])


def test_a_job_over_every_tide_of_a_full_timetable_blocks_no_one():
    tides = [
        {"start": "8:00", "end": "20:00", "max": 2},
        {"start": "20:00", "end": "8:00", "max": 4},
    ]
    policy = Policy(queues=[{"name": "a", "timetable": tides}])
    jobs = [Job(0, 10, 8, "a"), Job(1, 10, 1, "a")]
    outcome = simulate(jobs, ONE, policy, [QuotaChange(0, "a", 0, 4)])
    assert (outcome.first_start_s, list(outcome.unfinished)) == ([None, 1], [0])


def test_a_job_that_loses_its_gpus_as_it_gets_them_has_not_started():
    jobs = [Job(0, 100, 8, "top"), Job(1, 50, 8, "low"), Job(2, 30, 8, "top")]
    policy = Policy(queues=[{"name": "top", "priority": "high", "allow_preempt": True}])
    outcome = simulate(jobs, ONE, policy)
    assert outcome.first_start_s == [0, 130, 100]
    assert [(run.end_s, run.lost_s) for run in outcome.runs] == [(100, 0), (130, 0), (180, 0)]


def test_a_job_that_is_preempted_again_and_again_ends_once_the_others_have():
    jobs = [Job(0, 1000, 8, "low"), *(Job(100 * n, 50, 8, "top") for n in range(1, 81))]
    queues = [{"name": "top", "guaranteed": 8, "allow_preempt": True}]
    last = simulate(jobs, ONE, Policy(queues=queues, restart_s=10)).runs[-1]
    assert (last.job, last.ending, last.end_s) == (0, "finished", 8050 + 10 + 1000)


def test_a_job_that_no_tide_lets_reach_a_checkpoint_is_listed():
    changes = (QuotaChange(100 * n, "a", 0, 0 if n % 2 else 8) for n in count())
    outcome = simulate([Job(0, 1000, 8, "a")], ONE, Policy(queues=[{"name": "a"}]), changes)
    assert outcome.unfinished == {0: "it is always interrupted before a checkpoint"}


def test_the_tide_takes_gpus_from_a_queue_and_gives_them_back():
    changes = [QuotaChange(100, "a", 0, 4), QuotaChange(300, "a", 0, 8)]
    policy = Policy(queues=[{"name": "a", "max": 8}], checkpoint_interval_s=0, restart_s=0)
    outcome = simulate([Job(0, 1000, 4, "a")] * 2, ONE, policy, changes)
    assert [run.end_s for run in outcome.runs] == [100, 1000, 1200]
