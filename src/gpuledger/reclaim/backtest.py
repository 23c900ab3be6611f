"""What the rules would have freed, its worth, and how often they would have been wrong."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from gpuledger.config.reclaim import Reclaim
from gpuledger.ledger import pricing
from gpuledger.ledger.book import Book
from gpuledger.ledger.engine.states import Live
from gpuledger.ledger.question import Question
from gpuledger.ledger.selection import Selection
from gpuledger.reclaim import rules as steps
from gpuledger.reclaim.activity import LONGEST_HOLD_MS, Activity, read_activity
from gpuledger.reclaim.results import Action, Backtest, Threshold
from gpuledger.reclaim.rules import Notice, Verdicts, action_of, held_until_ms, judge, next_work_ms
from gpuledger.reclaim.workloads import Workload, attempts_in, workloads_of
from gpuledger.records.times import HOUR_MS, Window
from gpuledger.store.readings import Array

_MULTIPLES = (0.25, 0.5, 1, 2, 4)
_RATES = """
    SELECT holder, if(count(*) FILTER (rate IS NULL AND allocated_s > 0) > 0, NULL,
        sum(allocated_s * rate) / nullif(sum(allocated_s), 0)) AS rate
    FROM entries WHERE holder IS NOT NULL GROUP BY holder"""


@dataclass
class _Episode:
    """One warning, and what became of it."""

    workload: Workload  # the attempts that ran when it was warned
    notice: Notice
    cleared: bool = False
    reclaimed_ms: int | None = None


@dataclass
class _Suspect:
    workload: Workload
    first: int  # the tick of its first verdict
    verdicts: Verdicts
    found: Array  # the verdicts that are idle or hung
    episode: _Episode | None = None


def replay_window(book: Book, question: Question, window: Window) -> Backtest:
    """Replay the rules over a past window, with the configured idle time and multiples of it."""
    rules, rates = book.config.reclaim, {}
    if question.where or pricing.is_priced(book):
        entries = Selection.load(book, question, window)
        rates = {row["holder"]: row["rate"] for row in entries.db.rows(_RATES)}
    recorded = _recorded(book, window)
    activity = read_activity(book, recorded, round(max(_MULTIPLES) * rules.idle_s * 1000))
    everything = workloads_of(attempts_in(book, window))
    workloads = [workload for workload in everything if not workload.is_exempt(rules)]
    actions, thresholds, flat = [], [], set()
    for multiple in _MULTIPLES:
        varied = rules.model_copy(update={"idle_s": rules.idle_s * multiple})
        step_ms = _step_ms(varied.idle_s)
        episodes, stopped_runs = _replay(workloads, activity, varied, recorded, step_ms)
        if question.where:
            episodes = [each for each in episodes if each.workload.holders & rates.keys()]
        found = [_action(episode, activity, rates, window) for episode in episodes]
        thresholds.append(_threshold(varied.idle_s, multiple == 1, found, stopped_runs * step_ms))
        if multiple == 1:
            actions = found
            flat = {each.workload.key for each in episodes if each.workload.holders & activity.flat}
    if not pricing.is_priced(book):
        thresholds = [replace(each, cost=None) for each in thresholds]
    left_out = {
        attempt.holder
        for workload in everything
        if workload.is_exempt(rules) or (rules.enforce and not workload.place(rules))
        for attempt in workload.attempts
    }
    held = {
        holder: gpu_s
        for holder, gpu_s in activity.held_gpu_s.items()
        if holder not in left_out and (not question.where or holder in rates)
    }
    causes = _unjudged_shares(activity, held)
    share = min(sum(causes.values()), 1.0) if any(held.values()) else None
    heading = window, book.zone.key, book.config.currency
    return Backtest(*heading, actions, thresholds, share, causes, len(flat), rules.enforce)


def _step_ms(idle_s: float) -> int:
    """The time between runs. It rests on `idle_s` alone, so a row is the same in every table."""
    return 1000 * next((step_s for step_s in (60, 30, 15, 5) if 15 * step_s <= idle_s), 1)


def _unjudged_shares(activity: Activity, held_gpu_s: Mapping[int, float]) -> dict[str, float]:
    """The share of held time that each cause left unjudged, largest first."""
    by_cause: dict[str, float] = defaultdict(float)
    for holder, held_s in held_gpu_s.items():
        # A reading may hold a little past the job's end.
        left_s = max(held_s - activity.judged_gpu_s[holder], 0)
        for cause, gpu_s in [*activity.unjudged_gpu_s[holder].items(), ("missing", left_s)]:
            by_cause[cause] += min(gpu_s, left_s)
            left_s -= min(gpu_s, left_s)
    ranked = sorted(by_cause.items(), key=lambda pair: (-pair[1], pair[0]))
    total_s = sum(held_gpu_s.values())
    return {cause: gpu_s / total_s for cause, gpu_s in ranked if gpu_s > 1e-3}


def _recorded(book: Book, window: Window) -> Window:
    """A window may reach decades past the records, where there is nothing to judge."""
    extent = book.extent or window
    start_ms = max(window.start_ms, extent.start_ms)
    end_ms = min(window.end_ms, extent.end_ms + LONGEST_HOLD_MS)
    return Window(start_ms, max(end_ms, start_ms + 1))


def _action(
    episode: _Episode, activity: Activity, rates: Mapping[int, float | None], window: Window
) -> Action:
    workload, at_ms = episode.workload, episode.reclaimed_ms
    outcome = "cleared" if episode.cleared else "warned" if at_ms is None else "reclaimed"
    action = action_of(workload, episode.notice.finding, outcome)
    action = replace(action, warned_ms=episode.notice.warned_ms, reclaimed_ms=at_ms)
    if at_ms is None:
        return action
    tracks = [track for a in workload.attempts for track in activity.tracks[a.holder]]
    resumed_ms = next_work_ms(tracks, at_ms)
    gpu_hours, seen, ended = {}, 0.0, True
    for attempt in workload.attempts:
        ended &= attempt.finished and held_until_ms(attempt) <= window.end_ms
        until_ms = min(attempt.end_ms or window.end_ms, resumed_ms or window.end_ms, window.end_ms)
        gpu_hours[attempt.holder] = (attempt.gpus or 0) * (until_ms - at_ms) / HOUR_MS
        for track in activity.tracks[attempt.holder]:
            spans_ms = track.until_ms.clip(at_ms, until_ms) - track.from_ms.clip(at_ms, until_ms)
            seen += track.gpus * spans_ms[track.state != Live.DOUBT].sum() / HOUR_MS
    total = sum(gpu_hours.values())
    priced = all(rates.get(holder) is not None for holder in gpu_hours)
    return replace(
        action,
        gpu_hours=total,
        cost=sum(h * (rates[key] or 0) for key, h in gpu_hours.items()) if priced else None,
        resumed=True if resumed_ms else False if ended and seen >= 0.9 * total else None,
    )


def _threshold(
    idle_s: float, configured: bool, actions: Sequence[Action], stopped_ms: int
) -> Threshold:
    freed = [action for action in actions if action.reclaimed_ms is not None]
    costs = [action.cost for action in freed if action.cost is not None]
    resumed = sum(action.resumed is True for action in freed)
    unknown = sum(action.resumed is None for action in freed)
    return Threshold(
        idle_s=idle_s,
        configured=configured,
        warned=len(actions),
        reclaimed=len(freed),
        gpu_hours=sum(action.gpu_hours or 0 for action in freed),
        cost=sum(costs) if len(costs) == len(freed) else None,
        false_cancels=resumed,
        false_cancel_rate=resumed / len(freed) if len(freed) > unknown else None,
        outcome_unknown=unknown,
        stopped_s=stopped_ms / 1000,
    )


def _replay(
    workloads: Sequence[Workload], activity: Activity, rules: Reclaim, window: Window, step_ms: int
) -> tuple[list[_Episode], int]:
    """Run the rules at every step of the window.

    Returns every warning with what followed, and the number of runs that stopped as implausible.
    """
    ticks_ms = np.arange(-(-window.start_ms // step_ms) * step_ms, window.end_ms + 1, step_ms)
    # For each cluster and tick: the jobs found, their GPUs, and those of all judged jobs.
    loads: dict[str, Array] = defaultdict(lambda: np.zeros((3, len(ticks_ms))))
    suspects, others = [], []
    for workload in workloads:
        edges_ms = [[each.start_ms, held_until_ms(each)] for each in workload.attempts]
        edges = np.searchsorted(ticks_ms, edges_ms)
        on = slice(edges.min(), edges.max())
        if not _is_ever_still(workload, activity, rules):
            others.append((workload, on))
            continue
        verdicts = judge(workload, activity, rules, ticks_ms[on])
        loads[workload.lead.cluster][:, on] += _load(verdicts)
        found = np.flatnonzero(verdicts.idle | verdicts.hung)
        if len(found) and (not rules.enforce or workload.place(rules)):
            suspects.append(_Suspect(workload, on.start, verdicts, found))
    for workload, on in others:
        # These matter only at the few ticks at which enough jobs are found to stop a run.
        load = loads[workload.lead.cluster]
        if len(ticks := on.start + np.flatnonzero(load[0, on] >= rules.implausible_jobs)):
            load[:, ticks] += _load(judge(workload, activity, rules, ticks_ms[ticks]))

    episodes: list[_Episode] = []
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
        may_free = steps.allows_freeing(finding, suspect.workload.place(rules))
        may_free &= suspect.workload.is_stoppable
        step = steps.next_step(finding, episode.notice if episode else None, may_free, now_ms)
        jobs, gpus, judged_gpus = loads[suspect.workload.lead.cluster][:, tick]
        if steps.is_implausible(jobs, gpus, judged_gpus, rules):
            stopped.add(tick)
        elif step == "warn" and finding:
            deadline_ms = now_ms + round(rules.grace_s * 1000) if may_free else None
            notice = Notice(finding, now_ms - round(rules.idle_s * 1000), now_ms, deadline_ms)
            suspect.episode = _Episode(_running(suspect.workload, now_ms), notice)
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
    loads[suspect.workload.lead.cluster][:, tick + 1 : tick + 1 + own.shape[1]] -= own


def _load(verdicts: Verdicts) -> Array:
    found = verdicts.idle | verdicts.hung
    return np.array([found, found * verdicts.gpus, verdicts.judged * verdicts.gpus])


def _is_ever_still(workload: Workload, activity: Activity, rules: Reclaim) -> bool:
    return any(
        (track.until_ms - track.from_ms)[track.state <= Live.HUNG].sum()
        >= rules.coverage * rules.idle_s * 1000 - 1
        for attempt in workload.attempts
        for track in activity.tracks.get(attempt.holder, ())
    )


def _running(workload: Workload, now_ms: int) -> Workload:
    running = [each for each in workload.attempts if each.start_ms <= now_ms < held_until_ms(each)]
    return replace(workload, attempts=running)
