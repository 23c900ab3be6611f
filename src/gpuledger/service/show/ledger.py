"""The overview, the list of jobs, one job, and the nodes."""

from dataclasses import replace

from gpuledger.findings.show import words
from gpuledger.ledger.results import Group, JobReport, Report
from gpuledger.ledger.serving import document
from gpuledger.ledger.show import lines
from gpuledger.ledger.show.job import tables as job_tables
from gpuledger.ledger.show.report import groups, headline
from gpuledger.ledger.training import document as training
from gpuledger.records.times import iso_utc
from gpuledger.render import dates
from gpuledger.render.sections import Section
from gpuledger.render.tables import Table
from gpuledger.service.show.figures import figures
from gpuledger.service.show.frame import Frame
from gpuledger.service.show.heat import heat_map
from gpuledger.service.show.links import Links, anchor, linked
from gpuledger.service.show.results import Heat, JobDetail, JobList, Overview

JOBS_ON_OVERVIEW, JOBS_PER_PAGE = 8, 50
_MOST_GROUPS, _MOST_GPUS = 200, 256
_GROUPINGS = ("team", "user", "project", "queue", "kind", "gpu_model", "day")
_SORTS = {"GPU-hours": "gpu_hours", "idle cost": "idle", "idle hours": "idle", "MFU": "mfu"}


def overview(frame: Frame, found: Overview, costliest: JobList) -> str:
    report = found.report
    table = groups.group_table(report, report.groups, report.by, _MOST_GROUPS)
    addresses = [_group_address(frame.links, group) for group in report.groups[:_MOST_GROUPS]]
    return frame.render(
        "overview",
        **figures(report.total, report.timeline, report.timezone, report.currency),
        report=report,
        period=dates.period(report.start, report.end, report.timezone),
        headline=headline.headline(report),
        losses=headline.losses(report),
        effective_hour_costs=headline.effective_hour_costs(report),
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
        words=words,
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
    return linked(groups.job_table(report), addresses)
