"""A digest as a document."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from gpuledger.billing.budgets.document import budget_table
from gpuledger.findings import wording
from gpuledger.findings.habits import document as habits
from gpuledger.ledger import lines, ratios
from gpuledger.ledger.lines import POOLED_NOTE
from gpuledger.ledger.results import Figures
from gpuledger.ledger.serving.document import VERDICTS, attainment_words, service_name, token_price
from gpuledger.notify.digest.model import Digest, Week
from gpuledger.render import dates, numbers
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
    Table,
)

MOST_TEAMS = 10


def digest_document(digest: Digest) -> Document:
    days = dates.period(digest.start, digest.end, digest.timezone).partition(" (")[0]
    return Document(f"GPU week of {digest.name or 'all teams'}: {days}", lambda _: _blocks(digest))


def _blocks(digest: Digest) -> Blocks:
    yield Headline(_headline(digest))
    if leaves := lines.leaves(digest.week.figures):
        yield Bars([Bar("", "", leaves)], page_only=True)
    yield from _habits(digest)
    yield from (_progress(digest), _findings(digest), _ledger(digest))
    if digest.budgets.standings:
        table = replace(budget_table(digest.budgets), if_wide="split")
        yield Section("Budget", [*digest.budgets.warnings, table])
    if digest.teams:
        yield _teams(digest)
    if digest.notes:
        yield Section("Notes", digest.notes)


def _headline(digest: Digest) -> str:
    figures, who = digest.week.figures, digest.name or "Jobs"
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
    notes = [_basis(digest.week, digest.name)]
    if worst := digest.week.least_attaining:
        share = partial(numbers.percent, decimals=1)
        measures["attainment"] = ("within the latency target", "≥", share)
        notes.append(
            f"Latency is that of the service that did worst: {service_name(worst)}, "
            f"at {attainment_words(worst.figures)}."
        )
    if digest.week.services:
        price = partial(token_price, currency=digest.currency)
        measures["million_tokens_cost"] = ("cost per million tokens", "≤", price)
    weeks = [week for week in (digest.week, digest.before) if week]
    goals, rows = {goal.name: goal for goal in digest.goals}, []
    for name, (label, sign, spell) in measures.items():
        cells = [label, *(spell(getattr(week, name)) for week in weeks)]
        if goal := goals.get(name):
            cells += [f"{sign} {spell(goal.target)}", VERDICTS[goal.met]]
        elif goals:
            cells += [numbers.DASH] * 2
        rows.append(Row(cells))
    header = ["", *["this week", "week before"][: len(weeks)], *["target", ""] * bool(goals)]
    table = Table(header, rows, notes)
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


def _habits(digest: Digest) -> Blocks:
    if issues := [habits.issue(one, digest.currency) for one in digest.habits]:
        yield Section("Habits", [Issues(issues)])
    if digest.savings:
        fixed = digest.fixed and habits.fixed_table(digest.fixed, digest.currency)
        yield Section("Saved", [digest.savings, fixed or None])


def _findings(digest: Digest) -> Section | None:
    issues = [
        Issue(
            wording.kind_name(one.kind),
            wording.amount(one, digest.currency),
            wording.subject(one),
            one.summary,
            one.owner,
            wording.evidence_line(one, thresholds=False),
            one.action,
        )
        for one in digest.findings
    ]
    if digest.habits:
        rest = [digest.findings_caveat, Issues(issues) if issues else None]
        return Section("Other findings", rest) if any(rest) else None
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
