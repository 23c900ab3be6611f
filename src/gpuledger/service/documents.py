"""The dashboard's pages of the ledger and of findings: the commands' documents, with links."""

import re
from collections.abc import Sequence
from dataclasses import replace
from zoneinfo import ZoneInfo

from gpuledger.findings import Finding, Findings, Habit
from gpuledger.findings.document import findings_document, job_part
from gpuledger.findings.habits.document import fixed_habits, fixed_table, issue, open_habits, saved
from gpuledger.findings.wording import kind_name
from gpuledger.ledger import lines
from gpuledger.ledger.heat import Heat
from gpuledger.ledger.job_document import job_document
from gpuledger.ledger.job_list import JobList
from gpuledger.ledger.keys import KEYS, TIME_KEYS
from gpuledger.ledger.periods import kept_spans
from gpuledger.ledger.report_document import job_table, report_document
from gpuledger.ledger.results import Group, JobReport, Report
from gpuledger.ledger.serving.document import serving_part
from gpuledger.ledger.training.document import training_part
from gpuledger.ledger.wording import keys_name, only_where
from gpuledger.records.times import Window, from_ms, iso_utc, to_ms
from gpuledger.render import dates
from gpuledger.render.document import (
    Block,
    Blocks,
    Controls,
    Document,
    Facts,
    Figures,
    Headline,
    Issues,
    Section,
    Span,
    Table,
    Terms,
    Text,
    Warnings,
)
from gpuledger.render.numbers import counted, percent
from gpuledger.review.document import review_part
from gpuledger.review.verdict import Review
from gpuledger.service.answers import JobDetail, Overview
from gpuledger.service.controls import Extras, choices, download, link, linked, pager, with_extras
from gpuledger.service.dismissing import Desk
from gpuledger.service.frame import NO_WINDOW, Frame, Links
from gpuledger.service.heat_map import heat_section, outage_section
from gpuledger.service.search import job_table as found_jobs
from gpuledger.service.viewer import Viewer

JOBS_ON_OVERVIEW, JOBS_PER_PAGE, FINDINGS_PER_PAGE = 8, 50, 25
_GROUPINGS = [key for key in KEYS if key not in ("job", "node")]  # those have pages
_SORTS = {"GPU-hours": "gpu_hours", "idle cost": "idle", "idle hours": "idle", "MFU": "mfu"}
_LINKED_FACTS = ("team", "user", "queue")
_MOST_NAMESAKES = 20
_OF_NAMESAKES = re.compile("jobs have had (the|this) id")
_DRAG = Controls(["Drag to zoom"], "drag")
_WIDEN = "Try a longer window, or fewer filters."


def parts(of: Overview | JobDetail) -> list[Document]:
    """What findings, training logs and serving metrics add to a report or a job."""
    found = job_part(of.findings) if isinstance(of, JobDetail) and of.findings else None
    causes = of.causes.document() if of.causes else None
    added = found, causes, training_part(of.report), serving_part(of.services, of.report.currency)
    return list(filter(None, added))


def overview(
    frame: Frame, found: Overview, costliest: JobList, months: Section | None, *, own: bool
) -> str:
    """`own`: it is of the viewer's own jobs, of which `costliest` has the latest."""
    links, team = frame.links, frame.one_team()
    listed = [one.job for one in costliest.jobs]
    # The frame says that the data is generated, and shows the filters.
    report = replace(found.report, costliest_jobs=listed, generated=False, where={})
    report = replace(report, progress=None, effective_hour_cost={}) if own else report
    groupings = {keys_name([key]): links.here(by=key) + "#groups" for key in _GROUPINGS}
    # The script fills it in, since findings take longest to work out.
    to_findings = link("All findings →", links.to("findings"))
    first = Section("What to fix first", [Issues([])], name="first", controls=[to_findings])
    to_jobs = link(f"All {costliest.total:,} →", links.to("jobs", sort="latest" if own else None))
    extras = {
        "timeline": Extras([_DRAG, download(links.download("report", by="day"))]),
        "ledger": Extras([download(links.download("report"))]),
        "groups": Extras(
            [
                choices("Group by", groupings, keys_name(report.by)),
                download(links.download("report", by=report.by)),
            ],
            [_group_address(frame, report, group) for group in report.groups],
        ),
        "jobs": Extras(
            [to_jobs, download(links.download("jobs"))], _job_addresses(links, costliest)
        ),
    }
    document = report_document(report, parts(found))

    def blocks(page: bool) -> Blocks:
        hours, given = report.total.gpu_hours, list(document.blocks(page))
        sections = {block.name: block for block in given if isinstance(block, Section)}
        latest = sections.get("jobs") if own else None
        for block in given:
            match block:
                case Headline() if own:
                    yield _own_headline(report, costliest.total, frame)
                case Headline() if hours["allocated"] == 0 and not hours["capacity"]:
                    yield replace(block, lead=[_WIDEN])
                case Figures(answers=True):
                    yield _with_owner_link(links, block, report)
                case Section(name="timeline"):
                    yield latest and replace(latest, title="Your latest jobs")
                    yield None if own else months
                    yield first if listed else None
                    yield from (block, months if own else None)
                case _ if block is not latest:
                    yield block

    shown = with_extras(replace(document, blocks=blocks), extras)
    if own:
        return frame.page(shown, "Your jobs", [Span(frame.user or ""), f" · {document.subtitle}"])
    if team is None:
        return frame.page(shown, "Overview")
    return frame.page(shown, f"Team {team}", [Span(f"Team {team}"), f" · {document.subtitle}"])


def _own_headline(report: Report, count: int, frame: Frame) -> Headline:
    total = report.total
    if not count:
        widen = _WIDEN if frame.links.shared() else "A job shows here once it has started."
        return Headline("None of your jobs held a GPU in this period.", [widen])
    held = f"{lines.hours(total, 'allocated')} GPU-hours"
    if total.cost["allocated"] is not None:
        held += f" ({lines.cost(total, 'allocated', report.currency)})"
    if total.gpu_hours["allocated"] is None:
        held = "GPUs"
    idle = (
        f", and {percent(share)} of that sat idle" if (share := lines.share(total, "idle")) else ""
    )
    return Headline(f"Your {counted(count, 'job')} held {held}{idle}.")


def _with_owner_link(links: Links, answers: Figures, report: Report) -> Figures:
    """The team or user that wasted most leads to its findings."""
    math, waste, change = answers.figures
    if report.progress and waste.value in report.progress.now.owners:
        address = links.to("findings", **{report.progress.owner_key: waste.value})
        waste = replace(waste, value=Span(waste.value, link=address))
    return replace(answers, figures=[math, waste, change])


def jobs(
    frame: Frame,
    found: JobList,
    sort: str,
    offset: int,
    warnings: Sequence[str],
    heat: Heat | None,
) -> str:
    """`heat` is of the nodes that a filter names."""
    links, count = frame.links, found.total
    table = job_table([one.job for one in found.jobs], found.currency)
    sorts = {label: _SORTS.get(label, label) for label in table.header[1:]}
    sorted_by = next((label for label, name in sorts.items() if name == sort), "GPU-hours")
    sorted_by = "time" if sort == "latest" else sorted_by
    upwards = sort in ("activity", "coverage", "mfu")
    order = "lowest" if upwards else "highest"
    arrows = {sorted_by: " ↑" if upwards else " ↓"}
    header = [
        Span(label + arrows.get(label, ""), link=links.restart(sort=name))
        for label, name in sorts.items()
    ]
    latest = Span(f"latest job{' ↓' * (sort == 'latest')}", link=links.restart(sort="latest"))
    shown = linked(replace(table, header=[latest, *header]), _job_addresses(links, found))
    listing = Section(
        "The latest first" if sort == "latest" else f"By {sorted_by}, {order} first",
        [shown if found.jobs else None, pager(links, offset, JOBS_PER_PAGE, count)],
        controls=[download(links.download("jobs", sort=links.value("sort") or None))],
    )
    headline = Headline("No job on record held GPUs here.", [_WIDEN])
    if count:
        inside = "Figures are for each job’s time inside this window."
        headline = Headline(f"{counted(count, 'job')} held GPUs.", [inside])
    period = dates.period(found.start, found.end, found.timezone)
    sections = [outage_section(links, heat) if heat else None, listing if count else None]
    return _list_page(frame, "Jobs", period, headline, sections, warnings)


def nodes(frame: Frame, heat: Heat, show: str, warnings: Sequence[str]) -> str:
    links, count = frame.links, heat.members
    period = dates.period(heat.edges[0], heat.edges[-1], heat.timezone)
    if not count:
        headline = Headline("No node has any time here.", [_WIDEN])
        return _list_page(frame, "Nodes", period, headline, [], warnings)
    lead = (
        "" if frame.teams is None else f"Only your{' team’s' * bool(frame.teams)} time is drawn. "
    )
    lead += "Open a node, or one of its cells, to see the jobs that ran there."
    headline = Headline(f"{counted(count, 'node')}, over time", [lead])
    by_day = download(links.download("report", by="cluster,node,day"))
    section = heat_section("Node by time", links, heat, show, by_day)
    return _list_page(
        frame, "Nodes", period, headline, [section, outage_section(links, heat)], warnings
    )


def _list_page(
    frame: Frame,
    title: str,
    period: str,
    headline: Headline,
    sections: Sequence[Section | None],
    warnings: Sequence[str],
) -> str:
    blocks = [headline, Warnings(), *sections]
    document = Document(
        title, lambda _: blocks, warnings=warnings, subtitle=period, labels=lines.LABELS
    )
    return frame.page(document, title)


def job(frame: Frame, detail: JobDetail, review: Review, show: str) -> str:
    links, report, heat = frame.links, detail.report, detail.heat
    first = review_part(review, report, lambda task: links.job(task, report.job.cluster))
    # The page links to the other jobs of its id, where the command names an option.
    told = [text for text in report.warnings if not _OF_NAMESAKES.search(text)]
    document = job_document(replace(report, warnings=told), [first, *parts(detail)])

    def blocks(page: bool) -> Blocks:
        for block in document.blocks(page):
            if isinstance(block, Facts):
                yield _part_of_job(links, report)
                owners = {
                    name: Span(value, link=_owner_address(frame, report, name, value))
                    for name, value in block.values.items()
                    if name in _LINKED_FACTS
                }
                block = Facts({**block.values, **owners})
            if isinstance(block, Terms) and detail.namesakes:
                others = found_jobs(frame, detail.namesakes[:_MOST_NAMESAKES])
                yield Section("Other jobs that have had this id", [others], name="namesakes")
            yield block
            if isinstance(block, Facts) and detail.namesakes:
                count = counted(len(detail.namesakes), "other job")
                yield Text(
                    ["This id has also been that of ", Span(count, link="#namesakes"), "."], "note"
                )

    by_gpu = [heat_section("Each GPU over time", links, heat, show)] if heat and heat.bands else []
    to_csv = Extras([download(links.download("job"))])
    extras = {"timeline": Extras([_DRAG], after=by_gpu), "ledger": to_csv, "gpus": to_csv}
    kept = ", ".join(filter(None, ["Jobs", frame.window_name(), only_where(links.where())]))
    eyebrow = [Span(kept, link=links.to("jobs")), f" › {report.job.job_id}"]
    return frame.page(
        with_extras(replace(document, blocks=blocks), extras), document.title, eyebrow
    )


def findings(
    frame: Frame,
    found: Findings,
    listed: list[Finding],
    warnings: list[str],
    offset: int,
    desk: Desk,
) -> str:
    """`listed` are those of the kind that was asked for, or all."""
    links, kind = frame.links, frame.links.value("finding")
    on_page = listed[offset:][:FINDINGS_PER_PAGE]
    leading = [] if kind or offset else found.habits
    document = findings_document(replace(found, findings=on_page, habits=leading), warnings)
    viewer = Viewer(frame.teams, frame.user)
    to_dismissals = link("Dismissals", links.to("dismissals"))
    of_kinds = {kind_name(name): links.restart(finding=name) for name in found.kinds}

    def blocks(page: bool) -> Blocks:
        for block in document.blocks(page):
            match block:
                case Section(name="habits", blocks=[Issues() as issues, *more]):
                    every = open_habits(found)
                    shown = _habit_issues(frame, found, every[: len(issues.issues)], desk)
                    to_all = _to_habits(links, "open", f"All {len(every):,} habits")
                    yield replace(block, blocks=[shown, to_all if more else None])
                case Section(name="fixed", blocks=[Table() as table]) if table.notes:
                    count = len(fixed_habits(found))
                    to_all = _to_habits(links, "fixed", f"All {count:,} fixed habits")
                    yield replace(block, blocks=[replace(table, notes=()), to_all])
                case Section(name="dismissed"):
                    yield replace(block, controls=[to_dismissals])
                case Section(name="causes", blocks=[Table() as table]):
                    addresses = [
                        of_kinds.get(row.cells[0]) if row.depth else None for row in table.rows
                    ]
                    yield replace(block, blocks=[linked(table, addresses)])
                case Section(name="findings", blocks=[issues, *_]):
                    shown = linked(issues, [_finding_address(links, one) for one in on_page])
                    shown = desk.offered(viewer, shown, on_page, links)
                    all_kinds = [link("Show all kinds", links.restart(finding=None))] * bool(kind)
                    yield replace(
                        block,
                        title=kind_name(kind) if kind else block.title,
                        blocks=[shown, pager(links, offset, FINDINGS_PER_PAGE, len(listed))],
                        controls=[*all_kinds, to_dismissals, download(links.download("findings"))],
                    )
                case _:
                    yield block

    return frame.page(replace(document, blocks=blocks), "Findings")


def habits(
    frame: Frame, found: Findings, warnings: list[str], offset: int, desk: Desk, *, fixed: bool
) -> str:
    """All the habits that are fixed, or all the others, a page at a time."""
    links, shown = frame.links, None
    listed = fixed_habits(found) if fixed else [h for h in found.habits if h.state != "fixed"]
    if on_page := listed[offset:][:FINDINGS_PER_PAGE]:
        shown = (
            fixed_table(on_page, found.currency)
            if fixed
            else _habit_issues(frame, found, on_page, desk)
        )
    section = Section(
        "Those that saved most first" if fixed else "The costliest first",
        [shown, pager(links, offset, FINDINGS_PER_PAGE, len(listed))],
        name="fixed" if fixed else "habits",
        controls=[link("All findings", links.to("findings"))],
    )
    count = f"{counted(len(listed), 'habit')} {'fixed' if fixed else 'to fix'}"
    period = dates.period(found.start, found.end, found.timezone)
    headline = Headline(count, [saved(found)])
    return _list_page(frame, "Habits", period, headline, [section], warnings)


def _to_habits(links: Links, which: str, text: str) -> Controls:
    return Controls([Span(f"{text} →", link=links.restart(habits=which))], "pager")


def _habit_issues(
    frame: Frame, found: Findings, listed: Sequence[Habit], desk: Desk
) -> Block | str | None:
    """Each with a link to its costliest job, and one to dismiss it."""
    issues = Issues([issue(habit, found.currency) for habit in listed])
    addresses = [_finding_address(frame.links, habit.example) for habit in listed]
    viewer = Viewer(frame.teams, frame.user)
    return desk.offered(viewer, linked(issues, addresses), listed, frame.links)


def _part_of_job(links: Links, report: JobReport) -> Text | None:
    """Where the address cuts the job short: the time that is shown, and a link to all of it."""
    ran = [attempt for attempt in report.attempts if attempt.start]
    if not (report.timeline and ran):
        return None
    start, end, last_end = report.timeline[0].start, report.timeline[-1].end, ran[-1].end
    if not links.value("start") and (not links.value("end") or (last_end and last_end <= end)):
        return None
    whole = links.job(
        report.job.job_id, report.job.cluster, iso_utc(last_end) if last_end else None
    )
    shown = f"Figures are for {dates.period(start, end, report.timezone)} only. "
    return Text([shown, Span("Show the whole job", link=whole)], "warning")


def _owner_address(frame: Frame, report: JobReport, key: str, value: str) -> str:
    """The overview of a job's team, user or queue. A lead's own job may be in another's team."""
    changes: dict[str, object] = {key: value}
    if frame.teams and (report.job.team or "unknown") not in frame.teams:
        changes = {"team": None, "user": frame.user} | changes
    return frame.links.to("", **changes)


def _group_address(frame: Frame, report: Report, group: Group) -> str | None:
    """A day, week or month becomes the window, as far as the row counts it."""
    links, key = frame.links, {name: value for name, value in group.key.items() if value}
    if len(key) < len(group.key):
        return None
    if list(key) == ["job"]:
        return links.job(key["job"]) if key["job"] != "unknown" else None
    changes: dict[str, object] = dict(key)
    window, where = Window(to_ms(report.start), to_ms(report.end)), {k: [v] for k, v in key.items()}
    if key.keys() & {*TIME_KEYS} and (spans := kept_spans(window, ZoneInfo(frame.timezone), where)):
        edges = from_ms(spans[0].start_ms), from_ms(spans[-1].end_ms)
        changes |= dict.fromkeys(TIME_KEYS) | NO_WINDOW | frame.window_of(*edges)
    return links.to("jobs" if "user" in key else "", **changes)


def _job_addresses(links: Links, found: JobList) -> list[str | None]:
    return [
        links.job(one.job.job_id, one.job.cluster, iso_utc(one.before) if one.before else None)
        if one.job.job_id != "unknown"
        else None
        for one in found.jobs
    ]


def _finding_address(links: Links, finding: Finding | None) -> str | None:
    if finding is None:
        return None
    if finding.node:
        return links.to("jobs", node=finding.node)
    return links.job(finding.job_id, finding.cluster) if finding.job_id else None
