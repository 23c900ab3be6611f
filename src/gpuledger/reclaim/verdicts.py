"""Whether a subject is idle or hung at given moments, each from what was known by then."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpuledger.config.reclaim import Reclaim
from gpuledger.reclaim.evidence import Evidence, Track
from gpuledger.reclaim.readings import DOUBT, HUNG, IDLE, WORK
from gpuledger.reclaim.subjects import Attempt, Subject
from gpuledger.records.times import DAWN_MS, DUSK_MS
from gpuledger.store.readings import Array

_SLACK = 1e-6


@dataclass(frozen=True)
class Verdicts:
    """One value for each moment."""

    idle: Array
    hung: Array
    covered: Array  # every GPU has a current reading of its own, and enough of them
    # It counts towards what is implausible: it is covered or, while it starts, seen to work.
    judged: Array
    starting: Array
    serving: Array
    gpus: Array
    stirred_ms: Array  # the last sign of life, or the last change of its attempts
    spun_ms: Array  # the last sign of a hang, which for an idle job is a sign of life

    def finding(self, at: int) -> str | None:
        return "idle" if self.idle[at] else "hung" if self.hung[at] else None


def judge(subject: Subject, evidence: Evidence, rules: Reclaim, at_ms: Array) -> Verdicts:
    """`at_ms` is in order."""
    span_ms = round(rules.idle_s * 1000)
    gpus, hung_gpu_ms = np.zeros((2, len(at_ms)))
    still, covered = np.ones((2, len(at_ms)), bool)
    starting, serving, working = np.zeros((3, len(at_ms)), bool)
    stirred_ms, spun_ms = np.full((2, len(at_ms)), DAWN_MS)
    for attempt in subject.attempts:
        first, last = np.searchsorted(at_ms, [attempt.start_ms, held_until_ms(attempt)])
        if last < len(at_ms):
            stirred_ms[last] = max(stirred_ms[last], attempt.end_ms or 0)
        on, now_ms = slice(first, last), at_ms[first:last]
        gpus[on] += attempt.gpus or 0
        starting[on] |= now_ms < attempt.start_ms + rules.startup_s * 1000 + span_ms
        serving[on] |= now_ms >= evidence.serving_from_ms.get(attempt.holder, DUSK_MS)
        stirred_ms[on] = np.maximum(stirred_ms[on], attempt.start_ms)
        still_gpus, covered_gpus = np.zeros((2, len(now_ms)))
        for track in evidence.tracks.get(attempt.holder, ()):
            stirred_ms[on] = np.maximum(stirred_ms[on], _last_ms(track, (DOUBT, WORK), now_ms))
            spun_ms[on] = np.maximum(spun_ms[on], _last_ms(track, (HUNG,), now_ms))
            working[on] |= now_ms < _latest(track, (WORK,), now_ms)[1]
            still_gpus += track.gpus * _holds(track, (IDLE, HUNG), now_ms, rules)
            covered_gpus += track.gpus * _holds(track, (IDLE, HUNG, WORK), now_ms, rules)
            hung_gpu_ms[on] += track.gpus * _within_ms(track, (HUNG,), now_ms, span_ms)
        needed = (attempt.gpus or np.inf) - _SLACK
        still[on] &= still_gpus >= needed
        covered[on] &= covered_gpus >= needed
    stirred_ms = np.maximum.accumulate(stirred_ms)
    still &= (gpus > 0) & ~starting & ~serving & (stirred_ms <= at_ms - span_ms)
    idle = still & (spun_ms <= at_ms - span_ms)
    hung = still & (2 * hung_gpu_ms >= rules.coverage * gpus * span_ms - _SLACK)
    judged = np.where(starting, working, covered) & ~serving
    return Verdicts(idle, hung, covered, judged, starting, serving, gpus, stirred_ms, spun_ms)


def held_until_ms(attempt: Attempt) -> int:
    """Exclusive. An unfinished attempt still ran at its `end_ms`."""
    return DUSK_MS if attempt.end_ms is None else attempt.end_ms + (not attempt.finished)


def next_work_ms(tracks: Sequence[Track], after_ms: int) -> int | None:
    later = (t.from_ms[(t.state == WORK) & (t.from_ms > after_ms)] for t in tracks)
    return min((int(times_ms[0]) for times_ms in later if len(times_ms)), default=None)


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
    return np.append(0, np.cumsum(until_ms - from_ms))[count], np.append(DAWN_MS, until_ms)[count]
