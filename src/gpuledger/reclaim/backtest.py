"""What the rules would have freed, its worth, and how often they would have been wrong."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from gpuledger.ledger import pricing
from gpuledger.ledger.book import Book
from gpuledger.ledger.entries import Entries
from gpuledger.ledger.question import Question
from gpuledger.reclaim.evidence import Evidence, gather
from gpuledger.reclaim.history import Episode, run_history
from gpuledger.reclaim.readings import DOUBT, LONGEST_HOLD_MS
from gpuledger.reclaim.show.results import Action, Backtest, Threshold
from gpuledger.reclaim.subjects import attempts_in, subjects_of
from gpuledger.reclaim.survey import action_of
from gpuledger.reclaim.verdicts import held_until_ms, next_work_ms
from gpuledger.records.times import HOUR_MS, Window

_MULTIPLES = (0.25, 0.5, 1, 2, 4)
_RATES = """
    SELECT holder, if(count(*) FILTER (rate IS NULL AND allocated_s > 0) > 0, NULL,
        sum(allocated_s * rate) / nullif(sum(allocated_s), 0)) AS rate
    FROM entries WHERE holder IS NOT NULL GROUP BY holder"""


def backtest(book: Book, question: Question, window: Window) -> Backtest:
    rules, rates = book.config.reclaim, {}
    if question.where or pricing.has_rates(book.config):
        Entries.load(book, question, window)
        rates = {row["holder"]: row["rate"] for row in book.db.rows(_RATES)}
    recorded = _recorded(book, window)
    evidence = gather(book, recorded, round(max(_MULTIPLES) * rules.idle_s * 1000))
    everything = subjects_of(attempts_in(book, window))
    subjects = [subject for subject in everything if not subject.is_exempt(rules)]
    step_ms = 1000 * int(min(max(rules.idle_s / 60, 1), 60))
    actions, thresholds, flat = [], [], set()
    for multiple in _MULTIPLES:
        varied = rules.model_copy(update={"idle_s": rules.idle_s * multiple})
        episodes, stopped_runs = run_history(subjects, evidence, varied, recorded, step_ms)
        if question.where:
            episodes = [each for each in episodes if each.subject.holders & rates.keys()]
        found = [_action(episode, evidence, rates, window) for episode in episodes]
        thresholds.append(_threshold(varied.idle_s, multiple == 1, found, stopped_runs * step_ms))
        if multiple == 1:
            actions = found
            flat = {each.subject.key for each in episodes if each.subject.holders & evidence.flat}
    if not pricing.has_rates(book.config):
        thresholds = [replace(each, cost=None) for each in thresholds]
    left_out = {
        attempt.holder
        for subject in everything
        if subject.is_exempt(rules) or (rules.enforce and not subject.place(rules))
        for attempt in subject.attempts
    }
    held = {
        holder: gpu_s
        for holder, gpu_s in evidence.held_gpu_s.items()
        if holder not in left_out and (not question.where or holder in rates)
    }
    causes = _unjudged_shares(evidence, held)
    share = min(sum(causes.values()), 1.0) if any(held.values()) else None
    currency = book.config.currency
    return Backtest(window, book.zone.key, currency, actions, thresholds, share, causes, len(flat))


def _unjudged_shares(evidence: Evidence, held_gpu_s: Mapping[int, float]) -> dict[str, float]:
    """The share of held time that each cause left unjudged, largest first."""
    by_cause: dict[str, float] = defaultdict(float)
    for holder, held_s in held_gpu_s.items():
        # A reading may hold a little past the job's end.
        left_s = max(held_s - evidence.judged_gpu_s[holder], 0)
        for cause, gpu_s in [*evidence.unjudged_gpu_s[holder].items(), ("missing", left_s)]:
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
    episode: Episode, evidence: Evidence, rates: Mapping[int, float | None], window: Window
) -> Action:
    subject, at_ms = episode.subject, episode.reclaimed_ms
    outcome = "cleared" if episode.cleared else "warned" if at_ms is None else "reclaimed"
    action = action_of(subject, episode.notice.finding, outcome)
    action = replace(action, warned_ms=episode.notice.warned_ms, reclaimed_ms=at_ms)
    if at_ms is None:
        return action
    tracks = [track for a in subject.attempts for track in evidence.tracks[a.holder]]
    resumed_ms = next_work_ms(tracks, at_ms)
    gpu_hours, seen, ended = {}, 0.0, True
    for attempt in subject.attempts:
        ended &= attempt.finished and held_until_ms(attempt) <= window.end_ms
        until_ms = min(attempt.end_ms or window.end_ms, resumed_ms or window.end_ms, window.end_ms)
        gpu_hours[attempt.holder] = (attempt.gpus or 0) * (until_ms - at_ms) / HOUR_MS
        for track in evidence.tracks[attempt.holder]:
            spans_ms = track.until_ms.clip(at_ms, until_ms) - track.from_ms.clip(at_ms, until_ms)
            seen += track.gpus * spans_ms[track.state != DOUBT].sum() / HOUR_MS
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
