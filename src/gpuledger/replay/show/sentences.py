"""What a replay found, in words."""

from collections.abc import Iterator

from gpuledger.records.times import from_ms
from gpuledger.render import dates, numbers
from gpuledger.replay.results import Column, Replay, Search
from gpuledger.replay.show.spelling import change, wait

LEAST_GAIN = 0.02


def headline(replay: Replay) -> str:
    """A policy cannot win by knowing the future, or by leaving jobs unfinished."""
    if (search := replay.search) and (fewest := search.fewest):
        gpus, target = f"{fewest.gpus:,} GPUs", wait(search.p95_target_s)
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
        return f"The mean wait under {first.name} is {wait(first.waits.mean_wait_s)}."
    own = wait(best.waits.mean_wait_s)
    if (nearest := replay.nearest) and nearest.close:
        base = wait(nearest.column.waits.mean_wait_s)
        if (replay.mean_wait_change(best) or 0) <= -LEAST_GAIN:
            return f"{best.name} would cut the mean wait from {base} to {own}{_price(best)}."
        if nearest.column.waits.mean_wait_s:
            return f"No usable policy here cuts the mean wait of {base}."
    if len(fair) == 1:
        return f"The mean wait under {best.name} is {own}{_price(best)}."
    others = "" if len(fair) == len(replay.policies) else " of the usable policies"
    if len({column.waits.mean_wait_s for column in fair}) == 1:
        return f"The mean wait is {own} under each{others or ' policy'}{_left_over(best)}."
    return f"{best.name} has the shortest mean wait{others}: {own}{_price(best)}."


def _lead(replay: Replay) -> Iterator[str]:
    workload, history, nearest = replay.workload, replay.history, replay.nearest
    first, last = (_moment(replay, job.submit_s) for job in (workload.jobs[0], workload.jobs[-1]))
    jobs = _jobs(workload.own_job_count)
    yield f"{jobs}, submitted from {first} to {last} {workload.zone.key}."
    if not (history and nearest):
        yield "With no recorded waits to check the replay against, no gain is quoted."
        return
    real, own = wait(history.waits.mean_wait_s), wait(nearest.column.waits.mean_wait_s)
    error = "" if nearest.mean_wait_error is None else f" ({change(nearest.mean_wait_error)})"
    yield (
        f"The policy nearest to the history is {nearest.column.name}: its mean wait is {own} "
        f"against the recorded {real}{error}, and half of its waits are within "
        f"{wait(nearest.median_job_error_s)} of the real ones. "
        + ("Gains are quoted against it." if nearest.close else "That is too far to trust a gain.")
    )


def of_search(replay: Replay, search: Search) -> Iterator[str]:
    yield (
        f"{search.policy} was tuned in {search.simulations:,} replays of the jobs submitted before "
        f"{_moment(replay, search.split_s)}. Every figure here is of the later jobs."
    )
    given, target = replay.policies[0], wait(search.p95_target_s)
    if tuned := search.tuned:
        worse = (tuned.waits.mean_wait_s or 0) >= (given.waits.mean_wait_s or 0)
        yield (
            f"Tuned quotas take the mean wait from {wait(given.waits.mean_wait_s)} to "
            f"{wait(tuned.waits.mean_wait_s)}, and the p95 from {wait(given.waits.p95_wait_s)} to "
            f"{wait(tuned.waits.p95_wait_s)}. "
            + ("So their gain did not last." if worse else "--policy-out writes them to a file.")
        )
    else:
        yield "No change of quotas that was tried helped the earlier jobs."
    if fewest := search.fewest:
        verdict = "It holds" if search.target_held else "It does not hold"
        yield (
            f"{fewest.gpus:,} GPUs, against {given.gpus:,}, are the fewest that kept the earlier "
            f"jobs' p95 wait within {target}. {verdict} for the later jobs, whose p95 is "
            f"{wait(fewest.waits.p95_wait_s)}{_left_over(fewest)}."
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
        parts.append(f"with {_jobs(cut)} cut off wrongly")
    return "".join(f", {part}" for part in parts) + _left_over(column)


def _left_over(column: Column) -> str:
    count = len(column.never_finished)
    jobs = "1 job never finishes" if count == 1 else f"{count:,} jobs never finish"
    return f", and {jobs}" if count else ""


def _jobs(count: int) -> str:
    return "1 job" if count == 1 else f"{count:,} jobs"


def _moment(replay: Replay, time_s: float) -> str:
    return dates.moment(from_ms(round(time_s * 1000)), replay.workload.zone.key)
