"""Findings as JSON and as flat rows."""

from collections.abc import Mapping
from typing import Any

from gpuledger.findings import wording
from gpuledger.findings.results import Amount, Finding, Findings
from gpuledger.records.times import iso_utc

_PLAIN = (
    *("kind", "cause", "summary", "owner", "job_id", "jobs", "name", "user", "team", "cluster"),
    *("node", "gpu_model", "gpu_hours", "cost", "gain"),
)
COLUMNS = (*_PLAIN, "evidence", "action")


def as_json(found: Findings) -> dict[str, Any]:
    return {
        "window": {"start": iso_utc(found.start), "end": iso_utc(found.end)},
        "timezone": found.timezone,
        "currency": found.currency,
        "total": vars(found.total),
        "causes": _amounts(found.causes),
        "kinds": _amounts(found.kinds),
        "gains": _amounts(found.gains),
        "findings": [one_json(finding) for finding in found.findings],
        "dismissed": [
            one_json(finding)
            | {"until": str(finding.dismissed_until), "reason": finding.dismissed_reason}
            for finding in found.dismissed
        ],
        "not_checked": [vars(rule) for rule in found.not_checked],
        "unjudged_gpu_hours": found.unjudged_gpu_hours,
    }


def one_json(finding: Finding) -> dict[str, Any]:
    evidence = {
        one.name: {
            "value": one.value,
            "unit": one.unit,
            "test": one.test,
            "threshold": one.threshold,
        }
        for one in finding.evidence
    }
    return _plain(finding) | {"evidence": evidence, "action": finding.action}


def as_rows(found: Findings) -> list[dict[str, Any]]:
    return [
        _plain(finding) | {"evidence": wording.evidence_line(finding), "action": finding.action}
        for finding in found.findings
    ]


def _plain(finding: Finding) -> dict[str, Any]:
    return {name: getattr(finding, name) for name in _PLAIN}


def _amounts(amounts: Mapping[str, Amount]) -> dict[str, Any]:
    return {name: vars(amount) for name, amount in amounts.items()}
