"""Habits and savings in words and blocks, for findings, reports, digests and messages."""

from collections.abc import Sequence

from gpuledger.findings import wording
from gpuledger.findings.results import Findings, Habit, Worth
from gpuledger.render import numbers
from gpuledger.render.document import Issue, Row, Table
from gpuledger.render.numbers import counted


def open_habits(found: Findings) -> list[Habit]:
    """Those yet to be fixed. None, if each is just one new finding, and so says nothing more."""
    listed = [habit for habit in found.habits if habit.state != "fixed"]
    says_more = any(habit.runs > 1 or habit.state != "new" for habit in found.habits)
    return listed if says_more else []


def fixed_habits(found: Findings) -> list[Habit]:
    """Those that saved most come first."""
    listed = [habit for habit in found.habits if habit.state == "fixed"]
    return sorted(listed, key=lambda habit: -habit.saved.gpu_hours)


def name_of(habit: Habit) -> str:
    if habit.name:
        return habit.name
    return wording.subject(habit.example) if habit.example and habit.runs == 1 else "unnamed work"


def state_of(habit: Habit) -> str:
    return "back after a fix" if habit.relapsed else habit.state


def line(habit: Habit) -> str:
    """`Unused GPUs: sweep of ana, 12 runs`."""
    whose = f"{name_of(habit)} of {habit.owner}"
    return f"{wording.kind_name(habit.kind)}: {whose}, {counted(habit.runs, 'run')}"


def issue(habit: Habit, currency: str) -> Issue:
    """One without a finding in the window has only savings from before it came back."""
    example, runs = habit.example, f"in {counted(habit.runs, 'run')}"
    evidence = [wording.evidence_line(example, thresholds=False) if example else ""]
    if example and example.job_id and habit.runs > 1:
        evidence.insert(0, f"The costliest was job {example.job_id}.")
    if habit.clean_runs:
        evidence.append(f"The {counted(habit.clean_runs, 'clean run')} since may yet be chance.")
    if habit.saved.gpu_hours:
        evidence.append(f"While it was fixed, it saved {worth(habit.saved, currency)}.")
    return Issue(
        wording.kind_name(habit.kind),
        wording.amount(habit, currency),
        name_of(habit),
        f"{habit.summary}, {runs} ({state_of(habit)})",
        habit.owner,
        " ".join(filter(None, evidence)),
        example.action if example else "",
    )


def fixed_table(habits: Sequence[Habit], currency: str) -> Table:
    costs = [habit.saved.cost for habit in habits if habit.saved.cost is not None]
    most_hours = max(habit.saved.gpu_hours for habit in habits)
    rows = [
        Row(
            [
                name_of(habit),
                habit.owner,
                wording.kind_name(habit.kind),
                f"{habit.clean_runs:,}",
                numbers.hours(habit.saved.gpu_hours, most_hours),
                *([numbers.money(habit.saved.cost, currency, max(costs))] if costs else []),
            ]
        )
        for habit in habits
    ]
    header = ["job name", "owner", "was", "clean runs", "GPU-hours saved", *["saved"] * bool(costs)]
    return Table(header, rows, text_columns=3)


def worth(of: Worth, currency: str) -> str:
    """`144 GPU-hours ($288.00)`."""
    hours = numbers.quantity(of.gpu_hours, "GPU-hours")
    return hours if of.cost is None else f"{hours} ({numbers.money(of.cost, currency)})"


def saved(found: Findings) -> str:
    """What was saved, and apart from it what is only possible; empty if nothing was saved."""
    if (savings := found.savings) is None:
        return ""
    parts = []
    if savings.fixed_habits or savings.by_fixes.gpu_hours:
        parts.append((savings.by_fixes, "by fixing habits"))
    if savings.reclaimed_jobs:
        parts.append(
            (savings.by_reclaim, f"by reclaiming {counted(savings.reclaimed_jobs, 'job')}")
        )
    if not parts:
        return ""
    each = " and ".join(f"{worth(part, found.currency)} {how}" for part, how in parts)
    total = f"{worth(savings.total, found.currency)}, of which " * (len(parts) > 1)
    possible = worth(found.possible, found.currency)
    return f"Saved: {total}{each}." + f" Still only possible: {possible}." * bool(
        found.total.findings
    )
