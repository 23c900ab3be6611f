"""The ledger's answers, and how sums become their figures. None always means unknown."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import TYPE_CHECKING, Any

from gpuledger.ledger.training.logged_work import CONVENTION_LABELS, OTHER_PEAKS

if TYPE_CHECKING:
    from gpuledger.ledger.training.runs import TrainingRun


# Each line's parent, in the order of the tree.
PARENTS: dict[str, str | None] = {
    "capacity": None,
    "unrecorded": "capacity",
    "unavailable": "capacity",
    "unallocated": "capacity",
    "while_queued": "unallocated",
    "reserved": "unallocated",
    "allocated": "capacity",
    "unmeasured": "allocated",
    "idle": "allocated",
    "active": "allocated",
    "unrated": "active",
    "overhead": "active",
    "effective": "active",
    "lost": "effective",
}
LINES = tuple(PARENTS)
# These are a part of their parent; all other children sum to theirs.
PARTS = ("while_queued", "reserved", "lost")
LEAVES = (
    "unrecorded",
    "unavailable",
    "unallocated",
    "unmeasured",
    "idle",
    "unrated",
    "overhead",
    "effective",
)
RATIOS = (
    "occupancy",  # over recorded time
    "coverage",
    "activity",
    "mfu",
    "mfu_active",
    "mfu_coverage",  # share of allocated time that has FLOP evidence
    "effective_compute",  # occupancy × activity × mfu_active: an estimate unless all is covered
    "mfu_training",  # of the jobs that are known to train, by their kind or a log
)

_OF_CAPACITY = {"capacity", "unrecorded", "unavailable", "unallocated", "while_queued", "reserved"}
_GRADES = {(True, False): "logged", (False, True): "counters", (True, True): "mixed"}
_NEGLIGIBLE_S = 1e-6  # rounding leaves less than this


@dataclass(frozen=True)
class Figures:
    """Every line and ratio, for the whole or for one group.

    Without a node listing, `capacity` and its children but `allocated` are None. Without a
    scheduler that records GPUs, `allocated` and all below it are. Without a rate, every cost is.
    Where `occupancy` is None but `capacity` is not, the group owns no nodes (a team, a user) and
    its capacity is just what it held.
    """

    gpu_hours: dict[str, float | None]
    cost: dict[str, float | None]
    ratios: dict[str, float | None]
    evidence: str | None = None  # grade of the FLOP evidence: logged, counters or mixed
    flop_conventions: tuple[str, ...] = ()  # of the logged FLOPs: full, causal, 6n, ...
    pooled_gpu_hours: float = 0.0  # its activity is a share of a node's or GPU's, not its own
    suspended_gpu_hours: float = 0.0
    energy_kwh: float | None = None  # over the time that has power readings
    recorded_gpu_hours: float | None = None  # the capacity that `occupancy` is a share of
    mfu_peaks: tuple[str, ...] = ()  # that logged FLOPs are set against: bf16, fp8, ...

    @property
    def is_pooled(self) -> bool:
        """Whether over a tenth of the measured time is, so that the activity may be others'."""
        measured_hours = (self.ratios.get("coverage") or 0) * (self.gpu_hours.get("allocated") or 0)
        return self.pooled_gpu_hours > 0.1 * measured_hours


@dataclass(frozen=True)
class Group:
    """A key's value is None for GPUs that no job held, and "unknown" where a job lacks it."""

    key: dict[str, str | None]
    figures: Figures


@dataclass(frozen=True)
class Period:
    start: datetime
    end: datetime
    figures: Figures
    unrecorded: bool = False  # most of it is, so that jobs may be missing


@dataclass(frozen=True)
class Stretch:
    """A period that is set beside others."""

    start: datetime
    end: datetime
    figures: Figures
    recorded: float  # the share of it that the records cover
    owners: dict[str, Figures] = field(default_factory=dict)  # the teams or users that held GPUs


@dataclass(frozen=True)
class Progress:
    """A window, and what it can be compared with."""

    owner_key: str  # team or user
    now: Stretch
    before: Stretch | None = None  # None where too little of it is recorded
    halves: list[Stretch] = field(default_factory=list)  # failing that: two at the window's end


@dataclass(frozen=True)
class JobSummary:
    cluster: str | None
    job_id: str
    name: str | None
    user: str | None
    team: str | None
    queue: str | None
    kind: str | None
    state: str | None
    gpus: float | None
    figures: Figures


@dataclass(frozen=True)
class NextStep:
    """What to connect to shrink a line, or to learn one."""

    line: str
    gpu_hours: float | None
    action: str


@dataclass(frozen=True)
class Report:
    start: datetime
    end: datetime
    timezone: str  # of days and weeks, and for showing times
    currency: str  # ISO 4217
    total: Figures
    by: tuple[str, ...] = ()
    where: dict[str, list[str]] = field(default_factory=dict)
    groups: list[Group] = field(default_factory=list)  # largest first; days and weeks in order
    effective_hour_cost: dict[str, float] = field(default_factory=dict)  # by GPU model
    next_steps: list[NextStep] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    comparison: "Report | None" = None
    brief: bool = False  # a terminal shows one screen of it
    generated: bool = False  # made-up data, from `demo`
    training: list["TrainingRun"] = field(default_factory=list)  # of the jobs that have logs
    of_logs_alone: bool = False  # no record of a cluster came with them
    recorded: float = 1.0  # the share of the window that the records cover
    # The rest is filled only for a page.
    progress: Progress | None = None
    timeline: list[Period] = field(default_factory=list)
    teams: list[Group] = field(default_factory=list)
    costliest_jobs: list[JobSummary] = field(default_factory=list)


@dataclass(frozen=True)
class Size:
    """What an attempt held from a moment on."""

    start: datetime
    pods: int
    gpus: float | None


@dataclass(frozen=True)
class Attempt:
    submit: datetime | None
    start: datetime | None
    end: datetime | None
    state: str | None
    gpus: float | None
    nodes: list[str]
    requested_gpus: float | None = None
    wait_reason: str | None = None  # on Kubernetes
    admitted: datetime | None = None  # by Kueue
    pods: int | None = None  # at its largest, as `gpus` is; None where it is one pod or no pod
    sizes: Sequence[Size] = ()  # of an attempt of several pods, at each change


@dataclass(frozen=True)
class GpuUse:
    """One GPU of a job; `gpu` is None for its GPUs on a node that cannot be told apart."""

    node: str | None
    gpu: str | None
    gpu_model: str | None
    figures: Figures
    mean_power_w: float | None
    peak_memory_mib: float | None


@dataclass(frozen=True)
class JobReport:
    job: JobSummary
    timezone: str
    currency: str
    attempts: list[Attempt]
    gpus: list[GpuUse]
    timeline: list[Period]
    next_steps: list[NextStep]
    warnings: list[str]
    training: "TrainingRun | None" = None
    job_keys: tuple[int, ...] = ()  # in its book; none where only a part of the job is shown
    is_array: bool = False
    tasks: list[JobSummary] = field(default_factory=list)  # of an array, those that held GPUs


@dataclass(frozen=True)
class Knowledge:
    """What the records of a window can tell at all."""

    capacity: bool
    jobs: bool
    waits: bool
    reservations: bool
    rates: bool
    use: bool  # false where no record lies, and no capacity could stand as unrecorded


def to_figures(sums: Mapping[str, Any], knows: Knowledge, *, of_jobs: bool) -> Figures:
    """`of_jobs`: the group is chosen by its jobs, such as a team, and so has no occupancy."""
    logged = sums["logged_s"] > _NEGLIGIBLE_S
    counted = sums["rated_s"] - sums["logged_s"] > max(_NEGLIGIBLE_S, sums["rated_s"] * 1e-9)
    unknown = set() if logged else {"lost"}
    all_unlisted = sums["in_unlisted_cluster_s"] >= sums["capacity_s"] * (1 - 1e-9) > 0
    if not knows.capacity or all_unlisted:
        unknown |= _OF_CAPACITY
    if sums["maybe_held_s"]:
        unknown |= {"unallocated", "while_queued", "reserved"}
    if sums["maybe_down_s"] and not sums["unavailable_s"]:
        unknown.add("unavailable")
    if not knows.waits:
        unknown.add("while_queued")
    if not knows.reservations:
        unknown.add("reserved")
    if not (knows.jobs and knows.use) or (sums["unknown_s"] and not sums["allocated_s"]):
        unknown |= set(LINES) - _OF_CAPACITY

    def share(part: str, whole: str, less_s: float = 0) -> float | None:
        part_s = max(sums[part] - less_s, 0)
        return min(part_s / sums[whole], 1.0) if sums[whole] > _NEGLIGIBLE_S else None

    # Jobs of unknown place leave a node less capacity than is listed, and no known occupancy.
    whole_nodes = 0 < sums["listed_s"] <= sums["capacity_s"] * (1 + 1e-9)
    has_occupancy = whole_nodes and not of_jobs and "unallocated" not in unknown
    occupancy = share("recorded_held_s", "recorded_s") if has_occupancy else None
    # These two are over the time that has telemetry.
    activity = share("active_s", "measured_s", sums["logged_only_s"])
    mfu_active = share("effective_s", "rated_active_s", sums["logged_only_s"])
    factors = [factor for factor in (occupancy, activity, mfu_active) if factor is not None]
    return Figures(
        gpu_hours={line: None if line in unknown else sums[f"{line}_s"] / 3600 for line in LINES},
        cost={
            line: sums[f"{line}_cost"] if knows.rates and line not in unknown else None
            for line in LINES
        },
        ratios={
            "occupancy": occupancy,
            "coverage": share("measured_s", "allocated_s"),
            "activity": activity,
            "mfu": share("effective_s", "rated_s"),
            "mfu_active": mfu_active,
            "mfu_coverage": share("rated_s", "allocated_s"),
            "effective_compute": math.prod(factors) if len(factors) == 3 else None,
            "mfu_training": share("training_effective_s", "training_rated_s"),
        },
        evidence=_GRADES.get((logged, counted)),
        flop_conventions=tuple(
            label for label in CONVENTION_LABELS if sums[f"logged_{label}_s"] > _NEGLIGIBLE_S
        ),
        pooled_gpu_hours=sums["pooled_s"] / 3600,
        suspended_gpu_hours=sums["suspended_s"] / 3600,
        energy_kwh=(
            (sums["energy_j"] + sums["unheld_energy_j"]) / 3.6e6
            if sums["metered_s"] or sums["unheld_energy_j"] > 1e-3
            else None
        ),
        recorded_gpu_hours=None if "capacity" in unknown else sums["recorded_s"] / 3600,
        mfu_peaks=_peaks(sums) if logged else (),
    )


def _peaks(sums: Mapping[str, Any]) -> tuple[str, ...]:
    other_s = {name: sums[f"logged_{name}_s"] for name in OTHER_PEAKS}
    by_peak = {"bf16": sums["logged_s"] - sum(other_s.values()), **other_s}
    return tuple(name for name, gpu_s in by_peak.items() if gpu_s > sums["logged_s"] * 1e-9)
