"""Whether jobs, nodes, telemetry, GPU models, rates and the configuration meet in the ledger."""

from collections.abc import Callable, Iterable, Iterator

from gpuledger.billing.checks import unpaid_credits
from gpuledger.billing.closed import closed_bills
from gpuledger.doctor.telemetry import host_names, metrics, numbering
from gpuledger.ledger import unmatched
from gpuledger.ledger.book import Book
from gpuledger.ledger.question import Question
from gpuledger.ledger.recorded import is_notable
from gpuledger.ledger.results import Report
from gpuledger.ledger.selection import Selection
from gpuledger.ledger.warnings import price_warnings
from gpuledger.ledger.wording import NODE_LISTS, listing
from gpuledger.records.times import DAWN_MS, Window, to_ms
from gpuledger.render import numbers
from gpuledger.render.dates import duration
from gpuledger.sources.live import Check

GOOD_COVERAGE, LEAST_COVERAGE = 0.95, 0.8
_UNKNOWN_CURES = {
    "gpus_unknown": "Add gres/gpu to AccountingStorageTRES in slurm.conf.",
    "gres_unknown": "Name their GRES gpu in gres.conf, or give those jobs as a jobs table.",
    "pod_gpus_unknown": "Run GPU Feature Discovery, and collect nodes and claims with the pods.",
}


def jobs(book: Book, report: Report) -> Iterator[Check]:
    """Whether it is known what jobs held."""
    held = report.total.gpu_hours["allocated"]
    if found := {
        code: ids for code in _UNKNOWN_CURES if (ids := _subjects_of_issue(book, report, code))
    }:
        for code, ids in found.items():
            finding = f"The GPUs of jobs {listing(ids)} are unknown."
            yield Check("jobs", "problem", finding, _UNKNOWN_CURES[code])
    elif held is None:
        cure = "Collect from Slurm or Kubernetes, or add a sacct export or a jobs table."
        yield Check("jobs", "problem", "There are no job records that say who held GPUs.", cure)
    elif _subjects_of_issue(book, report, "holders_inferred"):
        cure = "Collect from Slurm or Kubernetes, or add a jobs table."
        finding = "There are no job records, so who held each GPU is inferred from telemetry."
        yield Check("jobs", "warning", finding, cure)
    else:
        yield Check("jobs", "ok", f"Jobs held {numbers.quantity(held)} GPU-hours.")


def recorded_time(book: Book, report: Report) -> Iterator[Check]:
    window, recorded = Window(to_ms(report.start), to_ms(report.end)), book.recorded
    gaps = recorded.gaps(window)
    if report.total.gpu_hours["allocated"] is not None and is_notable(gaps, window):
        finding = f"The records do not cover {recorded.describe(gaps)}."
        yield Check("recorded time", "warning", finding, recorded.cure(gaps))


def nodes(book: Book, report: Report) -> Iterator[Check]:
    """Whether the capacity is known."""
    cure = f"Collect from the scheduler, or add {NODE_LISTS}."
    if (capacity := report.total.gpu_hours["capacity"]) is None:
        yield Check("nodes", "warning", "No node is listed, so occupancy is unknown.", cure)
    elif unlisted := _subjects_of_issue(book, report, "capacity_telemetry"):
        yield Check("nodes", "warning", f"The node lists lack {listing(unlisted)}.", cure)
    else:
        yield Check("nodes", "ok", f"Capacity is {numbers.quantity(capacity)} GPU-hours.")


def coverage(book: Book, report: Report) -> Iterator[Check]:
    """How much of the allocated time has telemetry."""
    if not report.total.gpu_hours["allocated"]:
        return
    share = report.total.ratios["coverage"] or 0.0
    finding = f"{numbers.percent(share, 1)} of allocated time has telemetry."
    if share >= GOOD_COVERAGE:
        yield Check("coverage", "ok", finding)
        return
    cure = " ".join(step.action for step in report.next_steps if step.line == "unmeasured")
    if _subjects_of_issue(book, report, "host_unmatched"):
        cure = "Fix the host names first."
    yield Check("coverage", "warning" if share >= LEAST_COVERAGE else "problem", finding, cure)


def retention(book: Book, report: Report) -> Iterator[Check]:
    """Whether telemetry begins late in the window."""
    start_ms, end_ms = to_ms(report.start), to_ms(report.end)
    first_ms = book.db.value("SELECT min(start_ms) FROM lanes")
    if first_ms is not None and first_ms - start_ms > (end_ms - start_ms) * (1 - GOOD_COVERAGE):
        late = duration((first_ms - start_ms) / 1000)
        yield Check(
            "retention",
            "warning",
            f"Telemetry begins {late} into the window. Earlier activity is unknown, not idle.",
            "Back-fill with `gpuledger collect --start` while the monitor still has it, or give "
            "reports a later --start.",
        )


def gpu_models(book: Book, report: Report) -> Iterator[Check]:
    known = [group.key["gpu_model"] or "unknown" for group in report.groups]
    if unknown := _subjects_of_issue(book, report, "model_unknown"):
        finding = f"The catalog lacks {listing(unknown)}, so peak and power rating are unknown."
        yield Check("GPU models", "problem", finding, "Add each under `gpus:` in gpuledger.yaml.")
    elif "unknown" in known:
        cure = (
            "Give GPUs a type in Slurm's Gres=, run GPU Feature Discovery on Kubernetes, or add "
            "`gpu_model` to a nodes table."
        )
        yield Check("GPU models", "warning", "Some GPUs have no stated model.", cure)
    elif known:
        yield Check("GPU models", "ok", f"{listing(known)}.")


def rates(book: Book, report: Report) -> Iterator[Check]:
    """Whether every GPU-hour has a price."""
    cure = "Set `rate` in gpuledger.yaml, or give --rate."
    window = Window(to_ms(report.start), to_ms(report.end))
    if any(step.line == "cost" for step in report.next_steps):
        yield Check("rates", "warning", "There is no rate, so costs are unknown.", cure)
    elif gaps := price_warnings(Selection.load(book, Question(where=report.where), window)):
        hours, cost = report.total.gpu_hours, report.total.cost
        unknown = any(hours[line] and cost[line] is None for line in ("capacity", "allocated"))
        cure = "Complete `rates` in gpuledger.yaml."
        yield Check("rates", "problem" if unknown else "warning", " ".join(gaps), cure)
    else:
        yield Check("rates", "ok", "Every GPU-hour has a price.")


def _subjects_of_issue(book: Book, report: Report, code: str) -> list[str]:
    rows = book.db.rows(
        """SELECT DISTINCT subject FROM doubts
        WHERE code = ? AND start_ms < ? AND end_ms > ? ORDER BY ALL""",
        [code, to_ms(report.end), to_ms(report.start)],
    )
    return [row["subject"] for row in rows]


# Each gets the open book and the window's report by GPU model.
CHECKS: list[Callable[[Book, Report], Iterable[Check]]] = [
    jobs,
    recorded_time,
    nodes,
    metrics,
    coverage,
    host_names,
    numbering,
    retention,
    gpu_models,
    rates,
]


_EFFECTS = {
    "budget": "so what it has spent is unknown",
    "quota": "and any share of it goes to a line of that name",
    "credit": "and it is paid to that name all the same",
    "outside tenant": "so no one is charged as that tenant",
}


def unmatched_entries(book: Book, report: Report) -> Iterator[Check]:
    """Entries of the configuration that fit no record, unless dated outside the window."""
    config, window = book.config, Window(to_ms(report.start), to_ms(report.end))
    credits = unpaid_credits(book, Window(DAWN_MS, window.end_ms), closed_bills(book.store))
    budgets = [budget for budget in config.budgets if budget.holds_in(window, book.zone)]
    found = [
        *unmatched.rates(book, window),
        *unmatched.prices(book, window),
        *unmatched.budgets(book, budgets),
        *unmatched.quotas(book),
        *unmatched.credits(book, credits),
    ]
    for one in found:
        place = f"{one.file}, line {one.line}: " if one.file else ""
        effect = "so bills cannot be closed" if one.blocks_closing else _EFFECTS[one.kind]
        is_dated = one.blocks_closing or one.kind == "budget"
        dating = ", or date it with `from` or `until`" if is_dated else ""
        yield Check(
            "configuration",
            "problem" if one.blocks_closing else "warning",
            f"{place}Nothing in the records has ever matched {one.name}, {effect}.",
            f"Correct the name, or remove the entry{dating}. `report --by KEY` lists the names.",
        )
    if config.location.file and not found:
        finding = (
            f"Every name in the prices and budgets of {config.location.file} is in the records."
        )
        yield Check("configuration", "ok", finding)
