"""Live runs against a stand-in scheduler and post, on a clock that the test sets."""

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from gpuledger.config import Config
from gpuledger.ingest.files import Inputs, open_inputs
from gpuledger.notify import Delivery
from gpuledger.reclaim import journal, reclaimer
from gpuledger.reclaim.notifications import asked_s
from gpuledger.reclaim.rules import survey
from gpuledger.reclaim.workloads import Blocked, Declined, JobStatus
from gpuledger.records.times import Window
from gpuledger.store.freed import freed_in
from tests.reclaim.site_files import IDLE, T0_S, WORK, Site, always, between

pytestmark = pytest.mark.xdist_group("reclaimer")

CONFIG = Config.model_validate(
    {
        "reclaim": {"enforce": {"queues": "gpu"}, "max_extension_s": 3600, "max_actions": 1},
        "notify": {"users": {"ada": "chat"}, "channels": {"chat": {"env": "UNUSED"}}},
    }
)


@pytest.fixture(scope="module")
def survey_at(tmp_path_factory):
    site = Site().add("idle", always(IDLE)).add("idle2", always(IDLE))
    site.add("blip", between(130, 130, WORK, IDLE)).add("other", always(IDLE), queue="other")
    with ExitStack() as stack:
        with pytest.MonkeyPatch.context() as patch:
            patch.chdir(tmp_path_factory.mktemp("site"))
            book = stack.enter_context(open_inputs(Inputs(site.files()), CONFIG))
        known = {}

        def at(minute):
            if minute not in known:
                known[minute] = survey(book, (T0_S + 60 * minute) * 1000, T0_S * 1000)
            return known[minute]

        yield at


class World:
    def __init__(self, survey_at):
        self.survey_at, self.minute, self.jobs = survey_at, 0, {"idle"}
        self.requests, self.post_works, self.fault = [], True, None
        self.letters, self.freed = [], []

    def runs(self, workload):
        return True

    def look(self, workload, place):
        if workload.lead.job_id in self.jobs:
            return JobStatus(self.requests, "ask", "cancelled" if place else None)
        return None

    def free(self, workload, place, sight, reason):
        assert self.steps()[-1] == "intent"
        if self.fault:
            raise self.fault
        self.freed.append(workload.lead.job_id)

    def has_let_go(self, workload):
        return workload.lead.job_id in self.freed

    def send(self, config, addresses, message):
        self.letters += [message] * self.post_works
        return Delivery(addresses, {}) if self.post_works else Delivery([], {"chat": "down"})

    def run(self, minute, enforce=True, late=0):
        self.minute = minute + late
        with journal.open_journal(Path(), create=True) as log:
            acting = reclaimer.Reclaimer(CONFIG, "UTC", log, [self])
            actions = acting.run(self.survey_at(minute), enforce=enforce)
        return [action.outcome for action in actions if action.job_id in self.jobs]

    def steps(self):
        with journal.open_journal(Path(), create=False) as log:
            return [entry.step for entry in log.entries()]


@pytest.fixture
def world(survey_at, monkeypatch):
    world = World(survey_at)
    clock = SimpleNamespace(time_ns=lambda: (T0_S + 60 * world.minute) * 10**9)
    monkeypatch.setattr(journal, "time", clock)
    monkeypatch.setattr(reclaimer, "send", world.send)
    return world


def test_a_job_is_warned_once_and_freed_once(world):
    assert [world.run(minute) for minute in (120, 149, 150, 180)] == [
        ["warned"],
        ["waiting"],
        ["reclaimed"],
        [],
    ]
    assert world.steps() == ["warned", "intent", "acted", "confirmed"]
    assert [letter.title for letter in world.letters] == [
        "Job idle will be cancelled in 30 min",
        "Job idle was cancelled",
    ]
    (spared,) = freed_in(Path(), Window(0, 2**62))
    assert (spared.job_id, spared.still_from_ms, spared.freed_ms) == (
        "idle",
        (T0_S + 60 * 60) * 1000,  # the hour before the warning
        (T0_S + 60 * 150) * 1000,
    )


def test_the_grace_period_begins_with_a_delivered_warning(world):
    world.post_works = False
    assert [world.run(120), world.run(150)] == [["unreachable"], ["unreachable"]]
    world.post_works = True
    assert [world.run(150), world.run(180)] == [["warned"], ["reclaimed"]]


def test_a_pilots_warning_is_no_ground_for_acting(world):
    assert [world.run(120, enforce=False), world.run(150, enforce=False)] == [
        ["warned"],
        ["waiting"],
    ]
    assert (world.run(180), world.freed) == (["warned"], [])


def test_a_deadline_that_passed_while_only_warning_is_announced_again(world):
    assert [world.run(120), world.run(150, enforce=False)] == [["warned"], ["waiting"]]
    assert (world.run(180), world.freed) == (["warned"], [])
    assert world.run(210) == ["reclaimed"]


@pytest.mark.parametrize(("minute", "outcome"), [(150, "cleared"), (210, "warned")])
def test_a_minute_of_work_clears_a_warning_even_between_runs(world, minute, outcome):
    world.jobs = {"blip"}
    assert [world.run(120), world.run(minute), world.freed] == [["warned"], [outcome], []]


def test_a_run_is_capped_and_keeps_to_listed_queues(world):
    world.jobs = {"idle", "idle2", "other"}
    assert world.run(120) == ["warned", "warned", "unlisted"]
    assert sorted(world.run(150)) == ["deferred", "reclaimed", "unlisted"]
    assert world.freed == ["idle"]


def test_evidence_that_aged_during_the_run_is_not_acted_on(world):
    assert [world.run(120), world.run(150, late=6)] == [["warned"], ["deferred"]]


def test_nothing_is_freed_until_the_readings_cover_the_whole_grace_period(world):
    assert [world.run(120), world.run(149, late=3)] == [["warned"], ["waiting"]]


def test_a_live_run_stops_when_most_of_the_cluster_looks_idle(world, survey_at):
    world.run(120)
    world.survey_at = lambda minute: replace(survey_at(minute), implausible={"": "too many"})
    assert (world.run(150), world.freed, world.steps().count("intent")) == (["stopped"], [], 0)


def test_an_extension_is_acknowledged_capped_and_expires(world):
    world.run(120)
    world.requests = ["gpuledger:extend=3d"]
    assert [world.run(150), world.run(180)] == [["extended"], ["extended"]]
    assert "until 2026-03-02 03:30:00 UTC" in world.letters[1].body
    assert "at most 1 h in all" in world.letters[1].body
    assert world.run(210) == ["warned"]
    world.requests = ["gpuledger:extend=2h"]
    assert world.run(240) == ["reclaimed"]
    assert "No more time can be given" in world.letters[3].body


def test_a_malformed_request_is_answered_and_buys_one_grace_period(world):
    world.run(120)
    world.requests, world.post_works = ["gpuledger:extend=\x1b[2Jsoon"], False
    assert world.run(150) == ["unreachable"]
    world.post_works = True
    assert world.run(150) == ["waiting"]
    assert r'"gpuledger:extend=\x1b[2Jsoon" is not understood' in world.letters[1].body
    world.requests = ["gpuledger:extend=later"]
    assert world.run(180) == ["reclaimed"]


def test_a_run_that_died_after_its_intent_is_never_repeated(world):
    world.run(120)
    world.fault = KeyboardInterrupt()
    with pytest.raises(KeyboardInterrupt):
        world.run(150)
    world.fault = None
    assert (world.run(180), world.freed) == (["unconfirmed"], [])


@pytest.mark.parametrize(("fault", "outcome"), [(Declined, "declined"), (Blocked, "failed")])
def test_a_refusal_is_tried_again(world, fault, outcome):
    world.run(120)
    world.fault = fault("it is not allowed")
    assert world.run(150) == [outcome]
    world.fault = None
    assert world.run(180) == ["reclaimed"]


def test_only_one_claim_succeeds_even_without_the_lock(survey_at):
    workload = survey_at(120).judged[0][0]
    with (
        journal.open_journal(Path(), create=True) as one,
        journal.open_journal(Path(), create=True) as other,
    ):
        assert (one.claim(workload, ""), other.claim(workload, "")) == (True, False)


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("2h", 7200), ("1h30m", 5400), ("1.5 Hours please", 5400), ("90 min", 5400)]
    + [(text, None) for text in ("2", "-2h", "0h", "2 moons", "", "1,5h")]
    + [("2 months", 2 * 730 * 3600), ("2w", 14 * 86_400)],
)
def test_durations(text, seconds):
    assert asked_s(f"gpuledger:extend={text}") == seconds
