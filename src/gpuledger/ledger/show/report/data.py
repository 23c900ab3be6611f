"""A report as JSON and as flat rows."""

from collections.abc import Sequence
from typing import Any

from gpuledger.ledger.export import flat, nested, steps
from gpuledger.ledger.results import Group, Report
from gpuledger.records.caveats import Caveat, bearing_of
from gpuledger.records.times import iso_utc
from gpuledger.render import caveats
from gpuledger.render.sections import Section


def as_json(report: Report, sections: Sequence[Section] = ()) -> dict[str, Any]:
    data = {
        "window": {"start": iso_utc(report.start), "end": iso_utc(report.end)},
        "timezone": report.timezone,
        "currency": report.currency,
        "generated": report.generated,
        **nested(report.total),
        "effective_hour_cost": dict(report.effective_hour_cost),
        "groups": [{"key": dict(group.key), **nested(group.figures)} for group in report.groups],
        **{key: value for section in sections for key, value in section.json.items()},
        "next_steps": steps(report.next_steps),
        **caveats.as_json(report.warnings),
    }
    if report.comparison:
        data["comparison"] = as_json(report.comparison)
    return data


def all_warnings(report: Report) -> list[str]:
    """With those that only the compared period has."""
    of_other = report.comparison.warnings if report.comparison else []
    return report.warnings + [
        Caveat(f"In the compared period: {text}", bearing_of(text))
        for text in of_other
        if text not in report.warnings
    ]


def as_rows(report: Report) -> list[dict[str, Any]]:
    """A row for each group, or one for the total; then the same for the comparison."""
    window = {"window_start": iso_utc(report.start), "window_end": iso_utc(report.end)}
    groups = report.groups if report.by else [Group({}, report.total)]
    rows = [{**group.key, **window, **flat(group.figures)} for group in groups]
    return rows + (as_rows(report.comparison) if report.comparison else [])
