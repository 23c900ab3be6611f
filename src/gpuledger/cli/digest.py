"""gpuledger digest"""

import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any

from gpuledger.cli import options
from gpuledger.cli.commands import Option, command

if TYPE_CHECKING:
    from gpuledger.notify.digest import Outcome


def run(
    *,
    files: options.Files = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Print the messages, and send nothing.")
    ] = False,
    end: Annotated[
        str | None,
        Option(
            metavar="TIME",
            help="The time at which the week ends. Default: the last week that ended, from "
            "Monday to Monday, or else the latest that has records.",
        ),
    ] = None,
    team: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="Send only this team's digest. May be repeated."),
    ] = None,
    department: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="Send only this department's digest. May be repeated."),
    ] = None,
    format: options.AnyDataFormat = options.DataFormat.table,
    covers: options.Covers = None,
    site: options.PricedSite,
) -> None:
    """Send each team a summary of its week.

    The operator gets a summary of the whole cluster.

    \b
    Example:
      gpuledger digest --dry-run --team nlp
    """
    from gpuledger.cli.output import say, tell
    from gpuledger.config.settings import zone_of
    from gpuledger.ingest.files import Inputs, open_inputs
    from gpuledger.notify.digest import choose_week, post, preview
    from gpuledger.parsing.times import parse_moment
    from gpuledger.render.text import printable

    settings, now_ms = site.settings(), time.time_ns() // 1_000_000
    end_ms = None if end is None else parse_moment(end, zone_of(settings))
    with open_inputs(Inputs(files or None, covers=covers), settings) as book:
        period = choose_week(book, end_ms, now_ms)
        if dry_run:
            drafts = preview(book, period, team or (), department or ())
            if format != "table":
                rows = [{"to": to, "subject": one.title, "body": one.body} for to, one in drafts]
                _show(rows, format)
                return
            for addresses, message in drafts:
                to = ", ".join(addresses) or "nobody (`notify` gives no address)"
                head = f"To: {printable(to)}\nSubject: {printable(message.title)}"
                say(f"{'=' * 72}\n{head}\n\n{message.body}\n")
            return
        outcomes = post(book, period, now_ms, team or (), department or ())
        rows = [_tell(outcome, say if format == "table" else tell) for outcome in outcomes]
    if format != "table":
        _show(rows, format)
    if any(row["failed"] for row in rows):
        if not files:
            tell("Run this again to send only what is missing.")
        raise SystemExit(1)


def _show(rows: list[dict[str, Any]], format: str) -> None:
    from gpuledger.cli.output import show_document
    from gpuledger.render.document import Document

    flat = [{k: ", ".join(v) if isinstance(v, list) else v for k, v in r.items()} for r in rows]
    show_document(
        Document("Digests", lambda _: [], lambda: {"messages": rows}, lambda: flat), format
    )


def _tell(outcome: "Outcome", say: Callable[[str], None]) -> dict[str, Any]:
    """Says what became of a message as soon as it is known, and returns that as a row."""
    from gpuledger.cli.output import tell, warn
    from gpuledger.render.text import printable

    who, delivery = f"team {outcome.team}" if outcome.team else "operator", outcome.delivery
    who = f"department {outcome.department}" if outcome.department else who
    if outcome.earlier:
        say(printable(f"{who}: already sent to {', '.join(outcome.earlier)}"))
    elif delivery is None:
        warn([f"{who}: not sent, as `notify` gives no address"])
    if delivery and delivery.arrived:
        say(printable(f"{who}: sent to {', '.join(delivery.arrived)}"))
    if delivery and delivery.failed:
        tell(f"error: {who}: {delivery.error}")
    return {
        "team": outcome.team,
        "sent": delivery.arrived if delivery else [],
        "sent_earlier": outcome.earlier,
        "failed": list(delivery.failed) if delivery else [],
        "department": outcome.department,
    }


COMMANDS = [command(run, "digest")]
