"""Tables of findings, and their part of a report or a job."""

from gpuledger.findings import export, wording
from gpuledger.findings.results import CAUSES, Amount, Finding, Findings
from gpuledger.findings.rules import CAUSE_OF
from gpuledger.render import numbers
from gpuledger.render.document import Row, Table
from gpuledger.render.sections import Section

TOP_IN_TERMINAL, TOP_ON_PAGE = 3, 10


def section(found: Findings, *, of_job: bool = False) -> Section:
    """For a report, `find(entries, limit=TOP_ON_PAGE)` is enough."""
    if of_job:
        return _job_section(found)
    top = found.findings[:TOP_ON_PAGE]
    lines = [
        f"{one.kind}: {wording.subject(one)}, {wording.amount(one, found.currency)}"
        for one in top[:TOP_IN_TERMINAL]
    ]
    rows = [
        Row(
            [f"{one.kind}: {wording.subject(one)}", one.owner, *_figures(one, found)],
            detail=one.action,
        )
        for one in top
    ]
    whole = f"{found.total.findings:,} in all: {wording.amount(found.total, found.currency)}"
    pointer = f"{whole}. See `gpuledger findings`."
    return Section(
        "Findings",
        {"findings": [export.one_json(one) for one in top], "findings_total": vars(found.total)},
        summary=[*lines, pointer] if top else [],
        sentences=list(filter(None, [wording.headline(found), wording.gains(found)])),
        tables=[Table(["finding", "owner", *_headers(found)], rows, text_columns=2)] if top else [],
    )


def cause_table(found: Findings, *, by_kind: bool = False) -> Table:
    rows, unchecked = [], {rule.kind for rule in found.not_checked}
    checked = {cause for kind, cause in CAUSE_OF.items() if kind not in unchecked}
    for cause, total in sorted(found.causes.items(), key=lambda pair: _worth(pair[1])):
        if cause not in checked:
            rows.append(
                Row([CAUSES[cause], "not checked", *(numbers.DASH for _ in _headers(found))])
            )
            continue
        rows.append(Row([CAUSES[cause], f"{total.findings:,}", *_figures(total, found)]))
        rows += [
            Row([kind, f"{part.findings:,}", *_figures(part, found)], depth=1)
            for kind, part in sorted(found.kinds.items(), key=lambda pair: _worth(pair[1]))
            if by_kind and CAUSE_OF[kind] == cause
        ]
    return Table(["cause", "findings", *_headers(found)], rows)


def _job_section(found: Findings) -> Section:
    summary, tables = [], []
    for one in found.findings:
        title = f"{one.kind} ({wording.amount(one, found.currency)})"
        summary.append(f"{title}: {wording.evidence_line(one)}. {one.action}")
        rows = [Row([e.label, wording.value(e), wording.threshold(e)]) for e in one.evidence]
        tables.append(Table([title, "measured", "threshold"], rows, notes=[one.action]))
    dismissed = [f"{one.kind} is dismissed {wording.dismissal(one)}" for one in found.dismissed]
    whole = export.as_json(found)
    return Section(
        "Findings",
        {key: whole[key] for key in ("findings", "dismissed", "not_checked")},
        summary=[*summary, *dismissed],
        sentences=[wording.headline(found), *dismissed],
        tables=tables,
    )


def _worth(amount: Amount) -> tuple[float, float]:
    return -(amount.cost or 0), -amount.gpu_hours


def _headers(found: Findings) -> list[str]:
    return ["GPU-hours", *([] if found.total.cost is None else ["cost"])]


def _figures(of: Finding | Amount, found: Findings) -> list[str]:
    total = found.total
    cost = [] if total.cost is None else [numbers.money(of.cost, found.currency, total.cost)]
    return [numbers.hours(of.gpu_hours, total.gpu_hours), *cost]
