"""Two periods side by side. They may differ in length, so changes are in shares and ratios."""

from gpuledger.ledger import lines, ratios
from gpuledger.ledger.lines import footnotes
from gpuledger.ledger.report_document import group_name, keys_name
from gpuledger.ledger.results import Figures, Report
from gpuledger.render.document import Row, Table
from gpuledger.render.numbers import DASH, percent, points

NOTE = "A change is this period minus the other, in percentage points."
_NOT_COMPARED = "Unrecorded time lowers a period's other shares, so only its ratios are compared."


def line_table(report: Report, other: Report) -> Table:
    now, then = report.total, other.total
    shown = lines.names(now, then)
    trees = (lines.tree(figures, report.currency, shown) for figures in (now, then))
    # Shares of capacity and shares of held time cannot be subtracted.
    alike = lines.root(now) == lines.root(then) and not _partly_recorded(report, other)
    rows = []
    for a, b in zip(*trees, strict=True):
        change = points(a.width, b.width) if alike else DASH
        rows.append(Row([a.label, a.hours, a.share, b.hours, b.share, change], depth=a.depth))
    header = ["GPU-hours", "this period", "share", "the other", "share", "change"]
    return Table(header, rows, [_NOT_COMPARED] * _partly_recorded(report, other))


def ratio_table(report: Report, other: Report) -> Table:
    rows = []
    for name, label in ratios.LABELS.items():
        now, then = report.total.ratios.get(name), other.total.ratios.get(name)
        cells = [_ratio(figures, name) for figures in (report.total, other.total)]
        rows.append(Row([label, *cells, points(now, then)]))
    return Table(["ratio", "this period", "the other", "change"], rows, [NOTE])


def group_table(report: Report, other: Report, limit: int) -> Table:
    now, then = (
        {tuple(group.key.items()): group.figures for group in period.groups}
        for period in (report, other)
    )
    names = {tuple(g.key.items()): group_name(g) for g in (*report.groups, *other.groups)}
    rows, shown = [], []
    for key, name in list(names.items())[:limit]:
        a, b = now.get(key), then.get(key)
        shares = (_share(a, report.total), _share(b, other.total))
        change = DASH if _partly_recorded(report, other) else points(*shares)
        cells = [name, percent(shares[0], 1), percent(shares[1], 1), change]
        for ratio in ("activity", "mfu"):
            cells += [ratios.cell(f, ratio) if f else DASH for f in (a, b)]
            cells.append(points(a.ratios.get(ratio), b.ratios.get(ratio)) if a and b else DASH)
        rows.append(Row(cells))
        shown.append(max(filter(None, (a, b)), key=lines.pooled))
    header = [cell for label in ("share", "activity", "MFU") for cell in (label, "other", "+/-")]
    return Table([keys_name(report.by), *header], rows, footnotes(shown, len(names)))


def _partly_recorded(*reports: Report) -> bool:
    return any(lines.partly_recorded(report.total) for report in reports)


def _ratio(figures: Figures, name: str) -> str:
    value = figures.ratios.get(name)
    estimate = name == "effective_compute" and value is not None and ratios.is_estimate(figures)
    return "≈" * estimate + percent(value, 1)


def _share(group: Figures | None, total: Figures) -> float | None:
    part = group.gpu_hours.get(lines.root(group)) if group else 0.0
    whole = total.gpu_hours.get(lines.root(total))
    return part / whole if part is not None and whole else None
