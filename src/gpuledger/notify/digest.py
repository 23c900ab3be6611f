"""The weekly digest: each team's week, and the whole for the operator.

This chooses the week, works out what a digest holds, words it, and sends each one once. A team's
digest rests on that team's rows alone.
"""

import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, time, timedelta
from functools import partial

from gpuledger.billing import budgets
from gpuledger.billing.budgets import Budgets, check_budgets, incompleteness
from gpuledger.config import Config
from gpuledger.config.notify import Target
from gpuledger.config.section import suggest
from gpuledger.errors import InputError
from gpuledger.findings import Finding, find, wording
from gpuledger.findings.results import OPERATOR
from gpuledger.findings.wording import unjudged
from gpuledger.ledger import lines, ratios
from gpuledger.ledger.book import Book
from gpuledger.ledger.lines import POOLED_NOTE
from gpuledger.ledger.question import Question
from gpuledger.ledger.report import make_report, window_of
from gpuledger.ledger.results import Figures
from gpuledger.ledger.selection import Selection
from gpuledger.ledger.standing.figures import standing_figures
from gpuledger.notify import Delivery, Message, Owner, addresses_of, send
from gpuledger.notify.receipts import Receipt, sole_sender
from gpuledger.records.times import HOUR_MS, Window, from_ms, local_day, to_ms
from gpuledger.render import dates, numbers
from gpuledger.render.caveats import Caveats
from gpuledger.render.document import (
    Bar,
    Bars,
    Blocks,
    Document,
    Headline,
    Issue,
    Issues,
    Row,
    Section,
    Span,
    Table,
)

_WEEK = timedelta(days=7)  # on the wall clock, so a change of clocks makes it 167 or 169 hours
TOP_FINDINGS = 3
_CANDIDATES = 100  # of which those that are the operator's to fix are left out for a team
MOST_TEAMS = 10
_VERDICTS = {True: Span("met", "good"), False: Span("missed", "bad"), None: numbers.UNKNOWN}


@dataclass(frozen=True)
class Period:
    """The week that a digest is of."""

    key: str  # the same in every rerun
    window: Window  # the part of the week that the records cover
    before: Window | None  # None unless they cover both weeks
    notes: list[str]


def choose_week(book: Book, end_ms: int | None, now_ms: int) -> Period:
    """By default the last that ended, Monday to Monday; failing that, the latest with records."""
    records = window_of(book, Question())

    def monday(time_ms: int) -> datetime:
        day = local_day(time_ms, book.zone)
        return datetime.combine(day - timedelta(days=day.weekday()), time(), book.zone)

    def covered(end: datetime) -> Window:
        return Window(max(to_ms(end - _WEEK), records.start_ms), min(to_ms(end), records.end_ms))

    def is_whole(end: datetime) -> bool:
        part = covered(end)
        known_ms = part.end_ms - part.start_ms - sum(g.length_ms for g in book.recorded.gaps(part))
        return known_ms >= to_ms(end) - to_ms(end - _WEEK) - HOUR_MS

    def is_empty(end: datetime) -> bool:
        part = covered(end)
        return part.start_ms >= part.end_ms or not book.recorded.touches(part)

    end = monday(now_ms) if end_ms is None else from_ms(end_ms).astimezone(book.zone)
    span = dates.period(from_ms(records.start_ms), from_ms(records.end_ms), str(book.zone))
    notes = []
    if is_empty(end):
        if end_ms is not None:
            cure = f"Choose another --end: the records run from {span}."
            raise InputError("there are no records of that week", cure)
        end = monday(records.end_ms - 1) + _WEEK
        notes.append("Last week has no records, so this is the latest week that has.")
    if not is_whole(end):
        gaps = book.recorded.gaps(covered(end))
        how = f"they lack {book.recorded.describe(gaps)}" if gaps else f"they run from {span}"
        notes.append(f"The records cover only part of the week: {how}.")
    compares = is_whole(end) and is_whole(end - _WEEK)
    if is_whole(end) and not compares:
        notes.append("There is no trend: the records do not cover the week before.")
    # A week still under way must not count as the finished one, which is yet to be sent.
    key = f"{to_ms(end)}{'-so-far' if to_ms(end) > now_ms else ''}"
    return Period(key, covered(end), covered(end - _WEEK) if compares else None, notes)


@dataclass(frozen=True)
class Week:
    """The key figures of one week. None is unknown."""

    figures: Figures
    utilization: float | None
    p95_wait_s: float | None
    effective_hour_cost: float | None


@dataclass(frozen=True)
class Goal:
    """One part of the joint target; `name` is a field of Week."""

    name: str
    target: float
    met: bool | None


@dataclass(frozen=True)
class Digest:
    team: str | None  # None: the whole, for the operator
    start: datetime
    end: datetime
    timezone: str
    currency: str
    week: Week
    before: Week | None  # None unless the records cover both weeks
    goals: list[Goal]
    findings: list[Finding]
    findings_caveat: str
    budgets: Budgets
    teams: dict[str, Figures]  # the largest first; empty in a team's own digest
    notes: list[str]


class Composer:
    """Works out once what all of a week's digests share."""

    def __init__(self, book: Book, period: Period) -> None:
        self._book, self._period, window = book, period, period.window
        self._budgets = check_budgets(book, window.end_ms)
        report = make_report(book, Question(window.start_ms, window.end_ms, ("team",)))
        # Warnings name jobs and nodes of any team, so only the operator reads them.
        caveats = Caveats(report.warnings)
        self._warnings = [*caveats.grave, *filter(None, [caveats.notes])]
        self._by_team = {team: one.figures for one in report.groups if (team := one.key["team"])}
        budgeted = [one.team for one in self._budgets.standings if one.team and not one.pooled]
        self.teams = [
            team for team in dict.fromkeys([*self._by_team, *budgeted]) if team != "unknown"
        ]

    def digest(self, team: str | None) -> Digest:
        """A team's, or for None the operator's."""
        book, period = self._book, self._period
        before = _week(self._entries(period.before, team), team) if period.before else None
        entries = self._entries(period.window, team)
        week = _week(entries, team)
        found = find(entries, _CANDIDATES if team else TOP_FINDINGS)
        return Digest(
            team=team,
            start=from_ms(period.window.start_ms),
            end=from_ms(period.window.end_ms),
            timezone=str(book.zone),
            currency=book.config.currency,
            week=week,
            before=before,
            goals=list(_goals(book.config.digest.target, week)),
            findings=[one for one in found.findings if _concerns(one, team)][:TOP_FINDINGS],
            findings_caveat=unjudged(found),
            budgets=_budgets_of(self._budgets, team) if team else self._budgets,
            teams={} if team else self._by_team,
            notes=period.notes if team else [*period.notes, *self._warnings],
        )

    def _entries(self, window: Window, team: str | None) -> Selection:
        return Selection.load(self._book, Question(where={"team": [team]} if team else {}), window)


def _week(entries: Selection, team: str | None) -> Week:
    figures = entries.figures(entries.sums()[0])
    ratios = figures.ratios
    held, activity = 1.0 if team else ratios["occupancy"], ratios["activity"]
    seen = (ratios["coverage"] or 0) >= entries.book.config.findings.coverage
    # Inference is judged by its tokens, as in the report.
    (sums,) = entries.sums(where="kind <> 'inference'")
    priced = entries.knowledge.rates and sums["rated_cost"] is not None
    hour_cost = None
    if priced and sums["effective_s"] > 1e-6:
        hour_cost = sums["rated_cost"] / (sums["effective_s"] / 3600)
    utilization = held * activity if seen and held is not None and activity is not None else None
    return Week(figures, utilization, standing_figures(entries).p95_wait_s, hour_cost)


def _goals(target: Target, week: Week) -> Iterator[Goal]:
    for name, given, scale, meets in (
        ("utilization", target.utilization_percent, 0.01, operator.ge),
        ("p95_wait_s", target.p95_wait_minutes, 60, operator.le),
        ("effective_hour_cost", target.cost_per_effective_gpu_hour, 1, operator.le),
    ):
        if given is not None:
            value, wanted = getattr(week, name), round(given * scale, 6)
            yield Goal(name, wanted, None if value is None else meets(round(value, 6), wanted))


def _concerns(finding: Finding, team: str | None) -> bool:
    return team is None or (finding.team == team and finding.owner != OPERATOR)


def _budgets_of(budgets: Budgets, team: str) -> Budgets:
    own = [standing for standing in budgets.standings if standing.team == team]
    return replace(budgets, standings=own, warnings=incompleteness(own))


def _document(digest: Digest) -> Document:
    days = dates.period(digest.start, digest.end, digest.timezone).partition(" (")[0]
    return Document(f"GPU week of {digest.team or 'all teams'}: {days}", lambda _: _blocks(digest))


def _blocks(digest: Digest) -> Blocks:
    yield Headline(_headline(digest))
    if leaves := lines.leaves(digest.week.figures):
        yield Bars([Bar("", "", leaves)], page_only=True)
    yield from (_progress(digest), _findings(digest), _ledger(digest))
    if digest.budgets.standings:
        table = replace(budgets.budget_table(digest.budgets), if_wide="split")
        yield Section("Budget", [*digest.budgets.warnings, table])
    if digest.teams:
        yield _teams(digest)
    if digest.notes:
        yield Section("Notes", digest.notes)


def _headline(digest: Digest) -> str:
    figures, who = digest.week.figures, digest.team or "Jobs"
    held, idle = figures.gpu_hours["allocated"], figures.gpu_hours["idle"]
    if held is None:
        return "The records do not tell which GPUs jobs held."
    if not held:
        return f"{who} held no GPUs."

    def amount(line: str) -> str:
        cost = figures.cost[line]
        worth = "" if cost is None else f" ({numbers.money(cost, digest.currency)})"
        return numbers.quantity(figures.gpu_hours[line], "GPU-hours") + worth

    if idle is None or not lines.measured(figures, "idle"):
        return f"{who} held {amount('allocated')}; no telemetry tells how they were used."
    unmeasured = (figures.gpu_hours["unmeasured"] or 0) > 0.005 * held
    rest = f" and {amount('unmeasured')} had no telemetry" if unmeasured else ""
    return f"{who} held {amount('allocated')}, of which {amount('idle')} sat idle{rest}."


def _progress(digest: Digest) -> Section:
    money = partial(numbers.money, currency=digest.currency)
    measures: dict[str, tuple[str, str, Callable[[float | None], str]]] = {
        "utilization": ("utilization", "≥", partial(numbers.percent, decimals=1)),
        "p95_wait_s": ("wait, 95th percentile", "≤", dates.duration),
        "effective_hour_cost": ("cost per effective GPU-hour", "≤", money),
    }
    weeks = [week for week in (digest.week, digest.before) if week]
    goals, rows = {goal.name: goal for goal in digest.goals}, []
    for name, (label, sign, spell) in measures.items():
        cells = [label, *(spell(getattr(week, name)) for week in weeks)]
        if goal := goals.get(name):
            cells += [f"{sign} {spell(goal.target)}", _VERDICTS[goal.met]]
        elif goals:
            cells += [numbers.DASH] * 2
        rows.append(Row(cells))
    header = ["", *["this week", "week before"][: len(weeks)], *["target", ""] * bool(goals)]
    table = Table(header, rows, [_basis(digest.week, digest.team)])
    if not goals:
        return Section("Key figures", [table])
    met = [goal.met for goal in digest.goals]
    verdict = "Met" if all(met) else "Not met" if False in met else "Cannot be judged"
    return Section(
        "Joint target", [f"{verdict}: {met.count(True)} of {len(met)} parts met.", table]
    )


def _basis(week: Week, team: str | None) -> str:
    coverage, flops = (
        numbers.percent(week.figures.ratios[name]) for name in ("coverage", "mfu_coverage")
    )
    text = f"Utilization is the share of {'held time' if team else 'capacity'} that ran a kernel."
    if week.figures.gpu_hours["allocated"]:
        text += f" Telemetry covers {coverage} of held time, and evidence of FLOPs {flops}."
    return text


def _findings(digest: Digest) -> Section:
    issues = [
        Issue(
            one.kind,
            wording.amount(one, digest.currency),
            wording.subject(one),
            one.summary,
            one.owner,
            wording.evidence_line(one, thresholds=False),
            one.action,
        )
        for one in digest.findings
    ]
    none = "" if issues else "No waste was found by the rules that could be checked."
    return Section("Top findings", [none, digest.findings_caveat, Issues(issues)])


def _ledger(digest: Digest) -> Section:
    now, then = digest.week.figures, digest.before and digest.before.figures
    names = lines.names(now, *([then] if then else []))
    priced, rows = lines.priced(now), []
    largest = max(figures.gpu_hours[lines.root(figures)] or 0 for figures in (now, then or now))
    for line in lines.tree(now, digest.currency, names):
        cells = [line.label, lines.hours(now, line.name, largest), line.share]
        cells += [line.cost] * priced
        if then:
            cells += [lines.hours(then, line.name, largest), _change(now, then, line.name)]
        rows.append(Row(cells, detail=lines.MEANINGS[line.name], depth=line.depth))
    header = ["", "GPU-hours", "share", *["cost"] * priced, *["week before", "change"] * bool(then)]
    pooled = [POOLED_NOTE.removeprefix("* ")] * lines.pooled(now)
    return Section("Ledger", [Table(header, rows, pooled)])


def _change(now: Figures, then: Figures, line: str) -> str:
    new, old = now.gpu_hours[line], then.gpu_hours[line]
    if new is None or old is None or old < 1e-6:
        return numbers.DASH
    if not (lines.measured(now, line) and lines.measured(then, line)):
        return numbers.DASH
    change = round(100 * (new / old - 1))
    return f"{change:+,}%" if change else "0%"


def _teams(digest: Digest) -> Section:
    shown = list(digest.teams.items())[:MOST_TEAMS]
    whole, priced = digest.week.figures, lines.priced(digest.week.figures)
    hours, cost = whole.gpu_hours["allocated"], whole.cost["allocated"]
    rows = [
        Row(
            [
                team,
                lines.hours(figures, "allocated", hours),
                lines.hours(figures, "idle", hours),
                ratios.cell(figures, "activity"),
                *[lines.cost(figures, "allocated", digest.currency, cost)] * priced,
            ]
        )
        for team, figures in shown
    ]
    notes = [POOLED_NOTE] * any(lines.pooled(figures) for _, figures in shown)
    if more := len(digest.teams) - len(shown):
        notes.append(f"… and {more:,} more; `gpuledger report --by team` lists them.")
    header = ["team", "GPU-hours", "idle", "activity", *["cost"] * priced]
    return Section("Teams", [Table(header, rows, notes)])


@dataclass(frozen=True)
class Outcome:
    """What became of one digest."""

    team: str | None  # None: the operator
    earlier: list[str]  # addresses that had it already
    delivery: Delivery | None  # None: nothing was left to send


def preview(
    book: Book, period: Period, teams: Sequence[str] = ()
) -> Iterator[tuple[list[str], Message]]:
    """Each digest with its addresses. Given `teams`, only theirs, and not the operator's."""
    composer = Composer(book, period)
    for team, addresses in _audiences(book.config, composer, teams).items():
        yield addresses, _message(composer, team)


def post(book: Book, period: Period, now_ms: int, teams: Sequence[str] = ()) -> Iterator[Outcome]:
    """Send each digest to the addresses that have not had it."""
    config, composer = book.config, Composer(book, period)
    audiences = _audiences(config, composer, teams)
    if not any(audiences.values()):
        cure = "Give `operator` or `teams` under `notify` in gpuledger.yaml, or use --dry-run."
        raise InputError("no digest has an address to go to", cure)
    with sole_sender(book.store.folder, "digest") as receipts:
        if receipts is None:
            raise InputError("another gpuledger is sending the digest", "Let that one finish.")
        for team, addresses in audiences.items():
            key = f"{period.key}/{team or ''}"
            receipt = receipts.by_key.setdefault(key, Receipt(now_ms, now_ms))
            receipt.last_ms, delivery = now_ms, None
            earlier = [address for address in addresses if address in receipt.arrived]
            if due := [address for address in addresses if address not in earlier]:
                delivery = send(config, due, _message(composer, team))
                receipt.arrived += delivery.arrived
                receipts.save(now_ms)
            yield Outcome(team, earlier, delivery)
        receipts.save(now_ms)


def _audiences(
    config: Config, composer: Composer, chosen: Sequence[str]
) -> dict[str | None, list[str]]:
    for team in chosen:
        if team not in composer.teams:
            cure = suggest(team, composer.teams) if composer.teams else "Leave out --team."
            raise InputError(f"the team {team!r} has no records or budget in that week", cure)
    audiences: dict[str | None, list[str]] = {} if chosen else {None: config.notify.operator}
    for team in chosen or composer.teams:
        audiences[team] = addresses_of(config, Owner(team=team))
    return audiences


def _message(composer: Composer, team: str | None) -> Message:
    return Message.of(_document(composer.digest(team)), html=True)
