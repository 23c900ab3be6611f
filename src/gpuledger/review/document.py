"""A review as a part of the job's document."""

from collections.abc import Callable, Iterator
from dataclasses import asdict
from functools import partial
from typing import Any

from gpuledger.ledger import export, lines, ratios
from gpuledger.ledger.job import natural_order
from gpuledger.ledger.results import JobReport
from gpuledger.records.times import from_ms, iso_utc
from gpuledger.render import dates, numbers
from gpuledger.render.document import (
    Blocks,
    Document,
    Headline,
    Listing,
    Row,
    Section,
    Span,
    Table,
    Text,
    more_note,
)
from gpuledger.render.numbers import DASH, UNKNOWN, quantity
from gpuledger.review.needs import SHORTEST_JUDGED_S, Need, Needs
from gpuledger.review.verdict import Review, task_counts

Link = Callable[[str], str | None]  # to the page of a task, by its id

_MOST_TASKS, _MOST_TASKS_ON_PAGE = 20, 500


def review_part(found: Review, report: JobReport, link: Link = lambda _: None) -> Document:
    """Its Headline's lead, and its section `request`, open the job's document."""
    return Document(
        "Review", partial(_blocks, found, report, link), partial(_as_json, found, report)
    )


def _as_json(found: Review, report: JobReport) -> dict[str, Any]:
    figures = {task.job_id: export.nested(task.figures) for task in report.tasks}
    return {
        "verdict": found.verdict,
        "wasteful": found.is_wasteful,
        "resources": asdict(found.needs) if found.needs else None,
        "next_request": found.request,
        "waiting": [
            {
                "job_id": one.job_id,
                "reason": one.reason,
                "why": one.why,
                "expected_start": one.expected_start_ms and iso_utc(from_ms(one.expected_start_ms)),
            }
            for one in found.waiting
        ],
        "task_counts": dict(task_counts(found.tasks)),
        "tasks": [
            {"job_id": job_id, "state": found.tasks[job_id], **figures.get(job_id, {})}
            for job_id in sorted(found.tasks, key=natural_order)
        ],
    }


def _blocks(found: Review, report: JobReport, link: Link, page: bool) -> Blocks:
    yield Headline("", [found.verdict])
    if found.needs and found.needs.time_s.used is not None:
        title = f"What each {found.unit} asked for and used" if found.unit else "Asked for and used"
        blocks = [_table(found, found.needs), *_request(found, found.needs)]
        yield Section(title, blocks, bare=not found.unit, name="request")
    if found.tasks:
        table = _task_table(found, report, link, _MOST_TASKS_ON_PAGE if page else _MOST_TASKS)
        yield Section("Tasks", [table], bare=True, name="tasks")


def _table(found: Review, needs: Needs) -> Table:
    each_node = " a node" * ((needs.nodes.asked or 1) > 1)
    rows: list[tuple[str, Need, Callable[[float], str], str]] = [
        ("GPU memory", needs.gpu_memory_mib, _size, " at its peak"),
        ("CPUs", needs.cpus, quantity, " on average"),
        (f"memory{each_node}", needs.memory_mib, _size, " at its peak"),
        ("time", needs.time_s, dates.duration, ""),
    ]
    cells = [
        [
            name,
            DASH if need.asked is None else spell(need.asked),
            UNKNOWN if need.used is None else spell(need.used) + how,
            _share(need),
        ]
        for name, need, spell, how in rows
    ]
    gpus, busy = needs.gpus, found.activity
    used = UNKNOWN if busy is None else f"{quantity(busy * (gpus.asked or 0))} on average"
    used = used if gpus.used is None else f"{quantity(gpus.used)} worked"
    first = ["GPUs", quantity(gpus.asked), used, DASH if busy is None else numbers.percent(busy)]
    cells = cells[1:] if gpus.asked == 0 else [first, *cells]
    header = ["", "asked for", "used so far" if found.is_running else "used", "share"]
    notes = [f"What was used is that of the {found.unit} that used most."] * bool(found.unit)
    return Table(header, [Row(row) for row in cells], notes, text_columns=3)


def _share(need: Need) -> str:
    return numbers.percent(need.used / need.asked) if need.asked and need.used is not None else DASH


def _size(mib: float | None) -> str:
    return quantity(mib / 1024, "GiB") if mib and mib >= 1024 else quantity(mib, "MiB")


def _request(found: Review, needs: Needs) -> Iterator[Text | Listing]:
    changes = [need for need in vars(needs).values() if need.next is not None]
    if found.request and changes:
        yield Listing("\n".join(["# Next time:", *found.request]))
    elif changes:
        advice = {
            "GPUs": needs.gpus.next and quantity(needs.gpus.next),
            "CPUs": needs.cpus.next and quantity(needs.cpus.next),
            "of memory": needs.memory_mib.next and _size(needs.memory_mib.next),
            "of time": needs.time_s.next and dates.duration(needs.time_s.next),
        }
        amounts = ", ".join(f"{amount} {name}" for name, amount in advice.items() if amount)
        yield Text(f"Next time, ask for {amounts}.")
    if any(need.next > (need.asked or need.next) for need in changes if need.next):
        yield Text("How much more it needs is not known. Keep within the cluster's limits.", "note")
    if needs.cpus.next and found.request and not any("cpus" in line for line in found.request):
        yield Text(f"{quantity(needs.cpus.next)} CPUs in all would do.")
    scaled = {"CPUs": needs.cpus, "memory": needs.memory_mib}
    unknown = " and ".join(name for name, one in scaled.items() if one.asked and one.used is None)
    if needs.gpus.next and unknown:
        yield Text(f"Its use of {unknown} is unknown. On fewer GPUs, it may need less.", "note")
    if found.request and not changes:
        why = "Nothing that was measured calls for a different request."
        if not found.has_completed:
            why = "A smaller request is advised only once a job has completed."
        elif (needs.time_s.used or 0) < SHORTEST_JUDGED_S:
            least = dates.duration(SHORTEST_JUDGED_S)
            why = f"A smaller request is advised only after {least} of running."
        yield Text(why, "note")


def _task_table(found: Review, report: JobReport, link: Link, most: int) -> Table:
    """Where they are too many, those that did not complete come first."""
    ids = sorted(found.tasks, key=natural_order)
    kept = set(sorted(ids, key=lambda i: (found.tasks[i] == "COMPLETED", "[" not in i))[:most])
    of_tasks = {task.job_id: task.figures for task in report.tasks}
    largest = max((one.gpu_hours.get("allocated") or 0 for one in of_tasks.values()), default=0)
    rows = []
    for job_id in filter(kept.__contains__, ids):
        cells = [
            Span(job_id, link=link(job_id) if job_id in of_tasks else None),
            found.tasks[job_id],
        ]
        if figures := of_tasks.get(job_id):
            amounts = [lines.hours(figures, "allocated", largest), ratios.cell(figures, "activity")]
            rows.append(Row([*cells, *amounts], lines.leaves(figures)))
        else:
            rows.append(Row([*cells, DASH, DASH]))
    notes = lines.footnotes(list(of_tasks.values()), len(of_tasks))
    notes += more_note(len(ids) - len(rows), "json")
    header = ["task", "state", "GPU-hours", "activity"]
    return Table(header, rows, notes, text_columns=2, bar_title=lines.BAR_TITLE)
