"""The documents of `reclaim`: one run, a back-test, or the audit log."""

from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from typing import Any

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
    "frozen": "power or the energy counter stands still, as from a frozen exporter",
    "no_power": "power is not reported",
    "contradictory": "power, memory or other counters do not bear out the utilization",
    "pooled": "nothing tells which readings are whose (`gpuledger doctor` shows GPU numbering)",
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
        yield Headline(f"Back-test of {dates.period(start, end, result.timezone)}")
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
    rows = [
        Row([a.job_id, a.user or a.team or "", a.finding, a.outcome, numbers.quantity(a.gpus)])
        for a in actions
    ]
    notes = [f"{a.job_id}: {a.detail}" for a in actions if a.detail]
    return Table(["job", "owner", "found", "outcome", "GPUs"], rows, notes, text_columns=4)


def _round_notes(result: Round) -> Blocks:
    for reason in result.stopped:
        yield Text(reason, label=Span("Stopped: ", "bad"))
    for cause, words in _CAUSES.items():
        if jobs := [each.job_id for each in result.unjudged if each.cause == cause]:
            more = f" and {len(jobs) - _MOST_NAMED:,} more" * (len(jobs) > _MOST_NAMED)
            yield Text(f"Unjudged, as {words}: {', '.join(jobs[:_MOST_NAMED])}{more}.", "note")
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
    note = (
        "* As configured. A false cancel is a freed job that later resumed work. Unknown: it still "
        "ran at the end, or was not measured afterwards."
    )
    header = ["idle for", "warned", "freed", "GPU-hours", "worth", "false cancels", "unknown"]
    return Table(header, rows, [note])


def _backtest_notes(result: Backtest) -> Blocks:
    if result.unjudged_share is not None:
        share = numbers.percent(result.unjudged_share, 1)
        yield f"{share} of held GPU time could not be judged, and never counts as idle."
    for cause, part in result.unjudged_causes.items():
        yield Text(f"as {_CAUSES[cause]}", "note", label=f"{numbers.percent(part, 1):>7} ")
    if stopped_s := next(each.stopped_s for each in result.thresholds if each.configured):
        yield f"It stood still for {dates.duration(stopped_s)}, as too much looked idle."


def _freed_table(result: Backtest) -> Table | None:
    """False cancels come first, and then the largest gains."""
    freed = [action for action in result.actions if action.reclaimed_ms is not None]
    freed.sort(key=lambda action: (not action.resumed, -(action.gpu_hours or 0)))
    hours = max(each.gpu_hours for each in result.thresholds)
    rows = [
        Row(
            [
                action.job_id,
                action.user or action.team or "",
                dates.moment(from_ms(action.reclaimed_ms or 0), result.timezone),
                _RESUMED[action.resumed],
                numbers.quantity(action.gpus),
                numbers.hours(action.gpu_hours, hours),
            ]
        )
        for action in freed[:_MOST_SHOWN]
    ]
    header = ["job", "owner", "freed at", "afterwards", "GPUs", "GPU-hours"]
    return Table(header, rows, more_note(len(freed) - len(rows)), text_columns=4) if rows else None


def _rows(actions: Sequence[Action], *more_keys: str) -> list[dict[str, Any]]:
    keys = ("cluster", "user", "team", "gpus", "finding", "outcome", *more_keys)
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
