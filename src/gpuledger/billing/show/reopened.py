"""What is said of a period that has been reopened."""

from typing import Any

from rich.console import Console

from gpuledger.billing.results import Heading
from gpuledger.billing.show import data
from gpuledger.records.times import iso_utc
from gpuledger.render.screen import Screen


def draw_reopened(was: Heading, console: Console) -> None:
    screen = Screen(console)
    screen.say(f"{was.period.name} is open again.", "bold")
    invoice = "" if was.invoice is None else f" --invoice {data.text(was.invoice)}"
    screen.say(
        "Its bill now follows today's records and rates, and any adjustments that it carried are "
        f"due again. It had been closed with --share {was.share}{invoice}."
    )


def reopened_json(was: Heading) -> dict[str, Any]:
    return {
        "period": was.period.name,
        "closed_at": None,
        "was_closed_at": was.closed_at and iso_utc(was.closed_at),
        "share": was.share,
        "invoice": data.text(was.invoice),
    }


def reopened_rows(was: Heading) -> list[dict[str, Any]]:
    return [reopened_json(was)]
