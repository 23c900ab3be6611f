"""Which workloads are idle or hung, and the step that follows, in live runs and back-tests."""

from collections import Counter, defaultdict
from collections.abc import Sequence, Set
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from gpuledger.config.reclaim import Place, Reclaim
from gpuledger.ledger.book import Book
from gpuledger.ledger.engine.states import Live
from gpuledger.reclaim.activity import Activity, Track, read_activity
from gpuledger.reclaim.results import Action, Unjudged
from gpuledger.reclaim.workloads import Attempt, Workload, attempts_in, workloads_of
from gpuledger.records.times import DAWN_MS, DUSK_MS, Window
from gpuledger.store.readings import Array

_SLACK = 1e-6
# A warning that nothing has borne out for this long is given again before anything is freed.
LAPSE_MS = 6 * 3_600_000
_CAUSES = ("frozen", "contradictory", "no_power", "pooled")  # a job is given the first that fits


@dataclass(frozen=True)
class Verdicts:
    """What is known of one workload, with one value for each moment that was asked about."""

    idle: Array
    hung: Array
    covered: Array  # every GPU has a current reading of its own, and enough of them
    # It counts towards what is implausible: it is covered or, while it starts, seen to work.
    judged: Array
    starting: Array
    serving: Array
    gpus: Array
    last_active_ms: Array  # the last sign of life, or the last change of its attempts
    last_hung_ms: Array  # the last sign of a hang, which for an idle job is a sign of life

    def finding(self, at: int) -> str | None:
        """ "idle" or "hung" at the moment with this index; None if it is neither."""
        return "idle" if self.idle[at] else "hung" if self.hung[at] else None


@dataclass(frozen=True)
class Survey:
    """The verdicts on every running workload at one moment."""

    at_ms: int
    judged: list[tuple[Workload, Verdicts]]  # oldest first, without the exempt
    counts: Counter[str]
    implausible: dict[str, str]  # by cluster, why nothing is done there
    unjudged: list[Unjudged]


@dataclass(frozen=True)
class Notice:
    """A warning that was delivered."""

    finding: str
    still_from_ms: int  # a sign of life after this clears it, however late its sample arrives
    warned_ms: int
    deadline_ms: int | None  # None: it said that nothing would be done

    def is_due(self, now_ms: int) -> bool:
        """Whether it named a deadline, and that has come."""
        return self.deadline_ms is not None and now_ms >= self.deadline_ms


def judge(workload: Workload, activity: Activity, rules: Reclaim, at_ms: Array) -> Verdicts:
    """Judge a workload at each of the sorted moments `at_ms`, from what was known by then."""
    span_ms = round(rules.idle_s * 1000)
    gpus, hung_gpu_ms = np.zeros((2, len(at_ms)))
    still, covered = np.ones((2, len(at_ms)), bool)
    starting, serving, working = np.zeros((3, len(at_ms)), bool)
    last_active_ms, last_hung_ms = np.full((2, len(at_ms)), DAWN_MS)
    for attempt in workload.attempts:
        first, last = np.searchsorted(at_ms, [attempt.start_ms, held_until_ms(attempt)])
        if last < len(at_ms):
            last_active_ms[last] = max(last_active_ms[last], attempt.end_ms or 0)
        on, now_ms = slice(first, last), at_ms[first:last]
        gpus[on] += attempt.gpus or 0
        starting[on] |= now_ms < attempt.start_ms + rules.startup_s * 1000 + span_ms
        serving[on] |= now_ms >= activity.serving_from_ms.get(attempt.holder, DUSK_MS)
        last_active_ms[on] = np.maximum(last_active_ms[on], attempt.start_ms)
        still_gpus, covered_gpus = np.zeros((2, len(now_ms)))
        for track in activity.tracks.get(attempt.holder, ()):
            last_active_ms[on] = np.maximum(
                last_active_ms[on], _last_ms(track, (Live.DOUBT, Live.WORK), now_ms)
            )
            last_hung_ms[on] = np.maximum(last_hung_ms[on], _last_ms(track, (Live.HUNG,), now_ms))
            working[on] |= now_ms < _latest(track, (Live.WORK,), now_ms)[1]
            still_gpus += track.gpus * _holds(track, (Live.IDLE, Live.HUNG), now_ms, rules)
            covered_gpus += track.gpus * _holds(
                track, (Live.IDLE, Live.HUNG, Live.WORK), now_ms, rules
            )
            hung_gpu_ms[on] += track.gpus * _within_ms(track, (Live.HUNG,), now_ms, span_ms)
        needed = (attempt.gpus or np.inf) - _SLACK
        still[on] &= still_gpus >= needed
        covered[on] &= covered_gpus >= needed
    last_active_ms = np.maximum.accumulate(last_active_ms)
    still &= (gpus > 0) & ~starting & ~serving & (last_active_ms <= at_ms - span_ms)
    idle = still & (last_hung_ms <= at_ms - span_ms)
    hung = still & (2 * hung_gpu_ms >= rules.coverage * gpus * span_ms - _SLACK)
    judged = np.where(starting, working, covered) & ~serving
    return Verdicts(
        idle, hung, covered, judged, starting, serving, gpus, last_active_ms, last_hung_ms
    )


def survey(
    book: Book,
    at_ms: int,
    since_ms: int | None = None,
    *,
    live: bool = False,
    holders: Set[int] | None = None,
) -> Survey:
    """Judge every workload that runs at `at_ms`.

    Signs of life are looked for back to `since_ms`, if that is before the idle period. `holders`
    chooses the jobs to tell of. What is implausible is still judged on them all.
    """
    rules = book.config.reclaim
    lookback_ms = max(round(rules.idle_s * 1000), at_ms - (since_ms or at_ms))
    activity = read_activity(book, Window(at_ms - 1, at_ms), lookback_ms, live=live)
    running = [
        replace(attempt, end_ms=None)
        for attempt in attempts_in(book, Window(at_ms - round(rules.stale_s * 1000), at_ms))
        if attempt.state != "SUSPENDED" and not (attempt.finished and (attempt.end_ms or 0) < at_ms)
    ]
    judged, unjudged, counts = [], [], Counter[str]()
    loads: dict[str, Counter[str]] = defaultdict(Counter)
    for workload in workloads_of(running):
        chosen = holders is None or not holders.isdisjoint(workload.holders)
        if workload.is_exempt(rules):
            counts["exempt"] += chosen
            continue
        verdicts = judge(workload, activity, rules, np.array([at_ms]))
        found, gpus = bool(verdicts.finding(0)), verdicts.gpus[0]
        loads[workload.lead.cluster].update(
            jobs=found, gpus=found * gpus, judged=verdicts.judged[0] * gpus
        )
        if not chosen:
            continue
        judged.append((workload, verdicts))
        counts[verdict := _named(verdicts)] += 1
        if verdict == "unjudged":
            lead = workload.lead
            unjudged.append(Unjudged(lead.job_id, lead.cluster or None, _cause(workload, activity)))
    implausible = {
        cluster: f"{load['jobs']} jobs, with {load['gpus'] / load['judged']:.0%} of the judged GPUs"
        f"{f' of {cluster}' if cluster else ''}, look idle or hung. That is implausible, so "
        "nothing is done there. Check the exporters and the storage."
        for cluster, load in loads.items()
        if is_implausible(load["jobs"], load["gpus"], load["judged"], rules)
    }
    return Survey(at_ms, judged, counts, implausible, unjudged)


def is_cleared(notice: Notice, verdicts: Verdicts, at: int) -> bool:
    """Whether the workload has shown a sign of life that voids its warning."""
    spun = notice.finding == "idle" and verdicts.last_hung_ms[at] > notice.still_from_ms
    return bool(spun or verdicts.last_active_ms[at] > notice.still_from_ms)


def next_step(
    finding: str | None, notice: Notice | None, may_free: bool, now_ms: int
) -> Literal["warn", "wait", "free"]:
    """Nothing is freed before a warning that named a deadline has run out."""
    if finding is None:
        return "wait"
    if notice is None or (may_free and notice.deadline_ms is None):
        return "warn"
    return "free" if may_free and notice.is_due(now_ms) else "wait"


def allows_freeing(finding: str | None, place: Place | None) -> bool:
    return finding == "idle" or (finding == "hung" and place is not None and place.hung)


def is_implausible(jobs: float, gpus: float, judged_gpus: float, rules: Reclaim) -> bool:
    """Many jobs that stop at once point to the telemetry or the storage, not to their owners."""
    return jobs >= rules.implausible_jobs and gpus > rules.implausible_share * judged_gpus + 1e-6


def action_of(workload: Workload, finding: str, outcome: str) -> Action:
    lead = workload.lead
    whose = lead.job_id, lead.cluster or None, lead.user, lead.team
    return Action(*whose, workload.gpus, finding, outcome, lead.queue, lead.name)


def held_until_ms(attempt: Attempt) -> int:
    """The first moment at which it no longer held its GPUs. If unfinished, it ran at `end_ms`."""
    return DUSK_MS if attempt.end_ms is None else attempt.end_ms + (not attempt.finished)


def next_work_ms(tracks: Sequence[Track], after_ms: int) -> int | None:
    """When any of these GPUs next began to work; None if none did."""
    later = (t.from_ms[(t.state == Live.WORK) & (t.from_ms > after_ms)] for t in tracks)
    return min((int(times_ms[0]) for times_ms in later if len(times_ms)), default=None)


def _named(verdicts: Verdicts) -> str:
    if verdicts.serving[0]:
        return "exempt"
    if verdicts.starting[0]:
        return "starting"
    return verdicts.finding(0) or ("working" if verdicts.covered[0] else "unjudged")


def _cause(workload: Workload, activity: Activity) -> str:
    holders = workload.holders
    last = {cause for holder in holders for _, cause in activity.last[holder].values()}
    if any(holder in activity.sharing and not activity.last[holder] for holder in holders):
        return "pooled"
    return next((cause for cause in _CAUSES if cause in last), "missing")


def _holds(track: Track, states: Sequence[int], at_ms: Array, rules: Reclaim) -> Array:
    span_ms = round(rules.idle_s * 1000)
    _, until_ms = _latest(track, states, at_ms)
    enough = _within_ms(track, states, at_ms, span_ms) >= rules.coverage * span_ms - _SLACK
    return np.asarray(enough & (at_ms < until_ms))


def _last_ms(track: Track, states: Sequence[int], at_ms: Array) -> Array:
    return np.asarray(np.minimum(_latest(track, states, at_ms)[1], at_ms))


def _within_ms(track: Track, states: Sequence[int], at_ms: Array, span_ms: int) -> Array:
    def so_far_ms(time_ms: Array) -> Array:
        total_ms, until_ms = _latest(track, states, time_ms)
        return np.asarray(total_ms - np.maximum(until_ms - time_ms, 0))

    return np.asarray(so_far_ms(at_ms) - so_far_ms(at_ms - span_ms))


def _latest(track: Track, states: Sequence[int], at_ms: Array) -> tuple[Array, Array]:
    """Of the runs begun by each moment: their whole length, and the end of the last."""
    chosen = np.isin(track.state, states)
    from_ms, until_ms = track.from_ms[chosen], track.until_ms[chosen]
    count = np.searchsorted(from_ms, at_ms, "right")
    total_ms = np.append([0], np.cumsum(until_ms - from_ms))
    return total_ms[count], np.append([DAWN_MS], until_ms)[count]
