"""The cards, the timeline and the tree, which the overview and a job share."""

from dataclasses import replace
from itertools import pairwise
from typing import Any

from gpuledger.findings import Finding, Findings, wording
from gpuledger.findings import document as parts
from gpuledger.ledger import job_document as job_tables
from gpuledger.ledger import lines, ratios, report_document
from gpuledger.ledger.results import LEAVES, Figures, Group, JobReport, Period, Report
from gpuledger.ledger.serving import document
from gpuledger.ledger.training import document as training
from gpuledger.records.times import iso_utc
from gpuledger.render import dates, numbers
from gpuledger.render.charts import heat as heat_chart
from gpuledger.render.charts.heat import step_names
from gpuledger.render.charts.spark import spark
from gpuledger.render.charts.timeline import timeline
from gpuledger.render.document import Table
from gpuledger.render.sections import Section
from gpuledger.service.frame import Frame, Links, anchor, linked
from gpuledger.service.results import Band, Heat, JobDetail, JobList, Overview

_RATIOS = {label: name for name, label in ratios.LABELS.items()}
_AMOUNTS = {"Held": "allocated", "Idle": "idle"}


def figures(
    total: Figures, periods: list[Period], timezone: str, currency: str, *, held_only: bool = False
) -> dict[str, Any]:
    cards = ratios.key_figures(total, held_only=held_only)
    if len(cards) < 4 and total.gpu_hours["allocated"]:
        cards = [*(_amount(label, total, currency) for label in _AMOUNTS), *cards]
    edges = [*(period.start for period in periods), *(period.end for period in periods[-1:])]
    names = step_names(edges, timezone) if periods else []
    return {
        "total": total,
        "cards": [
            (card, spark(periods, _shares(card.label, periods)), _AMOUNTS.get(card.label))
            for card in cards
        ],
        "tree": lines.tree(total, currency, lines.names(total, held_only=held_only)),
        "priced": lines.priced(total),
        "timeline": timeline(periods, timezone),
        "timeline_steps": [
            (period.start.timestamp(), period.end.timestamp(), f"{name}|{_tip(period)}")
            for period, name in zip(periods, names, strict=True)
        ],
    }


def _amount(label: str, total: Figures, currency: str) -> ratios.KeyFigure:
    line = _AMOUNTS[label]
    note = f"GPU-hours {'held' if line == 'allocated' else 'with no kernel running'}"
    if not lines.measured(total, line):
        return ratios.KeyFigure(label, numbers.UNKNOWN, ("needs telemetry",))
    if total.cost[line] is None:
        return ratios.KeyFigure(label, lines.hours(total, line), (note,))
    note = f"{lines.hours(total, line)} {note}"
    return ratios.KeyFigure(label, lines.cost(total, line, currency), (note,))


def _shares(label: str, periods: list[Period]) -> list[float | None]:
    """Amounts are drawn against the most GPUs that were held."""
    if label in _RATIOS:
        return [period.figures.ratios[_RATIOS[label]] for period in periods]
    line = _AMOUNTS[label]
    most = max((_mean_gpus(period, "allocated") or 0 for period in periods), default=0) or 1
    return [
        gpus / most if gpus is not None and lines.measured(period.figures, line) else None
        for period in periods
        for gpus in [_mean_gpus(period, line)]
    ]


def _mean_gpus(period: Period, line: str) -> float | None:
    hours, length_s = period.figures.gpu_hours[line], (period.end - period.start).total_seconds()
    if period.unrecorded and not hours:
        return None
    return hours * 3600 / length_s if hours is not None and length_s else None


def _tip(period: Period) -> str:
    means = ((leaf, _mean_gpus(period, leaf)) for leaf in LEAVES)
    tip = "|".join(f"{leaf}: {numbers.quantity(gpus)}" for leaf, gpus in means if gpus)
    return tip or "unrecorded: unknown" * period.unrecorded


def heat_map(links: Links, heat: Heat, show: str) -> dict[str, Any]:
    names = heat_chart.step_names(heat.edges, heat.timezone)
    return {
        "show": show,
        "members": heat.members,
        "shown": sum(band.count for band in heat.bands),
        "per_row": max((band.count for band in heat.bands), default=1),
        "legend": heat_chart.legend(show),
        "ticks": heat_chart.ticks(heat.edges, heat.timezone),
        "steps": [
            (start.timestamp(), end.timestamp(), name)
            for (start, end), name in zip(pairwise(heat.edges), names, strict=True)
        ],
        "rows": [
            {
                "name": band.first if band.count == 1 else f"{band.first} – {band.last}",
                "cluster": band.cluster,
                "address": _band_address(links, band),
                "value": ratios.cell(band.total, show),
                "summary": heat_chart.tip(band.total).replace("|", ", "),
                "cells": zip(
                    heat_chart.cells(band.cells, heat.edges, show),
                    [step for step, cell in enumerate(band.cells) if cell],
                    strict=True,
                ),
            }
            for band in heat.bands
        ],
    }


def _band_address(links: Links, band: Band) -> str | None:
    if band.count > 1:
        return links.here(offset=band.offset, count=band.count)
    if links.page == "job":
        return None
    return links.to("jobs", node=band.first, **({"cluster": band.cluster} if band.cluster else {}))


JOBS_ON_OVERVIEW, JOBS_PER_PAGE = 8, 50
_MOST_GROUPS, _MOST_GPUS = 200, 256
_GROUPINGS = ("team", "user", "project", "queue", "kind", "gpu_model", "day")
_SORTS = {"GPU-hours": "gpu_hours", "idle cost": "idle", "idle hours": "idle", "MFU": "mfu"}


def overview(frame: Frame, found: Overview, costliest: JobList) -> str:
    report = found.report
    table = report_document.group_table(report, report.groups, report.by, _MOST_GROUPS)
    addresses = [_group_address(frame.links, group) for group in report.groups[:_MOST_GROUPS]]
    return frame.render(
        "overview",
        **figures(report.total, report.timeline, report.timezone, report.currency),
        report=report,
        period=dates.period(report.start, report.end, report.timezone),
        headline=report_document.headline(report),
        losses=report_document.losses(report),
        effective_hour_costs=report_document.effective_hour_costs(report),
        groupings=_GROUPINGS,
        groups=linked(table, addresses),
        jobs=_job_table(frame.links, costliest),
        job_count=costliest.total,
        sections=sections(found),
    )


def jobs(frame: Frame, found: JobList, sort: str, offset: int) -> str:
    table = _job_table(frame.links, found)
    sorts = {label: _SORTS.get(label, label) for label in table.header[1:]}
    sorted_by = next((label for label, name in sorts.items() if name == sort), "GPU-hours")
    upwards = sort in ("activity", "coverage", "mfu")
    arrows = {sorted_by: " ↑" if upwards else " ↓"}
    header = [
        anchor(label + arrows.get(label, ""), frame.links.restart(sort=name))
        for label, name in sorts.items()
    ]
    return frame.render(
        "jobs",
        period=dates.period(found.start, found.end, found.timezone),
        table=replace(table, header=[table.header[0], *header]),
        sorted_by=sorted_by,
        upwards=upwards,
        page=(offset, JOBS_PER_PAGE, found.total),
    )


def job(frame: Frame, detail: JobDetail, show: str) -> str:
    report, held = detail.report, detail.report.job.figures
    return frame.render(
        "job",
        **figures(held, report.timeline, report.timezone, report.currency, held_only=True),
        report=report,
        title=job_tables.title(report),
        part=_part_of_job(frame.links, report),
        headline=job_tables.headline(report),
        facts=job_tables.facts(report),
        attempts=job_tables.attempt_table(report),
        gpus=linked(job_tables.gpu_table(report, _MOST_GPUS)),
        heat=detail.heat and heat_map(frame.links, detail.heat, show),
        found=detail.findings,
        words=wording,
        sections=sections(detail),
    )


def nodes(frame: Frame, heat: Heat, show: str) -> str:
    period = dates.period(heat.edges[0], heat.edges[-1], heat.timezone)
    return frame.render("nodes", period=period, heat=heat_map(frame.links, heat, show))


def sections(of: Overview | JobDetail) -> list[Section]:
    parts = training.section(of.report), document.section(of.services, of.report.currency)
    return list(filter(None, parts))


def _part_of_job(links: Links, report: JobReport) -> tuple[str, str] | None:
    """Where the address cuts the job short: the time that is shown, and the address of it all."""
    ran = [attempt for attempt in report.attempts if attempt.start]
    if not (report.timeline and ran):
        return None
    start, end, last_end = report.timeline[0].start, report.timeline[-1].end, ran[-1].end
    if not links.value("start") and (not links.value("end") or (last_end and last_end <= end)):
        return None
    whole = links.job(
        report.job.job_id, report.job.cluster, iso_utc(last_end) if last_end else None
    )
    return dates.period(start, end, report.timezone), whole


def _group_address(links: Links, group: Group) -> str | None:
    if None in group.key.values():
        return None
    if list(group.key) == ["job"]:
        return links.job(group.key["job"] or "")
    return links.to("jobs" if "user" in group.key else "", **group.key)


def _job_table(links: Links, found: JobList) -> Table:
    listed = [one.job for one in found.jobs]
    if not listed:
        return Table(["job"], [])
    priced = next((one for one in listed if lines.priced(one.figures)), listed[0]).figures
    report = Report(
        found.start, found.end, found.timezone, found.currency, priced, costliest_jobs=listed
    )
    addresses: list[str | None] = [
        links.job(one.job.job_id, one.job.cluster, iso_utc(one.before) if one.before else None)
        for one in found.jobs
    ]
    return linked(report_document.job_table(report), addresses)


PER_PAGE = 25


def findings(
    frame: Frame, found: Findings, listed: list[Finding], warnings: list[str], offset: int
) -> str:
    priced = found.total.cost is not None
    worth = {name: (of.cost if priced else of.gpu_hours) or 0 for name, of in found.kinds.items()}
    most = max(worth.values(), default=0)
    return frame.render(
        "findings",
        found=found,
        words=wording,
        period=dates.period(found.start, found.end, found.timezone),
        kinds=[
            {
                "name": name,
                "count": found.kinds[name].findings,
                "share": value / most if most else 0,
                "amount": numbers.money(value, found.currency, most)
                if priced
                else numbers.quantity(value, "h"),
            }
            for name, value in sorted(worth.items(), key=lambda pair: -pair[1])
        ],
        causes=parts.cause_table(found),
        kind=frame.links.value("finding"),
        listed=listed[offset:][:PER_PAGE],
        page=(offset, PER_PAGE, len(listed)),
        warnings=warnings,
    )
