"""The tables of a replay: a column for the history and for each policy."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from gpuledger.render import numbers
from gpuledger.render.numbers import DASH
from gpuledger.render.screen import GAP
from gpuledger.render.tables import Row, Table
from gpuledger.replay.results import Column, Replay, Waits
from gpuledger.replay.show.spelling import CAUSE_LABELS, change, wait

MOST_GROUPS, MOST_JOBS = 20, 10

_Cells = tuple[str, Sequence[str]]


def outcomes(replay: Replay, width: int) -> list[Table]:
    columns = replay.columns
    notes = ["* Knows the future: it orders jobs by their true length, which no scheduler knows."]
    notes *= any(column.knows_future for column in columns)
    if any(column.preemptions or column.node_failures for column in columns):
        notes.append("A wait ends at a job's first start. Turnaround counts its later waits too.")
    if any(column.guarantee_missed_gpu_hours for column in columns):
        notes.append("Owed: within a queue's guarantee and asked for, but not given.")
    if any(column.reclaimed for column in columns):
        notes.append("Cut off wrongly: the recorded job went back to work after it was idle.")
    if any(column.trial.outcome.sampled for column in columns):
        notes.append("Causes, fragmentation and GPU-hours owed are estimated from a sample.")
    if not any(rate is not None for rate in replay.workload.rates.values()):
        notes.append("Give --rate, or `rates` in the configuration, to see money.")
    lines = [*_waiting(replay), *_use(columns), *_losses(columns), *_money(replay)]
    known = [
        (label, cells) for label, cells in lines if set(cells) != {DASH} or label == "occupancy"
    ]
    return _side_by_side("", columns, known, notes, width)


def waits_by(
    replay: Replay, title: str, of: Callable[[Column], dict[str, Waits]], width: int
) -> list[Table]:
    columns = replay.columns
    jobs = {group: max(of(c)[group].jobs for c in columns) for group in of(columns[0])}
    largest = set(sorted(jobs, key=lambda group: -jobs[group])[:MOST_GROUPS])
    lines = [
        (f"{group} ({jobs[group]:,})", [_mean_and_p95(of(column)[group]) for column in columns])
        for group in jobs
        if group in largest
    ]
    more = len(jobs) - len(largest)
    notes = [f"… and {more:,} more with fewer jobs; --format json lists them all."] * bool(more)
    return _side_by_side(f"{title} (jobs)", columns, lines, notes, width)


def never_finished(replay: Replay) -> list[Table]:
    rows, notes = [], []
    for column in replay.columns:
        for job in column.never_finished[:MOST_JOBS]:
            rows.append(
                Row([column.name, job["job_id"], job["why"], numbers.quantity(job["gpus"])])
            )
        if (more := len(column.never_finished) - MOST_JOBS) > 0:
            notes.append(f"… and {more:,} more under {column.name}; --format json lists them all.")
    return [Table(["policy", "job", "why", "GPUs"], rows, notes, text_columns=3)] if rows else []


def heading(column: Column) -> str:
    return column.name + "*" * column.knows_future


def _waiting(replay: Replay) -> Iterator[_Cells]:
    columns = replay.columns
    yield "mean wait", [wait(column.waits.mean_wait_s) for column in columns]
    if replay.nearest:
        changes = [change(replay.mean_wait_change(column)) for column in columns]
        yield "  against nearest", changes
    yield "median wait", [wait(column.waits.median_wait_s) for column in columns]
    yield "p95 wait", [wait(column.waits.p95_wait_s) for column in columns]
    yield "longest wait", [wait(column.waits.max_wait_s) for column in columns]
    if any(column.wait_causes for column in columns):
        yield "waiting was due to", [""] * len(columns)
    for cause, label in CAUSE_LABELS.items():
        shares = [column.wait_causes[cause] if column.wait_causes else None for column in columns]
        yield f"  {label}", _cells(shares, numbers.percent)
    yield "mean turnaround", [wait(column.mean_turnaround_s) for column in columns]
    yield "makespan", [wait(column.makespan_s) for column in columns]


def _use(columns: Sequence[Column]) -> Iterator[_Cells]:
    percent = partial(numbers.percent, decimals=1)
    yield "GPUs", [f"{column.gpus:,}" for column in columns]
    yield "GPU-hours held", _hours([column.gpu_hours["allocated"] for column in columns])
    yield "occupancy", _cells([column.occupancy for column in columns], percent)
    yield "  while jobs arrive", _cells([c.occupancy_while_submitting for c in columns], percent)
    yield "  at its peak", _cells([column.peak_occupancy for column in columns], percent)
    yield "fragmentation", _cells([column.fragmentation for column in columns], percent)


def _losses(columns: Sequence[Column]) -> Iterator[_Cells]:
    yield "preemptions", _counts([column.preemptions for column in columns])
    if any(column.node_failures for column in columns):
        yield "runs lost to faults", _counts([column.node_failures for column in columns])
    yield "GPU-hours lost", _hours([column.gpu_hours["lost"] for column in columns])
    yield (
        "GPU-hours owed",
        _hours([c.all_guarantees_missed_gpu_hours for c in columns]),
    )
    reclaimed = [column.reclaimed for column in columns]
    yield "idle jobs reclaimed", _counts([of.jobs if of else None for of in reclaimed])
    yield "  idle GPU-hours", _hours([of.idle_gpu_hours if of else None for of in reclaimed])
    yield "  cut off wrongly", _counts([of.wrongly_cut_jobs if of else None for of in reclaimed])
    yield (
        "  GPU-hours cut off",
        _hours([of.wrongly_cut_gpu_hours if of else None for of in reclaimed]),
    )
    yield (
        "  GPU-hours unknown",
        _hours([of.unmeasured_gpu_hours if of else None for of in reclaimed]),
    )
    if any(column.never_finished for column in columns):
        yield "jobs never finished", _counts([len(c.never_finished) for c in columns])


def _money(replay: Replay) -> Iterator[_Cells]:
    labels = {"capacity": "cost of all GPUs", "allocated": "  while held", "lost": "  of work lost"}
    largest = max(column.cost["capacity"] or 0 for column in replay.columns)
    money = partial(numbers.money, currency=replay.currency, largest=largest)
    for line, label in labels.items():
        yield label, _cells([column.cost[line] for column in replay.columns], money)


def _cells(values: Sequence[float | None], spell: Callable[[float], str]) -> list[str]:
    return [DASH if value is None else spell(value) for value in values]


def _counts(values: Sequence[float | None]) -> list[str]:
    return _cells(values, "{:,}".format)


def _hours(values: Sequence[float | None]) -> list[str]:
    largest = max(value or 0 for value in values)
    return _cells(values, lambda hours: numbers.hours(hours, largest=largest) if hours else "0")


def _mean_and_p95(waits: Waits) -> str:
    both = (wait(seconds, brief=True) for seconds in (waits.mean_wait_s, waits.p95_wait_s))
    return " / ".join(both) if waits.jobs else DASH


def _side_by_side(
    corner: str,
    columns: Sequence[Column],
    lines: Sequence[_Cells],
    notes: list[str],
    width: int,
) -> list[Table]:
    """Columns that would pass `width` characters are spread evenly over several tables."""
    headings = list(map(heading, columns))
    by_column = zip(headings, *(cells for _, cells in lines), strict=True)
    widths = [GAP + max(map(len, cells)) for cells in by_column]
    room = width - min(max(len(label) for label, _ in lines), width // 3)
    for count in range(1, len(columns) + 1):
        each = -(-len(columns) // count)
        parts = [slice(first, first + each) for first in range(0, len(columns), each)]
        if all(sum(widths[part]) <= room for part in parts):
            break
    return [
        Table(
            [corner, *headings[part]],
            [Row([label, *cells[part]], depth=int(label[0] == " ")) for label, cells in lines],
            notes if part is parts[-1] else [],
        )
        for part in parts
    ]
