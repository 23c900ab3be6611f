"""Findings as one self-contained page."""

from collections.abc import Mapping, Sequence

from gpuledger.findings import document, wording
from gpuledger.findings.results import Findings
from gpuledger.ledger.wording import titled
from gpuledger.render import dates
from gpuledger.render.pages import render_page

MOST_SHOWN = 100


def render(
    found: Findings, where: Mapping[str, Sequence[str]] | None = None, warnings: Sequence[str] = ()
) -> str:
    return render_page(
        "findings.html",
        found=found,
        warnings=warnings,
        title=titled("Findings", where or {}),
        filtered=bool(where),
        words=wording,
        period=dates.period(found.start, found.end, found.timezone),
        causes=document.cause_table(found, by_kind=True),
    )
