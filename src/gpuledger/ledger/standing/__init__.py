"""The figures that an operator watches from week to week."""

from dataclasses import dataclass

from gpuledger.ledger.entries import Row, Selection
from gpuledger.ledger.standing.fragmentation import Fragmentation, fragmentation
from gpuledger.ledger.standing.scope import chosen_spans
from gpuledger.ledger.standing.training import training_figures

__all__ = ["Fragmentation", "Standing", "fragmentation", "standing_figures"]


@dataclass(frozen=True)
class Standing:
    """None is unknown. docs/standing-figures.md defines each."""

    fragmentation_rate: float | None
    stranded_gpu_hours: float | None
    scattered_gpu_hours: float | None
    idle_share_of_hours: float | None
    idle_share_of_cost: float | None
    unallocated_share_of_hours: float | None
    unallocated_share_of_cost: float | None
    waits: int  # how many the next two are of
    mean_wait_s: float | None
    p95_wait_s: float | None
    preemptions: int | None
    failed_share_of_attempts: float | None
    failed_share_of_hours: float | None
    rerun_share_of_attempts: float | None
    rerun_share_of_hours: float | None
    checkpoint_share: float | None
    cost_per_billion_training_tokens: float | None


def standing_figures(entries: Selection) -> Standing:
    db, spans = entries.book.db, chosen_spans(entries)
    fragments = fragmentation(entries)
    db.script(__package__, "jobs.sql", held_rows="entries" if entries.where else "hours")
    total = entries.figures(entries.total)
    activity, has_capacity = total.ratios["activity"], total.ratios["occupancy"] is not None

    def unallocated(amounts: dict[str, float | None], whole: float | None) -> float | None:
        part = amounts["unallocated"]
        return part / whole if has_capacity and part is not None and whole else None

    return Standing(
        fragmentation_rate=fragments.rate if fragments else None,
        stranded_gpu_hours=fragments.stranded_gpu_hours if fragments else None,
        scattered_gpu_hours=fragments.scattered_gpu_hours if fragments else None,
        idle_share_of_hours=None if activity is None else 1 - activity,
        idle_share_of_cost=None if activity is None else _idle_share_of_cost(entries.total),
        unallocated_share_of_hours=unallocated(total.gpu_hours, total.recorded_gpu_hours),
        unallocated_share_of_cost=unallocated(total.cost, entries.total["recorded_cost"]),
        **db.rows("FROM job_standing")[0],
        **training_figures(entries, spans),
    )


def _idle_share_of_cost(sums: Row) -> float | None:
    idle, measured = sums["idle_cost"], sums["measured_cost"]
    return idle / measured if measured and idle is not None else None
