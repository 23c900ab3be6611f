"""The figures of a replay: waits, occupancy, losses and cost. None is unknown or does not apply."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import chain
from operator import attrgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuledger.replay.simulator.model import CAUSES
from gpuledger.replay.trial import Trial
from gpuledger.replay.workload import Workload

_Numbers = NDArray[np.float64]

_SIZES = {"under 1": 0.999999, "1": 1, "2–4": 4, "5–8": 8, "9–64": 64, "over 64": np.inf}

_CHART_STEPS = 120


@dataclass(frozen=True)
class Waits:
    """The waits of some jobs, from when each could first have started until it did."""

    jobs: int
    mean_wait_s: float | None
    median_wait_s: float | None
    p95_wait_s: float | None
    max_wait_s: float | None


@dataclass(frozen=True)
class Reclaimed:
    """What became of the time that reclaimed jobs would still have run."""

    jobs: int
    idle_gpu_hours: float
    wrongly_cut_jobs: int
    wrongly_cut_gpu_hours: float
    unmeasured_gpu_hours: float


@dataclass(frozen=True)
class Column:
    """The figures of one trial."""

    trial: Trial
    waits: Waits
    by_team: dict[str, Waits]
    by_size: dict[str, Waits]
    wait_percentiles_s: list[float]  # 0 to 100; empty if unknown
    mean_turnaround_s: float | None
    gpus: int  # in service at the last submission
    makespan_s: float
    gpu_hours: dict[str, float | None]  # capacity, allocated, fragmented and lost
    cost: dict[str, float | None]  # capacity, allocated and lost
    occupancy: float | None
    occupancy_while_submitting: float | None
    peak_occupancy: float | None
    fragmentation: float | None  # of free GPU time
    wait_causes: dict[str, float] | None  # shares of waiting time
    preemptions: int | None
    node_failures: int | None  # runs that they ended
    guarantee_missed_gpu_hours: dict[str, float] | None  # by queue
    reclaimed: Reclaimed | None
    never_finished: list[dict[str, Any]]
    held_gpus: list[float]  # the mean in each of equal steps of the makespan

    @property
    def name(self) -> str:
        return self.trial.name

    @property
    def all_guarantees_missed_gpu_hours(self) -> float | None:
        by_queue = self.guarantee_missed_gpu_hours
        return sum(by_queue.values()) if by_queue else None

    @property
    def knows_future(self) -> bool:
        return bool(self.trial.policy and self.trial.policy.order == "sjf")


@dataclass(frozen=True)
class Nearest:
    """The policy that is most like the history. Errors are shares of the recorded figure."""

    column: Column
    mean_wait_error: float | None
    makespan_error: float | None
    median_job_error_s: float
    close: bool


@dataclass(frozen=True)
class Search:
    """What `--search` found for the policy of this name."""

    policy: str
    split_s: float  # tuned on jobs submitted before this, and reported on the rest
    p95_target_s: float
    simulations: int
    tuned: Column | None  # None: nothing better was found
    fewest: Column | None  # None: no number of nodes was enough

    @property
    def target_held(self) -> bool | None:
        """On the later jobs, with the fewest GPUs."""
        if self.fewest is None or (p95_s := self.fewest.waits.p95_wait_s) is None:
            return None
        return p95_s <= self.p95_target_s and not self.fewest.never_finished


@dataclass
class Replay:
    """Several policies beside the history, if the records have one."""

    history: Column | None
    policies: list[Column]
    nearest: Nearest | None
    currency: str
    search: Search | None = None
    warnings: list[str] = field(default_factory=list)

    @property
    def workload(self) -> Workload:
        return self.policies[0].trial.workload

    @property
    def baseline(self) -> Column | None:
        """The nearest policy, if it is none of those given."""
        column = self.nearest.column if self.nearest else None
        return None if any(column is given for given in self.policies) else column

    @property
    def columns(self) -> list[Column]:
        return [column for column in (self.history, self.baseline, *self.policies) if column]

    def mean_wait_change(self, column: Column) -> float | None:
        """Against the nearest policy, which shares the simulator's errors."""
        base = self.nearest.column.waits.mean_wait_s if self.nearest else None
        own = column.waits.mean_wait_s
        return own / base - 1 if base and own is not None and column is not self.history else None


def waits_s(trial: Trial) -> _Numbers:
    """The wait of each job. NaN: it never started, or is not counted, like one carried over."""
    jobs, recorded = trial.workload.jobs, trial.workload.recorded
    known = np.array([record.submit_known for record in recorded])
    counted = np.array([j.gpus > 0 and not r.carried for j, r in zip(jobs, recorded, strict=True)])
    if trial.policy is None or (known & counted).any():
        counted &= known
    starts_s = np.array(trial.outcome.first_start_s, float)
    return np.where(counted, starts_s - np.array([job.submit_s for job in jobs]), np.nan)


def summarise(all_s: _Numbers) -> Waits:
    if not len(known_s := all_s[~np.isnan(all_s)]):
        return Waits(0, None, None, None, None)
    middle_s, high_s, most_s = np.percentile(known_s, [50, 95, 100]).tolist()
    return Waits(len(known_s), float(known_s.mean()), middle_s, high_s, most_s)


def grouped(all_s: _Numbers, keys: Iterable[str | None]) -> dict[str, Waits]:
    members = defaultdict(list)
    for position, key in enumerate(keys):
        members[key or "unknown"].append(position)
    return {key: summarise(all_s[members[key]]) for key in sorted(members)}


def _by_size(all_s: _Numbers, gpus: _Numbers) -> dict[str, Waits]:
    sizes = np.where(gpus > 0, np.searchsorted(list(_SIZES.values()), gpus), -1)
    return {name: summarise(all_s[sizes == at]) for at, name in enumerate(_SIZES) if at in sizes}


def column_of(trial: Trial) -> Column:
    workload, outcome, simulated = trial.workload, trial.outcome, trial.policy is not None
    jobs, runs, begin_s = workload.jobs, outcome.runs, workload.begin_s
    all_s, last_s = waits_s(trial), jobs[-1].submit_s
    fields = map(attrgetter("start_s", "end_s", "gpus", "lost_s"), runs)
    numbers = np.fromiter(chain.from_iterable(fields), float)
    start_s, stop_s, gpus, lost_s = numbers.reshape(-1, 4).T
    end_s = float(stop_s[gpus > 0].max(initial=begin_s))
    times_s, levels = _levels(start_s - begin_s, stop_s - begin_s, gpus)
    held_gpu_s = np.concatenate([[0], np.cumsum(levels[:-1] * np.diff(times_s))])
    edges_s = np.linspace(0, max(end_s - begin_s, 1), _CHART_STEPS + 1)

    run_rates, server_rates = _rates(trial)
    amounts = {
        "capacity": (_capacity_gpu_s(trial, end_s), server_rates),
        "allocated": (gpus * (stop_s - start_s), run_rates),
        "lost": (gpus * lost_s, run_rates),
    }
    totals = {name: float(gpu_s.sum()) / 3600 for name, (gpu_s, _) in amounts.items()}
    cost = {name: _cost(*amount) for name, amount in amounts.items()}
    gpu_hours: dict[str, float | None] = {**totals, "fragmented": outcome.fragmented_gpu_s / 3600}
    if not simulated:
        gpu_hours["lost"] = gpu_hours["fragmented"] = cost["lost"] = None
    peak_s = begin_s + times_s[levels.argmax()]
    endings, known_s = Counter(map(attrgetter("ending"), runs)), all_s[~np.isnan(all_s)]
    counted = (~np.isnan(all_s)).tolist()
    done = (run for run in runs if run.ending == "finished" and counted[run.job])
    turnarounds_s = [run.end_s - jobs[run.job].submit_s for run in done]
    waited_s = sum(outcome.wait_s_by_cause.values())

    def held_by(time_s: float) -> float:
        return float(np.interp(time_s - begin_s, times_s, held_gpu_s))

    def capacity_by(time_s: float) -> float:
        return float(_capacity_gpu_s(trial, time_s).sum())

    def in_gaps(amount_by: Callable[[float], float], until_s: float) -> float:
        gaps = ((max(first, begin_s), min(last, until_s)) for first, last in workload.unrecorded)
        return sum(amount_by(last) - amount_by(first) for first, last in gaps if first < last)

    def occupancy(until_s: float) -> float | None:
        held, capacity = (by(until_s) - in_gaps(by, until_s) for by in (held_by, capacity_by))
        return _share(round(held, 6), round(capacity, 6))

    free_gpu_s = outcome.free_gpu_s - (in_gaps(capacity_by, end_s) - in_gaps(held_by, end_s))
    free_gpu_s = max(free_gpu_s, outcome.fragmented_gpu_s)
    return Column(
        trial=trial,
        waits=summarise(all_s),
        by_team=grouped(all_s, (job.team for job in jobs)),
        by_size=_by_size(all_s, np.array([job.gpus for job in jobs], float)),
        wait_percentiles_s=np.percentile(known_s, range(101)).tolist() if len(known_s) else [],
        mean_turnaround_s=_ratio(sum(turnarounds_s), len(turnarounds_s)),
        gpus=_gpus_at(trial, last_s),
        makespan_s=end_s - begin_s,
        gpu_hours=gpu_hours,
        cost=cost,
        occupancy=occupancy(end_s),
        occupancy_while_submitting=occupancy(last_s),
        peak_occupancy=_share(levels.max(), _gpus_at(trial, peak_s)),
        fragmentation=(_ratio(outcome.fragmented_gpu_s, free_gpu_s) or 0.0) if simulated else None,
        wait_causes={c: outcome.wait_s_by_cause[c] / waited_s for c in CAUSES}
        if waited_s
        else None,
        preemptions=endings["preempted"] if simulated else None,
        node_failures=endings["failed"] if simulated else None,
        guarantee_missed_gpu_hours=_guarantees_missed(trial),
        reclaimed=_reclaimed(trial),
        never_finished=_never_finished(trial),
        held_gpus=(np.diff(np.interp(edges_s, times_s, held_gpu_s)) / edges_s[1]).tolist(),
    )


def _levels(start_s: _Numbers, stop_s: _Numbers, gpus: _Numbers) -> tuple[_Numbers, _Numbers]:
    """Each moment of change, and the GPUs held from then on."""
    times_s, at = np.unique(np.concatenate([[0], start_s, stop_s]), return_inverse=True)
    steps = np.bincount(at, np.concatenate([[0], gpus, -gpus]))
    return times_s, np.cumsum(steps, dtype=np.float64).round(6)


def _capacity_gpu_s(trial: Trial, end_s: float) -> _Numbers:
    begin_s, servers = trial.workload.begin_s, trial.servers
    spans_s = np.array([min(s.until_s, end_s) - max(s.from_s, begin_s) for s in servers])
    return np.asarray(np.maximum(spans_s, 0) * [server.node.gpus for server in servers], float)


def _gpus_at(trial: Trial, time_s: float) -> int:
    return sum(s.node.gpus for s in trial.servers if s.from_s <= time_s < s.until_s)


def _rates(trial: Trial) -> tuple[_Numbers, _Numbers]:
    """Of each run and each server; NaN is unknown."""
    rates, jobs = trial.workload.rates, trial.workload.jobs
    only = next(iter(rates.values())) if len(set(rates.values())) == 1 else None
    of_servers = [rates.get(server.node.model) for server in trial.servers]
    of_runs = [
        of_servers[run.places[0][0]] if run.places else rates.get(jobs[run.job].model, only)
        for run in trial.outcome.runs
    ]
    return np.array(of_runs, float), np.array(of_servers, float)


def _cost(gpu_s: _Numbers, rates: _Numbers) -> float | None:
    total = float((gpu_s * rates)[gpu_s > 0].sum()) / 3600
    return None if np.isnan(total) or np.isnan(rates).all() else total


def _ratio(part: float, whole: float) -> float | None:
    return float(part / whole) if whole else None


def _share(held: float, capacity: float) -> float | None:
    """As in the ledger, capacity is never below what is held."""
    return _ratio(held, max(held, capacity))


def _guarantees_missed(trial: Trial) -> dict[str, float] | None:
    queues, missed = trial.policy.queues if trial.policy else [], trial.outcome
    owed = (q.name for q in queues if any(q.quota(period)[0] for period in [None, *q.timetable]))
    return {name: missed.guarantee_missed_gpu_s[name] / 3600 for name in owed} or None


def _reclaimed(trial: Trial) -> Reclaimed | None:
    if not (trial.policy and trial.policy.reclaim_idle and trial.workload.activity.measured):
        return None
    jobs, unfinished = trial.workload.jobs, trial.outcome.unfinished
    cuts = [(jobs[at].gpus / 3600, cut) for at, cut in trial.cuts.items() if at not in unfinished]
    return Reclaimed(
        len(cuts),
        sum(weight * cut.idle_s for weight, cut in cuts),
        sum(cut.working_s > 0 for _, cut in cuts),
        sum(weight * cut.working_s for weight, cut in cuts),
        sum(weight * cut.unmeasured_s for weight, cut in cuts),
    )


def _never_finished(trial: Trial) -> list[dict[str, Any]]:
    jobs, recorded = trial.workload.jobs, trial.workload.recorded
    return [
        {"job_id": recorded[at].job_id, "team": jobs[at].team, "gpus": jobs[at].gpus, "why": why}
        for at, why in sorted(trial.outcome.unfinished.items())
    ]
