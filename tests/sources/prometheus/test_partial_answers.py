"""Answers of status 200 that lack samples, as Thanos gives them, from a stand-in."""

import json
from itertools import pairwise

import pytest

from gpuledger.config.collect import PrometheusSource
from gpuledger.errors import Notice
from gpuledger.records.batch import Samples
from gpuledger.sources.live import SourceError
from gpuledger.sources.prometheus import PrometheusCollector
from tests.rigs.faulty_prometheus import Handler, serving

HOUR, DAY = 3600, 86_400
NOW = 1_772_409_600 + 20 * HOUR
START = NOW - 8 * HOUR
MINUTES = set(range(START, NOW + 1, 60))
EMPTY = {"status": "success", "data": {"resultType": "matrix", "result": []}}
OVER_LIMIT = "rpc error: code = Unknown desc = failed to send samples: limit 90 violated (got 120)"
TIMED_OUT = "failed to receive any data in 30s from store-b: context deadline exceeded"


class Runs:
    def __init__(self, server):
        self.server, self.cursor, self.times, self.notices = server, {}, set(), []

    def at(self, now_s, end_s=None):
        """Collect, and return the spans that were asked for."""
        collector = PrometheusCollector(PrometheusSource(url=self.server.url))
        self.server.requests.clear()
        for piece in collector.collect(
            self.cursor, START * 1000, now_s * 1000, end_s and end_s * 1000
        ):
            self.cursor = json.loads(json.dumps(piece.cursor))
            for record in piece.records:
                if isinstance(record, Samples):
                    self.times |= {ms // 1000 for ms in record.rows["time_ms"].to_pylist()}
                elif isinstance(record, Notice):
                    self.notices.append(record.text)
        return [request.span_s() for request in self.server.requests]


@pytest.fixture
def runs(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with serving() as server:
        yield Runs(server)


@pytest.mark.parametrize("warning", [OVER_LIMIT, TIMED_OUT])
def test_slices_shrink_until_the_warning_goes(runs, warning):
    def limited(request):
        start_s, end_s = request.span_s()
        if end_s - start_s > 1000:
            return request.reply(200, EMPTY | {"warnings": [warning]})
        return request.samples()

    runs.server.answer = limited
    runs.at(NOW)
    assert (runs.times, runs.notices) == (MINUTES, [])


def test_a_limit_that_no_slice_meets_fails_the_run_and_loses_nothing(runs):
    runs.server.answer = lambda request: request.reply(200, EMPTY | {"warnings": [OVER_LIMIT]})
    with pytest.raises(SourceError, match=r"limit 90 violated.*Raise the server's limit"):
        runs.at(NOW)
    runs.server.answer = Handler.samples
    runs.at(NOW)
    assert runs.times == MINUTES


def test_a_store_that_hangs_does_not_hold_up_the_others(runs):
    runs.server.answer = lambda request: request.samples(warnings=[TIMED_OUT])
    runs.at(NOW)
    assert runs.times == MINUTES
    assert TIMED_OUT in runs.notices[0]


@pytest.mark.parametrize("more", [{}, {"warnings": ["store b is down"]}, {"isPartial": True}])
def test_history_is_fetched_once_its_store_is_back(runs, more):
    runs.server.answer = lambda request: request.samples(since_s=NOW - 2 * HOUR, **more)
    for later_s in (0, 60, 120, 3 * HOUR):
        runs.at(NOW + later_s)
    assert min(runs.times) == NOW - 2 * HOUR

    runs.server.answer = Handler.samples
    runs.at(NOW + DAY)
    assert runs.times >= MINUTES
    assert runs.cursor["warned"] == []


def test_a_span_that_the_user_names_is_asked_for_at_once(runs):
    runs.server.answer = lambda request: request.reply(200, EMPTY)
    runs.at(NOW)
    runs.server.answer = Handler.samples
    runs.at(NOW + 60, end_s=NOW)
    assert runs.times == MINUTES


def test_a_lasting_warning_is_asked_about_ever_less_often(runs):
    runs.server.answer = lambda request: request.samples(warnings=["store b is down"])
    asked = [
        now_s
        for now_s in range(NOW, NOW + 16 * HOUR, 1200)
        if any(start_s < START + 60 <= end_s for start_s, end_s in runs.at(now_s))
    ]
    waits = [later - earlier for earlier, later in pairwise(asked)]
    assert waits[0] == 1200
    assert HOUR <= waits[1] <= 2 * HOUR
    assert 6 * HOUR <= waits[2] <= 12 * HOUR
    assert len(waits) == 3
    assert len(runs.cursor["warned"]) < 10
