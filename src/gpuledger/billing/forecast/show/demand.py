"""One model's demand: what lies ahead, how far to trust it, and its daily and weekly pattern."""

from zoneinfo import ZoneInfo

from gpuledger.billing.forecast.backtest import INTERVAL
from gpuledger.billing.forecast.methods import DAY, RECENT, WEEK
from gpuledger.billing.forecast.outlook import ModelOutlook, Outlook, Projection
from gpuledger.plan.buy_document import gpus, length
from gpuledger.records.times import HOUR_MS, from_ms
from gpuledger.render.answer import Axis, Chart, Line, Part, between
from gpuledger.render.numbers import percent
from gpuledger.render.tables import Row, Table

_METHODS = {"pattern": "level and pattern", "same_as_last_week": "same as last week"}
_WEEKDAYS = ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"]


def demand_parts(outlook: Outlook, model: ModelOutlook, prefix: str) -> list[Part]:
    sentences = [_trust(model.as_is), _rhythm(model)]
    chart, table = _over_time(outlook, model), _ahead(outlook, model)
    hours = Axis("hour of the day", ticks={hour: f"{hour:02}:00" for hour in range(0, DAY, 3)})
    daily = Chart(
        "Mean demand at each hour of the day.",
        hours,
        Axis("GPUs"),
        [Line("mean demand", range(DAY), model.by_hour)],
    )
    weekly = []
    if model.by_weekday:
        weekly = [Table(["", *_WEEKDAYS], [Row(["mean GPUs", *map(gpus, model.by_weekday)])])]
    return [
        Part(f"{prefix}Demand", sentences, chart, [table]),
        Part(f"{prefix}Daily and weekly pattern", chart=daily, tables=weekly, page_only=True),
    ]


def _trust(projection: Projection) -> str:
    if not (test := projection.backtest):
        return (
            "Not back-tested, which takes two weeks of history with demand in them. The range is "
            f"only that of {percent(INTERVAL)} of past hours."
        )
    errors = " and ".join(f"{percent(e, 1)} for {_METHODS[way]}" for way, e in test.errors.items())
    held = "Three weeks of history would measure how often the interval holds."
    if test.coverage is not None:
        held = f"The {percent(INTERVAL)} interval held {percent(test.coverage)} of unseen hours."
    return (
        f"Back-tested a week ahead from {test.origins} of your days, the hourly error was "
        f"{errors}; {_METHODS[test.winner]} is used. {held}"
    )


def _rhythm(model: ModelOutlook) -> str:
    swings = []
    hours = [f"at {hour:02}:00" for hour in range(DAY)]
    for means, names in (
        (model.by_hour, hours),
        (model.by_weekday, [f"on {d}" for d in _WEEKDAYS]),
    ):
        if means and gpus(min(means)) != gpus(max(means)):
            low, high = (f"{gpus(m)} {names[means.index(m)]}" for m in (min(means), max(means)))
            swings.append(f"from {low} to {high}")
    return f"On average it runs {', and '.join(swings)}." if swings else "It has no daily pattern."


def _ahead(outlook: Outlook, model: ModelOutlook) -> Table:
    cases, rows, hours = list(model.cases.values()), [], len(model.as_is.ahead)

    def add(when: str, means: list[float], ends: tuple[float, float]) -> None:
        rows.append(Row([when, gpus(means[0]), between(*ends, gpus), *map(gpus, means[1:])]))

    add("history", [c.past.mean() for c in cases], (cases[0].past.min(), cases[0].past.max()))
    step, unit = (WEEK, "week") if hours >= WEEK else (DAY, "day")
    for first in range(0, hours, step):
        means = [case.mean(first, step) for case in cases]
        add(f"forecast: {unit} {first // step + 1}", [mean[0] for mean in means], means[0][1:])
    for years in outlook.scenario.milestones_years:
        grown = [case.at(years, outlook.scenario) for case in cases]
        when = f"scenario: in {length(years)}" if years else "scenario: now"
        add(when, [each.mean() for each in grown], (grown[0].min(), grown[0].max()))
    note = (
        "A forecast's range is its interval; the others run from the quietest hour to the peak. "
        "Past the length of the history, or four weeks, there are only scenarios: recent demand, "
        "grown as assumed."
    )
    return Table(
        ["", "mean GPUs", "range of an hour", "without waste"][: 2 + len(cases)], rows, [note]
    )


def _over_time(outlook: Outlook, model: ModelOutlook) -> Chart:
    now, past = model.as_is, model.as_is.past[-RECENT:]
    ahead = range(len(now.ahead))
    lines = [
        Line("history", range(-len(past), 0), past.tolist()),
        Line("forecast", ahead, now.ahead.tolist(), (now.low.tolist(), now.high.tolist())),
    ]
    if model.without_waste:
        lines.append(Line("without waste", ahead, model.without_waste.ahead.tolist()))
    if capacity := model.demand.capacity_gpus:
        lines.append(Line("capacity", [-len(past), ahead[-1]], [capacity] * 2, dashed=True))
    zone, ticks = ZoneInfo(outlook.timezone), dict[float, str]()
    for hour in range(-len(past), len(ahead)):
        if not (time := from_ms(outlook.history.end_ms + hour * HOUR_MS).astimezone(zone)).hour:
            ticks[hour] = f"{time:%d %b}"
    return Chart("Hourly demand, past and forecast.", Axis(ticks=ticks), Axis("GPUs"), lines)
