"""What a replay shows: its verdict in words, a column for each policy, and the page's charts."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from gpuledger.records.times import from_ms
from gpuledger.render import dates, numbers
from gpuledger.render.document import (
    Axis,
    Bar,
    Bars,
    Blocks,
    Chart,
    Document,
    Headline,
    Line,
    Row,
    Section,
    Segment,
    Table,
    Warnings,
)
from gpuledger.render.numbers import DASH, UNKNOWN, counted
from gpuledger.replay import export
from gpuledger.replay.figures import Column, Replay, Search, Waits

_UNITS_S = {"s": 1, "min": 60, "h": 3600, "d": 86400}
_CAUSE_LABELS = {
    "quota": "quota",
    "fragmentation": "fragmentation",
    "no_capacity": "no capacity",
    "order": "the order",
}

_LEAST_GAIN = 0.02

_MOST_GROUPS, _MOST_JOBS = 20, 10

_Cells = tuple[str, Sequence[str]]

_TICKS_S = (1, 10, 60, 600, 3600, 6 * 3600, 86400, 7 * 86400, 30 * 86400, 365 * 86400)
_TICK_LABELS = ("≤1 s", "10 s", "1 min", "10 min", "1 h", "6 h", "1 d", "7 d", "30 d", "1 y")
_COLOURS = {"quota": "unavailable", "fragmentation": "unallocated", "no_capacity": "idle"}
_CAUSE_COLOURS = {label: _COLOURS.get(cause, "overhead") for cause, label in _CAUSE_LABELS.items()}
_CAUSE_COLOURS["not recorded"] = "unmeasured"


def document(replay: Replay) -> Document:
    return Document(
        "Replay",
        partial(_blocks, replay),
        partial(export.as_json, replay),
        partial(export.as_rows, replay),
        replay.warnings,
    )


def _blocks(replay: Replay, page: bool) -> Blocks:
    yield Headline(_headline(replay), list(_lead(replay)))
    yield Warnings()
    if page and (bars := _wait_bars(replay)):
        yield Section("Mean wait, and why jobs waited", [Bars(bars)])
    if replay.search:
        yield Section("Search", list(_search_sentences(replay, replay.search)))
    yield Section("Outcomes", [_outcomes(replay)])
    if page:
        yield from _charts(replay)
    if replay.policies[0].by_team.keys() != {"unknown"}:
        teams = _waits_by(replay, "team", lambda column: column.by_team)
        yield Section("Mean / p95 wait, by team", [teams])
    sizes = _waits_by(replay, "GPUs", lambda column: column.by_size)
    yield Section("Mean / p95 wait, by the GPUs of a job", [sizes])
    if stuck := _never_finished(replay):
        yield Section("Jobs that never finish", stuck)


def _headline(replay: Replay) -> str:
    """A policy cannot win by knowing the future, or by leaving jobs unfinished."""
    if (search := replay.search) and (fewest := search.fewest):
        gpus, target = f"{fewest.gpus:,} GPUs", _wait(search.p95_target_s)
        if search.target_held:
            return f"{gpus} keep the p95 wait within {target}, on later jobs too."
        return f"{gpus} kept the p95 wait within {target} at first, but not on later jobs."
    simulated = [column for column in replay.columns if column is not replay.history]
    fewest_left = min(len(column.never_finished) for column in simulated)
    fair = [
        column
        for column in replay.policies
        if column.waits.jobs
        and not column.knows_future
        and len(column.never_finished) == fewest_left
    ]
    best = min(fair, key=lambda column: column.waits.mean_wait_s or 0, default=None)
    if best is None:
        first = replay.policies[0]
        if not first.waits.jobs:
            return f"No job starts under {first.name}."
        return f"The mean wait under {first.name} is {_wait(first.waits.mean_wait_s)}."
    own = _wait(best.waits.mean_wait_s)
    if (nearest := replay.nearest) and nearest.close:
        base = _wait(nearest.column.waits.mean_wait_s)
        if (replay.mean_wait_change(best) or 0) <= -_LEAST_GAIN:
            return f"{best.name} would cut the mean wait from {base} to {own}{_price(best)}."
        if len(replay.policies) == 1 and best is nearest.column:
            return f"The replay of {best.name} is close to what happened."
        if nearest.column.waits.mean_wait_s:
            usable = "" if len(fair) == len(replay.policies) else "usable "
            return f"No {usable}policy here cuts the mean wait of {base}."
    if len(fair) == 1:
        return f"The mean wait under {best.name} is {own}{_price(best)}."
    others = "" if len(fair) == len(replay.policies) else " of the usable policies"
    if len({column.waits.mean_wait_s for column in fair}) == 1:
        return f"The mean wait is {own} under each{others or ' policy'}{_left_over(best)}."
    return f"{best.name} has the shortest mean wait{others}: {own}{_price(best)}."


def _lead(replay: Replay) -> Iterator[str]:
    workload, history, nearest = replay.workload, replay.history, replay.nearest
    first, last = (_moment(replay, job.submit_s) for job in (workload.jobs[0], workload.jobs[-1]))
    jobs = counted(workload.own_job_count, "job")
    yield f"{jobs}, submitted from {first} to {last} {workload.zone.key}."
    if not (history and nearest):
        yield "With no recorded waits to check the replay against, no gain is quoted."
        return
    real, own = _wait(history.waits.mean_wait_s), _wait(nearest.column.waits.mean_wait_s)
    error = "" if nearest.mean_wait_error is None else f" ({_change(nearest.mean_wait_error)})"
    apart_s = nearest.median_job_error_s
    jobs_match = f"are within {_wait(apart_s)} of" if apart_s else "equal"
    yield (
        f"The policy nearest to the history is {nearest.column.name}: its mean wait is {own} "
        f"against the recorded {real}{error}, and half of its waits {jobs_match} "
        "the real ones. "
        + ("Gains are quoted against it." if nearest.close else "That is too far to trust a gain.")
    )


def _search_sentences(replay: Replay, search: Search) -> Iterator[str]:
    yield (
        f"{search.policy} was tuned in {search.simulations:,} replays of the jobs submitted before "
        f"{_moment(replay, search.split_s)}. Every figure here is of the later jobs."
    )
    given, target = replay.policies[0], _wait(search.p95_target_s)
    if tuned := search.tuned:
        worse = (tuned.waits.mean_wait_s or 0) >= (given.waits.mean_wait_s or 0)
        yield (
            f"Tuned quotas take the mean wait from {_wait(given.waits.mean_wait_s)} to "
            f"{_wait(tuned.waits.mean_wait_s)}, and the p95 from "
            f"{_wait(given.waits.p95_wait_s)} to {_wait(tuned.waits.p95_wait_s)}. "
            + ("So their gain did not last." if worse else "--policy-out writes them to a file.")
        )
    else:
        yield "No change of quotas that was tried helped the earlier jobs."
    if fewest := search.fewest:
        verdict = "It holds" if search.target_held else "It does not hold"
        yield (
            f"{fewest.gpus:,} GPUs, against {given.gpus:,}, are the fewest that kept the earlier "
            f"jobs' p95 wait within {target}. {verdict} for the later jobs, whose p95 is "
            f"{_wait(fewest.waits.p95_wait_s)}{_left_over(fewest)}."
        )
    else:
        yield f"Even three times the nodes did not keep the earlier jobs' p95 within {target}."


def _price(column: Column) -> str:
    """What it does to get there, which a shorter wait alone would hide."""
    parts = []
    if column.trial.policy and column.trial.policy.extra_nodes:
        parts.append(f"on {column.gpus:,} GPUs")
    if lost := column.gpu_hours["lost"]:
        parts.append(f"with {numbers.quantity(lost)} GPU-hours of work lost")
    if column.reclaimed and (cut := column.reclaimed.wrongly_cut_jobs):
        parts.append(f"with {counted(cut, 'job')} cut off wrongly")
    return "".join(f", {part}" for part in parts) + _left_over(column)


def _left_over(column: Column) -> str:
    count = len(column.never_finished)
    jobs = "1 job never finishes" if count == 1 else f"{count:,} jobs never finish"
    return f", and {jobs}" if count else ""


def _moment(replay: Replay, time_s: float) -> str:
    return dates.moment(from_ms(round(time_s * 1000)), replay.workload.zone.key)


def _outcomes(replay: Replay) -> Table:
    columns = replay.columns
    notes = ["* Knows the future: it orders jobs by their true length, which no scheduler knows."]
    notes *= any(column.knows_future for column in columns)
    if any(column.name.startswith("plain ") for column in columns):
        notes.append(
            "A plain policy has no quotas; easy and skip are kinds of backfill, and fifo has none. "
            "--policy FILE tries your own."
        )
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
    return _side_by_side("", columns, known, notes)


def _waits_by(replay: Replay, title: str, of: Callable[[Column], dict[str, Waits]]) -> Table:
    columns = replay.columns
    jobs = {group: max(of(c)[group].jobs for c in columns) for group in of(columns[0])}
    largest = set(sorted(jobs, key=lambda group: -jobs[group])[:_MOST_GROUPS])
    lines = [
        (f"{group} ({jobs[group]:,})", [_mean_and_p95(of(column)[group]) for column in columns])
        for group in jobs
        if group in largest
    ]
    more = len(jobs) - len(largest)
    notes = [f"… and {more:,} more with fewer jobs; --format json lists them all."] * bool(more)
    return _side_by_side(f"{title} (jobs)", columns, lines, notes)


def _never_finished(replay: Replay) -> list[Table]:
    rows, notes = [], []
    for column in replay.columns:
        for job in column.never_finished[:_MOST_JOBS]:
            rows.append(
                Row([column.name, job["job_id"], job["why"], numbers.quantity(job["gpus"])])
            )
        if (more := len(column.never_finished) - _MOST_JOBS) > 0:
            notes.append(f"… and {more:,} more under {column.name}; --format json lists them all.")
    return [Table(["policy", "job", "why", "GPUs"], rows, notes, text_columns=3)] if rows else []


def _heading(column: Column) -> str:
    return column.name + "*" * column.knows_future


def _waiting(replay: Replay) -> Iterator[_Cells]:
    columns = replay.columns
    yield "mean wait", [_wait(column.waits.mean_wait_s) for column in columns]
    if replay.nearest:
        changes = [_change(replay.mean_wait_change(column)) for column in columns]
        yield "  against nearest", changes
    yield "median wait", [_wait(column.waits.median_wait_s) for column in columns]
    yield "p95 wait", [_wait(column.waits.p95_wait_s) for column in columns]
    yield "longest wait", [_wait(column.waits.max_wait_s) for column in columns]
    if any(column.wait_causes for column in columns):
        yield "waiting was due to", [""] * len(columns)
    for cause, label in _CAUSE_LABELS.items():
        shares = [column.wait_causes[cause] if column.wait_causes else None for column in columns]
        yield f"  {label}", _cells(shares, numbers.percent)
    yield "mean turnaround", [_wait(column.mean_turnaround_s) for column in columns]
    yield "makespan", [_wait(column.makespan_s) for column in columns]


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
    yield "GPU-hours owed", _hours([c.all_guarantees_missed_gpu_hours for c in columns])
    reclaimed = [column.reclaimed for column in columns]
    for label, name, spell in (
        ("idle jobs reclaimed", "jobs", _counts),
        ("  idle GPU-hours", "idle_gpu_hours", _hours),
        ("  cut off wrongly", "wrongly_cut_jobs", _counts),
        ("  GPU-hours cut off", "wrongly_cut_gpu_hours", _hours),
        ("  GPU-hours unknown", "unmeasured_gpu_hours", _hours),
    ):
        yield label, spell([getattr(of, name) if of else None for of in reclaimed])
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
    both = (_wait(seconds, brief=True) for seconds in (waits.mean_wait_s, waits.p95_wait_s))
    return " / ".join(both) if waits.jobs else DASH


def _side_by_side(
    corner: str, columns: Sequence[Column], lines: Sequence[_Cells], notes: list[str]
) -> Table:
    rows = [Row([label, *cells], depth=int(label[0] == " ")) for label, cells in lines]
    return Table([corner, *map(_heading, columns)], rows, notes, if_wide="split")


def _wait_bars(replay: Replay) -> list[Bar]:
    """Mean waits against the longest, split by their causes."""
    longest_s = max(column.waits.mean_wait_s or 0 for column in replay.columns)
    bars = []
    for column in replay.columns if longest_s else ():
        length = (column.waits.mean_wait_s or 0) / longest_s
        shares = {_CAUSE_LABELS[cause]: part for cause, part in (column.wait_causes or {}).items()}
        segments = [
            Segment(label, part * length, _CAUSE_COLOURS[label])
            for label, part in (shares or {"not recorded": 1}).items()
        ]
        bars.append(Bar(_heading(column), _wait(column.waits.mean_wait_s), segments))
    return bars


def _charts(replay: Replay) -> Iterator[Section]:
    waited = [column for column in replay.columns if column.wait_percentiles_s]
    longest_s = max((column.wait_percentiles_s[-1] for column in waited), default=0)
    if longest_s > 1:
        ticks = {s: text for s, text in zip(_TICKS_S, _TICK_LABELS, strict=True) if s <= longest_s}
        chart = Chart(
            "The wait at each percentile of the jobs, under each policy.",
            Axis("share of jobs that waited no longer", "{:g}%".format),
            Axis("wait", ticks={float(s): text for s, text in ticks.items()}, log=True),
            [
                _line(replay, c, list(range(101)), [max(s, 1) for s in c.wait_percentiles_s])
                for c in waited
            ],
        )
        yield Section("How long jobs waited", [chart])

    unit = _unit_of(max(column.makespan_s for column in replay.columns))
    lines = []
    for column in replay.columns:
        step = max(column.makespan_s, 1) / len(column.held_gpus) / _UNITS_S[unit]
        middles = [(number + 0.5) * step for number in range(len(column.held_gpus))]
        lines.append(_line(replay, column, middles, column.held_gpus))
    across = Axis("time since the first submission", f"{{:,g}} {unit}".format)
    begin_s, unit_s = replay.workload.begin_s, _UNITS_S[unit]
    holes = [
        ((first - begin_s) / unit_s, (last - begin_s) / unit_s)
        for first, last in replay.workload.unrecorded
    ]
    description = "GPUs held over time, under each policy."
    chart = Chart(description, across, Axis("GPUs held"), lines, unrecorded=holes)
    yield Section("GPUs held", [chart])


def _line(replay: Replay, column: Column, x: list[float], y: list[float]) -> Line:
    dashed = column is replay.history
    return Line(_heading(column) + " (dashed)" * dashed, x, y, dashed=dashed)


def _unit_of(seconds: float) -> str:
    return next((unit for unit in reversed(_UNITS_S) if seconds >= 2 * _UNITS_S[unit]), "s")


def _wait(seconds: float | None, *, brief: bool = False) -> str:
    if seconds is None:
        return UNKNOWN
    if 0 < seconds < 0.05:
        return "<0.1 s"
    unit = _unit_of(seconds)
    count = seconds / _UNITS_S[unit]
    digits = f"{count:,.0f}" if brief and count >= 10 else f"{count:,.1f}".removesuffix(".0")
    return f"{digits} {unit}"


def _change(share: float | None) -> str:
    if share is None:
        return DASH
    if share >= 9:
        return f"×{share + 1:,.0f}"
    decimals = 1 if abs(share) < 0.1 or -1 < share < -0.99 else 0
    return f"{share:+.{decimals}%}" if round(share, 3) else "0%"
