"""The operator's standing figures, as a part of a report."""

from dataclasses import asdict

from gpuledger.ledger.standing.figures import Standing
from gpuledger.render import numbers
from gpuledger.render.document import Document, Row, Section, Table
from gpuledger.render.numbers import percent


def standing_part(of: Standing, currency: str) -> Document:
    title = "Standing figures"
    return Document(
        title, lambda _: [_section(title, of, currency)], lambda: {"standing": asdict(of)}
    )


def _section(title: str, of: Standing, currency: str) -> Section:
    tokens_cost = numbers.money(of.cost_per_billion_training_tokens, currency)
    preemptions = numbers.quantity(of.preemptions)
    fragmentation = percent(of.fragmentation_rate)
    if of.fragmentation_rate is not None:
        fragmentation += " of free time"
    scattered = numbers.quantity(of.scattered_gpu_hours, "GPU-hours")
    rows = [
        (
            "Fragmentation",
            "free GPUs that were enough for a waiting job, but lay scattered over nodes",
            f"{fragmentation} ({scattered})" if of.scattered_gpu_hours else fragmentation,
        ),
        (
            "Idle",
            "of held time that has telemetry",
            _both(of.idle_share_of_hours, "hours", of.idle_share_of_cost, "cost"),
        ),
        (
            "Unallocated",
            "of capacity",
            _both(of.unallocated_share_of_hours, "hours", of.unallocated_share_of_cost, "cost"),
        ),
        ("Mean wait", f"of {of.waits:,} starts" if of.waits else "", _wait(of.mean_wait_s)),
        ("95th percentile wait", "", _wait(of.p95_wait_s)),
        ("Preemptions", "", preemptions),
        (
            "Failed",
            "by an error, a node's failure or lack of memory",
            _both(of.failed_share_of_attempts, "attempts", of.failed_share_of_hours, "hours"),
        ),
        (
            "Rerun",
            "attempts after a job's first",
            _both(of.rerun_share_of_attempts, "attempts", of.rerun_share_of_hours, "hours"),
        ),
        ("Checkpoints", "of training time, where logs show saves", percent(of.checkpoint_share)),
        ("A billion training tokens", "their cost, start-up and lost work included", tokens_cost),
    ]
    idle_cost = f" ({percent(of.idle_share_of_cost)} of cost)" * (of.idle_share_of_cost is not None)
    lines = [
        [
            (of.mean_wait_s, f"mean wait {_wait(of.mean_wait_s)}, p95 {_wait(of.p95_wait_s)}"),
            (of.fragmentation_rate, f"fragmentation {percent(of.fragmentation_rate)}"),
            (of.preemptions, f"{preemptions} preemption{'' if of.preemptions == 1 else 's'}"),
        ],
        [
            (of.idle_share_of_hours, f"idle {percent(of.idle_share_of_hours)}{idle_cost}"),
            (of.failed_share_of_hours, f"failed {percent(of.failed_share_of_hours)} of hours"),
            (of.rerun_share_of_hours, f"rerun {percent(of.rerun_share_of_hours)}"),
        ],
        [
            (of.checkpoint_share, f"checkpoints {percent(of.checkpoint_share)} of training time"),
            (of.cost_per_billion_training_tokens, f"{tokens_cost} a billion training tokens"),
        ],
    ]
    known = (" · ".join(text for value, text in line if value is not None) for line in lines)
    table = Table(
        ["figure", "value"], [Row([name, value], detail=why) for name, why, value in rows]
    )
    return Section(title, [table], summary=[line for line in known if line])


def _both(first: float | None, of_first: str, second: float | None, of_second: str) -> str:
    pairs = ((first, of_first), (second, of_second))
    known = [f"{percent(share)} of {whole}" for share, whole in pairs if share is not None]
    return ", ".join(known) or numbers.UNKNOWN


def _wait(seconds: float | None) -> str:
    if seconds is None:
        return numbers.UNKNOWN
    if seconds < 90:
        return numbers.quantity(round(seconds) or seconds, "s")
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:,.1f} h"
