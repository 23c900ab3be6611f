"""Energy on a terminal, and as data."""

from dataclasses import asdict
from typing import Any

from rich.console import Console

from gpuledger.billing.energy import Energy, EnergyUse
from gpuledger.ledger.show.report.groups import keys_name
from gpuledger.records.times import iso_utc
from gpuledger.render import caveats, dates, numbers
from gpuledger.render.screen import Screen
from gpuledger.render.tables import Row, Table, footnotes

_MOST_GROUPS = 40
_NOTE = "kWh are the GPUs' own, where power was read (coverage). Cost and CO2 include PUE."


def draw(energy: Energy, console: Console) -> None:
    screen = Screen(console)
    screen.say(f"Energy, {dates.period(energy.start, energy.end, energy.timezone)}", "bold")
    screen.table(table(energy))
    screen.footnotes(caveats.Caveats(energy.warnings))


def table(energy: Energy) -> Table:
    total = energy.total.drawn

    def row(name: str, use: EnergyUse) -> Row:
        cells = [numbers.hours(draw.kwh, total.kwh) for draw in (use.drawn, use.idle)]
        cells += [numbers.money(draw.cost, energy.currency, 1) for draw in (use.drawn, use.idle)]
        cells.append(numbers.hours(use.drawn.co2_kg, total.co2_kg))
        coverage = numbers.DASH if use.coverage is None else numbers.percent(use.coverage)
        return Row([name, *cells, coverage])

    rows = [row(_name(use), use) for use in energy.groups[:_MOST_GROUPS]]
    header = [keys_name(energy.by), "kWh", "idle kWh", "cost", "idle cost", "kg CO2", "coverage"]
    more = footnotes([], len(energy.groups) - len(rows))
    return Table(header, [*rows, row("Total", energy.total)], [*more, _NOTE])


def as_json(energy: Energy) -> dict[str, Any]:
    return {
        "window": {"start": iso_utc(energy.start), "end": iso_utc(energy.end)},
        "timezone": energy.timezone,
        "currency": energy.currency,
        **_figures(energy.total),
        "groups": [{"key": use.key, **_figures(use)} for use in energy.groups],
        **caveats.as_json(energy.warnings),
    }


def as_rows(energy: Energy) -> list[dict[str, Any]]:
    return [{**use.key, **_figures(use)} for use in energy.groups]


def _figures(use: EnergyUse) -> dict[str, float | None]:
    idle = {f"idle_{name}": value for name, value in asdict(use.idle).items()}
    return {**asdict(use.drawn), **idle, "coverage": use.coverage}


def _name(use: EnergyUse) -> str:
    parts = [value for value in use.key.values() if value is not None]
    return " / ".join([*parts, "(no job)"] if len(parts) < len(use.key) else parts)
