"""Budgets: what is spent, what will be, and the day on which it runs out."""

import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date, datetime
from decimal import Decimal
from itertools import pairwise
from zoneinfo import ZoneInfo

from gpuledger.billing import closed as closing
from gpuledger.billing.checks import has_records, records_end_ms, require_records
from gpuledger.billing.closed import ClosedBill
from gpuledger.billing.money import Currency, round_postings, to_nanos
from gpuledger.billing.postings import fill_departments, post, start_postings, wanted_sql
from gpuledger.billing.results import HELD, Period, period_of
from gpuledger.config import Config
from gpuledger.config.billing import Budget
from gpuledger.config.globs import Glob, closeness
from gpuledger.errors import InputError
from gpuledger.ledger import periods, unmatched
from gpuledger.ledger.book import Book
from gpuledger.ledger.periods import months
from gpuledger.ledger.pricing import is_priced
from gpuledger.ledger.question import Question
from gpuledger.ledger.recorded import Gap, is_notable
from gpuledger.parsing.times import Moment
from gpuledger.records.caveats import of_figure
from gpuledger.records.times import DAY_MS, Window, from_ms, local_day, overlap, without
from gpuledger.store.database import literal

_OVER_TIME = """
    SELECT time_ms, item IN ('credit', 'missed_promise') AS is_credit,
        coalesce(sum(amount), 0)::HUGEINT AS nanos
    FROM {rows} WHERE adjusts = '' AND {wanted} GROUP BY ALL ORDER BY ALL"""
_BILLED = """
    SELECT coalesce(sum(units), 0)::HUGEINT AS units,
        count(*) FILTER (amount IS NULL) > 0 AS unpriced,
        count(*) FILTER (item <> 'credit') > 0 AS charged
    FROM {rows} WHERE {wanted}"""
# The GPU-hours of postings in place of their money.
_IN_HOURS = f"""(
    SELECT * REPLACE (gpu_hours * {{weight}} * 1e9 AS amount, gpu_hours * {{weight}} * 100 AS units)
    FROM postings WHERE item IN {HELD})"""

PACE_MS = 7 * DAY_MS  # a whole week, so that weekends weigh what they should
_MONTHS = {"month": 1, "quarter": 3, "year": 12}
_NO_SHARES = (
    "No capacity is known, so `spent` lacks the shares of unallocated and unavailable time. Add a "
    "node listing."
)
_HOURS = Currency("GPU-hours")  # they are counted to a hundredth, as money is


@dataclass(frozen=True)
class Standing:
    """How one budget stands in its current period."""

    team: str | None
    project: str | None
    period: Period
    amount: Decimal
    spent: Decimal | None = None  # None: nothing was ever of that owner, or no record is of it
    projected: Decimal | None = None  # at the period's end; None with under a day of records
    runs_out: date | None = None  # past or projected; None if it lasts, or if that is unknown
    complete: bool = False  # false: something is unpriced or unrecorded, so these are the least
    pooled: bool = False  # `team` is a glob, and so no one team's name
    priced: bool = False  # all that the records show
    has_records: bool = True  # in its period so far
    department: str | None = None
    user: str | None = None
    in_hours: bool = False  # its figures are GPU-hours, and not money
    weighted: bool = False  # by GPU model

    @property
    def owner(self) -> str:
        department = self.department and f"department {self.department}"
        user = self.user and f"user {self.user}"
        return " / ".join(filter(None, (department, self.team, self.project, user)))

    @property
    def has_run_out(self) -> bool:
        return self.spent is not None and self.spent >= self.amount


@dataclass(frozen=True)
class Budgets:
    as_of: datetime
    timezone: str
    currency: str
    standings: list[Standing]
    warnings: list[str]


@dataclass(frozen=True)
class Audience:
    """Those for whom budgets are picked. A project's alone may be spent by any, so is no one's."""

    teams: Collection[str] = ()
    departments: Collection[str] = ()
    user: str | None = None

    def has(self, budget: Budget | Standing) -> bool:
        return (
            budget.team in self.teams
            or budget.department in self.departments
            or (self.user is not None and budget.user == self.user)
        )


@dataclass(frozen=True)
class _Charge:
    time_ms: int | None  # None: for the whole window, as a quota's share is
    is_credit: bool
    nanos: int


@dataclass(frozen=True)
class _Spending:
    """What a budget's owner was billed in one statement, and when in it they ran that up."""

    window: Window
    charges: list[_Charge]  # of the window's own time; adjustments are not among them
    units: int  # the statement's total
    unpriced: bool
    charged: bool  # for anything at all
    closed: bool = False
    lacks_shares: bool = False


def require_budgets(config: Config) -> None:
    if not config.budgets:
        cure = "Add to gpuledger.yaml: `budgets: [{team: nlp, amount: 50000, per: month}]`."
        raise InputError("no budget is set", cure)


def needs_prices(config: Config) -> bool:
    """Whether any budget is in money."""
    return any(budget.gpu_hours is None for budget in config.budgets)


def asked_time(
    zone: ZoneInfo, month: str | None, end: Moment | None
) -> tuple[int | None, Window | None]:
    """The moment that --month or --end means, and the month; each None if it is not given."""
    as_of_ms = Question.parse(zone, end=end).end_ms
    if month is None:
        return as_of_ms, None
    if end:
        raise InputError("--month and --end both set the time", "Give only one.")
    window = periods.parse_month(month, zone, round(time.time() * 1000))
    return window.end_ms, window


def recorded_budgets(
    book: Book,
    as_of_ms: int | None,
    month: Window | None,
    audience: Audience | None = None,
    options: str | None = None,
) -> Budgets:
    """As `check_budgets`, but refuses a month with no records. A cure repeats the `options`."""
    if month:
        require_records(book, month, options)
    return check_budgets(book, as_of_ms, audience)


def check_budgets(
    book: Book, as_of_ms: int | None = None, audience: Audience | None = None
) -> Budgets:
    """The budgets in force at `as_of_ms`: at the latest, where records and closed bills end.

    What each has spent is the sum of its owner's statements. With no `audience`, all are kept.
    """
    if not (is_priced(book) or book.config.billing.has_prices or needs_prices(book.config)):
        book = book.branch()
        book.config = book.config.model_copy(update={"rate": 0.0})
    extent, closed = book.extent or Window(0, 0), closing.closed_bills(book.store)
    last_ms = max([records_end_ms(book), *(bill.window.end_ms for bill in closed)])
    as_of_ms = min(last_ms, as_of_ms or last_ms)
    periods = {
        budget: _period(book, budget, as_of_ms - 1)
        for budget in book.config.budgets
        if budget.holds_at(as_of_ms - 1, book.zone)
        and extent.start_ms < as_of_ms
        and (audience is None or audience.has(budget))
    }
    spent = _spent(book, periods, as_of_ms, closed)
    standings, strays, texts = [], [], list[str]()
    for budget, period in periods.items():
        standing = _unspent(book, budget, period)
        # Closed bills keep the names that they were closed with.
        parts = spent[budget]
        as_billed = all(part.closed for part in parts) and any(part.charged for part in parts)
        if not as_billed and (found := list(unmatched.budgets(book, [budget]))):
            standings.append(standing)
            strays += found
            continue
        strays += unmatched.weights(book, budget)
        passed = Window(period.start_ms, as_of_ms)
        if not any(part.closed for part in parts) and not has_records(book, passed):
            standings.append(replace(standing, has_records=False))
            continue
        known = Window(max(period.start_ms, _first_ms(book, as_of_ms)), as_of_ms)
        gaps = _open_gaps(book, passed, closed)
        standing = _with_spending(book, standing, period, known, parts)
        standings.append(replace(standing, complete=standing.priced and not gaps))
        texts += _caveats(book, standing, gaps, parts)
    if open_parts := [part.window for parts in spent.values() for part in parts if not part.closed]:
        window = Window(min(open_parts).start_ms, as_of_ms)
        strays += [*unmatched.rates(book, window), *unmatched.prices(book, window)]
    standings.sort(key=lambda standing: standing.runs_out or date.max)
    texts = list(dict.fromkeys([*unmatched.warnings(strays), *texts]))
    return Budgets(from_ms(as_of_ms), str(book.zone), book.config.currency, standings, texts)


def _unspent(book: Book, budget: Budget, period: Window) -> Standing:
    team, in_hours = budget.team, budget.gpu_hours is not None
    unit = _HOURS if in_hours else Currency(book.config.currency)
    return Standing(
        team,
        budget.project,
        period_of(period, book.zone),
        unit.nearest(to_nanos(budget.gpu_hours or budget.amount or Decimal())),
        pooled=bool(team and book.names.fitting("team", team) != [team]),
        department=budget.department,
        user=budget.user,
        in_hours=in_hours,
        weighted=bool(budget.weights),
    )


def incompleteness(standings: Sequence[Standing]) -> list[str]:
    """For a team, which is not told the cluster's gaps or their cure."""
    names = (one.period.name for one in standings if one.spent is not None and not one.complete)
    text = "Some use in {} is unrecorded or has no price, so more may be spent than shows."
    return [of_figure("cost", text.format(name)) for name in dict.fromkeys(names)]


def _period(book: Book, budget: Budget, at_ms: int) -> Window:
    span = budget.span(book.zone)
    if budget.per is None:
        return span
    day, count = local_day(at_ms, book.zone), _MONTHS[budget.per]
    renewed = months(day.year, (day.month - 1) // count * count + 1, count, book.zone)
    return Window(max(span.start_ms, renewed.start_ms), min(span.end_ms, renewed.end_ms))


def _open_gaps(book: Book, passed: Window, closed: list[ClosedBill]) -> list[Gap]:
    """What is closed was billed in full, whatever spans the store has for it."""
    parts = without(passed, (bill.window for bill in closed))
    gaps = [gap for part in parts for gap in book.recorded.gaps(part)]
    return gaps if is_notable(gaps, passed) else []


def _first_ms(book: Book, as_of_ms: int) -> int:
    """Where the records begin: a span may do so before its first job."""
    first_ms = book.extent.start_ms if book.extent else None
    starts_ms = first_ms, book.recorded.latest_start_ms(as_of_ms)
    return min(filter(None, starts_ms), default=0)


def _pace_start_ms(book: Book, as_of_ms: int) -> int:
    """Unrecorded time would read as time in which nothing was spent."""
    return max(as_of_ms - PACE_MS, book.recorded.latest_start_ms(as_of_ms) or 0)


def _spent(
    book: Book, periods: dict[Budget, Window], as_of_ms: int, closed: list[ClosedBill]
) -> dict[Budget, list[_Spending]]:
    """In order of time. A month that several budgets take in is billed once."""
    by_window: dict[Window, list[Budget]] = defaultdict(list)
    for budget, period in periods.items():
        for window in _billing_windows(book, Window(period.start_ms, as_of_ms), closed):
            by_window[window].append(budget)
    cuts_ms = [_pace_start_ms(book, as_of_ms), _first_ms(book, as_of_ms)]
    spent: dict[Budget, list[_Spending]] = {budget: [] for budget in periods}
    for window, budgets in sorted(by_window.items(), key=lambda pair: pair[0]):
        found = _spendings(book, window, budgets, closed, cuts_ms)
        for budget, spending in zip(budgets, found, strict=True):
            spent[budget].append(spending)
    return spent


def _with_spending(
    book: Book, standing: Standing, period: Window, known: Window, parts: Sequence[_Spending]
) -> Standing:
    currency = _HOURS if standing.in_hours else Currency(book.config.currency)
    limit = to_nanos(standing.amount)
    pace_ms = max(known.start_ms, _pace_start_ms(book, known.end_ms))
    spent, recent, out_ms = 0, 0.0, None
    for part in parts:
        start_ms, end_ms = max(part.window.start_ms, known.start_ms), part.window.end_ms
        # Adjustments, and whatever else sets the statement apart, count from its first moment.
        rest = part.units * currency.step_nanos - sum(charge.nanos for charge in part.charges)
        steps = [(start_ms, rest)]
        for charge in part.charges:
            steps.append((charge.time_ms or end_ms - 1, charge.nanos))
            if charge.time_ms is None:
                paced_ms = max(end_ms - max(pace_ms, start_ms), 0)
                recent += charge.nanos * paced_ms / max(end_ms - start_ms, 1)
            elif charge.time_ms >= pace_ms and not charge.is_credit:
                recent += charge.nanos
        for time_ms, nanos in steps:
            spent += nanos
            out_ms = (out_ms or time_ms) if spent >= limit else None
    pace, left_ms, projected = recent / (known.end_ms - pace_ms), period.end_ms - known.end_ms, None
    if known.end_ms - pace_ms >= DAY_MS or not left_ms:
        projected = spent + round(pace * left_ms)
        if spent < limit < projected:
            out_ms = known.end_ms + round((limit - spent) / pace) - 1
    return replace(
        standing,
        spent=currency.nearest(spent),
        projected=None if projected is None else currency.nearest(projected),
        runs_out=None if out_ms is None else local_day(out_ms, book.zone),
        priced=not any(part.unpriced for part in parts),
    )


def _caveats(
    book: Book, standing: Standing, gaps: list[Gap], parts: Sequence[_Spending]
) -> Iterator[str]:
    if any(part.lacks_shares for part in parts) and not standing.in_hours:
        yield of_figure("cost", _NO_SHARES)
    if gaps:
        missing, name = book.recorded.describe(gaps), standing.period.name
        yield of_figure(
            "cost",
            f"The records do not cover {missing}, so more may be spent in {name} than shows. "
            f"{book.recorded.cure(gaps)}",
        )
    if not standing.priced:
        text = "Some use has no price, so more is spent than shows; `gpuledger bill` names it."
        if standing.in_hours:
            text = "Some GPUs' model is unknown, and so their weight: more is spent than shows."
        yield of_figure("cost", text)


def _billing_windows(book: Book, span: Window, closed: list[ClosedBill]) -> Iterator[Window]:
    """`span`, cut into closed periods and months. Those that no record touches are left out."""
    edges_ms = {edge for bill in closed for edge in (bill.window.start_ms, bill.window.end_ms)}
    frozen = Window(min(edges_ms, default=0), max(edges_ms, default=0))
    edge_ms = span.start_ms
    while edge_ms < span.end_ms:
        day = from_ms(edge_ms).astimezone(book.zone)
        edge_ms = months(day.year, day.month, 1, book.zone).end_ms
        if not frozen.start_ms < edge_ms < frozen.end_ms:
            edges_ms.add(edge_ms)
    inside_ms = sorted(edge for edge in edges_ms if span.start_ms < edge < span.end_ms)
    for start_ms, end_ms in pairwise([span.start_ms, *inside_ms, span.end_ms]):
        if overlap(window := Window(start_ms, end_ms), frozen) or has_records(book, window):
            yield window


def _spendings(
    book: Book,
    window: Window,
    budgets: Sequence[Budget],
    closed: list[ClosedBill],
    cuts_ms: Sequence[int],
) -> list[_Spending]:
    """Each budget's in one of `_billing_windows`, told apart by day and by `cuts_ms`."""
    cuts_ms = [*cuts_ms, *(start_ms for start_ms, _ in periods.days(window, book.zone))]
    within = (one for one in closed if one.window.start_ms <= window.start_ms < one.window.end_ms)
    bill = next(within, None)
    keys = {"team", "project", *(key for budget in budgets for key in budget.owners)}
    if bill is None or bill.heading.currency != book.config.currency:
        entries = post(book, window, keys, cuts_ms=cuts_ms)
        book = entries.book
        if closing.is_next(window, closed):
            closing.post_adjustments(book, closed)
            fill_departments(book, window.start_ms)
        lacking = book.config.billing.share != "none" and not entries.knowledge.capacity
        return [replace(_spending(book, window, one), lacks_shares=lacking) for one in budgets]
    # A closed bill keeps no days, so they come from today's records at its rates.
    start_postings(book.db, closing.recharge(book, bill, window, keys, cuts_ms))
    round_postings(book.db, Currency(bill.heading.currency))
    lacking = bill.heading.share != "none" and bill.heading.covers != "capacity"
    found = [
        replace(_spending(book, window, one), closed=True, lacks_shares=lacking) for one in budgets
    ]
    if window == bill.window:
        for number, budget in enumerate(budgets):
            if number == 0 or bill.format == 1:  # whose rounding depends on the question
                closing.load_postings(book, bill, Question(by=("team",), where=_where(budget)))
                fill_departments(book, window.start_ms)  # if it was closed before any was known
            (billed,) = book.db.rows(_BILLED.format(**_counted(book, budget)))
            found[number] = replace(found[number], **billed)
    return found


def _spending(book: Book, window: Window, budget: Budget) -> _Spending:
    counted = _counted(book, budget)
    charges = [_Charge(**row) for row in book.db.rows(_OVER_TIME.format(**counted))]
    return _Spending(window, charges, **book.db.rows(_BILLED.format(**counted))[0])


def _where(budget: Budget) -> dict[str, list[str]]:
    return {key: [Glob(name)] for key, name in budget.owners.items()}


def _counted(book: Book, budget: Budget) -> dict[str, str]:
    """SQL for the postings in the budget's unit, and for which of them are its owner's."""
    rows = "postings"
    if budget.gpu_hours is not None:
        rows = _IN_HOURS.format(weight=_weight_sql(book, budget.weights))
    return {"rows": rows, "wanted": wanted_sql(book, _where(budget))}


def _weight_sql(book: Book, weights: Mapping[str, float]) -> str:
    """The longest name that fits a model wins. Any other weighs 1, unless it is unknown."""
    if not weights:
        return "1"
    models = book.db.value(
        "SELECT list(DISTINCT gpu_model) FILTER (gpu_model NOTNULL) FROM postings"
    )
    cases = "".join(
        f" WHEN {literal(model)} THEN {weights[pattern]}"
        for pattern in sorted(weights, key=lambda name: (closeness(name), len(name)), reverse=True)
        for model in book.names.models(pattern, models or ())
    )
    return f"CASE gpu_model{cases} WHEN 'unknown' THEN NULL ELSE 1 END::DOUBLE"
