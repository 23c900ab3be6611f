"""What a digest holds. None is unknown."""

from dataclasses import dataclass
from datetime import datetime

from gpuledger.billing.budgets import Budgets
from gpuledger.findings import Finding
from gpuledger.ledger.results import Figures


@dataclass(frozen=True)
class Week:
    figures: Figures
    utilization: float | None
    p95_wait_s: float | None
    effective_hour_cost: float | None


@dataclass(frozen=True)
class Goal:
    """One part of the joint target; `name` is a field of Week."""

    name: str
    target: float
    met: bool | None


@dataclass(frozen=True)
class Digest:
    team: str | None  # None: the whole, for the operator
    start: datetime
    end: datetime
    timezone: str
    currency: str
    week: Week
    before: Week | None  # None unless the records cover both weeks
    goals: list[Goal]
    findings: list[Finding]
    findings_caveat: str
    budgets: Budgets
    teams: dict[str, Figures]  # the largest first; empty in a team's own digest
    notes: list[str]
