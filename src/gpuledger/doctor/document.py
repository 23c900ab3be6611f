"""The doctor's checks, each with its cure."""

from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

from gpuledger.doctor.starter import Starter
from gpuledger.render.document import (
    Blocks,
    Document,
    Listing,
    Section,
    Span,
    Style,
    Text,
)
from gpuledger.sources.live import Check

_STYLES: dict[str, Style] = {"ok": "good", "warning": "warning", "problem": "bad"}
_INDENT = 11  # of a finding, after its status


@dataclass(frozen=True)
class Diagnosis:
    checks: dict[str, list[Check]]  # by source
    starter: Starter | None = None
    has_failing_source: bool = False

    def count(self, status: str) -> int:
        return sum(check.status == status for checks in self.checks.values() for check in checks)


def document(diagnosis: Diagnosis) -> Document:
    return Document(
        "Doctor",
        lambda page: _blocks(diagnosis),
        json=partial(_json, diagnosis),
        rows=partial(_rows, diagnosis),
    )


def _json(diagnosis: Diagnosis) -> dict[str, Any]:
    starter = diagnosis.starter
    return {
        "checks": _rows(diagnosis),
        "starter_config": starter.config if starter else None,
        "install_steps": starter.steps if starter else None,
    }


def _blocks(diagnosis: Diagnosis) -> Blocks:
    for source, checks in diagnosis.checks.items():
        yield Section(source, [text for check in checks for text in _texts(check)])
    counts = [(diagnosis.count(status), status) for status in ("problem", "warning")]
    summary = ", ".join(f"{n or 'no'} {status}{'s' * (n != 1)}" for n, status in counts)
    yield Section("", [Text(f"{summary.capitalize()}.", "strong")])
    if diagnosis.starter and diagnosis.has_failing_source:  # it would scroll the cures away
        yield "Once the sources work, doctor also prints a gpuledger.yaml to start from."
    elif diagnosis.starter:
        yield "Save this as gpuledger.yaml, then run doctor again to test each source:"
        yield Listing(diagnosis.starter.config)
        yield "For a first report, run `gpuledger collect` and then `gpuledger report`."
        yield "To install the service with that file, run these in a clone of gpuledger:"
        yield Listing("\n".join(diagnosis.starter.steps) + "\n")


def _texts(check: Check) -> list[Text]:
    status = Span(f"  {check.status}".ljust(_INDENT), _STYLES[check.status])
    cure, *to_copy = check.cure.split("\n")
    return [
        Text(f"{check.subject}: {check.finding}", label=status),
        Text(cure, "hint", label=Span("cure: ", "hint"), indent=_INDENT),
        *(Text(line, indent=_INDENT, wrap=False) for line in to_copy),
    ]


def _rows(diagnosis: Diagnosis) -> list[dict[str, Any]]:
    return [
        {"source": source, **asdict(check), "cure": check.cure or None}
        for source, checks in diagnosis.checks.items()
        for check in checks
    ]
