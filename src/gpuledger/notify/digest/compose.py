"""From the ledger to digests. A team's is made of its own entries alone."""

import operator
from collections.abc import Iterator
from dataclasses import replace

from gpuledger.billing.budgets import Budgets, check_budgets, incompleteness
from gpuledger.config.notify import Target
from gpuledger.findings import Finding, find
from gpuledger.findings.results import OPERATOR
from gpuledger.findings.show.words import unjudged
from gpuledger.ledger.book import Book
from gpuledger.ledger.question import Question
from gpuledger.ledger.report import make_report
from gpuledger.ledger.selection import Selection
from gpuledger.ledger.standing import standing_figures
from gpuledger.notify.digest.show.result import Digest, Goal, Week
from gpuledger.notify.digest.week import Period
from gpuledger.records.times import Window, from_ms
from gpuledger.render.caveats import Caveats

TOP_FINDINGS = 3
_CANDIDATES = 100  # of which those that are the operator's to fix are left out for a team


class Composer:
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
    return Week(
        figures,
        held * activity if seen and held is not None and activity is not None else None,
        standing_figures(entries).p95_wait_s,
        sums["rated_cost"] / (sums["effective_s"] / 3600)
        if priced and sums["effective_s"] > 1e-6
        else None,
    )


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
