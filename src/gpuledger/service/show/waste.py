"""The page of findings."""

from gpuledger.findings import Finding, Findings
from gpuledger.findings.show import parts, words
from gpuledger.render import dates, numbers
from gpuledger.service.show.frame import Frame

PER_PAGE = 25


def findings(
    frame: Frame, found: Findings, listed: list[Finding], warnings: list[str], offset: int
) -> str:
    priced = found.total.cost is not None
    worth = {name: (of.cost if priced else of.gpu_hours) or 0 for name, of in found.kinds.items()}
    most = max(worth.values(), default=0)
    return frame.render(
        "findings",
        found=found,
        words=words,
        period=dates.period(found.start, found.end, found.timezone),
        kinds=[
            {
                "name": name,
                "count": found.kinds[name].findings,
                "share": value / most if most else 0,
                "amount": numbers.money(value, found.currency, most)
                if priced
                else numbers.quantity(value, "h"),
            }
            for name, value in sorted(worth.items(), key=lambda pair: -pair[1])
        ],
        causes=parts.cause_table(found),
        kind=frame.links.value("finding"),
        listed=listed[offset:][:PER_PAGE],
        page=(offset, PER_PAGE, len(listed)),
        warnings=warnings,
    )
