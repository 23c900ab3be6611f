"""Findings on a terminal."""

from collections.abc import Sequence

from rich.console import Console

from gpuledger.findings import document, wording
from gpuledger.findings.results import Findings
from gpuledger.render import dates
from gpuledger.render.caveats import Caveats
from gpuledger.render.screen import Screen

MOST_SHOWN = 10


def draw(found: Findings, console: Console, warnings: Sequence[str] = ()) -> None:
    screen = Screen(console)
    screen.say(f"Findings, {dates.period(found.start, found.end, found.timezone)}", "dim")
    screen.say(wording.headline(found), "bold")
    screen.say(wording.gains(found))
    screen.footnotes(Caveats(warnings))
    if found.findings:
        screen.table(document.cause_table(found))
    indent = screen.text("    ")
    for place, one in enumerate(found.findings, 1):
        screen.line()
        title = f"{one.kind}: {wording.amount(one, found.currency)}"
        gain = {"capacity": ". Frees capacity.", "cash": ". Saves cash."}.get(one.gain or "", "")
        screen.say(title, "bold", lead=screen.text(f"{place:>2}. "))
        screen.say(f"{wording.subject(one)} {one.summary}. Owner: {one.owner}{gain}", lead=indent)
        screen.say(wording.evidence_line(one), "dim", lead=indent)
        screen.say(one.action, "green", lead=indent)
    screen.line()
    if more := found.total.findings - len(found.findings):
        screen.say(f"… and {more:,} more; --top shows more, and --format csv all.", "dim")
        # A failing node claims few hours, and must not vanish under the costly findings.
        shown = {one.kind for one in found.findings}
        rest = [
            f"{part.findings:,} {kind}" for kind, part in found.kinds.items() if kind not in shown
        ]
        screen.say(f"Among them: {', '.join(rest)}." if rest else "")
    for one in found.dismissed:
        screen.say(
            f"Dismissed: {one.kind}, {wording.subject(one)}, {wording.dismissal(one)}", "dim"
        )
    screen.say(wording.unjudged(found), "dim")
    if unchecked := wording.not_checked(found):
        screen.say("Not checked", "bold")
        for kinds, needs in unchecked:
            screen.say(f"{kinds}: {needs}", "dim", lead=screen.text("  "))
