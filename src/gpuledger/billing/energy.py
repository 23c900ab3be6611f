"""The energy that GPUs drew, with its cost and CO2. Only what was metered counts."""

from dataclasses import asdict, dataclass
from datetime import datetime
from typing import Any

from gpuledger.billing.labels import group_name
from gpuledger.ledger import warnings
from gpuledger.ledger.book import Book
from gpuledger.ledger.keys import TIME_KEYS
from gpuledger.ledger.question import Question
from gpuledger.ledger.report import window_of
from gpuledger.ledger.selection import Selection
from gpuledger.ledger.wording import keys_name, size
from gpuledger.records.caveats import HELD, IDLE, bearing_on, of_figure
from gpuledger.records.times import from_ms, iso_utc
from gpuledger.render import dates, numbers
from gpuledger.render.csv import GroupRow
from gpuledger.render.document import Document, Headline, Row, Table, Warnings, more_note

_FACTORS = {
    "kwh": "1",
    "facility_kwh": "pue",
    "cost": "pue * price_per_kwh",
    "co2_kg": "pue * co2_kg_per_kwh",
}
# One metered joule without a factor makes that figure unknown.
_FIGURES = ", ".join(
    f"""if(count(*) FILTER (drawn_j > 0 AND {factor} IS NULL) > 0, NULL,
        sum({joules} * {factor}) / 3.6e6) AS {prefix}{name}"""
    for prefix, joules in (("", "drawn_j"), ("idle_", "idle_j"))
    for name, factor in _FACTORS.items()
)
# What no job held is idle, unless a kernel ran there.
_SUMS = f"""
    SELECT {{keys}} {_FIGURES}, sum(allocated_s) AS held_s, sum(metered_s) AS metered_s,
        sum(drawn_j) > 0 OR sum(metered_s) > 0 AS metered
    FROM (
        SELECT *, if(unheld_energy_j > 1e-3, unheld_energy_j, 0) AS unheld_j,
            energy_j + unheld_j AS drawn_j,
            idle_energy_j + unheld_j * greatest(1 - coalesce(
                unheld_active_s / nullif(capacity_s - allocated_s, 0), 0), 0) AS idle_j
        FROM entries WHERE capacity_s > 0 OR unheld_energy_j > 1e-3)
    GROUP BY ALL ORDER BY {{order}}"""
_MOST_GROUPS = 40


@dataclass(frozen=True)
class Draw:
    """None is unknown. Cost and CO2 are of `facility_kwh`, which is `kwh` times PUE."""

    kwh: float | None
    facility_kwh: float | None
    cost: float | None
    co2_kg: float | None


@dataclass(frozen=True)
class EnergyUse:
    """What one group drew."""

    key: dict[str, str | None]
    drawn: Draw
    idle: Draw  # a part of `drawn`
    coverage: float | None  # the share of held time that has power readings


@dataclass(frozen=True)
class Energy:
    start: datetime
    end: datetime
    timezone: str
    currency: str
    by: tuple[str, ...]
    total: EnergyUse
    groups: list[EnergyUse]
    warnings: list[str]


def measure_energy(book: Book, question: Question) -> Energy:
    """By team, unless the question has keys."""
    window, by = window_of(book, question), question.by or ("team",)
    entries = Selection.load(book, question, window)
    (row,) = entries.db.rows(_SUMS.format(keys="", order="kwh"))
    total, quoted = _use(row, ()), [f'"{key}"' for key in by]
    order = ", ".join([*(key for key in by if key in TIME_KEYS), "kwh DESC", *quoted])
    rows = entries.db.rows(_SUMS.format(keys=", ".join([*quoted, ""]), order=order))
    texts = _gaps(total, row["held_s"] and row["held_s"] - row["metered_s"])
    if total.drawn.kwh is not None:
        texts += bearing_on(HELD | IDLE, warnings.of_rows(entries))
    start, end = from_ms(window.start_ms), from_ms(window.end_ms)
    groups = [_use(row, by) for row in rows]
    return Energy(start, end, str(book.zone), book.config.currency, by, total, groups, texts)


def _use(row: dict[str, Any], by: tuple[str, ...]) -> EnergyUse:
    drawn, idle = (
        Draw(*(row[prefix + name] if row["metered"] else None for name in _FACTORS))
        for prefix in ("", "idle_")
    )
    coverage = min(row["metered_s"] / row["held_s"], 1) if row["held_s"] else None
    return EnergyUse({key: row[key] for key in by}, drawn, idle, coverage)


def _gaps(total: EnergyUse, unread_s: float) -> list[str]:
    if total.drawn.kwh is None:
        return ["No power was read, so energy is unknown. Add telemetry that has power or energy."]
    texts: list[str] = []
    if total.coverage is not None and total.coverage < 0.995:
        read = f"Power was read for {total.coverage:.1%} of the held time"
        text = f"{read}; the rest, {size(unread_s)}, is left out."
        texts.append(of_figure("unmeasured", text, unread_s / 3600))
    factors = {"price_per_kwh": total.drawn.cost, "co2_kg_per_kwh": total.drawn.co2_kg}
    if missing := [key for key, figure in factors.items() if figure is None]:
        text = f"`electricity` in gpuledger.yaml lacks {' and '.join(missing)} for this time."
        texts.append(of_figure("cost", text))
    return texts


def document(energy: Energy) -> Document:
    title = f"Energy, {dates.period(energy.start, energy.end, energy.timezone)}"
    return Document(
        title,
        lambda page: [Headline(title), _table(energy), Warnings()],
        json=lambda: {
            "window": {"start": iso_utc(energy.start), "end": iso_utc(energy.end)},
            "timezone": energy.timezone,
            "currency": energy.currency,
            **_figures(energy.total),
            "groups": [{"key": use.key, **_figures(use)} for use in energy.groups],
        },
        rows=lambda: [GroupRow(use.key, _figures(use)) for use in energy.groups],
        warnings=energy.warnings,
    )


def _table(energy: Energy) -> Table:
    total = energy.total.drawn

    def row(name: str, use: EnergyUse) -> Row:
        cells = [numbers.hours(draw.kwh, total.kwh) for draw in (use.drawn, use.idle)]
        cells += [numbers.money(draw.cost, energy.currency, 1) for draw in (use.drawn, use.idle)]
        cells.append(numbers.hours(use.drawn.co2_kg, total.co2_kg))
        coverage = numbers.DASH if use.coverage is None else numbers.percent(use.coverage)
        return Row([name, *cells, coverage])

    rows = [row(group_name(use.key), use) for use in energy.groups[:_MOST_GROUPS]]
    header = [keys_name(energy.by), "kWh", "idle kWh", "cost", "idle cost", "kg CO2", "coverage"]
    notes = more_note(len(energy.groups) - len(rows))
    notes.append(
        "kWh are the GPUs' own, where power was read (coverage). Cost and CO2 include PUE."
    )
    return Table(header, [*rows, row("Total", energy.total)], notes, total=True)


def _figures(use: EnergyUse) -> dict[str, float | None]:
    idle = {f"idle_{name}": value for name, value in asdict(use.idle).items()}
    return {**asdict(use.drawn), **idle, "coverage": use.coverage}
