"""A run, a back-test or the audit log on a terminal."""

from collections.abc import Sequence

from rich.console import Console

from gpuledger.reclaim.results import VERDICTS, Backtest, Entry, Round
from gpuledger.records.times import from_ms, iso_utc
from gpuledger.render import dates, numbers
from gpuledger.render.document import Row, Table
from gpuledger.render.screen import Screen

_MOST_SHOWN = 15
_RESUMED = {True: "resumed work", False: "never worked", None: "unknown"}
_MOST_NAMED = 5
_CAUSES = {
    "missing": "readings are missing or stale",
    "frozen": "power or the energy counter stands still, as from a frozen exporter",
    "no_power": "power is not reported",
    "contradictory": "power, memory or other counters do not bear out the utilization",
    "pooled": "nothing tells which readings are whose (`gpuledger doctor` shows GPU numbering)",
    "no_record": "no job record names the holder",
}


def draw(result: Backtest | Round, console: Console) -> None:
    if isinstance(result, Round):
        _draw_round(result, Screen(console))
    else:
        _draw_backtest(result, Screen(console))


def draw_log(entries: Sequence[Entry], console: Console) -> None:
    screen = Screen(console)
    for each in entries:
        time = iso_utc(from_ms(each.time_ms // 1000 * 1000))
        words = f"{time}  {each.cluster}  {each.job_id}  {each.step}  {each.detail}"
        screen.line(screen.text(words))
    screen.say("" if entries else "The audit log has no entries.")


def _draw_round(result: Round, screen: Screen) -> None:
    when = dates.moment(from_ms(result.at_ms), result.timezone)
    if result.jobs or not result.stopped:  # a run that stopped before judging knows no jobs
        screen.say(f"Running jobs at {when} {result.timezone}", "bold")
        counts = [f"{result.jobs[name]:,} {name}" for name in VERDICTS if result.jobs.get(name)]
        screen.say(", ".join(counts) or "None.")
    if result.actions:
        rows = [
            Row([a.job_id, a.user or a.team or "", a.finding, a.outcome, numbers.quantity(a.gpus)])
            for a in result.actions
        ]
        notes = [f"{a.job_id}: {a.detail}" for a in result.actions if a.detail]
        screen.table(Table(["job", "owner", "found", "outcome", "GPUs"], rows, notes, 4))
    screen.line()
    for reason in result.stopped:
        screen.say(reason, lead=screen.text("Stopped: ", "red"))
    for cause, words in _CAUSES.items():
        if jobs := [each.job_id for each in result.unjudged if each.cause == cause]:
            more = f" and {len(jobs) - _MOST_NAMED:,} more" * (len(jobs) > _MOST_NAMED)
            screen.say(f"Unjudged, as {words}: {', '.join(jobs[:_MOST_NAMED])}{more}.", "dim")
    if result.mode == "report":
        screen.say("Nothing was sent or changed. See --backtest, --warn-only and --enforce.", "dim")


def _draw_backtest(result: Backtest, screen: Screen) -> None:
    start, end = from_ms(result.window.start_ms), from_ms(result.window.end_ms)
    screen.say(f"Back-test of {dates.period(start, end, result.timezone)}", "bold")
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
        "* As configured. A false cancel is a freed job that later resumed work. Unknown: it still "
        "ran at the end, or was not measured afterwards."
    ]
    header = ["idle for", "warned", "freed", "GPU-hours", "worth", "false cancels", "unknown"]
    screen.table(Table(header, rows, notes))
    screen.line()
    if result.unjudged_share is not None:
        share = numbers.percent(result.unjudged_share, 1)
        screen.say(f"{share} of held GPU time could not be judged, and never counts as idle.")
    for cause, part in result.unjudged_causes.items():
        screen.say(
            f"as {_CAUSES[cause]}", "dim", lead=screen.text(f"{numbers.percent(part, 1):>7} ")
        )
    if stopped_s := next(each.stopped_s for each in result.thresholds if each.configured):
        screen.say(f"It stood still for {dates.duration(stopped_s)}, as too much looked idle.")
    freed = [action for action in result.actions if action.reclaimed_ms is not None]
    freed.sort(key=lambda action: (not action.resumed, -(action.gpu_hours or 0)))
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
    more = len(freed) - len(rows)
    notes = [f"… and {more:,} more; --format csv lists them all."] if more else []
    if rows:
        header = ["job", "owner", "freed at", "afterwards", "GPUs", "GPU-hours"]
        screen.table(Table(header, rows, notes, 4))
