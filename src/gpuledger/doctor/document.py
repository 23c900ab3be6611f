"""The doctor's checks, each with its cure."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from rich.console import Console

from gpuledger.render.screen import Screen
from gpuledger.sources.live import Check

_STYLES = {"ok": "green", "warning": "yellow", "problem": "bold red"}
_MOST_NAMES = 8
_INDENT = " " * 11


@dataclass(frozen=True)
class Diagnosis:
    checks: dict[str, list[Check]]  # by source
    starter: str | None = None  # a gpuledger.yaml

    def count(self, status: str) -> int:
        return sum(check.status == status for checks in self.checks.values() for check in checks)


def listing(names: Sequence[str]) -> str:
    more = len(names) - _MOST_NAMES
    return ", ".join(names[:_MOST_NAMES]) + (f" and {more:,} more" if more > 0 else "")


def draw(diagnosis: Diagnosis, console: Console) -> None:
    screen = Screen(console)
    for source, checks in diagnosis.checks.items():
        screen.say(source, "bold")
        for check in checks:
            lead = screen.text(f"  {check.status:<9}", _STYLES[check.status])
            screen.say(f"{check.subject}: {check.finding}", lead=lead)
            cure, *to_copy = check.cure.split("\n")
            screen.say(cure, "cyan", lead=screen.text(f"{_INDENT}cure: ", "cyan"))
            for line in to_copy:  # never wrapped
                screen.line(screen.text(_INDENT + line))
        screen.line()
    counts = [(diagnosis.count(status), status) for status in ("problem", "warning")]
    summary = ", ".join(f"{n or 'no'} {status}{'s' * (n != 1)}" for n, status in counts)
    screen.say(f"{summary.capitalize()}.", "bold")
    if diagnosis.starter:
        screen.say("Save this as gpuledger.yaml, then run doctor again to test each source:")
        screen.line()
        for line in diagnosis.starter.splitlines():
            screen.line(screen.text(line))


def as_rows(diagnosis: Diagnosis) -> list[dict[str, Any]]:
    return [
        {"source": source, **asdict(check), "cure": check.cure or None}
        for source, checks in diagnosis.checks.items()
        for check in checks
    ]


def as_json(diagnosis: Diagnosis) -> dict[str, Any]:
    return {"checks": as_rows(diagnosis), "starter_config": diagnosis.starter}
