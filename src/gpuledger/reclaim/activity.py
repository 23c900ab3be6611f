"""What each job's GPUs did over a window, as runs of one state, read from the samples."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from gpuledger.config import Config
from gpuledger.ledger.book import Book
from gpuledger.ledger.engine.part_samples import PartSamples
from gpuledger.ledger.engine.parts import plan_parts
from gpuledger.ledger.engine.run import check_size
from gpuledger.ledger.engine.segments import Segments, publish_segments
from gpuledger.ledger.engine.shares import Shares, publish_shares
from gpuledger.ledger.engine.states import STATE_METRICS, Live, classify_live, is_flat
from gpuledger.ledger.engine.sums import split_rows
from gpuledger.ledger.engine.timeline import Timeline
from gpuledger.ledger.serving.figures import load_hours
from gpuledger.records.times import DAY_MS, HOUR_MS, Window
from gpuledger.store.intervals import MAX_INTERVALS, are_outages
from gpuledger.store.readings import Array, run_starts
from gpuledger.store.stages import sql_stage

# Why a state gives no verdict.
_CAUSES: dict[int, str] = {
    Live.FROZEN: "frozen",
    Live.DOUBT: "contradictory",
    Live.WARM: "contradictory",
    Live.NO_POWER: "no_power",
}
LONGEST_HOLD_MS = 900_000
_RECENT_GAPS = 12
_find_own_gpus = sql_stage(
    __package__,
    "activity.sql",
    reads="absent_lanes held lane_shares owners part_lanes segments shares unseen_gpus",
    makes="own_lanes own_stretches pool_stretches",
)
_LOOKBACK_MS = 7 * DAY_MS
_UNKNOWN = """
    SELECT DISTINCT gpu_model FROM lane_models
    WHERE rated_power_w IS NOT NULL AND resting_w IS NULL AND start_ms < $end AND end_ms > $start"""
# Only a job that was seen to work afterwards, at clearly more power, shows that its 0% meant rest:
# zeros that never end may be a reading that has stuck.
_RESTING = """
    WITH own AS (
        SELECT *, max(time_ms) FILTER (2 * active_s > measured_s)
            OVER (PARTITION BY gpu_model, holder, node_id) AS last_work_ms
        FROM hours
        WHERE holder IS NOT NULL AND pooled_s = 0
            AND metered_s > 0 AND measured_s >= 0.9 * metered_s
    ), draws AS (
        SELECT gpu_model,
            sum(energy_j) FILTER (active_s = 0) / sum(metered_s) FILTER (active_s = 0) AS resting_w,
            max(energy_j / metered_s) FILTER (2 * active_s > measured_s) AS working_w
        FROM own WHERE time_ms <= last_work_ms GROUP BY gpu_model, holder, node_id
    )
    SELECT gpu_model, median(resting_w) AS resting_w FROM draws WHERE working_w >= 1.5 * resting_w
    GROUP BY gpu_model"""
_HELD = """
    SELECT holder, sum(claimed_gpus * seconds) AS gpu_s
    FROM shares JOIN segments USING (segment) WHERE start_ms >= ? GROUP BY holder"""
_UNCERTAIN = """
    SELECT holder, sum(gpus * seconds) AS gpu_s, holder IN (
        SELECT holder FROM owners WHERE inferred) AS inferred
    FROM own_lanes JOIN segments USING (segment)
    WHERE NOT certain AND start_ms >= ? GROUP BY holder"""
_SERVING = """
    SELECT holder, min(least(hour + hour_ms(), $end) - 1000 * seconds)::BIGINT AS from_ms
    FROM serving_hours WHERE holder IS NOT NULL GROUP BY holder"""


@dataclass(frozen=True)
class Track:
    """One GPU of one holder, or its part of a pool. Runs are in order, with no reading between."""

    gpus: float
    from_ms: Array
    until_ms: Array
    state: Array


@dataclass
class Activity:
    """The tracks of each holder, and how much of its time they let us judge."""

    tracks: dict[int, list[Track]] = field(default_factory=lambda: defaultdict(list))
    held_gpu_s: dict[int, float] = field(default_factory=lambda: defaultdict(float))
    judged_gpu_s: dict[int, float] = field(default_factory=lambda: defaultdict(float))
    # By holder, then cause. What is neither here nor judged had no reading.
    unjudged_gpu_s: dict[int, dict[str, float]] = field(
        default_factory=lambda: defaultdict(lambda: defaultdict(float))
    )
    # By holder, then track: when its last reading was, and what kept that from being judged.
    last: dict[int, dict[Hashable, tuple[int, str]]] = field(
        default_factory=lambda: defaultdict(dict)
    )
    sharing: set[int] = field(default_factory=set)  # with samples that are not surely their own
    flat: set[int] = field(default_factory=set)  # with samples that only a live run distrusts
    serving_from_ms: dict[int, int] = field(default_factory=dict)  # by a model server's metrics


class _States(NamedTuple):
    """What each reading says, and until when."""

    time_ms: Array
    until_ms: Array
    state: Array
    flat: Array

    def during(self, start_ms: int, end_ms: int) -> "_States":
        cut = slice(*np.searchsorted(self.time_ms, [start_ms, end_ms], "right"))
        return _States(*(column[cut] for column in self))


def read_activity(
    book: Book,
    window: Window,
    lookback_ms: int,
    *,
    live: bool = False,
    each_gpu: Callable[[int, Track], None] | None = None,
) -> Activity:
    """Read the samples of a window, and of `lookback_ms` before it.

    The tracks cover both, and the sums only the window. `live` readings must prove that they are
    fresh; an export's whole watts may be rounded flat. `each_gpu` is given every GPU's node and
    readings, whoever held it.
    """
    db, tracks = book.db, _Tracks(window)
    found = tracks.found
    whole = Window(window.start_ms - lookback_ms - LONGEST_HOLD_MS, window.end_ms)
    check_size(db, whole)
    resting_w = _learn_resting_w(book, window)
    for part in plan_parts(db, book.store, whole):
        samples = PartSamples(book.store, part, book.config, STATE_METRICS)
        segments = Segments(part, samples.labels(), [whole.start_ms, window.start_ms])
        publish_shares(db, Shares(db, segments))
        publish_segments(db, segments)
        _find_own_gpus(db)
        for held in db.rows(_HELD, [window.start_ms]):
            found.held_gpu_s[held["holder"]] += held["gpu_s"] or 0
        for held in db.rows(_UNCERTAIN, [window.start_ms]):
            cause = "no_record" if held["inferred"] else "pooled"
            found.unjudged_gpu_s[held["holder"]][cause] += held["gpu_s"]
        stretches = dict(split_rows(db.arrow("FROM own_stretches ORDER BY lane, start_ms"), "lane"))
        pools = defaultdict(list)
        for pool in db.rows("FROM pool_stretches ORDER BY start_ms"):
            pools[pool["node_id"]].append(pool)
        for node_id, lanes in samples.devices_of.items():
            if not (each_gpu or pools[node_id] or any(lane.id in stretches for lane in lanes)):
                continue
            states = {
                timeline.device.id: _read(timeline, book.config, resting_w, live)
                for timeline in samples.of_node(node_id)
            }
            for device in lanes:
                if each_gpu and device.id in states:
                    each_gpu(node_id, Track(device.weight, *states[device.id][:3]))
            for lane in states.keys() & stretches.keys():
                tracks.add_lane(lane, states[lane], stretches[lane])
            for pool in pools[node_id]:
                if states.keys() >= set(pool["lanes"]):
                    own = [states[lane] for lane in pool["lanes"]]
                    span = Window(pool["start_ms"], pool["end_ms"])
                    tracks.add_pool(pool["holder"], node_id, pool["gpus"], own, span)
    tracks.join()
    if "inference" in book.config.reclaim.exempt_kinds and load_hours(book, whole):
        rows = db.rows(_SERVING, {"end": whole.end_ms})
        found.serving_from_ms = {each["holder"]: each["from_ms"] for each in rows}
    return found


def _learn_resting_w(book: Book, window: Window) -> dict[str, float]:
    """The watts that each GPU model draws at rest, for models where the catalog does not say.

    They are learnt from the model's own cards, in the window and the week before it.
    """
    bounds = {"start": window.start_ms, "end": window.end_ms}
    models = {row["gpu_model"] for row in book.db.rows(_UNKNOWN, bounds)}
    if not models or not book.extent:
        return {}
    # Whole hours, which a store has ready.
    start_ms = max((window.start_ms - _LOOKBACK_MS) // HOUR_MS * HOUR_MS, book.extent.start_ms)
    if start_ms >= (end_ms := min(window.end_ms // HOUR_MS * HOUR_MS, book.extent.end_ms)):
        return {}
    book.load(Window(start_ms, end_ms))
    rows = book.db.rows(_RESTING)
    return {row["gpu_model"]: row["resting_w"] for row in rows if row["gpu_model"] in models}


def holds_until_ms(time_ms: Array, stale_s: float) -> Array:
    """Until when each sample stands: the next one, but at most a few of the recent intervals.

    In the ledger a sample stands for the time before it, which takes hindsight.
    """
    gaps_ms = np.concatenate([np.full(3, np.inf), np.diff(time_ms)])
    usual_ms = np.minimum(np.minimum(gaps_ms[2:], gaps_ms[1:-1]), gaps_ms[:-2])
    usual_ms[0] = 0
    hold_ms = np.minimum(MAX_INTERVALS * usual_ms, np.maximum(stale_s * 1000, 1.5 * usual_ms))
    # Several scrapers of one GPU leave a few short gaps and then a long one, over and over.
    short = np.flatnonzero(np.append(gaps_ms[3:], [np.inf]) > hold_ms)
    recent_ms = sliding_window_view(np.append(np.zeros(_RECENT_GAPS), gaps_ms[3:]), _RECENT_GAPS)
    typical_ms, recurring_ms = np.sort(recent_ms[short])[:, [-_RECENT_GAPS // 2, -3]].T
    recurring_ms = np.where(are_outages(recurring_ms, typical_ms), typical_ms, recurring_ms)
    recurring_ms = np.minimum(MAX_INTERVALS * recurring_ms, stale_s * 1000)
    hold_ms[short] = np.maximum(hold_ms[short], recurring_ms)
    until_ms = time_ms + np.minimum(hold_ms, LONGEST_HOLD_MS).astype(np.int64)
    until_ms[:-1] = np.minimum(until_ms[:-1], time_ms[1:])
    return np.asarray(until_ms)


def _read(
    timeline: Timeline, config: Config, resting_w: Mapping[str, float], live: bool
) -> _States:
    time_ms, state = timeline.end_ms, classify_live(timeline, config, resting_w)
    flat = is_flat(timeline) & (state >= Live.IDLE)
    if live:
        state = np.where(flat, np.where(state == Live.IDLE, Live.FROZEN, Live.DOUBT), state)
    return _States(time_ms, holds_until_ms(time_ms, config.reclaim.stale_s), state, flat)


class _Tracks:
    """Takes readings stretch by stretch; `join` then makes the tracks of `found`."""

    def __init__(self, window: Window) -> None:
        self.found, self._window = Activity(), window
        self._runs: dict[tuple[int, Hashable], list[Array]] = defaultdict(list)
        self._gpus: dict[tuple[int, Hashable], float] = {}

    def add_lane(self, lane: int, of_lane: _States, stretches: Mapping[str, Array]) -> None:
        columns = ("holder", "gpus", "certain", "start_ms", "end_ms")
        rows = zip(*(stretches[name].tolist() for name in columns), strict=True)
        for holder, gpus, certain, start_ms, end_ms in rows:
            if not len((states := of_lane.during(start_ms, end_ms)).time_ms):
                continue
            if certain:
                self._add(holder, lane, gpus, states, _CAUSES)
            else:
                self.found.sharing.add(holder)
                states = states._replace(
                    state=np.where(states.state >= Live.HUNG, Live.DOUBT, Live.DARK)
                )
                self._add_runs(holder, lane, 0, states)

    def add_pool(
        self, holder: int, node_id: int, gpus: float, lanes: Sequence[_States], span: Window
    ) -> None:
        """The job has `gpus` of the lanes. What is said of it holds whichever those are."""
        moments = (lane.during(span.start_ms, span.end_ms).time_ms for lane in lanes)
        if not len(time_ms := np.unique(np.concatenate(list(moments)))):
            return
        latest = [(lane, np.searchsorted(lane.time_ms, time_ms, "right") - 1) for lane in lanes]
        until_ms = np.array([np.where(at < 0, 0, lane.until_ms[at]) for lane, at in latest])
        current = (until_ms > time_ms) | [lane.time_ms[at] == time_ms for lane, at in latest]
        states = np.where(current, [lane.state[at] for lane, at in latest], Live.DARK)
        lowest, highest = states.min(axis=0), states.max(axis=0)
        works = (states == Live.WORK).sum(axis=0) > len(lanes) - np.ceil(gpus)
        state = np.select(
            [works, (lowest < highest) & (highest >= Live.HUNG)], [Live.WORK, Live.DOUBT], lowest
        )
        flat = np.any([lane.flat[at] for lane, at in latest], axis=0)
        until_ms = until_ms.min(axis=0, where=current, initial=time_ms[-1] + LONGEST_HOLD_MS)
        of_pool = _States(time_ms, until_ms, state, flat)
        self._add(holder, (node_id, gpus), gpus, of_pool, {**_CAUSES, Live.DOUBT: "pooled"})

    def join(self) -> None:
        for (holder, key), pieces in self._runs.items():
            joined = np.concatenate(pieces, axis=1)
            from_ms, until_ms, state = joined[:, np.argsort(joined[0], kind="stable")]
            until_ms[:-1] = np.minimum(until_ms[:-1], from_ms[1:])
            self.found.tracks[holder].append(
                Track(self._gpus[holder, key], from_ms, until_ms, state)
            )

    def _add(
        self, holder: int, key: Hashable, gpus: float, states: _States, causes: Mapping[int, str]
    ) -> None:
        found, window = self.found, self._window
        last = int(states.time_ms[-1]), causes.get(int(states.state[-1]), "")
        found.last[holder][key] = max(last, found.last[holder].get(key, last))
        if (states.flat & (states.state <= Live.HUNG)).any():
            found.flat.add(holder)
        runs = self._add_runs(holder, key, gpus, states)
        gpu_s = gpus * np.diff(runs[:2].clip(window.start_ms, window.end_ms), axis=0)[0] / 1000
        for state in set(runs[2].tolist()) - {Live.DARK}:
            amount_s = float(gpu_s[runs[2] == state].sum())
            if state in causes:
                found.unjudged_gpu_s[holder][causes[state]] += amount_s
            else:
                found.judged_gpu_s[holder] += amount_s

    def _add_runs(self, holder: int, key: Hashable, gpus: float, states: _States) -> Array:
        """Rows of start, end and state, with the dark runs that the track leaves out."""
        from_ms, until_ms, state, _ = states
        firsts = run_starts(state, np.cumsum(np.append(False, from_ms[1:] > until_ms[:-1])))
        lasts = np.append(firsts[1:], [len(state)]) - 1
        runs = np.array([from_ms[firsts], until_ms[lasts], state[firsts]], np.int64)
        self._runs[holder, key].append(runs[:, runs[2] > Live.DARK])
        self._gpus[holder, key] = max(self._gpus.get((holder, key), 0), gpus)
        return runs
