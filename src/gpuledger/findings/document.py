"""Findings as a document, and as a part of a report or of a job."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from gpuledger.findings import export, wording
from gpuledger.findings.habits import document as habits
from gpuledger.findings.results import CAUSES, OPERATOR, Amount, Finding, Findings
from gpuledger.findings.rules import CAUSE_OF
from gpuledger.findings.wording import kind_name
from gpuledger.ledger.wording import titled
from gpuledger.render import dates, numbers
from gpuledger.render.document import (
    Blocks,
    Document,
    Headline,
    Issue,
    Issues,
    Item,
    Items,
    Row,
    Section,
    Segment,
    Span,
    Table,
    Text,
    Warnings,
    more_note,
)

# How many are listed unless --top says otherwise, by format.
MOST_LISTED = {"table": 10, "html": 100}
_NOT_YOURS = "This is the cluster's fault, and its operator's to mend."
_TO_DISMISS = (
    "To dismiss a finding or change a rule's thresholds, the configuration needs its `kind`. "
    "--format csv shows it, and docs/findings.md lists them all."
)
MOST_IN_REPORT, _MOST_IN_SUMMARY = 10, 3
MOST_HABITS_ON_PAGE, _MOST_HABITS_IN_TERMINAL = 10, 5
_GAINS = {"capacity": "Frees capacity", "cash": "Saves cash"}


def findings_document(
    found: Findings, warnings: Sequence[str], where: Mapping[str, Sequence[str]] | None = None
) -> Document:
    """`where` is the filter that they were found under."""
    period = dates.period(found.start, found.end, found.timezone)
    title = titled("Findings", where or {})

    def blocks(page: bool) -> Blocks:
        if not page:
            return _in_terminal(found, f"{title}, {period}")
        return [Text(f"{title}.", "warning") if where else None, *_on_page(found)]

    as_json, as_rows = partial(export.as_json, found), partial(export.as_rows, found)
    return Document(f"{title}, {period}", blocks, as_json, as_rows, warnings, subtitle=period)


def _in_terminal(found: Findings, title: str) -> Blocks:
    yield Text(title, "note")
    yield Headline(wording.headline(found), [wording.gains(found), habits.saved(found)])
    yield Warnings()
    has_top = len(found.findings) > MOST_LISTED["table"]
    most = len(found.habits) if has_top else _MOST_HABITS_IN_TERMINAL
    yield from (leading := _habits(found, most))
    causes = _cause_table(found, with_kinds=False) if found.findings else None
    yield Section("All findings", [causes]) if leading and causes else causes
    yield _issues(found)
    last = []
    if more := found.total.findings - len(found.findings):
        last.append(Text(f"… and {more:,} more; --top shows more, and --format csv all.", "note"))
        # A failing node claims few hours, and must not vanish under the costly findings.
        shown = {one.kind for one in found.findings}
        rest = [
            f"{kind_name(kind)} ({of.findings:,})"
            for kind, of in found.kinds.items()
            if kind not in shown
        ]
        last.append(Text(f"Among them: {', '.join(rest)}." if rest else ""))
    last += [Text(f"Dismissed: {kind}, {text}", "note") for kind, text, _ in _dismissed(found)]
    last.append(Text(wording.unjudged(found), "note"))
    if unchecked := wording.not_checked(found):
        last.append(Text("Not checked", "strong"))
        last += [Text(f"{kinds}: {needs}", "note", indent=2) for kinds, needs in unchecked]
    last.append(Text(_TO_DISMISS if found.findings else "", "note"))
    yield Section("", last)


def _on_page(found: Findings) -> Blocks:
    once = "No GPU-hour is claimed twice. " if found.total.findings else ""
    # The dashboard's overview copies what was saved, which it knows by its style.
    saved = Span(habits.saved(found), "strong")
    lead = [saved, once + wording.gains(found), wording.unjudged(found)]
    yield Headline(wording.headline(found), lead)
    yield Warnings()
    yield from _habits(found, MOST_HABITS_ON_PAGE)
    if found.total.findings:
        yield Section("By cause", [_cause_table(found, with_kinds=True)], name="causes")
        more = more_note(found.total.findings - len(found.findings))
        listed = [_issues(found), *(Text(note, "note") for note in more)]
        yield Section("The costliest first", listed, name="findings")
    unchecked = [Item(kinds, needs) for kinds, needs in wording.not_checked(found)]
    for title, items in (("Dismissed", _dismissed(found)), ("Not checked", unchecked)):
        yield (
            Section(title, [Items(items)], name=title.lower().replace(" ", "-")) if items else None
        )


def _habits(found: Findings, most: int) -> list[Section]:
    """The first few of the habits to fix, and of those that are fixed."""
    if (savings := found.savings) is None:
        return []
    sections = []
    if listed := habits.open_habits(found)[:most]:
        issues = Issues([habits.issue(habit, found.currency) for habit in listed])
        more = [Text(note, "note") for note in more_note(savings.open_habits - len(listed), "json")]
        sections.append(Section("Habits, the costliest first", [issues, *more], name="habits"))
    if fixed := habits.fixed_habits(found)[:most]:
        table = habits.fixed_table(fixed, found.currency)
        notes = more_note(savings.fixed_habits - len(fixed), "json")
        sections.append(Section("Fixed", [replace(table, notes=notes)], name="fixed"))
    return sections


def report_part(found: Findings, *, brief: bool = False) -> Document:
    """The costliest few. `found` needs to list no more than MOST_IN_REPORT."""
    top = found.findings[:MOST_IN_REPORT]

    def blocks(page: bool) -> Blocks:
        names = [f"{kind_name(one.kind)}: {wording.subject(one)}" for one in top]
        listed = list(zip(names, top, strict=True))
        rows = [
            Row([name, one.owner, *_figures(one, found)], detail=one.action) for name, one in listed
        ]
        table = Table(["finding", "owner", *_headers(found)], rows, text_columns=2)
        notes = [Text(text, "note") for text in (wording.headline(found), wording.gains(found))]
        amount = partial(wording.brief_amount if brief else wording.amount, currency=found.currency)
        lines = [f"{name}, {amount(one)}" for name, one in listed]
        if leading := habits.open_habits(found):
            # A node or a pool has no habit, and may yet be the costliest thing to mend.
            of_operator = [
                text for text, one in zip(lines, top, strict=True) if one.owner == OPERATOR
            ]
            lines = [f"{habits.line(habit)}, {amount(habit)}" for habit in leading]
            if top and top[0].owner == OPERATOR:
                lines.insert(_MOST_IN_SUMMARY - 1, of_operator[0])
        if brief:
            yield Section("Findings", [], lines[:_MOST_IN_SUMMARY])
            yield Section("More", [], [_where_the_rest_is(found)])
            return
        whole = f"{found.total.findings:,} in all: {wording.amount(found.total, found.currency)}"
        summary = [*lines[:_MOST_IN_SUMMARY], f"{whole}. See `gpuledger findings`."]
        saved = habits.saved(found)
        summary = list(filter(None, [*(summary if top else []), saved]))
        if page:
            yield from _habits(found, _MOST_IN_SUMMARY)
        yield Section("Findings", [*notes, Text(saved, "note"), table if top else None], summary)

    def as_json() -> dict[str, object]:
        listed = {"findings": list(map(export.one_json, top)), "findings_total": vars(found.total)}
        return export.habits_json(found) | listed

    return Document("Findings", blocks, as_json)


def _where_the_rest_is(found: Findings) -> str:
    """The last line of a short report."""
    if not (count := found.total.findings):
        return "Add --full for the rest."
    worth = wording.brief_amount(found.total, found.currency)
    what = f"lists all {count:,} ({worth})" if count > 1 else "says what to do"
    return f"Add --full for the rest. `gpuledger findings` {what}."


def job_part(found: Findings) -> Document:
    """All that was found in one job. Its reader is told of the operator's, but not what to do."""
    ours = [
        replace(one, action=_NOT_YOURS) if one.owner == OPERATOR else one for one in found.findings
    ]

    def blocks(page: bool) -> Blocks:
        dismissed = [
            f"Dismissed: {kind_name(one.kind)}, {wording.dismissal(one)}" for one in found.dismissed
        ]
        summary = [
            line
            for one in ours
            for line in (
                f"{kind_name(one.kind)} ({wording.amount(one, found.currency)}): "
                f"{wording.evidence_line(one)}",
                f"What to do: {one.action}",
            )
        ]
        notes = [Text(text, "note") for text in (wording.headline(found), *dismissed)]
        listed = [*notes, _issues(replace(found, findings=ours)) if ours else None]
        yield Section("Findings", listed, [*summary, *dismissed], name="findings")

    def as_json() -> dict[str, object]:
        whole = export.as_json(found)
        return {key: whole[key] for key in ("findings", "dismissed", "not_checked")}

    return Document("Findings", blocks, as_json)


def _issues(found: Findings) -> Issues:
    return Issues(
        [
            Issue(
                kind_name(one.kind),
                wording.amount(one, found.currency),
                wording.subject(one),
                one.summary,
                one.owner,
                wording.evidence_line(one),
                one.action,
                _GAINS.get(one.gain or "", ""),
            )
            for one in found.findings
        ]
    )


def _dismissed(found: Findings) -> list[Item]:
    return [
        Item(kind_name(one.kind), f"{wording.subject(one)}, {wording.dismissal(one)}")
        for one in found.dismissed
    ]


def _cause_table(found: Findings, *, with_kinds: bool) -> Table:
    """The causes, costliest first. Under each may stand its kinds, with bars."""
    rows, unchecked = [], {rule.kind for rule in found.not_checked}
    checked = {cause for kind, cause in CAUSE_OF.items() if kind not in unchecked}
    kinds = sorted(found.kinds.items(), key=lambda pair: _worth(pair[1])) if with_kinds else []
    priced = found.total.cost is not None
    sizes = {kind: (part.cost if priced else part.gpu_hours) or 0 for kind, part in kinds}
    most = max(sizes.values(), default=0) or 1
    for cause, total in sorted(found.causes.items(), key=lambda pair: _worth(pair[1])):
        if cause not in checked:
            rows.append(Row([CAUSES[cause], "not checked", *[numbers.DASH] * (1 + priced)]))
            continue
        cells = [CAUSES[cause], f"{total.findings:,}", *_figures(total, found)]
        rows.append(Row(cells, style="strong" if with_kinds else ""))
        rows += [
            Row(
                [kind_name(kind), f"{part.findings:,}", *_figures(part, found)],
                [Segment("", sizes[kind] / most, "idle")],
                depth=1,
            )
            for kind, part in kinds
            if CAUSE_OF[kind] == cause
        ]
    return Table(["cause", "findings", *_headers(found)], rows)


def _worth(amount: Amount) -> tuple[float, float]:
    return -(amount.cost or 0), -amount.gpu_hours


def _headers(found: Findings) -> list[str]:
    return ["GPU-hours", *([] if found.total.cost is None else ["cost"])]


def _figures(of: Finding | Amount, found: Findings) -> list[str]:
    total = found.total
    cost = [] if total.cost is None else [numbers.money(of.cost, found.currency, total.cost)]
    return [numbers.hours(of.gpu_hours, total.gpu_hours), *cost]
