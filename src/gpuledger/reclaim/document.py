"""The documents of `reclaim`: one run, a back-test, or the audit log."""

from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from typing import Any

from gpuledger.config.reclaim import Place
from gpuledger.reclaim.results import Action, Backtest, Entry, Round
from gpuledger.records.times import from_ms, iso_utc
from gpuledger.render import dates, numbers
from gpuledger.render.document import (
    Blocks,
    Document,
    Headline,
    Row,
    Section,
    Span,
    Table,
    Text,
    more_note,
)

_VERDICTS = ("idle", "hung", "working", "starting", "exempt", "unjudged")
_MOST_SHOWN, _MOST_NAMED = 15, 5
_RESUMED = {True: "resumed work", False: "never worked", None: "unknown"}
_CAUSES = {
    "missing": "readings are missing or stale",
    "frozen": "power or the energy counter does not change, which suggests a frozen exporter",
    "no_power": "power is not reported",
    "contradictory": "power, memory or other counters contradict the utilization",
    "pooled": "readings cannot be matched to jobs (`gpuledger doctor` shows GPU numbering)",
    "no_record": "no job record names the holder",
}


def of_round(result: Round, warnings: Sequence[str]) -> Document:
    rows = partial(_rows, result.actions, "detail")
    counts = {verdict: result.jobs.get(verdict, 0) for verdict in _VERDICTS}
    judged = bool(result.jobs) or not result.stopped  # a run that stopped early knows no jobs

    def as_json() -> dict[str, Any]:
        return {
            "mode": result.mode,
            "judged_at": _time(result.at_ms),
            "jobs": counts if judged else None,
            "unjudged": [asdict(each) for each in result.unjudged],
            "stopped": list(result.stopped),
            "actions": rows(),
        }

    def blocks(_: bool) -> Blocks:
        if judged:
            when = dates.moment(from_ms(result.at_ms), result.timezone)
            found = ", ".join(f"{count:,} {name}" for name, count in counts.items() if count)
            yield Headline(f"Running jobs at {when} {result.timezone}", [found or "None."])
        yield _action_table(result.actions) if result.actions else None
        yield Section("", list(_round_notes(result)))

    return Document("Reclaim", blocks, as_json, rows, warnings)


def of_backtest(result: Backtest, warnings: Sequence[str]) -> Document:
    rows = partial(_rows, result.actions, "gpu_hours", "cost", "resumed")

    def as_json() -> dict[str, Any]:
        return {
            "mode": "backtest",
            "window": {"start": _time(result.window.start_ms), "end": _time(result.window.end_ms)},
            "unjudged_share": result.unjudged_share,
            "unjudged_causes": dict(result.unjudged_causes),
            "thresholds": [asdict(threshold) for threshold in result.thresholds],
            "actions": rows(),
        }

    def blocks(_: bool) -> Blocks:
        start, end = from_ms(result.window.start_ms), from_ms(result.window.end_ms)
        period = dates.period(start, end, result.timezone)
        yield Headline(f"Back-test of {period}", _scope(result.places))
        yield _threshold_table(result)
        yield Section("", list(_backtest_notes(result)))
        yield _freed_table(result)

    return Document("Back-test of reclaim", blocks, as_json, rows, warnings)


def of_log(entries: Sequence[Entry]) -> Document:
    def rows() -> list[dict[str, Any]]:
        keys = ("cluster", "job_id", "attempt", "step", "detail")
        return [{"time": _time(e.time_ms), **{k: getattr(e, k) for k in keys}} for e in entries]

    def blocks(_: bool) -> Blocks:
        for each in entries:
            time = _time(each.time_ms // 1000 * 1000)
            line = f"{time}  {each.cluster}  {each.job_id}  {each.step}  {each.detail}"
            yield Text(line, wrap=False)
        yield None if entries else "The audit log has no entries."

    return Document("Audit log of reclaim", blocks, lambda: {"log": rows()}, rows)


def _action_table(actions: Sequence[Action]) -> Table:
    header, jobs = _job_columns(actions)
    rows = [
        Row([*job, a.finding, a.outcome, numbers.quantity(a.gpus)])
        for job, a in zip(jobs, actions, strict=True)
    ]
    notes = [f"{a.job_id}: {a.detail}" for a in actions if a.detail]
    return Table([*header, "found", "outcome", "GPUs"], rows, notes, text_columns=len(header) + 2)


def _job_columns(actions: Sequence[Action]) -> tuple[list[str], list[list[str]]]:
    """The header and each job's cells. An operator exempts jobs by their queue and name."""
    columns = {
        "job": [a.job_id for a in actions],
        "owner": [a.user or a.team or "" for a in actions],
        "queue": [a.queue or "" for a in actions],
        # A pod's id already holds its name.
        "name": [a.name if a.name and a.name not in a.job_id else "" for a in actions],
    }
    filled = {title: cells for title, cells in columns.items() if any(cells)}
    return list(filled), [list(cells) for cells in zip(*filled.values(), strict=True)]


def _scope(places: Sequence[Place]) -> list[str]:
    """Says so where `reclaim.enforce` narrows a back-test."""
    names = [
        f"{kind} {name}" + (f" on {place.cluster}" if place.cluster else "")
        for place in places
        for kind, listed in (("queue", place.queues), ("namespace", place.namespaces))
        for name in listed
    ]
    return [f"Only what reclaim.enforce lists: {', '.join(names)}."] if names else []


def _round_notes(result: Round) -> Blocks:
    for reason in result.stopped:
        yield Text(reason, label=Span("Stopped: ", "bad"))
    for cause, words in _CAUSES.items():
        if jobs := [each.job_id for each in result.unjudged if each.cause == cause]:
            more = f" and {len(jobs) - _MOST_NAMED:,} more" * (len(jobs) > _MOST_NAMED)
            yield Text(f"Unjudged, because {words}: {', '.join(jobs[:_MOST_NAMED])}{more}.", "note")
    if result.mode == "report":
        yield Text(
            "Nothing was sent or changed. See --backtest, --warn-only and --enforce.", "note"
        )


def _threshold_table(result: Backtest) -> Table:
    hours = max(each.gpu_hours for each in result.thresholds)
    cost = max(each.cost or 0 for each in result.thresholds)
    rows = [
        Row(
            [
                dates.duration(each.idle_s) + " *" * each.configured,
                f"{each.warned:,}",
                f"{each.reclaimed:,}",
                numbers.hours(each.gpu_hours, hours),
                numbers.money(each.cost, result.currency, cost),
                f"{each.false_cancels:,} ({numbers.percent(each.false_cancel_rate, 1)})"
                if each.false_cancel_rate is not None
                else numbers.DASH,
                f"{each.outcome_unknown:,}",
            ]
        )
        for each in result.thresholds
    ]
    notes = [
        "* The setting in use. To list the jobs of another row, give its time as --idle.",
        "A false cancel is a freed job that later resumed work. A job is unknown if it still ran "
        "at the end, or was not measured afterwards.",
    ]
    header = ["idle for", "warned", "freed", "GPU-hours", "worth", "false cancels", "unknown"]
    return Table(header, rows, notes)


def _backtest_notes(result: Backtest) -> Blocks:
    if result.unjudged_share is not None:
        share = numbers.percent(result.unjudged_share, 1)
        yield f"{share} of held GPU time could not be judged, and never counts as idle."
    for cause, part in result.unjudged_causes.items():
        yield Text(f"because {_CAUSES[cause]}", "note", label=f"{numbers.percent(part, 1):>7} ")
    if stopped_s := next(each.stopped_s for each in result.thresholds if each.configured):
        span = dates.duration(stopped_s)
        yield f"Reclaim would have paused for {span}, because implausibly many jobs looked idle."
    if hung := sum(a.finding == "hung" and a.outcome == "warned" for a in result.actions):
        yield (
            f"Hung jobs that were only warned: {hung:,}. Freeing them takes `hung: true` in "
            "reclaim.enforce."
        )


def _freed_table(result: Backtest) -> Table | None:
    """False cancels come first, and then the largest gains."""
    freed = [action for action in result.actions if action.reclaimed_ms is not None]
    freed.sort(key=lambda action: (not action.resumed, -(action.gpu_hours or 0)))
    hours = max(each.gpu_hours for each in result.thresholds)
    if not (shown := freed[:_MOST_SHOWN]):
        return None
    header, jobs = _job_columns(shown)
    rows = [
        Row(
            [
                *job,
                dates.moment(from_ms(action.reclaimed_ms or 0), result.timezone)[:16],
                _RESUMED[action.resumed],
                numbers.quantity(action.gpus),
                numbers.hours(action.gpu_hours, hours),
            ]
        )
        for job, action in zip(jobs, shown, strict=True)
    ]
    titles = [*header, "freed at", "afterwards", "GPUs", "GPU-hours"]
    return Table(titles, rows, more_note(len(freed) - len(rows)), text_columns=len(header) + 2)


def _rows(actions: Sequence[Action], *more_keys: str) -> list[dict[str, Any]]:
    keys = ("cluster", "user", "team", "gpus", "finding", "outcome", *more_keys, "queue", "name")
    return [
        {
            "job_id": action.job_id,
            "warned_at": _time(action.warned_ms),
            "reclaimed_at": _time(action.reclaimed_ms),
            **{key: getattr(action, key) for key in keys},
        }
        for action in actions
    ]


def _time(time_ms: int | None) -> str | None:
    return None if time_ms is None else iso_utc(from_ms(time_ms))
