"""Warnings that know which figure they change, by how much, and whether they are routine."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Self

# Caveats name a line of the ledger, or `cost`. An answer rests on some of these groups.
CAPACITY = frozenset({"capacity", "unrecorded", "unavailable", "unallocated"})
HELD = frozenset({"allocated"})
IDLE = frozenset({"unmeasured", "idle"})
WORK = frozenset({"active", "effective"})
COST = frozenset({"cost"})

_FIGURES = {
    "allocated": (
        *("hour_off", "slurm_error", "slurm_hides", "no_jobs", "no_pods", "watch_expired"),
        *("gpu_resource_unknown", "gpu_shares_unknown", "pod_without_node", "kube_state_partial"),
        *("rows_in_text", "no_job_ids", "pods_snapshot", "kubernetes_past", "slurm_purged"),
    ),
    "cost": ("forgeable", "cost_export"),
    "unmeasured": ("jobstats", "unit_unknown", "utilization_scale", "late_samples"),
    "idle": ("gpu_indices", "gpu_indices_unreadable", "partition_without_gpu", "gpu_assumed"),
    "effective": ("no_steps", "no_shape", "sharded_count", "resume_unknown", "unread_log"),
}
_FIGURE_OF = {code: figure for figure, codes in _FIGURES.items() for code in codes}
_ROUTINE = {"timezone", "gpu_assumed", "no_job_ids", "kinds_left_out", "rows_in_text", "lone_log"}


@dataclass(frozen=True)
class Bearing:
    """What a warning changes in an answer. Amounts are None where they are not known."""

    figure: str | None = None  # None: it may bear on any
    gpu_hours: float | None = None
    cost: float | None = None
    brief: str | None = None  # of a routine assumption: its words in the line of notes
    teams: tuple[str, ...] = ()  # where it is of some teams' jobs alone


class Caveat(str):
    """A warning with its `Bearing`. It is a string, so that it can stand among plain warnings."""

    bearing: Bearing

    def __new__(cls, text: str, bearing: Bearing | None = None) -> Self:
        caveat = super().__new__(cls, text)
        caveat.bearing = bearing or Bearing()
        return caveat


def of_figure(
    figure: str, text: str, gpu_hours: float | None = None, cost: float | None = None
) -> Caveat:
    """A warning that changes one figure, by these amounts where they are known."""
    return Caveat(text, Bearing(figure, gpu_hours, cost))


def routine(brief: str, text: str, figure: str | None = None) -> Caveat:
    """An everyday assumption, which is shown as `brief` in the line of notes."""
    return Caveat(text, Bearing(figure, brief=brief))


def bearing_of(text: str) -> Bearing:
    """A plain string may bear on any figure."""
    return text.bearing if isinstance(text, Caveat) else Bearing()


def without(figures: Collection[str], texts: Iterable[str]) -> list[str]:
    """The warnings that bear on none of these figures in particular."""
    return [text for text in texts if bearing_of(text).figure not in figures]


def bearing_on(figures: Collection[str], texts: Iterable[str]) -> list[str]:
    """Those that may change an answer which rests on these figures."""
    return [text for text in texts if bearing_of(text).figure in (None, *figures)]


def as_caveat(code: str, text: str) -> Caveat:
    """A reader's notice as a warning. One whose code is not listed is shown with every answer."""
    brief = text.partition("; ")[0].removesuffix(".") if code in _ROUTINE else None
    return Caveat(text, Bearing(_FIGURE_OF.get(code), brief=brief))
