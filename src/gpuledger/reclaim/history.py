"""The rules, run at every minute of a past window."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from gpuledger.config.reclaim import Reclaim
from gpuledger.reclaim import rules as steps
from gpuledger.reclaim.evidence import Evidence
from gpuledger.reclaim.readings import HUNG
from gpuledger.reclaim.rules import Notice
from gpuledger.reclaim.subjects import Subject
from gpuledger.reclaim.verdicts import Verdicts, held_until_ms, judge
from gpuledger.records.times import Window
from gpuledger.store.readings import Array


@dataclass
class Episode:
    subject: Subject  # the attempts that ran when it was warned
    notice: Notice
    cleared: bool = False
    reclaimed_ms: int | None = None


@dataclass
class _Suspect:
    subject: Subject
    first: int  # the tick of its first verdict
    verdicts: Verdicts
    found: Array  # the verdicts that are idle or hung
    episode: Episode | None = None


def run_history(
    subjects: Sequence[Subject], evidence: Evidence, rules: Reclaim, window: Window, step_ms: int
) -> tuple[list[Episode], int]:
    """Every warning with what followed, and the number of runs that stopped as implausible."""
    ticks_ms = np.arange(-(-window.start_ms // step_ms) * step_ms, window.end_ms + 1, step_ms)
    # For each cluster and tick: the jobs found, their GPUs, and those of all judged jobs.
    loads: dict[str, Array] = defaultdict(lambda: np.zeros((3, len(ticks_ms))))
    suspects, others = [], []
    for subject in subjects:
        edges_ms = [[each.start_ms, held_until_ms(each)] for each in subject.attempts]
        edges = np.searchsorted(ticks_ms, edges_ms)
        on = slice(edges.min(), edges.max())
        if not _is_ever_still(subject, evidence, rules):
            others.append((subject, on))
            continue
        verdicts = judge(subject, evidence, rules, ticks_ms[on])
        loads[subject.lead.cluster][:, on] += _load(verdicts)
        found = np.flatnonzero(verdicts.idle | verdicts.hung)
        if len(found) and (not rules.enforce or subject.place(rules)):
            suspects.append(_Suspect(subject, on.start, verdicts, found))
    for subject, on in others:
        # These matter only at the few ticks at which enough jobs are found to stop a run.
        load = loads[subject.lead.cluster]
        if len(ticks := on.start + np.flatnonzero(load[0, on] >= rules.implausible_jobs)):
            load[:, ticks] += _load(judge(subject, evidence, rules, ticks_ms[ticks]))

    episodes: list[Episode] = []
    freed: Counter[int] = Counter()
    stopped: set[int] = set()
    freed_loads: list[tuple[int, _Suspect]] = []
    queue = [(int(each.first + each.found[0]), order) for order, each in enumerate(suspects)]
    heapq.heapify(queue)
    while queue:
        tick, order = heapq.heappop(queue)
        while freed_loads and freed_loads[0][0] < tick:
            _forget(*freed_loads.pop(0), loads)
        suspect, now_ms = suspects[order], int(ticks_ms[tick])
        at, verdicts = tick - suspect.first, suspect.verdicts
        if suspect.episode and _is_over(suspect, at, step_ms):
            suspect.episode = None
        finding, episode = verdicts.finding(at), suspect.episode
        may_free = steps.allows_freeing(finding, suspect.subject.place(rules))
        may_free &= suspect.subject.is_stoppable
        step = steps.next_step(finding, episode.notice if episode else None, may_free, now_ms)
        jobs, gpus, judged_gpus = loads[suspect.subject.lead.cluster][:, tick]
        if steps.is_implausible(jobs, gpus, judged_gpus, rules):
            stopped.add(tick)
        elif step == "warn" and finding:
            deadline_ms = now_ms + round(rules.grace_s * 1000) if may_free else None
            notice = Notice(finding, now_ms - round(rules.idle_s * 1000), now_ms, deadline_ms)
            suspect.episode = Episode(_running(suspect.subject, now_ms), notice)
            suspect.episode.cleared = steps.is_cleared(notice, verdicts, -1)
            episodes.append(suspect.episode)
        elif step == "free" and episode and freed[tick] < rules.max_actions:
            episode.reclaimed_ms, episode.cleared = now_ms, False
            freed[tick] += 1
            freed_loads.append((tick, suspect))
            continue
        later = np.searchsorted(suspect.found, at, "right")
        if later < len(suspect.found):
            heapq.heappush(queue, (int(suspect.first + suspect.found[later]), order))
    return episodes, len(stopped)


def _is_over(suspect: _Suspect, at: int, step_ms: int) -> bool:
    borne_out = suspect.found[np.searchsorted(suspect.found, at) - 1]
    return suspect.episode is not None and bool(
        (at - borne_out) * step_ms > steps.LAPSE_MS
        or steps.is_cleared(suspect.episode.notice, suspect.verdicts, at)
    )


def _forget(tick: int, suspect: _Suspect, loads: dict[str, Array]) -> None:
    """A job that was freed would have been no part of later runs."""
    own = _load(suspect.verdicts)[:, tick + 1 - suspect.first :]
    loads[suspect.subject.lead.cluster][:, tick + 1 : tick + 1 + own.shape[1]] -= own


def _load(verdicts: Verdicts) -> Array:
    found = verdicts.idle | verdicts.hung
    return np.array([found, found * verdicts.gpus, verdicts.judged * verdicts.gpus])


def _is_ever_still(subject: Subject, evidence: Evidence, rules: Reclaim) -> bool:
    return any(
        (track.until_ms - track.from_ms)[track.state <= HUNG].sum()
        >= rules.coverage * rules.idle_s * 1000 - 1
        for attempt in subject.attempts
        for track in evidence.tracks.get(attempt.holder, ())
    )


def _running(subject: Subject, now_ms: int) -> Subject:
    running = [each for each in subject.attempts if each.start_ms <= now_ms < held_until_ms(each)]
    return replace(subject, attempts=running)
